"""Reductions that draw no instance key: plain copies, and NcclAllReduce."""

from __future__ import annotations

from typing import Any

from tracetui_probes import spans
from tracetui_probes.hooks import functions, nccl_log, training
from tracetui_probes.hooks.describing import MOST_SHAPES, dtype_of, operation_of, shape_of, written
from tracetui_probes.kinds import Implementation, SiteKind
from tracetui_probes.patching import After, patch
from tracetui_probes.protocol import EXPLICIT_NCCL_GROUP
from tracetui_probes.silent import gradients
from tracetui_probes.thread_state import origin, state


def _copy(owner: Any, kind: SiteKind, values: list[Any], **details: Any) -> After | None:
    if state.in_copy:
        return None
    replicas = [getattr(value, "values", (value,)) for value in values]
    firsts = [parts[0] if isinstance(parts, (tuple, list)) else parts for parts in replicas]
    gradients.note_reduction(firsts)
    site = spans.site(
        kind,
        written(origin()),
        dtype=dtype_of(firsts[0]),
        shapes=tuple(shape_of(first) for first in firsts[:MOST_SHAPES]),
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
    return _copy(owner, SiteKind.COPY_REDUCE, [per_replica_value], op=operation_of(reduce_op))


def _before_copy_batch(owner: Any, reduce_op: Any, value_destination_pairs: Any, *_: Any, **__: Any) -> After | None:
    return _copy(
        owner, SiteKind.COPY_REDUCE, [value for value, _ in value_destination_pairs], op=operation_of(reduce_op)
    )


def _before_copy_gather(owner: Any, per_replica_value: Any, *args: Any, **kwargs: Any) -> After | None:
    return _copy(owner, SiteKind.COPY_GATHER, [per_replica_value])


def _before_packed_reduce(owner: Any, reduce_op: Any, dense_values: Any) -> After | None:
    """NcclAllReduce or HierarchicalCopyAllReduce. What they cannot do, they hand to a ReductionToOneDevice."""
    if owner._all_reduce_alg != Implementation.NCCL:
        return _copy(owner, SiteKind.COPY_REDUCE, dense_values, op=operation_of(reduce_op))
    gradients.note_reduction(value.values[0] for value in dense_values)
    state.reduction = [operation_of(reduce_op), origin(), iter(())]
    if owner._num_packs == 1:
        state.reduction[2] = iter([[value.values[0] for value in dense_values]])
    return lambda result, error: setattr(state, "reduction", None)


def _before_explicit_nccl(reduction: str, tensors: Any) -> After | None:
    if not tensors:
        return None
    if "GPU" in tensors[0].device:
        nccl_log.before_first_use()
    operation, where, packs = state.reduction or (operation_of(reduction), origin(), iter(()))
    pack = next(packs, tensors[:1])
    site = spans.site(
        SiteKind.ALL_REDUCE,
        written(where),
        op=operation,
        dtype=dtype_of(tensors[0]),
        shapes=tuple(shape_of(tensor) for tensor in pack[:MOST_SHAPES]),
        tensors=len(pack),
        wire=shape_of(tensors[0]),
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
    patch(f"{operations}:ReductionToOneDevice", "reduce_implementation", _before_copy_reduce)
    patch(f"{operations}:ReductionToOneDevice", "batch_reduce_implementation", _before_copy_batch)
    patch(f"{operations}:ReductionToOneDevice", "_gather_implementation", _before_copy_gather)
    patch(f"{operations}:AllReduceCrossDeviceOps", "_do_batch_all_reduce", _before_packed_reduce)
    patch("ops.nccl_ops", "_apply_all_reduce", _before_explicit_nccl)
    patch("ops.nccl_ops", "_get_shared_name", lambda: _after_shared_name)
