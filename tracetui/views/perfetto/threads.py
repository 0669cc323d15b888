"""Give each span a thread of the trace. Perfetto drops slices that overlap on one thread without nesting."""

from bisect import bisect_right, insort
from collections import defaultdict, deque
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracetui.model.timeline import Ints

_LANE_SHIFT = 46
"""Lanes are laid end to end on one axis, two years apart, so that one pass serves them all."""
_BATCHES_KEPT = 16


class _Placed(NamedTuple):
    """One batch's slices on first threads, on the axis, in the order that they ended."""

    ends: Ints
    earliest_begins: Ints
    """Of this slice and those after it."""

    def covers(self, points: Ints) -> NDArray[np.bool_]:
        return self.earliest_begins[np.searchsorted(self.ends, points, "right")] < points


class Threads:
    """Each lane's threads. The first holds what nests; the further ones hold the rest, side by side."""

    def __init__(self, lanes: int) -> None:
        self._last_ends = np.zeros(lanes, np.int64)
        self._forgotten_until = np.zeros(lanes, np.int64)
        self._placed: deque[_Placed] = deque()
        self._further: dict[int, list[tuple[int, int]]] = defaultdict(list)
        """By lane: when each further thread falls free, and its number, in that order."""

    def place(self, lanes: Ints, begins: Ints, ends: Ints, may_enclose: NDArray[np.bool_]) -> Ints:
        """Each span's thread within its lane, counting from 0. Batches come roughly in the order that they ended."""
        begins, ends = begins + (lanes << _LANE_SHIFT), ends + (lanes << _LANE_SHIFT)
        order = np.lexsort((may_enclose - 2 * begins, ends))
        lanes, begins, ends, may_enclose = lanes[order], begins[order], ends[order], may_enclose[order]
        nests = _nests(begins, ends, may_enclose) & self._nests_with_earlier(lanes, begins, ends, may_enclose)
        self._remember(lanes[nests], begins[nests], ends[nests])
        threads = np.zeros(len(order), np.int64)
        rest = (column[~nests].tolist() for column in (lanes, begins, ends))
        threads[order[~nests]] = list(map(self._further_thread, *rest))
        return threads

    def _nests_with_earlier(
        self, lanes: Ints, begins: Ints, ends: Ints, may_enclose: NDArray[np.bool_]
    ) -> NDArray[np.bool_]:
        last_ends = self._last_ends[lanes]
        nests = begins >= last_ends
        enclosing = ~nests & may_enclose & (ends >= last_ends) & (begins >= self._forgotten_until[lanes])
        points = begins[enclosing]
        nests[enclosing] = ~np.any([placed.covers(points) for placed in self._placed], axis=0)
        return nests

    def _remember(self, lanes: Ints, begins: Ints, ends: Ints) -> None:
        np.maximum.at(self._last_ends, lanes, ends)
        earliest_begins = np.minimum.accumulate(np.append(begins, np.iinfo(np.int64).max)[::-1])[::-1]
        self._placed.append(_Placed(ends, earliest_begins))
        if len(self._placed) > _BATCHES_KEPT:
            old_ends = self._placed.popleft().ends
            np.maximum.at(self._forgotten_until, (old_ends >> _LANE_SHIFT).clip(0, len(self._last_ends) - 1), old_ends)

    def _further_thread(self, lane: int, begin: int, end: int) -> int:
        """Of those that are free, the one that fell free last, which keeps their number lowest."""
        threads = self._further[lane]
        free = bisect_right(threads, (begin, len(threads)))
        number = threads.pop(free - 1)[1] if free else len(threads) + 1
        insort(threads, (end, number))
        return number


def _nests(begins: Ints, ends: Ints, may_enclose: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Whether each span is clear of those that ended before it, or holds whole those that it meets."""
    own = np.arange(len(ends))
    first_met = np.searchsorted(ends, begins, "right")
    nests = first_met >= own
    enclosing = np.flatnonzero(~nests & may_enclose)
    if len(enclosing):
        met = np.column_stack([first_met[enclosing], enclosing]).ravel()
        nests[enclosing] = np.minimum.reduceat(begins, met)[::2] >= begins[enclosing]
    return nests
