"""The job's parent. It passes on signals and returns the exit code; whatever else fails, the job goes on."""

import ctypes
import os
import resource
import shutil
import signal
import subprocess
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import NoReturn

from tracetui.errors import CannotTrace, UserError, say
from tracetui.job import launch, paths, streams
from tracetui.job.group_signal import ENDING_SIGNALS, GroupSignalDetector
from tracetui.job.log_file import LogFile
from tracetui.job.settings import Settings, remove_folder

_PR_SET_CHILD_SUBREAPER = 36
_PR_SET_PTRACER = 0x59616D61
_SI_KERNEL = 0x80
_PASSED_ON = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}
_STOPPING = {signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU}
_FROM_A_TERMINAL = {signal.SIGINT, signal.SIGQUIT, signal.SIGWINCH, *_STOPPING}
_SENDER_LAG_S = 0.05
"""A scheduler signals a job's processes one by one."""
_SIGNAL_CHECK_S = 0.002
_WRITING_S = 2.0
_LAST_WORDS_S = 12.0
_libc = ctypes.CDLL(None)


def check_command(command: list[str]) -> None:
    program = command[0]
    if shutil.which(program):
        return
    hint = f"; try `tracetui run -- python {program}`" if program.endswith(".py") else ""
    if os.path.exists(program):
        raise UserError(f"cannot run {program}: it is not an executable on PATH{hint}", 126)
    raise UserError(f"command not found: {program}", 127)


