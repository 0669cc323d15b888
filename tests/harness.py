"""Run real jobs under the real command line."""

import itertools
import json
import os
import signal
import socket
import subprocess
import sys
import textwrap
import time
from contextlib import closing, suppress
from pathlib import Path

import psutil
import pytest

from tracetui.errors import UserError
from tracetui.events import types as ev
from tracetui.events.kinds import FindingKind
from tracetui.job.control import LocalControl, running_jobs
from tracetui.recording.reader import Recording
from tracetui.views.json_report import moment_facts
from tracetui.views.moment import Moment

ROOT = Path(__file__).parent.parent
TRACETUI = [sys.executable, "-m", "tracetui"]
PATIENCE_S = 90
STRONG_KEY = "ee5d1c0b7a9348f2a61c94d7b03f58e1"
STAND_IN = {"PYTHONPATH": ROOT / "tests/jobs/stand_in"}
"""Its `tensorflow` only makes the process a worker."""

HANG = """
    import threading
    from setups import *
    strategy = two_replicas()
    step = all_reduce_step(strategy)
    for number in range(10):
        if number == 5 and strategy.cluster_resolver.task_id == 1:
            threading.Event().wait()  # stuck
        step()  # waits
"""
UNTIL_TOLD = """
    from setups import *
    import tensorflow as tf
    print("steps", run_until("finish", all_reduce_step(two_replicas())))
"""


def thorough(*values, **options):
    """A test's parameters that only `pytest -m thorough` runs, since each real job costs seconds of CPU."""
    return pytest.param(*values, marks=pytest.mark.thorough, **options)


def environment(**more):
    dropped = ("TF_", "TRACETUI_", "SLURM_", "OMPI_", "KUBERNETES_", "PYTHON")
    kept = {k: v for k, v in os.environ.items() if not k.startswith(dropped) and not k.lower().endswith("_proxy")}
    ours = {"CUDA_VISIBLE_DEVICES": "-1", "PYTHONPATH": str(ROOT / "tests/jobs"), "XDG_CONFIG_HOME": os.devnull}
    ours["XDG_CACHE_HOME"] = os.devnull
    return kept | ours | {name: str(value) for name, value in more.items()}


def wait_until(condition, what="the condition"):
    deadline = time.monotonic() + PATIENCE_S
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what() if callable(what) else what}"
        time.sleep(0.05)
    return result


def tracetui(*arguments, cwd=None, env=None, **options):
    command = [*TRACETUI, *map(str, arguments)]
    options = {"capture_output": True, "text": True, "timeout": PATIENCE_S, **options}
    return subprocess.run(command, cwd=cwd, env=environment(**env or {}), **options)


def report(*paths):
    done = tracetui("report", "--json", *paths)
    assert done.returncode in (0, 1), done.stderr
    return json.loads(done.stdout)


def _own_ports():
    """Apart from those of other test processes, of hubs, and of the kernel, which may hand one out while it is idle."""
    process = int(os.environ.get("PYTEST_XDIST_WORKER", f"gw{os.getpid()}").removeprefix("gw"))
    first = 10_000 + process % 40 * 250
    return itertools.cycle(range(first, first + 250))


_ports = _own_ports()


def _is_free(port):
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        return False
    return True


def free_ports(count):
    return list(itertools.islice(filter(_is_free, _ports), count))


def tf_config(addresses, index):
    return json.dumps({"cluster": {"worker": addresses}, "task": {"type": "worker", "index": index}})


def write_script(folder, source, name="train.py"):
    (folder / name).write_text(textwrap.dedent(source).lstrip("\n"), encoding="utf-8")
    return folder / name


def line_of(script, mark):
    return next(n for n, line in enumerate(script.read_text().splitlines(), 1) if line.endswith(f"# {mark}"))


def lines_of(parties):
    return {frame.line for party in parties for frame in party.frames if frame.file.endswith("train.py")}


def counts(facts):
    return [(r["steps"], r["collectives"]) for worker in facts["workers"] for r in worker["replicas"]]


def report_facts(recording):
    return moment_facts(Moment(recording, recording.end))


