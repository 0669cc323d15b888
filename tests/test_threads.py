"""What a thread is doing: measured on real processes, and judged on jobs made of events."""

import os
import shutil
import signal
import subprocess
import sys

import psutil
import pytest
from harness import wait_until, write_script
from simulated import CALL, Simulated

from tracetui.collector.processes import pausing, procfs, stacks
from tracetui.collector.processes.native import unwinding
from tracetui.collector.source_code import Sources
from tracetui.diagnosis import threads
from tracetui.diagnosis.branches import left_the_loop
from tracetui.events import types as ev
from tracetui.events.kinds import SiteKind, WaitKind

TF = "/venv/site-packages/tensorflow/python"
THREADING = "/usr/lib/python3.11/threading.py"


def main_thread(pid):
    sample = stacks.take(pid, None, native=False).event(0, 1, Sources(lambda event: None, "."))
    return next((thread for thread in sample.threads if thread.name == "MainThread"), ev.Thread(0, "", ()))


def main_thread_once(jobs, source, condition, **options):
    write_script(jobs.folder, source)
    pid = jobs.start([sys.executable, jobs.script], **options).process.pid

    def measured():
        thread = main_thread(pid)
        return thread.frames and thread.frames[-1].line == jobs.line("here") and condition(thread) and thread

    return wait_until(measured)


@pytest.mark.parametrize(
    "line, blocker, waits_on, timed",
    [
        ("pause = time.sleep; pause(600)", "sleep", "", None),
        ("os.mkfifo('status'); os.open('status', os.O_WRONLY)", "io", "status", None),
        ("take = os.read; take(os.pipe()[0], 1)", "io", "pipe:[", None),
        ("socket.create_connection(server.getsockname(), 600).recv(1)", "io", "the connection to 127.0.0.1:", True),
        ("queue.Queue().get(True, 600)", "queue", "", True),
        ("threading.Event().wait()", "lock", "", False),
    ],
)
def test_the_kernel_says_what_a_thread_waits_for_whatever_its_line_says(jobs, line, blocker, waits_on, timed):
    source = f"""
        import os, queue, socket, threading, time
        server = socket.create_server(("127.0.0.1", 0))
        {line}  # here
    """
    thread = main_thread_once(jobs, source, lambda thread: thread.state == "S" and thread.cpu == 0)
    assert (threads.blocker_of(thread, process_is_busy=False), thread.timed) == (blocker, timed)
    assert thread.waits_on.startswith(waits_on)
    assert bool(thread.waits_on) == bool(waits_on)


def test_a_thread_that_runs_is_not_blocked_in_what_its_line_says(jobs):
    source = "import io\nwhile True: io.BytesIO(bytes(1 << 20)).read()  # here"
    thread = main_thread_once(jobs, source, threads.is_running)
    assert threads.blocker_of(thread, process_is_busy=False) is None


DECODER = """
#include <unistd.h>
__attribute__((noinline)) int await_device(int n) { volatile char room[300]; room[n] = 1; return pause() + room[n]; }
__attribute__((noinline)) int read_header(int n) { return await_device(n) + await_device(n + 1); }
int decode(int n) { return read_header(n) + 1; }
"""


@pytest.mark.skipif(not (shutil.which("cc") and unwinding.IS_SUPPORTED), reason="it needs a C compiler, on x86_64")
@pytest.mark.parametrize("flags", ["-O0", "-O2 -fomit-frame-pointer", "-O2 -fno-omit-frame-pointer"])
def test_a_sleeping_threads_native_frames_are_read_without_waking_it(jobs, monkeypatch, flags):
    monkeypatch.setattr(stacks, "PATIENCE_S", 60)
    write_script(jobs.folder, DECODER, "decoder.c")
    subprocess.run(["cc", "-shared", "-fPIC", *flags.split(), "-o", "decoder.so", "decoder.c"], cwd=jobs.folder)
    source = (
        "import ctypes, os\nopen('pid', 'w').write(str(os.getpid()))\nctypes.CDLL('./decoder.so').decode(1)  # here"
    )
    thread = main_thread_once(jobs, source, lambda thread: threads.telling_native_frames(thread.frames))
    names = [frame.function for frame in threads.telling_native_frames(thread.frames)]
    assert names[:3] == ["await_device", "read_header", "decode"]
    assert main_thread(int((jobs.folder / "pid").read_text())).wakings == thread.wakings


