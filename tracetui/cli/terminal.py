"""Whether someone is there to see a UI, and a progress bar for work that turns out to be long."""

import io
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from tracetui.errors import UserError
from tracetui_probes.writing import write_all

_LONG_S = 0.5


def has_terminal() -> bool:
    return os.isatty(0) and os.isatty(1) and os.environ.get("TERM") != "dumb"


def can_show_job() -> bool:
    """Whoever redirects stderr wants the job's there, so that run is headless."""
    return has_terminal() and os.isatty(2)


class _Stream(io.RawIOBase):
    """Standard output or error. Only the first failure to write counts, and only for output."""

    def __init__(self, descriptor: int) -> None:
        self.name = descriptor
        self._descriptor = descriptor
        self._failed = False

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._descriptor

    def isatty(self) -> bool:
        return os.isatty(self._descriptor)

    def write(self, data: Any) -> int:
        try:
            if not self._failed:
                write_all(self._descriptor, bytes(data))
        except OSError as error:
            self._failed = True
            if self._descriptor == 1:
                raise UserError(f"cannot write to standard output: {error.strerror}") from error
        return len(data)


def guard_streams() -> None:
    """Libraries would turn a full disk or a closed pipe into a traceback, or into exit code 1, which is a verdict."""
    encoding = sys.stdout.encoding if sys.stdout else None
    sys.stdout = io.TextIOWrapper(_Stream(1), encoding, "replace", write_through=True)
    sys.stderr = io.TextIOWrapper(_Stream(2), encoding, "backslashreplace", write_through=True)


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[float | None], None]]:
    """Yields a function that takes the share done, or None if that is unknown."""
    began = time.monotonic()
    bars: list[Any] = []

    def advance(share: float | None) -> None:
        if not bars and time.monotonic() - began > _LONG_S and os.isatty(2):
            from rich.console import Console
            from rich.progress import Progress

            bars.append(stack.enter_context(Progress(console=Console(stderr=True), transient=True)))
            bars[0].add_task(title, total=None if share is None else 1)
        for bar in bars:
            bar.update(bar.task_ids[0], completed=share)

    with ExitStack() as stack:
        yield advance
