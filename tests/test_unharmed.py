"""A traced job does what an untraced one does, whatever happens to tracetui."""

import os
import re
import resource
import shutil
import signal
import sys

import pytest
from harness import UNTIL_TOLD, counts, write_script

from tracetui.events import types as ev

pytestmark = pytest.mark.tensorflow

TRAINING = """
    import faulthandler, hashlib, signal, sys, threading
    from setups import *
    import tensorflow as tf
    faulthandler.enable()
    signal.signal(signal.SIGUSR1, lambda *_: print("handled"))
    tf.random.set_seed(1)
    strategy = two_replicas()
    model = tf.Module()
    with strategy.scope():
        model.weights = tf.Variable(tf.random.normal([4]), aggregation=tf.VariableAggregation.ONLY_FIRST_REPLICA)

    def replica_step(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.square(model.weights - x))
        gradient = tape.gradient(loss, model.weights)
        for _ in tf.range(2):  # only AutoGraph can run these two
            if loss > 1:
                gradient /= 2
        model.weights.assign_sub(0.1 * tf.distribute.get_replica_context().all_reduce("MEAN", gradient))

    step = tf.function(lambda x: strategy.run(replica_step, args=(x,)))
    tf.profiler.experimental.start(sys.argv[1] + "/profile")
    for x in range(5):
        step(tf.constant(float(x)))
    tf.profiler.experimental.stop()
    signal.raise_signal(signal.SIGUSR1)
    assert [thread.name for thread in threading.enumerate()] == ["MainThread"]
    tf.print("native", model.weights)
    print(model.weights.numpy().tobytes().hex())
    graph = step.get_concrete_function(tf.constant(0.0)).graph.as_graph_def()
    print(len(graph.node), hashlib.sha256(graph.SerializeToString(deterministic=True)).hexdigest())
    model.serve = tf.function(lambda x: x * model.weights, input_signature=[tf.TensorSpec([4])])
    tf.saved_model.save(model, sys.argv[1] + "/saved")
    with open(sys.argv[1] + "/saved/saved_model.pb", "rb") as saved:
        print(hashlib.sha256(saved.read()).hexdigest())
    tf.function(lambda: strategy.run(lambda: tf.debugging.check_numerics(tf.math.log(-tf.ones(1)), "bad")[5]))()
"""


def messages(stderr):
    """TensorFlow's lines come by another way than Python's, so their order may differ."""
    lines = (line.rstrip() for line in stderr.splitlines() if not line.startswith("tracetui: "))
    return sorted(re.sub(r"^([IWEF])\d{4} [\d:.]+ +\d+|0x\w+|\S*(traced|plain)/\S*", r"\1", line) for line in lines)


def test_results_graphs_saved_models_and_streams_are_identical(jobs):
    write_script(jobs.folder, TRAINING)
    env = {"PYTHONHASHSEED": 0, "TF_CPP_VMODULE": "process_util=1"}
    plain = jobs.start([sys.executable, "train.py", "plain"], env=env)
    traced = jobs.run([sys.executable, "train.py", "traced"], env=env)
    assert traced.finish() == plain.finish() == 1
    assert traced.stdout == plain.stdout
    assert len(plain.stdout.splitlines()) == 4, plain.stderr
    assert messages(traced.stderr) == messages(plain.stderr)
    assert list(jobs.folder.glob("traced/profile/**/*.xplane.pb"))
    assert counts(traced.report()) == [(5, 5)] * 2


def test_the_users_own_collective_log_and_a_fatal_message_get_through(jobs):
    source = """
        import resource
        from setups import *
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        hidden, shown = os.open(os.devnull, os.O_WRONLY), os.dup(2)
        os.dup2(hidden, 2)
        import tensorflow as tf
        os.dup2(shown, 2)
        all_reduce_step(two_replicas())()
        wait_for("go")
        with tf.Graph().as_default():
            tf.compat.v1.Session().run(tf.raw_ops.Abort(error_msg="the last words"))
    """
    env = {"TF_CPP_VMODULE": "collective_ops=1"}
    run = jobs.trace(source, env=env)
    run.wait(lambda: run.stderr.count("ExecuteAsync done") == 2)
    run.tell("go")
    assert run.finish() == -signal.SIGABRT
    assert re.search(r"^F0000 .*the last words", run.stderr, re.M)
    (finding,) = run.recording().roster.findings()
    assert (finding.kind, "the last words" in " ".join(finding.evidence)) == ("worker-crashed", True)


