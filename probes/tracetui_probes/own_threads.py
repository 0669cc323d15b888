"""Start a thread of ours inside the job."""

from __future__ import annotations

import signal
from typing import Callable

from tracetui_probes import unpatched


def run_own_thread(function: Callable[..., None], *arguments: object) -> None:
    """By this frame, the collector leaves the thread out of the job's stacks."""
    function(*arguments)


def start(function: Callable[..., None], *arguments: object) -> None:
    """`threading` does not list the thread, since a script may join all that it does. It inherits blocked signals."""
    unpatched.start_new_thread(run_own_thread, (function, *arguments))


def start_without_signals(function: Callable[..., None], *arguments: object) -> None:
    """Signals are the job's."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [])
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        start(function, *arguments)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
