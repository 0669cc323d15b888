"""Take a process's stacks with py-spy or, where that is denied, from inside it."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable, Container, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from importlib import metadata
from os.path import basename
from types import MappingProxyType
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from tracetui.collector.processes.monitor import ProcessMonitor
from tracetui.collector.processes.own_dump import own_dump
from tracetui.collector.processes.pausing import run_pausing
from tracetui.collector.processes.probe_connection import ProbeConnection
from tracetui.collector.processes.thread_states import Measurement
from tracetui.collector.source_code import Sources
from tracetui.diagnosis.threads import works_for_tensorflow
from tracetui.errors import log, tolerating
from tracetui.events import types as ev
from tracetui_probes.frames import own_packages, package_of
from tracetui_probes.own_threads import run_own_thread

PATIENCE_S = 2.0
QUICKLY_S = 0.3
"""For native frames, while a new finding waits for them."""
NATIVE_MEMORY = 2 << 30
"""py-spy takes half of this for TensorFlow's symbols, under the job's own limit."""
MOST_FRAMES = 200
_MOST_NATIVE_THREADS = 16
_NATIVE = "py-spy --native"
_VERSION_PATIENCE_S = 0.5
_THREAD = re.compile(r"^(?:Current t|T)hread 0x([0-9a-f]+).*\n((?:  .*\n)*)", re.M)
_MORE_THREADS = "\n...\n"
"""faulthandler stops after 100."""
_FRAME = re.compile(r'  File "(.*)", line (\d+) in (.*)')

Place = tuple[str, int, str]
FrameMaker = Callable[[str, int, str], ev.Frame]
_NOTHING: Mapping[int, Any] = MappingProxyType({})


class _SpyFrame(msgspec.Struct):
    name: str
    filename: str
    line: int


class _SpyThread(msgspec.Struct):
    thread_id: int
    frames: list[_SpyFrame]
    thread_name: str | None = None
    os_thread_id: int | None = None
    active: bool = False
    owns_gil: bool = True


def _begins_own_thread(place: Place) -> bool:
    path, _, function = place
    return function == run_own_thread.__name__ and path.endswith("/tracetui_probes/own_threads.py")


class StackDump(NamedTuple):
    """One process's threads, each with its id, name and frames, or why there are none."""

    threads: list[tuple[int, str, list[Place]]]
    method: str
    problem: str = ""
    denied: bool = False
    """py-spy had no right to read the process."""
    failed: bool = False
    """It could not make sense of the process, or could not run."""
    timed_out: bool = False
    without_gil: Container[int] = ()
    """The threads that were running native code."""
    kernel_ids: Mapping[int, int] = _NOTHING
    """By Python's id, where py-spy knows them."""
    measured: Mapping[int, ev.Thread] = _NOTHING
    """By the kernel's id."""

    def event(self, t: int, process: int, sources: Sources, frame: FrameMaker | None = None) -> ev.Stacks:
        main = next((places for _, name, places in self.threads if name == "MainThread"), [])
        own = sources.own_packages | own_packages(path for path, _, _ in reversed(main))

        def resolved(path: str, line: int, function: str) -> ev.Frame:
            if self.method == _NATIVE and not path.endswith((".py", ">")) and (not line or "." in basename(path)):
                return ev.Frame(path, 0, function, user=False)
            function = function.rpartition(".")[2]  # py-spy qualifies names, and probes do not
            if package_of(path) not in own:
                return ev.Frame(path, line, function, user=False)
            return (frame or sources.frame)(path, line, function)

        threads, others = [], dict(self.measured)
        for identity, name, places in self.threads:
            measured = others.pop(self.kernel_ids.get(identity, 0), None) or ev.Thread(identity, name, ())
            if not any(map(_begins_own_thread, places)):
                frames = tuple(resolved(*place) for place in places[:MOST_FRAMES])
                frames = frames if self.method == _NATIVE else measured.frames + frames
                native = identity in self.without_gil
                threads.append(replace(measured, id=identity, name=name, frames=frames, native=native))
        if threads:
            working = sorted(filter(works_for_tensorflow, others.values()), key=lambda thread: not thread.waits_on)
            threads += working[:_MOST_NATIVE_THREADS]
        return ev.Stacks(t=t, process=process, threads=threads, method=self.method, problem=self.problem)


def _version(program: str) -> list[int]:
    with tolerating(OSError, subprocess.SubprocessError):
        said = subprocess.run([program, "--version"], capture_output=True, timeout=_VERSION_PATIENCE_S).stdout
        return list(map(int, re.findall(rb"\d+", said)[:3]))
    return []


@cache
def py_spy_programs() -> tuple[str | None, str | None, bool]:
    """Ours, another on the PATH, and whether that one is older."""
    ours, other = None, shutil.which("py-spy")
    with suppress(metadata.PackageNotFoundError):
        files = [str(file.locate()) for file in metadata.files("py-spy") or () if file.name == "py-spy"]
        ours = next(filter(None, map(shutil.which, files)), None)
    if ours and other and os.path.samefile(ours, other):
        return ours, None, False
    return ours, other, bool(ours and other and [] < _version(other) < _version(ours))


def with_py_spy(pid: int, native: bool = False) -> StackDump:
    """The user may have given the PATH's the right to trace, but an older one cannot read every Python."""
    ours, other, is_older = py_spy_programs()
    first, second = (other, ours) if other and not is_older else (ours, other)
    if first is None:
        return StackDump([], "py-spy", "py-spy is not installed. To get it, reinstall tracetui.")
    dump = _run_py_spy(first, pid, native)
    second_may_do_better = dump.denied if is_older else dump.failed
    if second and second_may_do_better and (again := _run_py_spy(second, pid, native)).threads:
        return again
    return dump


