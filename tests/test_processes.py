"""Processes, seen from outside."""

import os
import socket
import subprocess
import sys
from itertools import groupby

import psutil
import pytest
from harness import wait_until

from tracetui.collector.processes import cgroup, children, monitor, ports, procfs, stacks, waits
from tracetui.collector.processes.monitor import ProcessMonitor
from tracetui.events import types as ev
from tracetui.events.kinds import PortState, WaitKind


@pytest.mark.parametrize("kills, blamed", [(4, False), (5, True)])
def test_a_zombie_gives_its_status_and_the_cgroups_counter_its_killer(tmp_path, monkeypatch, kills, blamed):
    counters = tmp_path / "memory.events"
    counters.write_text("oom 9\noom_kill 4\n")
    monkeypatch.setattr(cgroup, "kill_counter", lambda pid: counters)
    with subprocess.Popen(["sleep", "600"]) as process:
        monitor = ProcessMonitor(process.pid, "host")
        monitor.measure(monitor.living(), ev.now(), True)
        counters.write_text(f"oom 9\noom_kill {kills}\n")
        process.kill()
        wait_until(lambda: not monitor.living())
        assert monitor.code == -9
    assert monitor.exited(ev.now()).out_of_memory is blamed


@pytest.mark.parametrize("said, denied", [("Error: Permission denied", True), ("Error: no Python in /denied", False)])
def test_a_denied_py_spy_is_told_from_one_that_failed(tmp_path, monkeypatch, said, denied):
    (tmp_path / "py-spy").write_text(f"#!/bin/sh\necho '{said}' >&2")
    (tmp_path / "py-spy").chmod(0o700)
    monkeypatch.setattr(stacks, "py_spy_programs", lambda: (str(tmp_path / "py-spy"), None, False))
    monkeypatch.setattr(stacks, "PATIENCE_S", 60)
    assert stacks.take(os.getpid(), None, native=False).denied is denied


WITH_A_SIDECAR = """
import concurrent.futures, multiprocessing, os, socket, subprocess, sys, time
from subprocess import PIPE, Popen
sidecar = Popen(["sleep", "600"], stdin=PIPE if sys.argv[2] == "piped" else None)
def started(child):
    print(child.pid, flush=True)
    return child
def helper(**options):
    return started(Popen(["sleep", "600"], **options))
def served():
    server = socket.create_server(("127.0.0.1", 0))
    client = socket.create_connection(server.getsockname())
    with server.accept()[0] as accepted:
        helper(pass_fds=[accepted.fileno()])
    return client
def pool():
    made = multiprocessing.get_context("fork").Pool(1)
    started(multiprocessing.active_children()[0])
    return made
exec(sys.argv[1])
"""


@pytest.mark.parametrize(
    "wait, sidecar, awaits",
    [
        ("helper().wait()", "piped", True),
        ("helper(stdout=PIPE).stdout.read()", "piped", True),
        ("helper(stdout=PIPE, stderr=PIPE).communicate()", "apart", True),
        ("concurrent.futures.ThreadPoolExecutor().submit(helper().wait).result()", "apart", True),
        ("served().recv(1)", "piped", True),
        ("pool().apply(time.sleep, [600])", "apart", True),
        ("helper(); os.mkfifo('status'); open('status')", "piped", False),
        ("helper(); sys.stdin.read()", "piped", False),
    ],
)
def test_a_sidecar_is_no_child_that_the_process_waits_for(jobs, wait, sidecar, awaits):
    run = jobs.start([sys.executable, "-c", WITH_A_SIDECAR, wait, sidecar], stdin=subprocess.PIPE)
    helper, pid = int(run.wait(lambda: run.stdout)), run.process.pid
    both = {child.pid for child in psutil.Process(pid).children()}
    assert len(both) == 2
    run.wait(lambda: children.awaited(pid, both) == ({helper} if awaits else set()))
    run.process.stdin.close()


def vitals_of(jobs, source, after=None):
    """Yields a new measurement of a process that makes no progress, each time that it is asked."""
    monitor = ProcessMonitor(jobs.start([sys.executable, "-c", source]).process.pid, "host")
    wait_until(lambda: after is None or after.exists())
    while True:
        monitor.measure(monitor.living(), ev.now(), False)
        yield monitor.vitals


