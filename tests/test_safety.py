"""The claims of docs/safety.md that no test of a feature covers. A stand-in for TensorFlow serves where it can."""

import json
import os
import pty
import select
import signal
import stat
import subprocess
import sys
import threading
from contextlib import ExitStack, closing
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from harness import ROOT, STAND_IN, TRACETUI, write_script
from test_sharing import unpacked
from test_spool import small_spool, warning

from tracetui.collector import main_loop
from tracetui.collector.processes import own_dump, pausing, stacks
from tracetui.collector.processes.last_messages import LastMessages, wait_for_last_messages
from tracetui.recording import store
from tracetui.recording.blocks import BlockKind
from tracetui_probes import connection, heap, relay
from tracetui_probes.hooks import profiler
from tracetui_probes.messages import MessageFilter
from tracetui_probes.relay import Relay
from tracetui_probes.silent import batches, variables
from tracetui_probes.spool import Spool, create_files


def test_a_process_and_its_forked_child_get_two_descriptors_64_mib_and_one_handler(jobs):
    source = """
        import json, os, re, signal

        def holdings():
            spool = {}  # the size of each file, which may be mapped several times
            for start, end, inode in re.findall(r"(\\w+)-(\\w+) .* (\\d+) +/memfd:tracetui-spool", open("/proc/self/maps").read()):
                spool[inode] = int(end, 16) - int(start, 16)
            caught = int(re.search(r"SigCgt:\\s*(\\w+)", open("/proc/self/status").read())[1], 16)
            handled = [number for number in signal.valid_signals() if caught >> (number - 1) & 1]
            print(json.dumps([len(os.listdir("/proc/self/fd")), sum(spool.values()), sorted(handled)]), flush=True)

        holdings()
        import tensorflow
        holdings()
        if not os.fork():
            holdings()
            os._exit(0)
        os.wait()
    """
    run = jobs.complete(source, env=STAND_IN)
    (descriptors, _, handled), *traced = map(json.loads, run.stdout.splitlines())
    spool = (64 << 20) + os.sysconf("SC_PAGESIZE")
    assert traced == [[descriptors + 2, spool, [*handled, signal.SIGRTMAX - 3]]] * 2
    assert "is multi-threaded, use of fork()" in run.stderr


def test_listings_of_the_live_stack_show_a_wrappers_frame_and_faulthandler_our_thread(jobs):
    source = """
        import faulthandler, os, sys, traceback, tensorflow

        class Descriptor:
            def __index__(self):
                traceback.print_stack(file=sys.stdout)
                sys.stdout.flush()
                faulthandler.dump_traceback()
                return 0

        while len(sys._current_frames()) < 2:
            pass
        os._exit(Descriptor())
    """
    run = jobs.complete(source, env=STAND_IN)
    assert "<frozen importlib._bootstrap: call>" in run.stdout
    assert "<frozen importlib._bootstrap: call>" in run.stderr and "_stand_by" in run.stderr


@pytest.mark.parametrize("cost, period", [(0.00001, 1), (0.0004, 2), (0.01, 50)])
def test_glibc_is_asked_at_most_once_a_second_and_for_a_5000th_of_the_time(monkeypatch, cost, period):
    class Clock:
        now = cpu = 0.0

        def monotonic(self):
            return self.now

        def thread_time(self):
            asked.append(self.now)
            self.cpu += cost
            return self.cpu

    asked, clock, own = [], Clock(), heap.Heap()
    monkeypatch.setattr(heap, "time", clock)
    for tick in range(20 * (2 * period + 1) + 10):
        clock.now = tick / 20
        own.spare_bytes()
    assert sorted(set(asked)) == pytest.approx([0, 1, 1 + period, 1 + 2 * period], abs=0.16)


def test_one_slow_reading_of_the_heap_does_not_put_off_the_next(monkeypatch):
    clock, own = Mock(), heap.Heap()
    clock.thread_time.side_effect = [0, 0.0001, 0, 0.01, 0, 0.0001]
    monkeypatch.setattr(heap, "time", clock)
    for clock.monotonic.return_value in (0, 1, 2):
        own.spare_bytes()
    assert clock.thread_time.call_count == 6


