"""The job's processes on this host: take them on as they connect, read them, and see them end."""

import json
import os
import selectors
import signal
import socket
import struct
from collections.abc import Callable, Container
from contextlib import suppress
from functools import partial

import msgspec
import psutil
from msgspec.structs import replace

from tracetui.analysis.engine import Engine
from tracetui.collector.processes import procfs, stacks
from tracetui.collector.processes.event_filter import EventFilter
from tracetui.collector.processes.monitor import ProcessMonitor
from tracetui.collector.processes.probe_connection import Hello, ProbeConnection
from tracetui.collector.source_code import Sources
from tracetui.collector.spool.site_ids import SiteIds
from tracetui.errors import tolerating
from tracetui.events import types as ev
from tracetui.events.kinds import MilestoneKind
from tracetui_probes import protocol
from tracetui_probes.spool import MOST_FILES

_CODE_PATIENCE = ev.SECOND // 2
_RETAKE_AFTER = 2 * ev.SECOND
_RETAKES = 10
"""Stacks are taken again when a process wakes, or starts or stops computing, but ever more rarely in one pause."""
_MOST_MESSAGE_BYTES = 1 << 20


def task_of(tf_config: str | bytes) -> str:
    try:
        task = json.loads(tf_config)["task"]
        return f"{task['type']}:{int(task.get('index', 0))}"
    except ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError:
        return ""


