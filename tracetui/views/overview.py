"""A run at a glance: its step time, where one step goes, what is most worth fixing, and what each worker uses."""

from collections.abc import Iterable
from functools import cached_property
from itertools import compress
from typing import NamedTuple

from rich.text import Text

from tracetui.analysis.timing import Timing, Use, timing
from tracetui.diagnosis import wording
from tracetui.events import types as ev
from tracetui.model.layout import Lane
from tracetui.views import source
from tracetui.views.losses import speed_notes
from tracetui.views.moment import Moment
from tracetui.views.shares import Shares, as_shares, share_bar
from tracetui.views.states import LOOKS
from tracetui.views.step_chart import StepChart
from tracetui.views.text import MUTED, clock_time, dotted, fitted, joined, percent, plain, wrapped
from tracetui.views.workers import Workers, leaks

MARGIN = 11
"""The width of the labels at the left."""
_LEAST_SHARE = 0.02
_MAIN_SHARE = 0.06
"""Smaller ones go unnamed if that saves a line."""
_WAITED_FOR = 0.15
"""How much less of its time a replica must wait than the typical one does, to be the one that sets the pace."""
_LEAST_STEPS_BEFORE = 10
_REPORTED_WORKERS = 8


class Change(NamedTuple):
    """A lasting move of the step time: when, after which step, and the mean step before it."""

    t: int
    step: int
    before: float


def label(words: str, style: str = "bold") -> Text:
    return fitted(plain(words, style), MARGIN)


def indented(lines: Iterable[Text]) -> list[Text]:
    return [joined(" " * MARGIN, line) for line in lines]


def overview_lines(moment: Moment, width: int, began: int | None = None) -> list[Text]:
    """For a report, which gives the notes in full elsewhere. Empty if no step has been timed."""
    overview = Overview(moment, began)
    parts = [
        overview.step_time_lines(width, 3),
        overview.one_step_lines(width),
        overview.workers.lines(width, _REPORTED_WORKERS),
    ]
    return [line for part in parts if part for line in (Text(), *part)][1:] if parts[0] else []


