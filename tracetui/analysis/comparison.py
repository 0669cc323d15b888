"""What differs between two runs by more than their noise."""

import math
from collections import defaultdict
from collections.abc import Iterator
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

from tracetui.analysis.step_costs import NOTHING, CollectiveCost, Figure, StepCosts, code_of, own_frame
from tracetui.analysis.timing import Use, timing
from tracetui.events import types as ev
from tracetui.events.kinds import FindingKind, Severity
from tracetui.model.tasks import natural, trains
from tracetui.recording.reader import Recording

LEAST_CHANGE = 0.03
"""Of a step. Two runs of one program differ by this much, though each is steady in itself."""
_SAME_COUNT = 0.05
_NOTES_OF_USE = {Use.INPUT: FindingKind.SLOW_INPUT, Use.PYTHON: FindingKind.SLOW_PYTHON}
"""These notes have sampled stacks, which name the slow line itself and not only the call that waits for it."""


class Change(NamedTuple):
    """Microseconds a step in each run, and the difference that noise alone could make."""

    before: float
    after: float
    noise: float

    @property
    def difference(self) -> float:
        return self.after - self.before

    @property
    def is_real(self) -> bool:
        return abs(self.difference) > self.noise


class WorkerChange(NamedTuple):
    """One use of one worker's time. A worker that only one run has is set against the other's mean."""

    worker: str
    use: Use
    change: Change
    frame: ev.Frame | None
    """The line, in the run where it takes longer."""


class CollectiveChange(NamedTuple):
    """The collectives of one line, which one of the runs may lack."""

    before: CollectiveCost | None
    after: CollectiveCost | None
    change: Change


class Scaling(NamedTuple):
    """How much of its added replicas' worth the larger run gets. 1 is all of it."""

    efficiency: float | None
    """By examples a second, if both runs' are known."""
    if_batch_grew: float
    """If each replica kept its batch."""
    if_batch_stayed: float


class Doubt(StrEnum):
    """Why a comparison cannot tell."""

    TOO_FEW_STEPS = "too-few-steps"
    DIFFERENT_STEPS = "different-steps"
    TOO_NOISY = "too-noisy"
    BROKE_OFF = "broke-off"


class Side:
    """One of the two runs."""

    def __init__(self, recording: Recording) -> None:
        self.recording, self.roster = recording, recording.roster
        self.timing = timing(recording)
        self.costs = StepCosts(recording)

    @cached_property
    def unobserved(self) -> list[str]:
        layout = self.roster.layout
        seen = {lane.worker for lane in layout.replicas}
        return [name for name in layout.names if trains(name) and name not in seen and name not in layout.workers]

    @property
    def replicas(self) -> int | None:
        return None if self.unobserved else len(self.roster.layout.stepping) or None

    @property
    def batch(self) -> int | None:
        """Examples a step, over all replicas."""
        rate, step = self.timing.examples_per_second, self.timing.step_mean
        return round(rate * step / ev.SECOND) if rate and step else None

    @property
    def has_a_step_per_call(self) -> bool:
        """Then its steps can be set against those of a recording that counts only calls."""
        tracks = self.recording.track_totals(self.recording.end)
        calls = max((totals.steps for track, totals in tracks.items() if self.roster.lane(track).device), default=0)
        return math.isclose(calls, self.timing.steps, rel_tol=LEAST_CHANGE)


