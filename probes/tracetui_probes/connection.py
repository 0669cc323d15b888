"""This process's connection to the collector."""

from __future__ import annotations

import array
import ctypes
import faulthandler
import json
import os
import signal
import socket
import time
import traceback
from contextlib import ExitStack, suppress
from functools import partial
from typing import Callable

from tracetui_probes import protocol
from tracetui_probes.native import integer, library
from tracetui_probes.spool import Spool, file_sizes, memory_file, out_of_the_way

_STACK_SIGNAL = signal.SIGRTMAX - 3
_write = library.tracetui_write


def now() -> int:
    return time.time_ns() // 1000


def _encode(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False).encode(errors="replace")


def _event_line(event_type: str, fields: dict[str, object]) -> bytes:
    return protocol.JSON + _encode({"type": event_type, "t": now(), **fields}) + b"\n"


def _identity(descriptor: int) -> tuple[int, int] | None:
    try:
        status = os.fstat(descriptor)
    except OSError:
        return None
    return status.st_dev, status.st_ino


class _Descriptor:
    """One that we keep open. The job may close it, and its number may then be one of the job's own files."""

    def __init__(self, number: int) -> None:
        self.number = number
        self._identity = _identity(number)

    def is_still_ours(self) -> bool:
        return _identity(self.number) == self._identity

    def close(self) -> None:
        if self.is_still_ours():
            os.close(self.number)


class CollectorConnection:
    """The spool, the socket, and a standby thread that answers the collector."""

    def __init__(self) -> None:
        self.connected = integer("tracetui_connected")
        """False until the collector is reached, and once it is gone."""
        self.forked = False
        """This is a child that has yet to repeat its parent's declarations."""
        self._inherited: list[bytes] = []
        self._resources = ExitStack()
        self._on_request = ctypes.CFUNCTYPE(None, ctypes.c_int)(self._stand_by)

    def open(self, folder: str) -> None:
        self._folder = folder
        self._connect()
        os.register_at_fork(after_in_child=self._after_fork)

    def write(self, line: bytes) -> None:
        _write(line, len(line))

    def writer_of(self, line: bytes) -> Callable[[], object]:
        return partial(_write, line, len(line))

    def send(self, event_type: str, /, **fields: object) -> None:
        self.write(_event_line(event_type, fields))

    def declare(self, event_type: str, /, inherited: bool = False, **fields: object) -> None:
        """Send an event that later lines depend on. It outlasts a gap, and a fork too if inherited."""
        line = _event_line(event_type, fields)
        library.tracetui_declare(line, len(line))
        if inherited:
            self._inherited.append(line)

    def repeat_declarations(self) -> None:
        self.forked = False
        for line in self._inherited[:]:
            library.tracetui_declare(line, len(line))

    def _keep(self, number: int) -> _Descriptor:
        descriptor = _Descriptor(number)
        self._resources.callback(descriptor.close)
        return descriptor

    def _connect(self) -> None:
        with ExitStack() as undo, ExitStack() as temporary:
            undo.push(self._resources)
            connection = self._keep(out_of_the_way(protocol.connect(self._folder))).number
            self._stacks = self._keep(memory_file("tracetui-stacks"))
            files = []
            for size in file_sizes():
                files.append(memory_file("tracetui-spool"))
                temporary.callback(os.close, files[-1])
                os.ftruncate(files[-1], size)
            spool = Spool(files)
            self._resources.callback(spool.close)
            faulthandler.register(_STACK_SIGNAL, self._stacks.number)
            self._resources.callback(faulthandler.unregister, _STACK_SIGNAL)
            self._say_hello(connection, files)
            library.tracetui_use_spool(spool.lines.address, spool.declarations.address)
            undo.pop_all()

    def _say_hello(self, connection: int, files: list[int]) -> None:
        sender = socket.socket(fileno=connection)
        try:
            sender.setblocking(True)  # whatever socket.setdefaulttimeout says
            hello = {
                "t": now(),
                "forked": self.forked,
                "tf_config": os.environ.get("TF_CONFIG", ""),
                "gpus": os.environ.get("CUDA_VISIBLE_DEVICES", ""),
                "stack_signal": _STACK_SIGNAL,
                "standby_thread": library.tracetui_stand_by(connection, self._on_request, _STACK_SIGNAL),
            }
            descriptors = socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", [self._stacks.number, *files])
            sender.sendmsg([protocol.HELLO + _encode(hello)], [descriptors], socket.MSG_NOSIGNAL | socket.MSG_DONTWAIT)
        finally:
            sender.detach()

    def _after_fork(self) -> None:
        self.forked = True
        with suppress(Exception):  # the child then runs untraced
            self._resources.close()
            self._connect()

    def _stand_by(self, request: int) -> None:
        """Runs on the standby thread."""
        with suppress(Exception):
            if bytes([request]) == protocol.WANT_STACKS and self._stacks.is_still_ours():
                faulthandler.dump_traceback(self._stacks.number)


collector = CollectorConnection()
_limitations: set[str] = set()


def limitation(text: str, cause: Exception | None = None) -> None:
    """Record, once, something that the probes cannot see in this job. The cause goes to the debug log alone."""
    if text not in _limitations:
        _limitations.add(text)
        lines = traceback.format_exception(type(cause), cause, cause.__traceback__) if cause else []
        collector.declare("Limitation", text=text, traceback="".join(lines))
