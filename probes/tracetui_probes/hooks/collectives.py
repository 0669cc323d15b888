"""Describe each collective, and tie its instance key to the line that wrote it."""

from __future__ import annotations

from time import time_ns
from types import MethodType
from typing import Any, Optional

from tracetui_probes import spans
from tracetui_probes.connection import collector, limitation
from tracetui_probes.hooks import functions, nccl_log, training
from tracetui_probes.hooks.steps import steps
from tracetui_probes.kinds import Implementation, SiteKind, collective_kind
from tracetui_probes.patching import After, find, observed, patch
from tracetui_probes.protocol import EXPLICIT_NCCL_GROUP
from tracetui_probes.silent import gradients
from tracetui_probes.thread_state import Origin, origin, state

Shape = Optional[tuple[Optional[int], ...]]
MOST_SHAPES = 8
_eager_origins: dict[int, Origin] = {}
"""An eager all-reduce runs on a fresh thread pool, whose stacks have none of the user's frames."""


def _dimensions(shape: Any) -> Shape:
    if shape is None or getattr(shape, "rank", 0) is None:
        return None
    sizes = shape.as_list() if hasattr(shape, "as_list") else shape
    return tuple(None if size is None else int(size) for size in sizes)


def _shape(tensor: Any) -> Shape:
    return _dimensions(getattr(tensor, "shape", None))


def _dtype(tensor: Any) -> str:
    return str(getattr(getattr(tensor, "dtype", None), "name", ""))


def _written(where: Origin) -> Origin:
    return where.below(state.trace.root) if state.trace and not functions.eager() else where


def _operation(reduce_op: Any) -> str:
    return str(getattr(reduce_op, "value", reduce_op)).upper()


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
    state.reduction = [_operation(reduce_op), where, iter(())]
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
    shapes = tuple(_shape(tensor) for tensor in pack[::-1][:MOST_SHAPES])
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
        return _launch(launcher, SiteKind.ALL_GATHER, origin(), value, options, shapes=(_shape(value),), **details)
    operation, where, _ = state.reduction or ("SUM", origin(), None)
    details.update(op=operation, gradients=gradients.note_reduction([value]))
    value = value.values if part == "shapes" else input_tensor
    return _launch(launcher, SiteKind.ALL_REDUCE, where, value, options, shapes=(_shape(value),), **details)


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
        _written(where),
        dtype=_dtype(tensor),
        wire=_shape(tensor),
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
        self._template = spans.format_key(self._device, self._group_key, b"%d", site)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._launcher, name)

    def get_instance_key(self, group: int, device: str) -> Any:
        """This runs for each replica's part in each collective of each call."""
        instance = steps.key = self._draw(group, device)
        if not collector.connected:
            pass
        elif self._traced and functions.eager():
            keys = state.keys
            if not keys:
                state.first_key_at = time_ns()
            keys.append(self._template % instance)
        else:
            spans.plan(self._template % instance, lasting=self._traced)
        return instance


def _key_drawer(launcher: Any) -> Any:
    """Returns the method, and does not call it: it makes ops, which would keep this frame."""
    return MethodType(_SiteLauncher._next_instance_key, state.launching or launcher)


def _constant(value: Any) -> Any:
    utilities = find("framework.tensor_util")
    return utilities.constant_value(value) if utilities.is_tf_type(value) else value


def _may_start_nccl(hint: str) -> bool:
    """Several workers start it for the broadcast of their first variable."""
    context = find("eager.context").context()
    wanted = hint.lower() == Implementation.NCCL or context._collective_use_nccl_communication
    return bool(wanted) and any("GPU" in device for device in context._context_devices or ())


