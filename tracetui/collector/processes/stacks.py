"""Take a process's stacks with py-spy or, where that is denied, from inside it."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sysconfig
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import msgspec

from tracetui.collector.processes import procfs
from tracetui.collector.processes.probe_connection import ProbeConnection
from tracetui.events import types as ev
from tracetui_probes.protocol import WANT_STACKS

PATIENCE_S = 2.0
NATIVE_PATIENCE_S = 4.0
"""Native stacks pause the process. Heartbeats are 5 s apart, and peers give up after 10 s."""
MOST_FRAMES = 200
ENABLE_PTRACE = (
    "To allow it, add the SYS_PTRACE capability (docker run --cap-add SYS_PTRACE), or lower kernel.yama.ptrace_scope."
)
_ANSWER_S = 0.3
_THREAD = re.compile(r"^(?:Current t|T)hread 0x([0-9a-f]+).*\n((?:  .*\n)*)", re.M)
_FRAME = re.compile(r'  File "(.*)", line (\d+) in (.*)')

Place = tuple[str, int, str]


class _SpyFrame(msgspec.Struct):
    name: str
    filename: str
    line: int
    module: str | None = None


class _SpyThread(msgspec.Struct):
    thread_id: int
    frames: list[_SpyFrame]
    thread_name: str | None = None
    os_thread_id: int | None = None


class Sample(NamedTuple):
    threads: list[tuple[int, str, list[Place]]]
    method: str
    problem: str = ""

    def event(self, t: int, process: int, frame: Callable[[str, int, str], ev.Frame]) -> ev.Stacks:
        def resolved(path: str, line: int, function: str) -> ev.Frame:
            native = self.method == "py-spy --native" and not path.endswith((".py", ">"))
            if native:
                return ev.Frame(path, line, function, user=False)
            return frame(path, line, function.rpartition(".")[2])  # py-spy qualifies names, and probes do not

        threads = [
            ev.Thread(identity, name, tuple(resolved(*place) for place in places[:MOST_FRAMES]))
            for identity, name, places in self.threads
            if not any(function.endswith("_stand_by") and "tracetui_probes" in path for path, _, function in places)
        ]
        return ev.Stacks(t=t, process=process, threads=threads, method=self.method, problem=self.problem)


def py_spy_path() -> str | None:
    """The PATH's, if the user has one: it may have been given the right to trace."""
    return shutil.which("py-spy", path=os.pathsep.join([*os.get_exec_path(), sysconfig.get_path("scripts")]))


def with_py_spy(pid: int, native: bool = False) -> Sample:
    program, method = py_spy_path(), "py-spy --native" if native else "py-spy"
    if program is None:
        return Sample([], method, "py-spy is not installed. To get it, reinstall tracetui.")
    command = [program, "dump", "--json", "--pid", str(pid), "--native" if native else "--nonblocking"]
    problem = ""
    for _ in range(1 if native else 3):  # reading a running process can catch it mid-change
        try:
            done = subprocess.run(command, capture_output=True, timeout=NATIVE_PATIENCE_S if native else PATIENCE_S)
            threads = msgspec.json.decode(done.stdout, type=list[_SpyThread])
        except subprocess.TimeoutExpired as error:
            return Sample([], method, f"py-spy gave no answer in {error.timeout:.0f} s.")
        except OSError as error:
            return Sample([], method, f"py-spy cannot run: {error.strerror}.")
        except msgspec.DecodeError:
            text = (done.stderr + done.stdout).decode(errors="replace")
            if re.search(r"Permission denied|not permitted", text, re.I):
                return Sample([], method, f"py-spy was denied. {ENABLE_PTRACE}")
            problem = f"py-spy failed: {text.strip().partition(chr(10))[0].removeprefix('Error: ')[:200]}"
        else:
            return Sample([_spied(thread, pid) for thread in threads], method)
    return Sample([], method, problem)


def _spied(thread: _SpyThread, pid: int) -> tuple[int, str, list[Place]]:
    name = "MainThread" if thread.os_thread_id == pid else thread.thread_name or ""
    return thread.thread_id, name, [(frame.filename, frame.line, frame.name) for frame in thread.frames]


def parse_dump(text: str) -> list[tuple[int, str, list[Place]]]:
    """faulthandler's, which lists the main thread last."""

    def unescaped(name: str) -> str:
        return re.sub(r"\\(x[0-9a-f]{2}|u[0-9a-f]{4}|U000[0-9a-f]{5})", lambda m: chr(int(m[1][1:], 16)), name)

    threads = {
        int(identity, 16): [(unescaped(path), int(line), unescaped(name)) for path, line, name in _FRAME.findall(body)]
        for identity, body in _THREAD.findall(text)
    }
    return [(i, "MainThread" if n == len(threads) else "", places) for n, (i, places) in enumerate(threads.items(), 1)]


def _from_inside(probe: ProbeConnection, dumps: int) -> str:
    """The probe's thread is asked first. If the GIL is held, a signal to that thread does it without."""
    offset = size = os.fstat(dumps).st_size
    for by_signal in (False, True):
        if by_signal:
            procfs.signal_thread(probe.pid, probe.hello.standby_thread, probe.hello.stack_signal)
        else:
            probe.ask(WANT_STACKS)
        deadline = time.monotonic() + _ANSWER_S
        while time.monotonic() < deadline or size > offset:
            time.sleep(0.03)
            before, size = size, os.fstat(dumps).st_size
            if offset < before == size:
                return os.pread(dumps, size - offset, offset).decode(errors="replace")
    return ""


def take(pid: int, probe: ProbeConnection | None, native: bool) -> Sample:
    sample = with_py_spy(pid, native)
    if native and sample.problem:
        sample = with_py_spy(pid)._replace(problem=f"No native stacks: {sample.problem}")
    if sample.threads or probe is None:
        return sample
    with suppress(OSError), open(os.dup(probe.stacks), "rb") as dumps:
        if threads := parse_dump(_from_inside(probe, dumps.fileno())):
            return Sample(threads, "in-process", f"These stacks come from inside the process: {sample.problem}")
    return sample
