"""A widget that shows the lines that it is handed, and repaints only those that changed."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import zip_longest

from rich.segment import Segment
from rich.text import Text
from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

from tracetui.views.text import console

Line = list[Segment]


def segments(text: Text) -> Line:
    if not text.spans:
        return [Segment(text.plain, console().get_style(text.style))]
    return list(text.render(console()))


class Canvas(Widget):
    ALLOW_SELECT = False

    def __init__(self, id: str) -> None:
        super().__init__(id=id)
        self._lines: list[Line] = []

    def show(self, lines: Iterable[Text | Line]) -> None:
        old, self._lines = self._lines, [segments(line) if isinstance(line, Text) else line for line in lines]
        width = self.size.width
        changed = [Region(0, y, width, 1) for y, (a, b) in enumerate(zip_longest(old, self._lines)) if a != b]
        if changed:
            self.refresh(*changed)

    def render_line(self, y: int) -> Strip:
        base = self.rich_style
        line = self._lines[y] if y < len(self._lines) else []
        return Strip(Segment.apply_style(line, base)).adjust_cell_length(self.size.width, base)
