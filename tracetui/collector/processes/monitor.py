"""One process of the job, seen from outside: whether it runs, and how it ends."""

import os
import signal
from collections import deque
from typing import NamedTuple

from msgspec.structs import replace

from tracetui.collector.processes import cgroup, procfs
from tracetui.events import types as ev

_CPU_READINGS = 4
_RECENT_KILL_READINGS = 20
_DORMANT_AFTER = 3 * ev.SECOND
_WORKING_CHILDREN = 0.02
"""Of a core. An upload takes little, and a child that only polls takes less."""


class _CloseLook(NamedTuple):
    """What takes a read for each thread, and so is measured only while a process makes no progress."""

    t: int
    cpu_seconds: float
    children_cpu_seconds: float
    delay_seconds: float
    main_thread_runs: int | None


class ProcessMonitor:
    """One process's recent use of CPU and memory, and its exit code once that is known."""

    def __init__(self, pid: int, host: str, parent: int = 0) -> None:
        self.pid = pid
        self.parent = parent
        self.pidfd = procfs.open_pidfd(pid)
        first = procfs.stat(pid)
        self._born = first.born if first else 0
        self.id = ev.stable_id(host, pid, self._born, os.getpid(), ev.now())
        self.vitals = ev.Vitals(t=0, process=self.id)
        self.code: int | None = None
        self._memory = 0
        self._cpu: deque[tuple[int, float]] = deque(maxlen=_CPU_READINGS)
        self._looks: deque[_CloseLook] = deque(maxlen=_CPU_READINGS)
        self._last_ran = 0
        self._counts_runs = procfs.scheduling(pid)[1] is not None
        self._counters = cgroup.kill_counter(pid)
        self._kills = deque([cgroup.out_of_memory_kills(self._counters)], maxlen=_RECENT_KILL_READINGS)

    def living(self) -> procfs.Stat | None:
        """None once it has begun to exit."""
        stat = procfs.stat(self.pid)
        if stat is None or stat.born != self._born:
            return None
        if stat.exit_code is not None and self.code is None:
            self.code = stat.exit_code
        return None if stat.exiting else stat

    def measure(self, stat: procfs.Stat, now: int, progressing: bool) -> ev.Vitals | None:
        """Its vitals, if they have changed."""
        self._memory = stat.memory
        self._cpu.append((now, stat.cpu_seconds))
        self._kills.append(cgroup.out_of_memory_kills(self._counters))
        then, used = self._cpu[0]
        busy = now == then or procfs.is_busy(stat.cpu_seconds - used, now - then)
        vitals = ev.Vitals(t=now, process=self.id, stopped=stat.stopped, busy=busy)
        if progressing:
            self._looks.clear()
            self._last_ran = now
        else:
            self._look_closely(stat, vitals)
        if self._counts_runs:
            vitals.dormant = now - self._last_ran >= _DORMANT_AFTER
        if vitals == replace(self.vitals, t=now):
            return None
        self.vitals = vitals
        return vitals

    def _look_closely(self, stat: procfs.Stat, vitals: ev.Vitals) -> None:
        children = stat.reaped_cpu_seconds + procfs.children_cpu_seconds(self.pid)
        last = _CloseLook(vitals.t, stat.cpu_seconds, children, *procfs.scheduling(self.pid))
        if not self._looks or last.main_thread_runs != self._looks[-1].main_thread_runs:
            self._last_ran = last.t
        self._looks.append(last)
        first = self._looks[0]
        if seconds := (last.t - first.t) / ev.SECOND:
            used, delayed = last.cpu_seconds - first.cpu_seconds, last.delay_seconds - first.delay_seconds
            vitals.children_busy = last.children_cpu_seconds - first.children_cpu_seconds > _WORKING_CHILDREN * seconds
            # The kernel adds a delay up only once it is over, so one that goes on shows in the state alone.
            vitals.starved = delayed > max(2 * used, seconds / 2) or (stat.runnable and not vitals.busy and not used)

    def exited(self, now: int) -> ev.Exited:
        if self.pidfd is not None:
            self.code = self.code if self.code is not None else procfs.reaped_exit_code(self.pidfd)
            os.close(self.pidfd)
        before, after = self._kills[0], cgroup.out_of_memory_kills(self._counters)
        known = self.code in (None, -signal.SIGKILL) and before is not None and after is not None
        killed = after != before if known else None
        return ev.Exited(t=now, process=self.id, code=self.code, memory=self._memory, out_of_memory=killed)
