"""Time each command that ends by itself, on a small and on a huge input."""

import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from simulated import Simulated

from benchmarks.running import TRACETUI, show
from benchmarks.terminal import INSTALLED

LISTED = 1000
DUMPED = 32
_QUICK_S = 3
_PYTHON_THAT_WAITS = "print(flush=True); input()"


class Commands:
    """They run in a folder of their own, with a cache of their own."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.cache, self.target = folder, folder / "cache", folder / "made"

    def time(self, what: str, *arguments: object, target: str = "", cached: bool = False, repeats: int = 3) -> None:
        """The median of a few runs, unless one takes long."""
        runs = [self._run(arguments, cached)]
        if runs[0][0] < _QUICK_S:
            runs += [self._run(arguments, cached) for _ in range(repeats - 1)]
        wall, cpu, megabytes = map(statistics.median, zip(*runs))
        show(what, f"{wall:.2f} s; CPU {cpu:.2f} s, {megabytes:.0f} MB", target)

    def _run(self, arguments: tuple[object, ...], cached: bool) -> tuple[float, float, float]:
        if not cached:
            shutil.rmtree(self.cache, ignore_errors=True)
        environment = INSTALLED | {"XDG_CACHE_HOME": str(self.cache)}
        with (self.folder / "said").open("w+") as said:
            began = time.perf_counter()
            process = subprocess.Popen(
                [*TRACETUI, *map(str, arguments)], stdout=said, stderr=said, cwd=self.folder, env=environment
            )
            _, status, usage = os.wait4(process.pid, 0)
            took, process.returncode = time.perf_counter() - began, os.waitstatus_to_exitcode(status)
            said.seek(0)
            text = said.read()
        if process.returncode not in (0, 1) or "Traceback" in text:  # 1 is a verdict
            raise RuntimeError(f"{arguments} exited {process.returncode}: {text[-1000:]}")
        for made in self.folder.glob(f"{self.target.name}.*"):
            made.unlink()
        return took, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000

    def on_recording(self, path: Path, size: str, with_targets: bool) -> None:
        for what, arguments, target in [
            ("report", ["report", path], ""),
            ("report --json", ["report", "--json", path], ""),
            ("report --from --to", ["report", "--from", "25%", "--to", "75%", path], ""),
            ("compare", ["compare", path, path], "2 s"),
            ("export to HTML", ["export", path, "-o", self.target.with_suffix(".html")], "2 s"),
            ("export to Perfetto", ["export", path, "-o", self.target.with_suffix(".json")], "10 s"),
            ("share", ["share", path, "-o", self.target.with_suffix(".ttrace")], ""),
            ("list", ["list", path], ""),
        ]:
            self.time(f"{what}, {size}", *arguments, target=target if with_targets else "")

    def list_many(self, samples: list[Path]) -> None:
        many = self.folder / "many"
        many.mkdir()
        for number in range(LISTED):
            shutil.copy(samples[number % len(samples)], many / f"{number}.ttrace")
        self.time(f"list, {LISTED:,} copies of the samples", "list", many, target="2 s")
        self.time("  again, from its cache", "list", many, cached=True)

    def merge(self, minutes: int) -> None:
        paths = []
        for worker in range(2):
            host = Simulated(self.folder / f"{minutes}-{worker}.ttrace", local=[worker], host=f"node-{worker}")
            for _ in range(minutes * 120):
                host.steps(10, compute=49_000)
                host.flush()
            paths.append(host.finish())
        self.time(f"report, merging {minutes} minutes of two hosts at 20 steps a second", "report", *paths)

    def dump(self, count: int) -> None:
        with _waiting_pythons(count) as pids:
            what = f"dump, watching for 1 s, {count} waiting Python{'s' * (count > 1)}"
            self.time(what, "dump", "--stall-after", "1", *pids, repeats=1)


@contextmanager
def _waiting_pythons(count: int) -> Iterator[list[int]]:
    command = [sys.executable, "-c", _PYTHON_THAT_WAITS]
    processes = [subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) for _ in range(count)]
    try:
        for process in processes:
            process.stdout.readline()
        yield [process.pid for process in processes]
    finally:
        for process in processes:
            process.communicate(b"\n")


def main(folder: Path, small: Path, huge: Path) -> None:
    commands = Commands(folder)
    commands.time("--help", "--help")
    commands.on_recording(small, "a sample", with_targets=False)
    commands.on_recording(huge, "the huge recording", with_targets=True)
    commands.list_many(sorted(small.parent.glob("sample-*.ttrace")))
    commands.merge(1)
    commands.merge(60)
    commands.dump(1)
    commands.dump(DUMPED)
    commands.time("doctor, which runs a TensorFlow job", "doctor", repeats=1)
