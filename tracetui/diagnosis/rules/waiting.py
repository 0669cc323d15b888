"""A collective that does not finish: a member is absent, members are in different ones, or the transport is stuck."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter

from tracetui.diagnosis import thresholds
from tracetui.diagnosis.branches import left_the_loop
from tracetui.diagnosis.facts import CollectiveFact
from tracetui.diagnosis.gpu_state import GpuTrouble, gpu_troubles
from tracetui.diagnosis.occupation import Occupation, Symptoms, occupation_of, symptoms_of
from tracetui.diagnosis.rules import transport
from tracetui.diagnosis.rules.deaths import TIMED_OUT
from tracetui.diagnosis.snapshot import Snapshot, skips_of
from tracetui.events import types as ev
from tracetui.events.kinds import FindingKind, MilestoneKind, OccupationKind, Severity
from tracetui.events.types import Span
from tracetui.model.collectives import Collective
from tracetui.model.layout import Lane
from tracetui.model.member import Member

# TensorFlow's status codes, with which the message of an abort begins.
_HARMLESS = ("OUT_OF_RANGE", "CANCELLED")
_GAVE_UP_WAITING = (TIMED_OUT, "UNAVAILABLE")
_PREPARING = (OccupationKind.TRACING, OccupationKind.FIRST_CALL)
"""Such a member may be at a later line of a function that it has yet to run."""


@dataclass(kw_only=True)
class Absent(CollectiveFact):
    """Members that are known not to have come."""

    absent: list[Lane]
    unobserved: list[Lane]
    occupations: dict[str, Occupation]
    steps_before_leaving: int | None
    """If the first of them is past the loop that the others are in."""
    symptoms: Symptoms
    gpus: list[GpuTrouble]
    lines: dict[Span, ev.Frames]
    """From their stacks, for those who wait in a collective that has no line of its own, as DTensor's have not."""


@dataclass(kw_only=True)
class Unobserved(CollectiveFact):
    """Members that were not seen to come, and would not have been."""

    missing: list[Lane]
    lost_hosts: list[str]


@dataclass(kw_only=True)
class Skipped(CollectiveFact):
    """Members whose function returned without running the collective."""

    skips: list[Span]
    now_in: Span | None


@dataclass(kw_only=True)
class Different(CollectiveFact):
    """Members that wait in other collectives."""

    others: list[Span]
    blamed: list[Span]


@dataclass(kw_only=True)
class Leaderless(CollectiveFact):
    """Members whose servers have no group leader."""

    tasks: dict[Span, ev.Task]


def stuck_collective(job: Snapshot) -> Iterator[CollectiveFact]:
    pending = [collective for collective in job.pending[: thresholds.MOST_PENDING] if collective.has_arrivals]
    if not pending or not job.has_settled(pending[0].began):
        return
    missing = {collective: job.missing(collective.spans) for collective in pending}
    scopes = {c: job.scope(c.spans, (lane.worker for lane in lanes)) for c, lanes in missing.items()}
    while pending:
        # Collectives that share a process may hold each other up. The rest are another matter.
        scope, size = scopes[pending[0]], 0
        while len(scope) > size:
            size = len(scope)
            scope = scope.union(*(scopes[c] for c in pending if scopes[c] & scope))
        if fact := _explain({c: missing[c] for c in pending if scopes[c] & scope}, job):
            yield replace(fact, scope=scope)
        pending = [collective for collective in pending if not scopes[collective] & scope]


def _explain(missing: dict[Collective, list[Lane]], job: Snapshot) -> CollectiveFact | None:
    """`missing` has the oldest collective first."""
    oldest = next(iter(missing))
    absences = [(collective, lanes) for collective, lanes in missing.items() if lanes]
    if not missing[oldest] and _overdue(job, oldest.spans, []):
        return _leaderless(job, oldest.spans) or transport.unfinished(job, oldest.spans, Severity.STALL)
    if not absences:
        return _leaderless(job, oldest.spans)
    elsewhere = {
        job.lane(s): s for collective, _ in reversed(absences) for s in collective.spans if s.status >= ev.OPEN
    }
    for collective, lanes in absences:
        # Whoever is itself waiting in another collective is a victim.
        if roots := [lane for lane in lanes if lane not in elsewhere]:
            if not _overdue(job, collective.spans, roots):
                return None
            return _not_come(job, collective, collective.spans, roots, Severity.STALL)
    spans, lanes = absences[0][0].spans, absences[0][1]
    others = [elsewhere[lane] for lane in lanes]
    if job.now - max(span.begin for span in others) > thresholds.SETTLED:
        for collective, gone_on in absences:
            if skipped := _skipped(job, collective, collective.spans, gone_on):
                return replace(skipped, severity=Severity.DEADLOCK, now_in=elsewhere[job.lane(skipped.skips[0])])
        # In one function, collectives run side by side, and the other may yet be reached.
        if not any(job.site(span).traced for span in others + spans):
            return _different(job, spans, others, Severity.DEADLOCK)
    return _different(job, spans, others, Severity.STALL) if _overdue(job, spans, lanes) else None


