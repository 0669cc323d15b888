"""Fold several hosts' recordings into one, as they grow (a hub) or afterwards (a merge)."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

from tracetui.analysis.engine import Engine
from tracetui.events import types as ev
from tracetui.recording.blocks import Block, Damaged


@dataclass
class Part:
    """One collector's share of the job."""

    processes: set[int] = field(default_factory=set)
    ending: ev.Ending | None = None
    finished: ev.Finished | None = None
    lost: bool = False


class MultiHost:
    def __init__(self, engine: Engine, conclude: Callable[[int], object]) -> None:
        """`conclude` makes the last diagnosis before the job is ended."""
        self.engine = engine
        self._conclude = conclude
        self.parts: dict[int, Part] = defaultdict(Part)

    def take(self, source: int, block: Block, stored: bytes, offset: int) -> None:
        part = self.parts[source]
        try:
            events = self.engine.add_block(source, block, stored, offset)
        except Damaged:
            self.engine.add(
                *(ev.Gap(t=max(block.last + offset, 0), process=p, lost=block.items) for p in part.processes)
            )
            return
        for event in events:
            if isinstance(event, ev.Process):
                part.processes.add(event.process)
            elif isinstance(event, ev.Finished):
                part.finished = event
            elif isinstance(event, ev.Ending):
                part.ending = event
                self._spread(event)

    def _spread(self, ending: ev.Ending) -> None:
        """A signal to every host ends the job. A signal to one is a pre-emption, which the others suffer from."""
        signalled = [part.ending for part in self.parts.values() if part.ending]
        earlier = self.engine.roster.ending
        if earlier and not earlier.by_signal:
            return
        if not ending.by_signal:
            self._conclude(ending.t)
            self.engine.add(ending)
        elif all(part.ending or part.finished or part.lost for part in self.parts.values()):
            self.engine.add(min((e for e in signalled if e.t >= ending.t - 5 * ev.SECOND), key=lambda e: e.t))

    def set_contact(self, source: int, lost: bool, now: int) -> None:
        part = self.parts[source]
        if part.lost != lost and not part.finished:
            part.lost = lost
            self.engine.add(ev.Contact(t=now, processes=sorted(part.processes), lost=lost))
            if lost:  # it stays in the collectives that it entered, but is no longer known to be waiting
                self.engine.model.settle()
                self.engine.model.set_open(source, [])

    def outcome(self, now: int) -> ev.Finished | None:
        ends = [part.finished for part in self.parts.values() if part.finished]
        if not ends or len(ends) < len(self.parts):
            return None
        return ev.Finished(t=now, code=next((end.code for end in ends if end.code), ends[0].code))
