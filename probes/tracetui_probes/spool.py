"""A process's spool: shared memory of a fixed size that takes the probes' lines and TensorFlow's native log.

Both write to it through a C stream, with `fmemopen`'s own code. That is a copy under the stream's lock: it needs no
GIL, system call or descriptor, it never waits for a reader, and what is written outlives the writer.
"""

from __future__ import annotations

import ctypes
import mmap
import os
import resource
from contextlib import ExitStack

from tracetui_probes import unpatched
from tracetui_probes.libc import libc, map_memory, memory_file

SIZE = 64 << 20
MOST_FILES = 33
"""`ulimit -f` also caps a file in memory, so the spool is made of several. The first holds the header."""
_CHUNK = 1 << 20
_MAPPINGS = 4
"""How often a ring is mapped, end to end. A writer can go round that often before anyone moves it back."""
_KEPT_AFTER_GAP = 4 << 20
_UNBUFFERED = 2
_FILE_BYTES = 224
"""Of glibc's FILE. In a stream with a cookie, the cookie and its functions follow."""


class _Cookie(ctypes.Structure):
    """glibc's state for an `fmemopen` stream. It writes at `buffer + position`, up to `size`."""

    _fields_ = [(name, ctypes.c_uint64) for name in ("buffer", "flags", "size", "position", "most_written")]


class _Functions(ctypes.Structure):
    _fields_ = [(name, ctypes.c_void_p) for name in ("read", "write", "seek", "close")]


class _CookieFile(ctypes.Structure):
    _fields_ = [("file", ctypes.c_char * _FILE_BYTES), ("cookie", ctypes.c_void_p), ("functions", _Functions)]


class Header(ctypes.Structure):
    """The spool's first page. Only the job's process writes to it."""

    _fields_ = [
        ("lines", _Cookie),
        ("declarations", _Cookie),
        ("overflows", ctypes.c_uint64),  # how often the lines' writer has run out of mappings
        ("standby_thread", ctypes.c_int),  # its id in the kernel, or 0 while there is none
        ("spare_heap", ctypes.c_uint64),  # bytes that are freed, and that glibc keeps
        ("relayed", ctypes.c_uint64),  # the user has been given the messages before this position
        ("destination", ctypes.c_int),  # the descriptor that they go to
        ("stderr_changes", ctypes.c_uint64),  # how often os.dup2 has made that another file
        ("filter", ctypes.c_char * 2048),  # which messages those are
    ]


libc.fmemopen.restype = libc.fopencookie.restype = ctypes.POINTER(_CookieFile)


def _fmemopens_writer() -> int:
    """Also checks that this C library lays its streams out as glibc does."""
    if hasattr(libc, "gnu_get_libc_version") and ctypes.sizeof(ctypes.c_void_p) == 8:
        buffer = ctypes.create_string_buffer(16)
        address = ctypes.addressof(buffer)
        with ExitStack() as stack:
            known = libc.fopencookie(buffer, b"w", _Functions())
            stack.callback(libc.fclose, known)
            sample = libc.fmemopen(buffer, ctypes.c_size_t(len(buffer)), b"w")
            stack.callback(libc.fclose, sample)
            libc.fputs(b"abc", sample)
            libc.fflush(sample)
            if known.contents.cookie == address:
                cookie = _Cookie.from_address(sample.contents.cookie)
                if (cookie.buffer, cookie.size, cookie.position) == (address, len(buffer), 3):
                    return int(sample.contents.functions.write)
    raise OSError("tracing needs a 64-bit glibc, and this C library's streams are of another kind")


class Stream:
    """A `FILE*` that writes to a ring. It is never closed, as TensorFlow may log until the process is gone."""

    def __init__(self) -> None:
        writer = _fmemopens_writer()
        self._file = libc.fopencookie(None, b"w", _Functions()).contents
        self._file.functions.write = writer
        self.pointer = ctypes.c_void_p(ctypes.addressof(self._file))
        libc.setvbuf(self.pointer, None, _UNBUFFERED, 0)
        self.detach()

    def attach(self, ring: Ring) -> None:
        ring.advance()
        self._file.cookie = ctypes.addressof(ring.cookie)

    def detach(self) -> None:
        """It then has no room, and drops what it is given."""
        self._file.cookie = ctypes.addressof(_NO_ROOM)


