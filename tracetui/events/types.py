"""Everything that is known about a job: frequent spans as plain rows, and rarer events as structs.

Times are Unix microseconds. Frames are listed innermost first. Ids are hashes of what they name, so
those from different hosts mix without translation.
"""

import hashlib
import time
from typing import Annotated, NamedTuple

import msgspec
from msgspec import Meta, Struct

from tracetui.events.kinds import (
    ActionKind,
    CaptureOutcome,
    Fate,
    FindingKind,
    MilestoneKind,
    OccupationKind,
    Phase,
    PortState,
    Purpose,
    Role,
    Severity,
    SiteKind,
    WaitKind,
)

SECOND = 1_000_000
Time = Annotated[int, Meta(ge=0, le=2**57)]
Id = Annotated[int, Meta(ge=0, le=2**62)]
Count = Annotated[int, Meta(ge=0, le=2**62)]
Shape = Annotated[tuple[Annotated[int, Meta(ge=-1, le=2**62)] | None, ...], Meta(max_length=254)] | None
CollectiveKey = tuple[int, int, int]
"""Group, instance and repeat."""
LEFT_OUT = "…"
"""Stands for the job's own text, where that is not kept."""


def now() -> int:
    return time.time_ns() // 1000


def stable_id(*parts: object) -> int:
    return int.from_bytes(hashlib.blake2b(msgspec.msgpack.encode(parts), digest_size=6).digest()) or 1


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


class Frame(Struct, array_like=True, frozen=True, omit_defaults=True):
    file: str
    line: int
    function: str
    text: str = ""
    call: str = ""
    """The call made on this line, normalised: equal calls on different lines mean the same."""
    arms: tuple[tuple[int, bool], ...] = ()
    """For each enclosing `if`, its line and which side this frame is on."""
    loop_end: int = 0
    """The last line of the outermost enclosing loop."""
    user: bool = True
    harmless: str = ""
    """The text without its strings and comments, or empty if that is not known."""
    endless: bool = False
    """It is in a `while True` that no statement leaves."""


Frames = tuple[Frame, ...]


class Event(Struct, tag=True, kw_only=True, omit_defaults=True):
    t: Time


class ProcessEvent(Event, kw_only=True):
    process: Id = 0


class Job(Event, kw_only=True):
    """One collector has started. A hub's recording has one of these for each."""

    command: list[str]
    host: str
    version: str
    interactive: bool = False
    """A notebook or pooled worker, where doing nothing is normal."""
    stall_after: Count = 0
    simulated: bool = False
    """A demo on stand-in GPUs."""
    booted: Count = 0
    """In Unix seconds. With the host's name, it tells which recordings share a clock."""
    addresses: list[str] = []
    """The host's own IP addresses."""
    scheduler_job: str = ""
    cluster: dict[str, str] = {}
    """From TF_CONFIG, which is known long before a strategy states it."""
    redacted: bool = False
    """This is a shared copy, without the job's own text."""
    utc_offset: int = 0
    """Of the host's time zone, in seconds."""


class Identity(Event, kw_only=True):
    """The ids of the job and of this attempt of it. A later one replaces it."""

    job: Id
    attempt: Id


class Process(ProcessEvent, kw_only=True):
    host: str
    pid: int
    parent: Id = 0
    """The nearest ancestor that is known."""
    task: str = ""
    """From TF_CONFIG."""
    traced: bool = False
    forked: bool = False
    """Forked from a process that had imported TensorFlow."""


class Track(ProcessEvent, kw_only=True):
    id: Id
    device: str = ""
    """Empty for what the process as a whole does."""
    worker: str = ""
    """Set where a coordinator runs steps on another task."""


class Site(Event, kw_only=True):
    """A place in the program, and what is done there."""

    id: Id
    kind: SiteKind
    frames: Frames = ()
    inner: Count = 0
    """How many of the frames lie inside a traced function; the next one calls it."""
    name: str = ""
    purpose: Purpose = Purpose.NONE
    variable: str = ""
    op: str = ""
    dtype: str = ""
    shapes: tuple[Shape, ...] = ()
    """As the user passed them; the first few of a pack."""
    tensors: Count = 1
    wire: Shape = None
    """As sent, after packing."""
    axis: int | None = None
    part: str = ""
    size: Count = 0
    implementation: str = ""
    copy: bool = False
    traced: bool = False
    devices: tuple[str, ...] = ()
    copies: tuple[Id, ...] = ()
    """For a call, the reductions inside it that draw no key: plain copies, XLA's, and NcclAllReduce."""
    examples: Count = 0
    """For a training step, those of all replicas together, if that is known."""
    thread: str = ""
    """The name of the thread that came by here, unless that was the main one."""
    gradients: tuple[Count, ...] = ()
    """For each tensor of an all-reduce, the number of the variable whose gradient it is, or 0."""


