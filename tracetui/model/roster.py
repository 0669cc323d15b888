"""Who is in the job: the rare events, folded. Diagnosis and every view start from this."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from tracetui.events import types as ev
from tracetui.events.kinds import Role, SiteKind

DEFAULT_WORKER = "worker:0"
UNKNOWN_SITE = ev.Site(t=0, id=0, kind=SiteKind.COLLECTIVE)
_MOST_ERRORS = 20
_RESHAPING = (ev.Process, ev.Track, ev.Task, ev.Strategy)


def natural(name: str) -> tuple[bool, list[str]]:
    """Sorts the chief first, and worker:2 before worker:10."""
    return not name.startswith("chief"), [
        part.zfill(12) if part.isdigit() else part for part in re.split(r"(\d+)", name)
    ]


@dataclass(eq=False)
class Member:
    """A process of the job."""

    process: ev.Process
    started: int
    task: ev.Task | None = None
    strategy: ev.Strategy | None = None
    exit: ev.Exited | None = None
    vitals: ev.Vitals | None = None
    uneven: ev.UnevenCalls | None = None
    errors: list[ev.Raised] = field(default_factory=list)
    milestones: dict[str, ev.Milestone] = field(default_factory=dict)
    tracks: list[ev.Track] = field(default_factory=list)
    gpus: dict[str, str] = field(default_factory=dict)
    gap_at: int = 0
    out_of_contact: bool = False
    worker: str = DEFAULT_WORKER
    helper: bool = False
    """A child or launcher with no task of its own."""

    @property
    def id(self) -> int:
        return self.process.process

    @property
    def stopped(self) -> bool:
        return bool(self.vitals and self.vitals.stopped and not self.exit)

    @property
    def busy(self) -> bool:
        return bool(self.vitals and self.vitals.busy)

    def error(self, fate: str) -> ev.Raised | None:
        return next((error for error in reversed(self.errors) if error.fate == fate), None)


class Lane(NamedTuple):
    worker: str
    device: str

    def __str__(self) -> str:
        return f"{self.worker} {self.device}".strip()


class Layout:
    """Workers, their processes and their replicas, as far as they are known."""

    def __init__(self, roster: Roster) -> None:
        self.cluster: dict[str, str] = {}
        for cluster in {id(m.task.cluster): m.task.cluster for m in roster.members.values() if m.task}.values():
            self.cluster = cluster | self.cluster
        self.workers: dict[str, Member] = {}
        """Each worker's main process: the latest, if it was restarted."""
        for member in roster.members.values():
            self._name(member, roster.members.get(member.process.parent))
        for member in sorted(roster.members.values(), key=_standing):
            if not member.helper:
                self.workers[member.worker] = member
        for member in roster.members.values():
            main = self.workers.get(member.worker, member)
            member.helper |= not (member.task or member.strategy) and _standing(member)[:2] < _standing(main)[:2]

        self.lane_of: dict[int, Lane] = {}
        self.replica_ids: dict[Lane, int] = {}
        for member in roster.members.values():
            for track in member.tracks:
                if track.device:
                    lane = self.lane_of[track.id] = Lane(track.worker or member.worker, track.device)
                    if member.strategy and track.device in member.strategy.replicas:
                        self.replica_ids[lane] = member.strategy.replicas[track.device]
        self.replicas = sorted(set(self.lane_of.values()), key=lambda lane: natural(str(lane)))
        for index, lane in enumerate(self.replicas):
            self.replica_ids.setdefault(lane, index)
        with_replicas = {lane.worker for lane in self.replicas}
        self.names = sorted({*self.workers, *self.cluster, *with_replicas}, key=natural)
        bare = [Lane(name, "") for name in self.names if name not in with_replicas]
        self.lanes = sorted(self.replicas + bare, key=lambda lane: natural(str(lane)))
        self.lanes_of_worker: dict[str, list[int]] = {}
        for index, lane in enumerate(self.lanes):
            self.lanes_of_worker.setdefault(lane.worker, []).append(index)

    def _name(self, member: Member, parent: Member | None) -> None:
        declared = member.process.task
        inherits = parent is not None and declared in ("", parent.process.task, parent.worker)
        if member.task:
            member.worker, member.helper = member.task.name, False
        elif parent and inherits:
            member.worker = parent.worker
            member.helper = not member.strategy and (parent.process.traced or not member.process.traced)
        else:
            member.worker = declared or DEFAULT_WORKER
            member.helper = not declared and not member.strategy and bool(self.cluster)


