"""Open what the user named: one recording as it is, or several merged."""

import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from tracetui.errors import UserError
from tracetui.job.control import running_jobs
from tracetui.job.paths import create_private, expand_home
from tracetui.recording.reader import Recording


def open_recording(path: Path) -> Recording:
    recording = Recording(expand_home(path))
    if not recording.end:
        recording.close()
        raise UserError(f"{recording.path} holds nothing readable: it was cut short at its start, or is damaged")
    return recording


def is_being_written(recording: Recording) -> bool:
    """By a collector on this host."""
    if recording.roster.finished:
        return False
    files = {file.resolve() for file in recording.files}
    return any(Path(job.settings.record).resolve() in files for job in running_jobs())


def open_recordings(paths: Sequence[Path], progress: Callable[[float], None]) -> Recording:
    recordings = list(map(open_recording, paths))
    if len(recordings) == 1:
        return recordings[0]
    from tracetui.analysis.merge import distinct, merge

    files = list(dict.fromkeys(recording.path for recording in recordings))
    recordings = distinct(recordings)
    if len(recordings) == 1:
        return recordings[0]
    with tempfile.TemporaryDirectory(prefix="tracetui-merged-", ignore_cleanup_errors=True) as folder:
        target = create_private(Path(folder) / "merged")
        merge(recordings, target, progress)
        merged = Recording(target)  # it stays readable while it is open
    merged.path = recordings[0].path.with_name(f"{recordings[0].path.name} and {len(recordings) - 1} more")
    merged.files = files
    for recording in recordings:
        recording.verify()
        for offset, what in recording.damage.items():
            in_other_files = f"{merged.damage[offset]}; " if offset in merged.damage else ""
            merged.damage[offset] = f"{in_other_files}{recording.path.name}: {what}"
    return merged
