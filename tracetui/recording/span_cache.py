"""Keep the spans that were read lately, since one frame of the UI needs much the same as the last."""

from collections.abc import Callable
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

from tracetui.events import types as ev
from tracetui.model import timeline
from tracetui.recording.blocks import NO_ROWS, Block, Rows

_CACHED_ROWS = 1 << 18
_MANY_BLOCKS = 32
_MOST_JOINED_ROWS = 1 << 16


class SpanBlock(NamedTuple):
    ended: Rows
    in_flight: Rows


class SpanCache:
    """Blocks of spans, by their number in `stored`, which may grow. What it returns must not be changed."""

    def __init__(self, stored: list[Block], read: Callable[[Block], Rows]) -> None:
        self._stored, self._read = stored, read
        self._caches: dict[int, Callable[[Block], SpanBlock]] = {}
        # A live chapter has hundreds of small blocks, and joining them anew would take most of a frame.
        self._joined, self._first, self._offsets = NO_ROWS, 0, [0]

    def block(self, number: int) -> SpanBlock:
        """Blocks differ a thousandfold in size, so each power of two has a cache of its own."""
        block = self._stored[number]
        size = max(block.items, 64).bit_length()
        if size not in self._caches:
            self._caches[size] = lru_cache(max(_CACHED_ROWS >> size, 4))(self._split)
        return self._caches[size](block)

    def _split(self, block: Block) -> SpanBlock:
        rows = self._read(block)
        ended = rows[:, ev.STATUS] < ev.OPEN
        return SpanBlock(timeline.pick(rows, ended), timeline.pick(rows, ~ended))

    def ended(self, numbers: range) -> list[Rows]:
        """The spans that ended in these blocks, in a few parts."""
        if len(numbers) < _MANY_BLOCKS:
            return [self.block(number).ended for number in numbers]
        held = range(self._first, self._first + len(self._offsets) - 1)
        if numbers.start not in held or len(self._joined) > _MOST_JOINED_ROWS:
            self._joined, self._first, self._offsets = NO_ROWS, numbers.start, [0]
            held = range(numbers.start, numbers.start)
        if more := [self.block(number).ended for number in range(held.stop, numbers.stop)]:
            self._joined = timeline.joined([self._joined, *more])
            self._offsets[-1:] = accumulate(map(len, more), initial=self._offsets[-1])
        return [self._joined[self._offsets[numbers.start - self._first] : self._offsets[numbers.stop - self._first]]]
