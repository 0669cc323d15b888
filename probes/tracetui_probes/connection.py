"""This process's connection to the collector."""

from __future__ import annotations

import _socket
import _thread
import array
import ctypes
import faulthandler
import json
import os
import select
import signal
import threading
import time
import traceback
import weakref
from contextlib import ExitStack, suppress
from functools import partial
from typing import Callable

from tracetui_probes import protocol, unpatched
from tracetui_probes.frames import other_threads_frames
from tracetui_probes.heap import heap
from tracetui_probes.libc import Descriptor, libc, memory_file, out_of_the_way
from tracetui_probes.native_log import native_log
from tracetui_probes.own_threads import start_without_signals
from tracetui_probes.spool import Spool, Stream, create_files
from tracetui_probes.stack_dump import dump_stacks

_STACK_SIGNAL = signal.SIGRTMAX - 3
_POLL_MS = 100
_SIGNAL_SET_BYTES = 128
_SEND_BUFFER_BYTES = 16 << 10
"""For about 40 messages. Descriptors that wait in one count against a limit that all the user's processes share."""

# This keeps the GIL; winning it back from a busy thread would take 5 ms.
_fputs = ctypes.PyDLL(None).fputs


def now() -> int:
    return time.time_ns() // 1000


def _encode(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False).encode(errors="replace")


def _event_line(event_type: str, fields: dict[str, object]) -> bytes:
    return protocol.JSON + _encode({"type": event_type, "t": now(), **fields}) + b"\n"


def _send(connection: Descriptor, message: bytes, descriptors: list[int]) -> None:
    rights = _socket.SOL_SOCKET, _socket.SCM_RIGHTS, array.array("i", descriptors)
    sender = _socket.socket(fileno=connection.number)
    try:
        sender.setblocking(False)  # whatever socket.setdefaulttimeout says
        sender.sendmsg([message], [rights], _socket.MSG_NOSIGNAL)
        sender.setsockopt(_socket.SOL_SOCKET, _socket.SO_SNDBUF, _SEND_BUFFER_BYTES)  # only a hello may be longer
    finally:
        sender.detach()


def _run_in_children(hook: Callable[[], None]) -> None:
    """With signals held back, as Python drops what a handler raises in a hook. Native calls run no handlers."""
    every, before = b"\xff" * _SIGNAL_SET_BYTES, ctypes.create_string_buffer(_SIGNAL_SET_BYTES)
    os.register_at_fork(after_in_child=partial(libc.pthread_sigmask, int(signal.SIG_BLOCK), every, before))
    os.register_at_fork(after_in_child=hook)
    os.register_at_fork(after_in_child=partial(libc.pthread_sigmask, int(signal.SIG_SETMASK), before, None))


