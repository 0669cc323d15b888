"""Append blocks as events come, sum them up in chapters, and keep the file under its size limit."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec
import numpy as np

from tracetui.events import types as ev
from tracetui.events.kinds import Severity
from tracetui.model import timeline
from tracetui.model.roster import Roster
from tracetui.recording import blocks
from tracetui.recording.blocks import NO_ROWS, Block, BlockKind, Rows
from tracetui.recording.recent_blocks import RecentBlocks
from tracetui.recording.totals import BINS, Summary, Totals, peaks, step_times

CHAPTER_ROWS = 30_000
CHAPTER_TIME = 120 * ev.SECOND
AROUND_FINDINGS = 10 * ev.SECOND
_EVENTS_PER_BLOCK = 256
_FINE = (BlockKind.SPANS, BlockKind.OUTPUT, BlockKind.GPUS)


class Writer:
    def __init__(self, path: Path, roster: Roster, size_limit: int, complain: Callable[[str], None]) -> None:
        """`path` exists and is empty. `complain` hears, once, that the disk takes no more."""
        self.path = path
        self.roster = roster
        self.recent = RecentBlocks()
        self.size_limit = size_limit
        self._complain: Callable[[str], None] | None = complain
        self._file = path.open("r+b", buffering=0)
        self._size = 0
        self._number = 0
        self._trim_at = size_limit
        self._unwritten = [blocks.FILE_HEADER]
        self._events: dict[BlockKind, list[ev.Event]] = defaultdict(list)
        self._spans: list[ev.Row] = []
        self._written_open: Sequence[ev.Row] = []
        self._last = 0
        self._chapter: list[Rows] = []
        self._chapter_began = 0
        self._context = NO_ROWS
        self._totals = Totals()
        self._summary: Summary | None = None

    @property
    def has_events(self) -> bool:
        return bool(self._events)

    def add(self, events: Iterable[ev.Event] = (), spans: Iterable[ev.Row] = ()) -> None:
        for event in events:
            self._events[blocks.kind_of(event)].append(event)
        self._spans += spans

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
                self._append(kind, msgspec.msgpack.encode(batch), len(batch), min(event.t for event in batch), now)
        self._chapter_began = self._chapter_began or min([now, *(job.t for job in self.roster.jobs)])
        self._events.clear()
        done, self._spans = blocks.to_rows(self._spans), []
        self.write_rows(done, blocks.to_rows(open_spans), now, last)
        self._written_open = open_spans

    def write_rows(self, done: Rows, still_open: Rows, now: int, last: bool = False) -> None:
        batches = np.array_split(done, len(done) // blocks.MOST_BLOCK_ROWS + 1)
        batches[-1] = np.concatenate([batches[-1], still_open])
        for batch in batches:
            first = int(timeline.ends(batch, now).min(initial=now))
            self._append(BlockKind.SPANS, blocks.encode_rows(batch), len(batch), first, now)
        self._chapter.append(done)
        if last or sum(map(len, self._chapter)) >= CHAPTER_ROWS or now - self._chapter_began >= CHAPTER_TIME:
            self._close_chapter(now, still_open)
        self._write_out()
        if self._size > self._trim_at:
            self._trim(now)

    def close(self) -> None:
        self._file.close()

    def _append(self, kind: BlockKind, content: bytes, items: int, first: int, last: int, value: int = 0) -> None:
        self._number += 1
        stored = blocks.pack(kind, self._number, content, items, min(first, last), last, value)
        self.recent.add(stored)
        if kind in _FINE and sum(map(len, self._unwritten)) > blocks.MOST_BLOCK_BYTES:
            return  # the disk has been full for long; findings and stacks still queue
        self._unwritten.append(stored)

    def _write_out(self) -> None:
        data = b"".join(self._unwritten)
        try:
            while data:
                self._file.seek(self._size)  # trimming reads the same file
                written = self._file.write(data)
                self._size, data = self._size + written, data[written:]
        except OSError as error:
            if self._complain:
                self._complain(f"cannot write {self.path}: {error.strerror}")
                self._complain = None
        self._unwritten = [data] if data else []

    def _close_chapter(self, now: int, still_open: Rows) -> None:
        rows = np.concatenate(self._chapter)
        context = np.concatenate([self._context, still_open])
        began = min(self._chapter_began, now - 1)
        edges = timeline.cell_edges(began, now, BINS)
        mix = timeline.mix(np.concatenate([rows, context]), self.roster, edges, now)
        before = self._summary.spent(np.ones(1), self.roster)[:, 0] if self._summary else np.zeros_like(mix[:, 0])
        slowest = peaks(*step_times(rows, self._totals), edges)
        self._summary = Summary.of(self.roster, before, mix, edges, slowest)
        self._totals.add(rows, context, self.roster, now)
        self._append(
            BlockKind.SUMMARY, msgspec.msgpack.encode(self._summary), len(rows), began, now, int(slowest.max())
        )
        most_steps = max((track.steps for track in self._totals.tracks.values()), default=0)
        self._append(BlockKind.TOTALS, msgspec.msgpack.encode(self._totals), len(rows), began, now, most_steps)
        self._context, self._chapter, self._chapter_began = self._chapter[-1], [], now

    def _trim(self, now: int) -> None:
        """Copy what is worth keeping, then swap the files, so that a kill in between loses nothing."""
        ranges = [
            (max(moment - AROUND_FINDINGS, 0), moment + AROUND_FINDINGS)
            for finding in self.roster.findings()
            if finding.severity != Severity.NOTE
            for moment in {finding.began, finding.raised}
        ]
        keep, cutoff = self._worth_keeping(list(blocks.scan(self._file, len(blocks.FILE_HEADER))), ranges)
        spare = self.path.with_name(f".{self.path.name}.trimming")
        try:
            with open(spare, "xb", opener=partial(os.open, mode=0o600)) as copy:
                copy.write(blocks.FILE_HEADER)
                copy.writelines(blocks.read_stored(self._file, block) for block in keep)
                copy.flush()
                os.fsync(copy.fileno())
            spare.replace(self.path)
        except OSError:
            with suppress(OSError):
                spare.unlink()
            self._trim_at = self._size * 5 // 4
            return
        self._file.close()
        self._file = self.path.open("r+b", buffering=0)
        self._size = self._file.seek(0, os.SEEK_END)
        self._trim_at = max(self.size_limit, self._size * 5 // 4)
        trimmed = ev.Trimmed(t=cutoff, kept=ranges)
        self._append(BlockKind.NOTES, msgspec.msgpack.encode([trimmed]), 1, now, now)
        self._write_out()

    def _worth_keeping(self, stored: list[Block], ranges: list[tuple[int, int]]) -> tuple[list[Block], int]:
        budget, cutoff = self.size_limit // 2, 0
        for block in reversed(stored):
            budget -= block.stored_size
            if budget < 0:
                cutoff = min(block.last, self._chapter_began)
                break
        old = [block for block in stored if block.kind == BlockKind.SUMMARY and block.last < cutoff]
        coarse = sum(
            b.stored_size for b in stored if b.kind in (BlockKind.SUMMARY, BlockKind.TOTALS) and b.last < cutoff
        )
        # Summaries and totals are cumulative, so leaving out every other one only blurs the picture.
        thinned = {block.last for block in old[1::2]} if coarse > self.size_limit // 4 else set()

        def wanted(block: Block) -> bool:
            if block.kind in _FINE:
                return block.last > cutoff or any(a <= block.last and block.first <= b for a, b in ranges)
            return block.kind in (BlockKind.NOTES, BlockKind.STACKS) or block.last not in thinned

        return list(filter(wanted, stored)), cutoff
