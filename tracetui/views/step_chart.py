"""Step time over a stretch of the run: as a chart, and as the level that it moved to."""

from itertools import groupby

import numpy as np
from rich.text import Text

from tracetui.diagnosis import wording
from tracetui.events import types as ev
from tracetui.model.timeline import Ints, cell_edges
from tracetui.recording.blocks import BlockKind
from tracetui.recording.reader import Recording
from tracetui.recording.steps import step_bins
from tracetui.views.text import MUTED, clock_time, joined, plain
from tracetui.views.time_marks import round_intervals

_EIGHTHS = " ▁▂▃▄▅▆▇█"
_CELLS = 480
"""More than any chart has columns, so that the words do not depend on its width."""
_MANY_CHAPTERS = 100
_LEAST_STEPS_A_CHAPTER = 10
"""A header counts whole steps, so with fewer its mean step is too rough."""
_HEADROOM = 1.15
_OUTLIER = 2
"""Times the 90th percentile. Taller bars are cut off, or one stall would flatten all the others."""
_LEAST_CHANGE = 1.3
_LEAST_READINGS = 10
_LABEL_SPACING = 28


def _cell_count(recording: Recording, began: int, ended: int) -> int:
    """With fewer cells than chapters, only the chapters' headers are read, which is many times quicker."""
    counts = [block.value for block in recording.index[BlockKind.TOTALS] if began < block.last <= ended]
    if len(counts) < _MANY_CHAPTERS or counts[-1] - counts[0] < _LEAST_STEPS_A_CHAPTER * len(counts):
        return _CELLS
    return min(len(counts) * 9 // 10, _CELLS)


class StepChart:
    """The mean step time in each part of a stretch."""

    def __init__(self, recording: Recording, began: int, ended: int) -> None:
        self._cell_count = cells = _cell_count(recording, began, ended)
        self._edges = cell_edges(began, max(ended, began + cells), cells)
        # The outer two cells take the steps that lie outside the stretch.
        outer = np.concatenate([[min(recording.begin, began - 1)], self._edges, [self._edges[-1] + 1]])
        means = step_bins(recording, outer).mean[1:-1]
        self._cells = np.flatnonzero(means)
        """Those in which a step ended."""
        self._means: Ints = means[self._cells]

    @property
    def is_empty(self) -> bool:
        return not len(self._cells)

    def change(self) -> int | None:
        """The time that best splits it into two levels, if they are far apart and hardly overlap."""
        count = len(self._means)
        if count < 2 * _LEAST_READINGS:
            return None
        logs = np.log(self._means)
        sizes = np.arange(1, count)
        split = int(np.argmax((logs - logs.mean()).cumsum()[:-1] ** 2 / (sizes * (count - sizes)))) + 1
        if min(split, count - split) < _LEAST_READINGS:
            return None
        fast, slow = sorted(np.split(self._means, [split]), key=lambda means: float(np.median(means)))
        if np.median(slow) < _LEAST_CHANGE * np.median(fast) or np.percentile(slow, 15) <= np.percentile(fast, 85):
            return None
        return int(self._edges[self._cells[split - 1] + 1])

    def _columns(self, width: int) -> Ints:
        """A cell in which no step ended shows the step that it is part of."""
        following = np.searchsorted(self._cells, np.arange(self._cell_count))
        filled = np.append(self._means, self._means[-1])[following]
        starts = np.arange(width) * self._cell_count // width
        return np.asarray(np.add.reduceat(filled, starts) // np.diff(starts, append=self._cell_count).clip(1))

    def rows(self, width: int, height: int) -> list[tuple[str, Text]]:
        """Top first, each with the round time that lies in it, if any."""
        columns = self._columns(width)
        top = _HEADROOM * min(float(columns.max()), _OUTLIER * float(np.percentile(self._means, 90)))
        eighths = np.rint(columns / top * 8 * height).clip(1, 8 * height).astype(np.int64)
        styles = ["yellow" if took > top else "dim blue" for took in columns.tolist()]
        interval = next(interval for interval in round_intervals() if interval * max(height / 3, 2) >= top)
        scale = {int(took / top * height): wording.duration(took) for took in range(interval, int(top), interval)}
        rows = []
        for row in reversed(range(height)):
            glyphs = (_EIGHTHS[level] for level in (eighths - 8 * row).clip(0, 8).tolist())
            runs = groupby(zip(glyphs, styles), key=lambda cell: cell[1])
            line = joined(*(plain("".join(glyph for glyph, _ in run), style) for style, run in runs))
            rows.append((scale.get(row, "") if height > 2 else "", line))
        return rows

    def axis(self, width: int) -> Text:
        """Clock times at both ends, and between them where there is room."""
        began, ended = int(self._edges[0]), int(self._edges[-1])
        parts = max(min(width // _LABEL_SPACING, (ended - began) // ev.SECOND), 1)
        line = ""
        for part in range(parts):
            label = clock_time(began + (ended - began) * part // parts, today=ended)
            line = line.ljust(width * part // parts, "─") + f"{'┴' if part else '└'} {label} "
        last = f" {clock_time(ended)} ┘"
        return plain(line.ljust(width - len(last), "─") + last, MUTED)
