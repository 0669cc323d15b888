"""Learn how a process is, and how it ended, although it is not our child. Only what psutil cannot give."""

import ctypes
import fcntl
import mmap
import os
import struct
from contextlib import suppress
from pathlib import Path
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
    except (OSError, IndexError, ValueError):
        return None


def _of_each_thread(pid: int, name: str) -> dict[int, list[int]]:
    """The numbers in one file of each thread."""
    found = {}
    with suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with suppress(OSError), open(f"/proc/{pid}/task/{thread}/{name}", "rb", buffering=0) as file:
                found[int(thread)] = list(map(int, file.readall().split()))
    return found


def children_cpu_seconds(pid: int) -> float:
    """Of all that it has started, and theirs, the ended ones included. psutil would read every process."""
    children = [child for own in _of_each_thread(pid, "children").values() for child in own]
    stats = zip(children, map(stat, children))
    return sum(own.cpu_seconds + own.reaped_cpu_seconds + children_cpu_seconds(child) for child, own in stats if own)


def scheduling(pid: int) -> tuple[float, int | None]:
    """The seconds that its threads have waited for a CPU, and how often its main thread has run, if that is counted."""
    threads = _of_each_thread(pid, "schedstat")
    return sum(delay for _, delay, _ in threads.values()) / 1e9, (threads[pid][2] or None) if pid in threads else None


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
