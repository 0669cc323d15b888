"""Sample Python's stacks for a moment, when the collector has slow steps to explain. The job is never paused."""

from __future__ import annotations

import re
import threading
import time
import traceback
from contextlib import suppress
from functools import lru_cache
from types import FrameType

from tracetui_probes import own_threads, protocol, spans, unpatched
from tracetui_probes.connection import collector
from tracetui_probes.frames import is_probe_file, other_threads_frames
from tracetui_probes.thread_state import Frame, Origin, user_frame

_MEAN_PAUSE_S = 0.025
_GOLDEN_RATIO = 0.618034
"""It spreads the pauses, so that they keep time with no loop. `random` would draw from the job's own generator."""
_LONG_OP_S = 0.001
_MOST_FRAMES = 12
_MOST_CALLBACKS = 8
_CALLS_BACK = re.compile(r"/python/ops/script_ops\.py|keras/.*(?:data_adapter|data_utils)")
_FETCHES_RESULT = ("_numpy", "numpy", "async_wait", "sync_executors")


@lru_cache(maxsize=4096)
def _calls_back(path: str) -> bool:
    """Whether TensorFlow or Keras runs a generator, a `numpy_function` or a Sequence from this file."""
    return bool(_CALLS_BACK.search(path))


def _read(top: FrameType) -> tuple[list[Frame], int]:
    """The user's frames, innermost first, and how many of them run in a callback."""
    frames: list[Frame] = []
    in_callback = 0
    for frame, line in traceback.walk_stack(top):
        code = frame.f_code
        if _calls_back(code.co_filename):
            in_callback = len(frames)
        elif (found := user_frame(code.co_filename, line or 0, code.co_name)) and found not in frames[-1:]:
            frames.append(found)
    return frames[:_MOST_FRAMES], in_callback


def _positions() -> set[tuple[FrameType, int]]:
    """It holds the frames, since the id of one that is freed goes to the next op's."""
    tops = other_threads_frames().values()
    return {(top, top.f_lasti) for top in tops if not is_probe_file(top.f_code.co_filename)}


def _look(stepping_thread: int) -> dict[str, object]:
    tops = other_threads_frames()
    stacks = {thread: _read(top) for thread, top in tops.items()}
    stepping = stacks[stepping_thread][0] if stepping_thread in stacks else []
    callbacks = [frames[:count] for frames, count in stacks.values() if count][:_MOST_CALLBACKS]
    code = tops[stepping_thread].f_code if stepping_thread in tops else None
    fetches_result = bool(code and code.co_name in _FETCHES_RESULT and "/tensorflow/" in code.co_filename)
    for frames in (stepping, *callbacks):
        spans.declare_cells(Origin(tuple(frames)))
    return {"stepping": stepping, "callbacks": callbacks, "fetches_result": fetches_result}


def _stays_in_one_op() -> bool:
    """Threads that all wait for each other are in none. An eager run sleeps so when a replica's is slow to end."""
    before = _positions()
    unpatched.sleep(_LONG_OP_S)
    return _positions() == before and any(top.f_code.co_filename != threading.__file__ for top, _ in before)


def _sample(stepping_thread: int, is_eager: bool) -> None:
    with suppress(Exception):  # such as the interpreter's shutting down; a note then goes without its line
        began = previous = time.monotonic()
        count, is_last = 0, False
        while collector.connected and not is_last:
            count += 1
            unpatched.sleep(_MEAN_PAUSE_S * (0.5 + count * _GOLDEN_RATIO % 1))
            in_long_op = is_eager and _stays_in_one_op()
            now = time.monotonic()
            is_last = max(now - began, count * _MEAN_PAUSE_S) >= protocol.SAMPLING_S
            # One that had to wait for the GIL stands for all of that time.
            weight, previous = round((now - previous) * 1e6), now
            collector.send("Sample", weight=weight, in_long_op=in_long_op, is_last=is_last, **_look(stepping_thread))


def _start(request: bytes) -> None:
    """The new thread inherits the standby thread's blocked signals."""
    stepping_thread, is_eager = map(int, request.split())
    own_threads.start(_sample, stepping_thread, bool(is_eager))


def install() -> None:
    collector.on_request(protocol.SAMPLE_STACKS, _start)
