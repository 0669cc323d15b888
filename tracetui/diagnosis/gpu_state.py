"""What NVML and the logs of NCCL and XLA say about a hang."""

from __future__ import annotations

from collections.abc import Iterable
from enum import Enum, auto
from typing import NamedTuple

from tracetui.diagnosis import thresholds
from tracetui.diagnosis.snapshot import Snapshot
from tracetui.events import types as ev
from tracetui.events.kinds import MilestoneKind
from tracetui.model.roster import Lane, Member


class GpuTrouble(NamedTuple):
    """What is amiss with one replica's GPU."""

    lane: Lane
    address: str
    fault: str
    xids: list[int]
    ecc_errors: int
    throttles: list[str]
    always_throttled: bool
    spinning: bool
    no_peer_access: list[str]

    @property
    def broken(self) -> bool:
        return bool(self.fault or self.xids or self.ecc_errors)


class NcclStage(Enum):
    SET_UP = auto()
    LAUNCH = auto()
    TRANSFER = auto()


class NcclHang(NamedTuple):
    """Where in NCCL a step is stuck."""

    stage: NcclStage
    first_use: bool


def gpu_samples(job: Snapshot, lane: Lane) -> list[ev.GpuSample]:
    member = job.workers.get(lane.worker)
    if member and (address := member.gpus.get(lane.device)):
        for (host, own), samples in job.model.gpus.items():
            if host == member.process.host and address in (own, *samples[-1].instances):
                return list(samples)
    return []


def _spins(sample: ev.GpuSample) -> bool:
    if sample.pcie_rate is None or (sample.utilisation or 0) < thresholds.SPINNING_GPU:
        return False
    return sample.pcie_rate + (sample.nvlink_rate or 0) < thresholds.IDLE_LINK


def gpu_troubles(job: Snapshot, lanes: Iterable[Lane]) -> list[GpuTrouble]:
    found = []
    for lane in lanes if job.model.gpus else ():
        if samples := gpu_samples(job, lane):
            latest, enough = samples[-1], len(samples) >= thresholds.GPU_SAMPLES
            trouble = GpuTrouble(
                lane,
                latest.address,
                latest.fault,
                latest.xids[-2:],
                latest.ecc_errors or 0,
                latest.throttles,
                always_throttled=enough and all(sample.throttles for sample in samples),
                spinning=enough and all(map(_spins, samples[-thresholds.GPU_SAMPLES :])),
                no_peer_access=latest.no_peer_access,
            )
            if trouble.broken or trouble.throttles or trouble.spinning or trouble.no_peer_access:
                found.append(trouble)
    return found


def _still_in(member: Member, entered: MilestoneKind, left: MilestoneKind) -> bool:
    milestones = member.milestones
    return entered in milestones and (left not in milestones or milestones[left].t < milestones[entered].t)


def nccl_hang(members: list[Member], unfinished: list[ev.Span]) -> NcclHang | None:
    if any(_still_in(member, MilestoneKind.NCCL_INIT, MilestoneKind.NCCL_READY) for member in members):
        stage = NcclStage.SET_UP
    elif unfinished and all(span.status == ev.NCCL_LAUNCHED for span in unfinished):
        stage = NcclStage.TRANSFER
    elif any(span.status > ev.OPEN for span in unfinished):
        stage = NcclStage.LAUNCH
    else:
        return None
    return NcclHang(stage, not any(MilestoneKind.NCCL_DONE in member.milestones for member in members))


def xla_warning(members: list[Member]) -> str:
    stuck = (member for member in members if _still_in(member, MilestoneKind.XLA_STUCK, MilestoneKind.XLA_UNSTUCK))
    return next((member.milestones[MilestoneKind.XLA_STUCK].detail for member in stuck), "")
