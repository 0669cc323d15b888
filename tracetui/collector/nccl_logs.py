"""Read the start-up logs that the probes have NCCL write: how the GPUs are linked, and its warnings."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from tracetui.events.kinds import MilestoneKind
from tracetui.events.types import Milestone
from tracetui.model.member import Member
from tracetui.model.roster import Roster
from tracetui_probes.masking import mask_credentials

_LINKS = {
    MilestoneKind.NCCL_VIA_P2P: b" via P2P/",
    MilestoneKind.NCCL_VIA_SHM: b" via SHM/",
    MilestoneKind.NCCL_VIA_NET: b" via NET/",
}
_WARNING = re.compile(rb"NCCL WARN (.{1,300})")
_MOST_BYTES = 1 << 20
"""Past this, a file is emptied after each reading, since NCCL may repeat a warning for ever."""


class NcclLogs:
    """How far each process's log has been read."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._offsets: dict[int, int] = {}

    def read(self, roster: Roster, now: int) -> Iterator[Milestone]:
        for member in roster.members.values():
            if MilestoneKind.NCCL_LOGS not in member.milestones:
                continue
            text = self._new_lines(member)
            for kind, words in _LINKS.items():
                if words in text and kind not in member.milestones:
                    yield Milestone(t=now, process=member.id, name=kind)
            if warning := _WARNING.search(text):
                detail = mask_credentials(warning[1].decode(errors="replace"))
                yield Milestone(t=now, process=member.id, name=MilestoneKind.NCCL_WARNED, detail=detail)

    def _new_lines(self, member: Member) -> bytes:
        path = self._folder / Path(member.milestones[MilestoneKind.NCCL_LOGS].detail).name
        offset, text = self._offsets.get(member.id, 0), b""
        with suppress(OSError), path.open("r+b") as file:
            text = os.pread(file.fileno(), _MOST_BYTES, offset)
            text = text[: text.rfind(b"\n") + 1]
            offset += len(text)
            if offset > _MOST_BYTES and text:
                offset = file.seek(0, os.SEEK_END)
                file.truncate(0)  # NCCL writes on where it was
        self._offsets[member.id] = offset
        return text
