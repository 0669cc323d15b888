"""Running counts and timings, from the start of the run."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Annotated

import msgspec
import numpy as np
from msgspec import Meta, Struct
from numpy.typing import NDArray

from tracetui.events import types as ev
from tracetui.events.kinds import Implementation, SiteKind
from tracetui.model import thinned, timeline
from tracetui.model.roster import Roster
from tracetui.model.timeline import Ints
from tracetui.recording.blocks import Rows

_BUCKETS_PER_OCTAVE = 8
STEP_BUCKETS_PER_OCTAVE = 128
_RECENT_STEPS = 16
_CALLS = (SiteKind.CALL, SiteKind.SESSION, SiteKind.RUN)
Weights = NDArray[np.float64]
Bucket = Annotated[int, Meta(ge=0, le=64 * STEP_BUCKETS_PER_OCTAVE)]


def percentile(durations: Mapping[int, int], share: float, buckets_per_octave: int) -> float | None:
    remaining = share * sum(durations.values())
    for bucket, count in sorted(durations.items()):
        remaining -= count
        if remaining <= 0:
            return float(2 ** min(bucket / buckets_per_octave, 64))
    return None


def _buckets(durations: Ints, per_octave: int) -> Ints:
    return np.asarray((np.log2(np.maximum(durations, 1)) * per_octave).round(), np.int64)


class TrackTotals(Struct, array_like=True):
    steps: ev.Count = 0
    inferred_steps: ev.Count = 0
    collectives: ev.Count = 0
    last_step: ev.Time = 0
    period: ev.Count = 0
    """From step to step, lately."""
    first_step: ev.Time = 0


def counted_tracks(tracks: Mapping[int, TrackTotals], roster: Roster) -> list[list[int]]:
    """The tracks of each worker's training steps, or in a job with none, those of each replica's calls."""
    by_lane = defaultdict(list)
    for track, totals in tracks.items():
        lane = roster.lane(track)
        if totals.steps and bool(lane.device) != roster.counts_training:
            by_lane[lane].append(track)
    return list(by_lane.values())


def leading_tracks(tracks: Mapping[int, TrackTotals], roster: Roster) -> list[int]:
    """Those whose steps stand for the job's."""
    return max(counted_tracks(tracks, roster), key=lambda own: sum(tracks[track].steps for track in own), default=[])


def leader(tracks: Mapping[int, TrackTotals], roster: Roster) -> TrackTotals:
    """The job's steps. A worker that was restarted counts on."""
    own = [tracks[track] for track in leading_tracks(tracks, roster)]
    latest = max(own, key=lambda totals: totals.last_step, default=TrackTotals())
    first_step = min((totals.first_step for totals in own), default=0)
    return msgspec.structs.replace(latest, steps=sum(totals.steps for totals in own), first_step=first_step)


class CallTotals(Struct, array_like=True):
    tracks: dict[ev.Id, ev.Count] = {}
    """A replica's track counts its steps; a process's own track, calls that ran no replica."""
    inferred: ev.Count = 0


class SiteTotals(Struct, array_like=True):
    count: ev.Count = 0
    """Of the parts that the times stand for. Each replica's counts as one."""
    collectives: ev.Count = 0
    wait: ev.Count = 0
    transfer: ev.Count = 0
    durations: dict[Bucket, ev.Count] = {}
    last: dict[ev.Id, ev.Count] = {}
    """By track: how often it arrived last."""
    unknown: ev.Count = 0
    """Time that cannot be told to be wait or transfer."""
    untimed: ev.Count = 0
    """Parts in thinned calls that came with no sample."""

    @property
    def parts(self) -> int:
        return self.count + self.untimed

    @property
    def time(self) -> float:
        """Of all parts. Untimed ones are taken to be like the rest."""
        return (self.wait + self.transfer + self.unknown) * self.parts / max(self.count, 1)

    def percentile(self, share: float) -> float | None:
        return percentile(self.durations, share, _BUCKETS_PER_OCTAVE)


