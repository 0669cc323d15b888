"""The collector's side of its processes, at moments that a real run meets only by chance."""

import fcntl
import os
import resource
import selectors
import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from unittest import mock

import psutil
import pytest
from harness import wait_until, write_script

from tracetui.analysis.engine import Engine
from tracetui.collector.output import MOST_BYTES_A_READ, OutputFile
from tracetui.collector.processes import own_dump, procfs, stacks
from tracetui.collector.processes.last_messages import wait_for_last_messages
from tracetui.collector.processes.registry import ProcessRegistry
from tracetui.collector.source_code import Sources
from tracetui.collector.stopping import Stopper
from tracetui.events import types as ev
from tracetui.job.launch import CollectorProcess
from tracetui.job.settings import DEFAULT_SIZE_LIMIT
from tracetui_probes import protocol
from tracetui_probes.writing import write_all

CONNECTED = """
    import ctypes, os, signal, sys, time
    from tracetui_probes.connection import collector
    collector.open(".")
"""


class Collecting:
    """A registry that does nothing until the test says so."""

    def __init__(self, jobs, listener, selector):
        self._jobs, self._selector = jobs, selector
        self.engine = Engine(jobs.folder / "collected", DEFAULT_SIZE_LIMIT, 0, pytest.fail)
        self.registry = ProcessRegistry(listener, selector, self.engine, str(jobs.folder), lambda request: None, "")

    def listen(self):
        for key, _ in self._selector.select(0):
            if self._selector.get_map().get(key.fd) is key:
                key.data()

    def start(self, source, probes=1):
        run = self._jobs.start([sys.executable, write_script(self._jobs.folder, CONNECTED + source)])
        run.wait(lambda: self.listen() or len(self.registry.probes) == probes)
        return run

    def stacks_of(self, run):
        return stacks.take(run.process.pid, self.registry.probes[run.process.pid], native=False)

    def stopper(self, lifetime):
        verdicts = mock.Mock(blocked=True, ending=None)
        return Stopper(self.engine, self.registry, lifetime, verdicts, mock.Mock())


@pytest.fixture
def collecting(jobs, monkeypatch):
    monkeypatch.setattr(stacks, "with_py_spy", lambda pid, native=False: stacks.StackDump([], "py-spy", "denied"))
    (jobs.folder / "collected").touch()
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener, selectors.DefaultSelector() as selector:
        protocol.at_socket(str(jobs.folder), listener.bind)
        listener.listen()
        made = Collecting(jobs, listener, selector)
        with closing(made.registry):
            yield made
        made.engine.flush(ev.now(), last=True)
        for key in selector.get_map().values():
            if isinstance(key.fileobj, socket.socket):
                key.fileobj.close()
            else:
                os.close(key.fd)


def test_a_blocked_job_with_a_new_idle_fork_can_be_ended(collecting):
    collecting.start("    os.fork()\n    time.sleep(600)", probes=2)
    lifetime = mock.Mock()
    stopper = collecting.stopper(lifetime)
    stopper.stop("it stayed blocked", 124)
    wait_until(lambda: collecting.registry.read(ev.now()) or stopper.advance(ev.now()) or lifetime.end.called)


@pytest.mark.parametrize("has_ended", [False, True])
def test_ctrl_c_is_left_to_a_debugger_only_while_its_process_lives(collecting, has_ended):
    debugger = ev.Thread(1, "MainThread", (ev.Frame("/lib/python3.14/bdb.py", 1, "trace_dispatch", user=False),))
    collecting.engine.add(ev.Process(t=1, process=1, host="host", pid=1))
    collecting.engine.add(ev.Stacks(t=2, process=1, threads=[debugger], method="py-spy"))
    if has_ended:
        collecting.engine.add(ev.Exited(t=3, process=1, code=1))
    lifetime = mock.Mock()
    stopper = collecting.stopper(lifetime)
    for _ in range(2):
        stopper.on_signal(signal.SIGINT)
    stopper.advance(ev.now())
    assert lifetime.end.called == has_ended


def test_a_process_whose_python_has_shut_down_is_not_killed_by_a_request_for_its_stacks(collecting, monkeypatch):
    source = """
    while not collector.spool.header.standby_thread:
        time.sleep(0.01)
    libc = ctypes.CDLL(None)
    libc["__cxa_atexit"](libc.pause, None, None)
    libc["__cxa_atexit"](libc.perror, None, None)
    """
    run = collecting.start(source)
    run.wait(lambda: run.stderr)
    collecting.registry.read(ev.now())
    monkeypatch.setattr(procfs, "has_handler", lambda pid, number: True)  # as it had, a moment before
    monkeypatch.setattr(own_dump, "_is_gil_held", lambda probe, before: True)
    assert not collecting.stacks_of(run).threads
    run.process.terminate()
    assert run.finish() == -signal.SIGTERM


