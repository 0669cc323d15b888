"""A hang that is a GPU's: its compute stream has not finished the work that the host queued before."""

from collections.abc import Iterator
from dataclasses import dataclass

from tracetui.diagnosis import thresholds
from tracetui.diagnosis.facts import CollectiveFact, Fact
from tracetui.diagnosis.gpu_state import GpuTrouble, gpu_troubles
from tracetui.diagnosis.occupation import Occupation
from tracetui.diagnosis.rules import standstill, waiting
from tracetui.diagnosis.snapshot import Snapshot
from tracetui.events import types as ev
from tracetui.events.kinds import FindingKind, Implementation, Severity
from tracetui.model.layout import Lane, in_order


@dataclass(kw_only=True)
class StuckGpu(Fact):
    """GPUs whose compute streams have been busy all through a hang."""

    stuck: list[Lane]
    idle: list[Lane]
    spans: list[ev.Span]
    """Of the collective that is held up, if any."""
    site: ev.Site
    """That collective, or else the call."""
    gpus: list[GpuTrouble]


def stuck_gpu(job: Snapshot) -> Iterator[StuckGpu]:
    """It only explains what other rules call a hang, so it keeps their thresholds."""
    work = {member.worker: member.gpu_work for member in job.living if member.gpu_work and not member.out_of_contact}
    busy = {Lane(worker, device): t for worker, own in work.items() for device, t in own.busy_since.items()}
    if not busy:
        return
    answering = {Lane(worker, device) for worker, own in work.items() for device in own.answering}
    for hang in (*waiting.stuck_collective(job), *standstill.no_progress(job)):
        if isinstance(hang, standstill.Pause) and not all(map(_sleeps_on, hang.occupations)):
            continue  # eager work, which is not traced, can keep a stream busy at every query
        spans = hang.spans if isinstance(hang, CollectiveFact) else []
        missing = job.missing(spans)
        lanes = {*map(job.lane, spans), *missing} or answering.intersection(job.layout.replicas)
        stuck = {lane for lane in lanes if busy.get(lane, job.now) < hang.began + thresholds.SETTLED}
        absent = {lane.worker for lane in missing}
        stuck -= {lane for lane in stuck if lane.worker in absent and _has_gone_on(job, lane.worker, hang)}
        idle, site = (lanes & answering) - busy.keys(), _site(job, spans)
        if (
            not stuck
            or hang.severity in (Severity.DEADLOCK, Severity.FAILURE)
            or hang.kind == FindingKind.STOPPED_MEMBER
        ):
            continue
        # A member that is absent for a reason of its own is the cause. With no collective, all may simply have work.
        if absent - {lane.worker for lane in stuck} or not (spans or idle):
            continue
        if not _compiles_collectives(job):
            yield StuckGpu(
                kind=FindingKind.STUCK_GPU,
                began=hang.began,
                scope=hang.scope,
                stuck=in_order(stuck),
                idle=in_order(idle),
                spans=spans,
                site=site,
                gpus=gpu_troubles(job, in_order(stuck)),
            )


def _sleeps_on(occupation: Occupation) -> bool:
    """A host that waits for a GPU's result does not wake."""
    vitals = occupation.member.vitals
    return vitals is not None and vitals.dormant is True


def _has_gone_on(job: Snapshot, worker: str, hang: Fact) -> bool:
    """A stream never runs out of work either while its host keeps queueing more, as in an evaluation."""
    return job.model.progress_of[job.workers[worker].id].anything > hang.began + thresholds.SETTLED


def _site(job: Snapshot, spans: list[ev.Span]) -> ev.Site:
    if spans:
        return job.site(spans[0])
    calls = [span for member in job.living for span in job.activities(member)]
    site = job.site(calls[-1]) if calls else job.roster.site(job.progress.site)
    return job.roster.site(site.copies[0]) if site.copies else site


def _compiles_collectives(job: Snapshot) -> bool:
    """XLA runs them on the compute stream, where a GPU that only waits for its peers looks busy too."""
    return any(site.implementation == Implementation.XLA for site in job.roster.sites.values())
