"""Who is in the job: the rare events, folded. Diagnosis and every view start from this."""

from collections import deque
from functools import cached_property

from msgspec.structs import replace

from tracetui.events import types as ev
from tracetui.events.kinds import PortState, Role, SiteKind
from tracetui.model.layout import Lane, Layout
from tracetui.model.member import Member

UNKNOWN_SITE = ev.Site(t=0, id=0, kind=SiteKind.COLLECTIVE)
_MOST_ERRORS = 20
_MOST_REPEATS = 40
_RESHAPING = (ev.Process, ev.Track, ev.Task, ev.Strategy)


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
        """The latest."""
        self.ending_times: deque[int] = deque(maxlen=64)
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
        return Layout(self.members)

    @property
    def is_traced(self) -> bool:
        """Whether any process has had the probes."""
        return any(member.process.traced for member in self.members.values())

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
                self.ending_times.append(event.t)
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
