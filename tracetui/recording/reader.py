"""Open a recording, finished or growing, and read any stretch of it without reading the rest."""

from __future__ import annotations

import os
import stat
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import lru_cache
from operator import attrgetter
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from tracetui import events as ev
from tracetui import timeline
from tracetui.errors import UserError
from tracetui.recording import blocks
from tracetui.recording.blocks import NO_ROWS, Block, Damaged, Kind, Rows
from tracetui.recording.totals import BINS, Summary, Totals, peaks, step_times, summary_decoder, totals_decoder
from tracetui.roster import Roster
from tracetui.timeline import Ints, Mix, State

MOST_DETAIL_ROWS = 60_000
"""A window that holds more is drawn from summaries."""
MOST_DETAIL_BLOCKS = 400
MOST_NOTE_BYTES = 128 << 20
MOST_LANES = 20_000
_written = attrgetter("last")


def open_file(path: Path) -> BinaryIO:
    try:
        mode = path.stat().st_mode
        if not stat.S_ISREG(mode):
            raise UserError(f"{path} is {'a folder' if stat.S_ISDIR(mode) else 'not a plain file'}, not a recording")
        file = path.open("rb", buffering=0)
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from error
    try:
        blocks.check_file_header(file, str(path))
    except UserError:
        file.close()
        raise
    return file


