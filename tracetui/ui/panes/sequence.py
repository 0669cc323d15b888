"""The members' last collectives, side by side."""

from __future__ import annotations

from rich.text import Text

from tracetui.ui.panes.pane import Pane, Sheet
from tracetui.views.sequence import Sequence


class SequencePane(Pane):
    title = "Sequence"
    hints = (("[ ]", "by collective"),)
    _built: tuple[object, list[Text]] = (None, [])
    _scrolled = False

    def scroll(self, lines: int) -> None:
        self.top, self._scrolled = self.top + lines, True

    def sheet(self, width: int, height: int) -> Sheet:
        key = self.session.moment, width
        if key != self._built[0]:
            self._built = key, Sequence(self.session.moment).lines(width)
        lines = self._built[1]
        if not lines:
            return Sheet.empty("No replica has entered a collective lately.", width)
        if not self._scrolled:
            self.top = len(lines)  # what matters is at the end
        return Sheet.of(lines[1:], lines[:1])
