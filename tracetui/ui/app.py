"""The application: it keeps time, and binds the keys and the command palette to the main screen."""

import os
from collections.abc import Iterable
from functools import partial
from typing import Any

from textual import events
from textual.app import App, SystemCommand
from textual.binding import Binding
from textual.screen import Screen

from tracetui.errors import UserError
from tracetui.ui import keys, theme
from tracetui.ui.screen import MainScreen
from tracetui.ui.session import Session

TICK = 0.1


class Viewer(App[None]):
    """The UI of one session."""

    CSS_PATH = "viewer.tcss"
    TITLE = "tracetui"
    AUTO_FOCUS = None
    BINDINGS = [Binding(c.keys, f"run({number})", priority=True) for number, c in enumerate(keys.COMMANDS)]

    def __init__(self, session: Session) -> None:
        scheme = None if os.environ.get("NO_COLOR") else theme.preferred()
        super().__init__(ansi_color=None if scheme else True)
        self.session, self.main = session, MainScreen(session, scheme)
        self.hung_up = False
        self.failure: UserError | None = None
        self.animation_level = "none"
        self.ansi_theme_dark, self.ansi_theme_light = theme.DARK.terminal, theme.LIGHT.terminal
        self.register_theme(theme.DARK.theme)
        self.register_theme(theme.LIGHT.theme)
        self.theme = scheme.name if scheme else "ansi-dark"

    def get_default_screen(self) -> MainScreen:
        return self.main

    def on_mount(self) -> None:
        self.set_interval(TICK, self.tick)

    async def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.Key | events.MouseDown | events.MouseScrollUp | events.MouseScrollDown):
            self.main.pacer.attend()
        await super().on_event(event)

    def on_resize(self) -> None:
        self.main.redraw()

    def tick(self) -> None:
        if not (self.is_running and self.main.is_mounted):  # its widgets are not there yet, or any more
            return
        try:
            self.main.tick()
        except UserError as error:
            self.failure = error
        stopped = self.session.stopping and not self.session.controls_job
        if self.failure or self.hung_up or stopped:
            self.exit()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        """A dialog or the prompt takes the keys while it is open."""
        return action != "run" or (self.screen is self.main and self.focused is None)

    def action_run(self, number: int) -> None:
        keys.COMMANDS[number].run(self.main)
        self.main.redraw()

    def action_press(self, shown: str) -> None:
        self.action_run([command.shown for command in keys.COMMANDS].index(shown))

    def get_system_commands(self, screen: Screen[Any]) -> Iterable[SystemCommand]:
        for number, command in enumerate(keys.LISTED):
            key = command.shown.replace("[", "\\[")
            yield SystemCommand(command.does, f"Key: {key}", partial(self.action_run, number))
        for pane, key in self.main.pane_keys.items():
            yield SystemCommand(f"Show {pane.title}", f"Key: {key}", partial(self.main.show_by_key, key))
