"""A line to type on, in the footer's place."""

from __future__ import annotations

from collections.abc import Callable

from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Horizontal
from textual.widgets import Input, Label

_NO_CONTROL_CODES = r"[^\x00-\x1f\x7f-\x9f]*"


class Prompt(Horizontal):
    """A label and an input, which are hidden until something is asked."""

    BINDINGS = [Binding("escape,ctrl+c", "cancel", priority=True)]

    def compose(self) -> ComposeResult:
        self._label = Label(markup=False)
        self._input = Input(restrict=_NO_CONTROL_CODES, max_length=200, select_on_focus=False, compact=True)
        self._input.cursor_blink = False
        yield from (self._label, self._input)

    def ask(self, label: str, example: str, answer: Callable[[str], None], edited: str | None = None) -> None:
        """If there is text to be `edited`, every change is an answer, and cancelling answers with nothing."""
        self._answer, self._as_typed = answer, edited is not None
        self._label.update(label)
        self._input.placeholder, self._input.value = example, edited or ""
        self._input.action_end()
        self.display = True
        self.screen.set_focus(self._input)  # at once, or keys that were typed ahead would run commands

    def on_input_changed(self, event: Input.Changed) -> None:
        if self.display and self._as_typed:
            self._answer(event.value)

    def on_input_submitted(self, event: Input.Submitted) -> None:
        self._close(event.value)

    def action_cancel(self) -> None:
        self._close("")

    def _close(self, text: str) -> None:
        self.display = False
        self.screen.set_focus(None)
        if text or self._as_typed:
            self._answer(text)
