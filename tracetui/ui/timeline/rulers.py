"""The rows around the lanes: steps and findings above, the time axis and the whole run's step times below."""

import math
from itertools import groupby

import numpy as np
from rich.segment import Segment

from tracetui.events import types as ev
from tracetui.events.kinds import Severity
from tracetui.model.timeline import Ints
from tracetui.recording.reader import Recording
from tracetui.recording.steps import step_ends
from tracetui.ui.canvas import Line
from tracetui.views.text import MUTED, SEVERITY_COLOURS, clock_time, console
from tracetui.views.time_marks import extents, round_intervals, round_numbers, round_times

_SPARKS = "▁▂▃▄▅▆▇█"
_SLOW = 3
"""Times the usual step."""


class Ruler:
    """A row of cells over a stretch of time."""

    def __init__(self, edges: Ints, fill: str = " ") -> None:
        self._t0, self._each = int(edges[0]), max(int(edges[-1] - edges[0]), 1) / (len(edges) - 1)
        self.cells = [(fill, MUTED)] * (len(edges) - 1)

    def cell(self, t: int) -> int:
        return math.floor((t - self._t0) / self._each)

    def between(self, begin: int, end: int) -> range:
        return range(max(self.cell(begin), 0), min(self.cell(end) + 1, len(self.cells)))

    def write(self, x: int, text: str, style: str = MUTED) -> None:
        if 0 <= x <= len(self.cells) - len(text):
            self.cells[x : x + len(text)] = [(character, style) for character in text]

    def line(self) -> Line:
        runs = groupby(self.cells, key=lambda cell: cell[1])
        return [Segment("".join(glyph for glyph, _ in run), console().get_style(style)) for style, run in runs]


def marks(recording: Recording, edges: Ints) -> Line:
    ruler = Ruler(edges)
    steps = step_ends(recording, int(edges[0]), int(edges[-1]))
    if steps:
        size = len(f"{steps[-1][1]:,}") + 3
        cells = max(ruler.cell(steps[-1][0]) - ruler.cell(steps[0][0]), 1)
        every = next(n for n in round_numbers() if n * cells >= size * (len(steps) - 1))
        if len(steps) * 3 <= cells:
            for t, _ in steps:
                ruler.write(ruler.cell(t), "╷")
        free = 0
        consecutive = steps[-1][1] - steps[0][1] == len(steps) - 1
        for t, number in steps[-steps[0][1] % every :: every] if consecutive else steps:
            label = f"{number:,}╷"  # a step's number stands before its end
            x = ruler.cell(t) - len(label) + 1
            if x >= free:
                ruler.write(x, label)
                free = x + len(label) + 1
    trimmed = recording.roster.trimmed
    for x in ruler.between(recording.begin, trimmed.t) if trimmed else ():
        if ruler.cells[x][0] == " " and not recording.has_detail(int(edges[x]), int(edges[x + 1])):
            ruler.write(x, "~")
    for finding, begin, end in extents(recording):
        if covered := ruler.between(begin, end):
            _mark(ruler, covered, finding, starts_here=ruler.cell(begin) >= 0)
    return ruler.line()


def _mark(ruler: Ruler, covered: range, finding: ev.Finding, starts_here: bool) -> None:
    style, word, x = f"bold {SEVERITY_COLOURS[finding.severity]}", f" {finding.severity} ", covered.start
    ruler.write(x, ("▼" if starts_here else "━").ljust(len(covered), "━"), style)
    if len(covered) >= len(word) + 3:
        ruler.write(x + 2, word, style)
    elif finding.severity != Severity.NOTE:
        ruler.write(covered.stop if covered.stop + len(word) <= len(ruler.cells) else x - len(word), word, style)


def axis(edges: Ints, playhead: int) -> Line:
    ruler, first, last = Ruler(edges, "─"), int(edges[0]), int(edges[-1])
    each = int(edges[1] - edges[0])
    for interval in round_intervals():
        if interval >= each * (len(clock_time(last, interval)) + 4):
            break
    for t in round_times(first, last, interval):
        ruler.write(ruler.cell(t), f"┴ {clock_time(t, interval)} ")
    x = min(ruler.cell(playhead), len(ruler.cells) - 1)
    left = right = x
    while 0 < left < len(ruler.cells) and ruler.cells[left][0] not in "─┴":  # no half-hidden label
        left -= 1
    while 0 <= right < len(ruler.cells) - 1 and ruler.cells[right][0] not in "─┴":
        right += 1
    ruler.write(left + 1, "─" * (right - left))
    ruler.write(x, "▶" if playhead > last else "▲", "bold")
    return ruler.line()


def step_strip(recording: Recording, edges: Ints, slowest: Ints, window: tuple[int, int] | None) -> Line:
    """Each cell shows its slowest step, so that no stall is averaged away. The part in view is underlined."""
    ruler, each = Ruler(edges), max(int(edges[1] - edges[0]), 1)
    usual = float(np.median(slowest[slowest > 0])) if slowest.any() else 1
    for x, took in reversed(list(enumerate(slowest.tolist()))):
        if took:
            spark = _SPARKS[min(max(round(2 + 1.5 * math.log2(took / usual)), 0), len(_SPARKS) - 1)]
            start = max(x - took // each, 0)
            ruler.write(start, spark * (x + 1 - start), "yellow" if took > _SLOW * usual else "blue")
    for finding, begin, end in extents(recording):
        if finding.severity != Severity.NOTE and (covered := ruler.between(begin, end)):
            ruler.write(covered.start, "▇".ljust(len(covered), "━"), SEVERITY_COLOURS[finding.severity])
    for x in ruler.between(*window) if window else ():
        glyph, style = ruler.cells[x]
        ruler.cells[x] = glyph, f"{style} underline on black"
    return ruler.line()
