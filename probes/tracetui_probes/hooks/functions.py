"""Tracing and executing `tf.function`s, running sessions, and waiting for input."""

from __future__ import annotations

import re
import sys
import weakref
from types import FrameType
from typing import Any

from tracetui_probes import spans
from tracetui_probes.connection import collector, limitation
from tracetui_probes.frames import is_user_file
from tracetui_probes.kinds import SiteKind
from tracetui_probes.patching import After, find, observed, patch
from tracetui_probes.thread_state import Origin, Trace, origin, source_maps, state

_MOST_CALLS = 2000
_traces: dict[bytes, Trace] = {}
"""By function name, for functions that run replicas or copy between them."""
_calls: dict[tuple[object, ...], tuple[int, object]] = {}
eager: Any = None


def _before_trace(function_type: Any, type_context: Any, graph: Any, options: Any) -> After:
    outer = state.trace
    trace = state.trace = Trace(outer.root if outer else origin())
    if not outer:
        if "horovod" in sys.modules:
            limitation("Horovod's collectives are not traced; function calls and stacks are")
        # TensorFlow traces anew for every eager gather and dataset; that is no retracing of the user's.
        own = state.gather is not None or state.in_input or bool(trace.root.purposes)
        own |= str(getattr(options.python_function, "__module__", "")).startswith("tensorflow.")
        spans.enter(spans.site(SiteKind.TRACE, trace.root, name="" if own else str(options.name)))

    def after(function: Any, error: BaseException | None) -> None:
        state.trace = outer
        if not outer:
            spans.leave(None, error)
        if function is not None and (trace.devices or trace.copies):
            _traces[function.name] = trace
            weakref.finalize(function, _traces.pop, function.name, None).atexit = False

    return after


def _before_nested_call(function: Any, *args: Any, **kwargs: Any) -> None:
    inner = _traces.get(function.name)
    if inner and state.trace:
        state.trace.devices.update(inner.devices)
        state.trace.copies += inner.copies


def _call_site(name: bytes, where: Origin) -> int:
    trace = _traces.get(name) or Trace(where)
    label = re.sub(r"^__(inference|forward)_+|_\d+$", "", name.decode())
    devices = () if state.in_step or state.in_reduce else tuple(trace.devices)
    return spans.site(SiteKind.CALL, where, name=label, devices=devices, copies=tuple(trace.copies))


def _before_call(context: Any, name: bytes, *args: Any, **kwargs: Any) -> After:
    """This runs at every step, so a call is known again by its stack's addresses alone."""
    frame: FrameType | None = sys._getframe(2)
    path: list[object] = [name, state.in_step or state.in_reduce]
    codes = []
    while frame is not None:
        codes.append(frame.f_code)
        path += id(frame.f_code), frame.f_lasti
        frame = frame.f_back
    on_behalf = state.replica or state.run  # of lines on another thread
    known = None if on_behalf else _calls.get(key := tuple(path))
    if known is None:
        where = origin()
        known = _call_site(name, where), codes  # the codes are kept, so that their ids stay theirs
        if not (on_behalf or where.variable):
            if len(_calls) > _MOST_CALLS:
                _calls.clear()
            _calls[key] = known
    spans.enter(known[0])
    return spans.leave


def _before_session_run(*args: Any, **kwargs: Any) -> After:
    return spans.enter_here(SiteKind.SESSION)


def _before_input(*args: Any, **kwargs: Any) -> After | None:
    if state.in_input or not eager():
        return None
    spans.enter_here(SiteKind.INPUT)
    state.in_input = True
    return _after_input


def _after_input(result: object, error: BaseException | None) -> None:
    state.in_input = False
    spans.leave(None, error)


def _close_iterator(iterator: Any) -> None:
    """Freeing an iterator can sleep for up to a minute, which must not pass for a hang.

    Python drops its attributes next, in order, so one added now marks the end. That runs no Python code,
    in which the exception of a signal that came during the sleep would be raised, and lost.
    """
    if not state.depth and eager():
        leave = spans.enter_until_called(spans.site(SiteKind.INPUT, origin(), name="close"))
        vars(iterator)["_tracetui_closed"] = type("Closed", (), {"__del__": staticmethod(leave)})()


def _after_conversion(result: Any, error: BaseException | None) -> None:
    if result and result[2]:
        lines = {
            (place.filename, place.lineno): (source.loc.filename, source.loc.lineno, source.function_name or "<lambda>")
            for place, source in result[2].items()
            if is_user_file(source.loc.filename)
        }
        source_maps.update(lines)
        if lines:
            collector.declare("SourceMap", inherited=True, lines=[[*place, frame] for place, frame in lines.items()])


def _before_mesh(*args: Any, **kwargs: Any) -> None:
    limitation("DTensor's collectives are not tied to source lines or steps; function calls and stacks are traced")


def install() -> None:
    global eager
    eager = find("eager.context").executing_eagerly
    patch("eager.polymorphic_function.tracing_compilation", "_create_concrete_function", _before_trace)
    patch("eager.polymorphic_function.atomic_function", "make_call_op_in_graph", _before_nested_call)
    patch("eager.context:Context", "call_function", _before_call)
    patch("autograph.pyct.loader", "load_ast", lambda *args, **kwargs: _after_conversion)
    for name in ("_call_tf_sessionrun", "_call_tf_sessionprun", "_extend_graph"):
        patch("client.session:BaseSession", name, _before_session_run)
    patch(find("client.session:BaseSession")._Callable, "__call__", _before_session_run)
    patch("data.ops.iterator_ops:OwnedIterator", "_next_internal", _before_input)
    for name in ("get_next", "get_next_as_optional"):
        patch("distribute.input_lib:DistributedIteratorBase", name, _before_input)
    for path in ("iterator_ops:OwnedIterator", "multi_device_iterator_ops:OwnedMultiDeviceIterator"):
        if (iterator := find(f"data.ops.{path}")) and not hasattr(iterator, "__del__"):
            iterator.__del__ = observed(id, _close_iterator, "freeing an iterator")  # `id` does nothing, natively
    dtensor = sys.modules.get("tensorflow.dtensor.python.dtensor_device")
    if dtensor:
        patch(dtensor.DTensorDevice, "__init__", _before_mesh)
