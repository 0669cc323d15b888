"""What opens over the screen: a question, and the help."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Vertical, VerticalScroll
from textual.screen import ModalScreen
from textual.widgets import Static

from tracetui.ui.bars import ButtonBar
from tracetui.ui.keys import GROUPS
from tracetui.views.states import LOOKS
from tracetui.views.text import MUTED, Lines, fitted, joined, plain, side_by_side, wrapped

_KEY_WIDTH = 10
_HELP_COLUMN = 46
_READING = (
    "A cell that holds several states is a bar as high as its share of compute, in front of the colour of what "
    "took most of the rest. A straggler's bars stand tall, while the others' sink into waiting.",
    "“whole run” shows the slowest step in each part of the run. The part in view is underlined.",
    "Click a lane to go there and select its collective. Drag to pan, and turn the wheel to zoom. "
    "Hold shift to select text.",
)


class Choice(NamedTuple):
    key: str
    name: str
    explained: str
    colour: str = "blue"


class Question(ModalScreen[str | None]):
    """Answers with the chosen key, or None."""

    def __init__(self, title: str, choices: Sequence[Choice]) -> None:
        super().__init__()
        self._question, self._choices = title, [*choices, Choice("esc", "Cancel", "", MUTED)]

    def compose(self) -> ComposeResult:
        with Vertical(classes="dialog") as dialog:
            dialog.border_title = self._question
            for choice in self._choices:
                bar = ButtonBar(f"choice-{choice.key}")
                key = plain(f" {choice.key} ".center(5), f"bold reverse {choice.colour}")
                label = joined(key, plain(f" {choice.name:<8}", "bold"), choice.explained)
                bar.offer([(label, partial(self._answer, choice.key))])
                yield bar

    def _answer(self, key: str) -> None:
        self.dismiss(None if key in ("esc", "escape") else key)

    def on_key(self, event: events.Key) -> None:
        event.stop()
        if event.key == "escape" or any(event.key == choice.key for choice in self._choices):
            self._answer(event.key)


class Help(ModalScreen[None]):
    BINDINGS = [Binding("escape,q,question_mark,f1,ctrl+c", "dismiss")]

    def compose(self) -> ComposeResult:
        with VerticalScroll(classes="dialog") as dialog:
            dialog.border_title, dialog.border_subtitle = "Help", "↑↓ scroll · ctrl+p commands · esc close"
            yield Static(Lines(_help))


def _help(width: int) -> Iterator[Text]:
    groups = [
        [
            plain(title, "bold"),
            *(joined(fitted(plain(c.shown, "bold blue"), _KEY_WIDTH), c.does) for c in group),
            Text(),
        ]
        for title, group in GROUPS.items()
    ]
    left, right = ([line for group in half for line in group] for half in (groups[:2], groups[2:]))
    yield from side_by_side([left, right], (width - 3) // 2) if width > 2 * _HELP_COLUMN else left + right
    yield plain("Reading the lanes", "bold")
    for look in LOOKS.values():
        yield from wrapped(
            plain(look.meaning, MUTED), width, joined(plain(look.glyph * 3, look.colour), f" {look.name:<10}")
        )
    for paragraph in _READING:
        yield from (Text(), *wrapped(plain(paragraph), width))