def test_the_job_waits_30_s_at_most_for_a_profiler_of_ours_that_never_stops(monkeypatch):
    slept, own = [], profiler.Profiler()
    own._capture = profiler._Capture("")
    monkeypatch.setattr(profiler, "time", SimpleNamespace(monotonic=lambda: sum(slept)))
    monkeypatch.setattr(profiler, "unpatched", SimpleNamespace(sleep=slept.append))
    for wait in (own._yield, own._at_exit):
        slept.clear()
        wait()
        assert sum(slept) == pytest.approx(30, abs=0.1)


def test_the_pages_figures_are_the_limits_that_other_tests_show_to_work():
    page = " ".join((ROOT / "docs/safety.md").read_text().split())
    for claim in (
        f"Queues {store.MOST_QUEUED_BYTES >> 20} MiB",
        f"for up to {pausing.LONGEST_PAUSE_S:g} s",
        f"has slept for {own_dump._WATCH_S:g} s",
        f"native code every {main_loop.CALM_TICK_S:g} s",
        f"copies up to {variables.SMALL_BYTES >> 10} KiB of each",
        f"up to {batches._MOST_GPU_BYTES >> 10} KiB of an early step's argument",
    ):
        assert claim in page


def test_messages_are_relayed_every_tenth_of_a_second(monkeypatch):
    calls, own = [], connection.CollectorConnection()
    own.spool = Mock()

    def wait_for_request(milliseconds):
        calls.append(milliseconds)
        return len(calls) > 4

    monkeypatch.setattr(connection.unpatched, "poll", lambda: Mock(poll=wait_for_request))
    monkeypatch.setattr(connection.native_log, "poll", lambda: calls.append("relayed"))
    own._serve_collector(Mock(is_still_ours=lambda: False))
    assert calls == [100, "relayed", 100, "relayed", 100]


def test_the_job_waits_a_second_for_a_stuck_stderr_and_only_once(monkeypatch):
    slept = []
    monkeypatch.setattr(relay, "time", SimpleNamespace(monotonic=lambda: sum(slept)))
    monkeypatch.setattr(relay, "unpatched", Mock(sleep=slept.append, allocate_lock=threading.Lock))
    monkeypatch.setattr(relay, "own_threads", Mock())  # no writer runs
    with small_spool() as (ours, _, write):
        own = Relay(ours, MessageFilter(), 2, lambda: 0)
        write(warning(1))
        own.flush()
        own.finish()
    assert sum(slept) == pytest.approx(1, abs=0.01)


@pytest.mark.tensorflow
def test_only_a_small_variable_outlives_its_model_and_only_until_the_next(jobs):
    source = """
        import gc, weakref
        from setups import *
        import tensorflow as tf

        strategy = two_replicas()

        def train_a_model():
            with strategy.scope():
                weights = [tf.Variable(tf.ones(size)) for size in (16_384, 16_385)]
            for _ in range(3):
                strategy.run(lambda: [weight.assign_add(tf.ones(weight.shape)) for weight in weights])
            return [weakref.ref(weight.values[0].handle) for weight in weights]

        def alive(resources):
            gc.collect()
            return [resource() is not None for resource in resources]

        first = train_a_model()
        print(alive(first))
        train_a_model()
        print(alive(first))
    """
    assert jobs.complete(source).stdout == "[True, False]\n[False, False]\n"


def test_the_spool_holds_42_mib_that_are_unread():
    with ExitStack() as stack, closing(Spool(create_files(stack))) as spool:
        assert spool.lines.capacity == 42 << 20


def test_last_messages_go_to_our_stderr_once_nobody_else_writes_to_the_jobs_pipe(capfd):
    unread, pipe = os.pipe()
    with small_spool() as (ours, theirs, write), open(unread, "rb", buffering=0) as reader:
        Relay(ours, MessageFilter(0, []), pipe, lambda: 0)
        write(warning(1))
        left = LastMessages(os.getpid(), theirs, "")
        left.follow_stderr()
        os.close(pipe)
        left.print()
        wait_for_last_messages()
        assert (reader.read(), capfd.readouterr().err) == (b"", warning(1).decode())