@pytest.mark.parametrize("kernel_says", [True, False], ids=["Linux", "gVisor"])
def test_a_job_that_has_reset_its_signals_is_not_killed_by_a_request_for_its_stacks(
    collecting, monkeypatch, kernel_says
):
    source = """
    while not collector.spool.header.standby_thread:
        time.sleep(0.01)
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
        signal.signal(number, signal.SIG_DFL)
    print("reset", flush=True)
    ctypes.PyDLL(None).pause()  # with the GIL
    """
    run = collecting.start(source)
    run.wait(lambda: run.stdout)
    collecting.registry.read(ev.now())
    if not kernel_says:
        monkeypatch.setattr(procfs, "of_thread", lambda pid, thread, name: [])
    monkeypatch.setattr(own_dump, "_is_gil_held", lambda probe, before: True)
    collecting.stacks_of(run)
    run.process.terminate()
    assert run.finish() == -signal.SIGTERM


def test_a_job_that_sleeps_with_the_gil_gives_its_stacks_by_signal(collecting):
    source = """
    while not collector.spool.header.standby_thread:
        time.sleep(0.01)
    print("holding", flush=True)
    ctypes.PyDLL(None).sleep(600)
    """
    run = collecting.start(source)
    run.wait(lambda: run.stdout)
    collecting.registry.read(ev.now())
    _, name, places = run.wait(lambda: collecting.stacks_of(run).threads)[-1]
    assert (name, places[-1][2]) == ("MainThread", "<module>")


@pytest.mark.parametrize("why", ["no CPU", "never wins the GIL"])
def test_a_job_whose_python_runs_gets_no_signal_however_late_it_answers(collecting, monkeypatch, why):
    source = """
    from tracetui_probes import protocol
    def try_for_ever(_):
        while True:
            time.sleep(0.001)
    collector.on_request(protocol.WANT_STACKS, try_for_ever)
    sys.setswitchinterval(0.001)
    print("running", flush=True)
    while True:
        pass
    """
    signals = mock.Mock()
    monkeypatch.setattr(procfs, "signal_thread", signals)
    run = collecting.start(source)
    run.wait(lambda: run.stdout)
    run.wait(lambda: collecting.registry.read(ev.now()) or collecting.registry.probes[run.process.pid].standby_thread)
    if why == "no CPU":
        run.process.send_signal(signal.SIGSTOP)
    assert not collecting.stacks_of(run).threads and not signals.called


@pytest.mark.parametrize("is_finished", [False, True])
def test_a_slow_answer_is_waited_for_and_half_of_one_is_no_dump(collecting, monkeypatch, is_finished):
    monkeypatch.setattr(own_dump, "_PATIENCE_S", 4)
    source = f"""
    from tracetui_probes import protocol
    def answer(_):
        for thread in range(25):
            os.write(collector._stacks.number, b"Thread 0x%x (most recent call first):\\n" % thread)
            time.sleep(0.2)
        os.write(collector._stacks.number, protocol.END_OF_STACKS * {is_finished})
    collector.on_request(protocol.WANT_STACKS, answer)
    print("ready", flush=True)
    time.sleep(600)
    """
    run = collecting.start(source)
    run.wait(lambda: run.stdout)
    run.wait(lambda: collecting.registry.read(ev.now()) or collecting.registry.probes[run.process.pid].standby_thread)
    assert len(collecting.stacks_of(run).threads) == (25 if is_finished else 0)


def test_a_dump_that_outlasts_its_process_empties_no_other_file(collecting, jobs):
    run = collecting.start("    time.sleep(600)")
    probe = collecting.registry.probes[run.process.pid]
    wait_until(lambda: collecting.registry.read(ev.now()) or probe.standby_thread)
    run.kill()
    collecting.registry.check(probe.pid)
    other = jobs.folder / "other"
    other.write_text("kept")
    descriptors = [os.open(other, os.O_RDWR) for _ in range(20)]  # they take the numbers that have come free
    stacks.take(probe.pid, probe, native=False)
    for descriptor in descriptors:
        os.close(descriptor)
    assert other.read_text() == "kept"


@pytest.mark.parametrize("hears_first", [False, True])
def test_a_new_stderr_is_heard_of_though_its_process_died_with_a_request_unread(collecting, jobs, hears_first):
    source = """
    from tracetui_probes.messages import MessageFilter
    collector.spool.header.filter = MessageFilter().encode()
    collector.on_request(b"Z", lambda payload: (print("busy", flush=True), time.sleep(600)))
    while not os.path.exists("asked"):
        time.sleep(0.01)
    os.dup2(os.open("own.log", os.O_WRONLY | os.O_CREAT), 2)
    collector.name_stderr(2)
    collector.write(b"the last words\\n")
    os.kill(os.getpid(), signal.SIGKILL)
    """
    run = collecting.start(source)
    probe = collecting.registry.probes[run.process.pid]
    run.wait(lambda: probe.ask(b"Z") or run.stdout)
    probe.ask(protocol.WANT_STACKS)
    (jobs.folder / "asked").touch()
    run.finish()
    if not hears_first:
        collecting.registry.check(probe.pid)
    wait_until(lambda: collecting.listen() or not collecting.registry.probes)
    wait_for_last_messages()
    assert (jobs.folder / "own.log").read_text() == "the last words\n"