LATE_MESSAGE = UNTIL_TOLD + '    tf.raw_ops.Print(input=1, data=[], message="its own message")\n'


def finishes_with_its_own_messages(run):
    run.tell("finish")
    assert run.finish() == 0
    assert "its own message" in run.stderr
    assert "collective_ops.cc" not in run.stderr
    return int(run.stdout.split()[1])


def test_the_collector_is_killed(jobs):
    run = jobs.trace(LATE_MESSAGE)
    run.wait_for_steps()
    run.collector().kill()
    run.wait(lambda: "the collector has died" in run.stderr)
    finishes_with_its_own_messages(run)
    assert run.stderr.count("the collector has died") == 1
    assert run.report()["state"] == "cut short"


def test_the_collector_is_stopped_so_events_are_lost_counted_and_blamed_on_nobody(jobs):
    run = jobs.trace(LATE_MESSAGE.replace("two_replicas()))", "two_replicas()), 0)"))
    run.wait_for_steps()
    worker, collector = run.worker(), run.collector()
    spool = next(
        f"/proc/{worker.pid}/fd/{fd}"
        for fd in os.listdir(f"/proc/{worker.pid}/fd")
        if "tracetui-spool" in os.path.realpath(f"/proc/{worker.pid}/fd/{fd}")
    )
    collector.suspend()

    def probe_has_taken_over():
        with open(spool, "rb") as header:
            return any(header.read(16)[8:])

    run.wait(probe_has_taken_over)
    collector.resume()
    run.wait_on(lambda recording: recording.roster.dropped)
    seen = counts(run.report())[0][0]
    run.wait_for_steps(seen + 100)
    assert os.stat(spool).st_blocks * 512 < 64 << 20
    assert finishes_with_its_own_messages(run) > counts(run.report())[0][0]
    assert [finding.kind for finding in run.recording().roster.findings() if finding.kind != "straggler"] == [
        "lost-events"
    ]


def test_the_disk_fills_and_the_socket_goes_away(jobs):
    (jobs.folder / "tmp").mkdir()
    run = jobs.trace(LATE_MESSAGE, env={"TMPDIR": jobs.folder / "tmp"})
    run.wait_for_steps()
    shutil.rmtree(next((jobs.folder / "tmp").glob("tracetui-*")))
    collector, limit = run.collector(), run.path.stat().st_size + 10
    collector.rlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
    run.wait(lambda: "cannot write" in run.stderr)
    collector.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    steps = finishes_with_its_own_messages(run)
    assert run.stderr.count("cannot write") == 1
    assert counts(run.report()) == [(steps, steps)] * 2


def test_a_probe_raises_a_hook_is_missing_and_the_job_forks_under_load(jobs):
    run = jobs.complete(
        """
        import sys, threading
        from setups import *
        import tensorflow as tf
        step = all_reduce_step(two_replicas())
        training = threading.Thread(target=run_until, args=["finish", step, 0])
        step()
        training.start()
        for _ in range(20):
            child = os.fork() or os._exit(0)
            assert os.waitpid(child, 0)[1] == 0
        open("finish", "w").close()
        training.join()
        sys.modules["tracetui_probes.patching"].patch("distribute.distribute_lib:StrategyBase", "gone", print)
        sys.modules["tracetui_probes.spans"].site = None
        print([step().values[0].numpy().sum() for _ in range(3)][-1])
        """,
        env={"TF_CPP_MIN_LOG_LEVEL": 3, "TRACETUI_DEBUG": jobs.folder / "debug.log"},
    )
    assert run.stdout == "8.0\n"
    assert ("in _call_site" in (jobs.folder / "debug.log").read_text(), "Traceback" in run.stderr) == (True, False)
    assert run.stderr.count("the probe on Context.call_function failed") == 1
    assert run.stderr.count("has no StrategyBase.gone") == 1
    assert not any(map(ev.stands, run.recording().roster.findings()))


