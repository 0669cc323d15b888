"""A traced job does what an untraced one does, whatever happens to tracetui."""

import os
import re
import resource
import shutil
import signal
import subprocess
import sys

import pytest
from harness import UNTIL_TOLD, counts, is_gone, write_script

from tracetui.events import types as ev

pytestmark = pytest.mark.tensorflow

TRAINING = """
    import contextlib, faulthandler, hashlib, signal, sys, threading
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
    fails = tf.function(lambda: strategy.run(lambda: tf.debugging.check_numerics(tf.math.log(-tf.ones(1)), "bad")[5]))
    try:
        fails()
    finally:
        with contextlib.suppress(tf.errors.NotFoundError):  # TensorFlow logs a warning too
            tf.io.read_file("/no/such/file")
"""


def messages(stderr):
    """TensorFlow's lines come a little late, so their order may differ."""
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
    assert traced.stderr.index("/no/such/file") < traced.stderr.index("Traceback")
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
        next(iter(tf.data.Dataset.range(1)))
        wait_for("go")
        with tf.Graph().as_default():
            tf.compat.v1.Session().run(tf.raw_ops.Abort(error_msg="the last words"))
    """
    env = {"TF_CPP_VMODULE": "collective_ops=1,iterator_ops=1"}
    run = jobs.trace(source, env=env)
    run.wait(lambda: "IteratorGetNextOp exit" in run.stderr)  # of level 3, which tracetui reads
    run.wait(lambda: run.stderr.count("ExecuteAsync done") == 2)
    run.tell("go")
    assert run.finish() == -signal.SIGABRT
    assert re.search(r"^F0000 .*the last words", run.stderr, re.M)
    (finding,) = run.recording().roster.findings()
    assert (finding.kind, "the last words" in " ".join(finding.evidence)) == ("worker-crashed", True)


def test_a_fatal_message_reaches_a_pipe_that_closes_with_its_process_while_the_collector_is_stopped(jobs):
    source = """
        import resource
        from setups import *
        import tensorflow as tf
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        all_reduce_step(two_replicas())()
        wait_for("stopped")
        with tf.Graph().as_default():
            tf.compat.v1.Session().run(tf.raw_ops.Abort(error_msg="the last words"))
    """
    write_script(jobs.folder, source)
    run = jobs.run(["sh", "-c", f"{sys.executable} train.py 2>&1 | cat >piped; touch closed; exec sleep 600"])
    run.wait_for_steps(1)
    run.collector().suspend()
    run.tell("stopped")
    run.wait((jobs.folder / "closed").exists)
    (logged,) = re.findall(r"^F0000 00:00:(\S+) .*the last words", (jobs.folder / "piped").read_text(), re.M)
    assert (jobs.folder / "closed").stat().st_mtime - float(logged) > 0.3


def test_last_words_go_to_a_stderr_that_the_collector_never_saw_in_the_living_process(jobs):
    source = """
        import signal
        from setups import *
        import tensorflow as tf
        all_reduce_step(two_replicas())()
        wait_for("stopped")
        os.dup2(os.open("own.log", os.O_WRONLY | os.O_CREAT), 2)
        tf.raw_ops.Print(input=1, data=[], message="the last words")
        os.kill(os.getpid(), signal.SIGKILL)
    """
    run = jobs.trace(source)
    run.wait_for_steps(1)
    collector, worker = run.collector(), run.worker()
    collector.suspend()
    run.tell("stopped")
    run.wait(lambda: is_gone(worker))
    collector.resume()
    assert run.finish() == -signal.SIGKILL
    assert [text.count("the last words") for text in ((jobs.folder / "own.log").read_text(), run.stderr)] == [1, 0]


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


def test_under_ulimit_f_a_stopped_collector_loses_events_counts_them_and_blames_nobody(jobs):
    run = jobs.trace(
        """
        import resource, signal
        from setups import *
        resource.setrlimit(resource.RLIMIT_FSIZE, (64 << 10, 64 << 10))
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        import tensorflow as tf
        step = all_reduce_step(two_replicas())
        steps = run_until("stopped", step) + len([step() for _ in range(2000)])  # more than its spool holds
        print(steps, flush=True)
        print(steps + run_until("finish", step))
        tf.raw_ops.Print(input=1, data=[], message="its own message")
        """,
        "--kill-after",
        0,
    )
    run.wait_for_steps()
    collector = run.collector()
    collector.suspend()
    run.tell("stopped")
    run.wait(lambda: run.stdout)
    collector.resume()
    run.wait_on(lambda recording: recording.roster.dropped)
    run.wait_for_steps(counts(run.report())[0][0] + 100)
    assert finishes_with_its_own_messages(run) > counts(run.report())[0][0]
    assert [finding.kind for finding in run.recording().roster.findings() if finding.cost is None] == ["lost-events"]


def test_what_was_written_outlives_sigkill_with_no_holes_punched_no_ptrace_grant_and_no_streams(jobs):
    (jobs.folder / "refuse.c").write_text(
        """
        #include <stdlib.h>
        int fallocate(void) { abort(); }
        int memfd_create(void) { abort(); } /* as in glibc before 2.27 */
        int prctl(int option) { if (option == 0x59616d61) abort(); return 0; } /* PR_SET_PTRACER */
        """
    )
    subprocess.run(["cc", "-shared", "-fPIC", "-o", "refuse.so", "refuse.c"], cwd=jobs.folder, check=True)
    write_script(
        jobs.folder,
        """
        import signal
        from setups import *
        step = all_reduce_step(two_replicas())
        step()
        assert not any("tracetui" in os.path.realpath(f"/proc/self/fd/{n}").rpartition("/")[2] for n in range(3))
        wait_for("stopped")
        for _ in range(99):
            step()
        signal.raise_signal(signal.SIGKILL)
        """,
    )
    run = jobs.run(["sh", "-c", f"LD_PRELOAD=./refuse.so exec {sys.executable} train.py <&- >&- 2>&-"])
    run.wait_for_steps(1)
    run.collector().suspend()  # the supervisor wakes it once the job has ended
    run.tell("stopped")
    assert run.finish() == -signal.SIGKILL
    assert (counts(run.report()), run.report()["dropped_events"]) == ([(100, 100)] * 2, 0)


def test_a_logger_that_cannot_be_diverted_stays_quiet_and_is_a_note(jobs):
    run = jobs.complete(
        """
        from setups import *
        from tracetui_probes.elf import LoadedLibrary
        LoadedLibrary.slots = lambda *arguments: []
        all_reduce_step(two_replicas())()
        """
    )
    (note,) = run.recording().roster.findings()
    assert (note.kind, "verbose log is off" in note.summary) == ("not-traced", True)
    assert "collective_ops.cc" not in run.stderr
    assert counts(run.report()) == [(1, 0)] * 2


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
            raised.append(number)
            raise TimeoutError

        signal.signal(signal.SIGALRM, preempt)
        add, one = tf.function(lambda x: x + 1), tf.ones(1)
        add(one)
        for _ in range(200):
            try:
                raised = []
                signal.setitimer(signal.ITIMER_REAL, 0.002)
                while not raised:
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
        try:
            tf.io.read_file("/hidden")
        except tf.errors.NotFoundError:  # TensorFlow logs a warning too
            pass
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
        with multiprocessing.get_context("fork").Pool(48) as pool:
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


def test_a_fork_server_and_its_busy_pool_are_no_workers_and_end_nothing(jobs):
    source = """
        import multiprocessing
        from setups import *
        import tensorflow as tf

        def spin(seconds):
            end = time.time() + seconds
            while time.time() < end:
                pass

        if __name__ == "__main__":
            step = all_reduce_step(two_replicas())
            with multiprocessing.get_context("forkserver").Pool(1) as pool:
                pool.apply(spin, [0])
                step(), step(), step()
                pool.apply(spin, [5])
            step()
    """
    run = jobs.trace(source, "--stall-after", 1, "--kill-after", 0)
    assert run.finish() == 0, run.stderr
    facts = run.report()
    assert [finding["summary"] for finding in facts["findings"] if finding["severity"] != "note"] == []
    assert counts(facts) == [(4, 4)] * 2


def test_verbose_lines_of_a_raised_module_reach_the_spool_alone(jobs, gpus):
    run = jobs.complete(
        """
        import tensorflow as tf
        from tracetui_probes.native_log import native_log
        spooled, shown = [], native_log._messages.shown_lines
        native_log._messages.shown_lines = lambda lines: (spooled.append(lines), shown(lines))[1]
        modules = {"cuda_stream": 2, "gpu_device": 2}
        assert native_log.raise_levels(modules)
        tf.config.list_logical_devices()
        native_log.lower_levels(modules)
        native_log.flush()
        lowered = len(b"".join(spooled))
        tf.ones(2).numpy()
        native_log.flush()
        log = b"".join(spooled)
        print(log.count(b"Created stream[0]"), b"cuda_stream.cc" in log, b"gpu_device.cc" in log[lowered:])
        """,
        env=gpus.machine(2),
    )
    plain = jobs.start([sys.executable, "-c", "import tensorflow as tf; tf.ones(2).numpy()"], env=gpus.machine(2))
    assert (run.stdout, plain.finish()) == ("2 True False\n", 0)
    assert run.stderr.count("Created device") == 2
    assert messages(run.stderr) == messages(plain.stderr)
