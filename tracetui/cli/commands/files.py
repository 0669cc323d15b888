"""`tracetui report`, `export` and `share`."""

import json
import os
import shlex
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from tracetui.analysis import sharing
from tracetui.analysis.opening import is_being_written, open_recordings
from tracetui.cli.terminal import progress_bar
from tracetui.errors import UserError, say
from tracetui.job import paths
from tracetui.recording.reader import Recording
from tracetui.views.inventory import inventory_lines
from tracetui.views.run_list import files_of_run, newest_run
from tracetui.views.stretch import reported


def open_files(files: list[Path]) -> Recording:
    with progress_bar("Merging") as advance:
        return open_recordings(files, advance)


def with_other_hosts(recording: Recording) -> list[Path]:
    """If it is one file that lacks some workers, those beside it that are of its run are added."""
    layout, path = recording.roster.layout, recording.path
    if len(recording.files) > 1 or layout.workers.keys() >= {*layout.names}:
        return recording.files
    return files_of_run(path, paths.recordings_in([path, path.parent]))


def report(files: list[Path], as_json: bool, start: str | None = None, end: str | None = None) -> int:
    recording = open_files(files or newest_run())
    recording.verify()
    moment = reported(recording, is_being_written(recording), start, end)
    if as_json:
        from tracetui.views.json_report import moment_facts

        print(json.dumps(moment_facts(moment), indent=2))
    else:
        from rich.console import Console

        from tracetui.views.text_report import page_of

        Console().print(page_of(moment))
        if (whole := with_other_hosts(recording)) != recording.files:
            say(f"this run has more files: tracetui report {shlex.join(map(paths.shown, whole))}")
    return int(moment.verdict is not None)


@contextmanager
def _new_file(path: Path) -> Iterator[BinaryIO]:
    try:
        created = paths.create_private(path.expanduser())
    except FileExistsError as error:
        raise UserError(f"{path} exists, and is never overwritten: choose another name") from error
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}") from error
    try:
        with created.open("wb") as file:
            yield file
    except BaseException as error:
        os.unlink(created)
        if isinstance(error, OSError):
            raise UserError(f"cannot write {path}: {error.strerror}") from error
        raise


def _say_unreadable(reasons: Iterable[str]) -> None:
    for what in sorted(set(reasons)):
        say(f"part of the recording is left out: {what}")


def export(files: list[Path], target: Path, keep_text: bool) -> None:
    if target.suffix.lower() in (".html", ".htm"):
        _export_page(files, target, keep_text)
    else:
        _export_trace(files, target, keep_text)


def _export_page(files: list[Path], target: Path, keep_text: bool) -> None:
    from tracetui.views.html_report.page import needed_blocks, page

    recording = open_files(files)
    running = is_being_written(recording)
    with _new_file(target) as file:
        with progress_bar("Copying") as advance:
            copy, inventory = sharing.temporary_copy(recording, needed_blocks(recording), keep_text, advance)
        file.write(page(copy, running).encode())
    _say_unreadable([*inventory.unreadable, *copy.damage.values()])
    say("\n".join([f"wrote {target}, which holds at most:", *inventory_lines(inventory, keep_text)]))


def _export_trace(files: list[Path], target: Path, keep_text: bool) -> None:
    from tracetui.views.perfetto.trace import export as write_trace

    recording, unreadable = open_files(files), set[str]()
    with _new_file(target) as file:
        if not keep_text:
            with progress_bar("Copying") as advance:
                recording, inventory = sharing.temporary_copy(recording, recording.in_order(), keep_text, advance)
            unreadable = inventory.unreadable
        with progress_bar("Exporting") as advance:
            write_trace(recording, file, advance)
    _say_unreadable([*unreadable, *recording.damage.values()])
    say(f"wrote {target}; open it at https://ui.perfetto.dev")


def share(files: list[Path], target: Path, keep_text: bool) -> None:
    recording = open_files(files)
    with _new_file(target) as file, progress_bar("Copying") as advance:
        inventory = sharing.write_copy(recording, file, keep_text, advance)
    _say_unreadable(inventory.unreadable)
    say("\n".join([f"wrote {target}, which holds:", *inventory_lines(inventory, keep_text)]))
