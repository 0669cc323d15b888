"""`tracetui compare`."""

import json
from pathlib import Path

from tracetui.analysis.comparison import Comparison, Doubt
from tracetui.cli.commands.files import open_files, with_other_hosts
from tracetui.errors import UserError
from tracetui.job import paths
from tracetui.recording.reader import Recording


def compare(before: Path, after: Path, as_json: bool, limit: float | None) -> int:
    comparison = Comparison(_open_run(paths.expand_home(before)), _open_run(paths.expand_home(after)))
    if as_json:
        from tracetui.views.comparison_json import comparison_facts

        print(json.dumps(comparison_facts(comparison, limit), indent=2))
    else:
        from rich.console import Console

        from tracetui.views.comparison_text import comparison_page

        Console().print(comparison_page(comparison, limit))
    exceeds = comparison.exceeds(limit)
    return 2 if isinstance(exceeds, Doubt) else int(exceeds)


def _open_run(place: Path) -> Recording:
    """A folder stands for the run in it, and one host's file for those of all its hosts."""
    files = paths.recordings_in([place])
    if not files:
        raise UserError(f"there is no recording in {place}")
    recording = open_files(files)
    whole = with_other_hosts(recording)
    return recording if whole == recording.files else open_files(whole)
