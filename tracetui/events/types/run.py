"""The course of a run and of its recording."""

from msgspec import Struct

from tracetui.events.kinds import (
    CaptureOutcome,
)
from tracetui.events.types.base import Count, Event, Id, ProcessEvent, Time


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


class Gap(ProcessEvent, kw_only=True):
    """With no process, the disk had no room: diagnosis saw these events, and only the file lacks them."""

    lost: Count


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
