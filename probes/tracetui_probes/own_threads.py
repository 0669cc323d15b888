"""Start a thread of ours inside the job."""

from __future__ import annotations

import signal
from typing import Callable

from tracetui_probes import unpatched


def start_without_signals(function: Callable[..., None], *arguments: object) -> None:
    """Signals are the job's. `threading` does not list the thread, since a script may join all that it does."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [])
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        unpatched.start_new_thread(function, arguments)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