class Supervisor:
    """The parent of a job and of its collector. With no settings, the job is untraced."""

    def __init__(self, command: list[str], settings: Settings | None, workers: int | None) -> None:
        """Starts them."""
        self._logs = {worker: LogFile(path) for worker, path in settings.logs.items()} if settings else {}
        if self._logs:
            os.dup2(next(iter(self._logs.values())).descriptor, 2)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        self._ending = {number for number in ENDING_SIGNALS if signal.getsignal(number) != signal.SIG_IGN}
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _PASSED_ON)
        _libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # orphans stay findable
        self._collector = _start_collector(settings) if settings else None
        self._running: dict[int, subprocess.Popen[bytes]] = {}
        self._stopped: dict[int, int] = {}
        self._asked_to_stop = False
        self._code = 0
        self._interrupts = 0
        self._start_job(command, settings, workers, mask)
        streams.release_inherited()
        self._group_signals = GroupSignalDetector(lambda pid: self._tell("spare", pid))

    def _start_job(
        self, command: list[str], settings: Settings | None, workers: int | None, mask: Iterable[int]
    ) -> None:
        environment = launch.original_environment() | (settings.variables if settings else {})
        if self._collector:
            environment |= launch.probe_variables(self._collector.folder, environment)
        if self._logs:
            environment.setdefault("PYTHONUNBUFFERED", "1")  # as prompt as it would be on a terminal

        def before_exec() -> None:
            if self._collector:  # lets py-spy in under Yama, even where the probes cannot load
                _libc.prctl(_PR_SET_PTRACER, self._collector.process.pid, 0, 0, 0)
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

        for worker, variables in (launch.local_cluster(workers) if workers else {"": {}}).items():
            log = self._logs[worker].descriptor if self._logs else None
            try:
                process = subprocess.Popen(
                    command,
                    env=environment | variables,
                    stdout=log,
                    stderr=log,
                    close_fds=False,  # MPI hands its ranks open descriptors
                    preexec_fn=before_exec,
                )
            except OSError as error:
                self._abandon()
                raise UserError(f"cannot run {command[0]}: {error.strerror}", 126) from error
            self._running[process.pid] = process
            self._tell("started", process.pid)

    def _abandon(self) -> None:
        for process in self._running.values():
            process.kill()
        if self._collector:
            self._collector.process.kill()
            remove_folder(self._collector.folder)

    def _tell(self, word: str, *numbers: int) -> None:
        if self._collector:
            self._collector.tell(word, *numbers)

    def wait(self) -> int:
        """The job's exit code, negative for a signal."""
        relay = self._collector.relay_stderr() if self._collector else None
        while self._running:
            self._next_signals()
        self._flush_logs()
        if self._collector and relay and self._see_out(self._collector):
            relay.finish(_WRITING_S)
        self._flush_logs()
        self._group_signals.dismiss()
        return self._code

    def _flush_logs(self) -> None:
        for log in self._logs.values():
            log.flush(_WRITING_S)

    def _see_out(self, collector: launch.CollectorProcess) -> bool:
        """False if it stays, for processes that outlive the command."""
        collector.tell("finished", self._code)
        collector.wake()
        while (words := collector.hear(_LAST_WORDS_S)) and words != ["done"]:
            if words[0] == "ended":
                self._code = int(words[1])
            elif words[0] == "staying":
                if not self._interrupts:
                    return False
                say("some of the job's processes are still running. Ctrl-C again ends them if they are blocked.")
                while collector.process.returncode is None:
                    if (self._ending - {signal.SIGINT}) & self._next_signals():
                        return False
        remove_folder(collector.folder)
        return True

    def _next_signals(self) -> set[int]:
        received: list[signal.struct_siginfo] = []
        deadline = None
        info: signal.struct_siginfo | None = signal.sigwaitinfo(_PASSED_ON)
        while info:
            if info.si_signo == signal.SIGCHLD and info.si_code > 0:
                self._reap()
            elif info.si_pid != os.getpid():  # our own write to a closed pipe is nothing to the job
                self._note(info.si_signo, {earlier.si_signo for earlier in received})
                received.append(info)
                deadline = deadline or time.monotonic() + _SENDER_LAG_S
            info = _signal_before(deadline) if deadline else None
        self._reap()  # a SIGCHLD that somebody sent may have hidden the kernel's
        sent_to_group = self._group_signals.take() if received else set()
        numbers = [info.si_signo for info in received]
        for index, info in enumerate(received):
            if _is_cancelled(info.si_signo, {*numbers[index:], *signal.sigpending()}):
                continue
            typed = info.si_code == _SI_KERNEL and info.si_signo in _FROM_A_TERMINAL
            self._pass_on(info.si_signo, typed or info.si_signo in sent_to_group)
        if signal.SIGINT in numbers and signal.SIGINT in self._ending:
            self._on_interrupt()
        self._stop_with_job()
        return set(numbers)

    def _note(self, number: int, just_received: set[int]) -> None:
        """`timeout` signals us and then our group, which is no second Ctrl-C."""
        if number in self._ending - just_received:
            self._tell("signal", number)
        elif number in _STOPPING or number == signal.SIGCONT:
            self._asked_to_stop = number in _STOPPING

    def _pass_on(self, number: int, everyone_got_it: bool) -> None:
        for pid in self._running:
            with suppress(ProcessLookupError, PermissionError):
                if not (everyone_got_it and os.getpgid(pid) == os.getpgrp()):
                    os.kill(pid, number)

    def _on_interrupt(self) -> None:
        self._interrupts += 1
        if self._collector and self._collector.process.returncode is None:
            self._collector.wake()
        elif self._interrupts == 2:
            say("the job is untraced, so Ctrl-C is only passed on. If it is blocked, Ctrl-\\ ends it.")

    def _stop_with_job(self) -> None:
        """A shell learns of Ctrl-Z from us. A job that handles the signal does not stop, so neither do we."""
        if not (self._asked_to_stop and self._running and self._running.keys() <= self._stopped.keys()):
            return
        self._asked_to_stop = False
        number = self._stopped[next(iter(self._running))]
        if signal.SIGCONT not in signal.sigpending():
            self._tell("stopping")
            os.kill(os.getpid(), number)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, {number})
            signal.pthread_sigmask(signal.SIG_BLOCK, {number})

    def _reap(self) -> None:
        with suppress(ChildProcessError):
            while (change := os.waitpid(-1, os.WNOHANG | os.WUNTRACED | os.WCONTINUED))[0]:
                pid, status = change
                self._stopped.pop(pid, None)
                if os.WIFSTOPPED(status):
                    self._stopped[pid] = os.WSTOPSIG(status)
                elif not os.WIFCONTINUED(status):
                    self._on_exit(pid, os.waitstatus_to_exitcode(status))

    def _on_exit(self, pid: int, code: int) -> None:
        if self._collector and pid == self._collector.process.pid:
            self._collector.process.returncode = code
            if code:
                say("the collector has died. The job goes on untraced; the recording holds what came before.")
            return
        if pid == self._group_signals.pid:
            self._group_signals.reaped(code)
            return
        self._tell("reaped", pid, code)
        if pid in self._running:
            self._running.pop(pid).returncode = code
            self._code = self._code or code


def _signal_before(deadline: float) -> signal.struct_siginfo | None:
    """If we are stopped past its timeout, Python's `sigtimedwait` returns uninitialised memory. So it gets none."""
    while not (info := signal.sigtimedwait(_PASSED_ON, 0)) and time.monotonic() < deadline:
        time.sleep(_SIGNAL_CHECK_S)
    return info


def _is_cancelled(number: int, later: set[int]) -> bool:
    """The kernel lets a stop cancel a pending SIGCONT and the reverse, so the detector has lost sight of it too."""
    if number == signal.SIGCONT:
        return bool(later & _STOPPING)
    return number in _STOPPING and signal.SIGCONT in later


def _start_collector(settings: Settings) -> launch.CollectorProcess | None:
    try:
        return launch.CollectorProcess(settings)
    except CannotTrace as error:
        if settings.logs or not paths.is_scheduled():
            raise
        os.unlink(settings.record)
        say(f"{error}. The job runs untraced.")
        return None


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
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        supervisor = Supervisor(command, settings, workers)
        os.close(report)
        supervisor.wait()
    except (UserError, OSError) as error:
        os.write(report, str(error).encode(errors="replace"))
    finally:
        os._exit(0)
