"""The recording holds exactly what the job did."""

import shutil
import sys

import numpy as np
import pytest
from harness import ROOT, counts, free_ports, tf_config, thorough, write_script

from tracetui.events import types as ev
from tracetui.events.kinds import MilestoneKind
from tracetui.model.timeline import State
from tracetui.recording.steps import time_of_step

pytestmark = pytest.mark.tensorflow


def collectives(recording):
    """How many each replica completed, by site."""
    totals, replicas = recording.totals(recording.end), len(recording.roster.layout.replicas)
    sites = [(recording.roster.sites[site], total) for site, total in totals.sites.items()]
    return [(site, total.collectives if site.copy else total.count / replicas) for site, total in sites]


def script_lines(site):
    return [frame.line for frame in site.frames if frame.file.endswith("train.py")]


@pytest.mark.parametrize("flags", [(), ("--workers", 2)], ids=["one process", "two"])
def test_known_steps_and_collectives_at_their_lines(jobs, flags):
    run = jobs.complete(
        """
        from setups import *
        import tensorflow as tf
        strategy = two_replicas()

        def replica_step(n):
            context = tf.distribute.get_replica_context()
            total = context.all_reduce("SUM", tf.ones((2, 3)))  # reduce
            if n > 4:
                total += 1
            return context.all_gather(tf.cast(total, tf.int64), axis=0)  # gather

        @tf.function
        def step(n):
            return strategy.run(replica_step, args=(n,))  # run

        for n in range(7):
            step(tf.constant(n))  # call
        for n in range(2):
            strategy.run(lambda: tf.distribute.get_replica_context().all_reduce("MEAN", tf.ones(5, tf.float64)))  # eager
        """,
        *flags,
    )
    facts = run.report()
    assert counts(facts) == [(9, 7 * 3 + 2)] * 2
    assert [replica["id"] for worker in facts["workers"] for replica in worker["replicas"]] == [0, 1]
    assert (facts["findings"], facts["dropped_events"], facts["state"]) == ([], 0, "finished")
    within = [jobs.line("run"), jobs.line("call")]
    found = {(s.kind, s.op, s.dtype, s.shapes, s.part, *script_lines(s)): n for s, n in collectives(run.recording())}
    assert found == {
        ("all-reduce", "SUM", "float32", ((2, 3),), "", jobs.line("reduce"), *within): 7,
        ("all-gather", "", "int64", ((2, 3),), "shapes", jobs.line("gather"), *within): 7,
        ("all-gather", "", "int64", ((2, 3),), "values", jobs.line("gather"), *within): 7,
        ("all-reduce", "MEAN", "float64", ((5,),), "", jobs.line("eager"), jobs.line("eager")): 2,
    }
    assert "collective_ops.cc" not in run.stderr


@pytest.mark.parametrize("flags", [(), thorough(("--workers", 2))], ids=["one process", "two"])
def test_a_delay_is_one_replicas_compute_and_the_others_wait(jobs, flags):
    run = jobs.complete(
        """
        from setups import *
        import numpy as np, tensorflow as tf
        strategy = two_replicas()

        def work(replica):
            time.sleep(0.3 * replica)
            return np.float32(1)

        def replica_step():
            context = tf.distribute.get_replica_context()
            value = tf.numpy_function(work, [context.replica_id_in_sync_group], tf.float32)
            return context.all_reduce("SUM", tf.reshape(value, []))

        step = tf.function(lambda: strategy.run(replica_step))
        for _ in range(6):
            step()
        """,
        *flags,
        env={"TF_NUM_INTEROP_THREADS": 4},
    )
    recording = run.recording()
    prompt, delayed = recording.mix(np.array([time_of_step(recording, 1), time_of_step(recording, 6)]))[:, 0]
    assert delayed[State.COMPUTE] > 0.8 * delayed.sum()
    assert prompt[State.WAIT] > 0.8 * prompt.sum()


