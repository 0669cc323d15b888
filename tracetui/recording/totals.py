"""Running counts and timings, and the coarse timeline that stands in for detail when zoomed out."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Annotated

import msgspec
import numpy as np
from msgspec import Meta, Struct

from tracetui.events import types as ev
from tracetui.events.kinds import Implementation, SiteKind
from tracetui.model import timeline
from tracetui.model.roster import Lane, Roster
from tracetui.model.timeline import Ints, Mix, State
from tracetui.recording.blocks import Damaged, Rows

BINS = 32
_BUCKETS_PER_OCTAVE = 8
_FULL = 255
_RECENT_STEPS = 16
_CALLS = (SiteKind.CALL, SiteKind.SESSION, SiteKind.RUN)
_STATES = tuple(state.name.lower() for state in State)
_VERSION_1_STATES = ("compute", "wait", "transfer", "input", "tracing", "inferred", "python", "startup")
Bucket = Annotated[int, Meta(ge=0, le=64 * _BUCKETS_PER_OCTAVE)]


class TrackTotals(Struct, array_like=True):
    steps: ev.Count = 0
    inferred_steps: ev.Count = 0
    collectives: ev.Count = 0
    last_step: ev.Time = 0
    period: ev.Count = 0
    """From step to step, lately."""


class CallTotals(Struct, array_like=True):
    tracks: dict[ev.Id, ev.Count] = {}
    """A replica's track counts its steps; a process's own track, calls that ran no replica."""
    inferred: ev.Count = 0


class SiteTotals(Struct, array_like=True):
    count: ev.Count = 0
    """Each replica's part counts as one."""
    collectives: ev.Count = 0
    wait: ev.Count = 0
    transfer: ev.Count = 0
    durations: dict[Bucket, ev.Count] = {}
    last: dict[ev.Id, ev.Count] = {}
    """By track: how often it arrived last."""
    unknown: ev.Count = 0
    """Time that cannot be told to be wait or transfer."""

    def percentile(self, share: float) -> float | None:
        remaining = share * sum(self.durations.values())
        for bucket, count in sorted(self.durations.items()):
            remaining -= count
            if remaining <= 0:
                return float(2 ** (bucket / _BUCKETS_PER_OCTAVE))
        return None