def _raw_site(op_name: str, arguments: dict[str, Any]) -> bytes:
    """Describe a collective op that no launcher made, if its keys are constants."""
    arguments = {name: value.decode() if isinstance(value, bytes) else value for name, value in arguments.items()}
    kind = collective_kind(op_name)
    keys = [_constant(arguments.get(name)) for name in ("group_size", "group_key", "instance_key")]
    if kind is SiteKind.COLLECTIVE or any(key is None for key in keys):
        return b""
    size, group, instance = map(int, keys)
    if _may_start_nccl(str(arguments.get("communication_hint"))):
        nccl_log.before_first_use()
    tensor = arguments.get("input")
    if kind != SiteKind.BROADCAST:
        gradients.note_exchange(tensor)
    if tensor is None:
        dtype = find("framework.dtypes").as_dtype(arguments["T"]).name
        shape = _dimensions(_constant(arguments["shape"]))
    else:
        dtype, shape = _dtype(tensor), _shape(tensor)
    merge = {"Add": "SUM", "Mul": "PROD"}.get(arguments.get("merge_op", ""), arguments.get("merge_op", "")).upper()
    site = spans.site(
        kind,
        _written(origin()),
        op="MEAN" if arguments.get("final_op") == "Div" else merge,
        dtype=dtype,
        shapes=(shape,),
        wire=shape,
        axis=0 if kind == SiteKind.ALL_GATHER else None,
        size=size,
        implementation=str(arguments.get("communication_hint") or "auto").lower(),
        traced=not functions.eager(),
    )
    return spans.format_key("", group, b"%d" % instance, site)


def _before_raw_eager(context: Any, op_name: str, name: Any, *rest: Any) -> After | None:
    inputs = next((index for index, value in enumerate(rest) if isinstance(value, str)), len(rest))
    return _launch_raw(op_name, rest[:inputs], rest[inputs:])


def _before_raw_fallback(op_name: bytes, outputs: int, inputs: Any, attrs: Any, **kwargs: Any) -> After | None:
    """The slow path, for arguments that need converting."""
    return _launch_raw(op_name.decode(), inputs, attrs or ())


def _launch_raw(op_name: str, inputs: Any, attributes: Any) -> After | None:
    if state.launching:
        return None
    names = ["group_size", "group_key", "instance_key", "shape"]
    if "Recv" not in op_name:
        names.insert(0, "input")
    arguments = {**dict(zip(names, inputs)), **dict(zip(attributes[::2], attributes[1::2]))}
    state.keys.append(_raw_site(op_name, arguments))
    return spans.enter_here(SiteKind.LAUNCH)


def _before_raw_graph(op_name: str, **arguments: Any) -> After | None:
    key = b"" if state.launching else _raw_site(op_name, arguments)
    if not key:
        return None

    def after(result: Any, error: BaseException | None) -> None:
        if result:
            device = spans.short_device(result[2].device).encode() or b"*"
            spans.plan(key.replace(b"*", device), lasting=True)

    return after


class _ObservedModule:
    """A module with one function observed, for use by the generated collective ops alone."""

    def __init__(self, module: Any, name: str, before: Any) -> None:
        self._module = module
        setattr(self, name, observed(getattr(module, name), before, "raw collective ops"))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._module, name)


def _copy(owner: Any, kind: SiteKind, values: list[Any], **details: Any) -> After | None:
    if state.in_copy:
        return None
    replicas = [getattr(value, "values", (value,)) for value in values]
    firsts = [parts[0] if isinstance(parts, (tuple, list)) else parts for parts in replicas]
    gradients.note_reduction(firsts)
    site = spans.site(
        kind,
        _written(origin()),
        dtype=_dtype(firsts[0]),
        shapes=tuple(_shape(first) for first in firsts[:MOST_SHAPES]),
        tensors=len(firsts),
        implementation=type(owner).__name__,
        copy=True,
        traced=not functions.eager(),
        **details,
    )
    eager = functions.eager()
    if eager:
        spans.enter(site)
    elif state.trace:
        state.trace.copies.append(site)
    state.in_copy = True

    def after(result: object, error: BaseException | None) -> None:
        state.in_copy = False
        if eager:
            spans.leave(None, error)

    return after


def _before_copy_reduce(owner: Any, reduce_op: Any, per_replica_value: Any, *args: Any, **kwargs: Any) -> After | None:
    return _copy(owner, SiteKind.COPY_REDUCE, [per_replica_value], op=_operation(reduce_op))


