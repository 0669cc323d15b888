"""Where the time between a job's steps went, in a bounded number of windows that cover the whole run."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tracetui.events import types as ev
from tracetui.events.types import SECOND, Row
from tracetui.model import thinned, timeline
from tracetui.model.histories import Progress
from tracetui.model.layout import Lane, Layout
from tracetui.model.member import Member
from tracetui.model.roster import Roster
from tracetui.model.step_curve import StepCurve
from tracetui.model.tasks import is_evaluator
from tracetui.model.timeline import Ints
from tracetui.model.track_lanes import track_lanes

Floats = NDArray[np.float64]
_WARM_UP_STEPS = 2
_SHORTEST_WINDOW, _LONGEST_WINDOW = SECOND // 2, SECOND
_MOST_WINDOWS = 64
_MOST_SITES = 512
_MOST_LAG = 5 * SECOND
"""Hosts' spans reach a hub at different times. A process that is further behind than this is not waited for."""
_MOST_HELD_ROWS = 100_000
_NO_ROWS = np.zeros((0, 9), np.int64)


@dataclass(frozen=True, eq=False)
class Window:
    """From the end of one step to the end of a later one. Arrays are by `Pace.lanes`."""

    began: int
    ended: int
    steps: int
    spent: Floats
    """By lane and state, as the timeline has it. All zero for a lane that did nothing."""
    late: Floats
    """For a GPU, how long after the average member it arrived, in the collectives where it was last."""
    gpu_behind: Floats
    """The part of that for which its host had already queued the collective."""
    site_counts: Counter[int]
    site_times: Counter[int]
    """Both are sums over tracks."""

    @property
    def duration(self) -> int:
        return self.ended - self.began

    def joined(self, later: Window) -> Window:
        counts, times = self.site_counts + later.site_counts, self.site_times + later.site_times
        kept = [site for site, _ in times.most_common(_MOST_SITES)]
        return Window(
            self.began,
            later.ended,
            self.steps + later.steps,
            self.spent + later.spent,
            self.late + later.late,
            self.gpu_behind + later.gpu_behind,
            Counter({site: counts[site] for site in kept}),
            Counter({site: times[site] for site in kept}),
        )


