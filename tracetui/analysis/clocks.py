"""Put recordings from several hosts on one clock, by what their processes did together."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

import numpy as np

from tracetui.analysis.attempts import Claimant
from tracetui.events import types as ev
from tracetui.events.kinds import MilestoneKind, Role, SiteKind
from tracetui.model.tasks import trains
from tracetui.recording.blocks import BlockKind, Rows
from tracetui.recording.reader import Recording

MOST_SKEW = 30 * 60 * ev.SECOND
"""Further apart than this, only collectives that ended in step show that two hosts ran together."""
_SAMPLED_ROWS = 20_000
_COMPARED = 1000
_BATCH = 50
"""Collectives that are compared at a time, between which a clock drifts little."""
_START_UP_SPREAD = ev.SECOND
_TIMING_ERROR = 100
_MOST_DRIFT = 500e-6
"""As fast as NTP slews a clock."""
_DRIFT_PERIOD = 20 * ev.SECOND
_LEAST_MEASURED = 5
"""One collective may end late on a host that was stopped."""
_SEARCHED = (ev.SECOND, 120 * ev.SECOND)
"""How far from the expected time a collective is looked for: at first, and in case that a clock was set."""
_NEEDS_EVERYONE = (SiteKind.ALL_REDUCE, SiteKind.ALL_GATHER)
_Parts = dict[ev.CollectiveKey, ev.Span]


class Offset(NamedTuple):
    """What to add to a host's times."""

    offset: int
    uncertainty: int


@dataclass
class Alignment:
    """A recording's offset over the run, as measured at some times of its own."""

    start: Offset
    times: list[int] = field(default_factory=list)
    offsets: list[int] = field(default_factory=list)

    def at(self, t: int) -> int:
        after = bisect_left(self.times, t)
        near = slice(max(after - 1, 0), after + 1)
        return round(np.interp(t, self.times[near], self.offsets[near])) if self.times else self.start.offset


def _parts(rows: Rows) -> _Parts:
    done = rows[(rows[:, ev.GROUP] != 0) & (rows[:, ev.STATUS] == ev.DONE)]
    return {span.key: span for span in map(ev.Span._make, done.tolist())}


class _FirstCollectives:
    """A recording's first collectives, and what they show of the run that it is from."""

    def __init__(self, recording: Recording, claimant: Claimant) -> None:
        self.roster, self.claimant = recording.roster, claimant
        self.done: _Parts = {}
        self.entered: set[tuple[int, ...]] = set()
        self.is_whole = bool(self.roster.finished) and not (self.roster.trimmed or self.roster.dropped)
        for block in recording.index[BlockKind.SPANS]:
            if len(self.done) > _SAMPLED_ROWS:
                self.is_whole = False
                break
            rows = recording.rows(block)
            self.done |= _parts(rows)
            self.entered.update(map(tuple, rows[rows[:, ev.GROUP] != 0, ev.GROUP : ev.REPEAT + 1].tolist()))
        self.trains = any(map(trains, claimant.claim.tasks))
        self.is_traced = not any(MilestoneKind.NO_LOG in m.milestones for m in self.roster.members.values())

    def needs_everyone(self, span: ev.Span) -> bool:
        return self.roster.site(span.site).kind in _NEEDS_EVERYONE

    def got_further_than(self, other: _FirstCollectives) -> bool:
        """Whether it did something that takes every worker, and in which the other had no part."""
        if not (other.is_whole and other.trains):
            return False
        formed = any(m.strategy and m.task and m.task.role == Role.MEMBER for m in self.roster.members.values())
        if formed and self.trains and not other.claimant.claim.declared:
            return True
        workers = sum(map(trains, self.claimant.claim.cluster))
        everyone = workers * len(self.roster.layout.replicas) // max(len(self.claimant.claim.tasks), 1)
        missed = (span for key, span in self.done.items() if key not in other.entered and self.needs_everyone(span))
        return other.is_traced and any(self.roster.site(span.site).size >= everyone for span in missed)


def _in_step(pairs: list[tuple[ev.Span, ev.Span]]) -> bool:
    """Whether any offset lets both arrive at each collective before either leaves it."""
    batches = [pairs[index : index + _BATCH] for index in range(0, len(pairs), _BATCH)]
    impossible = 0
    for batch in batches:
        least = np.array([theirs.begin - ours.end for ours, theirs in batch])
        most = np.array([theirs.end - ours.begin for ours, theirs in batch])
        times = np.array([ours.end for ours, _ in batch])
        allowed = _TIMING_ERROR + _MOST_DRIFT * np.abs(times[:, None] - times)
        impossible += bool((least[:, None] - most > allowed).any())
    return impossible <= len(batches) // 4  # a clock may have been set once or twice


