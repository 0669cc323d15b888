"""What the hooks on collectives say of a tensor, an operation and a line."""

from __future__ import annotations

from typing import Any, Optional

from tracetui_probes.hooks import functions
from tracetui_probes.thread_state import Origin, state

Shape = Optional[tuple[Optional[int], ...]]
MOST_SHAPES = 8


def dimensions(shape: Any) -> Shape:
    if shape is None or getattr(shape, "rank", 0) is None:
        return None
    sizes = shape.as_list() if hasattr(shape, "as_list") else shape
    return tuple(None if size is None else int(size) for size in sizes)


def shape_of(tensor: Any) -> Shape:
    return dimensions(getattr(tensor, "shape", None))


def dtype_of(tensor: Any) -> str:
    return str(getattr(getattr(tensor, "dtype", None), "name", ""))


def written(where: Origin) -> Origin:
    return where.below(state.trace.root) if state.trace and not functions.eager() else where


def operation_of(reduce_op: Any) -> str:
    return str(getattr(reduce_op, "value", reduce_op)).upper()
