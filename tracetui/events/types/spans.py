"""Spans, which are so frequent that they are plain rows."""

from typing import NamedTuple

from tracetui.events.types.base import CollectiveKey


class Span(NamedTuple):
    """One replica's part in a collective, or something that a thread did. Hot paths use bare tuples."""

    track: int
    site: int
    group: int
    """The cluster's hash and the group key, or 0 if this is no collective."""
    instance: int
    """The instance key, or the thread."""
    repeat: int
    """How often this replica used the key before. An activity keeps its flags here."""
    begin: int
    start: int
    """When a collective's group was resolved; 0 until then. If it is before `begin`, it is when the host queued the
    collective, and `begin` is when the GPU arrived. In an open call, XLA's last launch of a collective."""
    end: int
    status: int

    @property
    def flags(self) -> int:
        """For an activity."""
        return self.repeat

    @property
    def key(self) -> CollectiveKey:
        return self.group, self.instance, self.repeat


Row = tuple[int, int, int, int, int, int, int, int, int]
TRACK, SITE, GROUP, INSTANCE, REPEAT, BEGIN, START, END, STATUS = range(9)
FLAGS = REPEAT
DONE, FAILED, SKIPPED, CUT, OPEN, NCCL_QUEUED, NCCL_LAUNCHED = range(7)
"""CUT: its process ended first. From OPEN on, the span has not ended."""
GPU_BEHIND = 64
"""Added to an open collective's status while its GPU is still in earlier work."""

# An activity's flags
STEP = 1  # a call that runs replicas
INFERRED = 2  # none of which was seen on its own
TIMING = 4  # it only says what time went to, and is no evidence of a hang
TRAINED = 8  # the end of a training step
EVALUATES = 16  # its replicas learn nothing, in a job that trains
BACKGROUND = 32  # its thread runs no steps, so they do not wait for it
THINNED = 64  # a call whose collectives have no spans; model/thinned.py reads the higher bits
SAMPLED = 128  # a call whose collectives stand for those of thinned ones
