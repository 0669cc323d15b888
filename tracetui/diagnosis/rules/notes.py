"""Things worth knowing that are no fault. A running figure is left out of comparisons, so that it is no news."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from tracetui.diagnosis import thresholds
from tracetui.diagnosis.facts import Costly, Fact, Note
from tracetui.diagnosis.gpu_state import GpuTrouble, gpu_samples, gpu_troubles
from tracetui.diagnosis.snapshot import Snapshot
from tracetui.events import types as ev
from tracetui.events.kinds import FindingKind, SiteKind
from tracetui.model.member import Member
from tracetui.model.tasks import natural


@dataclass(kw_only=True)
class NotTraced(Note):
    """Something that the probes or the collector could not observe."""

    text: str


@dataclass(kw_only=True)
class LostEvents(Note):
    """Events that were dropped before diagnosis saw them."""

    count: int = field(compare=False)


@dataclass(kw_only=True)
class Retracing(Costly):
    """A call site that traces its function again and again."""

    site: ev.Site
    workers: list[str]
    times: int = field(compare=False)


@dataclass(kw_only=True)
class IdleReplicas(Note):
    """Replicas of a strategy on which no step runs."""

    worker: str
    idle: list[str]
    replicas: int


@dataclass(kw_only=True)
class TroubledGpu(Note):
    """A GPU that has hardware errors, or is always throttled."""

    gpu: GpuTrouble


def gaps(job: Snapshot) -> Iterator[Fact]:
    for text, t in job.roster.limitations.items():
        yield NotTraced(kind=FindingKind.NOT_TRACED, began=t, scope=frozenset([text]), text=text)
    if began := min((member.gap_at for member in job.members if member.gap_at), default=0):
        yield LostEvents(kind=FindingKind.LOST_EVENTS, began=began, count=job.roster.dropped)


def retracing(job: Snapshot) -> Iterator[Retracing]:
    for site_id, reruns in job.model.reruns.items():
        count, lasted = job.model.calls[site_id], reruns.ended - reruns.began
        if count < thresholds.RETRACES or (site := job.roster.site(site_id)).kind != SiteKind.TRACE or not site.name:
            continue
        if job.model.progress - reruns.ended > max(thresholds.OVER_AFTER, thresholds.OVER_AFTER_GAPS * lasted):
            continue
        tracks = [track for track, history in job.model.histories.items() if site_id in history.first_done]
        if count >= thresholds.RETRACES * len(tracks):
            times = count // len(tracks)
            yield Retracing(
                kind=FindingKind.RETRACING,
                began=reruns.began,
                scope=frozenset([site_id]),
                site=site,
                workers=sorted({job.roster.lane(track).worker for track in tracks}, key=natural),
                times=times,
                cost=reruns.took // len(tracks),
                elapsed=lasted,
                steps=job.model.pace.curve.steps_between(reruns.began, reruns.ended),
            )


def _calls_without_run(job: Snapshot, member: Member, since: int) -> bool:
    if not member.exit and job.now - since < thresholds.TIME_TO_PREPARE:
        return False
    calls = (job.model.calls[site] for site in job.sites_done(member) if job.roster.site(site).kind == SiteKind.CALL)
    return max(calls, default=0) >= thresholds.CALLS_WITHOUT_RUN


def idle_replicas(job: Snapshot) -> Iterator[IdleReplicas]:
    """Workers run the same program, so the first speaks for all."""
    for worker, member in job.workers.items():
        if not member.strategy or len(member.strategy.replicas) < 2:
            continue
        used = {track.device for track in member.tracks if job.model.histories[track.id].steps}
        idle = [device for device in member.strategy.replicas if device not in used]
        total, began = len(member.strategy.replicas), member.strategy.t
        if idle and (len(idle) < total or _calls_without_run(job, member, began)):
            yield IdleReplicas(kind=FindingKind.IDLE_REPLICAS, began=began, worker=worker, idle=idle, replicas=total)
            return


def troubled_gpus(job: Snapshot) -> Iterator[TroubledGpu]:
    for gpu in gpu_troubles(job, job.layout.replicas):
        if gpu.has_hardware_errors or gpu.always_throttled:
            began = gpu_samples(job, gpu.lane)[0].t
            yield TroubledGpu(kind=FindingKind.GPU_TROUBLE, began=began, scope=frozenset([str(gpu.lane)]), gpu=gpu)
