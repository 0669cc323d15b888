"""What tracing adds to a step by the clock, in separate processes, beside what TensorFlow's profiler adds.

The untraced, traced and profiled copies of a job are all alive, and take turns at running a block of steps.
Each round gives one ratio. Fresh processes are used several times, since each has a speed of its own.
"""

import random
import statistics
import tempfile
import time
from collections import defaultdict

from benchmarks.running import PROFILED, TRACED, UNTRACED, Workload, median_and_interval

BLOCK_S = 0.5
SETTLE_S = 0.15
"""For the collector to finish one block's events before the next copy starts."""
JOBS = ("packed", "chained", "chained-gpus", "tiny")
SETS, ROUNDS = 2, 6


def measure(name):
    seconds, chance = defaultdict(list), random.Random(1)
    for _ in range(SETS):
        with tempfile.TemporaryDirectory() as folder:
            copies = {mode: Workload(name, mode, folder) for mode in (UNTRACED, TRACED, PROFILED)}
            for copy in copies.values():
                copy.run(40)
            steps = max(round(BLOCK_S / (copies[UNTRACED].run(20) / 20)), 3)
            for _ in range(ROUNDS):
                for mode in chance.sample(list(copies), 3):
                    seconds[mode].append(copies[mode].run(steps) / steps)
                    time.sleep(SETTLE_S)
            for copy in copies.values():
                copy.end()
                copy.close()
    added = ([a / b - 1 for a, b in zip(seconds[mode], seconds[UNTRACED])] for mode in (TRACED, PROFILED))
    step = f"{statistics.median(seconds[UNTRACED]) * 1000:.3g} ms"
    print(f"| {' | '.join([name, step, *map(median_and_interval, added)])} |", flush=True)


def main(names=()):
    print("| Job | Step | tracetui adds | tf.profiler adds |")
    for name in names or JOBS:
        measure(name)
