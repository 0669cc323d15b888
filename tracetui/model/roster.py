"""Who is in the job: the rare events, folded. Diagnosis and every view start from this."""

import re
import signal
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import NamedTuple

from msgspec.structs import replace

from tracetui.events import types as ev
from tracetui.events.kinds import ActionKind, Fate, MilestoneKind, PortState, Role, SiteKind

DEFAULT_WORKER = "worker:0"
UNKNOWN_SITE = ev.Site(t=0, id=0, kind=SiteKind.COLLECTIVE)
CRASHES = (signal.SIGSEGV, signal.SIGABRT, signal.SIGILL, signal.SIGFPE, 7)  # SIGBUS
_MOST_ERRORS = 20
_MOST_REPEATS = 40
_RESHAPING = (ev.Process, ev.Track, ev.Task, ev.Strategy)


@lru_cache(1 << 16)
def natural(name: str) -> tuple[bool, tuple[str, ...]]:
    """Sorts the chief first, and worker:2 before worker:10."""
    parts = re.split(r"(\d+)", name)
    return not name.startswith("chief"), tuple(part.zfill(12) if part.isdigit() else part for part in parts)


def is_evaluator(worker: str) -> bool:
    return worker.startswith("evaluator")


def trains(worker: str) -> bool:
    """Parameter servers and evaluators are in the cluster, but in none of its groups."""
    return not (worker.startswith("ps:") or is_evaluator(worker))


class Stretches:
    """When something held, such as that a process was stopped."""

    def __init__(self) -> None:
        self._changes: list[int] = []

    def set(self, holds: bool, t: int) -> None:
        if holds != self.holds_at(None):
            self._changes.append(max([t, *self._changes[-1:]]))

    def holds_at(self, t: int | None) -> bool:
        """None is the latest that is known."""
        return (len(self._changes) if t is None else bisect_right(self._changes, t)) % 2 == 1


@dataclass(eq=False)
class Member:
    """A process of the job."""

    id: int
    process: ev.Process
    started: int
    roster: Roster = field(repr=False)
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
    tracing: Stretches = field(default_factory=Stretches)
    stops: Stretches = field(default_factory=Stretches)
    lost_contact: Stretches = field(default_factory=Stretches)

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


class Lane(NamedTuple):
    """A replica, or with no device, a whole worker."""

    worker: str
    device: str

    def __str__(self) -> str:
        return f"{self.worker} {self.device}".strip()

    @property
    def on_gpu(self) -> bool:
        return self.device.startswith("GPU")


def in_order(lanes: Iterable[Lane]) -> list[Lane]:
    return sorted(lanes, key=lambda lane: natural(str(lane)))


