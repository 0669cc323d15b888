"""Processes, seen from outside."""

import os
import socket
import subprocess
import sysconfig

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
    monkeypatch.setattr(stacks, "py_spy_programs", lambda: [str(tmp_path / "py-spy")])
    assert stacks.take(os.getpid(), None, native=False).denied is denied


def test_a_port_is_open_only_while_it_listens():
    with socket.create_server(("127.0.0.1", 0)) as server:
        addresses = {"worker:1": f"127.0.0.1:{server.getsockname()[1]}"}
        assert ports.port_states(addresses)["worker:1"] is PortState.OPEN
    assert ports.port_states(addresses)["worker:1"] is PortState.CLOSED


def test_our_py_spy_wins_over_the_paths(tmp_path, monkeypatch):
    (tmp_path / "py-spy").write_text("#!/bin/sh\necho 'Error: Unsupported version of Python' >&2")
    (tmp_path / "py-spy").chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path))
    ours, other = stacks.py_spy_programs.__wrapped__()
    assert (os.path.dirname(ours), other) == (os.path.realpath(sysconfig.get_path("scripts")), str(tmp_path / "py-spy"))
