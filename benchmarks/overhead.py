"""What tracing adds to the CPU time of a step, with the collector's counted, and the floor that the log sets.

Two copies of a job differ in speed by more than tracing costs. So one traced job takes turns at short blocks of steps
with its probes and log on, with the log alone, and with neither. What runs beside the steps is measured
in a steady run.
"""

import statistics
import tempfile

from benchmarks.running import TRACED, WITH_UI, Workload, cpu_seconds, median_and_interval, own_processes

STEADY_S, WARM_UP_RUNS, STEADY_RUNS = 4, 3, 4
BLOCK_S = 0.05
# name: workload, workers, mode, seconds of taking turns
JOBS = {
    "packed": ("packed", 1, TRACED, 100),
    "packed-ui": ("packed", 1, WITH_UI, 20),
    "chained": ("chained", 1, TRACED, 75),
    "chained-gpus": ("chained-gpus", 1, TRACED, 75),
    "tiny": ("tiny", 1, TRACED, 12),
    "8-replicas": ("8-replicas", 1, TRACED, 12),
    "two-processes": ("tiny", 2, TRACED, 12),
    "300-variables": ("300-variables", 1, TRACED, 25),
    "small-functions": ("small-functions", 1, TRACED, 10),
    "eager": ("eager", 1, TRACED, 15),
    "keras-3": ("keras-3", 1, TRACED, 60),
    "tf-keras": ("tf-keras", 1, TRACED, 60),
}


def _beside_each_step(job, steps):
    """CPU seconds of the probes' own threads, and of the collector, the supervisor and any viewer."""
    processes = own_processes(job)

    def used():
        return sum(map(cpu_seconds, processes)) + sum(job.ask("own threads"))

    job.run(WARM_UP_RUNS * steps)  # the collector looks more closely at a job's first steps
    before = used()
    job.run(STEADY_RUNS * steps)
    return (used() - before) / steps / STEADY_RUNS


def measure(name):
    workload, workers, mode, seconds = JOBS[name]
    with tempfile.TemporaryDirectory() as folder:
        job = Workload(workload, mode, folder, workers)
        job.run(40)
        rough = job.run(20) / 20
        beside = _beside_each_step(job, round(STEADY_S / rough))
        steps = max(round(BLOCK_S / rough), 1)
        for process in own_processes(job):  # the blocks with the log alone would confuse them
            process.suspend()
        rounds = job.ask(("take turns", steps, round(seconds / 3 / steps / rough)))
        job.kill()
    cpu = {state: [sum(times) for times in zip(*(own[state]["cpu"] for own in rounds))] for state in rounds[0]}
    wall = {state: rounds[0][state]["wall"] for state in rounds[0]}
    beside /= statistics.median(cpu["off"])

    def added(times, state, more=0):
        return median_and_interval([ours / plain - 1 + more for ours, plain in zip(times[state], times["off"])])

    step = f"{statistics.median(wall['off']) * 1000:.3g} ms"
    probes = f"{statistics.median(ours - log for ours, log in zip(cpu['on'], cpu['log'])) * 1e6:.0f} µs"
    cells = name, step, added(cpu, "on", beside), f"{beside:.2%}", added(cpu, "log"), probes, added(wall, "on")
    print(f"| {' | '.join(cells)} |", flush=True)


def main(names=()):
    print("| Job | Step | CPU added | Of that, beside the steps | Floor: the log alone | Probes | Step time added |")
    for name in names or JOBS:
        measure(name)
