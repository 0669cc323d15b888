"""The collector's main loop."""

from __future__ import annotations

import selectors
import shlex
import signal
import socket
import traceback
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from tracetui import __version__
from tracetui.analysis.engine import Engine
from tracetui.collector.gpus import GpuMonitor
from tracetui.collector.lifetime import Lifetime
from tracetui.collector.output import OutputFile
from tracetui.collector.processes import ports, untraced
from tracetui.collector.processes.registry import ProcessRegistry
from tracetui.collector.verdict_source import VerdictSource
from tracetui.diagnosis import wording
from tracetui.events import types as ev
from tracetui.events.kinds import MilestoneKind, PortState
from tracetui.events.types import SECOND
from tracetui.job import control
from tracetui.job.settings import KILLED_AFTER, Settings
from tracetui.views.alerts import Alerts

TICK_S = 0.1
FLUSH, FLUSH_WATCHED = 490_000, 90_000
_REVIEW, _VITALS = 190_000, 490_000
_EVIDENCE = 3 * SECOND
_RUNS_PYTHON = ("import", "trace", "run", "turn")
_NOTHING_TRACED = (
    "nothing was traced: no process of this job imported TensorFlow with the probes loaded "
    "(python -I, -E and -S keep them out)"
)


class _Stop(NamedTuple):
    reason: str
    code: int | None
    asked: int
    impatient: bool


