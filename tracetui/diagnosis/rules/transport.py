"""Every member arrived and nothing finished: a stopped process, a GPU, NCCL or the network."""

from __future__ import annotations

from dataclasses import dataclass

from tracetui.diagnosis.facts import CollectiveFact
from tracetui.diagnosis.gpu_state import GpuTrouble, NcclHang, NcclStage, gpu_troubles, nccl_hang
from tracetui.diagnosis.occupation import Occupation, occupation_of
from tracetui.diagnosis.snapshot import Snapshot
from tracetui.events import types as ev
from tracetui.events.kinds import FindingKind, Severity


@dataclass(kw_only=True)
class Unfinished(CollectiveFact):
    """A collective that has all its members, and does not finish."""

    blamed: list[ev.Span]
    stopped: list[Occupation]
    nccl: NcclHang | None
    gpus: list[GpuTrouble]


def unfinished(job: Snapshot, spans: list[ev.Span], severity: Severity) -> Unfinished:
    members = list(dict.fromkeys(map(job.owner, spans)))
    still_in = [span for span in spans if span.status != ev.DONE]
    nccl, gpus = nccl_hang(members, still_in), gpu_troubles(job, map(job.lane, spans))
    kind, blamed = FindingKind.TRANSPORT, []
    if stopped := [occupation_of(job, member) for member in members if member.stopped]:
        kind, blamed = FindingKind.STOPPED_MEMBER, [span for span in spans if job.owner(span).stopped]
    elif broken := {gpu.lane for gpu in gpus if gpu.broken}:
        kind, blamed = FindingKind.GPU_FAULT, [span for span in spans if job.lane(span) in broken]
    elif nccl:
        kind = FindingKind.NCCL_HANG
        if nccl.stage == NcclStage.LAUNCH:
            blamed = [span for span in still_in if span.status != ev.NCCL_LAUNCHED]
    return Unfinished(
        kind=kind, severity=severity, **job.about(spans), blamed=blamed, stopped=stopped, nccl=nccl, gpus=gpus
    )
