"""Tell a signal that was sent to us alone from one that the job got too, so that it never gets one twice."""

from __future__ import annotations

import os
import re
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

_SENDER_LAG_S = 0.05
"""A scheduler signals a job's processes one by one."""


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
        os.close(self._lifeline)
        with suppress(OSError):
            if self.pid and not os.waitpid(self.pid, os.WNOHANG)[0]:
                os.kill(self.pid, signal.SIGKILL)
                os.waitpid(self.pid, 0)

    def got(self, number: int) -> bool:
        time.sleep(_SENDER_LAG_S)
        with suppress(OSError):
            match = re.search(r"ShdPnd:\s*(\w+)", Path(f"/proc/{self.pid}/status").read_text())
            if pending := int(match[1], 16) if match else 0:
                self._seen |= {n for n in range(1, signal.NSIG) if pending >> (n - 1) & 1}
                self.dismiss()
                self._start()
        seen = number in self._seen
        self._seen.discard(number)
        return seen
