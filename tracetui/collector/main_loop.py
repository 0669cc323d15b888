"""The collector's main loop."""

import selectors
import shlex
import socket
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from tracetui.analysis.engine import Engine, Review
from tracetui.analysis.pacing import Pacing
from tracetui.collector.gpus import GpuMonitor
from tracetui.collector.hub_link import HubLink
from tracetui.collector.job_description import describe_job
from tracetui.collector.lifetime import Lifetime
from tracetui.collector.nccl_logs import NcclLogs
from tracetui.collector.output import OutputFile
from tracetui.collector.processes import ports, untraced
from tracetui.collector.processes.cgroup import MemoryMonitor
from tracetui.collector.processes.registry import ProcessRegistry
from tracetui.collector.processes.sampling import SamplingSchedule
from tracetui.collector.processes.usage import UsageMonitor
from tracetui.collector.profiling import Profiling
from tracetui.collector.stopping import Stopper
from tracetui.collector.verdict_source import VerdictSource
from tracetui.errors import tolerating
from tracetui.events import types as ev
from tracetui.events.kinds import PortState
from tracetui.events.types import SECOND
from tracetui.job import control
from tracetui.job.settings import Settings
from tracetui.job.streams import CallerStderr
from tracetui.views.alerts import Alerts
from tracetui.views.json_report import job_facts
from tracetui.views.metrics.readings import JobState, job_state
from tracetui.views.metrics.schedule import Metrics
from tracetui.views.report_types import JobFacts

TICK_S, CALM_TICK_S, WATCHED_TICK_S, HURRIED_TICK_S = 0.1, 0.5, 0.05, 0.02
_RAREST_SURVEY = 30 * SECOND
_VITALS = 490_000
_USAGE = 190_000
_NOTHING_TRACED = (
    "nothing was traced: no process of this job imported TensorFlow with the probes loaded "
    "(python -I, -E and -S keep them out)"
)


