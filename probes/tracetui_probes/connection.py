"""This process's connection to the collector."""

from __future__ import annotations

import _thread
import ctypes
import faulthandler
import json
import os
import select
import signal
import socket
import struct
import threading
import time
import traceback
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import Callable

from tracetui_probes import protocol
from tracetui_probes.native_log import MessageFilter
from tracetui_probes.spool import COLLECTOR, LOST, PROBE, Spool, libc, memory_file, out_of_the_way
from tracetui_probes.stack_dump import dump_stacks

MOST_BACKLOG = 64 << 20
PATIENCE_S = 5.0
"""How long the collector may leave the spool unread before the probe empties it."""
_PR_SET_PTRACER = 0x59616D61
_UNBUFFERED = 2
_STACK_SIGNAL = signal.SIGRTMAX - 3

# Unlike os.write this keeps the GIL; winning it back from a busy thread would take 5 ms.
_write = ctypes.PyDLL(None).write


def now() -> int:
    return time.time_ns() // 1000


def _encode(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False).encode(errors="replace")


class CollectorConnection:
    """The spool, the socket, and a standby thread that answers the collector and stands in once it is gone."""

    def __init__(self) -> None:
        self.connected = False
        """False until the collector is reached, and once it is gone."""
        self.resend = False
        self._descriptor = -1
        self._declared: list[tuple[bytes, bool]] = []
        self._draining = threading.Lock()

    def open(self, folder: str, messages: MessageFilter) -> None:
        """Connect, then point glibc's `stderr` at the spool. Descriptor 2 and sys.stderr stay as they are."""
        self._messages = messages
        self._folder = folder
        self._connect(Spool.create(), forked=False)
        self._descriptor = out_of_the_way(os.dup(self._spool.descriptor))
        libc.fdopen.restype = ctypes.c_void_p
        stream = ctypes.c_void_p(libc.fdopen(self._descriptor, b"a"))
        libc.setvbuf(stream, None, _UNBUFFERED, 0)
        ctypes.c_void_p.in_dll(libc, "stderr").value = stream.value
        os.register_at_fork(after_in_child=self._after_fork)

    def write(self, line: bytes) -> None:
        if self.connected and _write(self._descriptor, line, len(line)) < 0:
            self._spool.counters[LOST] += 1

    def writer_of(self, line: bytes) -> Callable[[], object]:
        return partial(_write, self._descriptor, line, len(line))

    def send(self, event_type: str, /, **fields: object) -> bytes:
        line = protocol.JSON + _encode({"type": event_type, "t": now(), **fields}) + b"\n"
        self.write(line)
        return line

    def declare(self, event_type: str, /, inherited: bool = False, **fields: object) -> None:
        """Send an event that later lines depend on. It is sent again after a gap, or a fork if inherited."""
        self._declared.append((self.send(event_type, **fields), inherited))

    def resend_declarations(self) -> None:
        self.resend = False
        for line, _ in self._declared[:]:
            self.write(line)

    def flush(self) -> None:
        """Get TensorFlow's messages to the user now: a traceback or the exit comes next."""
        with suppress(OSError):
            self._socket.send(protocol.FLUSH, socket.MSG_NOSIGNAL)
        deadline = time.monotonic() + 1.0
        goal = self._spool.position + self._spool.backlog
        while self.connected and self._spool.position < goal and time.monotonic() < deadline:
            time.sleep(0.002)
        if self._spool.position < goal:
            self._drain()

    def _connect(self, spool: Spool, forked: bool) -> None:
        self._spool = spool
        self._socket = socket.socket(fileno=out_of_the_way(protocol.connect(self._folder)))
        self._socket.setblocking(False)
        self._stacks = memory_file("tracetui-stacks")
        faulthandler.register(_STACK_SIGNAL, self._stacks)
        credentials = self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        libc.prctl(_PR_SET_PTRACER, struct.unpack("3i", credentials)[0], 0, 0, 0)  # lets py-spy in under Yama
        hello = {
            "t": now(),
            "forked": forked,
            "level": self._messages.level,
            "hidden_modules": self._messages.hidden_modules,
            "tf_config": os.environ.get("TF_CONFIG", ""),
            "gpus": os.environ.get("CUDA_VISIBLE_DEVICES", ""),
            "stack_signal": _STACK_SIGNAL,
            "standby_thread": self._start_standby_thread(),
        }
        message = protocol.HELLO + _encode(hello)
        socket.send_fds(self._socket, [message], [spool.descriptor, self._stacks, 2], socket.MSG_NOSIGNAL)
        self.connected = True

    def _start_standby_thread(self) -> int:
        """Unknown to `threading`, since a script may join every thread that is listed there."""
        started: SimpleQueue[int] = SimpleQueue()
        _thread.start_new_thread(self._stand_by, (started,))
        return started.get()

    def _after_fork(self) -> None:
        self._draining = threading.Lock()
        self._declared = [entry for entry in self._declared if entry[1]]
        self.connected, self.resend = False, True
        try:
            self._socket.close()
            os.close(self._spool.descriptor)
            os.close(self._stacks)
            spool = Spool.create()
            os.dup2(spool.descriptor, self._descriptor, inheritable=False)
            self._connect(spool, forked=True)
        except OSError:
            self._start_standby_thread()

    def _stand_by(self, started: SimpleQueue[int]) -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, signal.valid_signals() - {_STACK_SIGNAL})  # the rest are the job's
        started.put(threading.get_native_id())
        with suppress(OSError, ValueError):
            self._serve_collector()
        self.connected = False
        with suppress(OSError):
            while True:
                self._drain()
                time.sleep(0.02)
        with suppress(OSError):
            os.dup2(2, self._descriptor, inheritable=False)  # the job has closed our descriptors

    def _serve_collector(self) -> None:
        """Answer requests and watch the backlog, until the collector is gone."""
        requests = select.poll()
        requests.register(self._socket, select.POLLIN)
        read, read_at, skipped = 0, time.monotonic(), False
        while True:
            if requests.poll(1000):
                request = self._socket.recv(16)
                if not request:
                    return
                if request == protocol.WANT_STACKS:
                    dump_stacks(self._stacks)
                else:
                    socket.send_fds(self._socket, [protocol.WANT_STDERR], [2], socket.MSG_NOSIGNAL)
            backlog = self._spool.backlog
            if self._spool.counters[COLLECTOR] != read:
                read, read_at = self._spool.counters[COLLECTOR], time.monotonic()
                if skipped:
                    self.resend_declarations()
                skipped = False
            elif not backlog and not skipped:
                read_at = time.monotonic()
            if backlog > MOST_BACKLOG or (backlog and time.monotonic() - read_at > PATIENCE_S):
                self._drain()
                skipped = True

    def _drain(self) -> None:
        """Do the collector's duty: pass on TensorFlow's messages. The events are lost, and counted."""
        with self._draining:
            goal = self._spool.position + self._spool.backlog
            while self._spool.position < goal:
                lines = self._spool.take(PROBE).splitlines(keepends=True)
                shown = [self._messages.shown(line) for line in lines]
                self._messages.hiding = False
                self._spool.counters[LOST] += shown.count(b"")
                if any(shown):
                    with suppress(OSError), open(2, "wb", closefd=False) as stderr:
                        stderr.writelines(shown)


collector = CollectorConnection()
_limitations: set[str] = set()


def limitation(text: str, cause: Exception | None = None) -> None:
    """Record, once, something that the probes cannot see in this job. The cause goes to the debug log alone."""
    if text not in _limitations:
        _limitations.add(text)
        lines = traceback.format_exception(type(cause), cause, cause.__traceback__) if cause else []
        collector.declare("Limitation", text=text, traceback="".join(lines))
