"""`tracetui attach` and `tracetui replay`."""

import shlex
from contextlib import suppress
from pathlib import Path

from tracetui import ui
from tracetui.cli.commands.files import open_files
from tracetui.cli.terminal import has_terminal
from tracetui.diagnosis import wording
from tracetui.errors import UserError, printable
from tracetui.events import types as ev
from tracetui.job import hub_address, paths
from tracetui.job.control import LocalControl, find_job
from tracetui.job.settings import Settings
from tracetui.recording.reader import Recording
from tracetui.views.profile import profile_text, saved
from tracetui.views.verdict import verdict_text


def _need_terminal() -> None:
    if not has_terminal():
        raise UserError("the UI needs a terminal; `tracetui report FILE` prints the same facts")


def _leave_behind(recording: Recording, *lines: str) -> None:
    """What stays in the terminal, if there still is one."""
    verdicts = [verdict_text(finding) for finding in recording.roster.findings() if ev.stands(finding)]
    profile = recording.roster.profile
    profiles = [profile_text(profile)] if profile and saved(profile) else []
    with suppress(UserError):
        print(*verdicts, *profiles, *map(printable, lines), sep="\n", flush=True)


def watch_local(settings: Settings, folder: Path | None) -> int:
    """Returns the job's exit code, or 0 if it runs on."""
    recording, control = Recording(Path(settings.record)), None
    with suppress(OSError):  # a short job may be over already
        control = LocalControl(folder) if folder else None
    ui.watch(recording, control)
    recording.refresh()
    finished = recording.roster.finished
    ending = recording.roster.ending
    if finished and ending and not ending.by_signal:
        status = f"The job was ended, because {ending.reason}."
    elif finished:
        status = f"The job {wording.exit_status(finished.code)}."
    elif control and control.watch():
        status = f"The job runs on. To return to it: tracetui attach {settings.root}"
    else:
        status = "The collector has gone, so the job may still be running, untraced."
    logs = [f"Output:    {' '.join(map(paths.shown, settings.logs.values()))}"] if settings.logs else []
    _leave_behind(recording, status, f"Recording: {shlex.quote(paths.shown(settings.record))}", *logs)
    return (finished and finished.code) or 0


def attach(name: str | None, at_hub: str | None) -> None:
    if name and hub_address.is_address(name):
        _attach_to_hub(hub_address.check_hub(name), at_hub)
        return
    job = find_job(name or at_hub)
    _need_terminal()
    watch_local(job.settings, job.folder)


def _attach_to_hub(address: str, job: str | None) -> None:
    from tracetui.cli.commands.running import open_at_hub

    with open_at_hub(address, job) as (recording, control):
        _need_terminal()
        ui.watch(recording, control)
    _leave_behind(recording, f"The hub at {address} has the recording.")


def replay(files: list[Path]) -> None:
    recording = open_files(files)
    _need_terminal()
    ui.watch(recording)
    _leave_behind(recording, f"Recording: {shlex.join(map(paths.shown, recording.files))}")
