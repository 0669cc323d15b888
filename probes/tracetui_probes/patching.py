"""Observe a function without changing what it does, whatever goes wrong in the observer."""

from __future__ import annotations

import signal
import sys
from functools import partial
from operator import attrgetter
from threading import get_ident
from types import FrameType, MethodType, TracebackType
from typing import Any, Callable, Optional

from tracetui_probes.connection import collector, limitation
from tracetui_probes.native import library
from tracetui_probes.protocol import LEAVE_ALL
from tracetui_probes.thread_state import state

After = Callable[[Any, Optional[BaseException]], None]
Before = Callable[..., Optional[After]]


class _Observed:
    """Passes for the original function in every way that it can be asked about.

    A call goes straight to native code. A Python wrapper's frame would show in tracebacks and in the stacks that
    TensorFlow saves with its ops, and would take the caller's place for a warning.
    """

    autograph_info__ = None
    """AutoGraph calls it as it is. `do_not_convert` would also stop it converting callees."""
    __call__ = property(attrgetter("_call"))
    __class__ = property(attrgetter("_original.__class__"))
    _bind = MethodType  # a module's globals are gone late in Python's shutdown

    def __init__(self, original: Callable[..., Any], call: Callable[..., Any]) -> None:
        self._original = original
        self._call = call
        self.__doc__ = getattr(original, "__doc__", None)
        self.__module__ = getattr(original, "__module__", "")

    def __get__(self, instance: object, owner: object = None) -> object:
        return self if instance is None else self._bind(self, instance)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)

    def __repr__(self) -> str:
        return repr(self._original)

    def __reduce__(self) -> str:
        return self._original.__qualname__


def observed(original: Callable[..., Any], before: Before, name: str, always: bool = False) -> Any:
    """`before` gets the call's arguments. If it returns a function, that gets the result and the error.

    Neither runs once Python is shutting down, nor, unless `always`, without a collector.
    """
    parts = original, before, partial(_is_ours, name), always or collector.connected
    return _Observed(original, library.tracetui_observed_call(parts))


def _is_ours(name: str, fault: BaseException) -> bool:
    """Notes a probe's failure. What a signal's handler raises in the middle of a probe is the job's."""
    collector.write(b"%b %d\n" % (LEAVE_ALL, get_ident()))
    state.forget()
    handlers_part = _handlers_part(fault.__traceback__)
    if handlers_part or not isinstance(fault, Exception):
        fault.__traceback__ = handlers_part
        return False
    probe_failed(name, fault)
    return True


def _handlers_part(entry: TracebackType | None) -> TracebackType | None:
    """What follows the frames of the probe that was interrupted."""
    while entry and not _is_a_handler(entry.tb_frame):
        entry = entry.tb_next
    return entry


def _is_a_handler(frame: FrameType) -> bool:
    """A handler is registered, or is given the frame that it interrupted."""
    if "/tracetui_probes/" in frame.f_code.co_filename:
        return False
    handlers = [getattr(signal.getsignal(number), "__code__", None) for number in signal.valid_signals()]
    values = [item for value in frame.f_locals.values() for item in (value if type(value) is tuple else [value])]
    given = frame.f_back is not None and any(value is frame.f_back for value in values)
    return given or frame.f_code in handlers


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
