"""The caller's descriptors are the job's. We keep none of them open, and yet our lines reach its stderr."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from functools import partial

from tracetui.errors import tolerating
from tracetui.job.background import signals_blocked
from tracetui_probes import unpatched
from tracetui_probes.writing import write_all


@contextmanager
def closed_streams_reserved() -> Iterator[None]:
    """Or our next file would become a standard stream. A command that we start still finds them closed."""
    reserved = []
    while (descriptor := os.open(os.devnull, os.O_RDONLY)) <= 2:
        reserved.append(descriptor)
    os.close(descriptor)
    try:
        yield
    finally:
        for descriptor in reserved:
            os.close(descriptor)


def release_inherited() -> None:
    """All but stderr. What Python opens is not inheritable, which tells ours from the caller's."""
    null = os.open(os.devnull, os.O_RDWR)
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with suppress(OSError):  # the listing's own has gone
            if descriptor < 2:
                os.dup2(null, descriptor)
            elif descriptor > 2 and os.get_inheritable(descriptor):
                os.close(descriptor)
    os.close(null)


def stderr_name() -> str:
    """A path, or the like of `pipe:[1234]`."""
    try:
        return os.readlink("/proc/self/fd/2")
    except OSError:
        return ""


class StderrRelay:
    """A thread of the supervisor, or of the job under `install()`, that copies the collector's stderr to its own."""

    def __init__(self, pipe: int) -> None:
        self._running = unpatched.allocate_lock()
        self._running.acquire()
        with signals_blocked():
            unpatched.start_new_thread(self._copy, (pipe,))  # a script may join every thread that `threading` lists

    def _copy(self, pipe: int) -> None:
        with suppress(OSError):
            ours = os.fstat(pipe)
            # The job may close our descriptor, and get its number for a file of its own.
            while os.path.samestat(ours, os.fstat(pipe)) and (data := unpatched.read(pipe, 1 << 16)):
                with suppress(OSError):
                    if sys.__stderr__:  # else descriptor 2 is whatever the job opened next
                        write_all(2, data)
        self._running.release()

    def finish(self, patience: float) -> None:
        self._running.acquire(timeout=patience)


class CallerStderr:
    """The collector's way to the caller's stderr: the relay, and after that a descriptor opened for each write."""

    def __init__(self, name: str, pids: Callable[[], Iterable[int]], installed: bool) -> None:
        self._name = name
        # A job that hangs with the GIL held stops a relay inside it. A file needs one, to share the job's offset.
        self._relay_first = not (installed and name.startswith(("pipe:", "/dev/pts/")))
        self._pids = pids
        self._thread = ThreadPoolExecutor(1)

    def write(self, data: bytes) -> None:
        self._thread.submit(self._write, data, list(self._pids()))

    def close(self, patience: float) -> None:
        wait([self._thread.submit(lambda: None)], patience)

    def _write(self, data: bytes, pids: list[int]) -> None:
        ways = [partial(write_all, 2, data), partial(self._write_directly, data, pids)]
        for way in ways if self._relay_first else reversed(ways):
            with tolerating(OSError):
                way()
                return

    def _write_directly(self, data: bytes, pids: list[int]) -> None:
        descriptor = os.open(self._path(pids), os.O_WRONLY | os.O_APPEND | os.O_NOCTTY | os.O_NONBLOCK)
        try:
            write_all(descriptor, data)
        finally:
            os.close(descriptor)

    def _path(self, pids: list[int]) -> str:
        """A pipe or a terminal is the job's only while one of its processes has it."""
        for path in (f"/proc/{pid}/fd/2" for pid in pids):
            with suppress(OSError):
                if os.readlink(path) == self._name:
                    return path
        if not os.path.isfile(self._name):
            raise FileNotFoundError(self._name)
        return self._name
