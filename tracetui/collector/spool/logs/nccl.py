"""How far TensorFlow's NCCL manager has got with its communicators, and with each collective."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from tracetui.collector.spool.log_source import LogSource, Message
from tracetui.collector.spool.span_builder import Membership
from tracetui.events import types as ev
from tracetui.events.kinds import MilestoneKind, SiteKind
from tracetui_probes.protocol import EXPLICIT_NCCL_GROUP

VLOG = {"collective_communicator": 1, "nccl_manager": 2}

_QUEUED = re.compile(rb"NcclCommunicator::Enqueue .*:(\w+:\d+) instance (-?\d{1,10})")
# A collective op's key begins "group:instance:". An NcclAllReduce op's begins "cNUMBER;".
_KEY = rb" collective_key (?:c|(-?\d{1,10}):)(-?\d{1,10})[:;]\S* participant (\d{1,9})"
_LAUNCHED = re.compile(rb"call Nccl.*?" + _KEY)
_DONE = re.compile(rb"done Nccl kernel" + _KEY + rb" ncclResult (\d{1,9})")
_EXPLICIT_DONE = b"done Nccl kernel collective_key c"


def _as_participants(devices: Iterable[bytes]) -> list[bytes]:
    """NCCL numbers a process's participants in the order of their GPUs."""
    return sorted(devices, key=lambda device: int(device.rpartition(b":")[2]))


@dataclass
class NcclLog(LogSource):
    _ready = _done = False  # every op logs these two, so only a change is recorded
    _participants: dict[int, list[bytes]] = field(default_factory=dict)
    """By group key. Nothing is launched until all of a process's members have arrived."""

    def read(self, message: Message) -> None:
        t, text = message.t, message.text
        if text.startswith(b"done Nccl kernel"):
            # The executor logs the end of a collective op that has worked.
            if not self._done or text.startswith(_EXPLICIT_DONE) or not text.endswith(b" 0"):
                self._end(t, text)
        elif text.startswith(b"RunCollective rank"):
            self._note_ready(t)
        elif match := _LAUNCHED.match(text):
            self._note_ready(t)
            self._mark_launched(t, int(match[1] or EXPLICIT_NCCL_GROUP), int(match[2]), int(match[3]))
        elif match := _QUEUED.match(text):
            self._mark_queued(match[1], int(match[2]))
        elif text.startswith(b"Created nccl Communicator"):
            self._ready = self._done = False
            self.milestone(t, MilestoneKind.NCCL_INIT)

    def _note_ready(self, t: int) -> None:
        if not self._ready:
            self._ready = True
            self.milestone(t, MilestoneKind.NCCL_READY)

    def _member(self, group_key: int, instance: int, participant: int) -> Membership | None:
        if group_key == EXPLICIT_NCCL_GROUP:
            devices = _as_participants(self.spans.explicit_nccl_devices.get(instance, ()))
        elif not (devices := self._participants.get(group_key, [])):
            devices = _as_participants(device for device, key in self.spans.memberships if key == group_key)
            self._participants[group_key] = devices
        if participant >= len(devices):
            return None
        device = devices[participant]
        return self.spans.memberships.get((device, group_key)) or self.spans.join(device, group_key, "")

    def _mark_queued(self, device: bytes, instance: int) -> None:
        for member in self.spans.memberships.values():
            if member.device == device and (row := self.spans.in_flight(member, instance, ev.NCCL_QUEUED)):
                self.spans.queue_for_nccl(row)

    def _mark_launched(self, t: int, group_key: int, instance: int, participant: int) -> None:
        member = self._member(group_key, instance, participant)
        if member is None:
            return
        if group_key == EXPLICIT_NCCL_GROUP and not self.spans.in_flight(member, instance, ev.NCCL_LAUNCHED):
            self._arrive_together(t, instance)
        if row := self.spans.in_flight(member, instance, ev.NCCL_LAUNCHED):
            row[ev.STATUS] = ev.NCCL_LAUNCHED

    def _arrive_together(self, t: int, instance: int) -> None:
        """An NcclAllReduce op logs no arrivals, but its first launch needs them all."""
        for participant in range(len(self.spans.explicit_nccl_devices[instance])):
            if member := self._member(EXPLICIT_NCCL_GROUP, instance, participant):
                row = self.spans.arrive(t, member, instance, SiteKind.ALL_REDUCE)
                row[ev.START], row[ev.STATUS] = t, ev.NCCL_QUEUED

    def _end(self, t: int, text: bytes) -> None:
        match = _DONE.match(text)
        if match is None:
            return
        group_key, instance, result = int(match[1] or EXPLICIT_NCCL_GROUP), int(match[2]), int(match[4])
        if not result and not self._done:
            self._done = True
            self.milestone(t, MilestoneKind.NCCL_DONE)
        member = self._member(group_key, instance, int(match[3]))
        if member is None:
            return
        if result:
            which = {"track": member.track, "group": member.group, "instance": instance}
            self.ids.emit(ev.NcclError(t=t, process=self.ids.process, result=result, **which))
        if group_key == EXPLICIT_NCCL_GROUP:
            self.spans.end(t, (member.track, member.group, instance), ev.FAILED if result else ev.DONE)
