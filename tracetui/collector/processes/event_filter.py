"""Hold events back from the recording until they matter."""

from __future__ import annotations

from msgspec.structs import replace

from tracetui.analysis.engine import Engine
from tracetui.events import types as ev
from tracetui.events.kinds import Fate, MilestoneKind

_ABORTED = "Collective ops is aborted by"


class EventFilter:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._quiet_forks: dict[int, dict[type, ev.Event]] = {}
        """A job may fork thousands of loaders that never call TensorFlow."""
        self._caught: dict[int, ev.Raised] = {}
        """An error that the job may yet catch could quote its data, so its message waits for a failed exit."""

    def emit(self, event: ev.Event) -> None:
        if isinstance(event, ev.Process) and event.forked:
            self._quiet_forks[event.process] = {ev.Process: event}
        elif isinstance(event, ev.ProcessEvent):
            self._emit_for_process(event)
        elif not (isinstance(event, ev.Site) and event.id in self._engine.roster.sites):
            self._engine.add(event)

    def _emit_for_process(self, event: ev.ProcessEvent) -> None:
        if held := self._quiet_forks.get(event.process):
            if isinstance(event, ev.Vitals) or (
                isinstance(event, ev.Milestone) and event.name == MilestoneKind.EXITING
            ):
                held[type(event)] = event
                return
            del self._quiet_forks[event.process]
            if isinstance(event, ev.Exited):
                return
            self._engine.add(*held.values())
        if isinstance(event, ev.Raised) and event.fate == Fate.ESCAPED and _ABORTED not in event.message:
            self._caught[event.process], event = event, replace(event, message="")
        elif isinstance(event, ev.Exited) and (error := self._caught.pop(event.process, None)):
            member = self._engine.roster.members[event.process]
            if (event.code or 0) > 0 and self._engine.model.last_work(member) < error.t:
                self._engine.add(error)
        self._engine.add(event)
