"""Open the recordings that a command was given."""

from pathlib import Path

from tracetui.analysis.opening import open_recordings
from tracetui.cli.terminal import progress_bar
from tracetui.job import paths
from tracetui.recording.reader import Recording


def open_files(files: list[Path]) -> Recording:
    """With none, those of the newest run."""
    if not files:
        from tracetui.views.run_list import newest_run

        files = newest_run()
    with progress_bar("Merging") as advance:
        return open_recordings(files, advance)


def with_other_hosts(recording: Recording) -> list[Path]:
    """If it is one file that lacks some workers, those beside it that are of its run are added."""
    layout, path = recording.roster.layout, recording.path
    if len(recording.files) > 1 or layout.workers.keys() >= {*layout.names}:
        return recording.files
    from tracetui.views.run_list import files_of_run

    return files_of_run(path, paths.recordings_in([path, path.parent]))
