"""What a process's memory cgroup, of either version, says of its limit and of the out-of-memory killer."""

import re
from contextlib import suppress
from pathlib import Path

from tracetui.events import types as ev

_NO_LIMIT = 2**62
_STEPS = 20
"""Use is recorded in twentieths of the limit."""


def _read(path: Path) -> str:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read().decode(errors="replace")
    except OSError:
        return ""


def _number(text: str, name: str) -> int | None:
    match = re.search(rf"^{name} (\d+)", text, re.M)
    return int(match[1]) if match else None


def folders_of(pid: int) -> list[Path]:
    """Its cgroup's, then those above it. A container's mount may begin anywhere in the hierarchy."""
    groups: dict[str, str] = {}
    for line in _read(Path(f"/proc/{pid}/cgroup")).splitlines():
        _, controllers, group = line.split(":", 2)
        groups |= dict.fromkeys(controllers.split(","), group)
    for line in reversed(_read(Path("/proc/self/mountinfo")).splitlines()):
        with suppress(KeyError, ValueError):
            mount, _, details = line.partition(" - ")
            (root, place), (kind, _, options) = mount.split()[3:5], details.split()
            if (kind == "cgroup" and "memory" in options.split(",")) or (kind == "cgroup2" and "memory" not in groups):
                below = Path(groups["memory" if kind == "cgroup" else ""]).relative_to(root)
                return [Path(place, group) for group in (below, *below.parents)]
    return []


def kill_counter(pid: int) -> Path | None:
    files = (folder / name for folder in folders_of(pid) for name in ("memory.events", "memory.oom_control"))
    return next((file for file in files if _read(file)), None)


def out_of_memory_kills(counter: Path | None) -> int | None:
    return _number(_read(counter), "oom_kill") if counter else None


def _limit(file: Path) -> int:
    text = _read(file).strip()
    return int(text) if text.isdigit() else _NO_LIMIT


class MemoryMonitor:
    """The job's use of its tightest memory limit. If the killer takes us too, this is all the evidence there is."""

    def __init__(self, pid: int, host: str) -> None:
        self._host = host
        self._folders = folders_of(pid)
        files = (folder / name for folder in self._folders for name in ("memory.max", "memory.limit_in_bytes"))
        self._limit_files = list(filter(_read, files))
        self._recorded: tuple[int, int] | None = None

    def use_and_limit(self) -> tuple[int, int] | None:
        """None if there is no limit."""
        limits = {file: _limit(file) for file in self._limit_files}
        tightest = min(limits, key=limits.__getitem__, default=None)
        if tightest is None or not 0 < (limit := limits[tightest]) < _NO_LIMIT:
            return None
        counts = _read(tightest.with_name("memory.stat"))  # the page cache gives way, so it does not count
        used = sum(_number(counts, name) or 0 for name in ("anon", "shmem"))
        if (version_1 := _number(counts, "total_rss")) is not None:
            used = version_1 + (_number(counts, "total_shmem") or 0)
        return used, limit

    def changes(self, now: int) -> list[ev.Memory]:
        if not (measured := self.use_and_limit()):
            return []
        used, limit = measured
        if self._recorded and self._recorded[1] == limit and abs(used - self._recorded[0]) < limit // _STEPS:
            return []
        self._recorded = used, limit
        kills_all = any(_read(folder / "memory.oom.group").strip() == "1" for folder in self._folders)
        return [ev.Memory(t=now, host=self._host, used=used, limit=limit, kills_all=kills_all)]
