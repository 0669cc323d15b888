"""The causes of slow steps, as the rules find them."""

from dataclasses import dataclass, field
from typing import NamedTuple

from tracetui.diagnosis.facts import Costly
from tracetui.diagnosis.gpu_state import GpuTrouble
from tracetui.diagnosis.stretches import Onset
from tracetui.events import types as ev
from tracetui.model.layout import Lane
from tracetui.model.timeline import State


class Culprit(NamedTuple):
    """A replica or a worker, and its lines."""

    lane: Lane
    frames: ev.Frames


@dataclass(kw_only=True)
class Slow(Costly):
    """Something that makes the steps slow."""

    culprits: list[Culprit]
    """The first few."""
    count: int
    """Of all culprits."""
    onset: Onset | None
    others_wait: bool = False
    is_sampled: bool = False
    """The culprits' lines are where samples found them, and not just the call that the time went to."""


@dataclass(kw_only=True)
class SlowInput(Slow):
    """Steps wait for their batches."""


@dataclass(kw_only=True)
class SlowPython(Slow):
    """The thread that runs the steps does something else between them."""

    in_framework: bool
    """It is not in the user's code, but below the line that runs the steps."""


@dataclass(kw_only=True)
class Interludes(Slow):
    """Saving or evaluating takes much of the time."""

    each: float = field(compare=False)
    """How long one takes."""


@dataclass(kw_only=True)
class EagerSteps(Slow):
    """Python hands the ops of a step to TensorFlow one at a time."""


@dataclass(kw_only=True)
class SmallCollectives(Slow):
    """A step has many collectives that carry little."""

    per_step: float = field(compare=False)


@dataclass(kw_only=True)
class Straggler(Slow):
    """Some replicas take longer over their steps, and the others wait."""

    gpu_is_slow: bool
    """Its host queues the work in time."""
    gpus: list[GpuTrouble]


@dataclass(kw_only=True)
class Slowdown(Slow):
    """The steps themselves have become slower."""

    grew: State
    by: float = field(compare=False)
    """For each step."""
    gpus: list[GpuTrouble]
