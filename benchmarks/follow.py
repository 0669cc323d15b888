"""The live UI on a recording that a benchmark makes grow, with no collector: python -m benchmarks.follow FILE."""

import sys
from pathlib import Path
from types import SimpleNamespace

from tracetui.cli.tuning import tune_for_reading

if __name__ == "__main__":
    tune_for_reading()
    from tracetui import ui
    from tracetui.recording.reader import Recording

    ui.watch(Recording(Path(sys.argv[1])), SimpleNamespace(watch=lambda closely: True))
