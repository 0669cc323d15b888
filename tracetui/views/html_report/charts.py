"""The shapes of the page's charts. Positions are per cent of the width, so that a chart fits any screen."""

from itertools import groupby
from typing import NamedTuple

import numpy as np
from rich.text import Text

from tracetui.diagnosis import wording
from tracetui.events import types as ev
from tracetui.events.kinds import Severity
from tracetui.model.timeline import Ints, Mix, State, cell_edges
from tracetui.recording import steps
from tracetui.views.finding import finding_colour
from tracetui.views.folding import LaneGroup, fold
from tracetui.views.moment import Moment
from tracetui.views.text import BLAME, clock, clock_time, plain
from tracetui.views.time_marks import extents, round_intervals, round_numbers, round_times

HEIGHT = 50
"""Of every outline, in its own units."""
MOST_LANE_ROWS = 16
_FOLDED_ROWS = 6
_MOST_CELLS = 400
_MOST_LANE_CELLS = 120_000
"""For all lanes together, since each is read before they are folded."""
_MOST_TICKS = 6
_MOST_MARKS = 40
_CLOSE_STEPS = 8
_EDGE = 4
"""Half a label. One that is nearer to the end of its axis would stick out."""
_CHARACTER = 1.6
"""The room for one, such that every other label still fits on a phone."""


class Tick(NamedTuple):
    """A labelled place on an axis."""

    at: float
    label: str
    below: str = ""


class Mark(NamedTuple):
    """The stretch that a finding covers."""

    at: float
    width: float
    colour: str
    title: str


class Axis(NamedTuple):
    """A stretch of the run: its times, the steps that ended in it, and its findings."""

    times: list[Tick]
    steps: list[Tick]
    marks: list[Mark]


class StepChart(NamedTuple):
    """The mean and the slowest step in each cell of the run."""

    axis: Axis
    cells: int
    mean: str
    slowest: str
    levels: list[Tick]
    off_scale: int | None
    """The slowest step, if it is higher than the chart."""


class LaneRow(NamedTuple):
    """One lane, or several that are alike. Each outline is painted over the one before."""

    name: Text
    outlines: list[tuple[State, str]]


class Timeline(NamedTuple):
    """What each lane did in a stretch of the run."""

    axis: Axis
    cells: int
    rows: list[LaneRow]

    @property
    def states(self) -> list[State]:
        return sorted({state for row in self.rows for state, _ in row.outlines})


def _outline(heights: Ints) -> str:
    """An SVG path around bars that are one unit wide."""
    runs = (f"V{HEIGHT - height}h{len(list(run))}" for height, run in groupby(heights.tolist()))
    return f"M0 {HEIGHT}{''.join(runs)}V{HEIGHT}Z"


def _axis(moment: Moment, t0: int, t1: int) -> Axis:
    recording = moment.recording

    def at(t: int) -> float:
        return round(100 * (min(max(t, t0), t1) - t0) / (t1 - t0), 2)

    interval = next(interval for interval in round_intervals() if interval * _MOST_TICKS >= t1 - t0)
    times = [
        Tick(at(t), clock_time(t, min(interval, ev.SECOND), t1), f"+{clock(t - recording.begin, interval)}")
        for t in round_times(t0, t1, interval)
    ]
    marks = [
        Mark(at(begin), round(at(end) - at(begin), 2), finding_colour(finding), finding.summary)
        for finding, begin, end in extents(recording)
        if begin <= t1 and end >= t0 and finding.severity != Severity.NOTE
    ]
    # A long stretch gives the count at times when no step ended, as during a hang.
    ended = [(t, number) for t, number in steps.step_ends(recording, t0, t1) if t <= moment.leader.last_step]
    ends = [Tick(at(t), f"{number:,}") for t, number in _round_steps(ended)]
    return Axis([tick for tick in times if tick.at < 100 - 2 * _EDGE], _spaced(ends), marks[-_MOST_MARKS:])


