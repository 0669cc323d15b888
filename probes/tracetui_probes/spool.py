"""A process's spool: shared memory of a fixed size that takes the probes' lines and TensorFlow's native log.

Writing is a copy, so it never blocks or fails, and what is written outlives the writer. native/spool.c writes, and the
collector reads.
"""

from __future__ import annotations

import ctypes
import fcntl
import mmap
import os
import resource

from tracetui_probes.native import MACHINE, libc, library

SIZE = 32 << 20
MOST_FILES = 16
"""`ulimit -f` also caps a file in memory, so under it the spool is made of several."""
_CHUNK = 1 << 20
_KEPT_AFTER_GAP = 4 << 20
_MEMFD_CREATE = {"x86_64": 319, "aarch64": 279}[MACHINE]  # glibc has a function for it only from 2.27 on
_MFD_CLOEXEC = 1
_MAP_FIXED = 0x10

libc.mmap.restype = ctypes.c_ssize_t
libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long]
libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]


def memory_file(name: str) -> int:
    descriptor: int = libc.syscall(ctypes.c_long(_MEMFD_CREATE), name.encode(), ctypes.c_long(_MFD_CLOEXEC))
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), "cannot create an in-memory file")
    return out_of_the_way(descriptor)


def out_of_the_way(descriptor: int) -> int:
    """Move it to a high number. A daemon closes every descriptor, and its own files then get the low ones."""
    high = min(os.sysconf("SC_OPEN_MAX"), 1024) * 7 // 8
    try:
        try:
            return fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, high)
        except OSError:
            return fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, 3)  # never in a closed standard stream's place
    finally:
        os.close(descriptor)


def file_sizes() -> list[int]:
    """Of the files for a new spool."""
    limit = resource.getrlimit(resource.RLIMIT_FSIZE)[0]
    if limit == resource.RLIM_INFINITY or limit >= SIZE:
        return [SIZE]
    size = limit - limit % mmap.PAGESIZE
    if not size:
        raise OSError(f"`ulimit -f` allows no file of even {mmap.PAGESIZE} bytes")
    return [size] * min(SIZE // size, MOST_FILES)


def _map(address: int | None, size: int, flags: int, descriptor: int) -> int:
    mapped: int = libc.mmap(address, size, mmap.PROT_READ | mmap.PROT_WRITE, flags, descriptor, 0)
    if mapped == -1:
        raise OSError(ctypes.get_errno(), "cannot map the spool")
    return mapped


class _Header(ctypes.Structure):
    """As in native/spool.c."""

    _fields_ = [(name, ctypes.c_uint64) for name in ("begun", "written", "lines", "too_long", "capacity")]


class Ring:
    """Lines, of which the newest overwrite the oldest. A position counts every byte ever written."""

    def __init__(self, address: int, size: int) -> None:
        self.address = ctypes.c_void_p(address)
        self.header = _Header.from_address(address)
        self.capacity = self.header.capacity = size - ctypes.sizeof(_Header)
        self._bytes = address + ctypes.sizeof(_Header)

    def read(self, start: int, end: int) -> bytes | None:
        """None if that has been overwritten."""
        if not 0 <= end - start <= self.capacity:
            return None
        offset = start % self.capacity
        first = min(end - start, self.capacity - offset)
        library.tracetui_fence()
        data = ctypes.string_at(self._bytes + offset, first) + ctypes.string_at(self._bytes, end - start - first)
        library.tracetui_fence()
        return data if self.header.begun - start <= self.capacity else None

    def newest(self, most: int, end: int) -> bytes:
        """The whole lines among the last bytes before `end`."""
        start = max(end - most, 0)
        data = self.read(start, end) or b""
        return data[data.find(b"\n") + 1 :] if start else data


class Spool:
    """The files, mapped end to end. Declarations have a second ring too, so that they outlast a gap in the first."""

    def __init__(self, files: list[int]) -> None:
        sizes = [os.fstat(file).st_size for file in files]
        self._size = sum(sizes)
        # Not an mmap object, which Python would unmap at exit while TensorFlow's threads still log.
        self._address = _map(None, self._size, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1)
        for index, file in enumerate(files):
            _map(self._address + sum(sizes[:index]), sizes[index], mmap.MAP_SHARED | _MAP_FIXED, file)
        quarter = self._size // 4
        self.declarations = Ring(self._address, quarter)
        self.lines = Ring(self._address + quarter, self._size - quarter)

    def close(self) -> None:
        libc.munmap(self._address, self._size)


class SpoolReader:
    """The collector's place in a spool, and its count of the lines that it missed."""

    def __init__(self, spool: Spool) -> None:
        self.spool = spool
        self._position = self._lines_passed = self._overwritten = 0

    @property
    def lost(self) -> int:
        return self._overwritten + int(self.spool.lines.header.too_long)

    def take(self) -> bytes | None:
        """The next whole lines. None if they have been overwritten: call `skip`."""
        ring = self.spool.lines
        written = ring.header.written
        data = ring.read(self._position, min(written, self._position + _CHUNK))
        if data and b"\n" not in data:
            data = ring.read(self._position, written)
        if data is None:
            return None
        data = data[: data.rfind(b"\n") + 1]
        self._position += len(data)
        self._lines_passed += data.count(b"\n")
        return data

    def skip(self) -> bytes:
        """Go to the end. Returns every declaration, and then the newest lines, which say where the job is now."""
        ring, declarations = self.spool.lines, self.spool.declarations
        self._position, lines = ring.header.written, ring.header.lines
        data = ring.newest(min(ring.capacity // 2, _KEPT_AFTER_GAP), self._position)
        self._overwritten += max(lines - self._lines_passed - data.count(b"\n"), 1)
        self._lines_passed = lines
        return declarations.newest(declarations.capacity * 3 // 4, declarations.header.written) + data