@pytest.mark.parametrize("looks_in_time", [False, True])
def test_last_words_do_not_go_to_an_old_stderr_after_more_changes_than_the_socket_holds(
    collecting, jobs, capfd, looks_in_time
):
    source = """
    from tracetui_probes.messages import MessageFilter
    collector.spool.header.filter = MessageFilter().encode()
    while not os.path.exists("change"):
        time.sleep(0.01)
    for name in ["old.log"] * 200 + ["own.log"]:
        with open(name, "w") as file:
            os.dup2(file.fileno(), 2)
        collector.name_stderr(2)
    collector.write(b"the last words\\n")
    print("changed", flush=True)
    time.sleep(600)
    """
    run = collecting.start(source)
    (jobs.folder / "change").touch()
    run.wait(lambda: run.stdout)
    if looks_in_time:
        collecting.registry.probes[run.process.pid].last_messages.follow_stderr()
    run.kill()
    wait_until(lambda: collecting.listen() or not collecting.registry.probes)
    wait_for_last_messages()
    said = {"own": (jobs.folder / "own.log").read_text(), "run": capfd.readouterr().err}
    assert said == {"own": "", "run": ""} | {"own" if looks_in_time else "run": "the last words\n"}


@pytest.mark.parametrize("message", [protocol.NEW_STDERR, protocol.HELLO + b"{}"])
def test_descriptors_that_cannot_be_used_are_closed(collecting, jobs, message):
    with socket.socket(fileno=protocol.connect(str(jobs.folder))) as connection:
        collecting.listen()
        before = psutil.Process().num_fds()
        socket.send_fds(connection, [message], [2] if message == protocol.NEW_STDERR else [2, 2, 2])
        collecting.listen()
        assert psutil.Process().num_fds() <= before


def test_a_process_does_not_get_the_exit_code_of_an_earlier_one_with_its_pid(collecting, jobs):
    run = jobs.start(["sleep", "600"])
    collecting.registry.reaped(run.process.pid, 0)
    monitor = collecting.registry.adopt(run.process.pid)
    run.process.kill()
    wait_until(lambda: collecting.listen() or not collecting.registry.living)
    collecting.registry.reaped(run.process.pid, -signal.SIGKILL)
    assert collecting.engine.roster.members[monitor.id].exit.code == -signal.SIGKILL


def test_stacks_from_a_folder_whose_name_is_not_utf8_are_recorded(collecting):
    threads = stacks.parse_dump('Thread 0x0a (most recent call first):\n  File "/caf\\udce9/a.py", line 3 in f\n')
    collecting.engine.add(stacks.StackDump(threads, "in-process").event(1, 1, Sources(print, "/")))
    collecting.engine.flush(ev.now())


def test_a_flood_of_output_is_noted_whatever_its_file_is_called(tmp_path):
    path = tmp_path / os.fsdecode(b"caf\xe9.log")
    path.write_bytes(b"x" * 17 * MOST_BYTES_A_READ)
    assert "came too fast" in OutputFile("", str(path)).read(1, last=True)[0].lines[0]


def test_only_the_probes_own_threads_are_left_out_of_stacks(collecting):
    source = """
    import threading
    from tracetui_probes import own_threads, writing
    own_threads.start(lambda: time.sleep(600))
    threading.Thread(target=writing.is_writable, args=(os.pipe()[0], None)).start()
    while len(sys._current_frames()) < 4 or not collector.spool.header.standby_thread:
        time.sleep(0.01)
    print("started", flush=True)
    time.sleep(600)
    """
    run = collecting.start(source)
    run.wait(lambda: run.stdout)
    collecting.registry.read(ev.now())
    dump = run.wait(lambda: len((dump := collecting.stacks_of(run)).threads) == 4 and dump)
    listed = [thread for thread in dump.event(1, 1, Sources(print, "/")).threads if thread.frames]
    assert {thread.frames[-1].function for thread in listed} == {"<module>", "_bootstrap"} and len(listed) == 2


def test_a_full_pipe_with_a_high_descriptor_is_waited_for():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (limits[1], limits[1]))
    reading, writing = os.pipe()
    high = fcntl.fcntl(writing, fcntl.F_DUPFD, 1024)
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    os.close(writing)
    os.set_blocking(high, False)
    with open(reading, "rb") as pipe, ThreadPoolExecutor(1) as reader:
        read = reader.submit(pipe.read)
        try:
            write_all(high, bytes(4 << 20))
        finally:
            os.close(high)
        assert len(read.result()) == 4 << 20


def test_the_supervisor_hears_the_last_word_of_a_collector_that_left_one_unread():
    collector = CollectorProcess.__new__(CollectorProcess)
    collector._channel, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    with theirs:
        collector.tell("reaped", 7, 0)
        theirs.send(b"ended 124")
    assert [collector.hear(1), collector.hear(1)] == [["ended", "124"], []]
    collector.hang_up()
