"""Learn how a process is, and how it ended, although it is not our child. Only what psutil cannot give."""

import ctypes
import fcntl
import mmap
import os
import re
import struct
from contextlib import suppress
from operator import sub
from pathlib import Path
from stat import S_IWUSR
from typing import NamedTuple

_PIDFD_OPEN = 434
_PIDFD_GET_INFO = 0xC040FF0B
_PIDFD_INFO_EXIT = 8
_PF_EXITING = 4
_BUSY_SHARE = 0.1
_TICKS = os.sysconf("SC_CLK_TCK")
_libc = ctypes.CDLL(None)


class Stat(NamedTuple):
    """A process's /proc/PID/stat. psutil leaves out its exit code, and that it has begun to exit."""

    born: int
    stopped: bool
    runnable: bool
    cpu_seconds: float
    reaped_cpu_seconds: float
    memory: int
    exiting: bool
    exit_code: int | None
    """Set from when it starts to exit until it is reaped, except under gVisor."""


class Scheduling(NamedTuple):
    """One thread's /proc/PID/task/ID/schedstat."""

    cpu_seconds: float = 0
    delay_seconds: float = 0
    """Spent waiting for a CPU."""
    runs: int = 0


class OpenFile(NamedTuple):
    """What a descriptor leads to."""

    target: str
    """A path, or such as `pipe:[inode]`."""
    writable: bool


class ThreadStat(NamedTuple):
    """One thread's /proc/PID/task/ID/stat."""

    name: str
    state: str
    cpu_seconds: float


def stat(pid: int) -> Stat | None:
    try:
        with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
            fields = file.read(4096).rpartition(b") ")[2].split()
        has_code = bool(int(fields[6]) & _PF_EXITING)
        return Stat(
            born=int(fields[19]),
            stopped=fields[0] in (b"T", b"t"),
            runnable=fields[0] == b"R",
            cpu_seconds=(int(fields[11]) + int(fields[12])) / _TICKS,
            reaped_cpu_seconds=(int(fields[13]) + int(fields[14])) / _TICKS,
            memory=int(fields[21]) * mmap.PAGESIZE,
            exiting=has_code or fields[0] in (b"Z", b"X"),
            exit_code=os.waitstatus_to_exitcode(int(fields[49])) if has_code else None,
        )
    except OSError, IndexError, ValueError:
        return None


def threads(pid: int) -> list[int]:
    try:
        return list(map(int, os.listdir(f"/proc/{pid}/task")))
    except OSError:
        return []


def of_thread(pid: int, thread: int, name: str) -> list[bytes]:
    """The words in one of its files, or none if that cannot be read."""
    try:
        with open(f"/proc/{pid}/task/{thread}/{name}", "rb", buffering=0) as file:
            return file.readall().split()
    except OSError:
        return []


def _children(pid: int) -> list[int]:
    """psutil would read every process."""
    return [int(child) for thread in threads(pid) for child in of_thread(pid, thread, "children")]


def family(pid: int) -> list[int]:
    """The process, and all below it."""
    return [pid, *(process for child in _children(pid) for process in family(child))]


def children_cpu_seconds(pid: int) -> dict[int, float]:
    """By child, with all that it has started, the ended ones included."""
    stats = {child: filter(None, map(stat, family(child))) for child in _children(pid)}
    return {child: sum(one.cpu_seconds + one.reaped_cpu_seconds for one in own) for child, own in stats.items()}


def wants_a_cpu(pid: int) -> bool:
    """It or a process below it is running, or waits to."""
    return any(one.runnable for one in filter(None, map(stat, family(pid))))


def scheduling(pid: int) -> dict[int, Scheduling]:
    """By thread. Empty where the kernel does not count."""
    counts = {thread: list(map(int, of_thread(pid, thread, "schedstat"))) for thread in threads(pid)}
    return {thread: Scheduling(own[0] / 1e9, own[1] / 1e9, own[2]) for thread, own in counts.items() if any(own)}


def scheduling_between(first: dict[int, Scheduling], last: dict[int, Scheduling]) -> dict[int, Scheduling]:
    return {thread: Scheduling(*map(sub, after, first.get(thread, Scheduling()))) for thread, after in last.items()}


def thread_stat(pid: int, thread: int) -> ThreadStat | None:
    name, _, rest = b" ".join(of_thread(pid, thread, "stat")).decode(errors="replace").rpartition(") ")
    fields = rest.split()
    if len(fields) < 13:
        return None
    return ThreadStat(name.partition("(")[2], fields[0], (int(fields[11]) + int(fields[12])) / _TICKS)


def descriptors(pid: int) -> dict[int, OpenFile]:
    """By number. It never touches the files themselves, whose mount may hang."""
    found = {}
    with suppress(OSError):
        for number in os.listdir(f"/proc/{pid}/fd"):
            link = f"/proc/{pid}/fd/{number}"
            with suppress(OSError):
                found[int(number)] = OpenFile(os.readlink(link), bool(os.lstat(link).st_mode & S_IWUSR))
    return found


def is_busy(cpu_seconds: float, microseconds: int) -> bool:
    return cpu_seconds * 1e6 > _BUSY_SHARE * microseconds


def open_pidfd(pid: int) -> int | None:
    """None before Linux 5.3. Some builds of Python lack os.pidfd_open."""
    descriptor: int = _libc.syscall(_PIDFD_OPEN, pid, 0)
    return descriptor if descriptor >= 0 else None


def reaped_exit_code(pidfd: int) -> int | None:
    """From Linux 6.15, the status outlives the zombie."""
    with suppress(OSError):
        info = fcntl.ioctl(pidfd, _PIDFD_GET_INFO, struct.pack("Q56x", _PIDFD_INFO_EXIT))
        mask, status = struct.unpack("Q52xi", info)
        if mask & _PIDFD_INFO_EXIT:
            return os.waitstatus_to_exitcode(status)
    return None


def _status(pid: int, thread: int, field: str) -> bytes:
    """Empty where the kernel does not say, as gVisor does not of signals."""
    found = re.search(rf" {field}: (\S+)".encode(), b" ".join(of_thread(pid, thread, "status")))
    return found[1] if found else b""


def _signals(pid: int, thread: int, field: str) -> set[int]:
    mask = int(_status(pid, thread, field) or b"0", 16)
    return {bit + 1 for bit in range(mask.bit_length()) if mask >> bit & 1}


def has_handler(pid: int, number: int) -> bool:
    return number in _signals(pid, pid, "SigCgt")


def is_blocking(pid: int, thread: int, number: int) -> bool:
    return number in _signals(pid, thread, "SigBlk")


def pending_signals(pid: int) -> set[int]:
    """Those that it has yet to take, and does not ignore."""
    pending = _signals(pid, pid, "ShdPnd")
    return pending and pending - _signals(pid, pid, "SigIgn")


def tracer_of(pid: int, thread: int) -> int:
    """The pid that holds it with ptrace, or 0."""
    return int(_status(pid, thread, "TracerPid") or 0)


def signal_thread(pid: int, thread: int, number: int) -> None:
    tgkill = {"x86_64": 234, "aarch64": 131, "ppc64le": 250}.get(os.uname().machine)
    if tgkill:
        _libc.syscall(tgkill, pid, thread, number)


def has_loaded_tensorflow(pid: int) -> bool:
    """psutil's `memory_maps` takes ten times as long, since it has the kernel count every page."""
    try:
        return b"libtensorflow_framework" in Path(f"/proc/{pid}/maps").read_bytes()
    except OSError:
        return False