class Pace:
    """Windows from the end of warm-up on, which are the longer the older they are. One track's steps divide them."""

    def __init__(self, roster: Roster) -> None:
        self._roster = roster
        self._new: list[Ints] = []
        self._newest = 0
        """The latest end among them."""
        self._held = _NO_ROWS
        """Spans that reach beyond the last window."""
        self._sample = timeline.as_array([])
        """For each site in thinned calls, its spans in the latest sample."""
        self._steps_by_track: Counter[int] = Counter()
        self._restart(leader=0)

    def _restart(self, leader: int) -> None:
        self.lanes: list[Lane] = []
        """Those that step together with the leading track."""
        self._layout: Layout | None = None
        self._in_layout: Ints = np.zeros(0, np.int64)
        """Where each of them is among that layout's lanes."""
        self.windows: list[Window] = []
        self.curve = StepCurve()
        self._leader = leader
        self._counts_training = self._roster.counts_training
        self._step_ends: Ints = np.zeros(0, np.int64)
        """The leader's latest, which are in no window yet."""
        self._last_step = self._edge = 0
        self._unfinished: Window | None = None
        """The beginning of a step that has too many spans to hold."""

    def fold(self, rows: Ints) -> None:
        """Spans that have ended; at least one."""
        self._new.append(rows)
        self._newest = max(self._newest, int(rows[:, ev.END].max()))

    def advance(self, open_rows: Callable[[], Sequence[Row]], progress_of: Mapping[int, Progress]) -> None:
        """Close the windows that are complete."""
        if not self._new or self._is_too_soon():
            return
        rows, self._new, self._newest = timeline.joined(self._new), [], 0
        self._held = timeline.joined([self._held, rows])
        self._take_steps(timeline.pick(rows, timeline.is_step(rows)))
        newest = int(self._held[:, ev.END].max())
        if not self._edge:
            self._held = timeline.pick(self._held, self._held[:, ev.END] > newest - _MOST_LAG)
            return
        own = self._roster.tracks[self._leader].process
        heard = (progress.anything for process, progress in progress_of.items() if progress.step and process != own)
        horizon = min((t for t in heard if t > newest - _MOST_LAG), default=newest)
        while len(self._step_ends):
            steps = int(np.searchsorted(self._step_ends, self._earliest_end())) + 1
            if steps > len(self._step_ends) or self._step_ends[steps - 1] > horizon:
                break
            self._close(steps, open_rows())
        if len(self._held) > _MOST_HELD_ROWS and not len(self._step_ends) and horizon > self._edge:
            self._unfinished = self._take_window(horizon, 0, open_rows())

    def _earliest_end(self) -> int:
        """Of the next window."""
        age = self._edge - int(self.curve.times[0])
        return self._edge + min(max(age // 20, _SHORTEST_WINDOW), _LONGEST_WINDOW)

    def _is_too_soon(self) -> bool:
        """No window can have ended yet, which spares a collector most of this work."""
        if not self._edge or self._counts_training != self._roster.counts_training:
            return False
        return self._edge <= self._newest and max(self._newest, self._last_step) < self._earliest_end()

    def _take_steps(self, rows: Ints) -> None:
        roster = self._roster
        if self._counts_training != roster.counts_training:
            self._restart(leader=0)
        tracks, counts = np.unique(rows[:, ev.TRACK], return_counts=True)
        self._steps_by_track.update(dict(zip(tracks.tolist(), counts.tolist())))
        if len(rows) and self._needs_leader(int(rows[:, ev.END].max())):
            candidates = (track for track in tracks.tolist() if self._may_lead(track))
            if leader := next(candidates, 0):
                self._restart(leader)
        ends = np.sort(rows[rows[:, ev.TRACK] == self._leader, ev.END])
        if not len(ends):
            return
        self._last_step = int(ends[-1])
        self._step_ends = np.append(self._step_ends, ends)
        if not self._edge and len(self._step_ends) >= _WARM_UP_STEPS:
            self._pass_steps(_WARM_UP_STEPS, drawn=1)

    def _needs_leader(self, now: int) -> bool:
        if not self._leader:
            return True
        member = self._roster.owner(self._leader)
        return bool(member.exit or member.out_of_contact) and now - self._last_step > _MOST_LAG

    def _may_lead(self, track: int) -> bool:
        if track not in self._roster.tracks:
            return False
        lane = self._roster.lane(track)
        return bool(lane.device) != self._counts_training and not is_evaluator(lane.worker)

    def _pass_steps(self, count: int, drawn: int) -> None:
        """Move the edge on by these steps, and put the last few of them on the curve."""
        lane = self._roster.lane(self._leader)  # a worker that was restarted counts on
        worker_of = self._roster.layout.worker_of
        members = (self._roster.members[process] for process, worker in worker_of.items() if worker == lane.worker)
        tracks = (track.id for member in members for track in member.tracks if self._roster.lane(track.id) == lane)
        before = sum(self._steps_by_track[track] for track in tracks) - len(self._step_ends)
        ends, self._step_ends = self._step_ends[:count], self._step_ends[count:]
        self.curve.extend(before + 1 + np.arange(count)[-drawn:], ends[-drawn:])
        self._edge = int(ends[-1])

    def _close(self, steps: int, open_rows: Sequence[Row]) -> None:
        window = self._take_window(int(self._step_ends[steps - 1]), steps, open_rows)  # it may begin the list anew
        self.windows.append(window)
        self._unfinished = None
        self._pass_steps(steps, drawn=steps)
        if len(self.windows) > _MOST_WINDOWS:
            pairs = list(zip(self.windows, self.windows[1:]))
            sizes = [(later.ended - earlier.began) / (self._edge - earlier.began) for earlier, later in pairs]
            index = sizes.index(min(sizes[1:]), 1)  # the first stays, to show how fast the job once was
            self.windows[index : index + 2] = [pairs[index][0].joined(pairs[index][1])]

    def _team(self) -> list[Member]:
        leader = self._roster.owner(self._leader)
        return next(team for team in self._roster.layout.teams if leader in team)

    def _follow_layout(self) -> None:
        layout = self._roster.layout
        if layout is self._layout:
            return
        own = {layout.lane_of.get(track.id) for member in self._team() for track in member.tracks}
        lanes = [lane for lane in layout.stepping if lane in own]
        if lanes != self.lanes:
            self.lanes, self.windows, self._unfinished = lanes, [], None
        stepping = set(lanes)
        self._layout, self._in_layout = layout, np.flatnonzero([lane in stepping for lane in layout.lanes])

    def _take_window(self, ended: int, steps: int, open_rows: Sequence[Row]) -> Window:
        self._follow_layout()
        began, held, still_open = self._edge, self._held, timeline.as_array(open_rows)
        begins, ends = held[:, ev.BEGIN], held[:, ev.END]
        done = timeline.pick(held, (ends > began) & (ends <= ended) & (held[:, ev.STATUS] == ev.DONE))
        within = timeline.pick(held, (ends > began) & (begins <= ended))
        rows = timeline.joined([within, still_open[still_open[:, ev.BEGIN] <= ended]])
        self._held, self._edge = timeline.pick(held, ends > ended), ended

        spent = timeline.mix(rows, self._roster, np.array([began, ended]), ended)[self._in_layout, 0]
        # What a host has yet to report would pass for time in Python.
        lost = [t.id for member in self._roster.members.values() if member.out_of_contact for t in member.tracks]
        _, active = track_lanes(self._roster).own.spread(rows[~np.isin(rows[:, ev.TRACK], lost), ev.TRACK])
        spent[np.bincount(active, minlength=len(self._roster.layout.lanes))[self._in_layout] == 0] = 0

        sites, site_of = timeline.distinct(done[:, ev.SITE])
        counts = np.bincount(site_of, minlength=len(sites))
        counted = (done[:, ev.GROUP] != 0) | (done[:, ev.FLAGS] & ev.BACKGROUND == 0)
        times = np.bincount(site_of, (done[:, ev.END] - done[:, ev.BEGIN]) * counted, len(sites)).astype(np.int64)
        by_site = (Counter(dict(zip(sites, values.tolist()))) for values in (counts, times))
        window = Window(began, ended, steps, spent, *self._gpu_lateness(done, ended), *by_site)
        if self._roster.thinned_from:
            window = self._with_thinned(window, done)
        return self._unfinished.joined(window) if self._unfinished else window

    def _with_thinned(self, window: Window, done: Ints) -> Window:
        """Adds what the latest sample says of the collectives that were left out."""
        parts = done[done[:, ev.GROUP] != 0]
        newer = parts[thinned.is_sample(parts, done)]
        older = self._sample[~np.isin(self._sample[:, ev.SITE], newer[:, ev.SITE])]
        sample = self._sample = np.concatenate([older, newer])
        counts = thinned.left_out(done, self._roster).parts_by_site
        weights, (sites, site_of) = thinned.stood_for(sample, counts), timeline.distinct(sample[:, ev.SITE])
        times = np.bincount(site_of, (sample[:, ev.END] - sample[:, ev.BEGIN]) * weights).astype(np.int64)
        late, behind = self._gpu_lateness(sample, window.ended, weights)
        more = Window(
            0, window.ended, 0, 0 * window.spent, late, behind, counts, Counter(dict(zip(sites, times.tolist())))
        )
        return window.joined(more)

    def _gpu_lateness(self, done: Ints, now: int, weights: Floats | None = None) -> tuple[Floats, Floats]:
        """`weights` say how many each of the collectives' spans stands for."""
        late, behind = np.zeros(len(self.lanes)), np.zeros(len(self.lanes))
        if self._roster.layout.gpu_tracks:
            position = {lane: index for index, lane in enumerate(self.lanes)}
            ops = timeline.collectives(done, self._roster, now)
            mean = np.bincount(ops.collective, ops.rows[:, ev.BEGIN] - now) / np.bincount(ops.collective) + now
            weights = np.ones(len(ops.rows)) if weights is None else weights
            last = ops.rows[ops.last].tolist(), mean[ops.collective[ops.last]].tolist(), weights[ops.last].tolist()
            for row, usual, weight in zip(*last):
                lane = self._roster.lane(row[ev.TRACK])
                if lane.on_gpu and lane in position:
                    late[position[lane]] += weight * (row[ev.BEGIN] - usual)
                    behind[position[lane]] += weight * min(row[ev.BEGIN] - usual, row[ev.BEGIN] - row[ev.START])
        return late, behind
