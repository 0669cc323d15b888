"""Read the CPU and memory of each worker's main process."""

import mmap
from contextlib import suppress
from typing import NamedTuple

import psutil

from tracetui.collector.processes.cgroup import MemoryMonitor
from tracetui.events import types as ev
from tracetui.model.member import Member
from tracetui.model.roster import Roster

_PERIOD = 1_900_000
_LARGE_RISE = 16 << 20
"""Memory that is this far above its peak is recorded at once, so that a fast leak shows before it kills."""


class _Reading(NamedTuple):
    t: int
    cpu_seconds: float
    resident: int
    anonymous: int
    peak: int = 0
    """Of the recorded readings before it."""


def _memory(member: Member) -> tuple[int, int]:
    """Resident bytes, and those of them that are its own. This runs often, and psutil takes five times as long."""
    with open(f"/proc/{member.process.pid}/statm", "rb", buffering=0) as statm:
        resident, shared = (int(pages) * mmap.PAGESIZE for pages in statm.read(256).split()[1:3])
    return resident, max(resident - shared, 0)


class UsageMonitor:
    """The last recorded reading of each worker on this host."""

    def __init__(self, cgroup: MemoryMonitor) -> None:
        self._cgroup = cgroup
        self._recorded: dict[int, _Reading] = {}

    def readings(self, roster: Roster, now: int, spare_heaps: dict[int, int]) -> list[ev.Usage]:
        """Those that are due. `spare_heaps` is by pid."""
        earlier, self._recorded = self._recorded, {}
        found = []
        for member in roster.layout.workers.values():
            with suppress(psutil.Error, OSError):
                resident, anonymous = (0, 0) if member.exit else _memory(member)
                if not resident:
                    continue
                before = earlier.get(member.id)
                peak = max(before.peak, before.anonymous) if before else anonymous
                if before and 0 <= now - before.t < _PERIOD and anonymous < peak + _LARGE_RISE:
                    self._recorded[member.id] = before
                    continue
                cpu = psutil.Process(member.process.pid).cpu_times()
                reading = self._recorded[member.id] = _Reading(now, cpu.user + cpu.system, resident, anonymous, peak)
                if before and now > before.t:
                    found.append(self._usage(member, before, reading, spare_heaps.get(member.process.pid, 0)))
        return found

    def _usage(self, member: Member, before: _Reading, reading: _Reading, spare_heap: int) -> ev.Usage:
        cores = max(reading.cpu_seconds - before.cpu_seconds, 0) * ev.SECOND / (reading.t - before.t)
        left, cgroup_limit = psutil.virtual_memory().available, None
        if measured := self._cgroup.use_and_limit():
            used, limit = measured
            if limit - used < left:
                left, cgroup_limit = max(limit - used, 0), limit
        return ev.Usage(
            t=reading.t,
            process=member.id,
            cpu=round(100 * cores),
            memory=reading.resident,
            memory_left=left,
            anonymous=reading.anonymous,
            cgroup_limit=cgroup_limit,
            spare_heap=spare_heap,
        )
