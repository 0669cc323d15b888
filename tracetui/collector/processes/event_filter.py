"""Hold events back from the recording until they matter."""

from collections.abc import Callable

from msgspec.structs import replace

from tracetui.events import types as ev
from tracetui.events.kinds import Fate, MilestoneKind
from tracetui.model.live import Model
from tracetui.model.member import CRASHES

_ABORTED = "Collective ops is aborted by"


class EventFilter:
    """Passes the processes' events on, but for repeated sites, idle forks and the text of caught errors."""

    def __init__(self, add: Callable[..., None], model: Model) -> None:
        self._add = add
        self._model = model
        self._quiet_forks: dict[int, dict[type, ev.Event]] = {}
        """A job may fork thousands of loaders that never call TensorFlow."""
        self._caught: dict[int, ev.Raised] = {}
        """An error that the job may yet catch could quote its data, so its message waits for a failed exit."""

    def emit(self, event: ev.Event) -> None:
        if isinstance(event, ev.Process) and event.forked:
            self._quiet_forks[event.process] = {ev.Process: event}
        elif isinstance(event, ev.ProcessEvent):
            self._emit_for_process(event)
        elif not (isinstance(event, ev.Site) and event.id in self._model.roster.sites):
            self._add(event)

    def _emit_for_process(self, event: ev.ProcessEvent) -> None:
        if held := self._quiet_forks.get(event.process):
            exiting = isinstance(event, ev.Milestone) and event.name == MilestoneKind.EXITING
            if exiting or isinstance(event, ev.Vitals):
                held[type(event)] = event
                return
            del self._quiet_forks[event.process]
            if isinstance(event, ev.Exited):
                return
            self._add(*held.values())
        if isinstance(event, ev.Raised) and event.fate == Fate.ESCAPED and _ABORTED not in event.message:
            self._caught[event.process], event = event, replace(event, message="")
        elif isinstance(event, ev.Exited) and (error := self._caught.pop(event.process, None)):
            member = self._model.roster.members[event.process]
            if ((event.code or 0) > 0 or -(event.code or 0) in CRASHES) and self._model.last_work(member) < error.t:
                self._add(error)
        self._add(event)