def test_each_single_process_strategy(jobs):
    run = jobs.complete(
        """
        from setups import *
        import tensorflow as tf
        devices = logical_cpus(2)
        for strategy in (
            tf.distribute.MirroredStrategy(devices, tf.distribute.ReductionToOneDevice()),
            tf.distribute.MirroredStrategy(devices, tf.distribute.HierarchicalCopyAllReduce()),
            tf.distribute.experimental.CentralStorageStrategy(devices, "CPU:0"),
            tf.distribute.OneDeviceStrategy("CPU:1"),
        ):
            step = tf.function(lambda: strategy.run(lambda: tf.random.normal([3])))
            for _ in range(3):
                value = step()
                strategy.reduce("SUM", value, axis=None)  # reduce
            strategy.gather(value, axis=0)  # gather
        """
    )
    facts = run.report()
    assert counts(facts) == [(9, 0), (12, 0)]
    assert all(replica["inferred_steps"] == replica["steps"] for replica in facts["workers"][0]["replicas"])
    copies = {(s.kind, s.copy, *script_lines(s)) for s, _ in collectives(run.recording())}
    assert copies == {("reduce", True, jobs.line("reduce")), ("gather", True, jobs.line("gather"))}


def test_hidden_collectives_are_named(jobs):
    run = jobs.complete(
        """
        from setups import *
        import tensorflow as tf
        strategy = two_replicas()
        with strategy.scope():
            seen = tf.Variable(0.0, name="seen", synchronization=tf.VariableSynchronization.ON_READ, aggregation=tf.VariableAggregation.SUM)
            weights = tf.Variable(tf.ones(3), name="weights")  # create
        seen.numpy()  # read
        next(iter(strategy.experimental_distribute_dataset(tf.data.Dataset.range(8).batch(4))))  # fetch
        """,
        "--workers",
        2,
    )
    found = {(s.kind, s.purpose, s.variable, *script_lines(s)) for s, _ in collectives(run.recording())}
    assert found >= {
        ("broadcast", "creating a variable", "weights", jobs.line("create")),
        ("all-reduce", "reading a variable", "seen", jobs.line("read")),
        ("all-reduce", "fetching a distributed batch", "", jobs.line("fetch")),
    }
    assert "input" in {site.kind for site in run.recording().roster.sites.values()}


def test_raw_collectives_in_a_session_and_a_graph_loop(jobs):
    run = jobs.complete(
        """
        from setups import *
        import tensorflow as tf
        tf.compat.v1.disable_eager_execution()
        common = dict(group_size=2, group_key=7, merge_op="Add", final_op="Id")

        def first(device):
            with tf.device(device):
                return tf.raw_ops.CollectiveReduce(input=tf.ones(2), instance_key=1, subdiv_offsets=[0], **common)  # v1

        def second(device, x):
            with tf.device(device):
                return tf.raw_ops.CollectiveReduceV2(input=x, instance_key=2, ordering_token=[], **common)  # v2

        body = lambda n, x, y: (n + 1, second("CPU:0", x), second("CPU:1", y))
        ops = tf.while_loop(lambda n, x, y: n < 3, body, [0, first("CPU:0"), first("CPU:1")])
        with tf.compat.v1.Session(config=tf.compat.v1.ConfigProto(device_count={"CPU": 2})) as session:
            for _ in range(4):
                session.run(ops)  # run
        """
    )
    assert counts(run.report()) == [(0, 16)] * 2
    found = {(script_lines(s)[0], script_lines(s)[-1]): n for s, n in collectives(run.recording())}
    assert found == {(jobs.line("v1"), jobs.line("run")): 4, (jobs.line("v2"), jobs.line("run")): 12}


@pytest.mark.parametrize("legacy", ["0", "1"], ids=["Keras 3", "tf-keras"])
def test_keras_fit(jobs, legacy):
    run = jobs.complete(
        """
        from setups import *
        import numpy as np, tensorflow as tf
        with two_replicas().scope():
            model = tf.keras.Sequential([tf.keras.Input((3,)), tf.keras.layers.Dense(1)])
            model.compile("sgd", "mse", steps_per_execution=1 + int(os.environ["TF_USE_LEGACY_KERAS"]))
        model.fit(np.ones((48, 3)), np.ones((48, 1)), batch_size=8, verbose=0)  # fit
        """,
        env={"TF_USE_LEGACY_KERAS": legacy},
    )
    steps = 6 // (1 + int(legacy))
    assert [replica[0] for replica in counts(run.report())] == [steps, steps]
    gradients = [(s, n) for s, n in collectives(run.recording()) if s.purpose == "applying gradients" and s.size]
    assert [(script_lines(site), count) for site, count in gradients] == [([jobs.line("fit")], 6)]


