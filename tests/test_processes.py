"""How a process ended, learnt from outside."""

import subprocess

import pytest
from harness import wait_until

from tracetui.collector.processes import procfs
from tracetui.collector.processes.monitor import ProcessMonitor
from tracetui.events import types as ev


@pytest.mark.parametrize("kills, blamed", [(4, False), (5, True)])
def test_a_zombie_gives_its_status_and_the_cgroups_counter_its_killer(tmp_path, monkeypatch, kills, blamed):
    counters = tmp_path / "memory.events"
    counters.write_text("oom 9\noom_kill 4\n")
    monkeypatch.setattr(procfs, "memory_counters", lambda pid: counters)
    with subprocess.Popen(["sleep", "600"]) as process:
        watched = ProcessMonitor(process.pid, "host")
        watched.sample(watched.living(), ev.now())
        counters.write_text(f"oom 9\noom_kill {kills}\n")
        process.kill()
        wait_until(lambda: not watched.living())
        assert watched.code == -9
    assert watched.exited(ev.now()).out_of_memory is blamed