def failed_rules(roster):
    return [finding.summary for finding in roster.findings() if finding.kind == FindingKind.RULE_FAILED]


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Started:
    """A command with its output in files. Every process below it carries a tag, by which it is cleaned up."""

    def __init__(self, folder, command, name, env=None, **options):
        self.folder = folder
        self._streams = folder / f"{name}.out", folder / f"{name}.err"
        self._tag = f"{os.getpid()}-{time.monotonic_ns()}"
        with self._streams[0].open("w") as out, self._streams[1].open("w") as err:
            options = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": err, "start_new_session": True, **options}
            variables = environment(**env or {}, STARTED_BY_TEST=self._tag)
            self.process = subprocess.Popen(list(map(str, command)), cwd=folder, env=variables, **options)

    @property
    def stdout(self):
        return self._streams[0].read_text(errors="replace")

    @property
    def stderr(self):
        return self._streams[1].read_text(errors="replace")

    def processes(self):
        tagged = psutil.process_iter(["environ"])
        return [p for p in tagged if (p.info["environ"] or {}).get("STARTED_BY_TEST") == self._tag and not is_gone(p)]

    def wait(self, condition):
        return wait_until(condition, lambda: f"a condition; stderr ends:\n{self.stderr[-3000:]}")

    def finish(self):
        self.wait(lambda: self.process.poll() is not None)
        return self.process.returncode

    def kill(self):
        while processes := self.processes():
            for process in processes:
                with suppress(psutil.Error):
                    process.kill()
        self.process.wait()


class Recorded(Started):
    def __init__(self, folder, command, name, **options):
        self.path = folder / f"{name}.ttrace"
        super().__init__(folder, command, name, **options)

    def recording(self):
        def opened():
            with suppress(UserError):
                return Recording(self.path)

        return self.wait(opened)

    def wait_on(self, condition):
        recording = self.recording()
        return self.wait(lambda: (recording.refresh(), condition(recording))[1])

    def wait_for_steps(self, steps=3):
        self.wait_on(lambda r: any(track.steps >= steps for track in r.totals(r.end).tracks.values()))

    def verdict(self, condition=lambda finding: True):
        return self.wait_on(lambda r: next((f for f in r.roster.findings() if ev.stands(f) and condition(f)), None))

    def report(self):
        return report(self.path)

    def control(self):
        job = self.wait(lambda: next((j for j in running_jobs() if j.settings.record == str(self.path)), None))
        return LocalControl(job.folder)

    def collector(self):
        return self.wait(lambda: next((p for p in self.processes() if "tracetui.collector" in p.cmdline()), None))

    def worker(self, name="worker:0"):
        return psutil.Process(self.wait_on(lambda r: r.roster.layout.workers.get(name)).process.pid)

    def press_ctrl_c(self):
        """For a press that ends nothing. Returns once it has been heard."""
        pressed = ev.now()
        children = psutil.Process(self.process.pid).children
        detector = self.wait(lambda: next((child for child in children() if child.name() == "cat"), None))
        os.killpg(self.process.pid, signal.SIGINT)
        self.wait(lambda: not detector.is_running())  # until it is replaced, another press would count as this one
        self.wait_on(lambda r: r.roster.ending and r.roster.ending.t > pressed)

    def tell(self, name):
        (self.folder / name).touch()


class Jobs:
    """Starts commands in one folder, and ends what is left of them."""

    def __init__(self, folder):
        self.folder = folder
        self.script = folder / "train.py"
        self._started = []

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()
        for path in self.folder.rglob("*.ttrace"):  # a rule that raises harms no job, so nothing else would show it
            with suppress(UserError), closing(Recording(path)) as recording:
                assert not (failed := failed_rules(recording.roster)), failed

    def _keep(self, started):
        self._started.append(started)
        return started

    def start(self, command, name="plain", **options):
        return self._keep(Started(self.folder, command, name, **options))

    def recorded(self, command, name="run", **options):
        return self._keep(Recorded(self.folder, command, name, **options))

    def run(self, command, *flags, name="run", prefix=(), **options):
        traced = [*prefix, *TRACETUI, "run", "--headless", "--record", f"{name}.ttrace", *flags, "--", *command]
        return self.recorded(traced, name, **options)

    def trace(self, source, *flags, python=sys.executable, **options):
        write_script(self.folder, source)
        return self.run([python, "train.py"], *flags, **options)

    def complete(self, source, *flags, **options):
        run = self.trace(source, *flags, **options)
        assert run.finish() == 0, run.stderr
        return run

    def line(self, mark):
        return line_of(self.script, mark)

    def close(self):
        for started in self._started:
            started.kill()
