"""Fold events into the model, diagnose it and record both. Collectors, hubs and merges all run this."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec.structs import replace

from tracetui.diagnosis.tracker import FindingTracker
from tracetui.events import types as ev
from tracetui.model.live import Model
from tracetui.recording import blocks
from tracetui.recording.blocks import Block, BlockKind
from tracetui.recording.writer import Writer

_DERIVED = (ev.Finding, ev.Trimmed, ev.Clock, ev.Contact, ev.Ending, ev.Finished)


class Engine:
    def __init__(self, path: Path, size_limit: int, stall_after: int, complain: Callable[[str], None]) -> None:
        self.model = Model()
        self.roster = self.model.roster
        self._clusters: dict[int, dict[str, str]] = {}
        self.tracker = FindingTracker(self.model, stall_after)
        self.writer = Writer(path, self.roster, size_limit, complain)

    def add(self, *events: ev.Event) -> None:
        for event in events:
            # Every task states the whole cluster, which would grow with the square of its size.
            repeated = isinstance(event, ev.Task) and event.cluster == self.roster.last_cluster
            stored = replace(event, cluster={}) if repeated else event
            self.model.apply(stored)
            self.writer.add([stored])

    def add_spans(self, spans: Sequence[ev.Row]) -> None:
        self.model.fold(spans)
        self.writer.add(spans=spans)

    def add_block(self, source: int, block: Block, stored: bytes, offset: int) -> list[ev.Event]:
        """Take a block of another host's recording, moved onto our clock. Returns its events."""
        if block.kind == BlockKind.SPANS:
            rows = blocks.decode_rows(blocks.unpack(stored))
            if offset:
                times = rows[:, ev.BEGIN : ev.END + 1]
                times += (times != 0) * offset
            tracks = self.roster.tracks
            spans = [row for row in zip(*rows.T.tolist()) if row[ev.TRACK] in tracks]
            self.add_spans([row for row in spans if row[ev.STATUS] < ev.OPEN])
            self.model.set_open(source, [row for row in spans if row[ev.STATUS] >= ev.OPEN])
        elif block.kind in blocks.EVENT_KINDS:
            events = blocks.decode_events(blocks.unpack(stored))
            for event in events:
                event.t = max(event.t + offset, 0)
                if isinstance(event, ev.Task):
                    stated, usual = event.cluster or self._clusters.get(source, {}), self.roster.last_cluster
                    event.cluster = self._clusters[source] = usual if stated == usual else stated
            self.add(*(event for event in events if not isinstance(event, _DERIVED) and not self._known(event)))
            return events
        return []

    def _known(self, event: ev.Event) -> bool:
        """Every host describes the same sites and source lines."""
        if isinstance(event, ev.Source):
            return event.lines.keys() <= self.roster.sources.get(event.file, {}).keys()
        return isinstance(event, ev.Site) and event.id in self.roster.sites

    def review(self, now: int, final: bool = False, impatient: bool = False) -> list[ev.Finding]:
        findings = self.tracker.review(now, final, impatient)
        self.add(*findings)
        return findings

    def flush(self, now: int, heartbeat: int = 0, last: bool = False) -> None:
        self.writer.flush(now, self.model.open_rows(), heartbeat, last)
