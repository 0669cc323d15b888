"""No member is making progress, although no collective is pending."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from tracetui.diagnosis import thresholds
from tracetui.diagnosis.facts import Fact, Note
from tracetui.diagnosis.gpu_state import GpuTrouble, members_gpu_troubles, xla_warning
from tracetui.diagnosis.occupation import Occupation, Symptoms, occupation_of, symptoms_of
from tracetui.diagnosis.prospects import computes_natively, is_stuck
from tracetui.diagnosis.rules import transport
from tracetui.diagnosis.snapshot import Snapshot
from tracetui.events import types as ev
from tracetui.events.kinds import FindingKind, MilestoneKind, OccupationKind, Role, SiteKind
from tracetui.model.member import Member
from tracetui.model.tasks import is_evaluator

_SAY_LITTLE = (OccupationKind.IN_STEP, OccupationKind.FIRST_CALL, OccupationKind.IN_TENSORFLOW)


@dataclass(kw_only=True)
class Standstill(Fact):
    """Everyone who trains has stopped."""

    occupations: list[Occupation]
    turns: list[ev.Span | None]
    """For each, the replica's turn in strategy.run that it is in."""
    symptoms: Symptoms
    xla_warning: str
    gpus: list[GpuTrouble]


@dataclass(kw_only=True)
class StuckServers(Fact):
    """A coordinator waits for servers."""

    wait: ev.Span
    servers: dict[str, Occupation | None]
    """None for one that is not observed."""


@dataclass(kw_only=True)
class Pause(Note):
    """No steps, and nobody is held up: the workers compute, sleep, or wait for something outside the job."""

    occupations: list[Occupation]
    symptoms: Symptoms


def _trainers(job: Snapshot) -> list[Member]:
    """Servers only serve, and an evaluator may idle for as long as it likes."""
    members = [m for m in job.living if (m.strategy or job.inside(m, SiteKind.SESSION)) and not m.out_of_contact]
    members = [member for member in members if not is_evaluator(member.worker) or job.activities(member)]
    return [member for member in members if job.model.steps(member)] or members


def _quiet_since(job: Snapshot, members: list[Member]) -> int:
    spans = [span for member in members for span in job.activities(member)]
    # What other threads do is no progress of an open step's.
    steps = [span for span in spans if span.flags & ev.STEP]
    progress = max(job.progress.step, job.progress.collective) if steps else job.progress.anything
    return max(
        [progress, *(span.start or span.begin for span in steps or spans), *(member.gap_at for member in members)]
    )


def _patience(job: Snapshot, member: Member) -> float:
    activities = job.activities(member)
    if job.inside(member, SiteKind.STARTUP) or job.now < job.nccl_patience_ends(member):
        return math.inf
    if exiting := member.milestones.get(MilestoneKind.EXITING):
        return math.inf if job.busy(member) or job.now - exiting.t < thresholds.TIME_TO_EXIT else 0
    if activities:
        usual = max(job.preparing(member), *(job.threshold(span.site, member) for span in activities))
        # A call that keeps the CPU busy may just be long, unless it has been seen to be short.
        looping = job.model.progress_of[member.id].collective > activities[0].begin
        unknown = job.busy(member) and not looping and job.model.calls[activities[0].site] < thresholds.WARM_UP_STEPS
        return max(usual, thresholds.WHILE_PREPARING) if unknown else usual
    # Idling is normal in a notebook, and before training.
    interactive = any(started.interactive for started in job.roster.jobs) and not any(job.model.activities())
    if not member.stopped and (interactive or not job.model.steps(member)):
        return math.inf
    usual = job.threshold(-job.model.progress_of[member.id].site, member)
    return max(usual, thresholds.BEFORE_LEARNING) if job.busy(member) else usual


def _may_be_compiling(job: Snapshot, member: Member, began: int) -> bool:
    return job.now - began < thresholds.WHILE_PREPARING and computes_natively(job, member)


def _pause(job: Snapshot, members: list[Member], began: int) -> Pause | None:
    """None if a member may be waiting for another, or all are stuck."""
    inside = [member for member in members if job.activities(member)]
    if xla_warning(members) or not all(_may_be_compiling(job, member, began) for member in inside):
        return None
    occupations = [occupation_of(job, member) for member in members[: thresholds.MOST_PARTIES]]
    if not inside and all(is_stuck(job, occupation) for occupation in occupations):
        return None
    symptoms = symptoms_of(job, members[0])
    return Pause(
        kind=FindingKind.LONG_PAUSE, began=began, scope=job.everyone, occupations=occupations, symptoms=symptoms
    )


def _most_telling_first(job: Snapshot, members: list[Member]) -> list[Member]:
    """The advice is about the first. One that is simply inside its step may be waiting for another."""
    return sorted(members, key=lambda member: occupation_of(job, member).kind in _SAY_LITTLE)


def no_progress(job: Snapshot) -> Iterator[Fact]:
    if job.pending or not job.has_settled(job.progress.step):
        return
    members = _trainers(job)
    if not members:
        return
    began = _quiet_since(job, members)
    if any(job.now - began < _patience(job, member) for member in members):
        return
    if pause := _pause(job, members, began):
        yield pause
        return
    waiting = any(map(job.activities, members)) or xla_warning(members)
    if waiting and any(job.busy(member) and not job.activities(member) for member in members):
        return  # the others may be waiting for its result
    if stuck := _stuck_servers(job, members, began) or transport.stuck_call(job, members, began):
        yield stuck
        return
    members = _most_telling_first(job, members[: thresholds.MOST_PARTIES])
    xla = xla_warning(members)
    yield Standstill(
        kind=FindingKind.XLA_HANG if xla else FindingKind.NO_PROGRESS,
        began=began,
        scope=job.everyone,
        occupations=[occupation_of(job, member) for member in members],
        turns=[job.inside(member, SiteKind.TURN) for member in members],
        symptoms=symptoms_of(job, members[0]),
        xla_warning=xla,
        gpus=members_gpu_troubles(job, members),
    )


def _stuck_servers(job: Snapshot, members: list[Member], began: int) -> StuckServers | None:
    for member in members:
        activities = job.activities(member)
        if not (member.task and member.task.role == Role.COORDINATOR and activities):
            continue
        busy = [job.site(span).name for span in activities if job.site(span).kind == SiteKind.CLOSURE]
        if names := [server.worker for server in job.living if server.stopped and server is not member] or busy:
            servers = {name: occupation_of(job, job.workers[name]) if name in job.workers else None for name in names}
            wait = job.inside(member, SiteKind.COORDINATOR) or activities[0]
            return StuckServers(
                kind=FindingKind.STUCK_SERVER, began=began, scope=job.everyone, wait=wait, servers=servers
            )
    return None
