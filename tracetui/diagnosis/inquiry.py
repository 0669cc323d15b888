"""What the rules about speed ask of a job: what a cause cost, who had it, and at which lines."""

from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple, TypedDict

import numpy as np

from tracetui.diagnosis import thresholds
from tracetui.diagnosis.frames import cited
from tracetui.diagnosis.losses import losses_in
from tracetui.diagnosis.samples import bursts, hot_lines
from tracetui.diagnosis.snapshot import Snapshot
from tracetui.diagnosis.speed_facts import Culprit
from tracetui.diagnosis.stretches import Onset, Stretch, WindowSeries
from tracetui.diagnosis.thresholds import Bar
from tracetui.events import types as ev
from tracetui.events.kinds import FindingKind, Phase, SiteKind
from tracetui.model.layout import Lane
from tracetui.model.pace import Floats
from tracetui.model.timeline import State, state_of

_CALLS = (SiteKind.CALL, SiteKind.SESSION, SiteKind.RUN)


class Figures(TypedDict):
    """The fields that every fact about speed has."""

    kind: FindingKind
    began: int
    cost: int
    elapsed: int
    steps: float
    onset: Onset | None


class Found(NamedTuple):
    """A cause that has cost enough."""

    stretch: Stretch
    figures: Figures


class Inquiry:
    """The questions about one job's speed, which share its windows."""

    def __init__(self, job: Snapshot) -> None:
        self.job = job
        self.lanes, self.windows = job.model.pace.lanes, job.model.pace.windows
        self.series = WindowSeries(job.model.pace, job.model.notes_cleared)
        self.losses = [losses_in(window, job.roster) for window in self.windows]
        self.told = job.model.costly_notes

    @cached_property
    def workers(self) -> list[str]:
        return list(dict.fromkeys(lane.worker for lane in self.lanes))

    @cached_property
    def on_gpus(self) -> bool:
        return any(lane.on_gpu for lane in self.lanes)

    @cached_property
    def small(self) -> Floats:
        return np.array([losses.small_collectives for losses in self.losses])

    def outside(self, state: State) -> Floats:
        return np.array([losses.outside[state] for losses in self.losses])

    def on_the_host(self, state: State, phase: Phase) -> Floats:
        """GPUs may be at work meanwhile, so with them only what samples confirm is lost."""
        if not self.on_gpus:
            return self.outside(state)
        sums = self.job.model.sampled_time.get(phase)
        if not sums:
            return np.zeros(len(self.windows))
        idle = np.array([1 - sampled.computing / max(sampled.time, 1) for sampled in sums])
        latest = np.searchsorted([sampled.t for sampled in sums], self.series.ended) - 1
        return np.asarray(self.outside(state) * idle[latest.clip(0)])

    def stands(self, kind: FindingKind) -> bool:
        return kind in self.told and self.told[kind].cleared is None

    def find(self, kind: FindingKind, loss: Floats, bar: Bar = thresholds.COSTLY) -> Found | None:
        series, told = self.series, self.told.get(kind)
        stretch = series.stretch(loss, bar, told)
        if stretch is None:
            return None
        among = series.first_free(told), stretch.windows.stop
        onset = series.onset(loss, *among)
        if onset and not series.stands_out(loss, onset, *among):
            onset = None
        if onset and abs(series.window_at(onset.t) - stretch.windows.start) <= 1 and not self.stands(kind):
            stretch = series.since(loss, onset.t) or stretch
        return self.found(kind, stretch, onset)

    def found(self, kind: FindingKind, stretch: Stretch, onset: Onset | None) -> Found:
        elapsed, steps = stretch.ended - stretch.began, self.series.steps_between(stretch.began, stretch.ended)
        cost = round(min(stretch.cost, elapsed))
        if onset and onset.t <= stretch.began:  # no remedy is known to make a step faster than it was before
            cost = min(cost, max(round(elapsed - onset.before * steps), 0))
        figures = Figures(kind=kind, began=stretch.began, cost=cost, elapsed=elapsed, steps=steps, onset=onset)
        return Found(stretch, figures)

    def is_overhead(self, found: Found, usual: float) -> bool:
        """Whether any job might spend this long on it in a step."""
        figures = found.figures
        return figures["cost"] < usual * figures["steps"] and not self.stands(figures["kind"])

    def spent(self, windows: slice, state: State) -> Floats:
        """By lane."""
        return np.asarray(sum(window.spent[:, state] for window in self.windows[windows]))

    def most(self, by_lane: Floats) -> list[Lane]:
        return [self.lanes[index] for index in np.flatnonzero(by_lane >= thresholds.CULPRIT * by_lane.max())]

    def workers_in(self, state: State, stretch: Stretch) -> list[str]:
        return list(dict.fromkeys(lane.worker for lane in self.most(self.spent(stretch.windows, state))))

    def sites(self, stretch: Stretch) -> list[ev.Site]:
        """Those that took longest first."""
        times = Counter[int]()
        for window in self.windows[stretch.windows]:
            times.update(window.site_times)
        return [self.job.roster.site(site) for site, _ in times.most_common()]

    def site_in(self, state: State, stretch: Stretch) -> ev.Site | None:
        return next((site for site in self.sites(stretch) if state_of(site, 0) == state), None)

    def step_lines(self, stretch: Stretch, kinds: Iterable[SiteKind] = _CALLS) -> ev.Frames:
        return next((cited(site) for site in self.sites(stretch) if site.kind in kinds and site.devices), ())

    def hot_lines(self, workers: list[str], phase: Phase, stretch: Stretch, share: float) -> dict[str, ev.Frames]:
        listed = workers[: thresholds.MOST_PARTIES]
        return {worker: hot_lines(bursts(self.job, [worker], phase, stretch.began), share) for worker in listed}

    def culprits(self, lines: dict[str, ev.Frames]) -> list[Culprit]:
        return [Culprit(self.job.layout.whole(worker), frames) for worker, frames in lines.items()]

    def all_at(self, workers: list[str], frames: ev.Frames) -> list[Culprit]:
        return self.culprits(dict.fromkeys(workers[: thresholds.MOST_PARTIES], frames))

    def others_wait(self, workers: list[str], found: Found) -> bool:
        if len(workers) == len(self.workers):
            return False
        return bool(self.spent(found.stretch.windows, State.WAIT).max() >= thresholds.CULPRIT * found.stretch.cost)
