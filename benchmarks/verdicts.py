"""How long after each demo's fault its verdict is raised."""

import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.running import TRACETUI, show
from tracetui.cli import demos
from tracetui.events import types as ev
from tracetui.recording.reader import Recording

TARGETS = {"skipped-update": "2 s", "killed-worker": "at once", "crossed": "", "stuck-input": "6 s"}
LATE_STEPS = (255, 258, 261)


def _measure(what, target, command, *job):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "demo.ttrace"
        subprocess.run([*TRACETUI, *command, "--kill-after", "0", "--record", path, *job], capture_output=True)
        (finding,) = filter(ev.stands, Recording(path).roster.findings())
    delay = (finding.raised - finding.began) / ev.SECOND
    show(f"{what}: {finding.severity}, {finding.kind}", f"{delay:.1f} s", target)


def main():
    for demo, target in TARGETS.items():
        _measure(demo, target, ["demo", demo])
    source = (Path(demos.__file__).parent / "jobs/skipped_update.py").read_text().replace("range(200)", "range(400)")
    for step in LATE_STEPS:  # by then the collector looks less often
        with tempfile.TemporaryDirectory() as folder:
            script = Path(folder, "late.py")
            script.write_text(source.replace("step == 55", f"step == {step}"))
            _measure(f"skipped-update at step {step}", "2 s", ["run", "--workers", "2"], "--", sys.executable, script)