def test_threads_that_poll_are_busy_but_do_not_compute(jobs):
    polls = "import ctypes, threading\ndef poll():\n  while True: nap(10)\nnap = ctypes.CDLL(None).usleep\n"
    polling = vitals_of(jobs, polls + "for _ in range(8): threading.Thread(target=poll).start()")
    wait_until(lambda: (vitals := next(polling)).busy and vitals.computing is False)
    spinning = vitals_of(jobs, "while True: pass")
    wait_until(lambda: next(spinning).computing)


@pytest.mark.parametrize("name, computes", [("tf_data_map", True), ("tf_Event_Manager", False)])
def test_brief_runs_are_work_on_a_pipelines_threads(monkeypatch, name, computes):
    monkeypatch.setattr(procfs, "thread_stat", lambda pid, thread: procfs.ThreadStat(name, "S", 0))
    first = monitor._CloseLook(0, 0, 0, {}, {})
    last = first._replace(t=ev.SECOND, threads={7: procfs.Scheduling(0.5, 0, 50_000)})
    assert monitor._is_computing(1, first, last) == computes


@pytest.mark.parametrize("child, works", [("while True: pass", True), ("import time; time.sleep(600)", False)])
def test_an_awaited_child_that_wants_a_cpu_works_though_it_gets_none(jobs, monkeypatch, child, works):
    counted = procfs.children_cpu_seconds
    monkeypatch.setattr(procfs, "children_cpu_seconds", lambda pid: dict.fromkeys(counted(pid), 0))
    source = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {f'open("began", "w")\n{child}'!r}])"
    vitals = vitals_of(jobs, source, after=jobs.folder / "began")
    wait_until(lambda: [next(vitals) for _ in range(5)][-1].children_busy == works)


def test_a_compiler_that_a_thread_runs_is_computing_and_a_sidecar_is_not(jobs):
    source = """if True:
        import concurrent.futures, subprocess, sys
        from setups import wait_for
        spin = [sys.executable, "-c", "while True: pass"]
        sidecar = subprocess.Popen(spin, stdin=subprocess.PIPE)
        open("started", "w")
        def compile():
            wait_for("compile")
            subprocess.run(spin, capture_output=True)
        concurrent.futures.ThreadPoolExecutor().submit(compile).result()
    """
    measured = vitals_of(jobs, source, after=jobs.folder / "started")
    wait_until(lambda: (vitals := next(measured)).children_busy and vitals.computing is False)
    (jobs.folder / "compile").touch()
    wait_until(lambda: next(measured).computing)


def test_a_sleep_is_told_from_another_wait(jobs):
    for source, kind in (("import time; time.sleep(600)", "SLEEP"), ("import signal; signal.pause()", "OTHER")):
        pid = jobs.start([sys.executable, "-c", source]).process.pid
        wait_until(lambda: waits.wait_of(pid, pid).kind == WaitKind[kind])


def test_use_of_the_cpu_that_hovers_at_the_busy_line_settles():
    monitor, used, changes = ProcessMonitor(os.getpid(), "host"), 0, []
    stat = monitor.living()
    for reading, share in enumerate(([0.08] * 4 + [0.12] * 4) * 5 + [0.01] * 4):
        used += share / 2
        monitor.measure(stat._replace(cpu_seconds=used), reading * ev.SECOND // 2, False)
        changes.append(monitor.vitals.busy)
    assert [busy for busy, _ in groupby(changes)] == [True, False, True, False]


def test_a_port_is_open_only_while_it_listens():
    with socket.create_server(("127.0.0.1", 0)) as server:
        addresses = {"worker:1": f"127.0.0.1:{server.getsockname()[1]}"}
        assert ports.port_states(addresses)["worker:1"] is PortState.OPEN
    assert ports.port_states(addresses)["worker:1"] is PortState.CLOSED


@pytest.mark.parametrize("other", ["echo py-spy 0.3.14; touch used$2", "echo 'pyenv: not found' >&2"])
def test_our_py_spy_wins_over_an_older_or_broken_one_on_the_path(tmp_path, monkeypatch, other):
    (tmp_path / "py-spy").write_text(f"#!/bin/sh\n{other}")
    (tmp_path / "py-spy").chmod(0o700)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setattr(stacks, "py_spy_programs", stacks.py_spy_programs.__wrapped__)
    monkeypatch.setattr(stacks, "_VERSION_PATIENCE_S", 60)
    monkeypatch.setattr(stacks, "PATIENCE_S", 60)
    assert stacks.with_py_spy(os.getpid()).threads
    assert not (tmp_path / "used--json").exists()