def _are_of_two_runs(ours: _FirstCollectives, theirs: _FirstCollectives) -> bool:
    shared = [(span, theirs.done[key]) for key, span in ours.done.items() if key in theirs.done]
    if not _in_step([pair for pair in shared if ours.needs_everyone(pair[0])][:_COMPARED]):
        return True
    return ours.got_further_than(theirs) or theirs.got_further_than(ours)


def _compare(ours: _FirstCollectives, theirs: _FirstCollectives) -> Offset | None:
    """The offset, if the two ran together: members leave a collective together, and start-up roughly so."""
    if ours.claimant.shares_a_task(theirs.claimant) or ours.claimant.is_scheduled_apart(theirs.claimant):
        return None
    if _are_of_two_runs(ours, theirs) and not ours.claimant.overlaps(theirs.claimant):
        return None
    gaps = [theirs.done[key].end - span.end for key, span in ours.done.items() if key in theirs.done][: 2 * _BATCH]
    if gaps:
        offset = int(np.median(gaps))
        spread = int(np.percentile(np.abs(np.array(gaps) - offset), 90))
        found = Offset(offset, spread + (100_000 if len(gaps) < 10 else 0))
    elif ours.claimant.claim.formed and theirs.claimant.claim.formed:
        found = Offset(theirs.claimant.claim.formed - ours.claimant.claim.formed, _START_UP_SPREAD)
    else:
        return None
    exact = len(gaps) == 2 * _BATCH and found.uncertainty < ev.SECOND // 1000
    return found if exact or abs(found.offset) < MOST_SKEW else None


def _likeliest(candidates: list[Offset]) -> Offset:
    """Files of several runs pair up in several ways, and only the true pairs agree on the offset."""

    def rank(one: Offset) -> tuple[int, int, int]:
        votes = sum(abs(one.offset - other.offset) <= one.uncertainty + other.uncertainty for other in candidates)
        return -votes, one.uncertainty, abs(one.offset)

    return min(candidates, key=rank)


def _gaps(parts: _Parts, references: list[Recording], offset: int) -> list[int]:
    ends = [span.end + offset for span in parts.values()]
    for reach in _SEARCHED:
        gaps = []
        for reference in references:
            rows = reference.spans(min(ends) - reach, max(ends) + reach)
            theirs = _parts(rows[np.isin(rows[:, ev.INSTANCE], [span.instance for span in parts.values()])])
            gaps += [theirs[key].end - parts[key].end for key in parts.keys() & theirs.keys()]
        if gaps := [gap for gap in gaps if abs(gap - offset) <= reach]:
            return gaps
    return []


def _follow_drift(recording: Recording, references: list[Recording], start: Offset) -> Alignment:
    """Measure the offset again every so often. What is within the first measurement's doubt is no change."""
    alignment, offset, due = Alignment(start), start.offset, 0
    parts: _Parts = {}
    for block in recording.index[BlockKind.SPANS]:
        if block.last < due:
            continue
        parts |= dict(islice(_parts(recording.rows(block)).items(), _BATCH))
        if len(parts) < _LEAST_MEASURED:
            continue
        if gaps := _gaps(parts, references, offset):
            offset = int(np.median(gaps))
            alignment.times.append(int(np.median([span.end for span in parts.values()])))
            alignment.offsets.append(offset if abs(offset - start.offset) > start.uncertainty else start.offset)
        parts, due = {}, block.last + _DRIFT_PERIOD
    return alignment


def align(recordings: Sequence[Recording], claimants: Sequence[Claimant]) -> list[Alignment]:
    """Sets each claimant's offset and doubt too."""
    firsts = list(map(_FirstCollectives, recordings, claimants))
    by_clock: dict[object, list[int]] = defaultdict(list)
    for index, recording in enumerate(recordings):
        by_clock[tuple((job.host, job.booted) for job in recording.roster.jobs)].append(index)
    reference = max(
        by_clock.values(),
        key=lambda files: max((len(firsts[i].done), bool(claimants[i].claim.formed)) for i in files),
    )
    alignments = [Alignment(Offset(0, 0))] * len(recordings)
    for files in by_clock.values():
        if files is reference:
            continue
        candidates = [found for i in files for j in reference if (found := _compare(firsts[i], firsts[j]))]
        offset, uncertainty = _likeliest(candidates) if candidates else (0, _START_UP_SPREAD)
        start = Offset(offset if abs(offset) > uncertainty else 0, uncertainty)
        for index in files:
            own, claimant = firsts[index], claimants[index]
            alignments[index] = Alignment(start)
            if candidates:
                alignments[index] = _follow_drift(recordings[index], [recordings[j] for j in reference], start)
            claimant.offset = start.offset
            claimant.heard += alignments[index].at(claimant.heard)
            possible = [firsts[j] for j in reference if not _are_of_two_runs(own, firsts[j])]
            if not candidates and any(not (own.done and other.done) for other in possible):
                claimant.doubt = MOST_SKEW  # it took part in nothing that would show its clock
    return alignments
