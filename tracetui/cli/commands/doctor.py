"""`tracetui doctor`: try what a traced run needs, and give each problem its remedy."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from enum import Enum
from pathlib import Path

from rich.console import Console
from rich.text import Text

from tracetui.cli.demos import python_with_tensorflow
from tracetui.diagnosis import wording
from tracetui.errors import UserError, printable
from tracetui.events.kinds import MilestoneKind
from tracetui.job import hub_key
from tracetui.recording.blocks import BlockKind
from tracetui.recording.reader import Recording

_TRIAL_S = 180
_NVML_S = 10

# A real collective, then a request for stacks, as a viewer would make it.
_TRIAL = """
import os, time
os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
import tensorflow as tf
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2)
strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
tf.function(lambda: strategy.run(lambda: tf.distribute.get_replica_context().all_reduce("SUM", tf.ones(2))))()
from tracetui_probes import protocol
os.write(protocol.connect(os.environ[protocol.FOLDER_VARIABLE]), b"stacks")
time.sleep(1.5)
"""


class Outcome(Enum):
    """How a check went. The value is its colour."""

    OK = "green"
    WARNING = "yellow"
    PROBLEM = "red"


Check = tuple[Outcome, str, str]
"""With its subject, and what there is to say."""


def _trial_run(python: list[str]) -> Iterator[Check]:
    with tempfile.TemporaryDirectory(prefix="tracetui-doctor-") as folder:
        path = Path(folder) / "trial.ttrace"
        run = [sys.executable, "-m", "tracetui", "run", "--headless", "--record", str(path)]
        command = [*run, "--", *python, "-c", _TRIAL]
        try:
            done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=_TRIAL_S)
            recording = Recording(path)
        except (subprocess.TimeoutExpired, UserError) as error:
            cause = done.stderr.strip() if isinstance(error, UserError) else f"it took over {_TRIAL_S} s"
            yield Outcome.PROBLEM, "Trial run", cause
            return
    members = [member for member in recording.roster.members.values() if MilestoneKind.IMPORTED in member.milestones]
    last = "".join([line for line in done.stderr.splitlines() if not line.startswith("tracetui:")][-1:])
    if not members:
        if "tracetui_probes" in done.stderr:
            yield Outcome.PROBLEM, "Probes", "do not load. Drop python's -I, -E or -S, and keep PYTHONPATH."
        else:
            remedy = "Name the job's Python: tracetui doctor -- PYTHON"
            yield Outcome.PROBLEM, "TensorFlow", f"does not load: {last}. {remedy}"
        return
    yield Outcome.OK, "TensorFlow", f"{members[0].milestones[MilestoneKind.IMPORTED].detail}, in {' '.join(python)}"
    yield from ((Outcome.WARNING, "Probes", text) for text in recording.roster.limitations)
    if sum(track.collectives for track in recording.totals(recording.end).tracks.values()) == 2:
        yield Outcome.OK, "Collectives", "a trial all-reduce was seen on both replicas"
    else:
        yield Outcome.PROBLEM, "Collectives", f"a trial all-reduce was not seen; use TensorFlow 2.14 or later. {last}"
    sample = next(recording.events_before(BlockKind.STACKS, recording.end), None)
    if sample and sample.threads and not sample.problem:
        yield Outcome.OK, "Stacks", "py-spy may read the job (ptrace)"
    else:
        yield Outcome.WARNING, "Stacks", sample.problem if sample else "none came; the machine may be overloaded"


def _nvml() -> Check:
    from tracetui.collector.gpus import find_gpus

    try:
        samples = ThreadPoolExecutor(1).submit(lambda: [gpu.sample() for gpu in find_gpus("")]).result(_NVML_S)
    except TimeoutError:
        return Outcome.PROBLEM, "NVML", "does not answer. Check nvidia-smi and the kernel log."
    except Exception as error:
        return Outcome.WARNING, "NVML", f"{error}. CPU jobs don't need it; in a container, pass --gpus all."
    if faults := [f"{sample.address} is {sample.fault}" for sample in samples if sample.fault]:
        return Outcome.PROBLEM, "NVML", "; ".join(faults)
    names = wording.listed(sample.name for sample in samples)
    return Outcome.OK, "NVML", f"{wording.plural(len(samples), 'GPU')}: {names}"


def _terminal(console: Console) -> Check:
    if not console.is_terminal or console.is_dumb_terminal:
        return Outcome.WARNING, "Terminal", "none, so runs are headless. Over SSH, use ssh -t."
    size = f"{console.width}x{console.height}"
    if console.width < 80 or console.height < 24:
        return Outcome.WARNING, "Terminal", f"{size} is cramped. Enlarge it to 80x24."
    if not console.encoding.startswith("utf"):
        return Outcome.WARNING, "Terminal", f"its encoding is {console.encoding}. Set LANG=C.UTF-8."
    return Outcome.OK, "Terminal", f"{size}, {console.color_system or 'no'} colours"


def _key() -> Check:
    try:
        if hub_key.find_key():
            return Outcome.OK, "Hub key", "is set, so a job's hosts find each other"
    except UserError as error:
        return Outcome.WARNING, "Hub key", str(error)
    return Outcome.OK, "Hub key", f"none yet; the first job on several hosts makes {hub_key.key_file()}"


def _checks(python: list[str], console: Console) -> Iterator[Check]:
    yield _terminal(console)
    if sys.platform != "linux":
        yield Outcome.WARNING, "System", "tracing needs Linux; replay, report and export work here"
        return
    if os.access(".", os.W_OK):
        yield Outcome.OK, "Recordings", "go to recordings/"
    else:
        text = "this folder is read-only, so they go to your state folder. --record chooses another."
        yield Outcome.WARNING, "Recordings", text
    yield _key()
    if proxies := [name for name in ("grpc_proxy", "https_proxy", "http_proxy") if os.environ.get(name)]:
        yield Outcome.WARNING, "Proxy", f"gRPC obeys {wording.listed(proxies)}. List every task's host in no_proxy."
    yield _nvml()
    try:
        yield from _trial_run(python or [python_with_tensorflow()])
    except UserError as error:
        yield Outcome.PROBLEM, "TensorFlow", str(error)
    except OSError as error:
        yield Outcome.PROBLEM, "Temporary files", f"{error.strerror}. Set TMPDIR."


def doctor(python: list[str]) -> int:
    console, failed = Console(), False
    for outcome, subject, text in _checks(python, console):
        heading = Text.assemble((f"{outcome.name.lower():8}", outcome.value), (f"{subject:13}", "bold"))
        console.print(heading + printable(text), soft_wrap=True)
        failed |= outcome is Outcome.PROBLEM
    return int(failed)
