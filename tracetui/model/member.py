"""What is known of one process of the job."""

from bisect import bisect_right
from dataclasses import dataclass, field
from typing import Protocol

from tracetui.events import types as ev
from tracetui.events.kinds import ActionKind, Fate, MilestoneKind
from tracetui.events.signals import LinuxSignal

CRASHES = (LinuxSignal.SIGSEGV, LinuxSignal.SIGABRT, LinuxSignal.SIGILL, LinuxSignal.SIGFPE, LinuxSignal.SIGBUS)


class Periods:
    """When something held, such as that a process was stopped."""

    def __init__(self) -> None:
        self._changes: list[int] = []

    def set(self, holds: bool, t: int) -> None:
        if holds != self.holds_at(None):
            self._changes.append(max([t, *self._changes[-1:]]))

    def holds_at(self, t: int | None) -> bool:
        """None is the latest that is known."""
        return (len(self._changes) if t is None else bisect_right(self._changes, t)) % 2 == 1


class _Layout(Protocol):
    worker_of: dict[int, str]
    helpers: set[int]


class _Roster(Protocol):
    """What a member asks of its roster. Its name depends on the other members, and may change as they come."""

    @property
    def layout(self) -> _Layout: ...


@dataclass(eq=False)
class Member:
    """A process of the job."""

    id: int
    process: ev.Process
    started: int
    roster: _Roster = field(repr=False)
    task: ev.Task | None = None
    strategy: ev.Strategy | None = None
    exit: ev.Exited | None = None
    vitals: ev.Vitals | None = None
    awakenings: list[int] = field(default_factory=list)
    """The last two times that its main thread woke after being dormant."""
    uneven: ev.UnevenCalls | None = None
    errors: list[ev.Raised] = field(default_factory=list)
    actions: dict[tuple[ActionKind, ev.Frames, int], list[ev.Action]] = field(default_factory=dict)
    """Its history. For each kind, line and number: the first time, and the latest few."""
    milestones: dict[MilestoneKind, ev.Milestone] = field(default_factory=dict)
    tracks: list[ev.Track] = field(default_factory=list)
    gpus: dict[str, str] = field(default_factory=dict)
    nccl_errors: list[ev.NcclError] = field(default_factory=list)
    gpu_work: ev.GpuWork | None = None
    gap_at: int = 0
    tracing: Periods = field(default_factory=Periods)
    stops: Periods = field(default_factory=Periods)
    lost_contact: Periods = field(default_factory=Periods)

    @property
    def out_of_contact(self) -> bool:
        return self.lost_contact.holds_at(None)

    @property
    def worker(self) -> str:
        return self.roster.layout.worker_of[self.id]

    @property
    def helper(self) -> bool:
        """A child or launcher with no task of its own."""
        return self.id in self.roster.layout.helpers

    @property
    def stopped(self) -> bool:
        return bool(self.vitals and self.vitals.stopped and not self.exit)

    @property
    def busy(self) -> bool:
        return bool(self.vitals and self.vitals.busy)

    @property
    def starved(self) -> bool:
        return bool(self.vitals and self.vitals.starved)

    def reached(self, kind: MilestoneKind) -> int:
        """When it last did, or 0."""
        return self.milestones[kind].t if kind in self.milestones else 0

    def error(self, fate: Fate) -> ev.Raised | None:
        return next((error for error in reversed(self.errors) if error.fate == fate), None)