def test_an_ordinary_user_with_odd_paths_locale_and_time_zone(jobs, tmp_path):
    folder = tmp_path / "mon modèle [v2]"
    folder.mkdir()
    write_script(folder, "from setups import *\nall_reduce_step(two_replicas())()  # é\n", "entraîne.py")
    env = {"LANG": "C", "TZ": "Asia/Kathmandu", "PYTHONPATH": f"{folder}:{os.path.dirname(__file__)}/jobs"}
    # Root gives up every privilege but reading, since Python itself may be in root's home.
    reading = ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
    prefix = (
        ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "--securebits=+no_setuid_fixup", *reading]
        if os.getuid() == 0
        else []
    )
    tmp_path.chmod(0o777)
    run = jobs.run([sys.executable, "-m", "entraîne"], prefix=prefix, env=env | {"HOME": tmp_path})
    assert run.finish() == 0, run.stderr
    assert counts(run.report()) == [(1, 1)] * 2
    assert run.recording().roster.sources[str(folder / "entraîne.py")][2].endswith("# é")


def test_what_a_signals_handler_raises_is_never_swallowed(jobs):
    run = jobs.trace(
        """
        import signal, sys
        from setups import *
        import tensorflow as tf

        def preempt(number, frame):
            raise TimeoutError

        signal.signal(signal.SIGALRM, preempt)
        add, one = tf.function(lambda x: x + 1), tf.ones(1)
        add(one)
        for _ in range(200):
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.002)
                while signal.getitimer(signal.ITIMER_REAL)[0]:
                    add(one)
                sys.exit("swallowed")
            except (TimeoutError, TypeError):  # TensorFlow wraps some
                pass

        def slow():
            yield 1
            time.sleep(2)

        signal.signal(signal.SIGALRM, lambda *_: sys.exit(143))
        batches = iter(tf.data.Dataset.from_generator(slow, tf.int32).prefetch(2))
        next(batches)
        signal.setitimer(signal.ITIMER_REAL, 0.5)
        del batches
        time.sleep(3)
        """
    )
    assert run.finish() == 143, run.stderr
    assert "probe" not in run.stderr


def test_another_librarys_last_words_pass_a_high_log_level_and_closed_descriptors_stay_the_jobs(jobs):
    run = jobs.trace(
        """
        import ctypes, resource
        from setups import *
        import tensorflow as tf
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if not os.fork():
            os.closerange(3, 4096)
            files = [open(f"{n}.dat", "w") for n in range(50)]
            tf.function(lambda: 1).get_concrete_function()
            os._exit(0)
        os.wait()
        libc = ctypes.CDLL(None)
        libc.fputs(b"I0000 00:00:1799060587.651045 1 port.cc:1] hidden\\n", ctypes.c_void_p.in_dll(libc, "stderr"))
        getattr(libc, "__assert_fail")(b"the last words", b"decoder.c", 1, b"decode")
        """,
        env={"TF_CPP_MIN_LOG_LEVEL": 2},
    )
    assert run.finish() == -signal.SIGABRT
    assert ("the last words" in run.stderr, "hidden" in run.stderr) == (True, False)
    assert [path.read_text() for path in jobs.folder.glob("*.dat")] == [""] * 50


def test_many_forks_a_busy_child_and_a_caught_error_leave_no_trace(jobs):
    run = jobs.trace(
        """
        import multiprocessing, subprocess, sys
        from setups import *
        import tensorflow as tf
        with multiprocessing.Pool(48) as pool:
            pool.map(time.sleep, [0.5] * 48)
        step = all_reduce_step(two_replicas())
        try:
            tf.function(tf.strings.to_number)("alice" + "@example.com")
        except tf.errors.InvalidArgumentError:
            step(), step(), step()
        subprocess.run(["timeout", "6", "sh", "-c", "while :; do :; done"])
        sys.exit(3)
        """,
        *("--stall-after", 3, "--kill-after", 0),
        prefix=["prlimit", "--nofile=256:4096"],
    )
    assert run.finish() == 3, run.stderr
    roster = run.recording().roster
    assert [finding.kind for finding in roster.findings() if finding.kind != "long-pause"] == ["worker-exited"]
    assert [[error.message for error in member.errors] for member in roster.members.values()] == [[""]]
