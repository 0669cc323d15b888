"""What is seen of processes from outside."""

from msgspec import Struct

from tracetui.events.kinds import (
    Phase,
    PortState,
    WaitKind,
)
from tracetui.events.types.base import Count, Event, Frames, Id, ProcessEvent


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


class Ports(Event, kw_only=True):
    """For declared tasks that are not traced here."""

    tasks: dict[str, PortState]


class Output(Event, kw_only=True):
    worker: str
    lines: list[str]
