"""`tracetui report`."""

import json
import shlex
from pathlib import Path

from tracetui.analysis.opening import is_being_written
from tracetui.cli.commands.files import open_files, with_other_hosts
from tracetui.errors import say
from tracetui.job import paths
from tracetui.views.stretch import reported


def report(files: list[Path], as_json: bool, start: str | None = None, end: str | None = None) -> int:
    recording = open_files(files)
    recording.verify()
    moment = reported(recording, is_being_written(recording), start, end)
    if as_json:
        from tracetui.views.json_report import moment_facts

        print(json.dumps(moment_facts(moment), indent=2))
    else:
        from rich.console import Console

        from tracetui.views.text_report import page

        Console().print(page(moment))
        if (whole := with_other_hosts(recording)) != recording.files:
            say(f"this run has more files: tracetui report {shlex.join(map(paths.shown, whole))}")
    return int(moment.verdict is not None)
