"""Watch the processes of a job that was started without tracetui, for a few seconds."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
from msgspec.structs import replace

from tracetui.collector.processes import procfs, stacks
from tracetui.collector.processes.monitor import ProcessMonitor
from tracetui.collector.processes.registry import task_of
from tracetui.collector.source_code import Sources
from tracetui.diagnosis.snapshot import Snapshot
from tracetui.diagnosis.untraced import is_moving
from tracetui.errors import UserError
from tracetui.events import types as ev
from tracetui.model.live import Model
from tracetui.model.member import Member

_TRIES = 3
_READING_S = 0.5
_FIRST_LOOK_S = 1.5
"""A job whose workers have all moved by then is not watched for longer."""


def _has_runtime(pid: int) -> bool:
    """A launcher that imports TensorFlow has none of its threads, and nor has a forked loader."""
    states = filter(None, (procfs.thread_stat(pid, thread) for thread in procfs.threads(pid)))
    return any(state.name.startswith("tf_") for state in states)


def _task(process: psutil.Process) -> str:
    with suppress(psutil.Error):
        return task_of(process.environ().get("TF_CONFIG", ""))
    return ""


def _workers(processes: list[psutil.Process]) -> dict[int, str]:
    """By pid, with their names. A worker's child is no worker, although it inherits its TF_CONFIG."""
    tasks = {process.pid: _task(process) for process in processes}
    running = {process.pid for process in processes if _has_runtime(process.pid)}
    if any(tasks.values()):  # a task that has yet to start TensorFlow is a worker too
        started = {tasks[pid] for pid in running}
        tasks = {pid: task for pid, task in tasks.items() if task and (pid in running or task not in started)}
    elif running:
        tasks = dict.fromkeys(sorted(running), "")
    for process in processes:
        with suppress(psutil.Error):
            if (task := tasks.get(process.pid)) and any(tasks.get(above.pid) == task for above in process.parents()):
                del tasks[process.pid]
    names = list(tasks.values())
    return {pid: task if task and names.count(task) == 1 else _by_pid(task, pid) for pid, task in tasks.items()}


def _by_pid(task: str, pid: int) -> str:
    return f"{task} (pid {pid})" if task else f"pid {pid}"


class Watch:
    """What was seen, in the model that a traced run has. A process's id there is its pid."""

    def __init__(self, processes: list[psutil.Process]) -> None:
        self.model = Model()
        self.began = self.ended = ev.now()
        self.denied = False
        self._sources = Sources(self.model.apply, ".")
        self._workers = _workers(processes)
        self._monitors = [ProcessMonitor(process.pid, os.uname().nodename) for process in processes]
        for process in processes:
            name = self._workers.get(process.pid) or _by_pid(_task(process), process.pid)
            own = ev.Process(t=self.began, process=process.pid, host=os.uname().nodename, pid=process.pid, task=name)
            self.model.apply(own)

    @property
    def members(self) -> list[Member]:
        return list(self.model.roster.members.values())

    @property
    def workers(self) -> list[Member]:
        return [member for member in self.members if member.id in self._workers]

    def snapshot(self) -> Snapshot:
        return Snapshot(self.model, self.ended, 0, self.members)

    def run(self, seconds: float) -> None:
        """The model then has each process's first and last stacks."""
        first = self.sample()
        self.began = ev.now()
        if not any(sample.threads for sample in first):
            self._show(first)
            return
        for until in sorted({min(_FIRST_LOOK_S, seconds), seconds}):
            self._measure(self.began + round(until * ev.SECOND))
            self.ended = ev.now()
            self._show(first, self.sample())
            if all(is_moving(self.snapshot(), member) for member in self.workers):
                return

    def sample(self, native: bool = False) -> list[ev.Stacks]:
        """With `native`, one process at a time, since py-spy then takes much memory."""
        pids = [monitor.pid for monitor in self._monitors]
        with ThreadPoolExecutor(1 if native else 4) as pool:
            dumps = list(pool.map(lambda pid: self._take(pid, native), pids))
        self.denied |= any(dump.denied for dump in dumps)
        return [dump.event(ev.now(), pid, self._sources) for pid, dump in zip(pids, dumps)]

    def _take(self, pid: int, native: bool) -> stacks.StackDump:
        """A worker that was read only once would seem to have moved."""
        for _ in range(_TRIES):
            dump = stacks.take(pid, None, native)
            if native or not (dump.timed_out and pid in self._workers):
                return dump
        raise UserError(f"cannot tell: pid {pid} could not be read in {_TRIES} tries. {dump.problem}")

    def _show(self, *rounds: list[ev.Stacks]) -> None:
        self.model.stacks.clear()
        for samples in rounds:
            for sample in samples:
                self.model.apply(replace(sample, t=self.ended))

    def _measure(self, until: int) -> None:
        while True:
            for monitor in self._monitors:
                if (stat := monitor.living()) and (vitals := monitor.measure(stat, ev.now(), progressing=False)):
                    self.model.apply(replace(vitals, process=monitor.pid))
            if ev.now() >= until:
                return
            time.sleep(min(_READING_S, max(until - ev.now(), 0) / ev.SECOND))
