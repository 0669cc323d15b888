"""Tracing and executing `tf.function`s, running sessions, and waiting for input."""

from __future__ import annotations

import re
import sys
import weakref
from functools import partial
from typing import Any

from tracetui_probes import spans
from tracetui_probes.call_paths import CallPaths
from tracetui_probes.connection import collector, limitation
from tracetui_probes.frames import is_user_file
from tracetui_probes.hooks import interludes, training
from tracetui_probes.hooks.steps import steps
from tracetui_probes.kinds import SiteKind
from tracetui_probes.patching import After, find, observed, patch
from tracetui_probes.silent import batches, variables
from tracetui_probes.spare_lines import spare_lines
from tracetui_probes.thread_state import Fetch, Origin, Trace, origin, source_maps, state

_traces: dict[bytes, Trace] = {}
"""By function name, for functions that have something to do with replicas, training or input."""
_paths = CallPaths()
_MOST_VARIANTS = 256
_variants: dict[tuple[int, ...], int] = {}
eager: Any = None


def _before_trace(function_type: Any, type_context: Any, graph: Any, options: Any) -> After:
    outer = state.trace
    trace = state.trace = Trace(outer.root if outer else origin(), id(graph))
    earlier = training.learning_so_far()
    if not outer:
        interludes.hook_keras()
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
        trace.learning = training.learning_since(earlier)
        has_work = any((trace.devices, trace.copies, trace.passes, trace.launches, trace.fetches, *trace.learning))
        if function is not None and has_work:
            trace.arguments = batches.arguments_of(function.graph)
            if any(trace.learning):
                variables.note_captures(function.graph)
            _traces[function.name] = trace
            weakref.finalize(function, _traces.pop, function.name, None).atexit = False

    return after


def _before_nested_call(function: Any, *args: Any, **kwargs: Any) -> None:
    inner = _traces.get(function.name)
    if inner and state.trace:
        state.trace.devices.update(inner.devices)
        state.trace.copies += inner.copies
        training.take_in(state.trace, inner)


def _call_site(name: bytes, where: Origin) -> int:
    trace = _traces.get(name) or Trace(where)
    label = re.sub(r"^__(inference|forward)_+|_\d+$", "", name.decode())
    devices = () if state.in_step or state.in_reduce else tuple(trace.devices)
    details = {"devices": devices, "copies": tuple(trace.copies), "plan": training.plan_of(trace)}
    return spans.site(SiteKind.CALL, where, name=label, **details, **_for_thinning(trace))


def _for_thinning(trace: Trace) -> dict[str, int]:
    """The collector can count a call's collectives without reading their lines if they all lie in one graph.

    For that, traces with other collectives need sites of their own, which a function that keeps retracing cannot have.
    """
    sites = tuple(site for _, site in trace.launches)
    if len({graph for graph, _ in trace.launches}) != 1 or (
        sites not in _variants and len(_variants) >= _MOST_VARIANTS
    ):
        return {}
    return {"parts": len(sites), "variant": _variants.setdefault(sites, len(_variants))}


def _before_call(context: Any, name: bytes, tensor_inputs: Any = (), *args: Any, **kwargs: Any) -> After:
    nested = state.in_step or state.in_reduce
    on_behalf = state.replica or state.run  # of lines on another thread
    site = None if on_behalf else _paths.find(name, nested)
    if site is None:
        where = origin()
        site = _call_site(name, where)
        if not (on_behalf or where.variable):
            _paths.add(name, nested, site)
    spare_lines.calls_to_go -= 1
    if not spare_lines.calls_to_go:
        spare_lines.turn_off()
    trace = _traces.get(name)
    after: After = spans.leave
    if trace and state.in_step:
        training.repeat(trace.learning)
    elif trace and not (on_behalf or nested) and steps.before_call(trace, tensor_inputs):
        after = partial(_after_step, trace)
    spans.enter(site)
    return after


def _after_step(trace: Trace, result: object, error: BaseException | None) -> None:
    spans.leave(result, error)
    steps.after_call(trace.learning, error)


def _before_session_run(*args: Any, **kwargs: Any) -> After:
    return spans.enter_here(SiteKind.SESSION)


def _before_fetch(must_succeed: bool, *args: Any, **kwargs: Any) -> After | None:
    if eager():
        return _before_input()
    if trace := state.trace:
        site = spans.site(SiteKind.GRAPH_INPUT, origin().below(trace.root), traced=True)
        must_succeed = must_succeed if state.fetch_must_succeed is None else state.fetch_must_succeed
        trace.fetches.append(Fetch(training.current_graph(), site, must_succeed))
    return None


def _before_distributed_fetch(must_succeed: bool, iterator: Any, *args: Any, **kwargs: Any) -> After | None:
    if eager():
        batches.note_fetch(iterator)
        return _before_input()
    state.fetch_must_succeed = must_succeed
    return lambda result, error: setattr(state, "fetch_must_succeed", None)


def _before_input() -> After | None:
    if state.in_input:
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
    plain, distributed = "data.ops.iterator_ops:OwnedIterator", "distribute.input_lib:DistributedIteratorBase"
    patch(plain, "_next_internal", partial(_before_fetch, True))
    patch(plain, "get_next_as_optional", partial(_before_fetch, False))
    patch(distributed, "get_next", partial(_before_distributed_fetch, True))
    patch(distributed, "get_next_as_optional", partial(_before_distributed_fetch, False))
    for path in ("iterator_ops:OwnedIterator", "multi_device_iterator_ops:OwnedMultiDeviceIterator"):
        if (iterator := find(f"data.ops.{path}")) and not hasattr(iterator, "__del__"):
            iterator.__del__ = observed(id, _close_iterator, "freeing an iterator")  # `id` does nothing, natively