def _denied(pid: int) -> str:
    command = shlex.join(["sudo", sys.executable, "-m", "tracetui", "dump", str(pid)])
    return (
        f"py-spy was denied. Try `{command}`, lower kernel.yama.ptrace_scope, "
        "or in a container add the SYS_PTRACE capability."
    )


def _run_py_spy(program: str, pid: int, native: bool) -> StackDump:
    method = _NATIVE if native else "py-spy"
    command = [program, "dump", "--json", "--pid", str(pid), "--native" if native else "--nonblocking"]
    problem = ""
    for _ in range(1 if native else 3):  # reading a running process can catch it mid-change
        try:
            if native:
                done = run_pausing(command, pid)
            else:
                done = subprocess.run(command, capture_output=True, timeout=PATIENCE_S)
            threads = msgspec.json.decode(done.stdout, type=list[_SpyThread])
        except subprocess.TimeoutExpired as error:
            return StackDump([], method, f"py-spy gave no answer in {error.timeout:.0f} s.", timed_out=True)
        except OSError as error:
            return StackDump([], method, f"py-spy cannot run: {error.strerror}.", failed=True)
        except msgspec.DecodeError:
            text = (done.stderr + done.stdout).decode(errors="replace")
            log.debug("py-spy failed on pid %d: %s", pid, text)
            if re.search(r"Permission denied|not permitted", text, re.I):
                return StackDump([], method, _denied(pid), denied=True)
            problem = f"py-spy failed: {text.strip().partition(chr(10))[0].removeprefix('Error: ')[:200]}"
        else:
            without_gil = {thread.thread_id for thread in threads if thread.active and not thread.owns_gil}
            kernel_ids = {thread.thread_id: thread.os_thread_id for thread in threads if thread.os_thread_id}
            spied = [_spied(thread, pid) for thread in threads]
            return StackDump(spied, method, without_gil=without_gil, kernel_ids=kernel_ids)
    return StackDump([], method, problem, failed=True)


def _spied(thread: _SpyThread, pid: int) -> tuple[int, str, list[Place]]:
    name = "MainThread" if thread.os_thread_id == pid else thread.thread_name or ""
    return thread.thread_id, name, [(frame.filename, frame.line, frame.name) for frame in thread.frames]


def parse_dump(text: str) -> list[tuple[int, str, list[Place]]]:
    """faulthandler's, which lists the main thread last."""

    def unescaped(name: str) -> str:
        text = re.sub(r"\\(x[0-9a-f]{2}|u[0-9a-f]{4}|U000[0-9a-f]{5})", lambda m: chr(int(m[1][1:], 16)), name)
        return text.encode(errors="replace").decode()  # as the probes write a name that is not UTF-8

    threads = {
        int(identity, 16): [(unescaped(path), int(line), unescaped(name)) for path, line, name in _FRAME.findall(body)]
        for identity, body in _THREAD.findall(text)
    }
    main = 0 if text.endswith(_MORE_THREADS) else len(threads)
    return [(i, "MainThread" if n == main else "", places) for n, (i, places) in enumerate(threads.items(), 1)]


def _python_stacks(pid: int, probe: ProbeConnection | None) -> StackDump:
    dump = with_py_spy(pid)
    if dump.threads or probe is None or not probe.standby_thread:
        return dump
    with tolerating(OSError), probe.open_stacks() as dumps:
        if threads := parse_dump(own_dump(probe, dumps.fileno())):
            return StackDump(threads, "in-process", f"These stacks come from inside the process: {dump.problem}")
    return dump


def take(pid: int, probe: ProbeConnection | None, native: bool, patience_s: float = PATIENCE_S) -> StackDump:
    """Threads that sleep always get their native frames. `native` pauses the process, for those that run."""
    measurement = Measurement(pid)
    dump = _python_stacks(pid, probe)
    main = {identity: pid for identity, name, _ in dump.threads if name == "MainThread"}
    dump = dump._replace(kernel_ids={**main, **dump.kernel_ids}, measured=measurement.end(patience_s))
    if not native:
        return dump
    paused = with_py_spy(pid, native=True)
    if paused.problem:
        return dump._replace(problem=f"No native stacks of running threads: {paused.problem}") if dump.threads else dump
    return paused._replace(without_gil=dump.without_gil, measured=dump.measured)


class _Pending(NamedTuple):
    t: int
    frame: FrameMaker | None
    pauses: bool
    dump: Future[StackDump]


class StackTaker:
    """Takes stacks on other threads, one dump at a time for each process."""

    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self.pending: dict[ProcessMonitor, _Pending] = {}
        self._pool = ThreadPoolExecutor(4)

    def start(
        self, t: int, monitor: ProcessMonitor, probe: ProbeConnection | None, native: bool, patience_s: float
    ) -> None:
        if monitor not in self.pending:
            answering = None if monitor.vitals.stopped else probe
            dump = self._pool.submit(take, monitor.pid, answering, native, patience_s)
            self.pending[monitor] = _Pending(t, probe.ids.frame if probe else None, native, dump)
            monitor.was_paused |= native

    def is_pausing(self, monitor: ProcessMonitor) -> bool:
        return monitor in self.pending and self.pending[monitor].pauses

    def finished(self, living: Container[ProcessMonitor]) -> Iterator[ev.Stacks]:
        """Failing to read a process that has ended is no news."""
        for monitor, (t, frame, _, future) in list(self.pending.items()):
            if future.done():
                del self.pending[monitor]
                if future.result().threads or monitor in living:
                    yield future.result().event(t, monitor.id, self._sources, frame)
