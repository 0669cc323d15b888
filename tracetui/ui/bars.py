"""The one-line bars: the header, the tabs and the footer."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from rich.text import Text
from textual import events

from tracetui.diagnosis import wording
from tracetui.events import types as ev
from tracetui.ui.canvas import Canvas
from tracetui.ui.panes.pane import Pane
from tracetui.ui.playhead import Mode
from tracetui.ui.session import Session
from tracetui.views import health
from tracetui.views.text import MUTED, SEVERITY_COLOURS, dotted, joined, plain, spread

_ROOM_FOR_NAME = 14
_HINTED_KEYS = {"←→": "left", "+-": "plus", "[ ]": "right_square_bracket", "< >": "greater_than_sign", ", .": "comma"}
_HINTED_KEYS |= {"⏎": "enter", "esc": "escape", "^p": "ctrl+p", "/": "slash", "?": "question_mark"}


def header(session: Session, width: int) -> Text:
    moment, state = session.moment, session.health()
    leader, badges = moment.leader, [plain(f" {state.word} ", f"bold reverse {state.colour}")]
    if session.stopping:
        badges.append(plain(" STOPPING ", "bold reverse blue"))
    latest = next(filter(ev.stands, moment.roster.findings()), None)
    if session.live and latest and not moment.verdict:  # looking back must not hide that it hangs now
        badges.append(plain(f" NOW: {latest.severity.upper()} ", f"bold reverse {SEVERITY_COLOURS[latest.severity]}"))
    pace = ""
    over = moment.has_happened(moment.roster.finished)
    if leader.period and not over and moment.t - leader.last_step < max(3 * leader.period, ev.SECOND):
        rate = ev.SECOND / leader.period
        pace = f"{rate:,.{int(rate < 100)}f}/s" if rate >= 1 else f"{wording.duration(leader.period)} each"
    warnings = [label for label in session.warnings() if label.upper() != state.word]
    parts = [
        plain(f"! {', '.join(warnings)}" if warnings else "", "yellow"),
        dotted(f"step {leader.steps:,}" if leader.steps else "", plain(pace, MUTED)),
        joined(*badges, between=" "),
    ]
    if joined(*parts, between="   ").cell_len > width - _ROOM_FOR_NAME and warnings:
        parts[0] = plain(f"! {wording.plural(len(warnings), 'warning')}", "yellow")
    right = joined("  ", joined(*parts, between="   "))
    name, about = plain(f" {health.program(moment)}", "bold"), [health.strategy(moment), health.extent(moment)]
    about[0] = about[0].replace("Strategy", "")
    choices = [dotted(name, *(plain(part, MUTED) for part in about[skip:])) for skip in range(3)]
    return spread(next((left for left in choices if left.cell_len + right.cell_len <= width), name), right, width)


def hints(session: Session, pane: Pane, width: int) -> list[tuple[str, str]]:
    """As many as fit, the most useful first; help and quit always stay."""
    paused = session.playhead.mode is Mode.PAUSED
    behind = session.live and session.playhead.mode is not Mode.FOLLOWING
    wanted = [
        ("space", "play" if paused else "pause"),
        *[("f", "live")] * behind,
        *pane.hints,
        *[("s", "stacks")] * session.controls_job,
        ("←→", "pan"),
        ("+-", "zoom"),
        ("tab", "pane"),
        ("[ ]", "collectives"),
        ("g", "go to"),
        ("< >", "speed"),
        ("^p", "commands"),
    ]
    kept, last = {}, [("?", "help"), ("q", "quit")]
    room = width - sum(len(key) + len(label) + 3 for key, label in last)
    for key, label in wanted:
        if key not in kept and len(key) + len(label) + 3 <= room:
            kept[key] = label
            room -= len(key) + len(label) + 3
    return [*kept.items(), *last]


class ButtonBar(Canvas):
    """A line of labels that can be clicked."""

    def __init__(self, id: str) -> None:
        super().__init__(id)
        self._buttons: Sequence[tuple[Text, Callable[[], object]]] = []

    def offer(self, buttons: Sequence[tuple[Text, Callable[[], object]]]) -> None:
        self._buttons = buttons
        self.show([joined(*(label for label, _ in buttons))])

    def on_click(self, event: events.Click) -> None:
        x = event.x
        for label, press in self._buttons:
            x -= label.cell_len
            if x < 0:
                press()
                return


def tab_labels(panes: Sequence[Pane], chosen: Pane, width: int) -> list[Text]:
    """Numbered where there is room."""
    spare = width - sum(len(pane.title) for pane in panes)
    numbered, padded = spare >= 4 * len(panes), spare >= 2 * len(panes)
    labels = []
    for number, pane in enumerate(panes, 1):
        style = "bold reverse blue" if pane is chosen else ""
        key = plain(f" {number} " if numbered else " ", style or MUTED)
        labels.append(joined(key, plain(pane.title + " " * (padded or pane is chosen), style)))
    return labels


def key_of(hint: str) -> str:
    """What a click on a hint presses."""
    return _HINTED_KEYS.get(hint, hint)


def hint_label(key: str, label: str) -> Text:
    return joined(plain(f" {key}", "bold blue"), plain(f" {label} ", MUTED))
