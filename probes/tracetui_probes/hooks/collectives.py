"""Describe each of a strategy's collectives, and tie its instance key to the line that wrote it."""

from __future__ import annotations

from time import time_ns
from types import MethodType
from typing import Any

from tracetui_probes import spans
from tracetui_probes.connection import collector, limitation
from tracetui_probes.hooks import functions, nccl_log, training
from tracetui_probes.hooks.describing import MOST_SHAPES, dtype_of, operation_of, shape_of, written
from tracetui_probes.hooks.steps import steps
from tracetui_probes.kinds import Implementation, SiteKind
from tracetui_probes.patching import After, find, patch
from tracetui_probes.silent import gradients
from tracetui_probes.thread_state import Origin, origin, state

_eager_origins: dict[int, Origin] = {}
"""An eager all-reduce runs on a fresh thread pool, whose stacks have none of the user's frames."""


def _before_per_replica_reduce(owner: Any, *args: Any, **kwargs: Any) -> After | None:
    if not functions.eager():
        return None
    where = _eager_origins[id(owner)] = origin()
    spans.enter(spans.site(SiteKind.LAUNCH, where))

    def after(result: object, error: BaseException | None) -> None:
        _eager_origins.pop(id(owner), None)
        spans.leave(None, error)

    return after


def _before_reduction(owner: Any, reduce_op: Any, value: Any, replica_id: int, options: Any) -> After:
    where = _eager_origins.get(id(owner)) or origin(replica_id)
    state.reduction = [operation_of(reduce_op), where, iter(())]
    return lambda result, error: setattr(state, "reduction", None)


def _before_packs(launcher: Any, input_tensor_packs: Any, options: Any = None) -> None:
    """In a graph each pack is flattened into one tensor; users know the shapes from before that."""
    if state.reduction and not functions.eager():
        state.reduction[2] = iter(input_tensor_packs)


def _before_all_reduce(
    launcher: Any, input_tensor: Any, control_input: Any = None, options: Any = None
) -> After | None:
    operation, where, packs = state.reduction or ("SUM", origin(), iter(()))
    pack = next(packs, [input_tensor])
    shapes = tuple(shape_of(tensor) for tensor in pack[::-1][:MOST_SHAPES])
    details = {"op": operation, "shapes": shapes, "tensors": len(pack)}
    details["gradients"] = gradients.note_reduction(pack[::-1])
    return _launch(launcher, SiteKind.ALL_REDUCE, where, input_tensor, options, **details)


def _before_gathers(*args: Any, **kwargs: Any) -> After:
    state.gather = []
    return lambda result, error: setattr(state, "gather", None)


def _before_gather(launcher: Any, input_tensor: Any, axis: Any, options: Any = None) -> After:
    """One gather is two collectives: the replicas' shapes, then the padded values."""
    outer, state.gather = state.gather, [input_tensor, axis if isinstance(axis, int) else None, "shapes"]
    return lambda result, error: setattr(state, "gather", outer)


def _before_slices(launcher: Any, input_slices: Any, options: Any = None) -> After:
    """TensorFlow all-reduces IndexedSlices by gathering their lengths, their rows and their indices."""
    outer, state.gather = state.gather, [input_slices, 0, "shapes"]
    return lambda result, error: setattr(state, "gather", outer)


def _before_gather_part(launcher: Any, input_tensor: Any, options: Any) -> After | None:
    value, axis, part = state.gather or (input_tensor, 0, "values")
    if state.gather:
        state.gather[2] = "values"
    details = {"axis": axis, "part": part}
    if not isinstance(value, find("framework.indexed_slices:IndexedSlices")):
        gradients.note_exchange(value)
        return _launch(launcher, SiteKind.ALL_GATHER, origin(), value, options, shapes=(shape_of(value),), **details)
    operation, where, _ = state.reduction or ("SUM", origin(), None)
    details.update(op=operation, gradients=gradients.note_reduction([value]))
    value = value.values if part == "shapes" else input_tensor
    return _launch(launcher, SiteKind.ALL_REDUCE, where, value, options, shapes=(shape_of(value),), **details)