class Task(ProcessEvent, kw_only=True):
    name: str
    cluster: dict[str, str]
    """Stored empty where it is the same as the previous Task's."""
    role: Role
    leader: bool = True
    frames: Frames = ()
    proxies: dict[str, str] = {}


class Strategy(ProcessEvent, kw_only=True):
    name: str
    replicas: dict[str, Count]
    reduces_to_one_device: bool = False
    frames: Frames = ()


class Milestone(ProcessEvent, kw_only=True):
    name: MilestoneKind
    detail: str = ""


class Limitation(ProcessEvent, kw_only=True):
    text: str
    """Our own words. Shared copies keep them, so they never quote the job."""


class Raised(ProcessEvent, kw_only=True):
    exception: str
    message: str
    frames: Frames
    fate: Fate
    inside: str = ""
    """The package that the user's innermost frame had called."""
    op: str = ""
    """The type of the op that failed."""
    step: Count = 0
    """How many the process had done."""


class Action(ProcessEvent, kw_only=True):
    """An entry of a worker's history. Of one that keeps being repeated, only some repeats are sent."""

    kind: ActionKind
    frames: Frames = ()
    """For a signal, its handler."""
    subject: str = ""
    """A path, or the name of a variable or a signal."""
    number: Count = 0
    """That of the variable or the signal."""
    count: Count = 1
    """How often this process has done this at this line."""
    step: Count = 0
    """How many the process had done."""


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


class UnevenCalls(ProcessEvent, kw_only=True):
    finished: list[str]
    calling: list[str]
    frames: Frames


class Exited(ProcessEvent, kw_only=True):
    code: int | None
    """Negative for a signal; None if it could not be learnt."""
    memory: Count = 0
    out_of_memory: bool | None = None


class Vitals(ProcessEvent, kw_only=True):
    stopped: bool = False
    busy: bool = False
    children_busy: bool = False
    """Those that it may be waiting for."""
    starved: bool = False
    """It wants the CPU, and gets little."""
    dormant: bool | None = None
    """Its main thread has not run at all lately. None where the kernel does not say."""
    asleep: bool = False
    """That thread is dormant in a sleep, which will end."""
    computing: bool | None = None
    """It, or a new child that it waits for, has used the CPU for more than polling. None where not measured."""


class Usage(ProcessEvent, kw_only=True):
    """What a worker's main process uses, every few seconds."""

    cpu: Count
    """Per cent of one core, since the last reading."""
    memory: Count
    """Resident bytes."""
    memory_left: Count | None = None
    """How many more it could get, under its cgroup's limit or else from its host."""
    anonymous: Count = 0
    """The resident bytes that are its own: no mapped file, which gives way, and no shared memory, such as the spool."""
    cgroup_limit: Count | None = None
    """Set if that is what `memory_left` runs into."""
    spare_heap: Count = 0
    """Bytes that it has freed, and that glibc keeps."""


class Memory(Event, kw_only=True):
    """A host's tightest cgroup limit on the job, and how much of it is in use."""

    host: str
    used: Count
    limit: Count
    kills_all: bool = False
    """The out-of-memory killer ends the whole cgroup, and so the collector."""


class Gap(ProcessEvent, kw_only=True):
    """With no process, the disk had no room: diagnosis saw these events, and only the file lacks them."""

    lost: Count


class Thread(Struct, array_like=True):
    id: int
    name: str
    frames: Frames
    native: bool = False
    """It was running, and without the GIL."""
    state: str = ""
    """The kernel's letter for it, such as R, S or D."""
    cpu: Count | None = None
    """Per cent of one core, lately."""
    waits_in: str = ""
    """The kernel's word for where it sleeps."""
    waits_on: str = ""
    """The file, pipe or socket that it waits on."""
    wait: WaitKind = WaitKind.UNKNOWN
    timed: bool | None = None
    """Whether that wait has a timeout."""
    wakings: Count | None = None
    """How often it has been given a CPU. While that stays the same, so does its stack."""


class Stacks(ProcessEvent, kw_only=True):
    threads: list[Thread] = []
    method: str = ""
    problem: str = ""


class SampledStack(Struct, array_like=True):
    frames: Frames
    """The user's alone."""
    time: Count


class Samples(ProcessEvent, kw_only=True):
    """What a burst of stack samples saw in one phase."""

    phase: Phase
    time: Count
    computing: Count = 0
    """The part of that in which a GPU or one long op was at work, so that Python held nothing up."""
    stacks: list[SampledStack] = []
    """The commonest. Between steps they are the stepping thread's, and else those of TensorFlow's callbacks."""


class Source(Event, kw_only=True):
    file: str
    lines: dict[int, str]
    harmless: dict[int, str] = {}
    """The same lines without their strings and comments."""


class Ports(Event, kw_only=True):
    """For declared tasks that are not traced here."""

    tasks: dict[str, PortState]


