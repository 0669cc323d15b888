"""Run a program that pauses a process, for a limited time, and never leave that process stopped."""

import os
import shutil
import signal
import subprocess
import time
from contextlib import suppress

from tracetui.collector.processes import procfs

LONGEST_PAUSE_S = 4.0
"""Heartbeats are 5 s apart, and peers give up after 10 s."""
LONGEST_RUN_S = 6.0
"""py-spy first finds the interpreter, which pauses nothing."""
_LONGEST_DEATH_S = 10.0
"""py-spy frees its memory before it lets go, and only `timeout` is ours to wait for."""
_CHECK_S = 0.05


def _state(pid: int) -> str:
    stat = procfs.thread_stat(pid, pid)
    return stat.state if stat else ""


def _is_held(pid: int) -> bool:
    return any(procfs.tracer_of(pid, thread) for thread in procfs.threads(pid))


def is_stopped_for_good(pid: int) -> bool:
    """As opposed to paused by someone's py-spy, such as that of `tracetui dump --native`."""
    tracer = procfs.tracer_of(pid, pid)
    spy = procfs.thread_stat(tracer, tracer) if tracer else None
    return not (spy and spy.name == "py-spy") and _state(pid) in ("t", "T")


def run_pausing(command: list[str], pid: int) -> subprocess.CompletedProcess[bytes]:
    """In a session of its own, since Ctrl-Z would stop it with the process paused. `timeout` ends it if we cannot."""
    was_stopped, limiter = _state(pid) == "T", shutil.which("timeout")
    limited = [limiter, "-s", "KILL", f"{LONGEST_RUN_S + 1:.0f}", *command] if limiter else command
    began = unpaused_at = time.monotonic()
    with subprocess.Popen(limited, stdout=subprocess.PIPE, stderr=subprocess.PIPE, start_new_session=True) as program:
        try:
            while True:
                now = time.monotonic()
                if _state(pid) not in ("t", "T"):
                    unpaused_at = now
                if now - unpaused_at >= LONGEST_PAUSE_S or now - began >= LONGEST_RUN_S:
                    raise subprocess.TimeoutExpired(command, now - began)
                with suppress(subprocess.TimeoutExpired):
                    output, errors = program.communicate(timeout=_CHECK_S)
                    return subprocess.CompletedProcess(command, program.returncode, output, errors)
        finally:
            if program.returncode is None:
                os.killpg(program.pid, signal.SIGKILL)
                program.wait()
            if program.returncode and not was_stopped:
                _resume(pid, was_killed=program.returncode < 0)


def _resume(pid: int, was_killed: bool) -> None:
    """The kernel releases what a dead tracer held, but leaves a SIGSTOP with which it attached.

    On a busy host that may take effect much later, so a tracer that was killed is always followed by SIGCONT.
    """
    deadline = time.monotonic() + _LONGEST_DEATH_S
    while was_killed and _is_held(pid) and time.monotonic() < deadline:
        time.sleep(_CHECK_S)
    time.sleep(_CHECK_S)
    if was_killed or _state(pid) == "T":
        with suppress(OSError):
            os.kill(pid, signal.SIGCONT)
