"""Ask a recording about any stretch of the run, without reading the rest."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from operator import attrgetter
from typing import Any

import numpy as np

from tracetui.events import types as ev
from tracetui.model import timeline
from tracetui.model.timeline import Ints, Mix, State
from tracetui.recording import blocks
from tracetui.recording.block_file import BlockFile
from tracetui.recording.blocks import NO_ROWS, Block, BlockKind, Rows
from tracetui.recording.span_cache import SpanCache
from tracetui.recording.summary import Summary, summary_decoder
from tracetui.recording.totals import Totals, TrackTotals, totals_decoder

MOST_DETAIL_ROWS = 30_000
"""A window that holds more is drawn from summaries."""
MOST_DETAIL_BLOCKS = 800
_SETTLED = 10 * ev.SECOND
"""What lies this far back no longer changes as the recording grows."""
_ONE_DUMP = 700_000
"""Hosts take their stacks a little apart."""
_written = attrgetter("last")


class Recording(BlockFile):
    """A recording, with what a view may ask of it."""

    def _reset(self) -> None:
        super()._reset()
        self.summary = lru_cache(400)(partial(self._load_struct, summary_decoder))
        self.forget_spans()

    def forget_spans(self) -> None:
        """Free the caches, in a recording that is seldom asked."""
        self._spans = SpanCache(self.index[BlockKind.SPANS], self.rows)
        self._remembered = lru_cache(16)(lambda work, t, *_: work(t))

    def _remembering[Answer](self, work: Callable[[int], Answer], t: int) -> Answer:
        """The answer is shared, so it must not be changed."""
        answer: Answer = self._remembered(work, t, self.roster.layout, t > self.end - _SETTLED and self._offset)
        return answer

    def dumps(self) -> list[list[Block]]:
        """The blocks of each dump of stacks, oldest first."""
        dumps: list[list[Block]] = []
        for block in sorted(self.index[BlockKind.STACKS], key=attrgetter("first")):
            if not dumps or block.first - dumps[-1][0].first > _ONE_DUMP:
                dumps.append([])
            dumps[-1].append(block)
        return dumps

    def stacks(self, dump: list[Block]) -> list[ev.Stacks]:
        found = (event for block in dump for event in self.events(block) if isinstance(event, ev.Stacks))
        return list({event.process: event for event in found}.values())

    def events_before(self, kind: BlockKind, t: int) -> Iterator[Any]:
        """Stacks, output, usage or GPU samples, newest first."""
        stored = self.index[kind]
        for number in reversed(range(min(bisect_left(stored, t, key=_written) + 2, len(stored)))):
            events = self.events(stored[number])
            yield from (event for event in reversed(events) if event.t <= t and blocks.kind_of(event) == kind)

    def _covering(self, t0: int, t1: int) -> range:
        stored = self.index[BlockKind.SPANS]
        first, stop = bisect_left(stored, t0, key=_written), bisect_left(stored, t1, key=_written) + 1
        # Other hosts' spans reach a hub late, and one flush may fill several blocks.
        ahead = range(stop, min(stop + 8, len(stored)))
        stop = max([stop, *(number + 1 for number in ahead if stored[number].first <= t1)])
        stop = min(stop, len(stored))
        return range(min(first, max(stop - 1, 0)), stop)

    def spans(self, t0: int, t1: int) -> Rows:
        """Every span that touches this window, and some beside it."""
        return self._spans_in(self._covering(t0, t1))

    def _spans_in(self, numbers: range) -> Rows:
        return timeline.joined(
            [*self._spans.ended(numbers), *(self._spans.block(last).in_flight for last in numbers[-1:])]
        )

    def spans_before(self, t: int, wanted: int) -> Rows:
        """About this many of the latest spans as they stood at `t`, however long ago they ended."""
        stored, parts = self.index[BlockKind.SPANS], [self.spans(t, t)]
        found = int(np.count_nonzero((parts[0][:, ev.STATUS] < ev.OPEN) & (parts[0][:, ev.END] <= t)))
        for number in reversed(range(self._covering(t, t).start)):
            if found >= wanted:
                break
            if stored[number].first < stored[number].last:  # else it holds open spans alone
                parts.append(self._spans.block(number).ended)
                found += len(parts[-1]) + 1
        return timeline.as_of(timeline.joined(parts), t)

    def spans_after(self, t: int) -> Iterator[Rows]:
        """The spans from that time on, a block or so at a time."""
        stored = self.index[BlockKind.SPANS]
        for number in range(self._covering(t, t).start, len(stored)):
            if stored[number].first < stored[number].last or number == len(stored) - 1:
                yield timeline.joined(self._spans.block(number))

    def has_detail(self, t0: int, t1: int) -> bool:
        trimmed = self.roster.trimmed
        return trimmed is None or t0 >= trimmed.t or any(a <= t0 and t1 <= b for a, b in trimmed.kept)

    def is_exact(self, t0: int, t1: int) -> bool:
        """Whether this window is drawn from its spans, not from summaries."""
        covering = self._covering(t0, t1)
        few = self._row_counts[covering.stop] - self._row_counts[covering.start] <= MOST_DETAIL_ROWS
        return (few or len(covering) <= 3) and len(covering) <= MOST_DETAIL_BLOCKS and self.has_detail(t0, t1)

    def mix(self, edges: Ints) -> Mix:
        if self.is_exact(int(edges[0]), int(edges[-1])):
            return self._exact_mix(edges, to_draw=True)
        return np.diff(self.spent(edges), axis=1).clip(0)

    def _exact_mix(self, edges: Ints, to_draw: bool = False) -> Mix:
        return timeline.mix(self.spans(int(edges[0]), int(edges[-1])), self.roster, edges, self.end, to_draw)

    def spent(self, times: Ints) -> Mix:
        """Time by lane, point and state, from the start of the run to each of these ascending times."""
        summaries = self.index[BlockKind.SUMMARY]
        spent = np.zeros((len(times), len(self.roster.layout.lanes), len(State))).transpose(1, 0, 2)
        chapters = [bisect_left(summaries, t, key=_written) for t in times.tolist()]
        for number in dict.fromkeys(chapters):
            here = slice(bisect_left(chapters, number), bisect_right(chapters, number))
            if number < len(summaries):
                spent[:, here] = self._spent_in(number, times[here])
                continue
            since = summaries[-1].last if summaries else self.begin
            spent[:, here] = self._exact_mix(np.append(since, np.maximum(times[here], since))).cumsum(axis=1)
            spent[:, here] += self._spent_in(number - 1, np.array([since]))
        return spent

    def spent_exactly(self, t: int) -> Mix:
        """Time by lane and state up to `t`. Unlike `spent`, it reads the last chapter's spans if they are there."""
        return self._remembering(self._spent_exactly, t)

    def _spent_exactly(self, t: int) -> Mix:
        summaries = self.index[BlockKind.SUMMARY]
        number = bisect_right(summaries, t, key=_written)
        since = summaries[number - 1].last if number else self.begin
        if t <= since or not self.has_detail(since, t):
            return self.spent(np.array([t]))[:, 0]
        return (self._spent_in(number - 1, np.array([since])) + self._exact_mix(np.array([since, t])))[:, 0]

    def _spent_in(self, number: int, times: Ints) -> Mix:
        summaries = self.index[BlockKind.SUMMARY]
        summary: Summary | None = None
        while number >= 0 and not (summary := self.summary(summaries[number])):
            number -= 1
        if summary is None:
            return np.zeros((len(self.roster.layout.lanes), len(times), len(State)))
        block = summaries[number]
        spent = summary.spent((times - block.first) / max(block.last - block.first, 1), self.roster)
        if times[0] < block.first and number:  # trimming left out the summaries in between
            earlier = summaries[number - 1].last
            before = self._spent_in(number - 1, np.array([max(earlier, summaries[number - 1].first)]))
            shares = ((times - earlier) / max(block.first - earlier, 1)).clip(0, 1)
            spent = before + (spent - before) * shares[:, None]
        return spent

    def stored_totals(self, t: int) -> tuple[Totals, int]:
        """The latest totals from before `t`, and when they were written."""
        stored = self.index[BlockKind.TOTALS]
        for number in reversed(range(bisect_right(stored, t, key=_written))):
            if found := self._load_struct(totals_decoder, stored[number]):
                return found, stored[number].last
        return Totals(), 0

    def _blocks_since(self, since: int, t: int) -> range:
        """Those that were written after `since`, up to those that cover `t`."""
        stored = self.index[BlockKind.SPANS]
        return self._covering(since + 1, max(t, since + 1)) if stored and stored[-1].last > since else range(0)

    def steps_since(self, since: int, t: int, whole_blocks: bool = True) -> Rows:
        """Those in the blocks that cover the stretch, or else only in those that were written within it."""
        stored = self.index[BlockKind.SPANS]
        numbers = self._blocks_since(since, t)
        if not whole_blocks:
            numbers = range(numbers.start, min(numbers.stop, bisect_right(stored, t, key=_written)))
        return timeline.joined([timeline.pick(rows, timeline.is_step(rows)) for rows in self._spans.ended(numbers)])

    def totals(self, t: int) -> Totals:
        totals, since = self.stored_totals(t)
        rows = timeline.as_of(self._spans_in(self._blocks_since(since, t)), t)
        number = bisect_right(self.index[BlockKind.SPANS], since, key=_written) - 1
        earlier = self._spans.block(number).ended if number >= 0 and len(rows) else NO_ROWS
        totals.add(rows, timeline.joined([timeline.pick(rows, rows[:, ev.STATUS] >= ev.OPEN), earlier]), self.roster, t)
        return totals

    def track_totals(self, t: int) -> dict[int, TrackTotals]:
        """The same as `totals(t).tracks`, and much quicker."""
        return self._remembering(self._track_totals, t)

    def _track_totals(self, t: int) -> dict[int, TrackTotals]:
        totals, since = self.stored_totals(t)
        rows = self._spans_in(self._blocks_since(since, t))
        if not len(rows):
            return totals.tracks
        status = rows[:, ev.STATUS]  # of a copy
        status[rows[:, ev.END] > t] = ev.OPEN
        totals.add_steps(rows)
        totals.count_collectives(rows, self.roster)
        return totals.tracks


class Outline(Recording):
    """A recording's notes and totals alone. That is quick to open, and has all the counts if the job finished."""

    _kinds = frozenset({BlockKind.NOTES, BlockKind.TOTALS})
