"""One process of the job, seen from outside: whether it runs, and how it ends."""

import os
import signal
from collections import deque
from typing import NamedTuple

from msgspec.structs import replace

from tracetui.collector.processes import cgroup, children, pausing, procfs
from tracetui.collector.processes.waits import wait_of
from tracetui.events import types as ev
from tracetui.events.kinds import WaitKind

_CPU_READINGS = 4
_COMPUTING_READINGS = 10
"""More, so that a logging thread's burst does not pass for work."""
_RECENT_KILL_READINGS = 20
_DORMANT_AFTER = 3 * ev.SECOND
_WORKING_CHILDREN = 0.02
"""Of a core. An upload takes little, and a child that only polls takes less."""
_COMPUTING = 0.2
"""Of a core, used or waited for."""
_POLLING_RUN_S = 100e-6
"""A thread that polls, as TensorFlow's do for each GPU, runs for less than this each time that it wakes."""
_NEVER_POLL = ("tf_Compute", "tf_data")
"""These run as briefly when they pass small records or ops to each other, but wake only for work."""


class _CloseLook(NamedTuple):
    """What takes a read for each thread, and so is measured only while a process makes no progress."""

    t: int
    cpu_seconds: float
    reaped_cpu_seconds: float
    children_cpu_seconds: dict[int, float]
    threads: dict[int, procfs.Scheduling]
    runnable_children: frozenset[int] = frozenset()


def _works(pid: int, thread: int, used: procfs.Scheduling) -> bool:
    if used.cpu_seconds > _POLLING_RUN_S * used.runs:
        return True
    stat = procfs.thread_stat(pid, thread) if used.runs else None
    return stat is not None and stat.name.startswith(_NEVER_POLL)


def _is_computing(pid: int, first: _CloseLook, last: _CloseLook) -> bool:
    """Time spent waiting for a core counts, or a crowded host would make a computation look like a hang."""
    threads = procfs.scheduling_between(first.threads, last.threads)
    wanted = sum(used.cpu_seconds + used.delay_seconds for thread, used in threads.items() if _works(pid, thread, used))
    return wanted > _COMPUTING * (last.t - first.t) / ev.SECOND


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
        self._looks: deque[_CloseLook] = deque(maxlen=_COMPUTING_READINGS)
        self._hovers = False
        self._children_before_pause: set[int] = set()
        self._last_ran = 0
        self.was_paused = False
        """By a py-spy, which wakes each of its threads."""
        self._paused_at = 0
        self._counts_runs = pid in procfs.scheduling(pid)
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

    def is_paused_briefly(self, stat: procfs.Stat, now: int) -> bool:
        """By someone's py-spy. One that never lets go has stopped it like any debugger."""
        if not stat.stopped or pausing.is_stopped_for_good(self.pid):
            self._paused_at = 0
            return False
        self._paused_at = self._paused_at or now
        is_brief = now - self._paused_at < pausing.LONGEST_RUN_S * ev.SECOND
        self.was_paused |= is_brief
        return is_brief

    def measure(self, stat: procfs.Stat, now: int, progressing: bool) -> ev.Vitals | None:
        """Its vitals, if they have changed."""
        self._memory = stat.memory
        self._cpu.append((now, stat.cpu_seconds))
        self._kills.append(cgroup.out_of_memory_kills(self._counters))
        busy = self._is_busy(progressing)
        vitals = ev.Vitals(t=now, process=self.id, stopped=stat.stopped, busy=busy)
        if progressing:
            self._looks.clear()
            self._last_ran = now
        else:
            self._look_closely(stat, vitals)
        if self._counts_runs:
            vitals.dormant = now - self._last_ran >= _DORMANT_AFTER
            vitals.asleep = vitals.dormant and wait_of(self.pid, self.pid).kind == WaitKind.SLEEP
        if vitals == replace(self.vitals, t=now):
            return None
        self.vitals = vitals
        return vitals

    def _is_busy(self, progressing: bool) -> bool:
        """Once it has been idle and busy again in one pause, half as much keeps it busy, or verdicts would flicker."""
        (then, before), (now, after) = self._cpu[0], self._cpu[-1]
        if now == then:
            return True
        busy = procfs.is_busy(after - before, (now - then) // 2 if self._hovers and self.vitals.busy else now - then)
        self._hovers = not progressing and (self._hovers or (busy and not self.vitals.busy))
        return busy

    def _look_closely(self, stat: procfs.Stat, vitals: ev.Vitals) -> None:
        by_child, threads = procfs.children_cpu_seconds(self.pid), procfs.scheduling(self.pid)
        runnable = frozenset(filter(procfs.wants_a_cpu, by_child))
        last = _CloseLook(vitals.t, stat.cpu_seconds, stat.reaped_cpu_seconds, by_child, threads, runnable)
        if not self._looks or (threads.get(self.pid) != self._looks[-1].threads.get(self.pid) and not self.was_paused):
            self._last_ran = last.t
        self.was_paused = False
        if not self._looks:
            self._children_before_pause = set(by_child)
        self._looks.append(last)
        first = list(self._looks)[-_CPU_READINGS:][0]
        if seconds := (last.t - first.t) / ev.SECOND:
            used = last.cpu_seconds - first.cpu_seconds
            delayed = sum(
                thread.delay_seconds for thread in procfs.scheduling_between(first.threads, last.threads).values()
            )
            # The kernel adds a delay up only once it is over, so one that goes on shows in the state alone.
            vitals.starved = delayed > max(2 * used, seconds / 2) or (stat.runnable and not vitals.busy and not used)
            vitals.children_busy = self._awaited_children_use(_WORKING_CHILDREN, first, last, ignored=set())
            vitals.children_busy = vitals.children_busy or self._awaits_a_starved_child()
            if self._counts_runs:
                # XLA has ptxas do part of a compilation.
                vitals.computing = _is_computing(self.pid, self._looks[0], last) or self._awaited_children_use(
                    _COMPUTING, self._looks[0], last, ignored=self._children_before_pause
                )

    def _awaits_a_starved_child(self) -> bool:
        """On a crowded host, one that works may get no CPU to show for it. One that polls is seldom found runnable."""
        looks = list(self._looks)[-_CPU_READINGS:]
        starved = frozenset.intersection(*(look.runnable_children for look in looks))
        return bool(starved and starved & children.awaited(self.pid, set(looks[-1].children_cpu_seconds)))

    def _awaited_children_use(self, cores: float, first: _CloseLook, last: _CloseLook, ignored: set[int]) -> bool:
        enough = cores * (last.t - first.t) / ev.SECOND
        before, after = first.children_cpu_seconds, last.children_cpu_seconds
        used = {child: after[child] - before.get(child, 0) for child in after.keys() - ignored}
        reaped = last.reaped_cpu_seconds - first.reaped_cpu_seconds
        if reaped + sum(used.values()) <= enough:
            return False
        awaited = children.awaited(self.pid, set(used))
        total = sum(used.get(child, 0) for child in awaited)
        if awaited - before.keys():  # it may be running short ones, one after another
            total += reaped
        return total > enough

    def exited(self, now: int) -> ev.Exited:
        if self.pidfd is not None:
            self.code = self.code if self.code is not None else procfs.reaped_exit_code(self.pidfd)
            os.close(self.pidfd)
        before, after = self._kills[0], cgroup.out_of_memory_kills(self._counters)
        known = self.code in (None, -signal.SIGKILL) and before is not None and after is not None
        killed = after != before if known else None
        return ev.Exited(t=now, process=self.id, code=self.code, memory=self._memory, out_of_memory=killed)