class Collector:
    """The process that watches one command on one host."""

    def __init__(self, settings: Settings, folder: Path, listener: socket.socket, channel: socket.socket) -> None:
        self._settings = settings
        self._folder = folder
        self._lifetime: Lifetime
        stderr = CallerStderr(settings.stderr, lambda: self._lifetime.pids(), settings.installed)
        self._alerts = Alerts(settings.on_finding, settings.cwd, not settings.logs, stderr, self._job_facts)
        self._engine = Engine(Path(settings.record), settings.size_limit, 0, self._complain, live=True)
        self._selector = selectors.DefaultSelector()
        self._registry = ProcessRegistry(
            listener, self._selector, self._engine, settings.cwd, self._on_request, settings.stderr
        )
        self._lifetime = Lifetime(settings, channel, self._registry)
        self._hub = HubLink(settings, self._engine, self._alerts, self._registry, self._lifetime)
        self._verdicts = VerdictSource(self._engine, self._hub, self._alerts, self._registry.take_stacks)
        self._stopper = Stopper(self._engine, self._registry, self._lifetime, self._verdicts, self._alerts)
        self._selector.register(channel, selectors.EVENT_READ, self._hear_supervisor)
        self._outputs = [OutputFile(worker, path) for worker, path in settings.logs.items()]
        self._gpus = GpuMonitor(self._registry.host)
        self._memory = MemoryMonitor(settings.root, self._registry.host)
        self._usage = UsageMonitor(self._memory)
        self._sampling = SamplingSchedule(self._engine.model)
        self._nccl_logs = NcclLogs(folder)
        self._metrics = Metrics(settings.metrics, self._job_states, self._alerts.say)
        self._profiling = Profiling(self._engine, self._registry, self._hub, folder)
        self._pacing = Pacing(self._engine)
        self._surveyor = ThreadPoolExecutor(1)
        self._ports: Future[dict[str, PortState]] | None = None
        self._suspects: dict[int, str] = {}
        self._began = ev.now()
        self._ran_at: dict[Callable[[int], object], int] = {}
        self._unsettled_at = 0
        self._engine.add(describe_job(settings, self._registry.host, self._began))

    def run(self) -> None:
        behind, now = True, ev.now()
        while not self._lifetime.is_over(now):
            for key, _ in self._selector.select(0 if behind else self._pause(now)):
                if self._selector.get_map().get(key.fd) is key:  # an earlier one may have closed it
                    key.data()
            before, now = now, ev.now()
            if abs(now - before) > 2 * SECOND:  # we were stopped, or the clock was set
                self._unsettled_at, self._ran_at = now, {}
            behind = self._registry.read(now)
            self._every(_VITALS, self._check_processes, now)
            self._every(_USAGE, self._read_usage, now)
            self._pacing.update(now)
            self._every(self._survey_period(now), self._survey, now)
            self._tick(ev.now(), settled=not behind and not 0 <= now - self._unsettled_at < 2 * SECOND)
        self._finish()

    def _every(self, period: int, task: Callable[[int], object], now: int) -> None:
        if now - self._ran_at.get(task, 0) >= period:
            self._ran_at[task] = now
            task(now)

    def _pause(self, now: int) -> float:
        if self._registry.dumping or self._lifetime.command_ended_at > now - SECOND or self._hub.exchanging:
            return HURRIED_TICK_S
        if self._engine.is_watched(now):
            return WATCHED_TICK_S
        if self._pacing.is_calm:  # a hub takes a host that is a second behind to be late
            return CALM_TICK_S / 2 if self._hub.client else CALM_TICK_S
        return TICK_S

    def _survey_period(self, now: int) -> int:
        by_age = min(max(2 * SECOND, (now - self._began) // 10), _RAREST_SURVEY)
        return _RAREST_SURVEY if self._pacing.is_calm else by_age

    def _job_facts(self) -> JobFacts:
        return job_facts(self._engine.roster, [self._engine.path])

    def _job_states(self) -> list[JobState | None]:
        return [job_state(self._engine, self._verdicts.blocked_for, running=not self._engine.roster.finished)]

    def _complain(self, problem: str) -> None:
        self._alerts.say(problem if self._engine.roster.finished else f"{problem}. The job goes on.")

    def _hear_supervisor(self) -> None:
        if not self._lifetime.listen(self._stopper.on_signal):
            self._selector.unregister(self._lifetime.channel)

    def _check_processes(self, now: int) -> None:
        self._registry.check_all()
        self._engine.add(*self._gpus.samples(self._engine.roster, now))
        self._engine.add(*self._memory.changes(now))
        self._lifetime.wake_supervisor()
        self._stopper.foresee_signals(now)
        self._engine.add(*self._nccl_logs.read(self._engine.roster, now))
        if self._lifetime.suspended():
            self._unsettled_at = now

    def _read_usage(self, now: int) -> None:
        spare_heaps = {pid: probe.spare_heap for pid, probe in self._registry.probes.items()}
        self._engine.add(*self._usage.readings(self._engine.roster, now, spare_heaps))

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

    def _tick(self, now: int, settled: bool) -> None:
        pace = self._engine if self._hub.client else self._pacing  # a hub's word is cheap to take, and may be urgent
        reviewing, flushing = settled and pace.is_review_due(now), self._engine.is_flush_due(now)
        if flushing:
            self._read_output(now)
        if reviewing or flushing:
            self._registry.publish_open()
            self._verdicts.tick(now, Review.WHEN_DUE if reviewing else Review.SKIP)
        if reviewing:
            with tolerating(Exception):  # a note then goes without its line
                self._sampling.ask(self._registry.probes, now)
            self._stopper.check_blocked(self._settings.kill_after)
        with tolerating(Exception):  # verdicts matter more
            self._profiling.tick(now, self._verdicts.blocked)
        self._hub.exchange(now)
        self._stopper.advance(now)
        self._metrics.tick(now)

    def _read_output(self, now: int, last: bool = False) -> None:
        self._engine.add(*(event for output in self._outputs for event in output.read(now, last)))

    def _on_request(self, request: bytes) -> None:
        if request == control.WATCH:
            self._engine.watched_at = ev.now()
        elif request in (control.STACKS, control.NATIVE_STACKS):
            self._hub.take_stacks(native=request == control.NATIVE_STACKS)
        elif steps := control.steps_to_profile(request):
            self._profiling.request(steps)
        elif request == control.STOP:
            self._stopper.stop("it was stopped from the UI", None)

    def _finish(self) -> None:
        now, roster = ev.now(), self._engine.roster
        self._registry.read(now)
        self._registry.close()
        with tolerating(Exception):
            self._profiling.close()
        if not roster.limitations and not roster.is_traced:
            self._engine.add(ev.Limitation(t=now, text=_NOTHING_TRACED))
        self._engine.add(*self._nccl_logs.read(roster, now))
        self._read_output(now, last=True)
        self._registry.publish_open()
        self._engine.flush(ev.now())
        self._engine.add(ev.Finished(t=ev.now(), code=self._lifetime.code))
        self._engine.flush(ev.now())
        self._hub.hand_over()
        self._verdicts.tick(ev.now(), Review.FINAL)
        self._engine.flush(ev.now(), last=True)
        if any(map(ev.stands, roster.findings())):
            self._alerts.say(f"to see the evidence: tracetui replay {shlex.quote(self._settings.record)}")
        self._hub.close()
        self._metrics.close()
        self._alerts.close()
