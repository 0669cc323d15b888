"""`tracetui dump`: the stacks of a job that was started without tracetui."""

from __future__ import annotations

import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
from rich.console import Console
from rich.text import Text

from tracetui.collector.processes import procfs, stacks
from tracetui.collector.processes.registry import task_of
from tracetui.collector.processes.untraced import is_python
from tracetui.collector.source_code import Sources
from tracetui.diagnosis import wording
from tracetui.diagnosis.occupation import occupation_of, symptoms_of
from tracetui.diagnosis.sentences import occupations
from tracetui.diagnosis.snapshot import Snapshot
from tracetui.errors import UserError
from tracetui.events import types as ev
from tracetui.job.kill import descendants
from tracetui.model.live import Model
from tracetui.views.stack_tree import stack_tree

_BETWEEN_SAMPLES_S = 0.3


def _pythons(pids: list[int]) -> list[psutil.Process]:
    """A launcher stands for the processes below it."""
    found: set[psutil.Process] = set()
    for pid in pids:
        try:
            process = psutil.Process(pid)
        except (psutil.Error, ValueError, OverflowError) as error:
            raise UserError(f"there is no process {pid}") from error
        below = {child for child in descendants(pid, {os.getpid()}) if procfs.has_loaded_tensorflow(child.pid)}
        alone = not below or procfs.has_loaded_tensorflow(pid)
        found |= below | ({process} if alone else set())
    return sorted(found, key=lambda process: process.pid)


def _name(process: psutil.Process) -> str:
    with suppress(psutil.Error):
        if task := task_of(process.environ().get("TF_CONFIG", "")):
            return f"{task} (pid {process.pid})"
    return f"pid {process.pid}"


def _sample_twice(processes: list[psutil.Process], native: bool) -> tuple[Model, bool]:
    """The samples, and whether py-spy was denied."""
    denied = False
    model, pids = Model(), [process.pid for process in processes]
    sources, began, before = Sources(model.apply, "."), ev.now(), [procfs.stat(pid) for pid in pids]
    for process in processes:
        model.apply(
            ev.Process(t=began, process=process.pid, host=os.uname().nodename, pid=process.pid, task=_name(process))
        )
    with ThreadPoolExecutor(4) as pool:
        for last in (False, True):
            if last:
                time.sleep(_BETWEEN_SAMPLES_S)
            for pid, sample in zip(
                pids, pool.map(stacks.take, pids, [None] * len(pids), [native and last] * len(pids))
            ):
                model.apply(sample.event(ev.now(), pid, sources.frame))
                denied |= sample.denied
    for pid, earlier in zip(pids, before):
        if earlier and (later := procfs.stat(pid)):
            busy = procfs.is_busy(later.cpu_seconds - earlier.cpu_seconds, ev.now() - began)
            model.apply(ev.Vitals(t=ev.now(), process=pid, stopped=later.stopped, busy=busy))
    return model, denied


def dump(pids: list[int], native: bool) -> None:
    processes = _pythons(pids)
    model, denied = _sample_twice(processes, native)
    members = list(model.roster.members.values())
    samples = [(member.process.task, model.stacks[member.id][-1]) for member in members]
    if not any(sample.threads for _, sample in samples):
        raise UserError(
            samples[0][1].problem if denied or is_python(processes[0]) else f"{samples[0][0]} is not Python"
        )
    job, console = Snapshot(model, ev.now(), 0, members), Console()
    console.print(stack_tree(samples))
    console.print()
    for member in members:
        if model.stacks[member.id][-1].threads:
            lines = [occupations.advice(member.worker, occupation_of(job, member))]
            lines += [f"  {line}" for line in occupations.evidence(symptoms_of(job, member), quote=str)]
            console.print(Text(wording.printable("\n".join(lines))))