def test_children_are_followed_however_they_start(jobs):
    write_script(jobs.folder, "open('customized', 'a').write('x')", "sitecustomize.py")
    write_script(jobs.folder, "MINE = True", "probes.py")
    write_script(
        jobs.folder,
        """
        import multiprocessing, subprocess, sys
        import probes
        from setups import *
        assert probes.MINE

        def train(steps):
            step = all_reduce_step(two_replicas())
            for _ in range(steps):
                step()

        if __name__ == "__main__" and sys.argv[1:]:
            train(1)
        elif __name__ == "__main__":
            others = [multiprocessing.get_context("spawn").Process(target=train, args=[10])]
            others[0].start()
            subprocess.run([sys.executable, __file__, "child"], check=True)
            import tensorflow
            others.append(multiprocessing.get_context("fork").Process(target=train, args=[100]))
            others[1].start()
            for other in others:
                other.join()
        """,
    )
    run = jobs.run(["sh", "-c", f"{sys.executable} train.py; true"], env={"PYTHONPATH": f".:{ROOT / 'tests/jobs'}"})
    assert run.finish() == 0
    assert counts(run.report()) == [(111, 111)] * 2
    assert len((jobs.folder / "customized").read_text()) >= 3


def test_a_script_that_sets_its_own_log_level_and_task(jobs):
    addresses = [f"127.0.0.1:{port}" for port in free_ports(2)]
    write_script(
        jobs.folder,
        f"""
        import os, subprocess, sys
        os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
        os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"  # its message comes before the level is read
        os.environ["TF_CONFIG"] = {[tf_config(addresses, 0), tf_config(addresses, 1)]!r}[int(sys.argv[1])]
        from setups import *
        step = all_reduce_step(two_replicas())
        step(), step()
        assert subprocess.check_output("echo $TF_CPP_MIN_LOG_LEVEL$TF_CPP_VMODULE", shell=True) == b"3\\n"
        """,
    )
    run = jobs.run(["sh", "-c", f"{sys.executable} train.py 1 & {sys.executable} train.py 0 && wait $!"])
    assert run.finish() == 0, run.stderr
    facts = run.report()
    assert ([worker["name"] for worker in facts["workers"]], counts(facts)) == (["worker:0", "worker:1"], [(2, 2)] * 2)
    assert run.stderr == "tracetui: recording to run.ttrace\n"


def test_notes_on_retracing_and_a_strategy_that_is_not_used(jobs):
    run = jobs.complete(
        """
        from setups import *
        import tensorflow as tf
        strategy = two_replicas()

        @tf.function
        def scale(number):
            return tf.ones(2) * number

        for number in range(8):
            scale(number)  # retraces
        for _ in range(60):
            scale(0)
        """
    )
    notes = {finding.kind: finding for finding in run.recording().roster.findings()}
    assert notes.keys() == {"retracing", "idle-replicas"}
    assert f"scale was traced 8 times at train.py:{jobs.line('retraces')}" in notes["retracing"].summary
    assert not any(map(ev.stands, notes.values()))


def test_a_gpu_that_is_not_there_is_shown_as_the_cpu_that_does_its_work(jobs):
    run = jobs.complete(
        """
        import tensorflow as tf
        tf.ones(1)
        tf.distribute.MirroredStrategy(["GPU:0"]).run(lambda: tf.ones(1))
        """
    )
    assert [(r["device"], r["steps"]) for r in run.report()["workers"][0]["replicas"]] == [("CPU:0", 1)]
    assert "names GPU:0, which TensorFlow has not found" in run.stderr


MADE_UP_SOURCE = """
    from tracetui.collector.spool.log_source import LogSource
    from tracetui.events.kinds import MilestoneKind

    VLOG = {"iterator_ops": 3}

    class BatchLog(LogSource):
        def read(self, message):
            if message.text.startswith(b"IteratorGetNextOp exit"):
                self.milestone(message.t, MilestoneKind.OTHER, b"fetched a batch")
"""


def test_a_new_source_of_log_lines_is_one_module(jobs):
    copy = jobs.folder / "copy"
    shutil.copytree(ROOT / "tracetui", copy / "tracetui")
    write_script(copy / "tracetui/collector/spool/logs", MADE_UP_SOURCE, "batches.py")
    run = jobs.complete("import tensorflow as tf; next(iter(tf.data.Dataset.range(1)))", env={"PYTHONPATH": copy})
    (member,) = run.recording().roster.members.values()
    assert member.milestones[MilestoneKind.OTHER].detail == "fetched a batch"
    assert "IteratorGetNextOp" not in run.stderr
