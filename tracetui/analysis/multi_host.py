"""Fold several collectors' recordings into one, as they grow (a hub) or afterwards (a merge)."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracetui.analysis import clusters
from tracetui.analysis.engine import Engine, Review, Tick
from tracetui.events import types as ev
from tracetui.model import timeline
from tracetui.recording import blocks
from tracetui.recording.blocks import Block, BlockKind, Damaged, Rows, decode_batch
from tracetui.recording.writer import is_urgent

_DERIVED = (ev.Finding, ev.Trimmed, ev.Clock, ev.Contact, ev.Ending, ev.Finished, ev.Identity, ev.Profile)
"""What a collector concluded on its own, which is concluded anew for the whole."""
_ONLY_DIAGNOSED, _MOST_RECORDED_READERS = (ev.Reading, ev.Variable), 1024
"""No view shows these. Those of more collectors would use up the recording's room for notes within a minute."""
_MOST_WAITING_BYTES = 1 << 20


@dataclass
class _Collector:
    processes: set[int] = field(default_factory=set)
    cluster: dict[str, str] = field(default_factory=dict)
    ending: ev.Ending | None = None
    finished: ev.Finished | None = None
    lost: bool = False
    in_flight: list[ev.Row] = field(default_factory=list)


class _Spans(NamedTuple):
    """A block of them that waits to be folded with others."""

    collector: int
    block: Block
    content: bytes
    offset: int


