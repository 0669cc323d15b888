"""Start a workload untraced, traced or profiled, and have it run blocks of steps."""

import os
import pty
import subprocess
import sys
import termios
import threading
from contextlib import suppress
from multiprocessing.connection import Listener
from pathlib import Path

import psutil

from tracetui.job.control import running_jobs
from tracetui.job.launch import local_cluster

TRACETUI = [sys.executable, "-m", "tracetui"]
UNTRACED, TRACED, WITH_UI, PROFILED = "untraced", "tracetui", "tracetui with UI", "tf.profiler"
ENVIRONMENT = os.environ | {"CUDA_VISIBLE_DEVICES": "-1", "TF_CPP_MIN_LOG_LEVEL": "3", "TERM": "xterm-256color"}


def show(what, figure, target=""):
    print(f"{what:58} {figure:>26}  {target and f'target: {target}'}".rstrip(), flush=True)


def cpu_seconds(process):
    return sum(process.cpu_times()[:2])


def collector_of(path):
    folder = next(str(job.folder) for job in running_jobs() if job.settings.record == str(path))
    return next(process for process in psutil.process_iter(["cmdline"]) if folder in (process.info["cmdline"] or ()))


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
        self.processes = [subprocess.Popen(command, env=ENVIRONMENT | more, **streams) for more in clusters]
        with listener:
            self._workers = [listener.accept() for _ in range(workers)]
        self.job = psutil.Process(next(worker.recv() for worker in self._workers))
        self.set_up = self.run(1)
        """Seconds to create the strategy and variables, and to trace."""

    def run(self, steps):
        for worker in self._workers:
            worker.send(steps)
        return max([worker.recv() for worker in self._workers])

    def end(self):
        for worker in self._workers:
            worker.send(0)

    def close(self):
        for process in self.processes:
            if self._terminal:
                process.terminate()
            process.wait()