class Overview:
    """The figures of the run up to a moment, or of a stretch from `began` to there, and their lines."""

    def __init__(self, moment: Moment, began: int | None = None) -> None:
        self.moment = moment
        self._whole = timing(moment.recording, began, moment.leader.last_step)  # a last hang is part of no step

    @cached_property
    def _chart(self) -> StepChart | None:
        if not self._whole.step_mean:
            return None
        chart = StepChart(self.moment.recording, max(self._whole.began, self.moment.first_step), self._whole.ended)
        return None if chart.is_empty else chart

    @cached_property
    def change(self) -> Change | None:
        """Where the costliest note began, so that the figures are those that it tells of; or else by the chart."""
        whole, last = self._whole, self.moment.leader.steps
        if self._chart is None or whole.step_mean is None:
            return None
        first = max(last - whole.steps, 1)
        first_ended = whole.ended - whole.step_mean * (last - first)
        onsets = [note.began for note in speed_notes(self.moment)[:1] if self._lasts(note)]
        for t in filter(None, [*onsets, self._chart.change()]):
            then = Moment(self.moment.recording, t).leader
            if first + _LEAST_STEPS_BEFORE <= then.steps < last:
                return Change(t, then.steps, (then.last_step - first_ended) / (then.steps - first))
        return None

    def _lasts(self, note: ev.Finding) -> bool:
        return note.cleared is None or (note.cleared >= self._whole.ended and not self.moment.running)

    @cached_property
    def lately(self) -> Timing:
        """Since the step time last moved, as a mean over both levels would describe neither."""
        if self.change is None:
            return self._whole
        return timing(self.moment.recording, self.change.t, self._whole.ended)

    @cached_property
    def _shares(self) -> dict[Lane, Shares]:
        steady = ((lane, self.lately.steady[lane]) for lane in self.lately.replicas)
        return {lane: shares for lane, spent in steady if (shares := as_shares(spent))}

    @cached_property
    def _waited_for(self) -> Lane | None:
        """The others' waiting is only the shadow of what this replica does, so its step is the one to show."""
        waits = {lane: shares[Use.WAIT] for lane, shares in self._shares.items()}
        if len(waits) < 2:
            return None
        least, next_least = sorted(waits, key=waits.__getitem__)[:2]
        if waits[next_least] - waits[least] > _WAITED_FOR:
            return least
        elsewhere = [wait for lane, wait in waits.items() if lane.worker != least.worker]
        return least if elsewhere and min(elsewhere) - waits[least] > _WAITED_FOR else None

    def step_time_lines(self, width: int, chart_height: int, axis: bool = True) -> list[Text]:
        if self._chart is None:
            return []
        room = max(width - MARGIN, 1)
        lines = [joined(label("step time"), self.step_time_words(room))]
        for scale, row in self._chart.rows(room, chart_height):
            lines.append(joined(fitted(plain(f"{scale} ", MUTED), MARGIN, right=True), row))
        return [*lines, *indented([self._chart.axis(room)])] if axis else lines

    def step_time_words(self, width: int) -> Text:
        whole, lately, change = self._whole, self.lately, self.change
        now = plain(wording.duration(lately.step_mean or whole.step_mean or 0), "bold")
        if change:
            when = f" from about step {change.step:,}"
            at = plain(f" ({clock_time(change.t, today=self.moment.t)})", MUTED)
            before = wording.duration(change.before)  # the same, if a note began later than its cause
            words = joined("" if before == now.plain else f"{before}, then ", now, when, at)
        else:
            words = joined(now, " on average")
        details = []
        if not whole.are_training_steps:
            details.append("a step here is a call of strategy.run")
        if lately.step_p50 and lately.step_p99:
            details.append(f"p50 {wording.duration(lately.step_p50)}, p99 {wording.duration(lately.step_p99)}")
        if lately.examples_per_second:
            details.append(f"{rate(lately.examples_per_second)} examples a second")
        for detail in details:
            longer = dotted(words, plain(detail, MUTED))
            words = longer if longer.cell_len <= width else words
        return words

    def one_step_lines(self, width: int) -> list[Text]:
        step, lane = self.lately.step_mean, self._waited_for
        shares = self._shares[lane] if lane else self.lately.shares
        if not (step and shares):
            return []
        room = max(width - MARGIN, 1)
        whose = plain(f"  on {self.moment.name(lane)}, which the others wait for" if lane else "", MUTED)
        named = {use: share for use, share in shares.items() if share >= _LEAST_SHARE}
        times = [_named_time(use, share * step) for use, share in named.items()]
        full = [joined(time, plain(f" {percent(share)}", MUTED)) for time, share in zip(times, named.values())]
        main = [share >= _MAIN_SHARE for share in named.values()]
        choices = full, times, compress(full, main), compress(times, main)
        legend = min((_packed(list(parts), room) for parts in choices), key=len)
        return [joined(label("one step"), share_bar(shares, max(room - whose.cell_len, 1)), whose), *indented(legend)]

    @cached_property
    def to_fix(self) -> ev.Finding | None:
        """Memory that would run out, or else the note that costs most."""
        return next(iter([*leaks(self.moment), *speed_notes(self.moment)]), None)

    def to_fix_lines(self, width: int, advice: bool = True, context: int = 0) -> list[Text]:
        """`context`: lines of source on each side of the one that the note cites."""
        note = self.to_fix
        if note is None:
            return []
        room = max(width - MARGIN, 1)
        lines = wrapped(plain(note.summary), width, label("Slowed by" if note.cost else "Fix first", "bold yellow"))
        frames = next((party.frames for party in note.culprits if party.frames), ())
        if context:
            lines += indented(line[2:] for line in source.excerpt(self.moment.roster, frames[:1], room, context))
        else:
            lines += indented(fitted(source.cited(frame), room) for frame in frames[:1])
        if note.cleared and not self._lasts(note):
            lines += indented([plain(f"That ended at {clock_time(note.cleared, today=self.moment.t)}.", MUTED)])
        if advice and note.advice:
            lines += wrapped(plain(note.advice), width, label("Next", "bold green"))
        return lines

    @cached_property
    def workers(self) -> Workers:
        return Workers(self.moment, self._shares, bool(self.lately.step_mean), MARGIN)


def rate(per_second: float) -> str:
    return f"{per_second:,.0f}" if per_second >= 100 else f"{per_second:.3g}"


def _named_time(use: Use, took: float) -> Text:
    look = LOOKS[use.state]
    return joined(plain(f"{look.glyph} {look.name} ", look.colour), wording.duration(took))


def _packed(parts: list[Text], width: int) -> list[Text]:
    """As many to a line as fit, and none broken."""
    lines = parts[:1]
    for part in parts[1:]:
        longer = joined(lines[-1], part, between="  ")
        if longer.cell_len <= width:
            lines[-1] = longer
        else:
            lines.append(part)
    return lines
