"""Decide when a job is to be ended, and end it once the evidence is kept."""

import signal
from typing import NamedTuple

from tracetui.analysis.engine import Engine, Review
from tracetui.collector.lifetime import Lifetime
from tracetui.collector.processes import stacks
from tracetui.collector.processes.pausing import LONGEST_RUN_S
from tracetui.collector.processes.registry import ProcessRegistry
from tracetui.collector.verdict_source import VerdictSource
from tracetui.diagnosis import thresholds, wording
from tracetui.diagnosis.sentences.narrator import Narrator
from tracetui.diagnosis.threads import lacks_native_frames
from tracetui.events import types as ev
from tracetui.events.kinds import MilestoneKind, SiteKind
from tracetui.job.settings import KILLED_AFTER
from tracetui.views.alerts import Alerts

_STACKS_WAIT = 3 * ev.SECOND
_NATIVE_STACKS_WAIT = round(LONGEST_RUN_S * ev.SECOND)
_RUNS_PYTHON = (SiteKind.IMPORT, SiteKind.TRACE, SiteKind.RUN, SiteKind.TURN)


class _Stop(NamedTuple):
    reason: str
    code: int | None
    asked: int
    impatient: bool


class Stopper:
    """The one place that ends a job: for --kill-after, a viewer, a hub or a repeated Ctrl-C."""

    def __init__(
        self, engine: Engine, registry: ProcessRegistry, lifetime: Lifetime, verdicts: VerdictSource, alerts: Alerts
    ) -> None:
        self._engine = engine
        self._registry = registry
        self._lifetime = lifetime
        self._verdicts = verdicts
        self._alerts = alerts
        self._interrupted_at = 0
        self._offered_to_force = False
        self._stop: _Stop | None = None
        self._stacks_due: int | None = None
        self._killing = False
        self._foreseen: set[int] = set()

    def stop(self, reason: str, code: int | None, impatient: bool = False) -> None:
        if not self._stop:
            self._stop = _Stop(reason, code, ev.now(), impatient)
            self._verdicts.hub.end_everywhere(reason, code)

    def _worth_pausing(self) -> set[int]:
        """Those of a blocked job whose native frames could not be read as they ran. Its culprits come first."""
        model, roster = self._engine.model, self._engine.roster
        if not self._verdicts.blocked:
            return set()  # it may need its peers, to save before it ends
        blamed = {party.worker for finding in filter(ev.stands, roster.findings()) for party in finding.culprits}
        # An idle fork is no member until it has given its stacks.
        dumped = [monitor.id for monitor in self._registry.living.values() if monitor.id in model.stacks]
        members = [roster.members[process] for process in dumped if lacks_native_frames(model.stacks[process][-1])]
        members.sort(key=lambda member: member.worker not in blamed)
        left = [model.usage[member.id].memory_left or 0 for member in members if member.id in model.usage]
        most = min(min(left, default=0) // stacks.NATIVE_MEMORY, thresholds.MOST_NATIVE_STACKS)
        return {member.id for member in members[:most]}

    def check_blocked(self, kill_after: float | None) -> None:
        blocked_for = self._verdicts.blocked_for
        if kill_after is not None and blocked_for is not None and blocked_for >= kill_after * ev.SECOND:
            self.stop(f"it stayed blocked for {wording.duration(kill_after * ev.SECOND)} (--kill-after)", KILLED_AFTER)

    def advance(self, now: int) -> None:
        if ending := self._verdicts.ending:
            self.stop(ending.reason, ending.code)
        stop = self._stop
        if not stop or self._killing or self._awaits_stacks(stop, now):
            return
        self._registry.publish_open()
        self._verdicts.tick(now, Review.IMPATIENT if stop.impatient else Review.FINAL)
        grace = 0.5 if self._verdicts.blocked or stop.impatient else 5
        self._engine.add(ev.Ending(t=now, reason=stop.reason))
        self._engine.flush(ev.now())
        self._alerts.say(f"ending the job, because {stop.reason}")
        self._killing = True
        self._lifetime.end(stop.code, grace, self._alerts.say)

    def _awaits_stacks(self, stop: _Stop, now: int) -> bool:
        """A dump that is under way must end first, since a process gives one at a time."""
        if self._stacks_due is None:
            if self._registry.dumping and now - stop.asked < _STACKS_WAIT:
                return True
            pausing = set() if stop.impatient else self._worth_pausing()
            self._stacks_due = stop.asked + _STACKS_WAIT + (_NATIVE_STACKS_WAIT if pausing else 0)
            self._registry.take_last_stacks(pausing)
        return self._registry.dumping and now < self._stacks_due

    def on_signal(self, number: int) -> None:
        now = ev.now()
        if number == signal.SIGINT:
            self._on_interrupt(now)
        if not self._stop:
            self._registry.take_stacks()
            self._record_signal(number, now)

    def foresee_signals(self, now: int) -> None:
        """A worker may die of a signal to the whole job long before the supervisor gets to run."""
        known, self._foreseen = self._foreseen, self._lifetime.signals_on_their_way()
        for number in () if self._stop else self._foreseen - known:
            self._record_signal(number, now)

    def _record_signal(self, number: int, now: int) -> None:
        self._engine.add(ev.Ending(t=now, reason=f"it was sent {wording.signal_name(number)}", by_signal=True))

    def _on_interrupt(self, now: int) -> None:
        since, self._interrupted_at = self._interrupted_at, now
        offered, self._offered_to_force = self._offered_to_force, False
        if self._in_debugger():
            return
        # A running job's own handler may take Ctrl-C any number of times.
        went_on = self._engine.model.progress > since + ev.SECOND and not self._lifetime.command_ended_at
        if not since or went_on:
            if self._verdicts.blocked:
                self._alerts.say("a blocked job may ignore Ctrl-C. Press it again to end the job.")
        elif self._verdicts.blocked:
            self.stop("Ctrl-C was pressed twice", -signal.SIGINT, impatient=True)
        elif delay := self._what_delays(since):
            if offered:
                self.stop("Ctrl-C was pressed three times", -signal.SIGINT, impatient=True)
            else:
                self._offered_to_force = True
                self._alerts.say(f"{delay}. The job may yet stop by itself. To end it now, press Ctrl-C once more.")

    def _in_debugger(self) -> bool:
        stacks_of, exited = self._engine.model.stacks, self._engine.roster.exited
        threads = (thread for process in stacks_of.keys() - exited.keys() for thread in stacks_of[process][-1].threads)
        return any(frame.file.endswith("/bdb.py") for thread in threads for frame in thread.frames)

    def _what_delays(self, interrupted_at: int) -> str:
        """Why the job has not ended on that Ctrl-C. Empty if Python was free to handle it."""
        model, roster = self._engine.model, self._engine.roster
        say = Narrator(roster, ev.now())
        living = [member for member in roster.members.values() if not member.exit]
        if stopped := [member.worker for member in living if member.stopped]:
            return f"{wording.has(stopped, 'is', 'are')} stopped"
        self._registry.publish_open()
        spans = (ev.Span(*row) for row in model.open_rows() if row[ev.BEGIN] < interrupted_at)
        if native := [span for span in spans if say.site(span).kind not in _RUNS_PYTHON]:
            span = max(native, key=lambda span: span.begin)
            party = say.in_collective([span])[0] if span.group else say.in_call(span)
            return f"{party.worker} {party.doing}{say.at(span)}, and sees Ctrl-C only when that returns"
        if exiting := [member.worker for member in living if MilestoneKind.EXITING in member.milestones]:
            return f"{wording.has(exiting, 'is', 'are')} exiting"
        return (
            "the command has ended, but processes that it started still run" if self._lifetime.command_ended_at else ""
        )