def _implementation(launcher: Any, options: Any) -> Implementation:
    if "GPU" not in launcher._device:
        return Implementation.RING
    if not functions.eager():
        graph = find("framework.ops").get_default_graph()
        if find("ops.control_flow_util").GraphOrParentsInXlaContext(graph):
            return Implementation.XLA
    hint = (options and options.implementation.value) or "AUTO"
    if hint == "AUTO":
        hint = launcher._options.implementation.value
    return Implementation.NCCL if hint == "NCCL" else Implementation.RING


def _launch(launcher: Any, kind: SiteKind, where: Origin, tensor: Any, options: Any, **details: Any) -> After | None:
    implementation = _implementation(launcher, options)
    if implementation != Implementation.RING:
        nccl_log.before_first_use()
    site = spans.site(
        kind,
        written(where),
        dtype=dtype_of(tensor),
        wire=shape_of(tensor),
        size=launcher._group_size,
        implementation=implementation,
        traced=not functions.eager(),
        **details,
    )
    if implementation == Implementation.XLA:  # it ignores its instance key, and each replica traces its own copy
        if state.trace and not (state.replica and state.replica[1]):
            state.trace.copies.append(site)
        return None
    if state.trace and not functions.eager():
        state.trace.launches.append((training.current_graph(), site))
    state.launching = _SiteLauncher(launcher, site)
    return lambda result, error: setattr(state, "launching", None)


class _SiteLauncher:
    """Stands in for a launcher while it draws an instance key.

    In a graph, the launcher registers its own method to draw a fresh key at every call. Given this
    stand-in it registers ours, which remembers the site.
    """

    _next_instance_key: Any = None
    """The launcher's own function."""

    def __init__(self, launcher: Any, site: int) -> None:
        self._launcher = launcher
        self._traced = not functions.eager()
        self._group_key = launcher._group_key
        self._device = launcher._device
        self._use_unique_instance_key = launcher._use_unique_instance_key
        self._collective_keys = self
        self._draw = launcher._collective_keys.get_instance_key
        self._is_for_calls = False
        """It has drawn a key just before a call. Asking TensorFlow each time would be most of our cost."""
        self._template = spans.format_key(self._device, self._group_key, b"%d", site)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._launcher, name)

    def get_instance_key(self, group: int, device: str) -> Any:
        """This runs for each replica's part in each collective of each call."""
        instance = steps.key = self._draw(group, device)
        if not collector.connected:
            return instance
        keys = state.keys
        if keys and self._is_for_calls:
            keys += self._template, instance
        elif self._traced and functions.eager():
            self._is_for_calls = True
            state.first_key_at = state.first_key_at if keys else time_ns()
            keys += self._template, instance
        else:
            spans.plan(self._template % instance, lasting=self._traced)
        return instance


def _key_drawer(launcher: Any) -> Any:
    """Returns the method, and does not call it: it makes ops, which would keep this frame."""
    return MethodType(_SiteLauncher._next_instance_key, state.launching or launcher)


def install() -> None:
    operations = "distribute.cross_device_ops"
    patch(f"{operations}:CollectiveAllReduce", "_all_reduce_per_replica_values", _before_per_replica_reduce)
    patch(f"{operations}:CollectiveAllReduce", "_all_reduce", _before_reduction)
    patch(f"{operations}:CollectiveAllReduce", "_batch_all_gather", _before_gathers)

    launcher = "distribute.cross_device_utils:CollectiveReplicaLauncher"
    patch(launcher, "batch_all_reduce", _before_packs)
    patch(launcher, "all_reduce", _before_all_reduce)
    patch(launcher, "all_gather", _before_gather)
    patch(launcher, "all_reduce_indexed_slices", _before_slices)
    patch(launcher, "_all_gather", _before_gather_part)
    if hasattr(find(launcher), "_next_instance_key"):
        _SiteLauncher._next_instance_key = find(launcher)._next_instance_key
        find(launcher)._next_instance_key = property(_key_drawer)
    else:
        limitation("this TensorFlow draws instance keys in an unknown way, so collectives have no source lines")