class Layout:
    """Workers, their processes and their replicas, as far as they are known."""

    def __init__(self, roster: Roster) -> None:
        self.cluster: dict[str, str] = {}
        for cluster in {id(m.task.cluster): m.task.cluster for m in roster.members.values() if m.task}.values():
            self.cluster = cluster | self.cluster
        self.worker_of: dict[int, str] = {}
        self.helpers: set[int] = set()
        for member in roster.members.values():
            self._name(member, roster.members.get(member.process.parent))
        self.workers = self.main_processes(roster.members.values())
        for member in roster.members.values():
            main = self.workers.get(self.worker_of[member.id], member)
            if not (member.task or member.strategy) and _standing(member)[:2] < _standing(main)[:2]:
                self.helpers.add(member.id)
        self.teams = self._teams(roster)

        self.lane_of: dict[int, Lane] = {}
        self.replica_ids: dict[Lane, int] = {}
        host_lanes: set[Lane] = set()
        for member in roster.members.values():
            for track in member.tracks:
                if track.device:
                    lane = self.lane_of[track.id] = Lane(track.worker or self.worker_of[member.id], track.device)
                    if member.strategy and track.device in member.strategy.replicas:
                        self.replica_ids[lane] = member.strategy.replicas[track.device]
                    elif _trains_on_gpus(member) and not (lane.on_gpu or track.worker):
                        host_lanes.add(lane)
        self.gpu_tracks = {track for track, lane in self.lane_of.items() if lane.on_gpu}
        self.replicas = in_order(set(self.lane_of.values()))
        self.stepping = [lane for lane in self.replicas if lane in self.replica_ids or lane not in host_lanes]
        """Without the CPU of a worker that trains on GPUs, which takes part only in some collectives."""
        for index, lane in enumerate(self.stepping):
            self.replica_ids.setdefault(lane, index)
        with_replicas = {lane.worker for lane in self.replicas}
        self.names = sorted({*self.workers, *self.cluster, *with_replicas}, key=natural)
        bare = [Lane(name, "") for name in self.names if name not in with_replicas]
        self.lanes = in_order(self.replicas + bare)
        self.lanes_of_worker: dict[str, list[int]] = {}
        for index, lane in enumerate(self.lanes):
            self.lanes_of_worker.setdefault(lane.worker, []).append(index)

    def lanes_of(self, worker: str) -> list[Lane]:
        return [self.lanes[index] for index in self.lanes_of_worker.get(worker, ())]

    def whole(self, worker: str) -> Lane:
        """The worker's replica if it has just one."""
        own = self.lanes_of(worker)
        return own[0] if len(own) == 1 else Lane(worker, "")

    def main_processes(self, members: Iterable[Member]) -> dict[str, Member]:
        """Each worker's main process among these: the latest, if it was restarted."""
        return {self.worker_of[m.id]: m for m in sorted(members, key=_standing) if m.id not in self.helpers}

    def _name(self, member: Member, parent: Member | None) -> None:
        declared = member.process.task
        inherited = self.worker_of.get(member.process.parent, DEFAULT_WORKER)
        if member.task:
            worker, helper = member.task.name, False
        elif parent and declared in ("", parent.process.task, inherited):
            # A worker's child is no worker, whatever it makes. A launcher's is, if it has more to show.
            outranks = member.strategy or (member.process.traced and not parent.process.traced)
            worker, helper = inherited, self._is_within_worker(parent) or not outranks
        else:
            worker, helper = declared or DEFAULT_WORKER, not declared and not member.strategy and bool(self.cluster)
        self.worker_of[member.id] = worker
        if helper:
            self.helpers.add(member.id)

    def _is_within_worker(self, member: Member | None) -> bool:
        seen = set()  # in a damaged recording, a process may be its own ancestor
        while member and not (member.task or member.strategy):
            if member.id in seen:
                return False
            seen.add(member.id)
            member = member.roster.members.get(member.process.parent) if member.id in self.helpers else None
        return member is not None

    def _teams(self, roster: Roster) -> list[list[Member]]:
        """Processes that may need each other. An evaluator needs nobody, nor does a strategy outside the cluster."""
        team_of: dict[int, int | str | None] = {}
        teams = defaultdict(list)
        for member in roster.members.values():
            parent = roster.members.get(member.process.parent)
            if is_evaluator(self.worker_of[member.id]):
                team_of[member.id] = self.worker_of[member.id]
            elif member.task:
                team_of[member.id] = None
            elif self._is_within_worker(parent):
                team_of[member.id] = team_of.get(member.process.parent)
            else:
                team_of[member.id] = member.id if member.strategy else None
            teams[team_of[member.id]].append(member)
        return list(teams.values())


def _trains_on_gpus(member: Member) -> bool:
    return member.strategy is not None and any(device.startswith("GPU") for device in member.strategy.replicas)


def _standing(member: Member) -> tuple[bool, bool, int]:
    return bool(member.task or member.strategy), member.process.traced, member.started