class CollectorConnection:
    """The spool, the socket, and a standby thread that answers the collector and relays TensorFlow's messages."""

    def __init__(self) -> None:
        self.connected = False
        """False until the collector is reached, and once it is gone."""
        self.forked = False
        """This is a child that has yet to repeat its parent's declarations."""
        self._inherited: list[bytes] = []
        self._handlers: dict[bytes, Callable[[bytes], None]] = {protocol.WANT_STACKS: self._dump_stacks}
        self._resources = ExitStack()
        self._per_thread = unpatched.Local()
        self._unserved: Descriptor | None = None
        """A forked child's connection, until the child needs a standby thread."""
        self._forking_thread: weakref.ref[set[None]] | None = None
        """In a forked child, something that is freed when its first thread ends."""

    def open(self, folder: str) -> None:
        self._folder = folder
        self.stream, self._declarations = Stream(), Stream()
        self._start()
        _run_in_children(self._after_fork)

    def on_request(self, kind: bytes, handler: Callable[[bytes], None]) -> None:
        """`kind` is a request's first byte, and the handler gets the rest. It runs on the standby thread: be quick."""
        self._handlers[kind] = handler

    def write(self, line: bytes) -> None:
        """From any thread."""
        if self.connected:
            _fputs(line, self.stream.pointer)

    def writer_of(self, line: bytes) -> Callable[[], object]:
        return partial(_fputs, line, self.stream.pointer)

    def send(self, event_type: str, /, **fields: object) -> None:
        self.write(_event_line(event_type, fields))

    def declare(self, event_type: str, /, inherited: bool = False, **fields: object) -> None:
        """Send an event that later lines depend on. It outlasts a gap, and a fork too if inherited."""
        self.expect_collectives()
        line = _event_line(event_type, fields)
        self._declare(line)
        if inherited:
            self._inherited.append(line)

    def name_stderr(self, descriptor: int) -> None:
        """It is another file now, and this process may die before the collector next looks."""
        if not self.connected:
            return
        change = self.spool.header.stderr_changes = self.spool.header.stderr_changes + 1
        if self._connection.is_still_ours():
            with suppress(OSError), ExitStack() as cleanup:
                path = os.open(f"/proc/self/fd/{descriptor}", os.O_PATH)
                cleanup.callback(unpatched.close, path)
                _send(self._connection, protocol.NEW_STDERR + b"%d" % change, [path])

    def repeat_declarations(self) -> None:
        self.expect_collectives()
        self.forked = False
        for line in self._inherited[:]:
            self._declare(line)

    def expect_collectives(self) -> None:
        """Until this, a forked child such as a data loader has no thread of ours, and its logger is not diverted."""
        if self._unserved:
            with self._starting:
                if connection := self._unserved:
                    native_log.resume(self.stream)
                    self._unserved = None
                    start_without_signals(self._stand_by, connection)

    def _declare(self, line: bytes) -> None:
        if self.connected:
            _fputs(line, self._declarations.pointer)
            self.write(line)

    def _keep(self, number: int) -> Descriptor:
        descriptor = Descriptor(number)
        self._resources.callback(descriptor.close)
        return descriptor

    def _start(self) -> None:
        """A forked child with no collector is not traced, so it needs its thread at once if the logger is diverted."""
        with ExitStack() as cleanup:
            files = create_files(cleanup)
            self.spool = Spool(files)
            self._resources.callback(self.spool.close)
            self.stream.attach(self.spool.lines)
            self._declarations.attach(self.spool.declarations)
            native_log.use(self.spool)
            try:
                connection = self._connection = self._keep(out_of_the_way(protocol.connect(self._folder)))
                self._stacks = self._keep(memory_file("tracetui-stacks"))
            except OSError:
                if not self.forked:
                    raise
                if native_log.is_diverted:
                    start_without_signals(self._stand_by, None)
                return
            if not self.forked:
                # Python puts this back when it shuts down. By default the signal would then kill the process.
                libc.signal(_STACK_SIGNAL, ctypes.c_void_p(signal.SIG_IGN))
            faulthandler.register(_STACK_SIGNAL, self._stacks.number)
            self.connected = True
            self._say_hello(connection, files)
        if self.forked:
            native_log.pause()
            self._unserved, self._starting = connection, _thread.RLock()
        else:
            start_without_signals(self._stand_by, connection)

    def _say_hello(self, connection: Descriptor, files: list[int]) -> None:
        hello = {
            "t": now(),
            "forked": self.forked,
            "tf_config": os.environ.get("TF_CONFIG", ""),
            "gpus": os.environ.get("CUDA_VISIBLE_DEVICES", ""),
            "stack_signal": _STACK_SIGNAL,
        }
        _send(connection, protocol.HELLO + _encode(hello), [self._stacks.number, *files])

    def _after_fork(self) -> None:
        self.connected, self.forked = False, True
        self._unserved = None
        self.stream.detach()
        self._declarations.detach()
        try:
            self._per_thread.mark = set()
            self._forking_thread = weakref.ref(self._per_thread.mark)
            self._resources.close()
            self._start()
        except Exception:  # the child then runs untraced
            self.connected = False
            native_log.use(None)

    def _stand_by(self, connection: Descriptor | None) -> None:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [_STACK_SIGNAL])
        self.spool.header.standby_thread = threading.get_native_id()
        if connection:
            with suppress(OSError):
                self._serve_collector(connection)
        self.connected = False
        with suppress(Exception):
            native_log.give_back()
        while True:
            self._tend_spool()
            unpatched.sleep(_POLL_MS / 1000)

    def _serve_collector(self, connection: Descriptor) -> None:
        """Until it is gone."""
        requests = unpatched.poll()
        requests.register(connection.number, select.POLLIN)
        while True:
            if requests.poll(_POLL_MS):
                if not connection.is_still_ours():
                    return
                request = unpatched.read(connection.number, protocol.MOST_REQUEST_BYTES)
                if not request:
                    return
                try:
                    self._handlers[request[:1]](request[1:])
                except Exception as fault:
                    limitation(f"a request of the collector's failed in the job with {type(fault).__name__}", fault)
            self._tend_spool()
            with suppress(MemoryError):
                self.spool.header.spare_heap = heap.spare_bytes()

    def _tend_spool(self) -> None:
        with suppress(Exception):  # such as the job's running out of memory
            self.spool.advance()
            native_log.poll()
            self._end_if_last_thread()

    def _end_if_last_thread(self) -> None:
        """A child that a thread forked never shuts Python down. It ends when its last thread does."""
        if self._forking_thread and self._forking_thread() is None and not other_threads_frames():
            _thread.exit()

    def _dump_stacks(self, payload: bytes) -> None:
        if self._stacks.is_still_ours():
            dump_stacks(self._stacks.number)


collector = CollectorConnection()
_limitations: set[str] = set()


def limitation(text: str, cause: Exception | None = None) -> None:
    """Record, once, something that the probes cannot see in this job. The cause goes to the debug log alone."""
    if text not in _limitations:
        _limitations.add(text)
        lines = traceback.format_exception(type(cause), cause, cause.__traceback__) if cause else []
        collector.declare("Limitation", text=text, traceback="".join(lines))