def test_with_the_ui_the_job_is_unbuffered_has_no_terminal_or_input_and_its_log_is_private(jobs):
    source = """
        import os, sys
        print(os.environ["PYTHONUNBUFFERED"], repr(sys.stdin.read()), any(map(os.isatty, range(3))))
        open("/dev/tty")
    """
    ours, theirs = pty.openpty()
    command = [*TRACETUI, "run", "--record", "run.ttrace", "--", sys.executable, write_script(jobs.folder, source)]
    terminal = {"stdin": theirs, "stdout": theirs, "stderr": theirs, "env": {"TERM": "xterm"}}
    run, log = jobs.recorded(["setsid", "--ctty", "--wait", *command], **terminal), jobs.folder / "run.log"

    def has_failed():
        while select.select([ours], [], [], 0)[0]:
            os.read(ours, 1 << 16)
        return log.exists() and "No such device or address: '/dev/tty'" in log.read_text()

    run.wait(has_failed)
    assert "1 '' False\n" in log.read_text()
    assert stat.S_IMODE(log.stat().st_mode) == 0o600


def test_of_the_environment_only_what_is_listed_is_recorded(jobs):
    config = {"cluster": {"worker": ["127.0.0.1:1"]}, "task": {"type": "worker", "index": 0}, "own": "UNLISTED"}
    variables = {"TF_CONFIG": json.dumps(config), "SLURM_JOB_ID": 987654321, "SLURM_JOB_NAME": "UNLISTED"}
    run = jobs.complete("import tensorflow", env=STAND_IN | variables | {"DATA": "UNLISTED", "USER": "UNLISTED"})
    (job,) = run.recording().roster.jobs
    assert (job.scheduler_job, job.cluster) == ("987654321", {"worker:0": "127.0.0.1:1"})
    assert "UNLISTED" not in unpacked(run.path)


def test_without_py_spy_a_dump_says_that_it_is_missing(monkeypatch):
    monkeypatch.setattr(stacks, "py_spy_programs", lambda: (None, None, False))
    dump = stacks.take(os.getpid(), None, native=False)
    assert (dump.threads, dump.problem.startswith("py-spy is not installed")) == ([], True)


@pytest.mark.parametrize(
    "command",
    [*([sys.executable, option] for option in ("-I", "-E", "-S")), ["env", "-u", "PYTHONPATH", sys.executable]],
    ids=["-I", "-E", "-S", "no PYTHONPATH"],
)
def test_where_the_probes_cannot_load_a_note_says_so_and_stacks_work(jobs, command):
    subprocess.run(
        ["cc", "-shared", "-o", "libtensorflow_framework.so", "-xc", os.devnull], cwd=jobs.folder, check=True
    )
    write_script(jobs.folder, "import ctypes, time\nctypes.CDLL('./libtensorflow_framework.so')\ntime.sleep(600)")
    run = jobs.run([*command, "train.py"])
    (note,) = run.wait_on(lambda recording: recording.roster.findings())
    assert (note.kind, "the probes did not load" in note.summary) == ("not-traced", True)
    control = run.control()

    def taken(recording):
        """On a crowded host, py-spy may be too slow at first."""
        control.take_stacks()
        return next((s for s in recording.events_before(BlockKind.STACKS, recording.end) if s.threads), None)

    sample = run.wait_on(taken)
    assert [frame.line for frame in sample.threads[0].frames if frame.file.endswith("train.py")] == [3]


@pytest.mark.tensorflow
def test_a_note_says_that_tpus_and_horovod_are_not_traced(jobs):
    source = """
        import sys, types
        import tensorflow as tf

        class NamedLikeTPUStrategy(tf.distribute.OneDeviceStrategy):
            pass

        NamedLikeTPUStrategy("CPU:0")
        sys.modules["horovod"] = types.ModuleType("horovod")
        tf.function(lambda: 1)()
    """
    notes = [note.summary for note in jobs.complete(source).recording().roster.findings() if note.kind == "not-traced"]
    assert "TPU programs log no collectives" in str(notes) and "Horovod's collectives are not traced" in str(notes)
