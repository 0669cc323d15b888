"""Whether a fault really holds someone up. --kill-after ends a job on that alone, so doubt counts against it."""

from tracetui.diagnosis import thresholds
from tracetui.diagnosis.facts import Fact, Scope
from tracetui.diagnosis.prospects import is_at_work
from tracetui.diagnosis.snapshot import Snapshot
from tracetui.events.kinds import Fate, FindingKind, Role, Severity
from tracetui.model.member import Member
from tracetui.model.tasks import is_evaluator

_NAME_NO_CAUSE = (
    FindingKind.DIFFERENT_COLLECTIVES,
    FindingKind.NCCL_HANG,
    FindingKind.NO_PROGRESS,
    FindingKind.STUCK_SERVER,
    FindingKind.TRANSPORT,
    FindingKind.XLA_HANG,
)
"""As stalls, they look the same as a wait for a task that is at work unseen."""


def blocks(trouble: Fact, job: Snapshot, standing_still: Scope) -> bool:
    """`standing_still` has those who make no progress, which a failure may outrank."""
    concerned = [member for member in job.members if member.id in trouble.scope]
    living = [member for member in concerned if not member.exit and not member.helper]
    if len(living) < len(job.living) and all(is_evaluator(member.worker) for member in living):
        return False  # training goes on
    if trouble.severity == Severity.DEADLOCK:
        return True
    if trouble.kind == FindingKind.NCCL_ERROR and any(map(job.waits_for_gpu, living)):
        return True  # their kernels wait for one that was never launched
    if any(member.gap_at > _last_heard(member, job) for member in living):
        return False  # it may be working unseen
    if any(is_at_work(job, member) for member in living):
        return False
    if trouble.severity == Severity.FAILURE:
        in_contact = [member for member in living if not member.out_of_contact]
        held_up = any(member.id in standing_still or _is_held_up(member, job) for member in in_contact)
        return held_up and not any(_is_restarting(member, job) for member in concerned)
    return not _may_wait_for_unseen(trouble, living, job)


def _may_wait_for_unseen(stall: Fact, living: list[Member], job: Snapshot) -> bool:
    if stall.kind == FindingKind.UNOBSERVED_MEMBER:
        return True
    if stall.kind == FindingKind.LATE_TASK:
        return any(member.out_of_contact and not member.task for member in living)
    if stall.kind not in _NAME_NO_CAUSE:
        return False
    if stall.kind == FindingKind.NO_PROGRESS and not any(map(job.activities, living)):
        return False  # they are stuck outside TensorFlow
    tasks = {name for member in living if member.task for name in member.task.cluster if not is_evaluator(name)}
    return not all(_is_seen(job.workers.get(name)) for name in tasks)


def _is_seen(member: Member | None) -> bool:
    return member is not None and member.process.traced and not member.out_of_contact


def _last_heard(member: Member, job: Snapshot) -> int:
    return max([job.model.progress_of[member.id].anything, *(span.begin for span in job.activities(member))])


def _is_restarting(member: Member, job: Snapshot) -> bool:
    successor = job.successor(member)
    return successor is not None and (job.now - successor.started < thresholds.RESTARTING or is_at_work(job, successor))


def _is_held_up(member: Member, job: Snapshot) -> bool:
    """After a failure. A process outside any cluster needs nobody, so its work is its own."""
    if member.error(Fate.UNCAUGHT):
        return not job.busy(member)
    if member.task is None:
        return False
    tracks = {track.id for track in member.tracks}
    if member.stopped or job.activities(member) or any(tracks & c.rows.keys() for c in job.pending[:1]):
        return True
    # Servers wait for ever for a coordinator that has died.
    return member.task.role == Role.SERVER and bool(job.coordinators) and all(other.exit for other in job.coordinators)