class Comparison:
    """Two runs, step for step."""

    def __init__(self, before: Recording, after: Recording) -> None:
        self.before, self.after = Side(before), Side(after)

    @cached_property
    def _obstacle(self) -> Doubt | None:
        sides = (self.before, self.after)
        if any(side.costs.step is None or math.isinf(side.costs.step.noise) for side in sides):
            return Doubt.TOO_FEW_STEPS
        training = [side for side in sides if side.timing.are_training_steps]
        return Doubt.DIFFERENT_STEPS if len(training) == 1 and not training[0].has_a_step_per_call else None

    @cached_property
    def step(self) -> Change | None:
        before, after = self.before.costs.step, self.after.costs.step
        return self._change(before, after) if before and after and not self._obstacle else None

    def _change(self, before: Figure, after: Figure) -> Change:
        least = LEAST_CHANGE * (self.before.costs.step or NOTHING).mean
        return Change(before.mean, after.mean, max(math.hypot(before.noise, after.noise), least))

    def exceeds(self, limit: float | None) -> bool | Doubt:
        """Whether the step is slower by more than this share of what it was."""
        if self.step is None:
            return self._obstacle or Doubt.TOO_FEW_STEPS
        if limit is None:
            return False
        allowed, (_, _, noise) = limit * self.step.before, self.step
        if self.step.difference > max(allowed, noise):
            return True
        if any(ev.stands(found) and found.severity != Severity.MISMATCH for found in self.after.roster.findings()):
            return Doubt.BROKE_OFF  # its last step never ended
        is_hidden = noise > allowed and self.step.difference + noise > allowed
        return Doubt.TOO_NOISY if is_hidden else False

    @cached_property
    def uses(self) -> dict[Use, Change]:
        if self.step is None:
            return {}
        return {use: self._change(self.before.costs.by_use[use], self.after.costs.by_use[use]) for use in Use}

    @cached_property
    def workers(self) -> list[WorkerChange]:
        """The real changes, the largest first. Waiting comes last, since it only follows from another's change."""
        if self.step is None:
            return []
        before, after, found = self.before.costs, self.after.costs, []
        for worker in sorted({*before.by_worker, *after.by_worker}, key=natural):
            old, new = before.by_worker.get(worker, before.by_use), after.by_worker.get(worker, after.by_use)
            for use in Use:
                if (change := self._change(old[use], new[use])).is_real:
                    found.append(WorkerChange(worker, use, change, self._line(worker, use, change)))
        return sorted(found, key=lambda one: (one.use == Use.WAIT, -abs(one.change.difference)))

    def _line(self, worker: str, use: Use, change: Change) -> ev.Frame | None:
        slow, fast = (self.after, self.before) if change.difference > 0 else (self.before, self.after)
        if sampled := next(_noted_frames(slow, worker, use), None):
            return sampled
        was: dict[tuple[str, str], float] = defaultdict(float)
        for frame, share in fast.costs.lines(worker, use).items():
            was[code_of(frame)] += share * min(change.before, change.after)
        lines, took = slow.costs.lines(worker, use), max(change.before, change.after)
        return max(lines, key=lambda frame: lines[frame] * took - was[code_of(frame)], default=None)

    @cached_property
    def collectives(self) -> list[CollectiveChange]:
        """Those whose time or number really changed, the largest change first."""
        if self.step is None:
            return []
        found = []
        for old, new in _paired(self.before.costs.collectives(_same_line), self.after.costs.collectives(_same_line)):
            change = self._change(old.took if old else NOTHING, new.took if new else NOTHING)
            times = sorted([old.times if old else 0, new.times if new else 0])
            if change.is_real or times[1] - times[0] > max(_SAME_COUNT * times[1], 0.5):
                found.append(CollectiveChange(old, new, change))
        return sorted(found, key=lambda one: -abs(one.change.difference))

    @property
    def came(self) -> list[ev.Finding]:
        return _only_in(self.after, self.before)

    @property
    def went(self) -> list[ev.Finding]:
        return _only_in(self.before, self.after)

    @cached_property
    def scaling(self) -> Scaling | None:
        if not (self.step and self.before.replicas and self.after.replicas):
            return None
        growth, speed = self.after.replicas / self.before.replicas, self.step.before / self.step.after
        if growth == 1:
            return None
        rates = self.before.timing.examples_per_second, self.after.timing.examples_per_second
        gain = rates[1] / rates[0] if rates[0] and rates[1] else None
        if growth < 1:
            growth, speed, gain = 1 / growth, 1 / speed, gain and 1 / gain
        return Scaling(gain and gain / growth, speed, speed / growth)


def _noted_frames(side: Side, worker: str, use: Use) -> Iterator[ev.Frame]:
    """A note whose samples found no line of the user's cites the step's call, which is not where the time goes."""
    notes = [finding for finding in side.roster.findings() if finding.kind == _NOTES_OF_USE.get(use)]
    for party in (party for note in notes for party in note.culprits if party.worker == worker and party.frames):
        if code_of(party.frames[0]) not in map(code_of, side.costs.lines(worker, Use.COMPUTE)):
            yield party.frames[0]


def _same_operation(site: ev.Site) -> tuple[object, ...]:
    return code_of(own_frame(site))[0], site.kind, site.op, site.purpose


def _same_line(site: ev.Site) -> tuple[object, ...]:
    """Without shapes, which change with the model or the batch."""
    return code_of(own_frame(site)), *_same_operation(site)


def _paired(
    before: dict[object, CollectiveCost], after: dict[object, CollectiveCost]
) -> Iterator[tuple[CollectiveCost | None, CollectiveCost | None]]:
    """By their lines' text. A line that was edited is known by its function and operation, if nothing else fits."""
    yield from ((old, after[key]) for key, old in before.items() if key in after)
    others: dict[object, tuple[list[CollectiveCost], list[CollectiveCost]]] = defaultdict(lambda: ([], []))
    for side, (own, theirs) in enumerate([(before, after), (after, before)]):
        for cost in (cost for key, cost in own.items() if key not in theirs):
            others[_same_operation(cost.site)][side].append(cost)
    for gone, added in others.values():
        if len(gone) == len(added) == 1:
            yield gone[0], added[0]
        else:
            yield from ((old, None) for old in gone)
            yield from ((None, new) for new in added)


def _only_in(side: Side, other: Side) -> list[ev.Finding]:
    blamed: dict[FindingKind, set[str]] = defaultdict(set)
    for finding in other.roster.findings():
        blamed[finding.kind].update(party.worker for party in finding.culprits)

    def is_shared(finding: ev.Finding) -> bool:
        if finding.kind not in blamed:
            return False
        workers = {party.worker for party in finding.culprits}
        return not (workers and blamed[finding.kind]) or bool(workers & blamed[finding.kind])

    return [finding for finding in side.roster.findings() if not is_shared(finding)]
