"""A line to type on, in the footer's place. An Input widget would cost two layouts of the screen for each use."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from rich.text import Text

from tracetui.views.text import MUTED, joined, plain

_LONGEST = 200


@dataclass
class Prompt:
    label: str
    example: str
    answer: Callable[[str], None]
    text: str = ""
    as_typed: bool = False
    """Every change is an answer, and cancelling answers with nothing."""

    def line(self, width: int) -> Text:
        lead = plain(f" {self.label} ", "bold blue")
        typed = self.text[-max(width - lead.cell_len - 1, 1) :]
        return joined(lead, typed, plain(" ", "reverse"), plain("" if typed else f" {self.example}", MUTED))

    def press(self, key: str, characters: str) -> bool:
        """False once it is over."""
        cancelled = key in ("escape", "ctrl+c")
        if cancelled or key == "ctrl+u":
            self.text = ""
        elif key == "backspace":
            self.text = self.text[:-1]
        else:
            self.text = (self.text + "".join(filter(str.isprintable, characters)))[:_LONGEST]
        if self.as_typed or (key == "enter" and self.text):
            self.answer(self.text)
        return not cancelled and key != "enter"