def _standing(member: Member) -> tuple[bool, bool, int]:
    return bool(member.task or member.strategy), member.process.traced, member.started


class Roster:
    def __init__(self) -> None:
        self.jobs: list[ev.Job] = []
        self.members: dict[int, Member] = {}
        self.tracks: dict[int, ev.Track] = {}
        self.sites: dict[int, ev.Site] = {}
        self.sources: dict[str, dict[int, str]] = {}
        self.ports: dict[str, str] = {}
        self.clocks: dict[str, ev.Clock] = {}
        self.limitations: dict[str, int] = {}
        self.finding_versions: list[ev.Finding] = []
        self.ending: ev.Ending | None = None
        self.finished: ev.Finished | None = None
        self.trimmed: ev.Trimmed | None = None
        self.last_cluster: dict[str, str] = {}
        self.dropped = 0

    @cached_property
    def layout(self) -> Layout:
        return Layout(self)

    def site(self, site_id: int) -> ev.Site:
        return self.sites.get(site_id, UNKNOWN_SITE)

    def owner(self, track: int) -> Member:
        return self.members[self.tracks[track].process]

    def lane(self, track: int) -> Lane:
        return self.layout.lane_of.get(track) or Lane(self.owner(track).worker if track in self.tracks else "?", "")

    def findings(self, at: int | None = None) -> list[ev.Finding]:
        """As they stood at that time, the most important first."""
        latest = {finding.id: finding for finding in self.finding_versions if at is None or finding.t <= at}
        return sorted(latest.values(), key=ev.by_importance)

    def apply(self, event: ev.Event) -> None:
        if isinstance(event, _RESHAPING):
            self.__dict__.pop("layout", None)
        match event:
            case ev.Site():
                self.sites[event.id] = event
            case ev.Process():
                self.members.setdefault(event.process, Member(event, event.t)).process = event
            case ev.Limitation():
                self.limitations.setdefault(event.text, event.t)
            case ev.ProcessEvent() if event.process in self.members:
                self._apply_to(self.members[event.process], event)
            case ev.Source():
                self.sources.setdefault(event.file, {}).update(event.lines)
            case ev.Finding():
                self.finding_versions.append(event)
            case ev.Job():
                self.jobs.append(event)
            case ev.Ports():
                self.ports |= {task: s for task, s in event.tasks.items() if s != "remote" or task not in self.ports}
            case ev.Clock():
                self.clocks[event.host] = event
            case ev.Contact():
                for process in self.members.keys() & event.processes:
                    self.members[process].out_of_contact = event.lost
            case ev.Ending():
                self.ending = event
            case ev.Finished():
                self.finished = event
            case ev.Trimmed():
                self.trimmed = event

    def _apply_to(self, member: Member, event: ev.ProcessEvent) -> None:
        match event:
            case ev.Track() if event.id not in self.tracks:
                self.tracks[event.id] = event
                member.tracks.append(event)
            case ev.Task():
                self.last_cluster = event.cluster or self.last_cluster
                event = replace(event, cluster=self.last_cluster)
                # A server's task is where collectives run; a strategy made beside it says more.
                if not (member.task and event.role == Role.SERVER):
                    member.task = event
            case ev.Strategy():
                member.strategy = event
            case ev.Milestone():
                member.milestones[event.name] = event
            case ev.Raised():
                member.errors = [*member.errors[-_MOST_ERRORS:], event]
            case ev.UnevenCalls():
                member.uneven = event
            case ev.Exited():
                member.exit = event
            case ev.Vitals():
                member.vitals = event
            case ev.GpuBinding():
                member.gpus[event.device] = event.address
            case ev.Gap():
                member.gap_at = event.t
                self.dropped += event.lost