@pytest.mark.parametrize("was_stopped", [False, True])
def test_a_pause_is_cut_short_and_leaves_the_process_as_it_was(jobs, monkeypatch, was_stopped):
    monkeypatch.setattr(pausing, "LONGEST_PAUSE_S", 0.2)
    process = psutil.Process(jobs.start(["sleep", "600"]).process.pid)
    if was_stopped:
        process.send_signal(signal.SIGSTOP)
        wait_until(lambda: process.status() == psutil.STATUS_STOPPED)
    with pytest.raises(subprocess.TimeoutExpired) as cut:
        pausing.run_pausing(["sh", "-c", f"kill -STOP {process.pid}; exec sleep 600"], process.pid)
    assert cut.value.timeout < pausing.LONGEST_RUN_S
    assert (process.status() == psutil.STATUS_STOPPED) == was_stopped


def test_a_pause_is_over_only_once_a_tracer_that_is_slow_to_die_has_let_go(jobs, monkeypatch):
    source = """
        import ctypes, os, sys, time
        alive, living = os.pipe()
        if os.fork():
            time.sleep(600)
        os.close(living)
        os.setsid()
        ctypes.CDLL(None).ptrace(16, int(sys.argv[1]), 0, 0)  # PTRACE_ATTACH
        os.read(alive, 1)
        time.sleep(0.5)  # as py-spy frees its gigabyte
    """
    monkeypatch.setattr(pausing, "LONGEST_PAUSE_S", 0.2)
    pid = jobs.start(["sleep", "600"]).process.pid
    with pytest.raises(subprocess.TimeoutExpired) as cut:
        pausing.run_pausing([sys.executable, str(write_script(jobs.folder, source)), str(pid)], pid)
    assert cut.value.timeout < pausing.LONGEST_RUN_S and not procfs.stat(pid).stopped
    wait_until(lambda: procfs.thread_stat(pid, pid).state == "S")


def test_where_the_kernel_hides_its_threads_there_are_still_pythons_frames(jobs, monkeypatch):
    monkeypatch.setattr(procfs, "of_thread", lambda pid, thread, name: [])
    thread = main_thread_once(jobs, "import time\ntime.sleep(600)  # here", bool)
    assert (thread.state, thread.cpu, thread.wait) == ("", None, WaitKind.UNKNOWN)
    assert threads.blocker_of(thread, process_is_busy=False) == "sleep"


TRAINER = """
    import os, time
    from tracetui_probes.frames import is_user_file
    import reader

    def main():
        print(is_user_file(__file__), is_user_file(reader.__file__), flush=True)
        reader.read()

    if __name__ == "__main__":
        main()
"""


@pytest.mark.parametrize(
    "command, named, is_own",
    [
        (["-m", "trainer.task"], "", True),
        (["bin/train"], "", True),
        (["launch.py"], "", False),
        (["launch.py"], "other,trainer", True),
    ],
    ids=["module", "console script", "library", "named"],
)
def test_only_the_installed_package_that_the_job_began_in_is_its_own(jobs, monkeypatch, command, named, is_own):
    packages = jobs.folder / "site-packages"
    for folder in (packages / "trainer", jobs.folder / "bin"):
        folder.mkdir(parents=True)
    write_script(packages, TRAINER, "trainer/task.py")
    write_script(packages, "import time\ndef read(): time.sleep(600)", "reader.py")
    for name in ("bin/train", "launch.py"):
        write_script(jobs.folder, "from trainer.task import main\nmain()", name)
    monkeypatch.setenv("TRACETUI_OWN_PACKAGES", named)
    run = jobs.start([sys.executable, *command], env={"PYTHONPATH": packages, "TRACETUI_OWN_PACKAGES": named})
    assert run.wait(lambda: run.stdout.endswith("\n") and run.stdout) == f"{is_own} False\n"
    frames = wait_until(lambda: (own := main_thread(run.process.pid).frames) and own[0].function == "read" and own)
    assert [(os.path.basename(frame.file), frame.user) for frame in frames[:2]] == [
        ("reader.py", False),
        ("task.py", is_own),
    ]


LOOPS = """
    def train_epoch():
        for batch in batches:
            step()  # step
        upload()  # upload

    def main():
        for epoch in epochs:
            for batch in batches:
                step()  # inner step
            upload()  # inner upload
            train_epoch()  # epoch
        wait_for_chief()  # after

    train_epoch()  # once
"""


