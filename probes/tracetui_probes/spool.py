"""A process's spool: an in-memory file that takes the probes' lines and TensorFlow's native log.

Appending never blocks, and what is written outlives the writer. The collector reads it and frees the
pages behind it. If the collector stops reading, the probe does.
"""

from __future__ import annotations

import ctypes
import fcntl
import mmap
import os

_HEADER = mmap.PAGESIZE
_PUNCH_HOLE_KEEP_SIZE = 3
_CHUNK = 1 << 20
# Each counter has one writer, so the two readers need no lock, which a stopped process could hold.
COLLECTOR, PROBE, LOST = range(3)

libc = ctypes.CDLL(None, use_errno=True)


def memory_file(name: str) -> int:
    descriptor: int = libc.memfd_create(name.encode(), 1)  # MFD_CLOEXEC
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), "cannot create an in-memory file")
    return out_of_the_way(descriptor)


def out_of_the_way(descriptor: int) -> int:
    """Move it to a high number. A daemon closes every descriptor, and its own files then get the low ones."""
    try:
        floor = min(os.sysconf("SC_OPEN_MAX"), 1024) * 7 // 8
        moved = fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, floor)
    except OSError:
        return descriptor
    os.close(descriptor)
    return moved


class Spool:
    """A page of counters, and then the lines."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self.counters = memoryview(mmap.mmap(descriptor, _HEADER)).cast("q")
        self._unfinished = b""

    @classmethod
    def create(cls) -> Spool:
        descriptor = memory_file("tracetui-spool")
        os.ftruncate(descriptor, _HEADER)
        fcntl.fcntl(descriptor, fcntl.F_SETFL, os.O_APPEND)
        return cls(descriptor)

    @property
    def position(self) -> int:
        return max(self.counters[COLLECTOR], self.counters[PROBE], _HEADER)

    @property
    def backlog(self) -> int:
        return os.fstat(self.descriptor).st_size - self.position

    def take(self, reader: int) -> bytes:
        """Consume whole lines. Text with no newline, such as a prompt, is given on the second try."""
        position = self.position
        data = os.pread(self.descriptor, _CHUNK, position)
        if not data:
            return data
        end = data.rfind(b"\n") + 1
        if not end and data != self._unfinished:
            self._unfinished = data
            return b""
        end = end or len(data)
        self.counters[reader] = position + end
        first, last = position // _HEADER, (position + end) // _HEADER
        if last > first:
            span = ctypes.c_int64(first * _HEADER), ctypes.c_int64((last - first) * _HEADER)
            libc.fallocate(self.descriptor, _PUNCH_HOLE_KEEP_SIZE, *span)
        return data[:end]
