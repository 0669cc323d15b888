"""Write every thread's stack, for a collector that may not read them from outside."""

import faulthandler
import threading
import traceback

from tracetui_probes import unpatched
from tracetui_probes.frames import other_threads_frames
from tracetui_probes.protocol import END_OF_STACKS

_MOST_LISTED_THREADS = 100


def dump_stacks(descriptor: int) -> None:
    """faulthandler lists only the newest threads, so the main one is added, in the same format."""
    frames, main = other_threads_frames(), threading.main_thread().ident
    lines = []
    if len(frames) >= _MOST_LISTED_THREADS and main is not None and main in frames:
        lines.append(f"Thread {main:#x} (most recent call first):\n")
        for frame, line in traceback.walk_stack(frames[main]):
            lines.append(f'  File "{frame.f_code.co_filename}", line {line} in {frame.f_code.co_name}\n')
    faulthandler.dump_traceback(descriptor)
    unpatched.write(descriptor, "".join(lines).encode("ascii", "backslashreplace") + END_OF_STACKS)
