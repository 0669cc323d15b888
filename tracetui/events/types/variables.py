"""Readings of variables and batches, which show silent faults."""

from msgspec import Struct

from tracetui.events.types.base import Count, Frames, Id, ProcessEvent


class Variable(ProcessEvent, kw_only=True):
    """A mirrored variable that other events give the number of. A cluster's have the same on every worker."""

    number: Count
    name: str = ""
    frames: Frames = ()


class Digest(Struct, array_like=True):
    """Of one variable. Close values differ in few of the bits, and all others in about half."""

    number: Count
    keyed: Count
    plain: Count | None = None
    """Made without a secret, and blind to scale. Only a variable with many distinct values has one."""
    weight: bool = False
    scalar: bool = False
    reduced: bool = False
    """Its gradient was seen to enter a reduction."""
    averaged: bool = False
    """Its value was."""
    unshared: bool = False
    """No collective so far was large enough to hold it."""
    nan: bool = False
    infinite: Count = 0
    """How many of the elements that were read are."""
    sides: tuple[Count, ...] = ()
    """If this process's replicas differ, a number for each, which those that agree share."""


class BatchDigest(Struct, array_like=True):
    """Of the tensors that a step was given, unless each held one value throughout."""

    keyed: Count
    plain: Count | None = None
    frames: Frames = ()
    """Where its dataset was distributed, and where it was fetched."""
    by_metrics: bool = False
    """Under `fit`, it is of the worker's own metrics instead."""


class Reading(ProcessEvent, kw_only=True):
    """Of a few mirrored variables, before a step or at the exit."""

    moment: tuple[Count, int]
    """The probes' count of steps, and the last instance key. It is the same for all workers at one place."""
    step: Count = 0
    """How many the process had done."""
    cluster: Id = 0
    """Set if workers share some of these variables."""
    secret: Id = 0
    """Keyed digests can be compared where this is equal."""
    digests: list[Digest] = []
    batch: BatchDigest | None = None
    frames: Frames = ()
    altered: bool = False
    """Since the reading before, something other than a step has written to weights."""
    last: bool = False


class EmptyBatch(ProcessEvent, kw_only=True):
    """A step was given a tensor with no rows. Of many, only some are sent."""

    frames: Frames = ()
    step: Count = 0
    """How many the process had done."""