@pytest.mark.parametrize(
    "own, waiting, has_left",
    [
        (["inner upload"], ["inner step"], False),
        (["upload", "epoch"], ["step", "epoch"], False),
        (["after"], ["inner step"], True),
        (["after"], ["step", "epoch"], True),
        (["upload", "once"], ["step", "once"], True),
    ],
)
def test_the_end_of_an_epoch_is_not_the_end_of_the_loop(jobs, own, waiting, has_left):
    write_script(jobs.folder, LOOPS)
    sources, functions = Sources(lambda event: None, "."), {"step": "train_epoch", "upload": "train_epoch", "once": ""}
    stacks = (
        tuple(sources.frame(str(jobs.script), jobs.line(mark), functions.get(mark, "main")) for mark in marks)
        for marks in (own, waiting)
    )
    assert left_the_loop(*stacks) == has_left


@pytest.mark.parametrize(
    "loop, endless",
    [
        ("while True:\n    sleep(1)", True),
        ("while True:\n    sleep(1)\n    if done(): break", False),
        ("while True:\n    sleep(1)\n    if done(): sys.exit()", False),
        ("while running:\n    sleep(1)", False),
    ],
)
def test_a_loop_is_endless_only_if_nothing_in_it_leaves(jobs, loop, endless):
    write_script(jobs.folder, loop)
    assert Sources(lambda event: None, ".").frame(str(jobs.script), 2, "report").endless == endless


def library(path, function="call"):
    return ev.Frame(path, 1, function, user=False)


def own(text="", **details):
    return ev.Frame("/job/train.py", 40, "main", text=text, **details)


def native(*functions):
    return tuple(ev.Frame("/lib/libtensorflow_cc.so.2", 0, f"tensorflow::{name}", user=False) for name in functions)


IN_FUNCTION = library(f"{TF}/eager/execute.py"), library(f"{TF}/eager/context.py", "call_function"), own()
MAIN = ev.Thread(1, "MainThread", IN_FUNCTION, state="S", cpu=0, wait=WaitKind.THREAD)
CALLBACK = ev.Thread(2, "", (*IN_FUNCTION, library(f"{TF}/ops/script_ops.py")), state="S", cpu=0)
ON_FILE = {"state": "D", "cpu": 0, "wait": WaitKind.DESCRIPTOR, "waits_in": "pread", "waits_on": "/data/7.tfrecord"}
READER = ev.Thread(3, "tf_data", native("data::TFRecordDatasetOp::Dataset::Iterator::GetNextInternal"), **ON_FILE)
FETCHER = ev.Thread(4, "tf_Compute", native("data::IteratorGetNextOp::DoCompute"))
GRAPH_INPUT = 9


@pytest.fixture
def job(tmp_path):
    simulated = Simulated(tmp_path / "job.ttrace")
    simulated.add(ev.Site(t=simulated.now, id=GRAPH_INPUT, kind=SiteKind.GRAPH_INPUT))
    simulated.steps(10)
    return simulated


def show(job, *shown, process=2, **vitals):
    job.add(ev.Stacks(t=job.now, process=process, threads=list(shown)), ev.Vitals(t=job.now, process=process, **vitals))


@pytest.mark.parametrize(
    "others, fetching, vitals, occupation, says",
    [
        ([READER], True, {}, "native-input", "/data/7.tfrecord"),
        ([READER, FETCHER], False, {}, "native-input", "/data/7.tfrecord"),
        ([], True, {}, "native-input", "Check the files"),
        ([ev.Thread(3, "tf_data", (), state="R", cpu=90)], True, {"busy": True}, "native-input", "shuffle buffer"),
        ([READER], False, {}, "in-step", "has not finished"),
        ([ev.Thread(3, "tf_Compute", native("ReadFileOp::Compute"), **ON_FILE)], False, {}, "io", "/data/7.tfrecord"),
        ([CALLBACK], False, {}, "starved-pool", "inter-op"),
        ([CALLBACK], False, {"busy": True}, "in-step", "has not finished"),
        ([CALLBACK, READER], False, {}, "in-step", "has not finished"),
    ],
    ids=[
        "reader",
        "no log",
        "threads hidden",
        "filter",
        "a reader that is only ahead",
        "op",
        "pool",
        "long function",
        "callback reads",
    ],
)
def test_a_step_is_held_up_by_what_tensorflows_threads_show(job, others, fetching, vitals, occupation, says):
    job.wait_in(0)
    job.enter(2, CALL, ev.STEP)
    if fetching:
        job.enter(2, GRAPH_INPUT, ev.TIMING)
    show(job, MAIN, *others, **vitals)
    (finding,) = job.after(7)
    assert [party.occupation for party in finding.culprits] == [occupation]
    assert says in " ".join([finding.advice, *finding.evidence])
    assert "/data/" not in " ".join([finding.harmless.advice, *finding.harmless.evidence])


