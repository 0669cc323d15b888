"""What opens over the screen: a question, and the help."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Vertical, VerticalScroll
from textual.screen import ModalScreen
from textual.widgets import Static

from tracetui.ui.canvas import Canvas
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
    """One answer to a question, and its key."""

    key: str
    name: str
    explained: str
    colour: str = "blue"


class Question(ModalScreen[str]):
    """A dialog that is dismissed with the key of the user's choice."""

    def __init__(self, title: str, choices: Sequence[Choice]) -> None:
        super().__init__()
        self._question, self._choices = title, [*choices, Choice("esc", "Cancel", "", MUTED)]

    def compose(self) -> ComposeResult:
        with Vertical(classes="dialog") as dialog:
            dialog.border_title = self._question
            for choice in self._choices:
                key = plain(f" {choice.key} ".center(5), f"bold reverse {choice.colour}")
                label = joined(key, plain(f" {choice.name:<8}", "bold"), choice.explained)
                line = Canvas(f"choice-{choice.key}")
                line.show([label.on(click=f"screen.answer({choice.key!r})")])
                yield line

    def on_key(self, event: events.Key) -> None:
        event.stop()
        if event.key == "escape" or any(event.key == choice.key for choice in self._choices):
            self.action_answer(event.key)

    def action_answer(self, key: str) -> None:
        if self.is_active:  # keys or clicks that arrive together all come here, also those after the answer
            self.dismiss(key)


class Help(ModalScreen[None]):
    """A dialog that lists keys and what they do, under titles, and explains the lanes."""

    BINDINGS = [Binding("escape,q,question_mark,f1,ctrl+c", "dismiss")]

    def __init__(self, groups: Mapping[str, Sequence[tuple[str, str]]]) -> None:
        super().__init__()
        self._groups = groups

    def compose(self) -> ComposeResult:
        with VerticalScroll(classes="dialog") as dialog:
            dialog.border_title, dialog.border_subtitle = "Help", "↑↓ scroll · ctrl+p commands · esc close"
            yield Static(Lines(self._lines))

    def _lines(self, width: int) -> Iterator[Text]:
        left: list[Text] = []
        right: list[Text] = []
        for number, (title, group) in enumerate(self._groups.items()):
            keys = (joined(fitted(plain(key, "bold blue"), _KEY_WIDTH), does) for key, does in group)
            (left if number < 2 else right).extend([plain(title, "bold"), *keys, Text()])
        yield from side_by_side([left, right], (width - 3) // 2) if width > 2 * _HELP_COLUMN else left + right
        yield plain("Reading the lanes", "bold")
        for look in LOOKS.values():
            sample = joined(plain(look.glyph * 3, look.colour), f" {look.name:<10}")
            yield from wrapped(plain(look.meaning, MUTED), width, sample)
        for paragraph in _READING:
            yield from (Text(), *wrapped(plain(paragraph), width))
