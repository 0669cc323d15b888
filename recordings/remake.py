"""Record the samples again from the demos: `uv run recordings/remake.py [SCENARIO...]`.

They are real runs. Only this machine's paths, host name and addresses are replaced.
The scenario `format` makes the sample of the current format version, in tests/formats/.
The samples of the GPU demos go into the package, which replays them where it cannot build stand-in GPUs.
"""

import json
import os
import socket
import sys
import sysconfig
import tempfile
from pathlib import Path

import msgspec

import tracetui
from tracetui.cli import demos
from tracetui.job import paths
from tracetui.job.settings import Settings
from tracetui.job.supervisor import start_detached
from tracetui.recording import blocks
from tracetui.recording.reader import Recording

HERE = Path(__file__).resolve().parent
SAMPLES = ("stuck-input", "stuck-replica", "chief-only-metric", "healthy", "slow-input", "gpu-gather", "stuck-gpu")
NEUTRAL = {
    str(HERE.parent / "tracetui/cli/demos/jobs"): "/job",
    sysconfig.get_path("purelib"): "/usr/lib/python3/site-packages",
    sysconfig.get_path("stdlib"): "/usr/lib/python3.14",
    str(HERE.parent / "probes"): "/usr/lib/python3/site-packages",
    sys.executable: "python",
}
NEUTRAL_FIELDS = {"host": "node-a", "addresses": ["192.0.2.1"]}


def neutral(value):
    if isinstance(value, dict):
        return {key: NEUTRAL_FIELDS.get(key) or neutral(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [neutral(inner) for inner in value]
    if isinstance(value, str):
        for here, anywhere in NEUTRAL.items():
            value = value.replace(here, anywhere)
        return value.replace(f" on {socket.gethostname()}", " on node-a")
    return value


def record(name, folder):
    """As the UI would, so that the job's output is recorded too."""
    demo = demos.find_demo(name)
    workers = demo.workers
    command, path = [sys.executable, str(demo.script)], paths.create_private(folder / f"{name}.ttrace")
    names = [f"worker:{n}" for n in range(workers)] if workers > 1 else [""]
    logs = {worker: str(paths.create_beside(folder / "output.log")) for worker in names}
    variables = demos.stand_in_variables(demo, sys.executable)
    settings = Settings(command, str(path), kill_after=5, logs=logs, variables=variables, simulated=demo.gpus > 0)
    start_detached(command, settings, workers if workers > 1 else None)
    os.wait()
    return Recording(path)


def save(recording, target):
    with target.open("wb") as file:
        file.write(blocks.FILE_HEADER)
        for block in recording.in_order():
            content = blocks.unpack(recording.stored(block))
            if block.kind in blocks.EVENT_KINDS:
                content = msgspec.msgpack.encode(neutral(msgspec.msgpack.decode(content)))
                assert str(HERE.parent).encode() not in content and str(Path.home()).encode() not in content
            file.write(
                blocks.pack(block.kind, block.number, content, block.items, block.first, block.last, block.value)
            )


def sample_path(name):
    demo = demos.find_demo(name)
    return demo.sample if demo.gpus else HERE / f"sample-{name}.ttrace"


def save_format_sample(folder):
    target = HERE.parent / f"tests/formats/version-{blocks.VERSION}.ttrace"
    save(record("stuck-input", folder), target)
    with tracetui.open(target) as run:
        facts = run.report()
    del facts["job"]["recordings"]
    target.with_suffix(".json").write_text(json.dumps(facts, indent=1) + "\n")


if __name__ == "__main__":
    for scenario in sys.argv[1:] or SAMPLES:
        with tempfile.TemporaryDirectory() as scratch:
            if scenario == "format":
                save_format_sample(Path(scratch))
            else:
                save(record(scenario, Path(scratch)), sample_path(scenario))
        print(scenario)
