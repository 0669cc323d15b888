"""What the job's program declares and does."""

from tracetui.events.kinds import (
    ActionKind,
    Fate,
    MilestoneKind,
    Purpose,
    Role,
    SiteKind,
)
from tracetui.events.types.base import Count, Event, Frames, Id, ProcessEvent, Shape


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
    leads: tuple[Id, ...] = ()
    """A thinned call's `copies` are one track's parts. These are the ones by which their collective is counted."""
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


class UnevenCalls(ProcessEvent, kw_only=True):
    finished: list[str]
    calling: list[str]
    frames: Frames


class Source(Event, kw_only=True):
    file: str
    lines: dict[int, str]
    harmless: dict[int, str] = {}
    """The same lines without their strings and comments."""
