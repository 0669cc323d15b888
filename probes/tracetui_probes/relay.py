"""Give the user the messages that TensorFlow's logger has written to the spool."""

from __future__ import annotations

import _thread
import os
import select
import threading
from collections import deque
from contextlib import suppress
from typing import Callable

from tracetui_probes.messages import MessageFilter
from tracetui_probes.spool import Spool

MOST_WAITING_BYTES = 256 << 20
"""Untraced, a job would stop until its stderr was read. This one goes on, so the queue needs an end."""


def write_all(descriptor: int, data: bytes) -> None:
    """As the logger would, it drops what cannot be written."""
    rest = memoryview(data)
    with suppress(OSError):
        while rest:
            try:
                rest = rest[os.write(descriptor, rest) :]
            except BlockingIOError:
                writable = select.poll()
                writable.register(descriptor, select.POLLOUT)
                writable.poll()


class Relay:
    """Runs in the job's process, so it writes wherever stderr points now and keeps no file open."""

    def __init__(self, spool: Spool, messages: MessageFilter, destination: int, level: Callable[[], int]) -> None:
        self._spool = spool
        self._messages = messages
        self._level = level
        self._position = self._queued = self._written = 0
        self._waiting: deque[tuple[bytes, int]] = deque()
        """Text, and the position that it reaches."""
        # Re-entrant, as a signal's handler may flush.
        self._reading, self._writing = threading.RLock(), threading.RLock()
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
                _thread.start_new_thread(self._write_for_stand_by, ())
            except RuntimeError:  # the job has used up its threads
                self._write_for_stand_by()

    def flush(self) -> None:
        self._read()
        self._write()

    def _read(self) -> None:
        ring, messages = self._spool.lines, self._messages
        with self._reading:
            before, goal = (messages.level, messages.banner_is_due), ring.end
            messages.level = self._level()
            while self._position < goal and self._queued - self._written < MOST_WAITING_BYTES:
                lines = ring.read(self._position)
                if lines is None:
                    self._position = ring.recent_line(ring.capacity)
                    self._queue(b"tracetui: some of TensorFlow's messages came too fast, and are lost\n")
                elif lines:
                    self._position += len(lines)
                    self._queue(messages.shown(lines))
                else:
                    break
            if self._queued == self._written:
                self._spool.header.relayed = self._position
            if before != (messages.level, messages.banner_is_due):
                self.publish_filter()

    def _queue(self, text: bytes) -> None:
        if text:
            self._queued += len(text)
            self._waiting.append((text, self._position))

    def _write(self) -> None:
        header = self._spool.header
        with self._writing:
            while self._waiting:
                text, position = self._waiting.popleft()
                try:
                    write_all(header.destination, text)
                finally:
                    header.relayed = position
                    self._written += len(text)

    def _write_for_stand_by(self) -> None:
        with suppress(Exception):
            self._write()
        self._has_writer = False
