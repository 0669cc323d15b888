"""What every source of TensorFlow's native log lines is given."""

from dataclasses import dataclass
from typing import NamedTuple

from tracetui.collector.spool.site_ids import SiteIds
from tracetui.collector.spool.span_builder import SpanBuilder
from tracetui.events.kinds import MilestoneKind
from tracetui.events.types import Milestone
from tracetui_probes.masking import mask_credentials, mask_values


class Message(NamedTuple):
    """A line of the log, without its prefix."""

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
