"""A worker that was started again while its peers ran on."""

from collections.abc import Iterator
from dataclasses import dataclass

from tracetui.diagnosis import thresholds
from tracetui.diagnosis.facts import Fact
from tracetui.diagnosis.snapshot import Snapshot
from tracetui.events import types as ev
from tracetui.events.kinds import FindingKind, Role, Severity
from tracetui.model.member import Member


@dataclass(kw_only=True)
class RestartedAlone(Fact):
    """Its peers still belong to the cluster that it left, which cannot take it back."""

    kind: FindingKind = FindingKind.RESTARTED_ALONE
    severity: Severity = Severity.FAILURE
    member: Member
    exit: ev.Exited
    steps: int
    rejoining: ev.Task
    survivors: list[Member]


def restarted_alone(job: Snapshot) -> Iterator[RestartedAlone]:
    tasks = {member: member.task for member in job.members if member.task and member.task.role == Role.MEMBER}
    for member, task in tasks.items():
        ended, latest = member.exit, job.workers.get(member.worker, member)
        if ended is None or latest is member or latest not in tasks or tasks[latest].t < ended.t:
            continue
        if job.now < max(ended.t + thresholds.RESTART_NOTICED, tasks[latest].t + thresholds.STALL_FLOOR):
            continue
        if job.progress.collective > ended.t + thresholds.SETTLED or job.told_to_end(ended.t):
            continue
        living = (other for other in job.living if other in tasks and other.strategy and not other.out_of_contact)
        if survivors := [
            other for other in living if tasks[other].t < ended.t and tasks[other].cluster == task.cluster
        ]:
            yield RestartedAlone(
                began=ended.t,
                scope=job.everyone | {other.id for other in tasks if other.worker == member.worker},
                member=member,
                exit=ended,
                steps=job.model.logged_steps(member),
                rejoining=tasks[latest],
                survivors=survivors,
            )
            return
