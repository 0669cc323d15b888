"""Run the UI in a pseudo-terminal, press its keys and read what it paints."""

import os
import pty
import select
import subprocess
import sys
import termios
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import psutil

COLUMNS, ROWS = 160, 48
QUIET = 0.15
"""Seconds without output, after which a frame counts as painted."""
# An installed copy does not compile itself at every start.
INSTALLED = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}


class Answer(NamedTuple):
    """Milliseconds after a key. A frame is worked out whole before any of it is written."""

    first_byte: float
    last_byte: float


class Screen:
    """The UI's process, seen through its pseudo-terminal."""

    def __init__(self, master: int, process: subprocess.Popen[bytes]) -> None:
        self._master = master
        self.process = psutil.Process(process.pid)

    def read(self, seconds: float) -> bytes:
        return os.read(self._master, 1 << 20) if select.select([self._master], [], [], max(seconds, 0))[0] else b""

    def read_until(self, deadline: float) -> Iterator[bytes]:
        """The deadline is by `time.monotonic`."""
        while (painted := self.read(deadline - time.monotonic())) or time.monotonic() < deadline:
            yield painted

    def wait_for(self, text: str) -> None:
        seen = b""
        while text.encode() not in seen:
            if not (more := self.read(30)):
                raise TimeoutError(f"{text!r} never showed")
            seen += more

    def type(self, keys: str) -> None:
        os.write(self._master, keys.encode())

    def press(self, keys: str) -> Answer | None:
        """None if the screen did not change."""
        began, times = time.perf_counter(), []
        self.type(keys)
        while self.read(QUIET if times else 0.5):
            times.append((time.perf_counter() - began) * 1000)
        return Answer(times[0], times[-1]) if times else None

    def peak_megabytes(self) -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


@contextmanager
def screen_of(*arguments: object) -> Iterator[Screen]:
    """The arguments are Python's."""
    master, slave = pty.openpty()
    termios.tcsetwinsize(slave, (ROWS, COLUMNS))
    environment = INSTALLED | {"TERM": "xterm-256color", "COLORTERM": "truecolor"}
    command = [sys.executable, *map(str, arguments)]
    process = subprocess.Popen(command, stdin=slave, stdout=slave, stderr=slave, env=environment)
    try:
        yield Screen(master, process)
    finally:
        process.kill()
        process.wait()
        os.close(master)
        os.close(slave)
