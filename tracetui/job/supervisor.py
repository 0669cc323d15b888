"""The job's parent. It passes on signals and returns the exit code; whatever else fails, the job goes on."""

from __future__ import annotations

import ctypes
import os
import resource
import shutil
import signal
import subprocess
from contextlib import suppress
from typing import NoReturn

from tracetui.errors import UserError, say
from tracetui.job import launch
from tracetui.job.group_signal import GroupSignalDetector
from tracetui.job.settings import Settings, remove_folder

_PR_SET_CHILD_SUBREAPER = 36
_ENDING = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT}
_PASSED_ON = _ENDING | {signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGXCPU, signal.SIGWINCH}
_LAST_WORDS_S = 10.0


def check_command(command: list[str]) -> None:
    program = command[0]
    if shutil.which(program):
        return
    hint = f"; try `tracetui run -- python {program}`" if program.endswith(".py") else ""
    if os.path.exists(program):
        raise UserError(f"cannot run {program}: it is not an executable on PATH{hint}", 126)
    raise UserError(f"command not found: {program}", 127)


class Supervisor:
    def __init__(self, command: list[str], settings: Settings, workers: int | None) -> None:
        """Starts the collector and the job."""
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        self._signals = {number for number in _PASSED_ON if signal.getsignal(number) != signal.SIG_IGN}
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {*self._signals, signal.SIGCHLD})
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # orphans stay findable
        self._collector = launch.CollectorProcess(settings)
        self._running: dict[int, subprocess.Popen[bytes]] = {}
        self._code = 0
        self._interrupts = 0
        environment = launch.original_environment() | settings.variables
        environment |= launch.probe_variables(self._collector.folder, environment)
        if settings.logs:
            environment.setdefault("PYTHONUNBUFFERED", "1")  # as prompt as it would be on a terminal
        for worker, variables in (launch.local_cluster(workers) if workers else {"": {}}).items():
            log = os.open(settings.logs[worker], os.O_WRONLY | os.O_APPEND) if settings.logs else None
            try:
                process = subprocess.Popen(
                    command,
                    env=environment | variables,
                    stdout=log,
                    stderr=log,
                    close_fds=False,  # MPI hands its ranks open descriptors
                    preexec_fn=lambda: signal.pthread_sigmask(signal.SIG_SETMASK, mask),
                )
            except OSError as error:
                for started in (self._collector.process.pid, *self._running):
                    os.kill(started, signal.SIGKILL)
                remove_folder(self._collector.folder)
                raise UserError(f"cannot run {command[0]}: {error.strerror}", 126) from error
            self._running[process.pid] = process
            self._collector.tell("started", process.pid)
        self._group_signals = GroupSignalDetector(lambda pid: self._collector.tell("spare", pid))

    def wait(self) -> int:
        """The job's exit code, negative for a signal."""
        try:
            return self._wait()
        finally:
            self._group_signals.dismiss()

    def _wait(self) -> int:
        while self._running:
            self._next_signal()
        self._collector.tell("finished", self._code)
        self._collector.wake()
        while words := self._collector.hear(_LAST_WORDS_S):
            if words[0] == "ended":
                self._code = int(words[1])
            elif words[0] == "staying":
                if not self._interrupts:
                    return self._code
                say("some of the job's processes are still running. Ctrl-C again ends them.")
                while self._collector.process.returncode is None:
                    self._next_signal()
        remove_folder(self._collector.folder)
        return self._code

    def _next_signal(self) -> None:
        received = signal.sigwaitinfo({*self._signals, signal.SIGCHLD})
        number = received.si_signo
        if number == signal.SIGCHLD:
            self._reap()
            return
        if number in _ENDING:
            self._collector.tell("signal", number)
        everyone_got_it = self._group_signals.got(number)
        for pid in self._running:
            with suppress(ProcessLookupError, PermissionError):
                if not (everyone_got_it and os.getpgid(pid) == os.getpgrp()):
                    os.kill(pid, number)
        if number == signal.SIGINT:
            self._interrupts += 1
            self._collector.wake()
            if self._interrupts > 1 and self._collector.process.returncode is not None:
                from tracetui.job.kill import descendants, end_processes

                end_processes(lambda: descendants(os.getpid(), {self._group_signals.pid}), grace=1)
        elif number in _ENDING and not self._running:
            leave_as(self._code)

    def _reap(self) -> None:
        with suppress(ChildProcessError):
            while (reaped := os.waitpid(-1, os.WNOHANG))[0]:
                pid, code = reaped[0], os.waitstatus_to_exitcode(reaped[1])
                if pid == self._collector.process.pid:
                    self._collector.process.returncode = code
                    if code:
                        say("the collector has died. The job goes on untraced; the recording holds what came before.")
                    continue
                self._collector.tell("reaped", pid, code)
                if pid in self._running:
                    self._running.pop(pid).returncode = code
                    self._code = self._code or code


def leave_as(code: int) -> NoReturn:
    """End as the job did, so that a shell or scheduler sees the same status."""
    if code < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # ours would overwrite the job's core file
        if -code != signal.SIGKILL:
            signal.signal(-code, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {-code})
        os.kill(os.getpid(), -code)
    os._exit(code if code >= 0 else 128 - code)


def start_detached(command: list[str], settings: Settings, workers: int | None) -> None:
    """Supervise in a session with no terminal, so that losing ours stops nothing."""
    errors, report = os.pipe()
    if os.fork():
        os.close(report)
        with open(errors, encoding="utf-8") as pipe:
            if message := pipe.read():
                raise UserError(message, 126)
        return
    try:
        os.setsid()
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        log = os.open(next(iter(settings.logs.values())), os.O_WRONLY | os.O_APPEND)
        os.dup2(log, 1)
        os.dup2(log, 2)
        supervisor = Supervisor(command, settings, workers)
        os.close(report)
        supervisor.wait()
    except (UserError, OSError) as error:
        os.write(report, str(error).encode(errors="replace"))
    finally:
        os._exit(0)
