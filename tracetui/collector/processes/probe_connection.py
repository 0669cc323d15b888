"""The collector's end of one process's connection."""

import os
import socket
from contextlib import suppress

from msgspec import Struct

from tracetui.collector.spool.parser import SpoolParser
from tracetui.collector.spool.site_ids import SiteIds
from tracetui.events import types as ev
from tracetui_probes.spool import Spool, SpoolReader

_BEHIND_BYTES = 256 << 10
_MOST_LAST_READS = 100
"""More than a full spool takes. A process that outlives the collector may write for ever."""


class Hello(Struct):
    """What a process says of itself when its probes connect."""

    t: ev.Time
    forked: bool
    tf_config: str
    gpus: str
    stack_signal: int
    standby_thread: int


class ProbeConnection:
    """Reads one process's spool. It holds none of that process's own files."""

    def __init__(self, pid: int, connection: socket.socket, hello: Hello, descriptors: list[int], ids: SiteIds) -> None:
        self.stacks, *spool_files = descriptors
        self.pid = pid
        self.connection = connection
        self.hello = hello
        self.ids = ids
        self.parser = SpoolParser(self.ids, hello.gpus)
        self.behind = False
        self._lost = 0
        try:
            self._reader = SpoolReader(Spool(spool_files))
        finally:
            for file in spool_files:
                os.close(file)

    def read(self, now: int) -> bool:
        """Take the next stretch of the spool. False if there was none."""
        data = self._reader.take()
        if data is None:
            self.parser.spans.forget()
            data = self._reader.skip()
        self.behind = len(data) > _BEHIND_BYTES
        self._note_gap(now)
        self.parser.feed(data)
        return bool(data)

    def ask(self, request: bytes) -> None:
        with suppress(OSError):
            self.connection.send(request, socket.MSG_DONTWAIT)

    def close(self, now: int) -> None:
        for _ in range(_MOST_LAST_READS):
            if not self.read(now):
                break
        self.parser.spans.cut(now)
        self._reader.spool.close()
        os.close(self.stacks)

    def _note_gap(self, now: int) -> None:
        lost = self._reader.lost + self.parser.unreadable
        if lost > self._lost:
            self.ids.emit(ev.Gap(t=now, process=self.ids.process, lost=lost - self._lost))
            self._lost = lost
