"""What happens inside a function's call, where no Python runs: its training steps, and its waits for input."""

from dataclasses import dataclass

from tracetui.collector.spool.site_ids import SiteIds
from tracetui.events import types as ev
from tracetui_probes.call_plan import CallPlan

_MOST_STEPS_IN_A_CALL = 1_000_000


@dataclass(slots=True)
class _Call:
    """One that is under way."""

    number: int
    plan: CallPlan
    begin: int
    turn_site: int
    turn_parts: int
    unlogged_turns: int
    parts: int = 0
    fetches: int = 0


class CallContents:
    """Follows one process's calls that have a plan, and adds the rows of what they do."""

    def __init__(self, ids: SiteIds, rows: list[ev.Row], training_steps: int = 0) -> None:
        self.training_steps = training_steps
        self._rows = rows
        self.by_turn_site: dict[int, _Call] = {}
        self.python_fetches = 0
        """Threads that are fetching input from Python, which the log shows too."""
        self._ids = ids
        self._calls: dict[int, _Call] = {}
        """By thread."""
        self._open_fetches = 0
        self._wait: tuple[int, int] | None = None
        """Its site, and when it began."""

    def enter(self, t: int, thread: int, number: int, plan: CallPlan, thinned_steps: int) -> None:
        """`thinned_steps` are those of a call whose collectives' lines are skipped."""
        turn_site, turn_parts = self._ids.turn_marker(number)
        call = self._calls[thread] = _Call(number, plan, t, turn_site, turn_parts, thinned_steps if turn_site else 0)
        if turn_site:
            self.by_turn_site[turn_site] = call

    def leave(self, t: int, thread: int, failed: bool) -> None:
        call = self._calls.pop(thread, None)
        if call is None:
            return
        self.by_turn_site.pop(call.turn_site, None)
        plan, steps = call.plan, 0 if failed else call.plan.steps or call.unlogged_turns
        if plan.turn_fetches:
            steps = int((call.fetches - plan.vain_fetches if failed else call.fetches) / plan.turn_fetches)
        steps = min(steps, _MOST_STEPS_IN_A_CALL)
        for step in range(1, steps + 1):  # their own ends were not seen
            self._add_step(call, call.begin + max(t - call.begin, 0) * step // steps)
        if not self._calls:
            self._end_wait(t)

    def end_turn_part(self, t: int, site: int) -> None:
        call = self.by_turn_site[site]
        call.parts += 1
        if call.parts >= call.turn_parts:
            call.parts = 0
            self._add_step(call, t)

    def _add_step(self, call: _Call, t: int) -> None:
        self.training_steps += 1
        site = self._ids.training_step(call.number, call.plan.examples)
        self._rows.append((self._ids.track(), site, 0, 0, ev.TIMING | ev.TRAINED, t, 0, t, ev.DONE))

    def begin_fetch(self, t: int) -> None:
        self._open_fetches += 1
        call = next((call for call in self._calls.values() if call.plan.input_site), None)
        if call and self._open_fetches > self.python_fetches:
            call.fetches += 1
            self._wait = self._wait or (self._ids.collective(call.plan.input_site, call.number), t)

    def end_fetch(self, t: int) -> None:
        self._open_fetches = max(self._open_fetches - 1, 0)
        if self._open_fetches <= self.python_fetches:
            self._end_wait(t)

    def cut(self, t: int) -> None:
        """The process has ended."""
        self._end_wait(t, ev.CUT)

    def _end_wait(self, t: int, status: int = ev.DONE) -> None:
        self._rows += self._wait_rows(t, status)
        self._wait = None

    def _wait_rows(self, end: int, status: int) -> list[ev.Row]:
        if self._wait is None:
            return []
        site, begin = self._wait
        return [(self._ids.track(), site, 0, 0, ev.TIMING, begin, 0, end and max(end, begin), status)]

    def open_rows(self) -> list[ev.Row]:
        return self._wait_rows(0, ev.OPEN)
