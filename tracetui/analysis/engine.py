"""Fold events into the model, diagnose it and record both. Collectors, hubs and merges all drive this by `tick`."""

from collections.abc import Callable, Sequence
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from tracetui.diagnosis.tracker import FindingTracker
from tracetui.errors import log, tolerating
from tracetui.events import types as ev
from tracetui.model import timeline
from tracetui.model.live import Model
from tracetui.recording.writer import Writer

REVIEW_PERIOD, FLUSH_PERIOD, WATCHED_FLUSH_PERIOD = 190_000, 490_000, 90_000
_DISK_PATIENCE_S = 0.25
_WATCH_LASTS = 2 * ev.SECOND


class Review(Enum):
    """Whether a tick diagnoses."""

    SKIP = auto()  # the model is behind, or a hub diagnoses
    WHEN_DUE = auto()
    FINAL = auto()  # now, holding nothing back
    IMPATIENT = auto()  # final, and the user is ending the job, so any wait counts


class Tick(NamedTuple):
    """What a tick leaves to its caller."""

    findings: list[ev.Finding]
    """New versions, to announce."""
    wants_stacks: bool = False
    blocked_for: int | None = None
    """None if nobody is blocked, or if this tick did not diagnose."""


class Engine:
    """One attempt's model, diagnosis and recording."""

    def __init__(
        self, path: Path, size_limit: int, stall_after: int, complain: Callable[[str], None], live: bool = False
    ) -> None:
        """`stall_after` holds unless the job has its own. `complain` hears what failed; the rest goes on.

        A live engine does not wait for a slow disk.
        """
        self.path = path
        self.model = Model()
        self.roster = self.model.roster
        self.reviewed_at = self.watched_at = 0
        self.review_period, self.flush_period = REVIEW_PERIOD, FLUSH_PERIOD
        """A hub lengthens these for a large job."""
        self._flushed_at = self._jobs_stall_after = 0
        self._spans: list[ev.Row] = []
        """Folded, and yet to become an array for the pace and the recording."""
        self._complain = complain
        self._tracker = FindingTracker(self.model, stall_after)
        self._writer = Writer(path, self.roster, size_limit, complain, _DISK_PATIENCE_S if live else None)
        self.recent_blocks = self._writer.recent

    def add(self, *events: ev.Event) -> None:
        for event in events:
            # Every task states the whole cluster, which would grow with the square of its size.
            repeated = isinstance(event, ev.Task) and self.roster.is_last_cluster(event.cluster)
            stored = replace(event, cluster={}) if repeated else event
            self.model.apply(stored)
            self._writer.add_event(stored)
            if isinstance(event, ev.Job) and event.stall_after > self._jobs_stall_after:
                self._tracker.stall_after = self._jobs_stall_after = event.stall_after

    def add_spans(self, spans: Sequence[ev.Row]) -> None:
        """Spans that have ended."""
        self.model.fold(spans)
        self._spans += spans

    def add_rows(self, rows: timeline.Ints) -> None:
        """The same, as an array."""
        if len(rows):
            self.model.fold(timeline.as_tuples(rows))
            self._pass_on(rows)

    def _pass_on(self, rows: timeline.Ints) -> None:
        self.model.pace.fold(rows)
        self._writer.add_rows(rows)

    def _pass_on_spans(self) -> None:
        if self._spans:
            spans, self._spans = self._spans, []
            self._pass_on(timeline.as_array(spans))

    @property
    def stall_after(self) -> int:
        return self._tracker.stall_after

    @property
    def has_urgent_events(self) -> bool:
        """Unwritten ones, which a verdict may be waiting for."""
        return self._writer.has_urgent_events

    def is_watched(self, now: int) -> bool:
        """Whether a viewer is following the recording."""
        return now - self.watched_at < _WATCH_LASTS

    def is_review_due(self, now: int) -> bool:
        return not 0 <= now - self.reviewed_at < self.review_period

    def is_flush_due(self, now: int) -> bool:
        return not 0 <= now - self._flushed_at < (WATCHED_FLUSH_PERIOD if self.is_watched(now) else self.flush_period)

    def tick(self, now: int, review: Review = Review.WHEN_DUE) -> Tick:
        tick, final = Tick([]), review in (Review.FINAL, Review.IMPATIENT)
        if final or (review == Review.WHEN_DUE and self.is_review_due(now)):
            try:
                tick = self._diagnose(now, final, impatient=review == Review.IMPATIENT)
            except Exception as error:  # the recording matters more, and a hub has other jobs
                log.exception("diagnosis failed")
                self._complain(f"diagnosis failed with {type(error).__name__}")
        if tick.findings or self.is_flush_due(now):
            self.flush(now, heartbeat=ev.SECOND)
        return tick

    def _diagnose(self, now: int, final: bool, impatient: bool) -> Tick:
        findings, tracker = self.review(now, final, impatient), self._tracker
        wants_stacks, tracker.wants_stacks = tracker.wants_stacks and not final, False
        return Tick(findings, wants_stacks, None if tracker.blocked_since is None else now - tracker.blocked_since)

    def review(self, now: int, final: bool = False, impatient: bool = False) -> list[ev.Finding]:
        self.reviewed_at = now
        self._pass_on_spans()
        findings = self._tracker.review(now, final, impatient)
        self.add(*findings)
        return findings

    def withdraw_findings(self, now: int) -> list[ev.Finding]:
        """Clear our own, because a hub that sees more takes over."""
        self.reviewed_at = now
        cleared = self._tracker.drop_all(now)
        self.add(*cleared)
        return cleared

    def flush(self, now: int, heartbeat: int = 0, last: bool = False) -> None:
        self._flushed_at = now
        self._pass_on_spans()
        with tolerating(Exception):  # the recording matters more
            self.model.advance_pace()
        self._writer.flush(now, self.model.open_rows(), heartbeat, last)

    def close(self) -> None:
        self._writer.close()
