"""A part of a run, as views read it."""

from collections import Counter
from functools import cached_property

from msgspec.structs import replace

from tracetui.analysis.timing import Timing, timing
from tracetui.errors import UserError
from tracetui.events import types as ev
from tracetui.recording.reader import Recording
from tracetui.recording.steps import counted_times
from tracetui.recording.totals import CallTotals, SiteTotals, Totals, TrackTotals, leader
from tracetui.views.moment import Moment
from tracetui.views.typed_times import local_time, time_of


class Stretch(Moment):
    """A moment whose counts and times go back only to `began`."""

    def __init__(self, recording: Recording, began: int, ended: int, running: bool = False) -> None:
        super().__init__(recording, ended, running)
        self.began = began

    @cached_property
    def findings(self) -> list[ev.Finding]:
        """Those that held at any time in it, with all that was learnt of them later."""
        begun = (finding for finding in self.roster.findings() if self.is_latest or finding.began <= self.t)
        return [finding for finding in begun if finding.cleared is None or finding.cleared > self.began]

    @cached_property
    def totals(self) -> Totals:
        before, after = self.recording.totals(self.began), self.recording.totals(self.t)
        sites = {site: _site_since(own, before.sites.get(site, SiteTotals())) for site, own in after.sites.items()}
        calls = {site: _calls_since(own, before.calls.get(site, CallTotals())) for site, own in after.calls.items()}
        return Totals(
            tracks={
                track: _track_since(own, before.tracks.get(track, TrackTotals())) for track, own in after.tracks.items()
            },
            sites={site: own for site, own in sites.items() if own.count or own.collectives},
            calls={site: own for site, own in calls.items() if own.tracks},
            step_durations=_counts_since(after.step_durations, before.step_durations),
            examples=after.examples - before.examples,
            steps_with_examples=after.steps_with_examples - before.steps_with_examples,
        )

    @cached_property
    def tracks(self) -> dict[int, TrackTotals]:
        return self.totals.tracks

    @cached_property
    def leader(self) -> TrackTotals:
        """Steps keep their numbers."""
        return leader(self.recording.track_totals(self.t), self.roster)

    @cached_property
    def timing(self) -> Timing:
        return timing(self.recording, self.began, self.t)

    @property
    def step_count(self) -> int:
        return self.timing.steps

    @property
    def count_doubt(self) -> int:
        return super().count_doubt + 1


def reported(recording: Recording, running: bool, start: str | None = None, end: str | None = None) -> Moment:
    """The whole run, or the stretch between two times as they were typed."""
    running = running and recording.roster.finished is None
    if start is None and end is None:
        return Moment(recording, recording.end, running)
    began = recording.begin if start is None else _edge(recording, start, is_start=True)
    ended = recording.end if end is None else _edge(recording, end, is_start=False)
    if began <= ended:
        began, ended = _widened(recording, began, ended)
    if began >= ended:
        raise UserError(f"the stretch is empty: it would run from {local_time(began)} to {local_time(ended)}")
    return Stretch(recording, began, ended, running)


def _widened(recording: Recording, began: int, ended: int) -> tuple[int, int]:
    """Where detail is gone, to the totals on either side. A step's time there is that of the totals after it."""
    earlier, later = counted_times(recording, began - 1)
    return began if earlier == later else earlier, counted_times(recording, ended)[1]


def _edge(recording: Recording, typed: str, is_start: bool) -> int:
    try:
        return time_of(recording, typed, start_of_step=is_start)
    except UserError as error:
        raise UserError(f"cannot report {'from' if is_start else 'up to'} {typed!r}. {error}") from error


def _counts_since(after: dict[int, int], before: dict[int, int]) -> dict[int, int]:
    return Counter(after) - Counter(before)


def _track_since(after: TrackTotals, before: TrackTotals) -> TrackTotals:
    return replace(
        after,
        steps=after.steps - before.steps,
        inferred_steps=after.inferred_steps - before.inferred_steps,
        collectives=after.collectives - before.collectives,
    )


def _calls_since(after: CallTotals, before: CallTotals) -> CallTotals:
    return CallTotals(_counts_since(after.tracks, before.tracks), after.inferred - before.inferred)


def _site_since(after: SiteTotals, before: SiteTotals) -> SiteTotals:
    return SiteTotals(
        count=max(after.count - before.count, 0),
        collectives=max(after.collectives - before.collectives, 0),
        wait=max(after.wait - before.wait, 0),
        transfer=max(after.transfer - before.transfer, 0),
        unknown=max(after.unknown - before.unknown, 0),
        untimed=max(after.untimed - before.untimed, 0),
        durations=_counts_since(after.durations, before.durations),
        last=_counts_since(after.last, before.last),
    )
