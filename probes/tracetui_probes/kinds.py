"""The kinds of thing that the probes report. Recordings store the values, so those never change."""

from __future__ import annotations

from enum import Enum


class OpenEnum(str, Enum):
    """A string enum that reads a value from a later release as its first member."""

    def __str__(self) -> str:
        return str(self.value)

    @classmethod
    def _missing_(cls, value: object) -> OpenEnum:
        return next(iter(cls))


class SiteKind(OpenEnum):
    """What is done at a site."""

    OTHER = "other"
    IMPORT = "import"
    STARTUP = "startup"
    INPUT = "input"
    TRACE = "trace"
    CALL = "call"
    SESSION = "session"
    RUN = "run"
    TURN = "turn"  # one replica's share of an eager strategy.run
    LAUNCH = "launch"  # an eager call that issues collectives
    COORDINATOR = "coordinator"
    CLOSURE = "closure"
    COPY_REDUCE = "reduce"
    COPY_GATHER = "gather"
    COLLECTIVE = "collective"  # of an unknown kind
    ALL_REDUCE = "all-reduce"
    ALL_GATHER = "all-gather"
    BROADCAST = "broadcast"
    REDUCE_SCATTER = "reduce-scatter"
    ALL_TO_ALL = "all-to-all"
    TRAINING_STEP = "training-step"  # its end; the span has no length
    GRAPH_INPUT = "graph-input"  # a wait for a batch inside a function
    SAVING = "saving"
    EVALUATING = "evaluating"
    THINNED = "thinned"  # it has no spans, and lists the collectives of a thinned call


_OP_WORDS = {
    "ReduceScatter": SiteKind.REDUCE_SCATTER,
    "Reduce": SiteKind.ALL_REDUCE,
    "Gather": SiteKind.ALL_GATHER,
    "Bcast": SiteKind.BROADCAST,
    "Broadcast": SiteKind.BROADCAST,
    "AllToAll": SiteKind.ALL_TO_ALL,
}


def collective_kind(op_name: str) -> SiteKind:
    """From the name of an op or of its kernel."""
    return next((kind for word, kind in _OP_WORDS.items() if word in op_name), SiteKind.COLLECTIVE)


class Implementation(OpenEnum):
    """What carries a collective. A site may also name another, such as a class that copies."""

    RING = "ring"
    NCCL = "nccl"
    XLA = "xla"  # compiled into a function, which calls NCCL itself


class Purpose(OpenEnum):
    """What a framework was doing when it issued a collective that the user did not write."""

    NONE = ""
    SAVING_CHECKPOINT = "saving a checkpoint"
    SAVING_MODEL = "saving the model"
    EVALUATING = "evaluating"
    PREDICTING = "predicting"
    BATCH_NORM = "synchronised batch norm"
    READING_METRIC = "reading a metric"
    APPLYING_GRADIENTS = "applying gradients"
    READING_VARIABLE = "reading a variable"
    CREATING_VARIABLE = "creating a variable"
    FETCHING_BATCH = "fetching a distributed batch"


class Role(OpenEnum):
    """A task's part in its cluster."""

    OTHER = "other"
    MEMBER = "member"
    COORDINATOR = "coordinator"
    SERVER = "server"


class Fate(OpenEnum):
    """How far an exception got."""

    OTHER = "other"
    UNCAUGHT = "uncaught"
    ESCAPED = "escaped"  # from a TensorFlow call; the script may have caught it
    THREAD = "thread"  # it ended a thread


class ActionKind(OpenEnum):
    """Something that a worker does, which can change the course of a job."""

    OTHER = "other"
    RESTORED = "restored"
    RESTORED_NOTHING = "restored-nothing"  # it looked for a checkpoint, and found none
    SAVED = "saved"
    ASSIGNED = "assigned"  # eagerly, to a mirrored variable
    SIGNALLED = "signalled"  # a handler of the job's ran


class MilestoneKind(OpenEnum):
    """Something that happens to a process. docs/recording.md explains each."""

    OTHER = "other"
    IMPORTED = "imported"
    EXITING = "exiting"
    NO_LOG = "no-log"
    ABORTED = "aborted"
    FATAL = "fatal"
    LOST_PEER = "lost-peer"
    NCCL_INIT = "nccl-init"
    NCCL_READY = "nccl-ready"
    NCCL_DONE = "nccl-done"
    NCCL_LOGS = "nccl-logs"
    NCCL_WARNED = "nccl-warned"
    NCCL_VIA_P2P = "nccl-via-p2p"
    NCCL_VIA_SHM = "nccl-via-shm"
    NCCL_VIA_NET = "nccl-via-net"
    NCCL_P2P_OFF = "nccl-p2p-off"
    NCCL_DEBUG_ON = "nccl-debug-on"
    XLA_STUCK = "xla-stuck"
    XLA_UNSTUCK = "xla-unstuck"
    PROFILE_BEGAN = "profile-began"
    PROFILE_SAVED = "profile-saved"
    PROFILE_YIELDED = "profile-yielded"
    PROFILE_FAILED = "profile-failed"