class ProcessRegistry:
    """The living processes, and the connections of those that have probes. Viewers' requests go to `on_request`."""

    def __init__(
        self,
        listener: socket.socket,
        selector: selectors.BaseSelector,
        engine: Engine,
        cwd: str,
        on_request: Callable[[bytes], None],
        caller_stderr: str,
    ) -> None:
        self._caller_stderr = caller_stderr
        self.host = socket.gethostname()
        self.tf_config: str | bytes = ""
        """The latest that a process had."""
        self.living: dict[int, ProcessMonitor] = {}
        self.probes: dict[int, ProbeConnection] = {}
        self._listener = listener
        self._selector = selector
        self._add_spans = engine.add_spans
        self._model = engine.model
        self._on_request = on_request
        self._emit = EventFilter(engine.add, engine.model).emit
        self._sources = Sources(self._emit, cwd)
        self._reaped: dict[int, int] = {}
        self._without_code: dict[int, ev.Exited] = {}
        """Before Linux 6.15 only its parent learns how a reaped process ended, and the supervisor may yet say."""
        self._stacks = stacks.StackTaker(self._sources)
        self._began = ev.now()
        self._stacks_taken_at = 0
        self._stacks_outdated = False
        listener.setblocking(False)
        selector.register(listener, selectors.EVENT_READ, self.accept)

    def accept(self) -> None:
        with suppress(OSError):
            while True:
                connection = self._listener.accept()[0]
                pid = struct.unpack("3i", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]
                connection.setblocking(False)
                self._selector.register(connection, selectors.EVENT_READ, partial(self._receive, connection, pid))
                self._receive(connection, pid)

    def _receive(self, connection: socket.socket, pid: int) -> None:
        try:
            message, descriptors, _, _ = socket.recv_fds(connection, _MOST_MESSAGE_BYTES, 1 + MOST_FILES)
        except BlockingIOError, ConnectionResetError:  # a reset is reported once, and before what was last sent
            return
        except OSError:
            message, descriptors = b"", []
        if not message:
            self._selector.unregister(connection)
            connection.close()
            self.check(pid)
            return
        try:
            self._take_message(pid, connection, message, descriptors)
        finally:
            for descriptor in descriptors:
                os.close(descriptor)

    def _take_message(self, pid: int, connection: socket.socket, message: bytes, descriptors: list[int]) -> None:
        """A descriptor that is taken off the list stays open."""
        if message[:1] == protocol.TASK:
            self.tf_config = message[1:]
            self.adopt(pid, task=task_of(message[1:]))
        elif message[:1] == protocol.HELLO and len(descriptors) > 1:
            with tolerating(msgspec.DecodeError, OSError):
                self._attach(pid, connection, msgspec.json.decode(message[1:], type=Hello), descriptors)
        elif message[:1] == protocol.NEW_STDERR and len(descriptors) == 1 and pid in self.probes:
            self.probes[pid].last_messages.take_stderr(message, descriptors.pop())
        else:
            self._on_request(message)

    def adopt(self, pid: int, task: str = "", hello: Hello | None = None) -> ProcessMonitor:
        monitor = self.living.get(pid)
        if monitor is None:
            monitor = self.living[pid] = ProcessMonitor(pid, self.host, self._known_ancestor(pid))
            if pid in self._reaped and monitor.living():
                del self._reaped[pid]  # that was an earlier process with this pid
            if monitor.pidfd is not None:
                self._selector.register(monitor.pidfd, selectors.EVENT_READ, partial(self.check, pid))
        process = ev.Process(t=ev.now(), process=monitor.id, host=self.host, pid=pid, parent=monitor.parent, task=task)
        self._emit(replace(process, t=hello.t, traced=True, forked=hello.forked) if hello else process)
        return monitor

    def _known_ancestor(self, pid: int) -> int:
        with suppress(psutil.Error):
            while (pid := psutil.Process(pid).ppid()) > 1:
                if pid in self.living:
                    return self.living[pid].id
        return 0

    def _attach(self, pid: int, connection: socket.socket, hello: Hello, descriptors: list[int]) -> None:
        self._close_probe(pid)  # it has called exec
        self.tf_config = hello.tf_config or self.tf_config
        monitor = self.adopt(pid, task_of(hello.tf_config), hello)
        ids = SiteIds(monitor.id, self._emit, self._sources)
        self.probes[pid] = ProbeConnection(
            pid, connection, hello, descriptors, ids, self._model.roster, self._caller_stderr
        )

    def _close_probe(self, pid: int) -> None:
        if probe := self.probes.pop(pid, None):
            probe.close(ev.now())
            self._add_spans(probe.parser.spans.rows)

    def reaped(self, pid: int, code: int) -> None:
        self._reaped = dict([*self._reaped.items(), (pid, code)][-1000:])
        self.check(pid)
        if pid in self._without_code:
            self._record_exit(pid, self._reaped.pop(pid))

    def command_ended(self, code: int) -> None:
        """A shell passes on the signal that ended its child as 128 and its number."""
        for pid in list(self.living):
            self.check(pid)
        abrupt = [pid for pid, exited in self._without_code.items() if self._was_abrupt(exited)]
        if len(abrupt) == 1 and 128 < code < 128 + 32:
            self._record_exit(abrupt[0], 128 - code)

    def _was_abrupt(self, exited: ev.Exited) -> bool:
        member = self._model.roster.members.get(exited.process)
        return member is not None and not member.helper and MilestoneKind.EXITING not in member.milestones

    def _record_exit(self, pid: int, code: int | None) -> None:
        exited = self._without_code.pop(pid)
        was_killed = self._was_abrupt(exited) if code is None else code == -signal.SIGKILL
        self._emit(replace(exited, code=code, out_of_memory=exited.out_of_memory if was_killed else None))

    def check(self, pid: int, measure: bool = False) -> None:
        monitor = self.living.get(pid)
        if monitor is None:
            return
        if stat := monitor.living():
            is_paused = self._stacks.is_pausing(monitor) or monitor.is_paused_briefly(stat, ev.now())
            if measure and not is_paused:
                self._measure(monitor, stat)
            return
        if monitor.pidfd is not None:
            self._selector.unregister(monitor.pidfd)
        monitor.code = self._reaped.pop(pid, monitor.code)
        exited = self.living.pop(pid).exited(ev.now())
        self._close_probe(pid)
        if exited.code is None:
            self._without_code[pid] = replace(exited, t=ev.now())
        else:
            self._emit(replace(exited, t=ev.now()))

    def _measure(self, monitor: ProcessMonitor, stat: procfs.Stat) -> None:
        before = monitor.vitals
        if vitals := monitor.measure(stat, ev.now(), self._is_progressing(monitor)):
            self._emit(vitals)
            has_changed = vitals.busy != before.busy or bool(before.dormant and not vitals.dormant)
            self._stacks_outdated |= has_changed and self._stacks_taken_at > self._model.progress

    def _is_progressing(self, monitor: ProcessMonitor) -> bool:
        """A process that has done nothing in TensorFlow, such as a forked loader, is not worth a close look."""
        progress = self._model.progress_of.get(monitor.id)
        return progress is None or ev.now() - max(progress.step, progress.collective) < ev.SECOND

    def check_all(self) -> None:
        for pid in list(self.living):
            self.check(pid, measure=True)
        self._stacks_outdated &= self._stacks_taken_at > self._model.progress
        paused_for = ev.now() - max(self._model.progress, self._began)
        if self._stacks_outdated and ev.now() - self._stacks_taken_at > max(_RETAKE_AFTER, paused_for // _RETAKES):
            self.take_stacks()

    def read(self, now: int) -> bool:
        """Fold what the spools hold. True if more is waiting."""
        for probe in self.probes.values():
            probe.read(now)
            if rows := probe.parser.spans.take_rows():
                self._add_spans(rows)
        for pid, exited in list(self._without_code.items()):
            if not -ev.SECOND < now - exited.t < _CODE_PATIENCE:
                self._record_exit(pid, None)
        for event in self._stacks.finished(self.living.values()):
            self._emit(event)
        return any(probe.behind for probe in self.probes.values())

    def publish_open(self) -> None:
        self._model.set_open(0, [row for probe in self.probes.values() for row in probe.parser.spans.open_rows()])

    @property
    def dumping(self) -> bool:
        return bool(self._stacks.pending)

    def take_stacks(self, native: bool = False) -> None:
        self._take_stacks({monitor.id for monitor in self.living.values() if native}, stacks.QUICKLY_S)

    def take_last_stacks(self, pausing: Container[int]) -> None:
        """`pausing` has the processes whose running threads are to give their native frames too."""
        self._take_stacks(pausing, stacks.PATIENCE_S)

    def _take_stacks(self, pausing: Container[int], patience_s: float) -> None:
        t = self._stacks_taken_at = ev.now()
        self._stacks_outdated = False
        helpers = self._model.roster.layout.helpers  # a finding waits only for the workers' stacks
        for pid, monitor in sorted(self.living.items(), key=lambda pair: pair[1].id in helpers):
            self._stacks.start(t, monitor, self.probes.get(pid), monitor.id in pausing, patience_s)

    def all_stopped(self) -> bool:
        return all(monitor.vitals.stopped for monitor in self.living.values())

    def close(self) -> None:
        for pid in list(self.probes):
            self._close_probe(pid)
        for pid in list(self._without_code):
            self._record_exit(pid, None)
        os.close(self._listener.detach())
