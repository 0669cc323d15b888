"""The batches that are passed to a step: whether one is empty, and a hash that shows if workers have the same."""

from __future__ import annotations

import hashlib
import math
from array import array
from collections.abc import Sequence
from typing import Any, NamedTuple, Union

from tracetui_probes.frames import keras_fit_frame
from tracetui_probes.patching import After, find, patch
from tracetui_probes.silent import tensors, variables
from tracetui_probes.thread_state import Frame, origin, state

_MADE_AT = "_tracetui_made_at"
_MOST_ARGUMENTS = 64
_MOST_GPU_BYTES = 256 << 10
_FEWEST_ELEMENTS = 8
"""Of an argument that comes from no distributed dataset. A smaller one may be a seed, or a setting."""
_SLICING = {"StridedSlice", "Slice", "GatherV2", "Split", "SplitV", "Unpack"}


class Arguments(NamedTuple):
    """Of a traced function."""

    number: int
    may_be_empty: tuple[int, ...]
    are_sliced: bool
    """Then each worker may be taking its own part."""


class Fetches:
    """The latest from a distributed dataset, while that is of interest."""

    wanted = True
    frames: tuple[Frame, ...] = ()


def arguments_of(graph: Any) -> Arguments:
    own = graph.inputs[: len(graph.inputs) - len(graph.internal_captures)][:_MOST_ARGUMENTS]
    rows = [tensor._shape_tuple() for tensor in own]
    may_be_empty = tuple(n for n, shape in enumerate(rows) if shape is None or (shape and not shape[0]))
    return Arguments(len(own), may_be_empty, any(map(_is_sliced, own)))


def _is_sliced(tensor: Any) -> bool:
    return any(op.type in _SLICING or "Call" in op.type for op in tensor.consumers())


def leaves_of(arguments: Any) -> list[Any]:
    """The tensors in the arguments of an eager `strategy.run`."""
    per_replica = find("distribute.values:PerReplica")
    flat = find("util.nest").flatten(arguments)[:_MOST_ARGUMENTS]
    parts = (part for value in flat for part in (value.values if isinstance(value, per_replica) else [value]))
    return list(filter(tensors.is_eager, parts))


def is_empty(tensor: Any) -> bool:
    return tensors.is_eager(tensor) and tensor._shape_tuple()[:1] == (0,)


class StepArguments:
    """Those of one step, held until they are read."""

    def __init__(self, arguments: Sequence[Any], frames: tuple[Frame, ...]) -> None:
        self.frames = frames
        self.values: list[tuple[tensors.Value, int, bool]] = []
        fewest = 2 if frames else _FEWEST_ELEMENTS
        for tensor in filter(_is_readable, arguments):
            if value := tensors.value_of_tensor(tensor):
                self.values.append((value, tensor.dtype.size, tensor._num_elements() >= fewest))

        self.on_gpu = not all(value.on_cpu for value, _, _ in self.values)

    def describe(self) -> dict[str, object] | None:
        """None if each holds one value throughout."""
        digest, variety = hashlib.sha256(), 0
        for value, width, is_data in self.values:
            sample = value.take_sample() or b""
            digest.update(sample)
            if is_data:
                variety = max(variety, len({sample[n : n + width] for n in range(0, len(sample), width)}))
        return {"hash": digest.hexdigest(), "variety": variety, "frames": self.frames} if variety > 1 else None


class FitsMetrics:
    """`fit` fetches inside its graph. Workers whose own losses are equal to the last bit have had equal batches."""

    def __init__(self, inputs: Sequence[Any]) -> None:
        self._values = list(variables.metrics_among(inputs))
        self.on_gpu = not all(value.on_cpu for value in self._values)

    def describe(self) -> dict[str, object] | None:
        """None if none of them is a loss."""
        samples = b"".join(value.take_sample() or b"" for value in self._values)
        # Counts are equal on every worker anyway.
        has_loss = any(math.isfinite(total) and not total.is_integer() for total in array("f", samples))
        return {"hash": hashlib.sha256(samples).hexdigest(), "by_metrics": True} if has_loss else None


Batch = Union[StepArguments, FitsMetrics]
"""What shows whether workers had the same batch."""


def _is_readable(tensor: Any) -> bool:
    if not (tensors.is_eager(tensor) and tensors.is_plain(tensor.dtype)):
        return False
    return tensors.is_on_cpu(tensor.backing_device) or tensor._num_elements() * tensor.dtype.size <= _MOST_GPU_BYTES


def batch_of(arguments: Sequence[Any], may_be_sliced: bool) -> Batch | None:
    """None if equal arguments would not show that workers train on equal data."""
    frames, Fetches.frames = Fetches.frames, ()
    return None if not arguments or (may_be_sliced and not frames) else StepArguments(arguments, frames)


def batch_of_call(inputs: Sequence[Any], arguments: Arguments, fetches: bool) -> Batch | None:
    if fetches:
        return FitsMetrics(inputs) if keras_fit_frame() else None
    return batch_of(inputs[: arguments.number], arguments.are_sliced)


def note_fetch(iterator: Any) -> None:
    if Fetches.wanted and not state.in_input:
        Fetches.frames = (*vars(iterator).get(_MADE_AT, ()), *origin().frames[:1])


def _before_distributing(*args: Any, **kwargs: Any) -> After:
    def after(dataset: Any, error: BaseException | None) -> None:
        if isinstance(dataset, find("distribute.input_lib:_IterableInput")):
            vars(dataset)[_MADE_AT] = origin().frames[:1]

    return after


def _before_iterating(dataset: Any) -> After:
    def after(iterator: Any, error: BaseException | None) -> None:
        if error is None:
            vars(iterator)[_MADE_AT] = vars(dataset).get(_MADE_AT, ())

    return after


def install() -> None:
    for name in ("get_distributed_dataset", "get_distributed_datasets_from_function"):
        patch("distribute.input_util", name, _before_distributing)
    for name in ("DistributedDataset", "DistributedDatasetsFromFunction"):
        patch(f"distribute.input_lib:{name}", "__iter__", _before_iterating)
