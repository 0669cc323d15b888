"""The collector's end of one process's connection."""

import os
import socket
from contextlib import suppress

from msgspec import Struct

from tracetui.collector.spool.parser import SpoolParser
from tracetui.collector.spool.site_ids import SiteIds
from tracetui.events import types as ev
from tracetui.job.background_writer import BackgroundWriter
from tracetui_probes.native_log import MessageFilter
from tracetui_probes.protocol import WANT_STDERR
from tracetui_probes.spool import COLLECTOR, LOST, PROBE, Spool

_STDERR_PATIENCE = ev.SECOND // 2
_BEHIND_BYTES = 256 << 10


class Hello(Struct):
    """What a process says of itself when its probes connect."""

    t: ev.Time
    forked: bool
    level: int
    hidden_modules: list[str]
    tf_config: str
    gpus: str
    stack_signal: int
    standby_thread: int


class ProbeConnection:
    """Reads one process's spool, and passes the user's share of it on to that process's stderr."""

    def __init__(self, pid: int, connection: socket.socket, hello: Hello, descriptors: list[int], ids: SiteIds) -> None:
        spool, self.stacks, stderr = descriptors
        self.pid = pid
        self.connection = connection
        self.hello = hello
        self.ids = ids
        self._messages = MessageFilter(hello.level, hello.hidden_modules)
        self.parser = SpoolParser(self.ids, self._messages, hello.gpus)
        self.behind = False
        self._spool = Spool(spool)
        self._stderr = BackgroundWriter(stderr)
        self._held = b""
        self._held_since = 0
        self._lost = self._skipped_to = 0

    def read(self, now: int) -> bool:
        """Take the next stretch of the spool. False if there was none."""
        self._note_gap(now)
        data = self._spool.take(COLLECTOR)
        self.behind = len(data) > _BEHIND_BYTES
        self._pass_on(self.parser.feed(data, now) if data else b"", now)
        return bool(data)

    def ask(self, request: bytes) -> None:
        with suppress(OSError):
            self.connection.send(request, socket.MSG_DONTWAIT)

    def set_stderr(self, descriptor: int) -> None:
        self._stderr.close(patience=0)
        self._stderr = BackgroundWriter(descriptor)
        self._release()

    def close(self, now: int, crashed: bool) -> None:
        while self.read(now) or self.read(now):  # an unfinished line takes two tries
            pass
        self.parser.spans.cut(now)
        if crashed:
            self._held += self._messages.withheld
        self._release()
        self._stderr.close(patience=0.2)
        os.close(self._spool.descriptor)
        os.close(self.stacks)

    def _note_gap(self, now: int) -> None:
        counters = self._spool.counters
        if counters[PROBE] != self._skipped_to:
            self._skipped_to = counters[PROBE]
            self.parser.spans.forget()
        lost = counters[LOST] + self.parser.unreadable
        if lost > self._lost:
            self.ids.emit(ev.Gap(t=now, process=self.ids.process, lost=lost - self._lost))
            self._lost = lost

    def _pass_on(self, text: bytes, now: int) -> None:
        """TensorFlow's messages go where descriptor 2 points now, which the job may have changed."""
        if text and not self._held and self._stderr_moved():
            self._held_since = now
            self.ask(WANT_STDERR)
        self._held += text
        if self._held and now - self._held_since > _STDERR_PATIENCE:
            self._release()

    def _stderr_moved(self) -> bool:
        try:
            return not os.path.samestat(os.stat(f"/proc/{self.pid}/fd/2"), os.fstat(self._stderr.descriptor))
        except OSError:
            return False

    def _release(self) -> None:
        self._stderr.write(self._held)
        self._held, self._held_since = b"", 0
