"""How long after each demo's fault its verdict is raised."""

import subprocess
import tempfile
from pathlib import Path

from benchmarks.running import TRACETUI, show
from tracetui.events import types as ev
from tracetui.recording.reader import Recording

TARGETS = {"skipped-update": "2 s", "killed-worker": "at once", "crossed": "", "stuck-input": "6 s"}


def main():
    for demo, target in TARGETS.items():
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "demo.ttrace"
            subprocess.run([*TRACETUI, "demo", demo, "--kill-after", "0", "--record", path], capture_output=True)
            (finding,) = filter(ev.stands, Recording(path).roster.findings())
        show(
            f"{demo}: {finding.severity}, {finding.kind}",
            f"{(finding.raised - finding.began) / ev.SECOND:.1f} s",
            target,
        )