class Totals(Struct):
    """Counts from the start of the run. New fields, here and in its parts, go last and have a default."""

    tracks: dict[ev.Id, TrackTotals] = {}
    sites: dict[ev.Id, SiteTotals] = {}
    calls: dict[ev.Id, CallTotals] = {}

    def add(self, rows: Rows, context: Rows, roster: Roster, now: int) -> None:
        """Count `rows`. `context` holds other members' parts in the same collectives."""
        self.add_steps(rows)
        done = rows[:, ev.STATUS] == ev.DONE
        work = timeline.pick(rows, done & (rows[:, ev.GROUP] == 0))
        self._add_copies(work, roster)
        self._add_calls(work, roster)
        self._add_collectives(timeline.pick(rows, done & (rows[:, ev.GROUP] != 0)), context, roster, now)

    def add_steps(self, rows: Rows) -> None:
        steps = _steps_by_track(rows)
        tracks, firsts, counts = np.unique(steps[:, ev.TRACK], return_index=True, return_counts=True)
        if not len(tracks):
            return
        inferred = np.add.reduceat(steps[:, ev.FLAGS] & ev.INFERRED != 0, firsts, dtype=np.int64)
        lasts, recent = firsts + counts - 1, np.minimum(counts - 1, _RECENT_STEPS)
        periods = (steps[lasts, ev.END] - steps[lasts - recent, ev.END]) // np.maximum(recent, 1)
        columns = (tracks, counts, inferred, steps[lasts, ev.END], periods)
        for track, count, guessed, ended, period in zip(*(column.tolist() for column in columns)):
            totals = self.tracks.setdefault(track, TrackTotals())
            totals.period = period or (max(ended - totals.last_step, 0) if totals.steps else 0)
            totals.steps += count
            totals.inferred_steps += guessed
            totals.last_step = ended

    def count_collectives(self, rows: Rows) -> None:
        for track, count in _counted(rows[:, ev.TRACK][(rows[:, ev.STATUS] == ev.DONE) & (rows[:, ev.GROUP] != 0)]):
            self.tracks.setdefault(track, TrackTotals()).collectives += count

    def _add_collectives(self, own: Rows, context: Rows, roster: Roster, now: int) -> None:
        self.count_collectives(own)
        ops = timeline.collectives(np.concatenate([own, context]), roster, now)
        for site, theirs in _groups(ops.rows[:, ev.SITE]):
            mine = theirs[theirs < len(own)]
            if not len(mine):
                continue
            begin, ready, end = own[mine, ev.BEGIN], ops.ready[mine], ops.end[mine]
            unknown = int((end - begin)[~ops.known[mine]].sum())
            totals = self._count(site, end - begin, int(np.clip(ready - begin, 0, None).sum()), unknown)
            # A collective counts once its last member from this site is done, so that no chapter counts it again.
            others = theirs[theirs >= len(own)]
            unfinished = ops.collective[others[ops.rows[others, ev.STATUS] >= ev.OPEN]]
            ending = np.bincount(ops.collective[mine], minlength=len(ops.collective))
            ending[unfinished] = 0
            totals.collectives += int(np.count_nonzero(ending))
            _tally(totals.last, own[mine, ev.TRACK][ops.last[mine]])

    def _add_calls(self, work: Rows, roster: Roster) -> None:
        for site, mine in _groups(work[:, ev.SITE]):
            steps = mine[work[mine, ev.FLAGS] & ev.STEP != 0]
            if len(steps) or (roster.site(site).kind in _CALLS and not roster.site(site).devices):
                totals = self.calls.setdefault(site, CallTotals())
                _tally(totals.tracks, work[steps if len(steps) else mine, ev.TRACK])
                totals.inferred += int(np.count_nonzero(work[steps, ev.FLAGS] & ev.INFERRED))

    def _add_copies(self, work: Rows, roster: Roster) -> None:
        for site_id, mine in _groups(work[:, ev.SITE]):
            site = roster.site(site_id)
            if site.copy:
                self._count(site_id, work[mine, ev.END] - work[mine, ev.BEGIN], 0).collectives += len(mine)
            for copy in site.copies:  # inside a function, so they have no times of their own
                if roster.site(copy).implementation != Implementation.NCCL:  # which has spans
                    totals = self.sites.setdefault(copy, SiteTotals())
                    totals.collectives += round(len(mine) / max(len(site.devices), 1))

    def _count(self, site: int, durations: Ints, wait: int, unknown: int = 0) -> SiteTotals:
        totals = self.sites.setdefault(site, SiteTotals())
        totals.count += len(durations)
        totals.wait += wait
        totals.unknown += unknown
        totals.transfer += max(int(durations.sum()) - wait - unknown, 0)
        _tally(totals.durations, (np.log2(np.maximum(durations, 1)) * _BUCKETS_PER_OCTAVE).round().astype(np.int64))
        return totals


def _groups(keys: Ints) -> Iterator[tuple[int, Ints]]:
    order = np.argsort(keys, kind="stable")
    unique, firsts = np.unique(keys[order], return_index=True)
    return zip(unique.tolist(), np.split(order, firsts[1:]))


def _counted(keys: Ints) -> Iterator[tuple[int, int]]:
    unique, counts = np.unique(keys, return_counts=True)
    return zip(unique.tolist(), counts.tolist())


def _tally(counts: dict[int, int], keys: Ints) -> None:
    for key, count in _counted(keys):
        counts[key] = counts.get(key, 0) + count


def _steps_by_track(rows: Rows) -> Rows:
    steps = timeline.pick(rows, timeline.is_step(rows))
    return steps[np.lexsort((steps[:, ev.END], steps[:, ev.TRACK]))]