@pytest.mark.parametrize("measured", [{"state": "R", "cpu": 95}, {}], ids=["measured", "hidden"])
def test_a_busy_worker_is_not_blocked_in_io_by_its_line(job, measured):
    job.wait_in(0)
    show(job, ev.Thread(1, "MainThread", (own("Image.open(path)"),), **measured), busy=True)
    assert [party.occupation for party in job.after(7)[0].culprits] == ["computing"]


@pytest.mark.parametrize("since", ["half an hour", "a step has begun"])
def test_old_stacks_are_not_quoted(job, since):
    show(job, ev.Thread(1, "MainThread", (library(THREADING), own())))
    job.now += 1800 * ev.SECOND if since == "half an hour" else 1
    if since == "a step has begun":
        job.enter(2, CALL, ev.STEP)
    job.wait_in(0)
    (culprit,) = job.after(7)[0].culprits
    assert culprit.occupation != "lock"
    assert 40 not in [frame.line for frame in culprit.frames]


JOINS = ev.Thread(1, "MainThread", (library(THREADING, "_shutdown"),), wait=WaitKind.THREAD, timed=False)
ON_QUEUE = ev.Thread(2, "", (library("/usr/lib/python3.11/queue.py"), own()), wait=WaitKind.THREAD, timed=False)
NAPS = ev.Thread(3, "", (own(),), wait=WaitKind.SLEEP)


@pytest.mark.parametrize(
    "others, hangs",
    [
        ([ON_QUEUE], True),
        ([ev.Thread(3, "", (own(endless=True),), wait=WaitKind.SLEEP)], True),
        ([NAPS], False),
        ([ON_QUEUE, NAPS], False),
        ([ON_QUEUE, ev.Thread(3, "", (library("/venv/site-packages/boto/retry.py"),), wait=WaitKind.SLEEP)], False),
    ],
    ids=["queue", "endless loop", "sleep", "one may end", "a library's may end"],
)
def test_an_exit_hangs_only_if_no_thread_that_it_may_wait_for_will_end(job, others, hangs):
    job.add(ev.Exited(t=job.now, process=1, code=0))
    show(job, JOINS, *others, dormant=True)
    standing = job.after(7)
    (finding,) = standing + job.notes()
    assert (bool(standing), [party.occupation for party in finding.culprits]) == (hangs, ["exiting"])
    assert (job.engine.tick(job.now + ev.SECOND).blocked_for is not None) == hangs


@pytest.mark.parametrize("wakes", [False, True])
def test_an_exit_that_waits_for_a_threads_io_hangs_only_once_that_has_slept_for_minutes(job, wakes):
    job.add(ev.Exited(t=job.now, process=1, code=0))
    for n in range(2):
        assert job.after(260) == []
        show(job, JOINS, ev.Thread(2, "", (own(),), wait=WaitKind.DESCRIPTOR, wakings=n * wakes), dormant=True)
    assert bool(job.after(2)) != wakes


@pytest.mark.parametrize("wait, hangs", [(WaitKind.THREAD, True), (WaitKind.POLL, False), (WaitKind.UNKNOWN, False)])
def test_an_eager_op_that_may_be_sending_a_file_is_no_hang(job, wait, hangs):
    for process in (1, 2):
        writes = ev.Thread(1, "MainThread", (library(f"{TF}/ops/gen_io_ops.py"), own()), wait=wait)
        show(job, writes, process=process)
    assert bool(job.after(30)) == hangs


def test_a_script_that_leaves_the_training_to_a_thread_is_not_exiting(job):
    job.engine.model.progress_of[2].stepping_thread = NAPS.id
    job.wait_in(0)
    show(job, JOINS, NAPS)
    assert [party.occupation for party in job.after(7)[0].culprits] == ["sleep"]
