"""Whether a fault really holds someone up. --kill-after ends a job on that alone, so doubt counts against it."""

from tracetui.diagnosis import thresholds
from tracetui.diagnosis.facts import Fact, Scope
from tracetui.diagnosis.occupation import is_at_work
from tracetui.diagnosis.snapshot import Snapshot
from tracetui.events.kinds import Fate, FindingKind, Role, Severity
from tracetui.model.roster import Member, is_evaluator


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
        held_up = any(member.id in standing_still or _is_held_up(member, job) for member in living)
        return held_up and not any(_is_restarting(member, job) for member in concerned)
    if trouble.kind == FindingKind.UNOBSERVED_MEMBER and not any(job.model.steps(member) for member in living):
        return job.now - trouble.began > thresholds.WHILE_PREPARING  # the others may be importing or tracing
    return True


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