class Totals(Struct):
    """Counts from the start of the run. New fields, here and in its parts, go last and have a default."""

    tracks: dict[ev.Id, TrackTotals] = {}
    sites: dict[ev.Id, SiteTotals] = {}
    calls: dict[ev.Id, CallTotals] = {}
    step_durations: dict[Bucket, ev.Count] = {}
    """From the end of each training step to the end of the next."""
    examples: ev.Count = 0
    steps_with_examples: ev.Count = 0

    def add(self, rows: Rows, context: Rows, roster: Roster, now: int) -> None:
        """Count `rows`. `context` holds other members' parts in the same collectives."""
        self._add_training(rows, roster)
        done = rows[:, ev.STATUS] == ev.DONE
        work = timeline.pick(rows, done & (rows[:, ev.GROUP] == 0))
        self._add_copies(work, roster)
        self._add_calls(work, roster)
        self.count_collectives(rows, roster)
        parts, left_out = timeline.pick(rows, done & (rows[:, ev.GROUP] != 0)), thinned.left_out(work, roster)
        weights, is_sample = np.ones(len(parts)), thinned.is_sample(parts, work)
        weights[is_sample] += thinned.stood_for(parts[is_sample], left_out.parts_by_site)
        self._add_collectives(parts, weights, context, roster, now)
        self._add_left_out(left_out, sampled_sites=set(parts[weights > 1, ev.SITE].tolist()))

    def last_steps(self) -> dict[int, int]:
        return {track: totals.last_step for track, totals in self.tracks.items()}

    def _add_training(self, rows: Rows, roster: Roster) -> None:
        before = self.last_steps()
        self.add_steps(rows)
        if roster.counts_training:
            tracks = leading_tracks(self.tracks, roster)
            _tally(self.step_durations, _buckets(step_times(rows, before, tracks)[1], STEP_BUCKETS_PER_OCTAVE))
            for site, count in _counted(_steps_of(rows, tracks)[:, ev.SITE]):
                if examples := roster.site(site).examples:
                    self.examples += count * examples
                    self.steps_with_examples += count

    def add_steps(self, rows: Rows) -> None:
        steps = _steps_by_track(rows)
        tracks, firsts, counts = np.unique(steps[:, ev.TRACK], return_index=True, return_counts=True)
        if not len(tracks):
            return
        inferred = np.add.reduceat(steps[:, ev.FLAGS] & ev.INFERRED != 0, firsts, dtype=np.int64)
        lasts, recent = firsts + counts - 1, np.minimum(counts - 1, _RECENT_STEPS)
        periods = (steps[lasts, ev.END] - steps[lasts - recent, ev.END]) // np.maximum(recent, 1)
        columns = (tracks, counts, inferred, steps[firsts, ev.END], steps[lasts, ev.END], periods)
        for track, count, guessed, first, ended, period in zip(*(column.tolist() for column in columns)):
            totals = self.tracks.setdefault(track, TrackTotals())
            totals.period = period or (max(ended - totals.last_step, 0) if totals.steps else 0)
            totals.first_step = totals.first_step if totals.steps else first
            totals.steps += count
            totals.inferred_steps += guessed
            totals.last_step = ended

    def count_collectives(self, rows: Rows, roster: Roster) -> None:
        seen = _counted(rows[:, ev.TRACK][(rows[:, ev.STATUS] == ev.DONE) & (rows[:, ev.GROUP] != 0)])
        for track, count in (*seen, *thinned.left_out(rows, roster).parts_by_track.items()):
            self.tracks.setdefault(track, TrackTotals()).collectives += count

    def _add_collectives(self, own: Rows, weights: Weights, context: Rows, roster: Roster, now: int) -> None:
        ops = timeline.collectives(np.concatenate([own, context]), roster, now)
        for site, theirs in _groups(ops.rows[:, ev.SITE]):
            mine = theirs[theirs < len(own)]
            if not len(mine):
                continue
            begin, ready, end = own[mine, ev.BEGIN], ops.ready[mine], ops.end[mine]
            weight, is_last = weights[mine], ops.last[mine]
            unknown = round(((end - begin) * weight)[~ops.known[mine]].sum())
            totals = self._count(site, end - begin, weight, round(((ready - begin).clip(0) * weight).sum()), unknown)
            # A collective counts once its last member from this site is done, so that no chapter counts it again.
            others = theirs[theirs >= len(own)]
            unfinished = ops.collective[others[ops.rows[others, ev.STATUS] >= ev.OPEN]]
            ending = np.bincount(ops.collective[mine], minlength=len(ops.collective))
            ending[unfinished] = 0
            totals.collectives += int(np.count_nonzero(ending))
            _tally(totals.last, own[mine, ev.TRACK][is_last], weight[is_last])

    def _add_calls(self, work: Rows, roster: Roster) -> None:
        for site, mine in _groups(work[:, ev.SITE]):
            steps = mine[work[mine, ev.FLAGS] & ev.STEP != 0]
            if len(steps) or (roster.site(site).kind in _CALLS and not roster.site(site).devices):
                totals = self.calls.setdefault(site, CallTotals())
                _tally(totals.tracks, work[steps if len(steps) else mine, ev.TRACK])
                totals.inferred += int(np.count_nonzero(work[steps, ev.FLAGS] & ev.INFERRED))

    def _add_left_out(self, left_out: thinned.LeftOut, sampled_sites: set[int]) -> None:
        for site, parts in left_out.parts_by_site.items():
            totals = self.sites.setdefault(site, SiteTotals())
            totals.collectives += left_out.collectives_by_site[site]
            totals.untimed += 0 if site in sampled_sites else parts

    def _add_copies(self, work: Rows, roster: Roster) -> None:
        for site_id, mine in _groups(work[:, ev.SITE]):
            site = roster.site(site_id)
            if site.copy:
                took = work[mine, ev.END] - work[mine, ev.BEGIN]
                self._count(site_id, took, np.ones(len(mine))).collectives += len(mine)
            for copy in site.copies:  # inside a function, so they have no times of their own
                if roster.site(copy).implementation != Implementation.NCCL:  # which has spans
                    totals = self.sites.setdefault(copy, SiteTotals())
                    totals.collectives += round(len(mine) / max(len(site.devices), 1))

    def _count(self, site: int, durations: Ints, weights: Weights, wait: int = 0, unknown: int = 0) -> SiteTotals:
        totals = self.sites.setdefault(site, SiteTotals())
        totals.count += round(weights.sum())
        totals.wait += wait
        totals.unknown += unknown
        totals.transfer += max(round((durations * weights).sum()) - wait - unknown, 0)
        _tally(totals.durations, _buckets(durations, _BUCKETS_PER_OCTAVE), weights)
        return totals


