"""`tracetui list`."""

import json
import shlex
import shutil
from pathlib import Path
from typing import Any

from rich.cells import cell_len, set_cell_size

from tracetui.analysis import identity
from tracetui.cli.terminal import progress_bar
from tracetui.diagnosis import wording
from tracetui.errors import printable, say
from tracetui.events.types import SECOND
from tracetui.job import paths
from tracetui.job.control import running_jobs
from tracetui.views.run_list import Digest, ListedRun, list_runs
from tracetui.views.typed_times import local_time

_TITLES = ("began", "command", "length", "step", "outcome", "recording")
_COMMAND = _TITLES.index("command")
_NUMERIC = (_TITLES.index("length"), _TITLES.index("step"))
_NARROWEST_COMMAND = 24
_GAP = "  "


def list_jobs(named: list[Path], as_json: bool) -> None:
    running = [Path(job.settings.record) for job in running_jobs()]
    files = paths.recordings_in(list(map(paths.expand_home, named)) or [*paths.usual_folders(), *running])
    with progress_bar("Reading") as advance:
        runs, unreadable = list_runs(files, running, advance)
    if as_json:
        problems = [{"recording": str(file), "problem": problem} for file, problem in unreadable]
        print(json.dumps({"runs": list(map(_facts, runs)), "unreadable": problems}, indent=2))
    elif files:
        table = _aligned([list(_TITLES), *map(_row, runs)]) if runs else []
        print("\n".join([*table, *(f"! {_one_line(problem)}" for _, problem in unreadable)]))
    else:
        where = wording.listed(map(str, named)) or f"this folder or {paths.DEFAULT_FOLDER}/"
        say(f"there is no recording in {where}")


def _facts(run: ListedRun) -> dict[str, Any]:
    digest, headline = run.digest, run.digest.headline
    is_timed = digest.are_training_steps and digest.step_mean is not None
    return {
        "job": {
            "id": identity.shown(digest.claim.job),
            "attempt": identity.shown(digest.claim.attempt),
            "command": digest.command,
            "recordings": list(map(str, run.files)),
        },
        "state": "finished" if digest.finished else "running" if digest.running else "cut short",
        "exit_code": digest.finished.code if digest.finished else None,
        "began": run.began / SECOND,
        "ended": run.ended / SECOND,
        "training_steps": digest.steps if digest.are_training_steps else None,
        "step_seconds": round(digest.step_mean or 0) / SECOND if is_timed else None,
        "finding": {"kind": headline.kind, "severity": headline.severity, "culprits": headline.culprits}
        if headline
        else None,
    }


def _row(run: ListedRun) -> list[str]:
    digest, others = run.digest, len(run.files) - 1
    step = "–" if digest.step_mean is None else wording.duration(digest.step_mean)
    cells = [
        local_time(run.began, "%Y-%m-%d %H:%M"),
        _command(digest.command),
        wording.duration(run.ended - run.began),
        step if digest.are_training_steps or digest.step_mean is None else f"~{step}",
        _outcome(digest),
        shlex.quote(paths.shown(run.files[0])) + (f" +{others}" if others else ""),
    ]
    return list(map(_one_line, cells))


def _command(words: list[str]) -> str:
    """Folders would leave no room for what tells two runs apart."""
    return shlex.join(wording.base_name(word) if word.startswith("/") else word for word in words)


def _outcome(digest: Digest) -> str:
    parts = [digest.condition]
    if digest.headline:
        parts.append(f"{digest.headline.kind} {wording.listed(digest.headline.culprits)}".strip())
    if digest.finished and digest.finished.code:
        parts.append(f"exit {digest.finished.code}")
    if digest.running:
        parts.append("still running")
    if digest.damaged:
        parts.append("damaged")
    return ", ".join(parts)


def _one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n").replace("\t", " ")


def _aligned(rows: list[list[str]]) -> list[str]:
    """Only the command is cut, and never a path, which is there to be copied."""
    widths = [max(map(cell_len, column)) for column in zip(*rows)]
    spare = shutil.get_terminal_size((200, 24)).columns - sum(widths) - len(_GAP) * (len(widths) - 1)
    widths[_COMMAND] = min(widths[_COMMAND], max(widths[_COMMAND] + spare, _NARROWEST_COMMAND))
    return [_GAP.join(map(_padded, row, widths, range(len(row)))).rstrip() for row in rows]


def _padded(text: str, width: int, column: int) -> str:
    if cell_len(text) > width:
        return f"{set_cell_size(text, width - 1)}…"
    return text.rjust(width) if column in _NUMERIC else set_cell_size(text, width)
