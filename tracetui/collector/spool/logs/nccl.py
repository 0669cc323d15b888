"""How far NCCL has got with its communicators, and with each collective."""

import re

from tracetui.collector.spool.log_source import LogSource, Message
from tracetui.events import types as ev
from tracetui.events.kinds import MilestoneKind

VLOG = {"collective_communicator": 1, "nccl_manager": 2}

_QUEUED = re.compile(rb"NcclCommunicator::Enqueue .* device \S*?(\w+:\d+) instance (-?\d{1,10})")
_LAUNCHED = re.compile(rb"call Nccl.*? collective_key (-?\d{1,10}):(-?\d{1,10}):\S* participant (\d{1,9})")


class NcclLog(LogSource):
    _ready = _done = False  # every op logs these two, so only a change is recorded

    def read(self, message: Message) -> None:
        if match := _QUEUED.match(message.text):
            self._mark_queued(match[1], int(match[2]))
        elif match := _LAUNCHED.match(message.text):
            self._mark_launched(*map(int, match.groups()))
        elif message.text.startswith(b"Created nccl Communicator"):
            self._ready = False
            self.milestone(message.t, MilestoneKind.NCCL_INIT)
        elif message.text.startswith(b"RunCollective rank") and not self._ready:
            self._ready = True
            self.milestone(message.t, MilestoneKind.NCCL_READY)
        elif message.text.startswith(b"done Nccl kernel") and not self._done:
            self._done = True
            self.milestone(message.t, MilestoneKind.NCCL_DONE)

    def _mark_queued(self, device: bytes, instance: int) -> None:
        for membership in self.spans.memberships.values():
            if membership.device == device and (row := self.spans.in_flight(membership, instance)):
                row[ev.STATUS] = max(row[ev.STATUS], ev.NCCL_QUEUED)

    def _mark_launched(self, group_key: int, instance: int, participant: int) -> None:
        """NCCL numbers a process's participants in the order of their GPUs."""
        group = [membership for membership in self.spans.memberships.values() if membership.group_key == group_key]
        group.sort(key=lambda membership: int(membership.device.rpartition(b":")[2]))
        if participant < len(group) and (row := self.spans.in_flight(group[participant], instance)):
            row[ev.STATUS] = ev.NCCL_LAUNCHED
