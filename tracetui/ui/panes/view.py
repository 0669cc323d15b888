"""The widget that shows the chosen pane."""

from __future__ import annotations

from collections.abc import Callable

from rich.text import Text
from textual import events

from tracetui.ui.canvas import Canvas
from tracetui.ui.panes.pane import Pane
from tracetui.views.text import MUTED, fitted, joined, plain

_WHEEL_LINES = 3


class PaneView(Canvas):
    def __init__(self, pane: Pane, changed: Callable[[], None]) -> None:
        super().__init__("pane")
        self.pane, self._changed = pane, changed
        self.room = 1
        """How many lines of the body are in view."""
        self._head = self._length = 0

    def draw(self, width: int, height: int) -> None:
        pane, inner = self.pane, max(width - 3, 1)
        sheet = pane.sheet(inner, height)
        foot = sheet.foot[: max(height - len(sheet.head) - 3, 0)]
        self._head, self._length = len(sheet.head), sheet.length
        room = self.room = max(height - len(sheet.head) - len(foot), 1)
        pane.place(sheet.length, room)
        thumb = max(room * room // max(sheet.length, 1), 1)
        above = round((room - thumb) * pane.top / max(sheet.length - room, 1))
        body = []
        for y, number in enumerate(range(pane.top, pane.top + room)):
            chosen = number == pane.cursor and number < sheet.length
            text = fitted(sheet.line(number) if number < sheet.length else Text(), inner)
            line = joined(plain("▌", "blue") if chosen else " ", text, " ")
            line.stylize_before("on black" if chosen else "")
            bar = plain("┃", "blue") if above <= y < above + thumb else plain("│", MUTED)
            body.append(joined(line, bar) if sheet.length > room else line)
        self.show([*(joined(" ", line) for line in sheet.head), *body, *(joined(" ", fitted(f, inner)) for f in foot)])

    def scroll_by(self, lines: int) -> None:
        self.pane.scroll(lines)
        self._changed()

    def on_mouse_scroll_up(self) -> None:
        self.scroll_by(-_WHEEL_LINES)

    def on_mouse_scroll_down(self) -> None:
        self.scroll_by(_WHEEL_LINES)

    def on_click(self, event: events.Click) -> None:
        pane, y = self.pane, event.y - self._head
        here = pane.top if pane.cursor is None else pane.cursor
        if y == -1:
            pane.click_head(event.x - 1)
            self._changed()
        elif 0 <= y < self.room and event.x == self.size.width - 1:
            self.scroll_by(self._length * y // max(self.room - 1, 1) - here)
        elif 0 <= y < self.room and pane.cursor is not None:
            self.scroll_by(pane.top + y - here)
