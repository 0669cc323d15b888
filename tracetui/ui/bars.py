"""The one-line bars: the header, the tabs and the footer."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

from rich.text import Text
from textual.widgets import Tab, Tabs

from tracetui.diagnosis import wording
from tracetui.events import types as ev
from tracetui.ui.panes.pane import Pane
from tracetui.ui.playhead import Mode
from tracetui.ui.session import Session
from tracetui.views import health
from tracetui.views.moment import Moment
from tracetui.views.text import MUTED, SEVERITY_COLOURS, dotted, joined, plain, spread, titled

_ROOM_FOR_NAME = 14
_GENERAL_HINTS = {"← →": "pan", "- +": "zoom", "tab": "pane", "[ ]": "collectives", "g": "go to", "< >": "speed"}
_LAST_HINTS = {"?": "help", "q": "quit"}


def header(session: Session, width: int) -> Text:
    moment, job_health = session.moment, session.health()
    badges = [plain(f" {job_health.badge} ", f"bold reverse {job_health.condition.colour}")]
    if session.stopping:
        badges.append(plain(" STOPPING ", "bold reverse blue"))
    latest = next(filter(ev.stands, moment.roster.findings()), None)
    if session.live and latest and not moment.verdict:  # looking back must not hide that it hangs now
        badges.append(plain(f" NOW: {latest.severity.upper()} ", f"bold reverse {SEVERITY_COLOURS[latest.severity]}"))
    right = joined(_progress(moment), joined(*badges, between=" "), between="   ")
    if labels := [caveat.label for caveat in session.caveats() if caveat.implied_by is not job_health.condition]:
        warning = f"! {', '.join(labels)}   "
        if len(warning) + right.cell_len > width - _ROOM_FOR_NAME:
            warning = f"! {wording.plural(len(labels), 'warning')}   "
        right = joined(plain(warning, "yellow"), right)
    right = joined("  ", right)
    about = [health.strategy(moment).replace("Strategy", ""), health.extent(moment)]
    choices = [titled(f" {health.program(moment)}", *about[skip:]) for skip in range(3)]
    return spread(next((left for left in choices if left.cell_len + right.cell_len <= width), choices[2]), right, width)


def _progress(moment: Moment) -> Text:
    leader, pace = moment.leader, ""
    stepping = moment.t - leader.last_step < max(3 * leader.period, ev.SECOND)
    if leader.period and stepping and not moment.has_happened(moment.roster.finished):
        rate = ev.SECOND / leader.period
        pace = f"{rate:,.{1 if rate < 100 else 0}f}/s" if rate >= 1 else f"{wording.duration(leader.period)} each"
    return dotted(f"step {leader.steps:,}" if leader.steps else "", plain(pace, MUTED))


class PaneTabs(Tabs, can_focus=False):
    """A tab for each pane that is available, numbered where there is room."""

    def __init__(self, panes: Sequence[Pane]) -> None:
        self.tab_of = {pane: Tab(pane.title, id=type(pane).__name__) for pane in panes}
        super().__init__(*self.tab_of.values())

    def draw(self, available: Sequence[Pane], chosen: Pane, width: int) -> None:
        numbered = sum(len(f" 1 {pane.title} ") for pane in available) <= width
        for pane, tab in self.tab_of.items():
            tab.display = pane in available
            label = f"{available.index(pane) + 1} {pane.title}" if numbered and tab.display else pane.title
            if label != tab.label_text:
                tab.label = label
        with self.prevent(Tabs.TabActivated):
            self.active = type(chosen).__name__


# Not Textual's Footer: it remounts a widget for each hint, which makes a change of pane cost six times the CPU.
def footer(session: Session, pane: Pane, width: int) -> Text:
    """As many hints as fit, the most useful first; help and quit always stay."""
    hints = {"space": "play" if session.playhead.mode is Mode.PAUSED else "pause"}
    if session.live and session.playhead.mode is not Mode.FOLLOWING:
        hints["f"] = "live"
    hints.update(pane.hints)
    if session.controls_job:
        hints["s"] = "stacks"
    for keys, label in _GENERAL_HINTS.items():
        hints.setdefault(keys, label)
    shown, last = [], [_hint(*hint) for hint in _LAST_HINTS.items()]
    room = width - sum(map(len, last))
    for keys, label in (*hints.items(), ("^p", "commands")):
        if len(hint := _hint(keys, label)) <= room:
            shown.append(hint)
            room -= len(hint)
    return joined(*shown, *last)


@cache
def _hint(keys: str, label: str) -> Text:
    """A click presses the last of its keys."""
    hint = joined(plain(f" {keys}", "bold blue"), plain(f" {label} ", MUTED))
    return hint.on(click=f"app.press({keys.split()[-1]!r})")
