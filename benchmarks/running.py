"""Start a workload untraced, traced or profiled, and have it run blocks of steps."""

import os
import pty
import random
import statistics
import subprocess
import sys
import termios
import threading
import time
from contextlib import suppress
from multiprocessing.connection import Listener
from pathlib import Path

import psutil

from tracetui.cli.demos import stand_in_gpus
from tracetui.job.control import running_jobs
from tracetui.job.launch import local_cluster

TRACETUI = [sys.executable, "-m", "tracetui"]
UNTRACED, TRACED, WITH_UI, PROFILED = "untraced", "tracetui", "tracetui with UI", "tf.profiler"
ENVIRONMENT = os.environ | {"CUDA_VISIBLE_DEVICES": "-1", "TF_CPP_MIN_LOG_LEVEL": "3", "TERM": "xterm-256color"}


def show(what, figure, target=""):
    print(f"{what:58} {figure:>26}  {target and f'target: {target}'}".rstrip(), flush=True)


def median_and_interval(shares):
    """With a 95% interval by the bootstrap."""
    chance = random.Random(0)
    medians = sorted(statistics.median(chance.choices(shares, k=len(shares))) for _ in range(1000))
    return f"{statistics.median(shares):+.2%} ({medians[25]:+.2%} to {medians[974]:+.2%})"


def cpu_seconds(process):
    """To the nanosecond, from the process's CPU clock. /proc counts in hundredths of a second."""
    return time.clock_gettime(~process.pid << 3 | 2)


def collector_of(path):
    folder = next(str(job.folder) for job in running_jobs() if job.settings.record == str(path))
    return next(process for process in psutil.process_iter(["cmdline"]) if folder in (process.info["cmdline"] or ()))


def own_processes(workload):
    """Those of tracetui: the collector, the supervisor and any viewer."""
    started = psutil.Process(workload.processes[0].pid)
    return {started, workload.job.parent(), collector_of(workload.path)}


def _drain(terminal):
    with suppress(OSError):
        while os.read(terminal, 65536):
            pass


class Workload:
    def __init__(self, name, mode, folder, workers=1, flags=()):
        self.path = Path(folder) / f"{mode}.ttrace"
        self.traced = mode in (TRACED, WITH_UI)
        listener = Listener(f"{folder}/{mode}.socket")
        command = [sys.executable, Path(__file__).parent / "jobs/workloads.py", name, listener.address]
        clusters = list(local_cluster(workers).values()) if workers > 1 else [{}]
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        self._terminal = None
        if mode == WITH_UI:
            self._terminal, theirs = pty.openpty()
            termios.tcsetwinsize(theirs, (40, 120))
            streams = dict.fromkeys(streams, theirs)
            threading.Thread(target=_drain, args=[self._terminal], daemon=True).start()
        if self.traced:
            several = ["--workers", str(workers)] * (workers > 1)
            command, clusters = [*TRACETUI, "run", "--record", self.path, *several, *flags, "--", *command], [{}]
        command += ["profile"] * (mode == PROFILED)
        env = ENVIRONMENT
        if name.endswith("gpus"):
            env = env | stand_in_gpus.environment(stand_in_gpus.build(sys.executable), Path(folder, f"{mode}.gpus"))
        self.processes = [subprocess.Popen(command, env=env | more, **streams) for more in clusters]
        with listener:
            self._workers = [listener.accept() for _ in range(workers)]
        self._jobs = [psutil.Process(worker.recv()) for worker in self._workers]
        self.job = self._jobs[0]
        self.run(1)  # creates the strategy, and traces

    def ask(self, request):
        for worker in self._workers:
            worker.send(request)
        return [worker.recv() for worker in self._workers]

    def run(self, steps):
        return max(self.ask(steps))

    def kill(self):
        for process in [*own_processes(self), *self._jobs]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.processes[0].wait()

    def end(self):
        for worker in self._workers:
            worker.send(0)

    def close(self):
        for process in self.processes:
            if self._terminal:
                process.terminate()
            process.wait()
