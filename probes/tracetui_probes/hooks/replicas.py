"""`strategy.run`, the replica threads that it starts, and `merge_call`."""

from __future__ import annotations

from typing import Any

from tracetui_probes import spans
from tracetui_probes.connection import collector
from tracetui_probes.hooks import functions
from tracetui_probes.kinds import SiteKind
from tracetui_probes.patching import After, find, observed, patch
from tracetui_probes.thread_state import Run, origin, state


def replica_devices(strategy: Any) -> tuple[str, ...]:
    return tuple(spans.short_device(device) or "CPU:0" for device in strategy.extended.worker_devices)


def _before_run(strategy: Any, *args: Any, **kwargs: Any) -> After | None:
    if state.in_step or state.in_reduce:
        return None
    devices = replica_devices(strategy)
    if functions.eager():
        return enter_step(SiteKind.RUN, devices=devices)
    trace = state.trace
    if trace is None:
        return None
    graph = find("framework.ops").get_default_graph()
    earlier = len(graph.get_operations())

    def after(result: object, error: BaseException | None) -> None:
        placed = {spans.short_device(op.device) for op in graph.get_operations()[earlier:]}
        # An op with no device, such as a nested call or a branch, may hold work for any replica.
        used = devices if "" in placed else [device for device in devices if device in placed] or devices
        trace.devices.update(dict.fromkeys(used))

    return after


def enter_step(kind: SiteKind, **details: Any) -> After:
    spans.enter_here(kind, **details)
    state.in_step = True
    return _leave_step


def _leave_step(result: object, error: BaseException | None) -> None:
    state.in_step = False
    spans.leave(None, error)


def _before_reduce(*args: Any, **kwargs: Any) -> After:
    """Reducing along an axis calls `run`, which is no step of the user's."""
    outer, state.in_reduce = state.in_reduce, True
    return lambda result, error: setattr(state, "in_reduce", outer)


def _before_replicas(strategy: Any, *args: Any, **kwargs: Any) -> After:
    run = state.run = Run(list(replica_devices(strategy)), functions.eager(), state.run)

    def after(result: object, error: BaseException | None) -> None:
        state.run = run.outer
        if run.finished and run.merging and "different number" in str(error):
            collector.send(
                "UnevenCalls",
                finished=[run.devices[replica] for replica in sorted(run.finished)],
                calling=[run.devices[replica] for replica in sorted(run.merging)],
                frames=next(iter(run.merging.values())).frames,
            )

    return after


def _take_turn(run: Run, replica: int) -> None:
    if run.eager:
        spans.enter(spans.site(SiteKind.TURN, run.origin, devices=(run.devices[replica],)))


def _end_turn(run: Run) -> None:
    if run.eager:
        spans.leave()


def _before_replica_thread(thread: Any, *args: Any, **kwargs: Any) -> After | None:
    run, in_step = state.run, state.in_step
    if run is None:
        return None

    def before_function(*args: Any, **kwargs: Any) -> After:
        state.replica, state.trace, state.in_step = (run, thread.replica_id), run.trace, in_step
        _take_turn(run, thread.replica_id)
        return after_function

    def after_function(result: object, error: BaseException | None) -> None:
        if error is None:
            run.finished.add(thread.replica_id)
        _end_turn(run)

    def after(result: object, error: BaseException | None) -> None:
        thread.main_fn = observed(thread.main_fn, before_function, "a replica's function")

    return after


def _before_merge_call(*args: Any, **kwargs: Any) -> After | None:
    if state.replica is None:
        return None
    run, replica = state.replica
    run.merging[replica] = origin()
    _end_turn(run)

    def after(result: object, error: BaseException | None) -> None:
        if error is None:
            del run.merging[replica]
        _take_turn(run, replica)

    return after


def install() -> None:
    patch("distribute.distribute_lib:StrategyBase", "run", _before_run)
    patch("distribute.distribute_lib:StrategyBase", "reduce", _before_reduce)
    patch("distribute.mirrored_run", "_call_for_each_replica", _before_replicas)
    patch("distribute.mirrored_run:_MirroredReplicaThread", "__init__", _before_replica_thread)
    patch("distribute.mirrored_run:_MirroredReplicaContext", "_merge_call", _before_merge_call)
