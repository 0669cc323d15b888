"""Processes, seen from outside."""

import os
import socket
import subprocess

import pytest
from harness import wait_until

from tracetui.collector.processes import cgroup, ports, stacks
from tracetui.collector.processes.monitor import ProcessMonitor
from tracetui.events import types as ev
from tracetui.events.kinds import PortState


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
    assert stacks.take(os.getpid(), None, native=False).denied is denied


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
    assert stacks.with_py_spy(os.getpid()).threads
    assert not (tmp_path / "used--json").exists()
