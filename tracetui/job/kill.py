"""End a job's processes, and leave none behind."""

from __future__ import annotations

import signal
import time
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress

import psutil

_UNKILLABLE_AFTER_S = 5.0


def descendants(pid: int, spared: Collection[int] = ()) -> set[psutil.Process]:
    """Those below this process, but for the spared ones and theirs."""
    try:
        found = set(psutil.Process(pid).children(recursive=True))
    except psutil.Error:
        return set()
    for process in [process for process in found if process.pid in spared]:
        found -= {process, *descendants(process.pid)}
    return found


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and (process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1)
    except psutil.Error:
        return False


def end_processes(find: Callable[[], Iterable[psutil.Process]], grace: float) -> list[int]:
    """SIGTERM, then SIGKILL, which is all that a process in a collective heeds. Returns those that survive."""
    began, known = time.monotonic(), set[psutil.Process]()
    while True:
        waited, new = time.monotonic() - began, set(find()) - known
        known = set(filter(is_alive, known | new))
        if not known or waited > grace + _UNKILLABLE_AFTER_S:
            return [process.pid for process in known]
        for process in known if waited >= grace else known & new:
            with suppress(psutil.Error):
                process.send_signal(signal.SIGKILL if waited >= grace else signal.SIGTERM)
        time.sleep(0.05)
