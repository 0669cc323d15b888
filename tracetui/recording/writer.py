"""Make blocks as events come, and sum them up in chapters."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec
import numpy as np

from tracetui.events import types as ev
from tracetui.events.kinds import Severity
from tracetui.model import timeline
from tracetui.model.roster import Roster
from tracetui.recording import blocks
from tracetui.recording.blocks import NO_ROWS, BlockKind, Rows
from tracetui.recording.recent_blocks import RecentBlocks
from tracetui.recording.store import BlockStore
from tracetui.recording.summary import BINS, StepBins, Summary
from tracetui.recording.totals import Totals, leader, leading_tracks, step_times
from tracetui.recording.trimming import MOST_CLEARED_FINDINGS

CHAPTER_ROWS = 30_000
_CHAPTER_LANES = 512
"""A summary grows with the replicas, so with more than this, chapters grow too."""
CHAPTER_TIME = 120 * ev.SECOND
_EVENTS_PER_BLOCK = 256
_ESSENTIAL = (ev.Finding, ev.Exited, ev.Ending, ev.Finished, ev.Trimmed)
_MEASUREMENTS = (ev.Usage, ev.GpuSample, ev.Reading, ev.Samples, ev.Output)
_NOTES_FULL = "The recording holds as many sites and processes as it can, so later ones are left out"


def is_urgent(event: ev.Event) -> bool:
    """Whether a verdict may be waiting for it. Measurements can go with the next flush."""
    return not isinstance(event, _MEASUREMENTS)


class Writer:
    """What is yet to become blocks of one recording."""

    def __init__(
        self, path: Path, roster: Roster, size_limit: int, complain: Callable[[str], None], patience: float | None
    ) -> None:
        """`path` exists and is empty. `complain` hears, once, that the disk takes no more."""
        self.roster = roster
        self.recent = RecentBlocks()
        self.has_urgent_events = False
        self._store = BlockStore(path, size_limit, complain, patience)
        self._complain = complain
        self._number = 0
        self._dropped = 0
        self._notes_are_full = False
        self._events: dict[BlockKind, list[ev.Event]] = defaultdict(list)
        self._spans: list[Rows] = []
        self._written_open: Sequence[ev.Row] = []
        self._last = 0
        self._chapter: list[Rows] = []
        self._chapter_rows = self._chapter_began = 0
        self._context = NO_ROWS
        self._totals = Totals()
        self._summary: Summary | None = None

    def add_event(self, event: ev.Event) -> None:
        self._events[blocks.kind_of(event)].append(event)
        self.has_urgent_events = self.has_urgent_events or is_urgent(event)

    def add_rows(self, rows: Rows) -> None:
        self._spans.append(rows)

    def flush(self, now: int, open_spans: Sequence[ev.Row], heartbeat: int = 0, last: bool = False) -> None:
        """Write what has come. With nothing new, a block is still written once `heartbeat` has passed."""
        if not (
            self._events or self._spans or last or open_spans != self._written_open or now - self._last >= heartbeat
        ):
            return
        now = self._last = max(now, self._last + 1)
        for kind, events in sorted(self._events.items()):
            for index in range(0, len(events), _EVENTS_PER_BLOCK):
                batch = events[index : index + _EVENTS_PER_BLOCK]
                self._append_events(kind, batch, now)
        self._chapter_began = self._chapter_began or min([now, *(job.t for job in self.roster.jobs)])
        self._events.clear()
        self.has_urgent_events = False
        done, self._spans = timeline.joined(self._spans), []
        self._write_rows(done, timeline.as_array(open_spans), now, last)
        self._written_open = open_spans

    def _write_rows(self, done: Rows, still_open: Rows, now: int, last: bool) -> None:
        starts = range(0, max(len(done), 1), blocks.MOST_BLOCK_ROWS)
        batches = [done[start : start + blocks.MOST_BLOCK_ROWS] for start in starts]
        batches[-1] = timeline.joined([batches[-1], still_open])
        for batch in batches:
            first = int(timeline.ends(batch, now).min(initial=now))
            self._append(BlockKind.SPANS, blocks.encode_rows(batch), len(batch), first, now)
        self._chapter.append(done)
        self._chapter_rows += len(done)
        trim = self._store.needs_trimming()  # only what a chapter has summed up may go
        if last or trim or self._is_chapter_full() or now - self._chapter_began >= CHAPTER_TIME:
            self._close_chapter(now, still_open)
        if last:
            self._store.finish()
        trimmed = self._store.write_out(self._moments() if trim else None)
        notes: list[ev.Event] = [trimmed] if trimmed else []
        if self._store.dropped > self._dropped:
            notes.append(ev.Gap(t=now, lost=self._store.dropped - self._dropped))
            self._dropped = self._store.dropped
        if notes:
            self._append_events(BlockKind.NOTES, notes, now)
            self._store.write_out()
        if last:
            self._store.finish()
            if self._store.is_behind:
                spans = self._store.unwritten_spans + self._store.dropped
                self._complain(f"{self._store.path} lacks its end, with {spans:,} spans and any findings since")

    def _is_chapter_full(self) -> bool:
        if self._chapter_rows < CHAPTER_ROWS:
            return False
        return self._chapter_rows >= CHAPTER_ROWS * len(self.roster.layout.replicas) / _CHAPTER_LANES

    def close(self) -> None:
        self._store.close()

    def _moments(self) -> list[int]:
        """Those of standing findings first, and then the latest."""
        findings = [finding for finding in self.roster.findings() if finding.severity != Severity.NOTE]
        findings.sort(key=lambda finding: (ev.stands(finding), finding.raised), reverse=True)
        return [moment for finding in findings[:MOST_CLEARED_FINDINGS] for moment in (finding.began, finding.raised)]

    def _append_events(self, kind: BlockKind, events: list[ev.Event], now: int) -> None:
        content = msgspec.msgpack.encode(events)
        if len(content) > blocks.MOST_BLOCK_BYTES and len(events) > 1:  # such as the stacks of many processes
            half = len(events) // 2
            self._append_events(kind, events[:half], now)
            self._append_events(kind, events[half:], now)
            return
        if kind == BlockKind.NOTES and not self._store.admits_note(len(content), essential=False):
            events = [event for event in events if isinstance(event, _ESSENTIAL)]
            if not self._notes_are_full:
                self._notes_are_full = True
                events.append(ev.Limitation(t=now, text=_NOTES_FULL))
            content = msgspec.msgpack.encode(events)
            if not (events and self._store.admits_note(len(content), essential=True)):
                return
        self._append(kind, content, len(events), min(event.t for event in events), now)

    def _append(self, kind: BlockKind, content: bytes, items: int, first: int, last: int, value: int = 0) -> None:
        self._number += 1
        stored = blocks.pack(kind, self._number, content, items, min(first, last), last, value)
        self.recent.add(stored)
        self._store.put(stored)

    def _close_chapter(self, now: int, still_open: Rows) -> None:
        everything = timeline.joined([*self._chapter, self._context, still_open])
        rows, context = everything[: self._chapter_rows], everything[self._chapter_rows :]
        self._context, self._chapter, self._chapter_rows = self._chapter[-1], [], 0
        began = min(self._chapter_began, now - 1)
        edges = timeline.cell_edges(began, now, BINS)
        mix = timeline.mix(everything, self.roster, edges, now)
        before = self._summary.spent(np.ones(1), self.roster)[:, 0] if self._summary else np.zeros_like(mix[:, 0])
        earlier = self._totals.last_steps()
        self._totals.add(rows, context, self.roster, now)
        leading = {track: self._totals.tracks[track] for track in leading_tracks(self._totals.tracks, self.roster)}
        steps = StepBins.of(*step_times(rows, earlier, list(leading)), edges)
        self._summary = Summary.of(self.roster, before, mix, edges, steps)
        slowest, count = int(steps.slowest.max()), leader(leading, self.roster).steps
        self._append(BlockKind.SUMMARY, msgspec.msgpack.encode(self._summary), len(rows), began, now, slowest)
        self._append(BlockKind.TOTALS, msgspec.msgpack.encode(self._totals), len(rows), began, now, count)
        self._chapter_began = now
