"""Whether someone is there to see a UI, and a progress bar for work that turns out to be long."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

_LONG_S = 0.5


def has_terminal() -> bool:
    return os.isatty(0) and os.isatty(1) and os.environ.get("TERM") != "dumb"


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
