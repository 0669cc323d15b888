"""Give the user the messages that TensorFlow's logger has written to the spool."""

from __future__ import annotations

import os
import select
import time
from collections import deque
from contextlib import suppress
from typing import Callable

from tracetui_probes import own_threads, unpatched
from tracetui_probes.messages import PREFIX, MessageFilter
from tracetui_probes.spool import Spool
from tracetui_probes.writing import is_writable, write_all

MOST_WAITING_BYTES = 256 << 20
"""Untraced, a job would stop until its stderr was read. This one goes on, so the queue needs an end."""
PATIENCE_S = 1.0
"""How long stderr may take nothing before the job stops waiting for it."""
_FLUSH_PERIOD_S = 0.001


def _pieces(lines: list[tuple[bytes, int]]) -> list[tuple[bytes, int]]:
    """Whole messages, as many as a pipe takes all or nothing of. So what is left over is never half written."""
    messages: list[tuple[bytes, int]] = []
    for text, end in lines:
        before = messages.pop()[0] if messages and not PREFIX.match(text) else b""
        messages.append((before + text, end))
    pieces: list[tuple[bytes, int]] = []
    for text, end in messages:
        before = pieces.pop()[0] if pieces and len(pieces[-1][0]) + len(text) <= select.PIPE_BUF else b""
        pieces.append((before + text, end))
    return pieces


class Relay:
    """Runs in the job's process, so it writes wherever stderr points now and keeps no file open."""

    def __init__(self, spool: Spool, messages: MessageFilter, destination: int, level: Callable[[], int]) -> None:
        self._spool = spool
        self._messages = messages
        self._level = level
        self._position = self._queued = self._written = 0
        self._waiting: deque[tuple[bytes, int]] = deque()
        """Text, and the position that it reaches."""
        self._reading, self._writing = unpatched.allocate_lock(), unpatched.allocate_lock()
        self._pid = os.getpid()
        self._given_up_at: tuple[int, int] | None = None
        self._has_writer = False
        spool.header.destination = destination
        self.publish_filter()

    def publish_filter(self) -> None:
        """The collector needs it for what is left when this process dies."""
        self._spool.header.filter = self._messages.encode()

    def poll(self) -> None:
        """Never waits for stderr, which may be a slow pipe: a short-lived thread does."""
        self._read()
        if self._waiting and not self._has_writer:
            self._has_writer = True
            try:
                own_threads.start(self._write_all_waiting)
            except RuntimeError:  # the job has used up its threads, or Python is shutting down
                self._has_writer = False
                self._write_what_fits()

    def flush(self) -> None:
        """Waits only while stderr takes something. The collector prints what is left when this process ends."""
        if os.getpid() != self._pid:  # a child that has yet to get its own spool
            return
        goal, progress, since = self._spool.lines.end, self._progress(), time.monotonic()
        while True:
            self.poll()
            if self._has_relayed(goal):
                return
            if self._progress() != progress:
                progress, since = self._progress(), time.monotonic()
            elif progress == self._given_up_at or time.monotonic() - since > PATIENCE_S:
                self._given_up_at = progress
                return
            unpatched.sleep(_FLUSH_PERIOD_S)

    def finish(self) -> None:
        """Also waits for messages that the spool no longer holds, as they would long since have stopped the job."""
        self.flush()
        ring, header = self._spool.lines, self._spool.header
        while self._waiting and ring.end - header.relayed > ring.capacity and os.getpid() == self._pid:
            unpatched.sleep(_FLUSH_PERIOD_S)
            self.flush()

    def _progress(self) -> tuple[int, int]:
        return self._written, self._spool.header.relayed

    def _has_relayed(self, goal: int) -> bool:
        relayed = int(self._spool.header.relayed)
        return relayed >= goal or self._spool.lines.read(relayed) == b""  # a line may be unfinished

    def _read(self) -> None:
        if self._reading.locked():  # perhaps by this thread, which a signal's handler has interrupted
            return
        ring, messages = self._spool.lines, self._messages
        with self._reading:
            before, goal = (messages.level, messages.banner_is_due), ring.end
            messages.level = self._level()
            while self._position < goal and self._queued - self._written < MOST_WAITING_BYTES:
                lines = ring.read(self._position)
                if lines is None:
                    self._position = ring.recent_line(ring.capacity)
                    self._queue(
                        b"tracetui: some of TensorFlow's messages came too fast, and are lost\n", self._position
                    )
                elif lines:
                    start, self._position = self._position, self._position + len(lines)
                    for text, end in _pieces(messages.shown_lines(lines)):
                        self._queue(text, start + end)
                else:
                    break
            if self._queued == self._written:
                self._spool.header.relayed = self._position
            if before != (messages.level, messages.banner_is_due):
                self.publish_filter()

    def _queue(self, text: bytes, position: int) -> None:
        self._queued += len(text)
        self._waiting.append((text, position))

    def _write_next(self) -> None:
        header = self._spool.header
        text, position = self._waiting.popleft()
        try:
            with suppress(OSError):  # as the logger would, it drops what cannot be written
                write_all(header.destination, text)
        finally:
            header.relayed = position
            self._written += len(text)

    def _write_all_waiting(self) -> None:
        with suppress(Exception), self._writing:
            while self._waiting:
                self._write_next()
        self._has_writer = False

    def _write_what_fits(self) -> None:
        if not self._writing.locked():
            with self._writing:
                while self._waiting and is_writable(self._spool.header.destination, 0):
                    self._write_next()
