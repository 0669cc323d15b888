"""What tracing adds to a step, beside what TensorFlow's profiler adds.

The untraced, traced and profiled copies of a job are all alive, and take turns at running a block of steps.
Each round gives one ratio. Fresh processes are used several times, since each has a speed of its own.
"""

import random
import statistics
import tempfile
import time
from collections import defaultdict

from benchmarks.running import PROFILED, TRACED, UNTRACED, WITH_UI, Workload, collector_of, cpu_seconds

BLOCK_S = 0.5
SETTLE_S = 0.15
"""For the collector to finish one block's events before the next copy starts."""
# name: workload, workers, traced mode, sets of processes, rounds with each
JOBS = {
    "tiny": ("tiny", 1, TRACED, 3, 6),
    "packed": ("packed", 1, TRACED, 4, 10),
    "packed-ui": ("packed", 1, WITH_UI, 2, 8),
    "eager": ("eager", 1, TRACED, 2, 5),
    "two-processes": ("tiny", 2, TRACED, 2, 5),
    "8-replicas": ("8-replicas", 1, TRACED, 2, 5),
    "300-variables": ("300-variables", 1, TRACED, 2, 5),
    "keras-3": ("keras-3", 1, TRACED, 2, 5),
    "tf-keras": ("tf-keras", 1, TRACED, 2, 5),
    "small-functions": ("small-functions", 1, TRACED, 2, 5),
}


def _interval(ratios):
    """The median, and a 95% interval for it by the bootstrap."""
    chance = random.Random(0)
    medians = sorted(statistics.median(chance.choices(ratios, k=len(ratios))) for _ in range(1000))
    return f"{statistics.median(ratios) - 1:+.1%} ({medians[25] - 1:+.1%} to {medians[974] - 1:+.1%})"


def measure(name):
    workload, workers, traced, sets, rounds = JOBS[name]
    seconds, set_up, busy, chance = defaultdict(list), defaultdict(list), 0, random.Random(1)
    for _ in range(sets):
        with tempfile.TemporaryDirectory() as folder:
            copies = {mode: Workload(workload, mode, folder, workers) for mode in (UNTRACED, traced, PROFILED)}
            steps = max(round(BLOCK_S / (copies[UNTRACED].run(20) / 20)), 100 if "keras" in name else 3)
            for mode, copy in copies.items():
                set_up[mode].append(copy.set_up)
                copy.run(steps)
            collector = collector_of(copies[traced].path)
            for _ in range(rounds):
                for mode in chance.sample(list(copies), 3):
                    before = cpu_seconds(collector)
                    seconds[mode].append(copies[mode].run(steps) / steps)
                    time.sleep(SETTLE_S)
                    busy += (cpu_seconds(collector) - before) / (seconds[mode][-1] * steps) * (mode == traced)
            for copy in copies.values():
                copy.end()
                copy.close()
    step = statistics.median(seconds[UNTRACED])
    ours, theirs = ([a / b for a, b in zip(seconds[mode], seconds[UNTRACED])] for mode in (traced, PROFILED))
    added, profiled = ((statistics.median(ratios) - 1) * step * 1e6 for ratios in (ours, theirs))
    print(
        f"| {name} | {step * 1000:.3g} ms | {added:+.0f} µs, {_interval(ours)} | {profiled:+.0f} µs, "
        f"{_interval(theirs)} "
        f"| {added / profiled:.2f} | {busy / sets / rounds:.0%} | {min(set_up[traced]) / min(set_up[UNTRACED]):.2f} |",
        flush=True,
    )


def main(names=()):
    print("| Job | Step | tracetui adds | tf.profiler adds | Ratio | Collector CPU | Set-up, traced ÷ untraced |")
    for name in names or JOBS:
        measure(name)
