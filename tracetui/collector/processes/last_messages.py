"""Print the messages that a process logged just before it died, and had no time to relay."""

import os
import select
import stat
import threading
from contextlib import ExitStack, suppress
from functools import partial

from tracetui.errors import tolerating
from tracetui_probes.messages import MessageFilter
from tracetui_probes.protocol import NEW_STDERR
from tracetui_probes.spool import Spool
from tracetui_probes.writing import write_all

_PATIENCE_S = 0.2
_writers: list[threading.Thread] = []


class LastMessages:
    """Knows a process's stderr by an O_PATH descriptor, which names a file and does not keep a pipe open."""

    def __init__(self, pid: int, spool: Spool, caller_stderr: str) -> None:
        self._caller_stderr = caller_stderr
        self._pid = pid
        self._spool = spool
        self._path: int | None = None
        self._changes = 0
        """How many of the process's changes of stderr came before that path."""

    def follow_stderr(self) -> None:
        """For a change that the probes did not see, as native code may make."""
        changes = self._spool.header.stderr_changes
        with suppress(OSError):
            self._keep(os.open(f"/proc/{self._pid}/fd/{self._spool.header.destination or 2}", os.O_PATH), changes)

    def take_stderr(self, message: bytes, path: int) -> None:
        """From a `NEW_STDERR` message, which may have waited while `follow_stderr` saw a later file."""
        changes = message.removeprefix(NEW_STDERR)
        if changes.isdigit() and int(changes) > self._changes:
            self._keep(path, int(changes))
        else:
            os.close(path)

    def _keep(self, path: int | None, changes: int) -> None:
        if self._path is not None:
            os.close(self._path)
        self._path, self._changes = path, changes

    def print(self) -> None:
        if self._changes < (changes := self._spool.header.stderr_changes):
            self._keep(None, changes)  # word of the last did not fit in the socket, and nobody may read the old file
        text = b""
        with tolerating(ValueError, TypeError):
            text = self._unrelayed()
        if text:
            writer = threading.Thread(target=self._write, args=(text,), daemon=True)
            _writers[:] = [*filter(threading.Thread.is_alive, _writers), writer]
            writer.start()
            writer.join(_PATIENCE_S)  # so that they come before our verdict
        elif self._path is not None:
            os.close(self._path)

    def _unrelayed(self) -> bytes:
        header, ring = self._spool.header, self._spool.lines
        if not header.filter:
            return b""
        messages, shown, goal = MessageFilter.decode(header.filter), [], ring.end
        position = header.relayed if goal - header.relayed <= ring.capacity else ring.recent_line(ring.capacity)
        while position < goal and (lines := ring.read(position)):
            position += len(lines)
            shown.append(messages.shown(lines))
        return b"".join(shown)

    def _write(self, text: bytes) -> None:
        """Our own stderr leads to the caller's, and serves where the process's cannot be opened again."""
        ways = [partial(write_all, 2)]
        with ExitStack() as stack:
            if self._path is not None:
                stack.callback(os.close, self._path)
                path = f"/proc/self/fd/{self._path}"
                ways.insert(0, partial(_append, path))
                if os.readlink(path) == self._caller_stderr and os.path.isfile(path):
                    ways.reverse()  # or the caller's next write, at its own offset, would overwrite ours
            for way in ways:
                with tolerating(OSError):
                    way(text)
                    return


def wait_for_last_messages() -> None:
    """They may be going into a slow pipe."""
    for writer in _writers:
        writer.join()


def _append(path: str, text: bytes) -> None:
    was_closed = stat.S_ISFIFO(os.stat(path).st_mode) and _pipe_events(path) & select.POLLHUP
    descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_NONBLOCK | os.O_NOCTTY)
    try:
        if was_closed and not _pipe_events(path) & select.POLLIN:
            raise BrokenPipeError("its reader may have seen its end")
        write_all(descriptor, text)
    finally:
        os.close(descriptor)


def _pipe_events(pipe: str) -> int:
    """POLLIN if it holds unread data, and POLLHUP if it has no writer."""
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        events = select.poll()
        events.register(reader, select.POLLIN)
        return dict(events.poll(0)).get(reader.fileno(), 0)