_NO_ROOM = _Cookie()


def create_files(cleanup: ExitStack) -> list[int]:
    """Of a new spool. Once they are mapped and sent, `cleanup` may close them."""
    size, limit = SIZE // 4, resource.getrlimit(resource.RLIMIT_FSIZE)[0]
    if limit != resource.RLIM_INFINITY:
        size = min(size, limit - limit % mmap.PAGESIZE)
    if not size:
        raise OSError(f"`ulimit -f` allows no file of even {mmap.PAGESIZE} bytes")
    files = []
    for length in [mmap.PAGESIZE] + [size] * min(SIZE // size, MOST_FILES - 1):
        files.append(memory_file("tracetui-spool"))
        cleanup.callback(unpatched.close, files[-1])
        os.ftruncate(files[-1], length)
    return files


class Ring:
    """Lines, of which the newest overwrite the oldest. A position counts every byte ever written."""

    def __init__(self, cookie: _Cookie, address: int, size: int) -> None:
        self.cookie = cookie
        self.capacity = size - size // 8
        """The rest is for a line that is being written."""
        self._address = address
        self._size = size

    @property
    def end(self) -> int:
        return int(self.cookie.position)

    @property
    def is_full(self) -> bool:
        return bool(0 < self.cookie.size <= self.cookie.position + 1)

    def advance(self) -> None:
        """Move the writer back to the first mapping. The memory is the same, so no lock is needed. One thread only."""
        passed = self.end // self._size * self._size  # read once, as the writers move it
        self.cookie.buffer = self._address - passed
        self.cookie.size = passed + _MAPPINGS * self._size

    def read(self, start: int) -> bytes | None:
        """The next whole lines. None if they have been overwritten."""
        waiting = self.end - start
        if not 0 <= waiting <= self.capacity:
            return None
        address = self._address + start % self._size
        data = ctypes.string_at(address, min(waiting, _CHUNK))
        if b"\n" not in data:
            data = ctypes.string_at(address, waiting)
        return data[: data.rfind(b"\n") + 1] if self.end - start <= self.capacity else None

    def free(self, start: int, end: int) -> None:
        """Give back the pages of lines that have been read, where the kernel allows. They are far behind the writer."""
        start = max(start, self.end - self._size // 2)
        start, end = start - start % mmap.PAGESIZE, end - end % mmap.PAGESIZE
        if start < end:
            address = ctypes.c_void_p(self._address + start % self._size)
            libc.madvise(address, ctypes.c_size_t(end - start), mmap.MADV_REMOVE)

    def recent_line(self, most: int = _KEPT_AFTER_GAP) -> int:
        """Where to go on after a gap: the start of a line among the last bytes."""
        start = max(self.end - min(most, self.capacity * 3 // 4), 0)
        return start and start + (self.read(start) or b"").find(b"\n") + 1


class Spool:
    """The files, mapped. Declarations have a second ring too, so that they outlast a gap in the first."""

    def __init__(self, files: list[int]) -> None:
        # Not mmap objects, which Python would unmap at exit while TensorFlow's threads still log.
        self._mapped: list[tuple[int, int]] = []
        header, *rest = files
        self.header = Header.from_address(self._map([header], 1)[0])
        quarter = len(rest) // 4
        self.declarations = Ring(self.header.declarations, *self._map(rest[:quarter], _MAPPINGS))
        self.lines = Ring(self.header.lines, *self._map(rest[quarter:], _MAPPINGS))

    def _map(self, files: list[int], times: int) -> tuple[int, int]:
        size = os.fstat(files[0]).st_size
        length = size * len(files) * times
        address = map_memory(None, length, 0)
        self._mapped.append((address, length))
        for index, file in enumerate(files * times):
            map_memory(address + index * size, size, mmap.PROT_READ | mmap.PROT_WRITE, file)
        return address, size * len(files)

    def advance(self) -> None:
        self.header.overflows += self.lines.is_full
        self.lines.advance()
        self.declarations.advance()

    def close(self) -> None:
        while self._mapped:
            libc.munmap(*self._mapped.pop())
