"""Write to a stream that may block, without ever blocking the caller."""

import os
import threading
from contextlib import suppress
from queue import SimpleQueue

from tracetui_probes.writing import write_all

MOST_QUEUED_BYTES = 64 << 20


class BackgroundWriter:
    def __init__(self, descriptor: int) -> None:
        """It owns the descriptor."""
        self._descriptor = descriptor
        self._queue: SimpleQueue[bytes] = SimpleQueue()
        self._queued = self._written = 0
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def write(self, data: bytes) -> None:
        if data and self._queued - self._written < MOST_QUEUED_BYTES:
            self._queued += len(data)
            self._queue.put(data)

    def close(self, patience: float) -> None:
        self._queue.put(b"")
        self._thread.join(patience)

    def _run(self) -> None:
        while data := self._queue.get():
            with suppress(OSError):
                write_all(self._descriptor, data)
            self._written += len(data)
        os.close(self._descriptor)
