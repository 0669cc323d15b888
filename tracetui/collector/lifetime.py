"""When the job is over, and ending it on request."""

import os
import signal
import socket
import threading
from collections.abc import Callable
from contextlib import suppress

import psutil

from tracetui.collector.processes import procfs
from tracetui.collector.processes.monitor import ProcessMonitor
from tracetui.collector.processes.registry import ProcessRegistry
from tracetui.collector.processes.untraced import is_python
from tracetui.events import types as ev
from tracetui.job.group_signal import ENDING_SIGNALS
from tracetui.job.kill import descendants, end_processes, is_alive
from tracetui.job.settings import Settings

_STRAGGLERS = 300_000
"""Helpers such as multiprocessing's resource tracker outlive their parent by a moment."""
_SLOW_STRAGGLERS = 3 * ev.SECOND
"""On a crowded host that takes longer, so those that are not asleep get this long."""


class Lifetime:
    """The job's processes, as the supervisor and the process table tell of them."""

    def __init__(self, settings: Settings, channel: socket.socket, registry: ProcessRegistry) -> None:
        self.channel = channel
        self.code: int | None = None
        self.command_ended_at = 0
        self.supervised = not settings.installed
        self._root = settings.root
        self._registry = registry
        self._spared = {os.getpid()}
        self._commands = [ProcessMonitor(settings.root, registry.host)] if settings.installed else []
        self._orphans: set[psutil.Process] = set()
        self._killer: threading.Thread | None = None
        self._staying = False
        self._supervisor_stopped = False
        channel.setblocking(False)

    def listen(self, on_signal: Callable[[int], None]) -> bool:
        """Take the supervisor's next message. False if it is gone."""
        try:
            word, *numbers = self.channel.recv(256).split()
        except BlockingIOError, ConnectionResetError:  # a reset is reported once, and before what was last sent
            return True
        except OSError, ValueError:
            self.supervised = False
            return False
        if word == b"stopping":
            self._supervisor_stopped = True
            return True
        first, *rest = map(int, numbers)
        if word == b"started":
            self._commands.append(ProcessMonitor(first, self._registry.host))
        elif word == b"spare":
            self._spared = {os.getpid(), first}
        elif word == b"reaped":
            self._registry.reaped(first, rest[0])
        elif word == b"signal":
            on_signal(first)
        elif word == b"finished":
            self.code = first if self.code is None else self.code
            self._registry.command_ended(first)
            self.command_ended_at = ev.now()
            self._orphans = set(filter(is_python, self.processes()))
        return True

    def _tell(self, message: str) -> None:
        with suppress(OSError):
            self.channel.send(message.encode())

    def processes(self) -> set[psutil.Process]:
        found = descendants(self._root, self._spared) if self.supervised else set()
        known = [*self._registry.living.values(), *self._commands]
        for pid in [monitor.pid for monitor in known if monitor.living()] + [
            p.pid for p in self._orphans if is_alive(p)
        ]:
            with suppress(psutil.Error):
                if (process := psutil.Process(pid)) not in found:
                    found |= {process, *descendants(pid, self._spared)}
        return found

    @property
    def commands(self) -> list[int]:
        return [monitor.pid for monitor in self._commands]

    def suspended(self) -> bool:
        """By Ctrl-Z or a scheduler, which is no hang."""
        stat = procfs.stat(self._root) if self.supervised and self._registry.all_stopped() else None
        return bool(stat and stat.stopped)

    def signals_on_their_way(self) -> set[int]:
        """Those that end a job, and that a supervisor with no CPU has yet to tell of."""
        if self.command_ended_at or not self.supervised:
            return set()
        return procfs.pending_signals(self._root) & ENDING_SIGNALS

    def wake_supervisor(self) -> None:
        """It has stopped because the job did, and cannot see for itself that the job alone was continued."""
        stats = (command.living() for command in self._commands)
        if self._supervisor_stopped and not all(stat and stat.stopped for stat in stats):
            self._supervisor_stopped = False
            if self.supervised and (stat := procfs.stat(self._root)) and stat.stopped:
                os.kill(self._root, signal.SIGCONT)

    def pids(self) -> list[int]:
        return [*self._registry.living, *self.commands]

    def end(self, code: int | None, grace: float, complain: Callable[[str], None]) -> None:
        def kill() -> None:
            if survivors := end_processes(self.processes, grace):
                complain(f"even SIGKILL has not ended pid {', '.join(map(str, survivors))}, as when a driver is stuck")

        if code is not None:
            self.code = code
            self._tell(f"ended {code}")
        self._killer = threading.Thread(target=kill, daemon=True)
        self._killer.start()

    def _will_some_stay(self, waited: int) -> bool:
        if not _STRAGGLERS < waited < _SLOW_STRAGGLERS:
            return waited > _STRAGGLERS
        stats = (procfs.thread_stat(process.pid, process.pid) for process in self.processes())
        states = {stat.state for stat in stats if stat} - {"Z", "X"}
        return states == {"S"}

    def is_over(self, now: int) -> bool:
        if self.supervised and not self.command_ended_at:
            return False
        if self._killer and self._killer.is_alive():
            return False
        self._registry.accept()
        if (
            self._registry.living
            or any(map(is_alive, self._orphans))
            or any(monitor.living() for monitor in self._commands)
        ):
            if self.command_ended_at and not self._staying and self._will_some_stay(now - self.command_ended_at):
                self._staying = True
                self._tell("staying")
            return False
        if self.code is None and self._commands:
            self.code = self._commands[0].exited(now).code
        return True
