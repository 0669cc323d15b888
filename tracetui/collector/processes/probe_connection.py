"""The collector's end of one process's connection."""

import os
import socket
import threading
from contextlib import suppress
from typing import BinaryIO

from msgspec import Struct

from tracetui.collector.processes.last_messages import LastMessages
from tracetui.collector.spool.parser import SpoolParser
from tracetui.collector.spool.reader import SpoolReader
from tracetui.collector.spool.site_ids import SiteIds
from tracetui.collector.spool.thinning import Thinner
from tracetui.events import types as ev
from tracetui.model.roster import Roster
from tracetui_probes import protocol
from tracetui_probes.spool import Spool

_BEHIND_BYTES = 256 << 10
_NEW_STDERR_BYTES = 32
_MOST_LAST_READS = 100
"""More than a full spool takes. A process that outlives the collector may write for ever."""


class Hello(Struct):
    """What a process says of itself when its probes connect."""

    t: ev.Time
    forked: bool
    tf_config: str
    gpus: str
    stack_signal: int


class ProbeConnection:
    """Reads one process's spool. It keeps none of that process's own files open."""

    def __init__(
        self,
        pid: int,
        connection: socket.socket,
        hello: Hello,
        descriptors: list[int],
        ids: SiteIds,
        roster: Roster,
        caller_stderr: str,
    ) -> None:
        """It keeps none of the descriptors, which stay the caller's to close."""
        stacks, *spool_files = descriptors
        self.pid = pid
        self.connection = connection
        self.hello = hello
        self.ids = ids
        self.parser = SpoolParser(self.ids, hello.gpus)
        self._thinner = Thinner(self.parser, roster)
        self.behind = False
        self.spare_heap = 0
        self.standby_thread = 0
        """0 while the process has none, as in a forked child that has done nothing that is traced."""
        self._lost = self._streams_watched = 0
        self._spool = Spool(spool_files)
        self._stacks: int | None = os.dup(stacks)
        self._closing = threading.Lock()
        self._reader = SpoolReader(self._spool)
        self.last_messages = LastMessages(pid, self._spool, caller_stderr)

    def read(self, now: int) -> None:
        self.last_messages.follow_stderr()
        self._take(now)

    def _take(self, now: int) -> bool:
        """The next stretch of the spool. False if there was none."""
        self.standby_thread = self._spool.header.standby_thread
        self.spare_heap = self._spool.header.spare_heap
        data = self._reader.take()
        self.behind = data is None or len(data) > _BEHIND_BYTES
        if data is None:
            self._thinner.feed(b"", now, is_last=True)
            self.parser.spans.forget()
            self.parser.feed(self._reader.skip(), now)
        else:
            self._thinner.feed(data, now, more_waits=self.behind)
        self._note_gap(now)
        self._follow_gpus(now)
        return data != b""

    def ask(self, request: bytes) -> None:
        """Its first byte picks the handler that the probes gave to `on_request`, which gets the rest."""
        with suppress(OSError):
            self.connection.send(request, socket.MSG_DONTWAIT)

    def open_stacks(self) -> BinaryIO:
        """The file that the process dumps them to. A dump's thread may ask after `close`, when its number is free."""
        with self._closing:
            if self._stacks is None:
                raise ProcessLookupError(self.pid)
            return open(os.dup(self._stacks), "rb")

    def close(self, now: int) -> None:
        self._take_waiting_stderr()
        self.last_messages.print()
        for _ in range(_MOST_LAST_READS):
            if not self._take(now):
                break
        self._thinner.feed(b"", now, is_last=True)
        self.parser.spans.cut(now)
        self._spool.close()
        with self._closing:
            if self._stacks is not None:
                os.close(self._stacks)
            self._stacks = None

    def _take_waiting_stderr(self) -> None:
        """A process's end may be seen before what it last sent."""
        with suppress(OSError):
            self.connection.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)  # clears the reset of an unread request
            while True:
                message, paths, _, _ = socket.recv_fds(self.connection, _NEW_STDERR_BYTES, 1)
                if not paths:
                    return
                self.last_messages.take_stderr(message, paths[0])

    def _follow_gpus(self, now: int) -> None:
        times = self.parser.spans.device_times
        if len(times.streams) > self._streams_watched:
            self._streams_watched = len(times.streams)
            self.ask(protocol.WATCH_STREAMS + b" ".join(b"%d" % handle for handle in times.streams.values()))
        if not self.behind:
            times.report(now)

    def _note_gap(self, now: int) -> None:
        lost = self._reader.lost + self.parser.unreadable
        if lost > self._lost:
            self.ids.emit(ev.Gap(t=now, process=self.ids.process, lost=lost - self._lost))
            self._lost = lost
