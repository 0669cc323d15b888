"""`tracetui export` and `share`."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from tracetui.analysis import sharing
from tracetui.analysis.opening import is_being_written
from tracetui.cli.commands.files import open_files
from tracetui.cli.terminal import progress_bar
from tracetui.errors import UserError, say
from tracetui.job import paths
from tracetui.views.inventory import inventory_lines


@contextmanager
def _new_file(path: Path) -> Iterator[BinaryIO]:
    try:
        created = paths.create_private(paths.expand_home(path))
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
