"""Memory, file size and the wait at the end, over real steps."""

import statistics
import subprocess
import sys
import tempfile
import time

import psutil

from benchmarks.running import ENVIRONMENT, TRACED, TRACETUI, UNTRACED, Workload, collector_of, cpu_seconds, show

USUAL = 50_000
_CHILDREN = """
import os, statistics, subprocess, sys, timeit
def child(**more):
    return timeit.timeit(lambda: subprocess.run([sys.executable, "-c", ""], env=os.environ | more), number=1)
print(statistics.median(child() - child(PYTHONPATH="") for _ in range(200)))
"""


def _megabytes(process):
    return process.memory_info().rss / 1e6


def _spool_megabytes(job):
    return sum(mapped.rss for mapped in job.memory_maps() if "tracetui-spool" in mapped.path) / 1e6


def main(steps=10 * USUAL):
    with tempfile.TemporaryDirectory() as folder:
        plain = Workload("tiny", UNTRACED, folder)
        untraced = {}  # TensorFlow itself grows with every step
        for done in (USUAL, 2 * USUAL):
            plain.run(USUAL)
            untraced[done] = _megabytes(plain.job)
        plain.end()
        traced = Workload("tiny", TRACED, folder, flags=["--stall-after", "3600"])
        collector = collector_of(traced.path)
        for done in range(USUAL, steps + 1, USUAL):
            traced.run(USUAL)
            if done in untraced:
                extra = f"{_megabytes(traced.job) - untraced[done]:+.0f} MB"
                show(f"after {done:,} steps: job memory over untraced", extra, "20 MB")
            if done in (USUAL, steps):
                show(
                    f"after {done:,} steps: collector memory; spool",
                    f"{_megabytes(collector):.0f} MB; {_spool_megabytes(traced.job):.2f} MB",
                    "flat",
                )
                show("  file", f"{traced.path.stat().st_size / 1e6:.2f} MB", "3.4 MB" if done == USUAL else "")
        before = cpu_seconds(collector)
        time.sleep(20)
        show("collector, idle", f"{(cpu_seconds(collector) - before) / 20:.1%} of a core", "1%")
        traced.end()
        while traced.job.is_running() and traced.job.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.001)
        began = time.perf_counter()
        traced.close()
        show("wait at the end", f"{time.perf_counter() - began:.2f} s", "0.5 s")


def _until_it_prints(command, **options):
    began = time.perf_counter()
    with subprocess.Popen(
        command, env=ENVIRONMENT, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, **options
    ) as process:
        line = process.stdout.readline()
        return time.perf_counter() - began, line


def start_up():
    with tempfile.TemporaryDirectory() as folder:
        traced = [*TRACETUI, "run", "--"]
        importing = [sys.executable, "-uc", "import tensorflow; print()"]
        added = [
            _until_it_prints([*traced, *importing], cwd=folder)[0] - _until_it_prints(importing)[0] for _ in range(9)
        ]
        show("start-up added, to the end of TensorFlow's import", f"{statistics.median(added):.2f} s", "0.3 s")
        added = float(_until_it_prints([*traced, sys.executable, "-c", _CHILDREN], cwd=folder)[1])
        show("start-up added to a child without TensorFlow", f"{added * 1000:.1f} ms", "5 ms")
