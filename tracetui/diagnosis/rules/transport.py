"""Every member arrived and nothing finished: the network, NCCL or a GPU."""

from __future__ import annotations

from collections.abc import Iterable

from tracetui.diagnosis import wording
from tracetui.diagnosis.occupation import doing
from tracetui.diagnosis.snapshot import MOST_PARTIES, Snapshot, describe, label
from tracetui.events import types as ev
from tracetui.model.live import Collective
from tracetui.model.roster import Lane, Member

_IDLE_LINK = 4 << 20
"""Bytes a second that a GPU's links carry when it moves nothing."""
_EXPERIMENTS = (
    "To narrow it down: run with NCCL_DEBUG=INFO; try NCCL_P2P_DISABLE=1, since broken peer-to-peer is a "
    "common cause; run a plain float32 all-reduce first; or avoid NCCL with "
    "cross_device_ops=tf.distribute.ReductionToOneDevice()."
)


def gpu_samples(job: Snapshot, lane: Lane) -> list[ev.GpuSample]:
    member = job.layout.workers.get(lane.worker)
    address = member.gpus.get(lane.device) if member else None
    for (host, own), samples in job.model.gpus.items():
        if member and host == member.process.host and address in (own, *samples[-1].instances):
            return list(samples)
    return []


def faults(sample: ev.GpuSample) -> list[str]:
    return [
        *([f"is {sample.fault}"] if sample.fault else []),
        *(f"reported Xid {xid}" for xid in sample.xids[-2:]),
        *([f"has {wording.plural(sample.ecc_errors, 'uncorrected ECC error')}"] if sample.ecc_errors else []),
    ]


def gpu_trouble(job: Snapshot, lanes: Iterable[Lane]) -> list[str]:
    lines = []
    for lane in list(lanes)[:MOST_PARTIES]:
        samples = gpu_samples(job, lane)
        if not samples:
            continue
        latest = samples[-1]
        signs = faults(latest)
        if latest.throttles:
            signs.append(f"is throttled ({', '.join(latest.throttles)})")
        if len(samples) > 2 and all(
            (s.utilisation or 0) >= 95 and s.pcie_rate is not None and s.pcie_rate + (s.nvlink_rate or 0) < _IDLE_LINK
            for s in samples[-3:]
        ):
            signs.append("spins at 100% while moving nothing")
        if latest.no_peer_access:
            signs.append(f"has no peer-to-peer access to {wording.listed(latest.no_peer_access)}")
        if signs:
            lines.append(f"The GPU of {lane} ({latest.address}) {wording.listed(signs)}.")
    return lines[:8]


def nccl_stage(members: list[Member], spans: list[ev.Span]) -> str:
    if any("nccl-init" in m.milestones and _before(m, "nccl-ready", "nccl-init") for m in members):
        return "communicator set-up"
    if spans and all(span.status == ev.NCCL_LAUNCHED for span in spans):
        return "transfer"
    return "launch" if any(span.status > ev.OPEN for span in spans) else ""


def _before(member: Member, earlier: str, later: str) -> bool:
    """True too if the earlier one never happened."""
    return earlier not in member.milestones or member.milestones[earlier].t < member.milestones[later].t


def first_nccl_use(members: list[Member]) -> str:
    first = not any("nccl-done" in member.milestones for member in members)
    return "This is the job's first use of NCCL; calls that worked before it were plain copies or rings. " * first


def xla_warning(member: Member) -> str:
    stuck = "xla-stuck" in member.milestones and _before(member, "xla-unstuck", "xla-stuck")
    return member.milestones["xla-stuck"].detail if stuck else ""


def nccl_advice(members: list[Member]) -> str:
    return first_nccl_use(members) + _EXPERIMENTS


def stuck(job: Snapshot, collective: Collective, severity: ev.Severity = "stall") -> ev.Finding:
    spans = collective.spans
    lanes = [job.lane(span) for span in spans]
    members = list(dict.fromkeys(job.roster.owner(span.track) for span in spans))
    hosts = sorted({member.process.host for member in members})
    outcome = "failed" if severity == "failure" else f"has not finished in {job.waited(max(s.begin for s in spans))}"
    summary = f"all {len(spans)} members entered {label(job, collective)}, and it {outcome}"
    unfinished = [span for span in spans if span.status != ev.DONE]
    stage = nccl_stage(members, unfinished)
    broken = [lane for lane in lanes[:MOST_PARTIES] if any(faults(s) for s in gpu_samples(job, lane)[-1:])]
    stopped = [member for member in members if member.stopped]
    kind, blamed = "transport", []
    if stopped:
        kind, blamed = "stopped-member", [lane for lane in lanes if lane.worker in {m.worker for m in stopped}]
        summary += f": {wording.has((m.worker for m in stopped), 'is', 'are')} stopped"
        advice = "{} {}. {}".format(stopped[0].worker, *doing(job, stopped[0])[:2])
    elif broken:
        kind, blamed = "gpu-fault", broken
        summary += f": the GPU of {wording.listed(map(str, broken))} has a fault"
        advice = "Look for Xid lines in that host's kernel log, and run the job without that GPU."
    elif stage:
        kind, advice = "nccl-hang", nccl_advice(members)
        summary += f": it is stuck in NCCL's {stage}"
        blamed = [job.lane(span) for span in unfinished if stage == "launch" and span.status != ev.NCCL_LAUNCHED]
    elif len(hosts) > 1:
        summary += f": a transport fault between {wording.listed(hosts)}"
        advice = "No member is late, so check the network between these hosts: links, firewalls and MTU."
    else:
        summary += ": the transport is stuck"
        advice = "No member is late. Check the connections between the workers, and take native stacks."
    return job.finding(
        kind,
        severity,
        summary,
        advice,
        collective.began,
        evidence=[f"It is {describe(job.site(spans[0]))}.", *gpu_trouble(job, lanes)],
        culprits=job.in_collective((span for span in spans if job.lane(span) in blamed), "holds up"),
        waiting=job.in_collective(span for span in unfinished if job.lane(span) not in blamed),
        collective=collective.key,
    )
