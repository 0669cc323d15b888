"""The grammar of TensorFlow's native log. It matches on text, which outlasts line numbers."""

from __future__ import annotations

import re
from typing import NamedTuple

from tracetui.events.kinds import MilestoneKind
from tracetui.events.types import SECOND

ENTERED, ARRIVED, STARTED, ENDED = range(4)
_QUARTER_HOUR = 900 * SECOND

_STAGE = re.compile(
    rb"Collective(?:\w*OpKernel)? (CompleteParams|ExecuteAsync start|ExecuteAsync done) for (.*)"
    rb" device (?:/job:([^/ ]+))?(?:/replica:\d+)?(?:/task:(\d{1,9}))?/(?:device:)?(\w+:\d+) group (-?\d{1,10})"
)
_STAGES = {b"CompleteParams": ARRIVED, b"ExecuteAsync start": STARTED, b"ExecuteAsync done": ENDED}
_ENTRY = re.compile(rb"Collective\w+ group_size (\d{1,9}) group_key (-?\d{1,10})")
_KINDS = (
    (b"ReduceScatter", "reduce-scatter"),
    (b"AllToAll", "all-to-all"),
    (b"Reduce", "all-reduce"),
    (b"Gather", "all-gather"),
    (b"Broadcast", "broadcast"),
)
_CLOCK = re.compile(rb"\d\d:(\d\d):(\d\d)\.(\d{6})")

_MILESTONES = (
    (MilestoneKind.ABORTED, rb"BaseCollectiveExecutor::StartAbort:? (.*)"),
    (MilestoneKind.XLA_UNSTUCK, rb"(This thread is unstuck|Thread is unstuck).*"),
    (MilestoneKind.XLA_STUCK, rb"(This thread has been waiting for .*may be stuck.*)"),
    (MilestoneKind.NCCL_INIT, rb"^Created nccl Communicator()"),
    (MilestoneKind.NCCL_READY, rb"^RunCollective rank()"),
    (MilestoneKind.NCCL_DONE, rb"^done Nccl kernel()"),
    (
        MilestoneKind.LOST_PEER,
        rb"(?:Polled an error from coordination|Terminating process because the|heartbeat timeout)()",
    ),
)
_MILESTONE_PATTERNS = [(name, re.compile(pattern)) for name, pattern in _MILESTONES]
NCCL_QUEUED = re.compile(rb"NcclCommunicator::Enqueue .* device \S*?(\w+:\d+) instance (-?\d{1,10})")
NCCL_LAUNCHED = re.compile(rb"call Nccl.*? collective_key (-?\d{1,10}):(-?\d{1,10}):\S* participant (\d{1,9})")
GPU_CREATED = re.compile(rb"Created device \S*?(GPU:\d+) .*-> device: (\d{1,9}),.* pci bus id: ([\w:.]+)")


class Stem(NamedTuple):
    """What a collective's line says before its instance key. It repeats at every step."""

    stage: int
    group: int
    size: int = 0
    kind: str = ""
    task: str = ""
    """Empty outside a cluster."""
    device: bytes = b""


def parse_stem(text: bytes) -> Stem | None:
    if entry := _ENTRY.fullmatch(text):
        return Stem(ENTERED, int(entry[2]), size=int(entry[1]))
    match = _STAGE.fullmatch(text)
    if not match:
        return None
    stage, name, job, index, device, group = match.groups()
    kind = next((kind for word, kind in _KINDS if word in name.rpartition(b": ")[2]), "collective")
    task = "" if job in (None, b"localhost") else f"{job.decode(errors='replace')}:{int(index or 0)}"
    return Stem(_STAGES[stage], int(group), kind=kind, task=task, device=device.upper())


def line_time(prefix: bytes, near: int) -> int:
    """Older prefixes hold local time with no zone. Zones differ by quarter hours, so the nearest one is right."""
    if prefix[1:12] == b"0000 00:00:":
        return int(prefix[12:29].replace(b".", b""))
    clock = _CLOCK.search(prefix)
    if not clock:
        return near
    stated = (int(clock[1]) * 60 + int(clock[2])) * SECOND + int(clock[3])
    return near + (stated - near + _QUARTER_HOUR // 2) % _QUARTER_HOUR - _QUARTER_HOUR // 2


def milestone(message: bytes) -> tuple[str, bytes] | None:
    for name, pattern in _MILESTONE_PATTERNS:
        if match := pattern.search(message):
            return name, match[1]
    return None
