"""What one step of a run costs, by use, by worker and by line, and how much each figure wavers within the run."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tracetui.analysis.timing import Use
from tracetui.events import types as ev
from tracetui.model import timeline
from tracetui.model.layout import Lane
from tracetui.model.timeline import Mix, State
from tracetui.recording.blocks import Rows
from tracetui.recording.reader import MOST_DETAIL_ROWS, Recording
from tracetui.recording.steps import counted_times, first_step_end
from tracetui.recording.totals import SiteTotals, leader

_PARTS = 20
_LEAST_PARTS = 5
_STANDARD_ERRORS = 5
"""About as much as one part differs from the next. With 3, reruns on a busy machine were called slower or faster."""


class Figure(NamedTuple):
    """Microseconds a step, and how far off that may be. With too few steps, the noise is infinite."""

    mean: float
    noise: float


NOTHING = Figure(0, 0)


class CollectiveCost(NamedTuple):
    """The collectives of one line, for one replica in one step."""

    site: ev.Site
    times: float
    took: Figure


class _Mark(NamedTuple):
    """The running totals at the end of one step."""

    t: int
    steps: int
    spent: Mix
    sites: dict[int, SiteTotals]


def own_frame(site: ev.Site) -> ev.Frame | None:
    return next((frame for frame in site.frames if frame.user), None)


def code_of(frame: ev.Frame | None) -> tuple[str, str]:
    """The same for a line that has moved, or whose file was renamed. A shared copy has only the harmless text."""
    return (frame.function, frame.harmless or frame.text) if frame else ("", "")


@dataclass
class StepCosts:
    """A run from the end of its first step to the end of its last, in parts of about equal length."""

    recording: Recording

    @cached_property
    def _marks(self) -> list[_Mark]:
        recording = self.recording
        whole = leader(recording.track_totals(recording.end), recording.roster)
        first = first_step_end(recording, whole)
        if not first or first >= whole.last_step:
            return []
        part, period = (whole.last_step - first) // _PARTS, (whole.last_step - first) // whole.steps
        inner = (_quick_to_read(recording, first + number * part, part // 2, period) for number in range(1, _PARTS))
        marks: list[_Mark] = []
        for wanted in (first, *inner, recording.end):
            t = counted_times(recording, wanted)[0]
            reached = leader(recording.track_totals(t), recording.roster)
            if marks and reached.steps <= marks[-1].steps:
                continue
            ended = reached.last_step or first
            sites = recording.totals(ended if counted_times(recording, ended)[0] == ended else t).sites
            marks.append(_Mark(ended, max(reached.steps, 1), _spent_until(recording, ended), sites))
        return marks if len(marks) > 1 else []

    def _figure(self, running_total: Sequence[float]) -> Figure:
        """The noise is judged between neighbouring parts, so that a lasting change within the run is not noise."""
        steps = np.diff([mark.steps for mark in self._marks])
        mean = max((running_total[-1] - running_total[0]) / float(steps.sum()), 0)
        if len(steps) < _LEAST_PARTS:
            return Figure(mean, float("inf"))
        jumps = np.diff(np.diff(running_total) / steps) * np.minimum(steps[:-1], steps[1:]) / steps.sum()
        return Figure(mean, _STANDARD_ERRORS * float(np.sqrt((jumps**2).mean() / 2 * len(steps))))

    @cached_property
    def step(self) -> Figure | None:
        """If this is None, no two steps ended, and there is nothing else to ask for."""
        return self._figure([mark.t - self._marks[0].t for mark in self._marks]) if self._marks else None

    @cached_property
    def _replicas(self) -> dict[int, Lane]:
        layout = self.recording.roster.layout
        wanted = set(layout.stepping or layout.lanes)
        return {number: lane for number, lane in enumerate(layout.lanes) if lane in wanted}

    def _by_use(self, lanes: list[int]) -> dict[Use, Figure]:
        spent = np.array([mark.spent[lanes].mean(axis=0) for mark in self._marks])
        return {use: self._figure(spent[:, use.state].tolist()) for use in Use}

    @cached_property
    def by_use(self) -> dict[Use, Figure]:
        """The mean over replicas. They add up to the step."""
        return self._by_use(list(self._replicas))

    @cached_property
    def by_worker(self) -> dict[str, dict[Use, Figure]]:
        lanes = defaultdict(list)
        for number, lane in self._replicas.items():
            lanes[lane.worker].append(number)
        return {worker: self._by_use(own) for worker, own in lanes.items()}

    def collectives(self, key: Callable[[ev.Site], object]) -> dict[object, CollectiveCost]:
        """Sites with an equal key count as one."""
        roster, first, last = self.recording.roster, self._marks[0], self._marks[-1]
        alike = defaultdict(list)
        for site, totals in last.sites.items():
            if totals.parts > first.sites.get(site, SiteTotals()).parts:
                alike[key(roster.site(site))].append(site)
        found = {}
        for name, sites in alike.items():
            at_marks = [[mark.sites[site] for site in sites if site in mark.sites] for mark in self._marks]
            # A plain copy is one span for all of a worker's replicas.
            takers = len(self.by_worker if roster.site(sites[0]).copy else self._replicas)
            times = self._figure([sum(totals.parts for totals in own) / takers for own in at_marks])
            took = self._figure([sum(totals.time for totals in own) / takers for own in at_marks])
            costliest = max(sites, key=lambda site: last.sites[site].time)
            found[name] = CollectiveCost(roster.site(costliest), times.mean, took)
        return found

    def lines(self, worker: str, use: Use) -> dict[ev.Frame, float]:
        """How this time divides among the user's lines, as shares. Time between calls has no line."""
        if worker not in self.by_worker:  # only the other run has it
            worker = next(iter(self.by_worker))
        times = self._time_by_line.get((worker, use.state), {})
        return {frame: time / sum(times.values()) for frame, time in times.items()}

    @cached_property
    def _time_by_line(self) -> dict[tuple[str, State], dict[ev.Frame, float]]:
        roster, rows = self.recording.roster, np.concatenate([self._sample(*part) for part in pairwise(self._marks)])
        keys, which = np.unique(rows[:, [ev.TRACK, ev.SITE, ev.FLAGS]], axis=0, return_inverse=True)
        times = np.bincount(which.ravel(), rows[:, ev.END] - rows[:, ev.BEGIN])
        found: dict[tuple[str, State], dict[ev.Frame, float]] = defaultdict(lambda: defaultdict(float))
        for (track, site_id, flags), time in zip(keys.tolist(), times.tolist()):
            site = roster.site(site_id)
            state, frame = timeline.state_of(site, flags), own_frame(site)
            state = State.COMPUTE if state == State.INFERRED else state
            is_aside = state == State.PYTHON or (state == State.COMPUTE and not flags & ev.STEP)
            if frame and time > 0 and not is_aside:
                found[roster.lane(track).worker, state][frame] += time
        return found

    def _sample(self, earlier: _Mark, mark: _Mark) -> Rows:
        """The activities of one part: all of them, or the last ones if there are many."""
        if self.recording.is_exact(earlier.t, mark.t):
            rows = self.recording.spans(earlier.t, mark.t)
        else:
            rows = self.recording.spans_before(mark.t, MOST_DETAIL_ROWS // 4)
        is_within = (rows[:, ev.END] > earlier.t) & (rows[:, ev.END] <= mark.t)
        return timeline.pick(rows, is_within & (rows[:, ev.GROUP] == 0) & (rows[:, ev.STATUS] == ev.DONE))


def _quick_to_read(recording: Recording, t: int, leeway: int, period: int) -> int:
    """Just after stored totals, few spans need be added to them."""
    since = recording.stored_totals(t)[1]
    return min(t, since + 3 * period) if t - since < leeway else t


def _spent_until(recording: Recording, t: int) -> Mix:
    spent = recording.spent_exactly(t).copy()
    spent[:, State.UNKNOWN] += t - recording.begin - spent.sum(axis=1)
    spent[:, State.COMPUTE] += spent[:, State.INFERRED]
    return spent
