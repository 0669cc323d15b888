"""The words for a GPU's trouble, and for a hang in NCCL."""

from __future__ import annotations

from tracetui.diagnosis import wording
from tracetui.diagnosis.gpu_state import GpuTrouble, NcclHang, NcclStage

STAGES = {NcclStage.SET_UP: "communicator set-up", NcclStage.LAUNCH: "launch", NcclStage.TRANSFER: "transfer"}
_FIRST_USE = "This is the job's first use of NCCL; calls that worked before it were plain copies or rings."
_EXPERIMENTS = (
    "To narrow it down: run with NCCL_DEBUG=INFO; try NCCL_P2P_DISABLE=1, since broken peer-to-peer is a "
    "common cause; run a plain float32 all-reduce first; or avoid NCCL with "
    "cross_device_ops=tf.distribute.ReductionToOneDevice()."
)
_MOST_GPUS = 8


def nccl_advice(hang: NcclHang) -> str:
    return f"{_FIRST_USE} {_EXPERIMENTS}" if hang.first_use else _EXPERIMENTS


def trouble(gpu: GpuTrouble) -> str:
    signs = [f"is {gpu.fault}"] if gpu.fault else []
    signs += [f"reported Xid {xid}" for xid in gpu.xids]
    if gpu.ecc_errors:
        signs.append(f"has {wording.plural(gpu.ecc_errors, 'uncorrected ECC error')}")
    if gpu.throttles:
        signs.append(f"is throttled ({', '.join(gpu.throttles)})")
    if gpu.spinning:
        signs.append("spins at 100% while moving nothing")
    if gpu.no_peer_access:
        signs.append(f"has no peer-to-peer access to {wording.listed(gpu.no_peer_access)}")
    return f"The GPU of {gpu.lane} ({gpu.address}) {wording.listed(signs)}"


def evidence(gpus: list[GpuTrouble]) -> list[str]:
    return [f"{trouble(gpu)}." for gpu in gpus[:_MOST_GPUS]]