class Recording:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._open()

    def _open(self) -> None:
        self._file = open_file(self.path)
        self.roster = Roster()
        self.index: dict[int, list[Block]] = defaultdict(list)
        self.damage: dict[int, str] = {}
        """What could not be read, by offset."""
        self.begin = self.end = 0
        self._offset = len(blocks.FILE_HEADER)
        self._note_bytes = 0
        self._row_counts = [0]
        self.rows = lru_cache(32)(lambda block: self._load(block, blocks.decode_rows, NO_ROWS))
        self.events = lru_cache(64)(lambda block: self._load(block, blocks.decode_events, []))
        self._summary = lru_cache(256)(lambda block: self._load(block, lambda c: blocks.decode(summary_decoder, c), None))
        self.refresh()

    def close(self) -> None:
        self._file.close()

    def refresh(self) -> bool:
        """Take in what was appended. True if there was anything."""
        if self.path.exists() and not os.path.samestat(self.path.stat(), os.fstat(self._file.fileno())):
            self._file.close()
            self._open()  # it was trimmed
            return True
        before = self._offset
        for block in blocks.scan(self._file, self._offset):
            if block.offset != self._offset:
                self.damage[self._offset] = f"{block.offset - self._offset:,} bytes are unreadable"
            self._offset = block.offset + block.stored_size
            if block.last < self.end:
                self.damage[block.offset] = "a block is out of order"
                continue
            self.index[block.kind].append(block)
            self.begin, self.end = self.begin or block.first, block.last
            if block.kind == Kind.NOTES:
                for event in self._load(block, self._decode_notes, []):
                    self.roster.apply(event)
            elif block.kind == Kind.SPANS:
                self._row_counts.append(self._row_counts[-1] + block.items)
        if self._offset != before and len(self.roster.layout.lanes) > MOST_LANES:
            raise UserError(f"{self.path} has more than {MOST_LANES:,} replicas, which is the limit")
        return self._offset != before

    def _decode_notes(self, content: bytes) -> list[ev.Event]:
        self._note_bytes += len(content)
        if self._note_bytes > MOST_NOTE_BYTES:
            raise UserError(f"{self.path} has more than {MOST_NOTE_BYTES >> 20} MiB of sites and findings, the limit")
        return blocks.decode_events(content)

    def _load(self, block: Block, decode: Callable[[bytes], Any], otherwise: Any) -> Any:
        try:
            return decode(blocks.unpack(blocks.read_stored(self._file, block)))
        except Damaged as error:
            self.damage[block.offset] = str(error)
            return otherwise

    def verify(self) -> None:
        """Check every block, so that `damage` is complete."""
        for stored in self.index.values():
            for block in stored:
                self._load(block, len, 0)

    def stored(self, block: Block) -> bytes:
        return blocks.read_stored(self._file, block)

    def events_before(self, kind: Kind, t: int) -> Iterator[Any]:
        """Stacks, output or GPU samples, newest first."""
        stored = self.index[kind]
        for number in reversed(range(min(bisect_left(stored, t, key=_written) + 2, len(stored)))):
            events = self.events(stored[number])
            yield from (event for event in reversed(events) if event.t <= t and blocks.kind_of(event) == kind)

    def _covering(self, t0: int, t1: int) -> range:
        stored = self.index[Kind.SPANS]
        first, stop = bisect_left(stored, t0, key=_written), bisect_left(stored, t1, key=_written) + 1
        # Other hosts' spans reach a hub late, and one flush may fill several blocks.
        ahead = range(stop, min(stop + 8, len(stored)))
        stop = max([stop, *(number + 1 for number in ahead if stored[number].first <= t1)])
        stop = min(stop, len(stored))
        return range(min(first, max(stop - 1, 0)), stop)

    def spans(self, t0: int, t1: int) -> Rows:
        """Every span that touches this window, and some beside it."""
        parts = [self.rows(self.index[Kind.SPANS][number]) for number in self._covering(t0, t1)]
        return np.concatenate([NO_ROWS, *(rows[rows[:, ev.STATUS] < ev.OPEN] for rows in parts[:-1]), *parts[-1:]])

    def spans_before(self, t: int, wanted: int) -> Rows:
        """About this many of the latest spans as they stood at `t`, however long ago they ended."""
        stored, covering = self.index[Kind.SPANS], self._covering(t, t)
        if not stored:
            return NO_ROWS
        parts = [self.spans(t, t)]
        found = np.count_nonzero((parts[0][:, ev.STATUS] < ev.OPEN) & (parts[0][:, ev.END] <= t))
        for number in reversed(range(covering.start)):
            if found >= wanted:
                break
            if stored[number].first < stored[number].last:  # else it holds open spans alone
                rows = self.rows(stored[number])
                parts.append(rows[rows[:, ev.STATUS] < ev.OPEN])
                found += len(parts[-1]) + 1
        rows = np.concatenate(parts)
        rows = rows[rows[:, ev.BEGIN] <= t]
        unfinished = (rows[:, ev.END] > t) & (rows[:, ev.STATUS] < ev.OPEN)
        rows[unfinished, ev.STATUS], rows[unfinished, ev.END] = ev.OPEN, 0
        return rows

    def has_detail(self, t0: int, t1: int) -> bool:
        trimmed = self.roster.trimmed
        return trimmed is None or t0 >= trimmed.t or any(a <= t0 and t1 <= b for a, b in trimmed.kept)

    def mix(self, edges: Ints) -> Mix:
        covering = self._covering(int(edges[0]), int(edges[-1]))
        few = self._row_counts[covering.stop] - self._row_counts[covering.start] <= MOST_DETAIL_ROWS
        if (few or len(covering) <= 3) and len(covering) <= MOST_DETAIL_BLOCKS and self.has_detail(edges[0], edges[-1]):
            return self._exact_mix(edges)
        return np.diff(self.spent(edges), axis=1).clip(0)

    def _exact_mix(self, edges: Ints) -> Mix:
        t0, t1 = int(edges[0]), int(edges[-1])
        rows = self.spans(t0, t1)
        return timeline.mix(rows[timeline.ends(rows, self.end) >= t0], self.roster, edges, self.end)

    def spent(self, times: Ints) -> Mix:
        """Time by lane, point and state, from the start of the run to each of these ascending times."""
        summaries = self.index[Kind.SUMMARY]
        spent = np.zeros((len(self.roster.layout.lanes), len(times), len(State)))
        chapter = np.array([bisect_left(summaries, t, key=_written) for t in times.tolist()])
        for number in np.unique(chapter).tolist():
            here = chapter == number
            block = summaries[min(number, len(summaries) - 1)] if summaries else None
            summary: Summary | None = self._summary(block) if block else None
            if block and summary:
                shares = (times[here] - block.first) / max(block.last - block.first, 1)
                spent[:, here] = summary.spent(shares, self.roster)
            if number == len(summaries):
                since = block.last if block else self.begin
                spent[:, here] += self._exact_mix(np.append(since, np.maximum(times[here], since))).cumsum(axis=1)
        return spent

    def _since_totals(self, t: int) -> tuple[Totals, Rows, Rows]:
        stored = self.index[Kind.TOTALS]
        totals, since = Totals(), 0
        for number in reversed(range(bisect_right(stored, t, key=_written))):
            if found := self._load(stored[number], lambda content: blocks.decode(totals_decoder, content), None):
                totals, since = found, stored[number].last
                break
        if since >= self.end:
            return totals, NO_ROWS, NO_ROWS
        rows = self.spans(since + 1, t)
        counted = (rows[:, ev.STATUS] < ev.OPEN) & (rows[:, ev.END] <= t)
        return totals, rows[counted], np.concatenate([rows[~counted], self._done_in_block_at(since)])

    def _done_in_block_at(self, t: int) -> Rows:
        stored = self.index[Kind.SPANS]
        number = bisect_right(stored, t, key=_written) - 1
        rows: Rows = self.rows(stored[number]) if number >= 0 else NO_ROWS
        return rows[rows[:, ev.STATUS] < ev.OPEN]

    def totals(self, t: int) -> Totals:
        totals, rows, context = self._since_totals(t)
        totals.add(rows, context, self.roster, t)
        return totals

    def slowest_steps(self, edges: Ints) -> Ints:
        summaries = self.index[Kind.SUMMARY]
        totals, rows, _ = self._since_totals(self.end)
        times, values = ([part] for part in step_times(rows, totals))
        if len(summaries) > len(edges):
            times.append(np.array([(block.first + block.last) // 2 for block in summaries]))
            values.append(np.array([block.value for block in summaries]))
        else:
            for block in summaries:
                if summary := self._summary(block):
                    # Each bin is repeated, so that it fills every cell that it spans.
                    repeats = int((block.last - block.first) * len(edges) / BINS / max(edges[-1] - edges[0], 1)) + 1
                    times.append(timeline.cell_edges(block.first, block.last, BINS * repeats)[1:])
                    values.append(np.repeat(summary.slowest_steps, repeats))
        return peaks(np.concatenate(times), np.concatenate(values), edges)

    def time_of_step(self, step: int) -> int | None:
        """When the first replica finished this step, counting from 1."""
        stored = self.index[Kind.TOTALS]
        number = bisect_left(stored, step, key=attrgetter("value"))
        until = stored[number].last if number < len(stored) else self.end
        totals, rows, _ = self._since_totals(until - 1)
        if not len(rows) and number < len(stored):
            return until
        rows = self.spans(stored[number - 1].last + 1 if number else 0, until)
        steps = rows[(rows[:, ev.GROUP] == 0) & (rows[:, ev.TURN] & ev.STEP != 0) & (rows[:, ev.STATUS] == ev.DONE)]
        found = []
        for track in np.unique(steps[:, ev.TRACK]).tolist():
            ended = np.sort(steps[steps[:, ev.TRACK] == track, ev.END])
            wanted = step - 1 - (totals.tracks[track].steps if track in totals.tracks else 0)
            found += ended[max(wanted, 0) : wanted + 1].tolist()
        return min(found, default=None)