def _members_of(job: Snapshot, lanes: Sequence[Lane]) -> list[Member]:
    return [job.workers[lane.worker] for lane in lanes if lane.worker in job.workers]


def _overdue(job: Snapshot, spans: list[Span], missing: Sequence[Lane]) -> bool:
    first = min(spans, key=lambda span: span.begin)
    # With all present, the time that others took to come is not the transport's.
    waited = job.now - (first.begin if missing else max(span.begin for span in spans))
    if waited < job.threshold(first.site, job.owner(first), first.group):
        return False
    members = _members_of(job, missing)
    if job.now < max(map(job.nccl_patience_ends, members or set(map(job.owner, spans)))):
        return False
    return waited >= min(map(job.preparing, members), default=0)


def _not_come(
    job: Snapshot, collective: Collective, spans: list[Span], missing: list[Lane], severity: Severity
) -> CollectiveFact:
    if skipped := _skipped(job, collective, spans, missing):
        return replace(skipped, severity=severity)
    about = job.about(spans, missing)
    seen = [lane for lane in missing if job.observed(lane.worker)]
    if not seen:
        lost = sorted({member.process.host for member in _members_of(job, missing) if member.out_of_contact})
        return Unobserved(
            kind=FindingKind.UNOBSERVED_MEMBER, severity=severity, **about, missing=missing, lost_hosts=lost
        )
    workers = dict.fromkeys(lane.worker for lane in seen[: thresholds.MOST_PARTIES])
    occupations = {worker: occupation_of(job, job.workers[worker]) for worker in workers}
    first = occupations[seen[0].worker]
    past_loop = first.kind not in _PREPARING and left_the_loop(first.frames, job.site(spans[0]).frames)
    lineless = [span for span in spans[: thresholds.MOST_PARTIES] if not job.site(span).frames]
    return Absent(
        kind=FindingKind.ABSENT_MEMBER,
        severity=severity,
        **about,
        absent=seen,
        unobserved=[lane for lane in missing if not job.observed(lane.worker)],
        occupations=occupations,
        steps_before_leaving=job.model.logged_steps(first.member) if past_loop else None,
        symptoms=symptoms_of(job, first.member),
        gpus=gpu_troubles(job, seen),
        lines={span: occupation_of(job, job.owner(span)).frames for span in lineless},
    )


def _skipped(job: Snapshot, collective: Collective, spans: list[Span], missing: list[Lane]) -> Skipped | None:
    if skips := [span for span in skips_of(collective) if job.lane(span) in missing]:
        return Skipped(kind=FindingKind.SKIPPED_COLLECTIVE, **job.about(spans, missing), skips=skips, now_in=None)
    return None


def _different(job: Snapshot, spans: list[Span], others: list[Span], severity: Severity) -> Different:
    """Within one group, whoever is ahead is blamed. Between groups, the minority is, or else both sides."""
    if spans[0].group == others[0].group:
        blamed = spans if spans[0].key > others[0].key else others
    elif len(spans) == len(others):
        blamed = spans + others
    else:
        blamed = min(spans, others, key=len)
    kind = FindingKind.DIFFERENT_COLLECTIVES
    return Different(kind=kind, severity=severity, **job.about(spans), others=others, blamed=blamed)


def _leaderless(job: Snapshot, spans: list[Span]) -> Leaderless | None:
    tasks = {span: task for span in spans if (task := job.owner(span).task) and not task.leader}
    if not tasks or len(job.scope(spans)) < 2 or all(span.start for span in spans):
        return None
    if job.now - max(span.begin for span in spans) < thresholds.SETTLED:
        return None
    return Leaderless(kind=FindingKind.NO_GROUP_LEADER, severity=Severity.DEADLOCK, **job.about(spans), tasks=tasks)


def failed_collective(job: Snapshot) -> Iterator[CollectiveFact]:
    """The first collective that ended in an error, such as a timeout. No other works after it."""
    for collective in job.failed:
        # Spans are in the order in which their hosts reported, so the first may be that of a latecomer.
        failures = (span for span in collective.spans if span.status == ev.FAILED)
        failed = min(failures, key=attrgetter("end"), default=None)
        if not failed or job.told_to_end(failed.end) or job.progress.collective > failed.end + thresholds.SETTLED:
            continue
        abort = job.owner(failed).milestones.get(MilestoneKind.ABORTED)
        if abort is None or abort.detail.startswith(_HARMLESS):
            continue
        on_time = [span for span in collective.spans if span.begin <= failed.end]
        if not abort.detail.startswith(_GAVE_UP_WAITING):
            fact = CollectiveFact(
                kind=FindingKind.COLLECTIVE_FAILED, severity=Severity.FAILURE, **job.about(collective.spans)
            )
        elif missing := job.missing(on_time):
            fact = _not_come(job, collective, on_time, missing, Severity.FAILURE)
        else:
            fact = transport.unfinished(job, collective.spans, Severity.FAILURE)
        yield replace(fact, abort=abort.detail, scope=fact.scope | job.attempt_at(failed.end))
        return
