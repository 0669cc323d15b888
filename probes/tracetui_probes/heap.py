"""Ask glibc how much freed memory it keeps. That tells a fragmented heap from a leak."""

from __future__ import annotations

import ctypes
import time

from tracetui_probes.libc import libc

_SHORTEST_PERIOD_S = 1.0
_SHARE_OF_TIME = 1 / 5000
"""glibc locks each arena while it counts its free blocks, so a heap with many is asked more rarely."""
_FIELDS = "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost"


class _Counts(ctypes.Structure):
    _fields_ = [(name, ctypes.c_size_t) for name in _FIELDS.split()]


class Heap:
    """This process's."""

    def __init__(self) -> None:
        self._count = getattr(libc, "mallinfo2", None)  # from glibc 2.33 on
        if self._count:
            self._count.restype = _Counts
        self._due = self._cost = 0.0
        self._spare = 0

    def spare_bytes(self) -> int:
        """The latest reading. It stays near 0 under another allocator."""
        if self._count and time.monotonic() >= self._due:
            began = time.thread_time()
            self._spare = self._count().fordblks
            earlier, self._cost = self._cost, time.thread_time() - began
            # One slow reading may be the host's doing, and a figure that stands still makes fragments look like a leak.
            self._due = time.monotonic() + max(min(earlier, self._cost) / _SHARE_OF_TIME, _SHORTEST_PERIOD_S)
        return self._spare


heap = Heap()
