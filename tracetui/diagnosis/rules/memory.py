"""Memory that keeps growing, and when it would reach its limit."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from tracetui.diagnosis import thresholds
from tracetui.diagnosis.facts import Note
from tracetui.diagnosis.snapshot import Snapshot
from tracetui.events import types as ev
from tracetui.events.kinds import FindingKind, SiteKind
from tracetui.model.member import Member
from tracetui.model.memory import Growth


class Leak(NamedTuple):
    """One process whose memory is still growing, or was when it ended."""

    member: Member
    growth: Growth
    usage: ev.Usage


@dataclass(kw_only=True)
class MemoryGrowth(Note):
    """The workers whose memory keeps growing. The figures are of the fastest where a limit is nearest."""

    kind: FindingKind = FindingKind.MEMORY_GROWTH
    workers: list[str]
    leaks: list[Leak] = field(compare=False)
    time_left: float = field(compare=False)
    urgency: int
    """It changes whenever the time left has changed enough to be said again."""
    step: int = field(compare=False)
    steady_workers: list[str]
    retraced: ev.Site | None


def _leaks(job: Snapshot, named: set[str]) -> Iterator[Leak]:
    for process, history in job.model.memory.items():
        growth, member = history.growth, job.roster.members[process]
        least_size = thresholds.LEAK_SIZE / (thresholds.LEAK_SLACK if member.worker in named else 1)
        if not growth or not history.latest or growth.size < least_size:
            continue
        if job.model.steps_beside(member) - growth.last_rise <= thresholds.LEAK_PAUSES * growth.longest_pause:
            yield Leak(member, growth, history.latest)


def leak_of(job: Snapshot, member: Member) -> Leak | None:
    return next((leak for leak in _leaks(job, set()) if leak.member is member), None)


def _memory_of(leak: Leak) -> object:
    """Equal for those who use up the same memory."""
    return leak.member.process.host, leak.usage.cgroup_limit


def _retraced(job: Snapshot, member: Member) -> ev.Site | None:
    """A function keeps every graph that it has traced."""
    traces = [site for site in job.sites_done(member) if job.roster.site(site).kind == SiteKind.TRACE]
    most = max(traces, key=lambda site: job.model.calls[site], default=0)
    if job.model.calls[most] < thresholds.LEAK_RETRACES * len(job.workers):
        return None
    return job.roster.site(most)


def memory_growth(job: Snapshot) -> Iterator[MemoryGrowth]:
    if not any(history.growth for history in job.model.memory.values()):
        return
    # Figures that waver around a threshold must not withdraw the note and raise it again.
    notes = (finding for finding in job.roster.findings() if finding.kind == FindingKind.MEMORY_GROWTH)
    named = {party.worker for note in notes for party in note.culprits}
    leaks = list(_leaks(job, named))
    host_rates: dict[str, float] = defaultdict(float)
    for leak in leaks:
        if leak.member is job.workers.get(leak.member.worker):  # those on one host use up the same memory
            host_rates[leak.member.process.host] += leak.growth.per_second

    def time_left(leak: Leak) -> float:
        rate = max(host_rates[leak.member.process.host], leak.growth.per_second)
        return math.inf if leak.usage.memory_left is None else leak.usage.memory_left / rate * ev.SECOND

    def is_worth_saying(leak: Leak) -> bool:
        if leak.member.worker in named:
            return time_left(leak) < thresholds.LEAK_SLACK * thresholds.LEAK_HORIZON
        has_lasted = leak.growth.ended - leak.growth.began >= thresholds.LEAK_LASTS
        # A heap often settles, and a job that ended within that time has shown no more.
        if has_lasted or (leak.member.exit and not leak.growth.is_fragmentation):
            return time_left(leak) < thresholds.LEAK_HORIZON
        return time_left(leak) < thresholds.LEAK_URGENT

    if said := sorted(filter(is_worth_saying, leaks), key=time_left):
        sharing = (leak for leak in said if _memory_of(leak) == _memory_of(said[0]))
        worst, growing = max(sharing, key=lambda leak: leak.growth.per_second), {leak.member.worker for leak in leaks}
        yield MemoryGrowth(
            began=worst.growth.began,
            workers=sorted({leak.member.worker for leak in said}),
            leaks=[worst, *(leak for leak in said if leak is not worst)],
            time_left=time_left(worst),
            urgency=round(2 * math.log2(time_left(worst) + ev.SECOND)),
            step=job.model.steps_beside(worst.member),
            steady_workers=[name for name, member in job.workers.items() if _is_steady(job, member, growing)],
            retraced=_retraced(job, worst.member),
        )


def _is_steady(job: Snapshot, member: Member, growing: set[str]) -> bool:
    history = job.model.memory.get(member.id)
    return member.worker not in growing and bool(history and history.latest)
