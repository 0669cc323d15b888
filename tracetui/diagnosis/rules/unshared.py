"""Workers that do not share the work: they read the same batches, or each trains a model of its own."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from tracetui.diagnosis import thresholds
from tracetui.diagnosis.facts import Note
from tracetui.diagnosis.frames import cited
from tracetui.diagnosis.snapshot import Snapshot
from tracetui.events import types as ev
from tracetui.events.kinds import FindingKind, Role
from tracetui.model.agreement import Mirror, Moment
from tracetui.model.member import Member
from tracetui.model.tasks import natural, trains


@dataclass(kw_only=True)
class SameBatches(Note):
    """Workers whose steps were given equal tensors, which changed from step to step."""

    workers: list[str]
    """The largest such group."""
    compared: int
    dataset: ev.Frames
    """Where it was distributed and fetched from, if it was."""
    call: ev.Frames
    by_metrics: bool


@dataclass(kw_only=True)
class TrainingAlone(Note):
    """Tasks of a cluster that train, and exchange nothing."""

    frames: dict[str, ev.Frames]
    """By worker, where it made its strategy, or else where it steps."""
    tasks: int
    strategy: str
    joined: bool
    """They have a strategy for the cluster, and train outside it."""


def _batch_hash(moment: Moment, member: Member) -> int | None:
    batch = moment.batches[member.id]
    return batch.keyed if len(moment.secrets) == 1 else batch.plain


def _same_batches(mirror: Mirror) -> SameBatches | None:
    moments = [moment for moment in mirror.moments.values() if len(moment.batches) == len(mirror.members) > 1]
    if len(moments) < thresholds.SAME_BATCHES:
        return None
    if len({_batch_hash(moments[-1], member) for member in mirror.members}) == len(mirror.members):
        return None  # as usual, and a large job is spared the comparison of all its readings
    groups = defaultdict(list)
    for member in mirror.members:
        groups[tuple(_batch_hash(moment, member) for moment in moments)].append(member)
    varied = (members for hashes, members in groups.items() if len({*hashes} - {None}) >= thresholds.SAME_BATCHES)
    members = max(varied, key=len, default=[])
    if len(members) < 2:
        return None
    return SameBatches(
        kind=FindingKind.SAME_BATCHES,
        began=moments[0].t,
        workers=sorted((member.worker for member in members), key=natural),
        compared=len(moments),
        dataset=moments[0].batches[members[0].id].frames,
        call=moments[0].first.frames,
        by_metrics=moments[0].batches[members[0].id].by_metrics,
    )


def same_batches(job: Snapshot) -> Iterator[SameBatches]:
    return filter(None, map(_same_batches, job.model.agreement.mirrors))


def _own_sites(job: Snapshot, member: Member) -> list[ev.Site]:
    return list(map(job.roster.site, job.sites_done(member)))


def _trains_outside_its_strategy(job: Snapshot, member: Member) -> bool:
    """Creating mirrored variables is a collective too, so it has none of those."""
    if member.task is None or member.task.role != Role.MEMBER or not job.observed(member.worker) or member.gap_at:
        return False
    if job.model.progress_of[member.id].collective:
        return False
    return bool(member.exit) or job.now - member.task.t > thresholds.TIME_ALONE


def training_alone(job: Snapshot) -> Iterator[TrainingAlone]:
    named = {*job.layout.cluster, *(task for host in job.roster.jobs for task in host.cluster)}
    tasks = set(filter(trains, named | {member.process.task for member in job.members if member.process.task}))
    if len(tasks) < 2 or any("Horovod" in text for text in job.roster.limitations):
        return
    alone = [
        member
        for worker, member in job.workers.items()
        if worker in tasks and job.model.progress_of[member.id].training_steps >= thresholds.STEPS_ALONE
        if (member.process.task and not job.layout.cluster) or _trains_outside_its_strategy(job, member)
    ]
    if not alone:
        return

    def lines(member: Member) -> ev.Frames:
        if member.strategy and not member.task:
            return member.strategy.frames[:2]
        steps = (cited(site) for site in _own_sites(job, member) if site.devices)
        return (*next(steps, ()), *(member.strategy.frames[:1] if member.strategy else ()))

    alone.sort(key=lambda member: natural(member.worker))
    yield TrainingAlone(
        kind=FindingKind.TRAINING_ALONE,
        began=min(member.started for member in alone),
        frames={member.worker: lines(member) for member in alone[: thresholds.MOST_PARTIES]},
        tasks=len(tasks),
        strategy=alone[0].strategy.name if alone[0].strategy else "",
        joined=alone[0].task is not None,
    )