def _before_copy_batch(owner: Any, reduce_op: Any, value_destination_pairs: Any, *_: Any, **__: Any) -> After | None:
    return _copy(owner, SiteKind.COPY_REDUCE, [value for value, _ in value_destination_pairs], op=_operation(reduce_op))


def _before_copy_gather(owner: Any, per_replica_value: Any, *args: Any, **kwargs: Any) -> After | None:
    return _copy(owner, SiteKind.COPY_GATHER, [per_replica_value])


def _before_packed_reduce(owner: Any, reduce_op: Any, dense_values: Any) -> After | None:
    """NcclAllReduce or HierarchicalCopyAllReduce. What they cannot do, they hand to a ReductionToOneDevice."""
    if owner._all_reduce_alg != Implementation.NCCL:
        return _copy(owner, SiteKind.COPY_REDUCE, dense_values, op=_operation(reduce_op))
    gradients.note_reduction(value.values[0] for value in dense_values)
    state.reduction = [_operation(reduce_op), origin(), iter(())]
    if owner._num_packs == 1:
        state.reduction[2] = iter([[value.values[0] for value in dense_values]])
    return lambda result, error: setattr(state, "reduction", None)


def _before_explicit_nccl(reduction: str, tensors: Any) -> After | None:
    if not tensors:
        return None
    if "GPU" in tensors[0].device:
        nccl_log.before_first_use()
    operation, where, packs = state.reduction or (_operation(reduction), origin(), iter(()))
    pack = next(packs, tensors[:1])
    site = spans.site(
        SiteKind.ALL_REDUCE,
        _written(where),
        op=operation,
        dtype=_dtype(tensors[0]),
        shapes=tuple(_shape(tensor) for tensor in pack[:MOST_SHAPES]),
        tensors=len(pack),
        wire=_shape(tensors[0]),
        size=len(tensors),
        implementation=Implementation.NCCL,
        traced=not functions.eager(),
    )
    if state.trace and not functions.eager():
        state.trace.copies.append(site)
        state.trace.launches += [(training.current_graph(), site)] * len(tensors)
    state.explicit_nccl = site, [tensor.device for tensor in tensors]
    return lambda result, error: setattr(state, "explicit_nccl", None)


def _after_shared_name(name: Any, error: BaseException | None) -> None:
    """A name such as `c12` is all that the log says of which NcclAllReduce op runs."""
    if name and state.explicit_nccl:
        site, devices = state.explicit_nccl
        for device in devices:
            spans.plan(spans.format_key(device, EXPLICIT_NCCL_GROUP, name[1:].encode(), site), lasting=True)


def install() -> None:
    operations = "distribute.cross_device_ops"
    patch(f"{operations}:CollectiveAllReduce", "_all_reduce_per_replica_values", _before_per_replica_reduce)
    patch(f"{operations}:CollectiveAllReduce", "_all_reduce", _before_reduction)
    patch(f"{operations}:CollectiveAllReduce", "_batch_all_gather", _before_gathers)
    patch(f"{operations}:ReductionToOneDevice", "reduce_implementation", _before_copy_reduce)
    patch(f"{operations}:ReductionToOneDevice", "batch_reduce_implementation", _before_copy_batch)
    patch(f"{operations}:ReductionToOneDevice", "_gather_implementation", _before_copy_gather)
    patch(f"{operations}:AllReduceCrossDeviceOps", "_do_batch_all_reduce", _before_packed_reduce)
    patch("ops.nccl_ops", "_apply_all_reduce", _before_explicit_nccl)
    patch("ops.nccl_ops", "_get_shared_name", lambda: _after_shared_name)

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

    generated = find("ops.gen_collective_ops")
    generated.pywrap_tfe = _ObservedModule(generated.pywrap_tfe, "TFE_Py_FastPathExecute", _before_raw_eager)
    generated._execute = _ObservedModule(generated._execute, "execute", _before_raw_fallback)
    generated._op_def_library = _ObservedModule(generated._op_def_library, "_apply_op_helper", _before_raw_graph)
