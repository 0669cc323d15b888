"""A line to type on, which takes the footer's place."""

from __future__ import annotations

from collections.abc import Callable

from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Horizontal
from textual.widgets import Input, Label


class Prompt(Horizontal):
    BINDINGS = [Binding("escape,ctrl+c", "cancel", priority=True)]

    def __init__(self, closed: Callable[[], None]) -> None:
        super().__init__(id="prompt")
        self._closed_callback = closed
        self._answer: Callable[[str], None] | None = None
        self._as_typed = False

    def compose(self) -> ComposeResult:
        yield Label(markup=False)
        yield Input(compact=True, max_length=200, disabled=True)

    def ask(self, label: str, example: str, value: str, answer: Callable[[str], None], as_typed: bool) -> None:
        """With `as_typed`, every change is an answer, and cancelling answers with nothing."""
        field = self.query_one(Input)
        self.query_one(Label).update(label)
        field.placeholder, field.value, field.disabled, field.cursor_blink = example, value, False, False
        self._answer, self._as_typed, self.display = answer, as_typed, True
        self.screen.set_focus(field)

    def _close(self, value: str | None) -> None:
        answer, self._answer, self.display = self._answer, None, False
        self.screen.set_focus(None)
        self.query_one(Input).disabled = True
        if answer and value is not None:
            answer(value)
        self._closed_callback()

    def on_input_changed(self, event: Input.Changed) -> None:
        if self._answer and self._as_typed:
            self._answer(event.value)

    def on_input_submitted(self, event: Input.Submitted) -> None:
        self._close(event.value)

    def action_cancel(self) -> None:
        self._close("" if self._as_typed else None)