class Roster:
    """The job's processes, sites, source lines and findings."""

    def __init__(self) -> None:
        self.jobs: list[ev.Job] = []
        self.identity: ev.Identity | None = None
        self.members: dict[int, Member] = {}
        self.exited: dict[int, Member] = {}
        self.tracks: dict[int, ev.Track] = {}
        self.sites: dict[int, ev.Site] = {}
        self.sources: dict[str, dict[int, str]] = {}
        self.ports: dict[str, PortState] = {}
        self.clocks: dict[str, ev.Clock] = {}
        self.memory: dict[str, ev.Memory] = {}
        self.limitations: dict[str, int] = {}
        self.finding_versions: list[ev.Finding] = []
        self.profile: ev.Profile | None = None
        """The latest."""
        self.ending: ev.Ending | None = None
        self.finished: ev.Finished | None = None
        self.trimmed: ev.Trimmed | None = None
        self.last_cluster: dict[str, str] = {}
        self.dropped = 0
        self.counts_training = False
        """A training step has been seen. Until then, steps are calls of `strategy.run`."""
        self.thinned_from = 0
        """When a collector began to thin a call's detail, or 0."""

    @cached_property
    def layout(self) -> Layout:
        return Layout(self)

    def is_last_cluster(self, cluster: dict[str, str]) -> bool:
        """A hub has one object for equal specs, which spares it comparing thousands of tasks for each."""
        return cluster is self.last_cluster or cluster == self.last_cluster

    def site(self, site_id: int) -> ev.Site:
        return self.sites.get(site_id, UNKNOWN_SITE)

    def owner(self, track: int) -> Member:
        return self.members[self.tracks[track].process]

    def lane(self, track: int) -> Lane:
        return self.layout.lane_of.get(track) or Lane(self.owner(track).worker if track in self.tracks else "?", "")

    def findings(self, at: int | None = None) -> list[ev.Finding]:
        """As they stood at that time, the most important first."""
        latest = {finding.id: finding for finding in self.finding_versions if at is None or finding.t <= at}
        return sorted((finding for finding in latest.values() if not ev.is_withdrawn(finding)), key=ev.by_importance)

    def apply(self, event: ev.Event) -> None:
        if isinstance(event, _RESHAPING):
            self.__dict__.pop("layout", None)
        match event:
            case ev.Site():
                self.sites[event.id] = event
                self.counts_training |= event.kind == SiteKind.TRAINING_STEP
                if event.kind == SiteKind.THINNED:
                    self.thinned_from = self.thinned_from or event.t
            case ev.Process():
                member = self.members.setdefault(event.process, Member(event.process, event, event.t, self))
                member.process = event
                member.tracing.set(event.traced, event.t)
            case ev.Limitation():
                self.limitations.setdefault(event.text, event.t)
            case ev.ProcessEvent() if event.process in self.members:
                self._apply_to(self.members[event.process], event)
            case ev.Gap() if not event.process:
                self.dropped += event.lost
            case ev.Memory():
                self.memory[event.host] = event
            case ev.Source():
                self.sources.setdefault(event.file, {}).update(event.lines)
            case ev.Finding():
                self.finding_versions.append(event)
            case ev.Job():
                self.jobs.append(event)
            case ev.Identity():
                self.identity = event
            case ev.Ports():
                for task, state in event.tasks.items():
                    if state != PortState.REMOTE or task not in self.ports:  # its own host knows better
                        self.ports[task] = state
            case ev.Clock():
                self.clocks[event.host] = event
            case ev.Contact():
                for process in self.members.keys() & event.processes:
                    self.members[process].lost_contact.set(event.lost, event.t)
            case ev.Profile():
                self.profile = event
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
            case ev.Action():
                repeats = member.actions.setdefault((event.kind, event.frames[:1], event.number), [])
                repeats.append(event)
                del repeats[1:-_MOST_REPEATS]
            case ev.UnevenCalls():
                member.uneven = event
            case ev.Exited():
                member.exit = event
                self.exited[member.id] = member
            case ev.Vitals():
                if member.vitals and member.vitals.dormant and not event.dormant:
                    member.awakenings = [*member.awakenings[-1:], event.t]
                member.vitals = event
                member.stops.set(event.stopped, event.t)
            case ev.GpuBinding():
                member.gpus[event.device] = event.address
            case ev.NcclError():
                member.nccl_errors = [*member.nccl_errors[-_MOST_ERRORS:], event]
            case ev.GpuWork():
                member.gpu_work = event
            case ev.Gap():
                member.gap_at = event.t
                self.dropped += event.lost