def step_times(rows: Rows, before: Totals) -> tuple[Ints, Ints]:
    """When each step ended, and how long after the same replica's previous one."""
    steps = _steps_by_track(rows)
    previous = np.roll(steps[:, ev.END], 1)
    for first in np.flatnonzero(np.diff(steps[:, ev.TRACK], prepend=-1)):
        earlier = before.tracks.get(int(steps[first, ev.TRACK]))
        previous[first] = earlier.last_step if earlier and earlier.last_step else steps[first, ev.BEGIN]
    return steps[:, ev.END], np.maximum(steps[:, ev.END] - previous, 0)


def peaks(times: Ints, values: Ints, edges: Ints) -> Ints:
    highest = np.zeros(len(edges) - 1, np.int64)
    np.maximum.at(highest, np.clip(np.searchsorted(edges, times) - 1, 0, len(highest) - 1), values)
    return highest


class Summary(Struct):
    """A stretch of the timeline in BINS equal parts."""

    lanes: list[tuple[str, str]]
    before: bytes
    """float64 by lane and state: time spent before this stretch."""
    during: bytes
    """The same, within it."""
    bins: bytes
    """uint8 by bin, lane and state: 255ths of a bin."""
    slowest_steps: Annotated[list[ev.Count], Meta(min_length=BINS, max_length=BINS)]
    states: Annotated[tuple[str, ...], Meta(max_length=64)] = _VERSION_1_STATES

    @classmethod
    def of(cls, roster: Roster, before: Mix, mix: Mix, edges: Ints, slowest_steps: Ints) -> Summary:
        shares = np.ceil(mix / np.maximum(np.diff(edges), 1)[:, None] * _FULL).clip(0, _FULL).astype(np.uint8)
        lanes = [(lane.worker, lane.device) for lane in roster.layout.lanes]
        bins = shares.transpose(1, 0, 2).tobytes()
        return cls(lanes, before.tobytes(), mix.sum(axis=1).tobytes(), bins, slowest_steps.tolist(), _STATES)

    def __post_init__(self) -> None:
        cells = len(self.lanes) * len(self.states)
        if not len(self.before) == len(self.during) == cells * 8 or len(self.bins) != cells * BINS:
            raise Damaged("a summary has the wrong size")

    def spent(self, shares: Mix, roster: Roster) -> Mix:
        """Time by lane, point and state, from the start of the run to these shares of the stretch."""
        bins = np.frombuffer(self.bins, np.uint8).reshape(BINS, len(self.lanes) * len(self.states)).astype(np.float32)
        weights = (np.append(shares, 1)[:, None] * BINS - np.arange(BINS)).clip(0, 1).astype(np.float32)
        sums = np.einsum("pb,bc->pc", weights, bins)  # not `@`, which wakes BLAS's spinning threads
        spent = np.frombuffer(self.before) + np.frombuffer(self.during) * (sums[:-1] / np.maximum(sums[-1], 1))
        spent[~np.isfinite(spent)] = 0
        by_point = spent.reshape(len(shares), len(self.lanes), len(self.states))
        return self._on_current_lanes(self._in_current_states(by_point).transpose(1, 0, 2), roster)

    def _in_current_states(self, spent: Mix) -> Mix:
        """Time in a state that this release does not know is left out."""
        if self.states == _STATES:
            return spent
        current = np.zeros((*spent.shape[:2], len(_STATES)))
        for index, name in enumerate(self.states):
            if name in _STATES:
                current[:, :, _STATES.index(name)] = spent[:, :, index]
        return current

    def _on_current_lanes(self, spent: Mix, roster: Roster) -> Mix:
        lanes = roster.layout.lanes
        if self.lanes == lanes:
            return spent
        stored = {Lane(*lane): index for index, lane in enumerate(self.lanes)}
        index = [stored.get(lane, stored.get(Lane(lane.worker, ""), -1)) for lane in lanes]
        return np.concatenate([spent, np.zeros((1, *spent.shape[1:]))])[index]


totals_decoder = msgspec.msgpack.Decoder(Totals)
summary_decoder = msgspec.msgpack.Decoder(Summary)
