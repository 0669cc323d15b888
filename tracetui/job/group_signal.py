"""Tell a signal that was sent to us alone from one that the job got too, so that it never gets one twice."""

from __future__ import annotations

import os
import re
import signal
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path


class GroupSignalDetector:
    """An idle process beside the job. It blocks our signals, so those that it was sent stay pending."""

    def __init__(self, announce: Callable[[int], None]) -> None:
        self.pid = 0
        self._announce = announce
        self._lifeline = -1
        self._seen: set[int] = set()
        self._start()

    def _start(self) -> None:
        stdin, self._lifeline = os.pipe()  # it ends when we do
        silent = [(os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_WRONLY, 0) for fd in (1, 2)]
        with suppress(OSError):
            self.pid = os.posix_spawnp("cat", ["cat"], {}, file_actions=[(os.POSIX_SPAWN_DUP2, stdin, 0), *silent])
            self._announce(self.pid)
        os.close(stdin)

    def dismiss(self) -> None:
        _end(self.pid, self._lifeline)

    def take(self) -> set[int]:
        """The signals that the whole group has been sent since the last call."""
        seen = self._seen
        if _pending(self.pid):
            old = self.pid, self._lifeline
            self._start()  # first, so that no signal falls between the two
            seen |= _pending(old[0])
            _end(*old)
        self._seen = seen & signal.sigpending()  # our own copy has yet to be received
        return seen


def _pending(pid: int) -> set[int]:
    with suppress(OSError):
        if match := re.search(r"ShdPnd:\s*(\w+)", Path(f"/proc/{pid}/status").read_text()):
            return {number for number in range(1, signal.NSIG) if int(match[1], 16) >> (number - 1) & 1}
    return set()


def _end(pid: int, lifeline: int) -> None:
    os.close(lifeline)
    with suppress(OSError):
        if pid and not os.waitpid(pid, os.WNOHANG)[0]:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
