"""A viewer's handle on a running job. The viewer reads the recording itself; this only carries requests."""

import os
import re
import socket
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Protocol

from tracetui.errors import UserError
from tracetui.job.launch import COLLECTOR_MODULE
from tracetui.job.settings import Settings
from tracetui_probes import protocol

PING, WATCH, STACKS, NATIVE_STACKS, STOP = b"ping", b"watch", b"stacks", b"native", b"stop"
_PROFILE = b"profile "


def steps_to_profile(request: bytes) -> int:
    """0 if it asks for something else."""
    match = re.fullmatch(_PROFILE + rb"(\d{1,9})", request)
    return int(match[1]) if match else 0


class Control(Protocol):
    """No method blocks."""

    def watch(self, closely: bool = True) -> bool:
        """False once the collector is gone. Watching `closely` has it write sooner, which costs CPU."""

    def take_stacks(self, native: bool = False) -> None: ...

    def profile(self, steps: int) -> None:
        """The recording says when it has begun, and how it went."""

    def stop(self) -> None:
        """Save the evidence and end the job."""


class LocalControl:
    def __init__(self, folder: Path) -> None:
        self._socket = socket.socket(fileno=protocol.connect(str(folder)))
        self._socket.setblocking(False)
        self._alive = True
        self._watched, self._closely = 0.0, False

    def watch(self, closely: bool = True) -> bool:
        if time.monotonic() - self._watched > (0.5 if closely else 1) or closely != self._closely:
            self._watched, self._closely = time.monotonic(), closely
            self._send(WATCH if closely else PING)
        return self._alive

    def take_stacks(self, native: bool = False) -> None:
        self._send(NATIVE_STACKS if native else STACKS)

    def profile(self, steps: int) -> None:
        self._send(_PROFILE + b"%d" % steps)

    def stop(self) -> None:
        self._send(STOP)

    def _send(self, request: bytes) -> None:
        try:
            self._socket.send(request)
        except BlockingIOError:
            pass
        except OSError:
            self._alive = False


class RunningJob(NamedTuple):
    folder: Path
    settings: Settings

    def __str__(self) -> str:
        return f"{self.settings.root}  {' '.join(self.settings.command)[:60]}  {self.settings.record}"


def running_jobs() -> list[RunningJob]:
    """This user's, on this host. Jobs may each have their own TMPDIR, so their collectors are asked."""
    found = {}
    for pid in os.listdir("/proc") if os.path.isdir("/proc") else ():
        with suppress(OSError, ValueError, TypeError):  # under hidepid, others' processes are refused
            entry = Path("/proc", pid, "cmdline")
            words = entry.read_text(errors="surrogateescape").split("\0")
            if words[2:4] == ["-m", COLLECTOR_MODULE] and entry.stat().st_uid == os.geteuid():
                found[words[4]] = RunningJob(Path(words[4]), Settings.load(Path(words[4])))
    return list(found.values())


def find_job(name: str | None) -> RunningJob:
    """By its pid, or by a part of its command or its recording's path."""
    jobs = running_jobs()
    if not jobs:
        raise UserError("no traced job of yours is running on this host; `tracetui replay` opens the last recording")
    exact = [
        j for j in jobs if name and (name == str(j.settings.root) or str(Path(name).absolute()) == j.settings.record)
    ]
    matching = exact or [
        job for job in jobs if not name or name in f"{' '.join(job.settings.command)} {job.settings.record}"
    ]
    if len(matching) != 1:
        problem = "several jobs are running" if matching else f"no running job matches {name}"
        raise UserError(f"{problem}; name one by its number:\n" + "\n".join(f"  {job}" for job in matching or jobs))
    return matching[0]
