"""Where the time of a run, or of a stretch of it, went."""

from collections import Counter
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from tracetui.events import types as ev
from tracetui.model.layout import Lane
from tracetui.model.timeline import Mix, State
from tracetui.recording import steps
from tracetui.recording.reader import Recording
from tracetui.recording.totals import STEP_BUCKETS_PER_OCTAVE, Totals, leader, percentile


class Use(StrEnum):
    """What time goes to, by the names of the JSON report."""

    COMPUTE = "compute"
    WAIT = "wait"
    TRANSFER = "transfer"
    INPUT = "input"
    PYTHON = "python"
    TRACING = "tracing"
    SAVING = "saving"
    EVALUATING = "evaluating"
    STARTUP = "start-up"
    TEARDOWN = "teardown"
    UNKNOWN = "unknown"

    @property
    def state(self) -> State:
        return State[self.name]


_COLUMNS = [use.state for use in Use]
_NOT_TRAINING = [State.STARTUP, State.TEARDOWN]


@dataclass(frozen=True)
class Timing:
    """The figures of one stretch. Times are in microseconds, and None is not known."""

    began: int
    ended: int
    steps: int
    are_training_steps: bool
    """If not, no training step was seen, and `steps` counts calls of `strategy.run`."""
    step_mean: float | None
    step_p50: float | None
    step_p99: float | None
    examples_per_second: float | None
    spent: dict[Lane, dict[Use, float]]
    """By replica, or by worker where it has none. Each adds up to the stretch."""
    steady: dict[Lane, dict[Use, float]]
    """The same from the end of the first step on, and without start-up and teardown. Shares are taken of this."""
    replicas: list[Lane]
    """Those that the means are taken over."""

    @property
    def mean_spent(self) -> dict[Use, float]:
        return self._mean(self.spent)

    @property
    def shares(self) -> dict[Use, float]:
        """They add up to 1. Empty if the stretch has nothing but start-up and teardown."""
        steady = self._mean(self.steady)
        whole = sum(steady.values())
        return {use: time / whole for use, time in steady.items()} if whole else {}

    @property
    def goodput(self) -> float | None:
        if not (self.are_training_steps and self.ended > self.began):
            return None
        return self.mean_spent[Use.COMPUTE] / (self.ended - self.began)

    def _mean(self, by_lane: dict[Lane, dict[Use, float]]) -> dict[Use, float]:
        return {use: sum(by_lane[lane][use] for lane in self.replicas) / max(len(self.replicas), 1) for use in Use}


def timing(recording: Recording, began: int | None = None, ended: int | None = None) -> Timing:
    """Of the whole run, unless told otherwise."""
    roster, layout = recording.roster, recording.roster.layout
    ended = recording.end if ended is None else min(max(ended, recording.begin), recording.end)
    began = recording.begin if began is None else min(max(began, recording.begin), ended)
    before = recording.totals(began) if began > recording.begin else Totals()
    after = recording.totals(ended)
    first, last = leader(before.tracks, roster), leader(after.tracks, roster)
    warm = steps.first_step_end(recording, last) or None

    durations = Counter(after.step_durations) - Counter(before.step_durations)
    periods = last.steps - max(first.steps, 1)
    took = last.last_step - (first.last_step or warm or 0)
    mean = took / periods if periods > 0 else None
    examples = after.examples - before.examples
    is_sized = examples and after.steps_with_examples - before.steps_with_examples == last.steps - first.steps
    spent, steady = _split(recording, began, ended, warm)
    return Timing(
        began,
        ended,
        steps=max(last.steps - first.steps, 0),
        are_training_steps=roster.counts_training,
        step_mean=mean,
        step_p50=percentile(durations, 0.5, STEP_BUCKETS_PER_OCTAVE),
        step_p99=percentile(durations, 0.99, STEP_BUCKETS_PER_OCTAVE),
        examples_per_second=examples / (last.steps - first.steps) * ev.SECOND / mean if mean and is_sized else None,
        spent=_by_lane(spent, layout.lanes),
        steady=_by_lane(steady, layout.lanes),
        replicas=layout.stepping or layout.lanes,
    )


def _by_lane(spent: Mix, lanes: list[Lane]) -> dict[Lane, dict[Use, float]]:
    return {lane: dict(zip(Use, row)) for lane, row in zip(lanes, spent[:, _COLUMNS].tolist())}


def _split(recording: Recording, began: int, ended: int, warm: int | None) -> tuple[Mix, Mix]:
    """All the time, and the steady part of it, by lane and state. `warm` is when the first step ended."""
    cooled = recording.end
    if recording.roster.finished and warm and not any(map(ev.stands, recording.roster.findings())):
        cooled = leader(recording.track_totals(recording.end), recording.roster).last_step
    edges = np.clip([began, warm or began, cooled, ended], began, ended)
    spent = np.stack([recording.spent_exactly(t) for t in edges.tolist()])
    parts = np.diff(spent, axis=0).clip(0)
    parts[:, :, State.COMPUTE] += parts[:, :, State.INFERRED]
    parts[:, :, State.INFERRED] = 0
    parts[:, :, State.UNKNOWN] += (np.diff(edges)[:, None] - parts.sum(axis=2)).clip(0)
    starting, training, ending = parts
    # The first step compiles and allocates, and what follows the last one is not between steps, unless it hung.
    _move(starting, [state for state in State if state != State.TRACING], State.STARTUP)
    _move(ending, [State.PYTHON, State.UNKNOWN], State.TEARDOWN)
    steady = training + ending
    steady[:, _NOT_TRAINING] = 0
    return parts.sum(axis=0), steady


def _move(spent: Mix, states: list[State], target: State) -> None:
    moved = spent[:, states].sum(axis=1)
    spent[:, states] = 0
    spent[:, target] += moved
