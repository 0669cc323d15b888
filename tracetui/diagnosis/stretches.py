"""Over which stretch of the run a cause has cost enough to be told, and at which step the job became slower."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tracetui.diagnosis import thresholds
from tracetui.diagnosis.thresholds import Bar
from tracetui.events import types as ev
from tracetui.events.kinds import FindingKind
from tracetui.model.pace import Floats, Pace


class Stretch(NamedTuple):
    """Some windows in a row, and what one cause cost in them."""

    windows: slice
    began: int
    ended: int
    cost: float


@dataclass
class Onset:
    """The last step before the job became slower."""

    step: int
    t: int
    before: float = field(compare=False)
    after: float = field(compare=False)
    """Both are mean times of a step."""


def _without_peak(loss: Floats) -> Floats:
    """One long pause, however costly, is no lasting cause."""
    return np.asarray(np.minimum(loss, np.sort(loss)[-2]))


class WindowSeries:
    """The windows of a job so far. A `loss` has what one cause cost in each."""

    def __init__(self, pace: Pace, notes_cleared: Mapping[FindingKind, int]) -> None:
        self._notes_cleared = notes_cleared
        self._curve = pace.curve
        self.began = np.array([window.began for window in pace.windows])
        self.ended = np.array([window.ended for window in pace.windows])
        self.steps = np.array([window.steps for window in pace.windows])
        self.durations = self.ended - self.began

    def steps_between(self, began: int, ended: int) -> float:
        return max(self._curve.steps_between(began, ended), 1)

    def window_at(self, t: int) -> int:
        return int(np.searchsorted(self.ended, t, side="right"))

    def first_free(self, told: ev.Finding | None) -> int:
        """The first window that no note which is over has told of."""
        return self.window_at(self._notes_cleared.get(told.kind, 0)) if told else 0

    def stretch(self, loss: Floats, bar: Bar, told: ev.Finding | None) -> Stretch | None:
        """The one that lasts up to now, if any. `told` is the last note of this cause, which goes on if it stands."""
        if told and told.cleared is None:
            return self.since(loss, told.began)
        free = self.first_free(told)
        if len(loss) - free < thresholds.COSTLY_WINDOWS:
            return None
        excess = _without_peak(loss[free:]) - bar.share * self.durations[free:]
        first = free + int(excess[::-1].cumsum()[::-1].argmax())
        if gap := self._longest_gap(loss, first, len(loss)):  # it has also been away before its first time
            began = self.began[max(self.window_at(self.began[first] - gap), free)]
        else:
            began = self.ended[first] - self._lasted(loss, first, slice(first, None))
        found = self.since(loss, int(began))
        return found if found and self.is_costly_enough(loss, found, bar) else None

    def since(self, loss: Floats, began: int) -> Stretch | None:
        """None once the cause is over."""
        first = self.window_at(began)
        excess = (loss - thresholds.STILL_COSTLY * self.durations)[first:].cumsum()
        if not len(excess) or excess.max() <= 0:
            return None
        stop = first + int(excess.argmax()) + 1
        gap, quiet = self._longest_gap(loss, first, stop), self.ended[-1] - self.ended[stop - 1]
        if quiet > max(thresholds.OVER_AFTER, thresholds.OVER_AFTER_GAPS * gap):
            return None
        cost, ended = float(loss[first:stop].sum()), self.ended[stop - 1]
        if quiet and not gap:
            ended = self.began[stop - 1] + self._lasted(loss, stop - 1, slice(first, stop))
        return Stretch(slice(first, stop), began, max(int(ended), began + 1), cost)

    def _lasted(self, loss: Floats, window: int, among: slice) -> int:
        """How much of a window a steady cause took up, if it began or stopped there. The rest has fast steps."""
        shares = loss / self.durations
        usual = max(np.median(shares[among]), shares[window], thresholds.STILL_COSTLY)
        return max(round(self.durations[window] * shares[window] / usual), 1)

    def is_costly_enough(self, loss: Floats, stretch: Stretch, bar: Bar) -> bool:
        own, durations = loss[stretch.windows], self.durations[stretch.windows]
        if np.count_nonzero(own >= bar.share * durations) < thresholds.COSTLY_WINDOWS:
            return False
        of_the_run = min(thresholds.SHARE_OF_RUN * (self.ended[-1] - self.began[0]), thresholds.ALWAYS_WORTH_TELLING)
        return bool(_without_peak(own).sum() - bar.share * durations.sum() >= max(bar.margin, of_the_run))

    def _longest_gap(self, loss: Floats, first: int, stop: int) -> int:
        """Between two windows in which the cause cost something."""
        costly = first + np.flatnonzero((loss >= thresholds.STILL_COSTLY * self.durations)[first:stop])
        return int((self.began[costly[1:]] - self.ended[costly[:-1]]).max(initial=0))

    def onset(self, loss: Floats, first: int, stop: int) -> Onset | None:
        """Where, among these windows, the loss per step rose, if the steps became slower by about as much."""
        if stop - first <= thresholds.COSTLY_WINDOWS:
            return None
        total, steps = _without_peak(loss[first:stop]).cumsum(), self.steps[first:stop].cumsum()
        last = int((steps * total[-1] / steps[-1] - total)[:-1].argmax())
        rise = (total[-1] - total[last]) / (steps[-1] - steps[last]) - total[last] / steps[last]
        split = first + last + 1
        if np.count_nonzero((loss >= thresholds.STILL_COSTLY * self.durations)[split:stop]) < thresholds.COSTLY_WINDOWS:
            return None
        onset = self.onset_at(self._corner(first, split, stop), first, stop)
        # Before the first of something that comes now and then, all jobs are fast.
        settled = onset.t - self.began[first] > thresholds.OVER_AFTER_GAPS * self._longest_gap(loss, split, stop)
        if not settled or self.steps_between(self.began[first], onset.t) < thresholds.USUAL_STEPS:
            return None
        is_slower = onset.after >= thresholds.SLOWER * onset.before
        return onset if is_slower and 2 * rise >= onset.after - onset.before else None

    def stands_out(self, loss: Floats, onset: Onset, first: int, stop: int) -> bool:
        """Whether this loss has grown more than the rest of a step. On a busy host, all grows alike."""
        split = max(self.window_at(onset.t), first + 1)
        before, after = (loss[part].sum() / self.durations[part].sum() for part in np.s_[first:split, split:stop])
        return bool(1 - before >= thresholds.SLOWER * (1 - after))

    def onset_at(self, t: int, first: int, stop: int) -> Onset:
        step = round(self._curve.step_at(t))
        return Onset(step, t, self._period(self.began[first], t), self._period(t, self.ended[stop - 1]))

    def _period(self, began: int, ended: int) -> float:
        return float(ended - began) / self.steps_between(began, ended)

    def _corner(self, first: int, split: int, stop: int) -> int:
        """The end of the last fast step, in the window before `split` or in that one."""
        t, times = self.began[split], self._curve.times
        between = (self._period(self.began[first], t) + self._period(t, self.ended[stop - 1])) / 2
        near = (times >= self.began[split - 1]) & (times <= self.ended[split])
        if not near.any():
            return int(t)
        return int(times[near][(times[near] - t - between * self._curve.steps[near]).argmin()])