def _round_steps(ends: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """A long stretch gives only some of its steps, and then any of those will do."""
    if not ends or ends[-1][1] - ends[0][1] != len(ends) - 1:
        return ends
    every = next(number for number in round_numbers() if number * 2 * _MOST_TICKS >= len(ends))
    return [(t, number) for t, number in ends if number % every == 0]


def _spaced(ticks: list[Tick]) -> list[Tick]:
    kept: list[Tick] = []
    for tick in ticks:
        room = max(len(tick.label), 5) * _CHARACTER
        if tick.at >= (kept[-1].at + room if kept else _EDGE):
            kept.append(tick)
    return kept


def step_chart(moment: Moment) -> StepChart | None:
    """From the end of the first step to the end of the last."""
    recording, t0, t1 = moment.recording, moment.first_step, moment.leader.last_step
    if t1 - t0 < _MOST_CELLS:
        return None
    # The first cell takes the start-up, and is not drawn.
    bins = steps.step_bins(recording, np.append(min(recording.begin, t0 - 1), cell_edges(t0, t1, _MOST_CELLS)))
    # A version 1 recording's summaries have only the slowest steps.
    mean, slowest = bins.mean[1:], np.maximum(bins.slowest, bins.mean)[1:]
    if not slowest.any():
        return None
    usual = mean if mean.any() else slowest
    highest = min(int(slowest.max()), 2 * int(np.percentile(usual[usual > 0], 95)))
    level = next(interval for interval in round_intervals() if 4 * interval >= highest)
    top = level * (highest // level + 1)

    # A cell in which no step ended shows the step that it is part of.
    ended = np.flatnonzero(slowest)
    shown = ended.take(np.searchsorted(ended, np.arange(_MOST_CELLS)), mode="clip")

    def outline(took: Ints) -> str:
        return _outline(np.ceil(took[shown] / top * HEIGHT).clip(0, HEIGHT).astype(np.int64))

    levels = [Tick(round(100 - 100 * t / top, 2), wording.duration(t)) for t in range(level, top + 1, level)]
    off_scale = int(slowest.max()) if slowest.max() > top else None
    return StepChart(_axis(moment, t0, t1), _MOST_CELLS, outline(mean), outline(slowest), levels, off_scale)


def lane_groups(moment: Moment, spent: Mix) -> list[LaneGroup]:
    room = MOST_LANE_ROWS if len(spent) <= MOST_LANE_ROWS else _FOLDED_ROWS
    return fold(spent, [None] * len(spent), moment.culprits, room)


def group_name(moment: Moment, group: LaneGroup) -> Text:
    blamed = group.lanes[0] in moment.culprits
    if len(group.lanes) > 1:
        name = f"{len(group.lanes):,} {'alike' if group.alike else 'others'}"
    else:
        name = moment.name(moment.layout.lanes[group.lanes[0]])
    return plain(f"{name} ◀", BLAME) if blamed else plain(name)


def timeline(moment: Moment, t0: int, t1: int) -> Timeline | None:
    lanes = len(moment.layout.lanes)
    if not lanes or t1 - t0 < _MOST_CELLS:
        return None
    edges = cell_edges(t0, t1, min(_MOST_CELLS, _MOST_LANE_CELLS // lanes))
    mix, rows = moment.recording.mix(edges), []
    for group in lane_groups(moment, mix.sum(axis=1)):
        shares = mix[group.lanes].mean(axis=0) / np.diff(edges)[:, None]
        tops = np.rint(shares.cumsum(axis=1) * HEIGHT).clip(0, HEIGHT).astype(np.int64)
        is_seen = np.diff(tops, axis=1, prepend=0).any(axis=0)
        outlines = [(state, _outline(tops[:, state])) for state in reversed(State) if is_seen[state]]
        rows.append(LaneRow(group_name(moment, group), outlines))
    return Timeline(_axis(moment, t0, t1), len(edges) - 1, rows)


def close_up(moment: Moment) -> Timeline | None:
    """The last few steps, or those that led to the verdict. With many replicas, as many as can be read in detail."""
    recording, verdict = moment.recording, moment.verdict
    before = Moment(recording, verdict.began).leader if verdict else moment.leader
    if not before.period:
        return None
    for count in range(_CLOSE_STEPS, 0, -1):
        t0, t1 = before.last_step - count * before.period, before.last_step
        if verdict:
            t1 += (count // 3 + 1) * before.period
        t0, t1 = max(t0, recording.begin), min(t1, recording.end)
        if recording.is_exact(t0, t1):
            return timeline(moment, t0, t1)
    return None
