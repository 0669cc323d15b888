"""Lines of text on the screen."""

from collections.abc import Iterable
from functools import lru_cache
from itertools import zip_longest

from rich.segment import Segment
from rich.style import Style
from rich.text import Span, Text
from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

from tracetui.views.text import console

Line = list[Segment]


def segments(text: Text) -> Line:
    return _segments(text.plain, text.style, tuple(text.spans))


@lru_cache(1024)
def _segments(characters: str, style: Style | str, spans: tuple[Span, ...]) -> Line:
    if not spans:
        return [Segment(characters, console().get_style(style))]
    return list(Text(characters, style, spans=list(spans)).render(console()))


class Canvas(Widget):
    """A widget that shows the lines that it is handed, and repaints only those that changed."""

    ALLOW_SELECT = False

    def __init__(self, id: str) -> None:
        super().__init__(id=id)
        self.auto_links = False
        self._lines: list[Line] = []
        self._base, self._width = Style(), 0

    def show(self, lines: Iterable[Text | Line]) -> None:
        old, self._lines = self._lines, [segments(line) if isinstance(line, Text) else line for line in lines]
        width = self.size.width
        changed = [Region(0, y, width, 1) for y, (a, b) in enumerate(zip_longest(old, self._lines)) if a != b]
        if changed:
            self.refresh(*changed)

    def render_lines(self, crop: Region) -> list[Strip]:
        self._base, self._width = self.rich_style, self.size.width  # too slow to look up for every line
        return super().render_lines(crop)

    def render_line(self, y: int) -> Strip:
        line = self._lines[y] if y < len(self._lines) else []
        return Strip(Segment.apply_style(line, self._base)).adjust_cell_length(self._width, self._base)
