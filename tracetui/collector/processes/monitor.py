"""One process of the job, seen from outside: whether it runs, and how it ends."""

import os
import signal
from collections import deque

from msgspec.structs import replace

from tracetui.collector.processes import procfs
from tracetui.events import types as ev

_CPU_READINGS = 4
_RECENT_KILL_READINGS = 20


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
        self._cpu: deque[tuple[int, float, float]] = deque(maxlen=_CPU_READINGS)
        self._counters = procfs.memory_counters(pid)
        self._kills = deque([procfs.out_of_memory_kills(self._counters)], maxlen=_RECENT_KILL_READINGS)

    def living(self) -> procfs.Stat | None:
        """None once it has begun to exit."""
        stat = procfs.stat(self.pid)
        if stat is None or stat.born != self._born:
            return None
        if stat.exit_code is not None and self.code is None:
            self.code = stat.exit_code
        return stat if stat.exit_code is None else None

    def measure(self, stat: procfs.Stat, now: int) -> ev.Vitals | None:
        """Its vitals, if they have changed."""
        self._memory = stat.memory
        children = stat.reaped_cpu_seconds + procfs.children_cpu_seconds(self.pid)
        self._cpu.append((now, stat.cpu_seconds, children))
        self._kills.append(procfs.out_of_memory_kills(self._counters))
        then, used, children_used = self._cpu[0]
        busy = now == then or procfs.is_busy(stat.cpu_seconds - used, now - then)
        children_busy = not busy and procfs.is_busy(children - children_used, now - then)
        vitals = ev.Vitals(t=now, process=self.id, stopped=stat.stopped, busy=busy, children_busy=children_busy)
        if vitals == replace(self.vitals, t=now):
            return None
        self.vitals = vitals
        return vitals

    def exited(self, now: int) -> ev.Exited:
        if self.pidfd is not None:
            self.code = self.code if self.code is not None else procfs.reaped_exit_code(self.pidfd)
            os.close(self.pidfd)
        before, after = self._kills[0], procfs.out_of_memory_kills(self._counters)
        known = self.code in (None, -signal.SIGKILL) and before is not None and after is not None
        killed = after != before if known else None
        return ev.Exited(t=now, process=self.id, code=self.code, memory=self._memory, out_of_memory=killed)
