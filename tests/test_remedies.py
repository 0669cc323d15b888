"""Small programs with one fault each: the verdict and its advice, and that the advice ends the fault."""

import textwrap

import pytest

from tracetui.events import types as ev

pytestmark = pytest.mark.tensorflow
PRELUDE = """
    import json
    from setups import *
    cured = "REMEDY" in os.environ
    index = json.loads(os.environ.get("TF_CONFIG", '{"task": {"index": 0}}'))["task"]["index"]
    import tensorflow as tf

    def all_reduce(value=1.0):
        return tf.distribute.get_replica_context().all_reduce("SUM", tf.constant(value))
"""
# name: workers, the kind of finding, words of its advice, and the program
FAULTS = {
    "jit_compile": (1, "jit-across-devices", "on a function that this one calls", """
        strategy = two_replicas()
        with strategy.scope():
            weights = tf.Variable(tf.ones(2))
        double = tf.function(lambda: weights * 2, jit_compile=cured)

        def replica_step():
            return double()

        tf.function(lambda: strategy.run(replica_step), jit_compile=not cured)()
    """),
    "nested function": (1, "merge-call-in-function", "Remove the inner", """
        strategy, inner = two_replicas(), all_reduce if cured else tf.function(all_reduce)

        def replica_step():
            return inner()

        tf.function(lambda: strategy.run(replica_step))()
    """),
    "uneven calls": (1, "uneven-calls", "contribute zeros", """
        def replica_step():
            has_data = tf.distribute.get_replica_context().replica_id_in_sync_group == 0
            return all_reduce(1.0) if has_data else all_reduce(0.0) if cured else None

        two_replicas().run(replica_step)
    """),
    "branch": (2, "skipped-collective", "all-reduce the condition", """
        strategy = two_replicas()

        @tf.function
        def step(bad):
            if cured:
                bad = strategy.reduce("SUM", strategy.run(tf.identity, [bad]), axis=None)
            if bad == 0:
                strategy.reduce("SUM", strategy.run(tf.ones, [[2]]), axis=None)

        for number in range(5):
            step(tf.constant(float(index == 1 and number == 2)))
    """),
    "chief-only save": (2, "crossed-collectives", "Save on every worker", """
        strategy = two_replicas()
        with strategy.scope():
            mean = tf.Variable(0.0, synchronization=tf.VariableSynchronization.ON_READ, aggregation=tf.VariableAggregation.MEAN)
        step = all_reduce_step(strategy)
        for number in range(4):
            step()
            if number == 2 and (cured or index == 0):
                tf.train.Checkpoint(mean=mean).write(f"checkpoint-{index}")
    """),
    "one file": (2, "too-few-files", "AutoShardPolicy.DATA", """
        strategy, options = two_replicas(), tf.data.Options()
        if cured:
            options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.DATA
        list(strategy.experimental_distribute_dataset(tf.data.TextLineDataset([__file__]).batch(8).with_options(options)))
    """),
    "no leader": (2, "no-group-leader", "collective_group_leader", """
        tf.compat.v1.disable_eager_execution()
        config = tf.compat.v1.ConfigProto()
        if cured:
            config.experimental.collective_group_leader = "/job:worker/replica:0/task:0"
        server = tf.distribute.Server(json.loads(os.environ["TF_CONFIG"])["cluster"], "worker", index, config=config)
        with tf.device(f"/job:worker/task:{index}/device:CPU:0"):
            total = tf.raw_ops.CollectiveReduceV2(
                input=1.0, group_size=2, group_key=1, instance_key=1, ordering_token=[], merge_op="Add", final_op="Id")
        tf.compat.v1.Session(server.target, config=config).run(total)
        open(f"done-{index}", "w").close()
        wait_for(f"done-{1 - index}")
    """),
    "proxy": (2, "proxy", "no_proxy", """
        import socket
        refuses = socket.socket()
        refuses.bind(("127.0.0.1", 0))
        os.environ["http_proxy"] = f"http://127.0.0.1:{refuses.getsockname()[1]}"
        if cured:
            os.environ["no_proxy"] = "127.0.0.1"
        all_reduce_step(two_replicas())()
    """),
    "starved pool": (1, "no-progress", ".python_function", """
        tf.config.threading.set_inter_op_parallelism_threads(1)
        step = all_reduce_step(tf.distribute.MirroredStrategy())
        step(), step(), step()

        @tf.function
        def halve(x):
            while tf.reduce_max(x) > 1:
                x = x / 2
            return x

        def augment(x):
            return (halve.python_function if cured else halve)(x)

        tf.function(lambda x: tf.py_function(augment, [tf.sort(x)], tf.float32) * tf.sort(-x))(tf.ones(4) * 9)
    """),
    "exit": (1, "no-progress", "daemon=True", """
        import threading

        def report():
            while True:
                time.sleep(1)

        threading.Thread(target=report, daemon=cured).start()
        step = all_reduce_step(two_replicas())
        step(), step(), step()
    """),
    "outside the scope": (1, "variable-outside-scope", "strategy.scope()", """
        import contextlib, tf_keras
        strategy = two_replicas()
        with strategy.scope() if cured else contextlib.nullcontext():
            model = tf_keras.Sequential([tf_keras.Input([2]), tf_keras.layers.Dense(1)])
        with strategy.scope():
            model.compile("sgd", "mse")
    """),
    "colocated outside": (1, "variable-outside-scope", "strategy.scope()", """
        import contextlib
        strategy = two_replicas()
        with strategy.scope() if cured else contextlib.nullcontext():
            weight = tf.Variable(1.0)
        with strategy.scope(), strategy.extended.colocate_vars_with(weight):
            tf.Variable(0.0)
    """),
    "op first": (1, "op-before-strategy", "first", """
        import socket
        with socket.create_server(("127.0.0.1", 0)) as free:
            cluster = {"worker": [f"127.0.0.1:{free.getsockname()[1]}"]}
        os.environ["TF_CONFIG"] = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": 0}})
        cured or tf.ones(2) / 3
        all_reduce_step(two_replicas())()
    """),
    "port taken": (1, "port-in-use", "another port", """
        import socket
        taken = socket.create_server(("127.0.0.1", 0))
        cluster = {"worker": [f"127.0.0.1:{taken.getsockname()[1]}"]}
        os.environ["TF_CONFIG"] = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": 0}})
        if cured:
            taken.close()
        all_reduce_step(two_replicas())()
    """),
}  # fmt: skip


def start(jobs, name, **options):
    workers, _, _, source = FAULTS[name]
    flags = ["--workers", workers] * (workers > 1)
    return jobs.trace(textwrap.dedent(PRELUDE) + textwrap.dedent(source), *flags, **options)


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_gets_one_verdict_with_its_advice(jobs, name):
    _, kind, advice, _ = FAULTS[name]
    faulty = start(jobs, name)
    assert advice in faulty.verdict(lambda finding: finding.kind == kind).advice
    assert len(list(filter(ev.stands, faulty.recording().roster.findings()))) == 1


@pytest.mark.thorough
@pytest.mark.parametrize("name", FAULTS)
def test_the_advice_works(jobs, name):
    cured = start(jobs, name, env={"REMEDY": 1})
    assert cured.finish() == 0, cured.stderr
    assert not any(map(ev.stands, cured.recording().roster.findings()))
