"""Observe a function without changing what it does, whatever goes wrong in the observer."""

from __future__ import annotations

import functools
import signal
import sys
import traceback
from threading import get_ident
from typing import Any, Callable, Optional

from tracetui_probes.connection import collector, limitation
from tracetui_probes.protocol import LEAVE_ALL
from tracetui_probes.thread_state import state

After = Callable[[Any, Optional[BaseException]], None]
Before = Callable[..., Optional[After]]


def observed(original: Callable[..., Any], before: Before, name: str) -> Callable[..., Any]:
    """`before` gets the call's arguments. If it returns a function, that gets the result and the error."""

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        after = None
        if collector.connected:
            try:
                after = before(*args, **kwargs)
            except BaseException as fault:
                if not _is_ours(name, fault):
                    raise
        try:
            result = original(*args, **kwargs)
        except BaseException as error:
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next  # hides this frame
            if after:
                try:
                    after(None, error)
                except BaseException as fault:
                    if not _is_ours(name, fault):
                        raise
            raise
        if after:
            try:
                after(result, None)
            except BaseException as fault:
                if not _is_ours(name, fault):
                    raise
        return result

    return unconverted(functools.update_wrapper(wrapper, original, updated=()))


def unconverted(function: Callable[..., Any]) -> Callable[..., Any]:
    """AutoGraph calls such a function as it is. `do_not_convert` would also stop it converting callees."""
    function.autograph_info__ = None  # type: ignore[attr-defined]
    return function


def _is_ours(name: str, fault: BaseException) -> bool:
    """Notes a probe's failure. What a signal's handler raises in the middle of a probe is the job's."""
    collector.write(b"%b %d\n" % (LEAVE_ALL, get_ident()))
    state.forget()
    if not isinstance(fault, Exception) or _came_from_a_handler(fault):
        return False
    probe_failed(name, fault)
    return True


def _came_from_a_handler(fault: Exception) -> bool:
    """A handler is registered, or is given the frame that it interrupted."""
    handlers = [getattr(signal.getsignal(number), "__code__", None) for number in signal.valid_signals()]
    frames = [frame for frame, _ in traceback.walk_tb(fault.__traceback__)]
    for interrupted, frame in zip(frames, frames[1:]):
        values = [item for value in frame.f_locals.values() for item in (value if type(value) is tuple else [value])]
        given = "/tracetui_probes/" not in frame.f_code.co_filename and any(value is interrupted for value in values)
        if given or frame.f_code in handlers:
            return True
    return False


def probe_failed(name: str, fault: Exception) -> None:
    limitation(f"the probe on {name} failed with {type(fault).__name__}, so some of its events are missing", fault)


def find(path: str) -> Any:
    """`distribute.values:Mirrored` names something under `tensorflow.python`. None if this version lacks it."""
    module, _, attribute = path.partition(":")
    found: Any = sys.modules.get(f"tensorflow.python.{module}")
    return getattr(found, attribute, None) if attribute else found


def patch(owner: Any, name: str, before: Before) -> None:
    """`owner` is an object or a path for `find`."""
    label = f"{owner.partition(':')[2] or owner}.{name}" if isinstance(owner, str) else name
    target = find(owner) if isinstance(owner, str) else owner
    original = getattr(target, name, None)
    if target is None or original is None:
        limitation(f"this TensorFlow has no {label}, so that is not traced")
    else:
        setattr(target, name, observed(original, before, label))
