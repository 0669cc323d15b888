"""What NVML and XLA's warnings say about a hang."""

from collections.abc import Iterable
from typing import NamedTuple

from tracetui.diagnosis import thresholds
from tracetui.diagnosis.snapshot import Snapshot
from tracetui.events import types as ev
from tracetui.events.kinds import MilestoneKind
from tracetui.model.layout import Lane
from tracetui.model.member import Member

APPLICATION_XIDS = {13, 31, 43, 45, 68, 109}
"""A program causes these, on a sound GPU. NVIDIA's Kubernetes device plugin ignores the same ones."""


class GpuTrouble(NamedTuple):
    """What is amiss with one replica's GPU."""

    lane: Lane
    address: str
    fault: str
    xids: list[int]
    """Since the last progress."""
    older_xids: list[int]
    ecc_errors: int
    ecc_is_new: bool
    broken: bool
    """It has a hardware error that is new since the last progress."""
    throttles: list[str]
    always_throttled: bool
    spinning: bool
    no_peer_access: list[str]

    @property
    def has_hardware_errors(self) -> bool:
        return bool(self.fault or self.ecc_errors or {*self.xids, *self.older_xids} - APPLICATION_XIDS)


def gpu_samples(job: Snapshot, lane: Lane) -> list[ev.GpuSample]:
    member = job.workers.get(lane.worker)
    if member and (address := member.gpus.get(lane.device)):
        return list(job.gpus.get((member.process.host, address), ()))
    return []


def _spins(sample: ev.GpuSample) -> bool:
    if sample.pcie_rate is None or (sample.utilisation or 0) < thresholds.SPINNING_GPU:
        return False
    return sample.pcie_rate + (sample.nvlink_rate or 0) < thresholds.IDLE_LINK


def _trouble(job: Snapshot, lane: Lane, samples: list[ev.GpuSample]) -> GpuTrouble:
    latest, enough = samples[-1], len(samples) >= thresholds.GPU_SAMPLES
    errors = job.model.gpu_errors[latest.host, latest.address]
    since = max(job.progress.step, job.progress.collective, 1)
    xids = list(dict.fromkeys(xid for xid, t in errors.xids if t >= since))
    ecc_is_new = errors.last_ecc_error >= since
    leeway = thresholds.STEP_IN_FLIGHT if latest.fault == "lost" else 0  # one that does not answer may still work
    fault_is_new = errors.faulty_since >= max(since - leeway, 1)
    return GpuTrouble(
        lane,
        latest.address,
        latest.fault,
        xids,
        older_xids=list(dict.fromkeys(xid for xid, _ in errors.xids if xid not in xids)),
        ecc_errors=errors.ecc_errors or 0,
        ecc_is_new=ecc_is_new,
        broken=fault_is_new or ecc_is_new or not APPLICATION_XIDS.issuperset(xids),
        throttles=latest.throttles,
        always_throttled=enough and all(sample.throttles for sample in samples),
        spinning=enough and all(_spins(sample) and sample.t >= since for sample in samples[-thresholds.GPU_SAMPLES :]),
        no_peer_access=latest.no_peer_access,
    )


def gpu_troubles(job: Snapshot, lanes: Iterable[Lane]) -> list[GpuTrouble]:
    found = []
    for lane in lanes if job.model.gpus else ():
        if samples := gpu_samples(job, lane):
            gpu = _trouble(job, lane, samples)
            if any(
                (gpu.has_hardware_errors, gpu.xids, gpu.older_xids, gpu.throttles, gpu.spinning, gpu.no_peer_access)
            ):
                found.append(gpu)
    return sorted(found, key=lambda gpu: not gpu.broken)


def members_gpu_troubles(job: Snapshot, members: list[Member]) -> list[GpuTrouble]:
    return gpu_troubles(job, (lane for member in members for lane in job.layout.lanes_of(member.worker)))


def xla_warning(members: list[Member]) -> str:
    stuck = (m for m in members if m.reached(MilestoneKind.XLA_STUCK) > m.reached(MilestoneKind.XLA_UNSTUCK))
    return next((member.milestones[MilestoneKind.XLA_STUCK].detail for member in stuck), "")
