"""The light and the dark theme. Backgrounds are close to grey, so that they survive a 256-colour terminal."""

from __future__ import annotations

import os
from dataclasses import dataclass
from functools import cached_property

from rich.terminal_theme import TerminalTheme
from textual.color import Color
from textual.theme import Theme

_NAMES = ("red", "green", "yellow", "blue", "magenta", "cyan")


@dataclass(frozen=True, eq=False)
class Palette:
    name: str
    background: str
    panel: str
    cursor: str
    foreground: str
    muted: str
    colours: tuple[str, ...]
    """In the order of _NAMES."""
    tints: dict[str, str]
    """What lies behind a bar. Each is close to one of the 256 standard colours."""

    def colour(self, name: str) -> Color:
        """What one of the views' colour names stands for."""
        return Color.parse(dict(zip(_NAMES, self.colours), background=self.background).get(name, self.muted))

    @cached_property
    def theme(self) -> Theme:
        red, green, yellow, blue, magenta, _ = self.colours
        return Theme(
            self.name, primary=blue, secondary=magenta, accent=blue, warning=yellow, error=red, success=green,
            foreground=self.foreground, background=self.background, surface=self.panel, panel=self.panel,
            dark=self is DARK,
        )  # fmt: skip

    @cached_property
    def terminal(self) -> TerminalTheme:
        def rgb(*colours: str) -> list[tuple[int, int, int]]:
            return [Color.parse(colour).rgb for colour in colours]

        background, foreground = rgb(self.background, self.foreground)
        normal, bright = (rgb(black, *self.colours, self.foreground) for black in (self.cursor, self.muted))
        return TerminalTheme(background, foreground, normal, bright)


DARK = Palette(
    "tracetui-dark", "#16171b", "#24262c", "#35383f", "#dcdfe5", "#878d99",
    ("#ff6b6b", "#58c48c", "#f0b64d", "#6ca8f7", "#c792ea", "#56c7d9"),
    {"yellow": "#745524", "magenta": "#554078", "cyan": "#27555f", "blue": "#2c4c7a"},
)  # fmt: skip
LIGHT = Palette(
    "tracetui-light", "#fbfbfb", "#ececed", "#d9dadd", "#22252b", "#69707c",
    ("#cc2936", "#1b8150", "#a86500", "#1f62c9", "#8a3fc0", "#0b7688"),
    {"yellow": "#f0dab4", "magenta": "#dcd0f4", "cyan": "#b8dde0", "blue": "#b9d6f8"},
)  # fmt: skip


def preferred() -> Palette:
    """Some terminals give their background's number in COLORFGBG."""
    terminal_is_light = os.environ.get("COLORFGBG", "").rpartition(";")[2] in ("7", "15")
    return {"light": LIGHT, "dark": DARK}.get(
        os.environ.get("TRACETUI_THEME", ""), LIGHT if terminal_is_light else DARK
    )