class Collector:
    def __init__(self, settings: Settings, folder: Path, listener: socket.socket, channel: socket.socket) -> None:
        self._settings = settings
        self._folder = folder
        self._alerts = Alerts(settings.on_finding, settings.cwd, print_findings=not settings.logs)
        stall_after = round((settings.stall_after or 0) * SECOND)
        self._engine = Engine(Path(settings.record), settings.size_limit, stall_after, self._alerts.say)
        self._selector = selectors.DefaultSelector()
        self._registry = ProcessRegistry(listener, self._selector, self._engine, settings.cwd, self._on_request)
        self._lifetime = Lifetime(settings, channel, self._registry, self._on_signal)
        self._verdicts = VerdictSource(settings, self._engine, self._alerts, self._registry.take_stacks, self._stop)
        self._selector.register(channel, selectors.EVENT_READ, self._hear_supervisor)
        self._outputs = [OutputFile(worker, path) for worker, path in settings.logs.items()]
        self._gpus = GpuMonitor(self._registry.host)
        self._surveyor = ThreadPoolExecutor(1)
        self._ports: Future[dict[str, PortState]] | None = None
        self._suspects: dict[int, str] = {}
        self._began = ev.now()
        self._due: dict[Callable[[int], object], int] = {}
        self._watched_at = self._interrupted_at = self._unsettled_at = 0
        self._stopping: _Stop | None = None
        self._killing = False
        job = ev.Job(
            t=self._began,
            command=[word.encode(errors="replace").decode() for word in settings.command],
            host=self._registry.host,
            version=__version__,
            interactive=settings.installed,
            stall_after=stall_after,
        )
        self._engine.add(job)

    def run(self) -> None:
        behind, now = True, ev.now()
        while not self._lifetime.is_over(now):
            hurried = (
                self._registry.dumping or self._lifetime.command_ended_at > now - SECOND or self._verdicts.exchanging
            )
            for key, _ in self._selector.select(
                0 if behind else TICK_S / (5 if hurried else 2 if self._watched(now) else 1)
            ):
                if self._selector.get_map().get(key.fd) is key:  # an earlier one may have closed it
                    key.data()
            before, now = now, ev.now()
            if abs(now - before) > 2 * SECOND:  # we were stopped, or the clock was set
                self._unsettled_at, self._due = now, {}
            behind = self._registry.read(now)
            self._every(_VITALS, self._check_processes, now)
            self._every(min(max(2 * SECOND, (now - self._began) // 10), 30 * SECOND), self._survey, now)
            if not behind and not 0 <= now - self._unsettled_at < 2 * SECOND:
                self._every(_REVIEW, self._review, now)
            self._every(FLUSH_WATCHED if self._watched(now) else FLUSH, self._flush, now)
            self._verdicts.exchange(now, self._flush)
            if self._stopping and not self._killing:
                self._go_on_stopping(self._stopping, now)
        self._finish()

    def _every(self, period: int, task: Callable[[int], object], now: int) -> None:
        if now - self._due.get(task, 0) >= period:
            self._due[task] = now
            task(now)

    def _watched(self, now: int) -> bool:
        return now - self._watched_at < 2 * SECOND or self._verdicts.watched

    def _hear_supervisor(self) -> None:
        if not self._lifetime.listen():
            self._selector.unregister(self._lifetime.channel)

    def _check_processes(self, now: int) -> None:
        self._registry.check_all()
        self._engine.add(*self._gpus.samples(self._engine.roster, now))
        if self._lifetime.suspended():
            self._unsettled_at = now

    def _survey(self, now: int) -> None:
        roster = self._engine.roster
        if self._ports and self._ports.done():
            if not self._ports.exception() and not self._ports.result().items() <= roster.ports.items():
                self._engine.add(ev.Ports(t=now, tasks=self._ports.result()))
            self._ports = None
        unseen = {task: address for task, address in roster.layout.cluster.items() if task not in roster.layout.workers}
        if unseen and not self._ports and not self._engine.model.repeats:
            self._ports = self._surveyor.submit(ports.port_states, unseen)
        unconnected = [process for process in self._lifetime.processes() if process.pid not in self._registry.probes]
        earlier, self._suspects = self._suspects, untraced.without_probes(unconnected, str(self._folder))
        for pid in self._suspects.keys() & earlier.keys():  # a fresh fork takes a moment to connect
            text = f"a process runs TensorFlow but is not traced: {self._suspects[pid]}. Only its stacks can be taken"
            if text not in roster.limitations:
                self._engine.add(ev.Limitation(t=now, text=text))
            if pid not in self._registry.living:
                self._registry.adopt(pid)

    def _review(self, now: int, final: bool = False, impatient: bool = False) -> None:
        self._registry.publish_open()
        try:
            news = self._verdicts.review(now, final, impatient)
        except Exception as error:  # recording matters more than any rule
            place = traceback.extract_tb(error.__traceback__)[-1]
            where = f"{wording.base_name(place.filename)}:{place.lineno}"
            self._alerts.say(f"diagnosis failed with {type(error).__name__} at {where}; recording goes on")
        else:
            if news:
                self._flush(now)

    def _flush(self, now: int, last: bool = False) -> None:
        self._engine.add(*(event for output in self._outputs for event in output.read(now, last)))
        self._registry.publish_open()
        self._engine.flush(ev.now(), heartbeat=SECOND, last=last)

    def _on_request(self, request: bytes) -> None:
        if request == control.WATCH:
            self._watched_at = ev.now()
        elif request in (control.STACKS, control.NATIVE_STACKS):
            self._verdicts.take_stacks(native=request == control.NATIVE_STACKS)
        elif request == control.STOP:
            self._stop("it was stopped from the UI", None)

    def _on_signal(self, number: int) -> None:
        now = ev.now()
        if number == signal.SIGINT and self._ignored_an_interrupt():
            self._stop("Ctrl-C was pressed twice", -signal.SIGINT, impatient=True)
            return
        self._registry.take_stacks()
        self._engine.add(ev.Ending(t=now, reason=f"it was sent {wording.signal_name(number)}", by_signal=True))
        if number == signal.SIGINT:
            self._interrupted_at = now
            if self._verdicts.blocked and not self._in_debugger():
                self._alerts.say("a blocked job may ignore Ctrl-C. Press it again to end the job.")

    def _in_debugger(self) -> bool:
        threads = (
            thread for samples in self._engine.model.stacks.values() for s in list(samples)[-1:] for thread in s.threads
        )
        return any(frame.file.endswith("/bdb.py") for thread in threads for frame in thread.frames)

    def _ignored_an_interrupt(self) -> bool:
        """A debugger, or a running job's own handler, may take Ctrl-C any number of times."""
        model, since = self._engine.model, self._interrupted_at
        if not since or self._lifetime.command_ended_at:
            return bool(since)
        if model.progress > since + SECOND or self._in_debugger():
            return False
        self._registry.publish_open()
        native = (row for row in model.open_rows() if model.roster.site(row[ev.SITE]).kind not in _RUNS_PYTHON)
        stopped = any(watched.vitals.stopped for watched in self._registry.living.values())
        exiting = any(MilestoneKind.EXITING in m.milestones and not m.exit for m in model.roster.members.values())
        return any(row[ev.BEGIN] < since for row in native) or stopped or exiting or self._verdicts.blocked

    def _stop(self, reason: str, code: int | None = KILLED_AFTER, impatient: bool = False) -> None:
        if not self._stopping:
            self._stopping = _Stop(reason, code, ev.now(), impatient)
            self._verdicts.end_everywhere(reason, code)
            self._registry.take_stacks()

    def _go_on_stopping(self, stop: _Stop, now: int) -> None:
        if self._registry.dumping and now - stop.asked < _EVIDENCE:
            return
        self._review(now, final=True, impatient=stop.impatient)
        grace = 0.5 if self._verdicts.blocked or stop.impatient else 5
        self._engine.add(ev.Ending(t=now, reason=stop.reason))
        self._flush(now)
        self._alerts.say(f"ending the job, because {stop.reason}")
        self._killing = True
        self._lifetime.end(stop.code, grace, self._alerts.say)

    def _finish(self) -> None:
        now, roster = ev.now(), self._engine.roster
        self._registry.read(now)
        self._registry.close()
        if not roster.limitations and not any(member.process.traced for member in roster.members.values()):
            self._engine.add(ev.Limitation(t=now, text=_NOTHING_TRACED))
        self._engine.add(ev.Finished(t=now, code=self._lifetime.code))
        self._flush(now)
        self._verdicts.hand_over()
        self._review(ev.now(), final=True)
        self._flush(now, last=True)
        if any(map(ev.stands, roster.findings())):
            self._alerts.say(f"to see the evidence: tracetui replay {shlex.quote(self._settings.record)}")
        self._verdicts.close()
        self._alerts.close()
