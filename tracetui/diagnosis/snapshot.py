"""The questions that rules ask of the model: who is missing, who is waiting, and how long is too long."""

from collections import defaultdict, deque
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

from tracetui.diagnosis import thresholds
from tracetui.diagnosis.facts import AboutCollective, Scope
from tracetui.events import types as ev
from tracetui.events.kinds import MilestoneKind, Role, SiteKind
from tracetui.events.types import Span
from tracetui.model.collectives import Collective
from tracetui.model.histories import Progress
from tracetui.model.layout import Lane, in_order
from tracetui.model.live import Model
from tracetui.model.member import Member
from tracetui.model.tasks import trains
from tracetui.model.timeline import closes_input


class Incomplete(NamedTuple):
    """A collective that failed or is pending, and whom it lacks."""

    spans: list[Span]
    until: int
    """When its last unfinished part ended, or now."""
    cut_at: dict[Member, int]
    missing_workers: set[str]


def skips_of(collective: Collective) -> list[Span]:
    return [Span(*row) for row in collective.rows.values() if row[ev.STATUS] == ev.SKIPPED]


class Snapshot:
    """Some of a job's processes at one time: usually one team, whose progress is its own."""

    def __init__(self, model: Model, now: int, stall_after: int, members: Iterable[Member]) -> None:
        self.model = model
        self.roster = model.roster
        self.layout = model.roster.layout
        self.now = now
        self.stall_after = stall_after
        self.members = list(members)
        self.living = [member for member in self.members if not member.helper and not member.exit]
        self._tracks = {track.id for member in self.members for track in member.tracks}

    def site(self, span: Span) -> ev.Site:
        return self.roster.site(span.site)

    def lane(self, span: Span) -> Lane:
        return self.roster.lane(span.track)

    def owner(self, span: Span) -> Member:
        return self.roster.owner(span.track)

    @cached_property
    def workers(self) -> dict[str, Member]:
        """Each worker's main process. Outside a cluster, every team has its own worker:0."""
        return self.layout.workers | self.layout.main_processes(self.members)

    def scope(self, spans: Iterable[Span] = (), workers: Iterable[str] = ()) -> Scope:
        named: list[int | str] = [self.workers[name].id if name in self.workers else name for name in workers]
        return frozenset([*named, *(self.owner(span).id for span in spans)])

    def about(self, spans: list[Span], missing: Iterable[Lane] = ()) -> AboutCollective:
        scope = self.scope(spans, (lane.worker for lane in missing))
        return {"began": min(span.begin for span in spans), "scope": scope, "spans": spans}

    def attempt_at(self, t: int) -> Scope:
        """The processes that ran at that time, and workers that had yet to start. A restart begins afresh."""
        begun = {member.worker for member in self.members if member.started <= t and not member.helper}
        running = [member for member in self.members if not member.exit or member.exit.t >= t]
        return frozenset(member.id for member in running if member.started <= t or member.worker not in begun)

    @cached_property
    def everyone(self) -> Scope:
        return frozenset(member.id for member in self.living)

    @cached_property
    def progress(self) -> Progress:
        """A helper's work is no progress, and a restarted job has yet to repeat anything."""
        own = [self.model.progress_of[member.id] for member in self.members if not member.helper] or [Progress()]
        latest = max(own, key=lambda progress: progress.anything)
        step, collective = max(p.step for p in own), max(p.collective for p in own)
        repeats = any(self.model.progress_of[member.id].repeats for member in self.living or self.members)
        return Progress(latest.anything, latest.site, step, collective, repeats)

    @cached_property
    def coordinators(self) -> list[Member]:
        return [member for member in self.members if member.task and member.task.role == Role.COORDINATOR]

    @cached_property
    def _running(self) -> dict[str, list[Member]]:
        by_worker = defaultdict(list)
        for member in self.members:
            if not member.exit:
                by_worker[member.worker].append(member)
        return by_worker

    def running_as(self, worker: str) -> list[Member]:
        """Its processes that have not ended, helpers too."""
        return self._running.get(worker, [])

    def successor(self, member: Member) -> Member | None:
        """A living process that was started as the same worker after this one had ended."""
        if member.exit is None:
            return None
        since = member.exit.t - thresholds.OVERLAP
        later = (other for other in self.running_as(member.worker) if other.started > since)
        return next((other for other in later if other.process.parent != member.id), None)

    def own(self, collectives: Iterable[Collective]) -> list[Collective]:
        return [collective for collective in collectives if not self._tracks.isdisjoint(collective.rows)]

    @cached_property
    def pending(self) -> list[Collective]:
        return self.own(self.model.pending())

    @cached_property
    def failed(self) -> list[Collective]:
        return self.own(self.model.failed_collectives)

    @cached_property
    def odd(self) -> list[Collective]:
        """Those whose members came from different sites, oldest first."""
        return sorted(self.own(self.model.odd_collectives), key=lambda collective: collective.began)

    @property
    def aborts(self) -> list[ev.Milestone]:
        return [abort for member in self.members if (abort := member.milestones.get(MilestoneKind.ABORTED))]

    def has_settled(self, t: int) -> bool:
        """Whether the events of that time have all reached us. A shorter --stall-after is obeyed."""
        return self.now - t >= min(thresholds.SETTLED, self.stall_after or thresholds.SETTLED)

    def sites_done(self, member: Member) -> list[int]:
        return [site for track in member.tracks for site in self.model.histories[track.id].first_done]

    @cached_property
    def incomplete(self) -> list[Incomplete]:
        found = []
        for spans in (collective.spans for collective in self.failed + self.pending):
            if ends := [span.end or self.now for span in spans if span.status != ev.DONE]:
                cut_at = {self.owner(span): span.end or self.now for span in spans if span.status == ev.CUT}
                found.append(Incomplete(spans, max(ends), cut_at, {lane.worker for lane in self.missing(spans)}))
        return found

    @cached_property
    def _activities(self) -> dict[int, list[Span]]:
        by_process = defaultdict(list)
        spans = sorted((s for s in self.model.activities() if s.track in self._tracks), key=lambda span: span.begin)
        # A coordinator's thread for a dead worker waits an hour for its return, and holds nothing up.
        served = {span.instance: self.site(span).name for span in spans if self.site(span).kind == SiteKind.CLOSURE}
        idle = {thread for thread, name in served.items() if name in self.workers and self.workers[name].exit}
        for span in spans:
            if span.instance not in idle:
                by_process[self.owner(span).id].append(span)
        return by_process

    def activities(self, member: Member) -> list[Span]:
        """Outermost first."""
        return self._activities.get(member.id, [])

    @cached_property
    def _open_rows(self) -> dict[int, list[ev.Row]]:
        by_track = defaultdict(list)
        for row in self.model.open_rows():
            by_track[row[ev.TRACK]].append(row)
        return by_track

    def open_spans(self, member: Member) -> list[Span]:
        """All that it has in flight, also what is no activity."""
        return [Span(*row) for track in member.tracks for row in self._open_rows.get(track.id, ())]

    def inside(self, member: Member, *kinds: SiteKind) -> Span | None:
        return next((span for span in reversed(self.activities(member)) if self.site(span).kind in kinds), None)

    def told_to_end(self, t: int) -> bool:
        """A later signal leaves standing what an earlier one explains."""
        earlier = (told for told in self.roster.ending_times if t >= told - thresholds.SETTLED)
        return any(self.progress.anything < told + thresholds.GRACEFUL_END for told in earlier)

    def observed(self, worker: str) -> bool:
        """Whether silence from this worker means that it did nothing."""
        member = self.workers.get(worker)
        if member is None or not member.process.traced:
            return False
        if member.out_of_contact or MilestoneKind.NO_LOG in member.milestones:
            return False
        return not member.gap_at or self.model.progress_of[member.id].collective > member.gap_at

    def threshold(self, site: int, member: Member, group: int = 0) -> float:
        """How long this member may take at this site."""
        if self.stall_after:
            return self.stall_after
        if not self.progress.repeats:
            return thresholds.BEFORE_LEARNING
        usual = max(
            [self.model.longest(site, group, self.now), *(self.model.usual_silence(t.id) for t in member.tracks)]
        )
        return max(thresholds.STALL_FLOOR, thresholds.USUAL_FACTOR * usual)

    def closing_input(self, member: Member) -> bool:
        span = self.inside(member, SiteKind.INPUT)
        return span is not None and closes_input(self.site(span))

    def compiling(self, member: Member) -> bool:
        """It is in its first call of a function, which has not finished a collective yet."""
        call = self.inside(member, SiteKind.CALL, SiteKind.SESSION)
        if call is None or self.model.progress_of[member.id].collective > call.begin:
            return False
        return call.site not in self.model.histories[call.track].first_done

    @cached_property
    def gpus(self) -> dict[tuple[str, str], deque[ev.GpuSample]]:
        """By host and address. A MIG instance has the samples of its GPU."""
        whole = self.model.gpus
        return {(host, part): own for (host, _), own in whole.items() for part in own[-1].instances} | whole

    @cached_property
    def _waiting_for_gpus(self) -> set[int]:
        rows = (row for row in self.model.open_rows() if row[ev.TRACK] in self._tracks)
        launched = (row for row in rows if row[ev.STATUS] == ev.NCCL_LAUNCHED or (row[ev.START] and not row[ev.GROUP]))
        return {self.roster.owner(row[ev.TRACK]).id for row in launched}

    def waits_for_gpu(self, member: Member) -> bool:
        """It has launched an NCCL kernel, and has not seen it end."""
        return member.id in self._waiting_for_gpus

    def sets_up_nccl(self, member: Member) -> bool:
        over = max(member.reached(MilestoneKind.NCCL_READY), self.model.progress_of[member.id].step)
        return member.reached(MilestoneKind.NCCL_INIT) > over

    def busy(self, member: Member) -> bool:
        """TensorFlow polls while it waits for a GPU, which uses the CPU and is no work. So does NCCL's set-up."""
        return member.busy and not self._polls(member) and not self.sets_up_nccl(member)

    def computes(self, member: Member) -> bool:
        """It uses the CPU for more than waiting. NCCL and CUDA may spin while they wait for a GPU."""
        if member.vitals is None or member.out_of_contact or member.vitals.computing is False:
            return False
        if self.waits_for_gpu(member) or self.sets_up_nccl(member) or (member.gpu_work and member.gpu_work.busy_since):
            return False
        return (member.vitals.computing or member.busy) and member.id not in self._only_waiting

    @cached_property
    def _only_waiting(self) -> set[int]:
        """Those that are in a collective, and that no other lacks."""
        pending = [collective.spans for collective in self.pending[: thresholds.MOST_PENDING]]
        waiting = {self.owner(span) for spans in pending for span in spans if span.status >= ev.OPEN}
        lacked = {lane.worker for spans in pending for lane in self.missing(spans)}
        return {member.id for member in waiting if member.worker not in lacked}

    def _polls(self, member: Member) -> bool:
        """If all its GPUs have work, that may be a long step."""
        work = member.gpu_work
        return self.waits_for_gpu(member) or (work is not None and 0 < len(work.busy_since) < len(work.answering))

    def starved(self, member: Member) -> bool:
        """Threads that poll queue for the CPU on any loaded host. A little of it is enough to see a kernel end."""
        return member.starved and not (member.busy and self._polls(member))

    def nccl_patience_ends(self, member: Member) -> int:
        """Until then it may be setting up a communicator, or connecting its links in their first collective."""
        if self.sets_up_nccl(member):
            return member.reached(MilestoneKind.NCCL_INIT) + (self.stall_after or thresholds.NCCL_SET_UP)
        ready = member.reached(MilestoneKind.NCCL_READY)
        progress = self.model.progress_of[member.id]
        if max(progress.step, member.reached(MilestoneKind.NCCL_DONE)) >= ready:
            return 0
        return ready + (self.stall_after or thresholds.BEFORE_LEARNING)

    def preparing(self, member: Member) -> float:
        """The least patience that this member is owed, if it is importing, tracing, compiling or closing its input."""
        if self.inside(member, SiteKind.IMPORT):
            return thresholds.WHILE_PREPARING if member.busy else thresholds.IDLE_IMPORT
        if self.closing_input(member):
            return thresholds.CLOSING_INPUT
        if not self.busy(member) or not (self.compiling(member) or self.inside(member, SiteKind.TRACE)):
            return 0
        if self.model.steps(member) < thresholds.WARM_UP_STEPS:
            return thresholds.WHILE_PREPARING
        return 0 if self.stall_after else thresholds.BEFORE_LEARNING

    def missing(self, spans: list[Span]) -> list[Lane]:
        """Who belongs in the collective that these spans are part of, and is not among them."""
        present = {self.lane(span) for span in spans}
        size = self.site(spans[0]).size if spans else 0
        if not present or len(present) >= size > 0:
            return []
        expected = {self.roster.lane(track) for track in self.model.groups[spans[0].group]}
        if len(expected) < size:  # the group has not met yet
            task = self.owner(spans[0]).task
            workers = list(filter(trains, task.cluster if task else ())) or [min(present).worker]
            if size == len(workers) > 1:
                unseen = set(workers) - {lane.worker for lane in expected}
                expected |= {(self.layout.lanes_of(worker) or [Lane(worker, "")])[0] for worker in unseen}
            else:
                expected |= {lane for worker in workers for lane in self.layout.lanes_of(worker)}
        return in_order(expected - present)
