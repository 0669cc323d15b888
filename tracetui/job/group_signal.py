"""Tell a signal that was sent to us alone from one that the job got too, so that it never gets one twice."""

import os
import re
import signal
import socket
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

ENDING_SIGNALS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT}
_FATAL_WITHOUT_A_CORE = {signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM}
_ANSWER_S = 3.0


class GroupSignalDetector:
    """An idle process beside the job. It blocks our signals, so those that it was sent stay pending.

    gVisor does not show what is pending. There it dies of the common ones, which says as much.
    """

    def __init__(self, announce: Callable[[int], None]) -> None:
        self.pid = 0
        self._announce = announce
        self._seen: set[int] = set()
        self._fatal = set() if "ShdPnd" in _status(os.getpid()) else _FATAL_WITHOUT_A_CORE
        self._start()

    def _start(self) -> None:
        theirs, self._lifeline = socket.socketpair()  # it ends when we do
        self._lifeline.settimeout(_ANSWER_S)
        echoing = [(os.POSIX_SPAWN_DUP2, theirs.fileno(), descriptor) for descriptor in (0, 1)]
        with theirs, suppress(OSError):
            self.pid = os.posix_spawnp(
                "cat",
                ["cat"],
                {},
                file_actions=[*echoing, (os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_WRONLY, 0)],
                setsigmask=signal.valid_signals() - self._fatal,
                setsigdef=self._fatal,
            )
            self._announce(self.pid)

    def dismiss(self) -> None:
        _end(self.pid, self._lifeline)

    def reaped(self, code: int) -> None:
        self.pid = 0
        if -code in self._fatal:
            self._seen.add(-code)
            self._lifeline.close()
            self._start()

    def take(self) -> set[int]:
        """The signals that the whole group has been sent since the last call."""
        if self._fatal and self.pid and self._is_dying():
            self.reaped(os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1]))
        seen = self._seen
        if _pending(self.pid):
            old = self.pid, self._lifeline
            self._start()  # first, so that no signal falls between the two
            seen |= _pending(old[0])
            _end(*old)
        self._seen = seen & signal.sigpending()  # our own copy has yet to be received
        return seen

    def _is_dying(self) -> bool:
        """On a busy host it dies long after it was signalled, but it echoes nothing in between."""
        try:
            self._lifeline.send(b".", socket.MSG_NOSIGNAL)
            return not self._lifeline.recv(1)
        except OSError as error:
            return isinstance(error, ConnectionError)


def _status(pid: int) -> str:
    try:
        return Path(f"/proc/{pid}/status").read_text(errors="replace")
    except OSError:
        return ""


def _pending(pid: int) -> set[int]:
    match = re.search(r"ShdPnd:\s*(\w+)", _status(pid))
    return {number for number in range(1, signal.NSIG) if match and int(match[1], 16) >> (number - 1) & 1}


def _end(pid: int, lifeline: socket.socket) -> None:
    lifeline.close()
    with suppress(OSError):
        if pid and not os.waitpid(pid, os.WNOHANG)[0]:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
