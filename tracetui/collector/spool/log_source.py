"""What every source of TensorFlow's native log lines is given."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from tracetui.collector.spool.site_ids import SiteIds
from tracetui.collector.spool.span_builder import SpanBuilder
from tracetui.events.kinds import MilestoneKind
from tracetui.events.types import SECOND, Milestone
from tracetui_probes.masking import mask_credentials, mask_values

_QUARTER_HOUR = 900 * SECOND
_CLOCK = re.compile(rb"\d\d:(\d\d):(\d\d)\.(\d{6})")


class Message(NamedTuple):
    """A message of the log, with all its lines and without its prefix."""

    t: int
    text: bytes
    fatal: bool


@dataclass
class LogSource:
    """Turns one process's messages on some subject into events, milestones and marks on spans."""

    ids: SiteIds
    spans: SpanBuilder
    visible_gpus: str

    def read(self, message: Message) -> None:
        """Gets every message but the executor's. Match on text, which outlasts files and line numbers."""
        raise NotImplementedError

    def milestone(self, t: int, name: MilestoneKind, detail: bytes = b"") -> None:
        text = mask_credentials(mask_values(detail.decode(errors="replace")))
        self.ids.emit(Milestone(t=t, process=self.ids.process, name=name, detail=text))


def line_time(prefix: bytes, near: int) -> int:
    """Older prefixes hold local time with no zone. Zones differ by quarter hours, so the nearest one is right."""
    if prefix[1:12] == b"0000 00:00:":
        return int(prefix[12:29].replace(b".", b""))
    clock = _CLOCK.search(prefix)
    if not clock:
        return near
    stated = (int(clock[1]) * 60 + int(clock[2])) * SECOND + int(clock[3])
    return near + (stated - near + _QUARTER_HOUR // 2) % _QUARTER_HOUR - _QUARTER_HOUR // 2