class Ending(Event, kw_only=True):
    """The job was told to end, so what dies next is no fault."""

    reason: str
    by_signal: bool = False
    """Then it may concern one host alone."""


class Finished(Event, kw_only=True):
    code: int | None = None


class Clock(Event, kw_only=True):
    host: str
    offset: int
    """Added to that host's times."""
    uncertainty: Count

    def is_news(self, known: Clock | None) -> bool:
        return known is None or abs(self.offset - known.offset) > self.uncertainty + known.uncertainty


class Contact(Event, kw_only=True):
    """The hub lost or regained a host."""

    processes: list[Id]
    lost: bool


class Trimmed(Event, kw_only=True):
    """Detail from before `t` is gone, but for these ranges."""

    kept: list[tuple[Time, Time]]


class GpuBinding(ProcessEvent, kw_only=True):
    device: str
    address: str
    """A PCI address, or a MIG instance's UUID."""


class NcclError(ProcessEvent, kw_only=True):
    """One replica's call into NCCL returned an error."""

    track: Id
    group: Id
    instance: int
    result: Count
    """An ncclResult_t."""


class GpuWork(ProcessEvent, kw_only=True):
    """What a process's compute streams are doing, whenever that changes for over a second."""

    answering: list[str]
    busy_since: dict[str, Time]


class GpuSample(Event, kw_only=True):
    """None stands for a query that this GPU does not support."""

    host: str
    address: str
    name: str = ""
    uuid: str = ""
    instances: list[str] = []
    """The UUIDs of its MIG instances."""
    fault: str = ""
    """lost, or not answering."""
    utilisation: Count | None = None
    memory_used: Count | None = None
    memory_total: Count | None = None
    watts: Count | None = None
    celsius: Count | None = None
    throttles: list[str] = []
    xids: list[int] = []
    """The latest few, oldest first."""
    xid_count: Count = 0
    """How many there have been since sampling began. What it has grown by is the new end of `xids`."""
    ecc_errors: Count | None = None
    """Uncorrected ones since the driver was loaded, so the first sample's are from before the job."""
    pcie_rate: Count | None = None
    nvlink_rate: Count | None = None
    no_peer_access: list[str] = []


class Output(Event, kw_only=True):
    worker: str
    lines: list[str]


class Capture(Struct, omit_defaults=True):
    """One worker's part in a profile."""

    worker: str
    outcome: CaptureOutcome
    steps: Count = 0
    """It holds at least this many whole ones."""
    problem: str = ""
    """The system's words, if the file could not be written."""


class Profile(Event, kw_only=True):
    """A run of TensorFlow's profiler on every worker: when it begins, and again with its captures when it is over."""

    id: Id
    steps: Count
    host: str
    folder: str
    captures: list[Capture] | None = None


class Party(Struct, omit_defaults=True):
    """A culprit of a finding, or someone whom it affects."""

    worker: str
    replica: int | None = None
    device: str = ""
    doing: str = ""
    frames: Frames = ()
    occupation: OccupationKind | None = None


class HarmlessWords(Struct):
    """A finding, worded without any of the job's own text."""

    summary: str
    advice: str
    evidence: list[str]
    doing: list[str]
    """For each culprit, and then for each who waits."""


class Finding(Event, kw_only=True):
    """One version of a finding; a later one with the same id replaces it."""

    id: Id = 0
    kind: FindingKind
    severity: Severity
    summary: str
    advice: str
    evidence: list[str] = []
    culprits: list[Party] = []
    waiting: list[Party] = []
    began: Time
    raised: Time = 0
    cleared: Time | None = None
    ended: Time | None = None
    """When a failure that followed put an end to the wait."""
    collective: tuple[Id, int, Count] | None = msgspec.field(default=None, name="meeting")
    """The key of the collective that it is about."""
    harmless: HarmlessWords | None = None
    cost: Count | None = None
    """For a note about speed, how much sooner the job would have got this far without its cause."""


EVENT_TYPES = {kind for kind in (*Event.__subclasses__(), *ProcessEvent.__subclasses__()) if kind is not ProcessEvent}
"""Recordings store an event under the name of its class, so those names never change."""


def is_over(finding: Finding) -> bool:
    """A note that had a cost still matters when its cause has gone."""
    return finding.cleared is not None and finding.cost is None


def by_importance(finding: Finding) -> tuple[bool, int, bool, int, int]:
    """Running out of memory would cost the whole job."""
    is_survivable, severity = finding.kind != FindingKind.MEMORY_GROWTH, list(Severity).index(finding.severity)
    return is_over(finding), severity, is_survivable, -(finding.cost or 0), finding.raised


def stands(finding: Finding) -> bool:
    return finding.cleared is None and finding.severity != Severity.NOTE


def is_withdrawn(finding: Finding) -> bool:
    """It foretold something, and proved untrue."""
    return finding.kind == FindingKind.MEMORY_GROWTH and finding.cleared is not None
