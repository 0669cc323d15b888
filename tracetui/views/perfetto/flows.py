"""Join each collective's members with arrows, in the order that they arrived."""

import numpy as np
from numpy.typing import NDArray

from tracetui.model.timeline import Ints
from tracetui.views.perfetto.lines import digits, lines

_KEY, _SIZE, _BEGIN, _PID, _TID = range(5)
_MOST_WAITING = 20_000


class Flows:
    """The members of collectives that wait for their other members' spans."""

    def __init__(self) -> None:
        self._waiting: Ints = np.empty((5, 0), np.int64)
        self._count = 0

    def add(self, keys: Ints, sizes: Ints, begins: Ints, pids: Ints, tids: Ints) -> list[memoryview]:
        """The arrows of the collectives that are now complete."""
        earlier = self._waiting.shape[1]
        members = np.concatenate([self._waiting, [keys, sizes, begins, pids, tids]], axis=1)
        _, collective, present = np.unique(members[_KEY], return_inverse=True, return_counts=True)
        is_due = np.bincount(collective, present[collective] >= members[_SIZE]) > 0
        if earlier > _MOST_WAITING:  # the other members of those that got no new one are not observed
            is_due |= np.bincount(collective[earlier:], minlength=len(present)) == 0
        self._waiting = members.compress(~is_due[collective], axis=1)
        return self._arrows(members.compress((is_due & (present > 1))[collective], axis=1))

    def are_waiting(self, keys: Ints) -> NDArray[np.bool_]:
        return np.isin(keys, np.unique(self._waiting[_KEY]))

    def close(self) -> list[memoryview]:
        _, collective, present = np.unique(self._waiting[_KEY], return_inverse=True, return_counts=True)
        return self._arrows(self._waiting[:, present[collective] > 1])

    def _arrows(self, members: Ints) -> list[memoryview]:
        if not members.size:
            return []
        keys, _, begins, pids, tids = members.take(np.lexsort((members[_BEGIN], members[_KEY])), axis=1)
        is_first = np.append(True, keys[1:] != keys[:-1])
        is_last = np.append(is_first[1:], True)
        ids = self._count + is_first.cumsum()
        self._count = int(ids[-1])
        return [
            lines(
                b'{"ph":' + phase + b',"name":"arrival","cat":"flow","id":',
                digits(ids[chosen]),
                b',"pid":',
                digits(pids[chosen]),
                b',"tid":',
                digits(tids[chosen]),
                b',"ts":',
                digits(begins[chosen]),
                b"},\n",
            )
            for phase, chosen in ((b'"s"', is_first), (b'"t"', ~is_first & ~is_last), (b'"f","bp":"e"', is_last))
        ]
