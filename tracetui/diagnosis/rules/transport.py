"""Every member arrived and nothing finished: a stopped process, a GPU, NCCL or the network."""

from dataclasses import dataclass

from tracetui.diagnosis.facts import CollectiveFact, Fact
from tracetui.diagnosis.gpu_state import GpuTrouble, gpu_troubles, members_gpu_troubles, xla_warning
from tracetui.diagnosis.nccl_state import NcclStage, NcclUse, nccl_stage, nccl_use
from tracetui.diagnosis.occupation import Occupation, occupation_of
from tracetui.diagnosis.snapshot import Snapshot
from tracetui.events import types as ev
from tracetui.events.kinds import FindingKind, Implementation, MilestoneKind, OccupationKind, Severity, SiteKind
from tracetui.model.member import Member

_ENDS_FOR_ALL_AT_ONCE = (SiteKind.ALL_REDUCE, SiteKind.ALL_GATHER, SiteKind.REDUCE_SCATTER, SiteKind.ALL_TO_ALL)
_IN_A_CALL = (OccupationKind.IN_STEP, OccupationKind.FIRST_CALL, OccupationKind.STARVED)


@dataclass(kw_only=True)
class Unfinished(CollectiveFact):
    """A collective that has all its members, and does not finish."""

    blamed: list[ev.Span]
    stopped: list[Occupation]
    stage: NcclStage | None
    nccl: NcclUse | None
    gpus_unasked: bool
    """Some GPU that has not finished cannot be asked, so it may still be in earlier work."""
    gpus: list[GpuTrouble]


@dataclass(kw_only=True)
class StuckCall(Fact):
    """Calls stuck in NCCL where it logs no collective: in code that XLA compiled, or in NcclAllReduce's set-up."""

    site: ev.Site
    """The first collective in them, or else the call."""
    inside: list[Member]
    elsewhere: list[Occupation]
    """Of the members that have not got that far."""
    still_in_set_up: list[Member]
    """While others have finished theirs."""
    stage: NcclStage
    nccl: NcclUse
    xla_warning: str
    gpus: list[GpuTrouble]


def _left_in_set_up(job: Snapshot, members: list[Member]) -> list[Member]:
    """Set-up waits for every member, so being in it proves nothing until all the others have finished theirs."""
    still_in = [member for member in members if job.sets_up_nccl(member)]
    if len(still_in) != 1 or len(members) == 1:
        return []
    began = still_in[0].reached(MilestoneKind.NCCL_INIT)
    others = (member for member in members if member not in still_in)
    return still_in if all(member.reached(MilestoneKind.NCCL_READY) > began for member in others) else []


def _order_has_slipped(job: Snapshot, group: int) -> bool:
    """Some finished a collective that others never entered. After that, one key is not one NCCL kernel."""
    collectives = (collective for key, collective in job.model.collectives.items() if key[0] == group)
    return any(c.ended == len(c.rows) < c.size and c.spans for c in collectives)


def _singled_out(job: Snapshot, spans: list[ev.Span], stage: NcclStage) -> list[ev.Span]:
    still_in = [span for span in spans if span.status != ev.DONE]
    if stage == NcclStage.SET_UP:
        late = _left_in_set_up(job, list(dict.fromkeys(map(job.owner, spans))))
        return [span for span in spans if job.owner(span) in late]
    if stage == NcclStage.LAUNCH:
        behind = [span for span in still_in if span.status != ev.NCCL_LAUNCHED]
        return behind if len(behind) < len(spans) else []
    if len(still_in) == len(spans) or job.site(spans[0]).kind not in _ENDS_FOR_ALL_AT_ONCE:
        return []
    # A GPU that is stuck may hold up its neighbours in the ring, so of several, any may be the cause.
    one_worker = still_in == [span for span in spans if job.owner(span) is job.owner(still_in[0])]
    return still_in if (len(still_in) == 1 or one_worker) and not _order_has_slipped(job, spans[0].group) else []


def _is_unasked(job: Snapshot, span: ev.Span) -> bool:
    lane, work = job.lane(span), job.owner(span).gpu_work
    return lane.on_gpu and (work is None or lane.device not in work.answering)


def unfinished(job: Snapshot, spans: list[ev.Span], severity: Severity) -> Unfinished:
    members = list(dict.fromkeys(map(job.owner, spans)))
    stage = nccl_stage(job, members, [span for span in spans if span.status != ev.DONE])
    gpus = gpu_troubles(job, map(job.lane, spans))
    kind, blamed = FindingKind.TRANSPORT, []
    if stopped := [occupation_of(job, member) for member in members if member.stopped]:
        kind, blamed = FindingKind.STOPPED_MEMBER, [span for span in spans if job.owner(span).stopped]
    elif broken := {gpu.lane for gpu in gpus if gpu.broken}:
        kind, blamed = FindingKind.GPU_FAULT, [span for span in spans if job.lane(span) in broken]
    elif stage:
        kind, blamed = FindingKind.NCCL_HANG, _singled_out(job, spans, stage)
    return Unfinished(
        kind=kind,
        severity=severity,
        **job.about(spans),
        blamed=blamed,
        stopped=stopped,
        stage=stage,
        nccl=nccl_use(job, members, job.site(spans[0])) if stage else None,
        gpus_unasked=any(_is_unasked(job, span) for span in spans if span.status != ev.DONE),
        gpus=gpus,
    )


def _is_in_nccl(job: Snapshot, member: Member) -> bool:
    if not job.activities(member) or not (job.sets_up_nccl(member) or job.waits_for_gpu(member)):
        return False
    work = member.gpu_work
    if work and len(work.answering) == len(member.gpus) and not work.busy_since and not job.sets_up_nccl(member):
        return False  # XLA's collectives keep the compute stream busy, so they have ended
    return occupation_of(job, member).kind in _IN_A_CALL


def stuck_call(job: Snapshot, members: list[Member], began: int) -> StuckCall | None:
    """For a standstill in which no collective is pending."""
    inside = [member for member in members if _is_in_nccl(job, member)]
    if not inside:
        return None
    call = job.site(job.inside(inside[0], SiteKind.CALL, SiteKind.SESSION) or job.activities(inside[0])[-1])
    site = next((inner for inner in map(job.roster.site, call.copies) if not inner.copy), call)
    stage = nccl_stage(job, inside, []) or NcclStage.TRANSFER
    elsewhere = [
        occupation_of(job, member) for member in members if member not in inside and job.observed(member.worker)
    ]
    gpus = members_gpu_troubles(job, members)
    if not elsewhere and any(gpu.broken for gpu in gpus):
        kind = FindingKind.GPU_FAULT
    elif stage == NcclStage.TRANSFER or site.implementation == Implementation.XLA:
        kind = FindingKind.XLA_HANG
    else:
        kind = FindingKind.NCCL_HANG
    return StuckCall(
        kind=kind,
        began=began,
        scope=job.everyone,
        site=site,
        inside=inside,
        elsewhere=elsewhere,
        still_in_set_up=_left_in_set_up(job, inside),
        stage=stage,
        nccl=nccl_use(job, members, site),
        xla_warning=xla_warning(members),
        gpus=gpus,
    )
