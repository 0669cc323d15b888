"""Have a traced process write its own Python stacks, where py-spy cannot read them."""

import os
import time
from collections.abc import Iterator

from tracetui.collector.processes import procfs
from tracetui.collector.processes.probe_connection import ProbeConnection
from tracetui.collector.processes.procfs import Scheduling
from tracetui_probes.protocol import END_OF_STACKS, WANT_STACKS

_PATIENCE_S = 1.5
_CHECK_S = 0.03
_WATCH_S = 0.3
_FEWEST_TRIES = 10
"""A thread that waits for the GIL wakes every 5 ms to ask for it."""
_MOST_CPU_S = 0.03
"""Of all other threads. Some poll, or wait for the GIL too."""


def own_dump(probe: ProbeConnection, dumps: int) -> str:
    """In faulthandler's format, or nothing. `dumps` is the file that the process writes it to."""
    os.ftruncate(dumps, 0)  # or it would grow until `ulimit -f` stopped it
    os.lseek(dumps, 0, os.SEEK_SET)
    probe.ask(WANT_STACKS)
    before, watched_from = procfs.scheduling(probe.pid), time.monotonic()
    for written in _follow(dumps):
        if END_OF_STACKS in written:
            return _text(written)
        if not written and time.monotonic() - watched_from >= _WATCH_S:
            # With no handler, as in a daemon that has reset all its signals, the signal would kill the job.
            if _is_gil_held(probe, before) and procfs.has_handler(probe.pid, probe.hello.stack_signal):
                return _by_signal(probe, dumps)
            before, watched_from = procfs.scheduling(probe.pid), time.monotonic()
    return ""


def _is_gil_held(probe: ProbeConnection, before: dict[int, Scheduling]) -> bool:
    """By a thread that sleeps, so that no frame changes. One that computes cannot be told from one that runs Python."""
    used = procfs.scheduling_between(before, procfs.scheduling(probe.pid))
    tries = used.pop(probe.standby_thread, Scheduling()).runs
    if tries < _FEWEST_TRIES or sum(thread.cpu_seconds for thread in used.values()) > _MOST_CPU_S:
        return False
    states = (procfs.thread_stat(probe.pid, thread) for thread in used)
    return not any(stat and stat.state == "R" for stat in states)


def _by_signal(probe: ProbeConnection, dumps: int) -> str:
    """The handler reads frames without the GIL. It writes no end mark, but its signal is blocked while it runs."""
    signalled = probe.pid, probe.standby_thread, probe.hello.stack_signal
    procfs.signal_thread(*signalled)
    for written in _follow(dumps):
        if written and not procfs.is_blocking(*signalled):
            return _text(_written(dumps))
    return ""


def _follow(dumps: int) -> Iterator[bytes]:
    """What the file holds, again and again, until it has long stopped growing."""
    size, grew_at = 0, time.monotonic()
    while time.monotonic() - grew_at < _PATIENCE_S:
        time.sleep(_CHECK_S)
        if len(written := _written(dumps)) > size:
            size, grew_at = len(written), time.monotonic()
        yield written


def _written(dumps: int) -> bytes:
    return os.pread(dumps, os.fstat(dumps).st_size, 0)


def _text(written: bytes) -> str:
    return written.partition(END_OF_STACKS)[0].decode(errors="replace")