class MultiHost:
    """An engine that is fed the blocks of several collectors."""

    def __init__(self, engine: Engine, on_tick: Callable[[Tick, int], None] = lambda tick, now: None) -> None:
        self.collectors: dict[int, _Collector] = defaultdict(_Collector)
        self.news_at = 0
        """The time of the latest event that a verdict may be waiting for."""
        self._engine = engine
        self._on_tick = on_tick
        self._waiting: list[_Spans] = []
        self._waiting_bytes = 0
        self._tracks = np.zeros(0, np.int64)
        self._frames: dict[ev.Frames, ev.Frames] = {}

    def tick(self, now: int, review: Review) -> None:
        engine = self._engine
        if review != Review.SKIP or engine.is_flush_due(now):
            self.fold()
        if review != Review.SKIP and not engine.roster.finished:
            ends = [collector.finished for collector in self.collectors.values() if collector.finished]
            if ends and len(ends) == len(self.collectors):
                engine.add(ev.Finished(t=now, code=next((end.code for end in ends if end.code), ends[0].code)))
        if review == Review.WHEN_DUE and engine.roster.finished and engine.is_review_due(now):
            review = Review.FINAL
        self._on_tick(engine.tick(now, review), now)

    def take(self, collector_id: int, block: Block, stored: bytes, offset: int) -> None:
        """`offset` moves the block onto our clock. Spans may wait for `fold`, or for a tick that needs them."""
        collector = self.collectors[collector_id]
        try:
            if block.kind == BlockKind.SPANS:
                self._keep_spans(_Spans(collector_id, block, blocks.unpack(stored), offset))
            elif block.kind in blocks.EVENT_KINDS:
                for event in clusters.decode_events(blocks.unpack(stored)):
                    event.t = max(event.t + offset, 0)
                    self._take_event(collector, event)
        except Damaged:
            self._note_loss(collector_id, block, offset)

    def _note_loss(self, collector_id: int, block: Block, offset: int) -> None:
        t, processes = max(block.last + offset, 0), self.collectors[collector_id].processes
        self._engine.add(*(ev.Gap(t=t, process=process, lost=block.items) for process in processes))

    def _keep_spans(self, spans: _Spans) -> None:
        self._waiting.append(spans)
        self._waiting_bytes += len(spans.content)
        if self._waiting_bytes > _MOST_WAITING_BYTES:
            self.fold()

    def fold(self) -> None:
        """Give the engine the spans that wait."""
        batch, self._waiting, self._waiting_bytes = self._waiting, [], 0
        if batch:
            self._fold_batch(batch)

    def _fold_batch(self, batch: list[_Spans]) -> None:
        try:
            rows, block_of = decode_batch([spans.content for spans in batch])
        except Damaged:
            if len(batch) == 1:
                self._note_loss(batch[0].collector, batch[0].block, batch[0].offset)
            else:
                self._fold_batch(batch[: len(batch) // 2])
                self._fold_batch(batch[len(batch) // 2 :])
            return
        times = rows.T[ev.BEGIN : ev.END + 1]
        times += (times != 0) * np.array([spans.offset for spans in batch])[block_of]
        is_known, is_open = self._has_known_track(rows), rows[:, ev.STATUS] >= ev.OPEN
        ended = np.flatnonzero(is_known & ~is_open)
        self._engine.add_rows(rows.T.take(ended[np.lexsort((rows[ended, ev.END], block_of[ended]))], axis=1).T)
        in_flight = timeline.as_tuples(rows[is_known & is_open])
        for spans, count in zip(batch, np.bincount(block_of[is_known & is_open], minlength=len(batch)).tolist()):
            collector = self.collectors[spans.collector]
            collector.in_flight = list(islice(in_flight, count))
            if not collector.lost:
                self._engine.model.set_open(spans.collector, collector.in_flight)

    def _has_known_track(self, rows: Rows) -> NDArray[np.bool_]:
        if len(self._tracks) != len(self._engine.roster.tracks):
            self._tracks = np.sort(np.fromiter(self._engine.roster.tracks, np.int64))
        tracks = rows[:, ev.TRACK]
        return np.searchsorted(self._tracks, tracks, "right") > np.searchsorted(self._tracks, tracks)

    def _take_event(self, collector: _Collector, event: ev.Event) -> None:
        roster = self._engine.roster
        if is_urgent(event):
            self.news_at = max(self.news_at, event.t)
        match event:
            case ev.Usage() | ev.GpuSample():
                pass  # most events are these
            case ev.Job():
                event.cluster = {}  # each states the whole of it
                roster.finished = None  # peers may follow a task that failed at once
            case ev.Task():
                if roster.exited:  # it may replace one of them, whose last spans must be in by then
                    self.fold()
                stated = event.cluster or collector.cluster
                event.cluster = collector.cluster = roster.last_cluster if roster.is_last_cluster(stated) else stated
            case ev.Process():
                collector.processes.add(event.process)
            case ev.Finished():
                collector.finished = event
            case ev.Ending():
                collector.ending = event
                self._spread(event)
            case ev.Variable():
                event.frames = self._shared(event.frames)
            case ev.Reading(batch=ev.BatchDigest() as batch):
                batch.frames = self._shared(batch.frames)
            case ev.Ports() if event.tasks.items() <= roster.ports.items():
                return
            case ev.Site() if event.id in roster.sites:
                return  # every host describes the same sites and source lines
            case ev.Source() if event.lines.keys() <= roster.sources.get(event.file, {}).keys():
                return
        if isinstance(event, _ONLY_DIAGNOSED) and len(self.collectors) > _MOST_RECORDED_READERS:
            self._engine.model.apply(event)
        elif not isinstance(event, _DERIVED):
            self._engine.add(event)
        if collector.lost and isinstance(event, ev.Process):
            self._engine.add(ev.Contact(t=event.t, processes=[event.process], lost=True))

    def _shared(self, frames: ev.Frames) -> ev.Frames:
        """Every host runs the same lines, so the model need keep only one copy of them."""
        return self._frames.setdefault(frames, frames)

    def _spread(self, ending: ev.Ending) -> None:
        """A signal to every host ends the job. A signal to one is a pre-emption, which the others suffer from."""
        collectors, earlier = self.collectors.values(), self._engine.roster.ending
        if earlier and not earlier.by_signal:
            return
        if not ending.by_signal:
            self.tick(ending.t, Review.FINAL)
            self._engine.add(ending)
        elif all(collector.ending or collector.finished or collector.lost for collector in collectors):
            recent = [c.ending for c in collectors if c.ending and c.ending.t >= ending.t - 5 * ev.SECOND]
            self._engine.add(min(recent, key=lambda signalled: signalled.t))

    def remove(self, collector_id: int, now: int) -> None:
        self.fold()
        self.set_contact(collector_id, True, now)
        del self.collectors[collector_id]

    def set_contact(self, collector_id: int, lost: bool, now: int) -> None:
        collector = self.collectors[collector_id]
        if collector.lost != lost and not (lost and collector.finished):
            self.fold()
            collector.lost = lost
            self._engine.add(ev.Contact(t=now, processes=sorted(collector.processes), lost=lost))
            # Once lost, it stays in the collectives that it entered, but is no longer known to be waiting.
            self._engine.model.settle()
            self._engine.model.set_open(collector_id, [] if lost else collector.in_flight)
