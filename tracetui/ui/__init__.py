"""The terminal UI. It only reads a recording, so it can come and go without touching the job."""

import gc
import os
import signal
import sys
import threading
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tracetui.job.control import Control
    from tracetui.recording.reader import Recording

_HUNG_UP = 128 + 1
_TIME_TO_CLOSE = 2


def watch(recording: Recording, job: Control | None = None) -> None:
    """Run the UI until the user leaves it. With no job, it is a replay."""
    for name in ("COLUMNS", "LINES"):  # if exported, they would outrank the terminal's size after a resize
        os.environ.pop(name, None)
    # Textual holds a paint back until its next frame. We pace ourselves, so that would only delay each key.
    os.environ.setdefault("TEXTUAL_FPS", "500")
    from tracetui.ui.app import Viewer
    from tracetui.ui.session import Session

    if not os.isatty(2):  # Textual draws there
        sys.__stderr__ = sys.__stdout__  # type: ignore[misc]
    app = Viewer(Session(recording, job))
    # Once a write to the lost terminal has failed, Textual may never finish closing.
    last_resort = threading.Timer(_TIME_TO_CLOSE, os._exit, [_HUNG_UP])
    last_resort.daemon = True

    def hang_up(*_: object) -> None:
        if not last_resort.is_alive():
            last_resort.start()
            app.hung_up = True
            for descriptor in (1, 2):
                if not os.isatty(descriptor):
                    os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)

    previous = signal.signal(signal.SIGHUP, hang_up) if hasattr(signal, "SIGHUP") else None
    gc.freeze()  # a full collection would walk every loaded module, which takes as long as several frames
    try:
        app.run()
    finally:
        if previous is not None:
            signal.signal(signal.SIGHUP, previous)
    if app.hung_up:
        raise SystemExit(_HUNG_UP)
    if app.failure:
        raise app.failure