def _groups(keys: Ints) -> Iterator[tuple[int, Ints]]:
    order = np.argsort(keys, kind="stable")
    unique, firsts = np.unique(keys[order], return_index=True)
    return zip(unique.tolist(), np.split(order, firsts[1:]))


def _counted(keys: Ints) -> Iterator[tuple[int, int]]:
    unique, counts = np.unique(keys, return_counts=True)
    return zip(unique.tolist(), counts.tolist())


def _tally(counts: dict[int, int], keys: Ints, weights: Weights | None = None) -> None:
    distinct, which = timeline.distinct(keys)
    for key, count in zip(distinct, np.bincount(which, weights).tolist()):
        counts[key] = counts.get(key, 0) + round(count)


def _steps_by_track(rows: Rows) -> Rows:
    steps = timeline.pick(rows, timeline.is_step(rows))
    return steps[np.lexsort((steps[:, ev.END], steps[:, ev.TRACK]))]


def _steps_of(rows: Rows, tracks: list[int]) -> Rows:
    return timeline.pick(rows, timeline.is_step(rows) & np.isin(rows[:, ev.TRACK], tracks))


def step_times(rows: Rows, last_steps: dict[int, int], tracks: list[int]) -> tuple[Ints, Ints]:
    """When each step of these tracks ended, and how long after the one before. The very first has no such time."""
    ended = np.sort(_steps_of(rows, tracks)[:, ev.END])
    if previous := max((last_steps.get(track, 0) for track in tracks), default=0):
        ended = np.append(previous, ended)
    return ended[1:], np.diff(ended).clip(0)


totals_decoder = msgspec.msgpack.Decoder(Totals)
