"""The main screen: it holds the widgets, draws them from the session, and carries out commands."""

from enum import Enum
from itertools import count

from textual.app import ComposeResult
from textual.notifications import SeverityLevel
from textual.screen import Screen
from textual.timer import Timer

from tracetui.errors import UserError, printable
from tracetui.ui import bars, theme
from tracetui.ui.canvas import Canvas
from tracetui.ui.pacing import Pacer
from tracetui.ui.panes.all_panes import PANES
from tracetui.ui.panes.output import OutputPane
from tracetui.ui.panes.overview import OverviewPane
from tracetui.ui.panes.pane import Pane
from tracetui.ui.panes.selection import SelectionPane
from tracetui.ui.panes.sequence import SequencePane
from tracetui.ui.panes.tables import CollectivesPane
from tracetui.ui.panes.verdict import VerdictPane
from tracetui.ui.panes.view import PaneView
from tracetui.ui.playhead import Mode
from tracetui.ui.prompt import Prompt
from tracetui.ui.session import Session
from tracetui.ui.timeline.view import CHROME, TimelineView
from tracetui.views.finding import up_to_date
from tracetui.views.profile import profile_text
from tracetui.views.verdict import verdict_text

_BARS = 3
_PROFILE_NOTICE_S = 30
_LANES_SHARE = 0.4
_REST_S = 0.04
"""Longer than a held key takes to repeat."""


class Split(Enum):
    """Which halves of the screen are shown."""

    BOTH = 0
    PANE = 1
    TIMELINE = 2


class MainScreen(Screen[None]):
    """The header, the timeline, the tabs, a pane and the footer. With no colour scheme, it has no colour."""

    def __init__(self, session: Session, scheme: theme.ColourScheme | None) -> None:
        super().__init__()
        self.session, self._scheme = session, scheme
        self._panes = [kind(session) for kind in PANES]
        self.timeline = TimelineView(session, self.redraw)
        self.pane_view = PaneView(self._pane_of(VerdictPane if session.moment.verdict else OverviewPane), self.redraw)
        self._header, self._footer = Canvas("header"), Canvas("footer")
        self._tabs, self._prompt = bars.PaneTabs(self._panes, self._choose), Prompt()
        self._split = Split.BOTH
        self.pacer = Pacer(session.latest_news)
        self._stale = self._drawing_soon = False
        self._until_rest: Timer | None = None
        self._shown_verdict = 0
        self._shown_selection: object = None
        self._behind_selection = self.pane

    def compose(self) -> ComposeResult:
        yield from (self._header, self.timeline, self._tabs, self.pane_view, self._footer, self._prompt)

    def on_mount(self) -> None:
        self._draw()

    def tick(self) -> None:
        session = self.session
        self._stale |= session.tick(self.pacer.is_attended, is_at_rest=not self._until_rest)
        faults = session.new_faults() if self._stale else []
        if faults and session.playhead.mode is not Mode.FOLLOWING and session.live:
            self.say(f"{faults[0].summary}. Press f to see it.", faults[0].severity.upper())
        if profile := session.profile_news():
            self.app.clear_notifications()
            self.notify(profile_text(profile), timeout=_PROFILE_NOTICE_S, markup=False)
        urgent = faults or session.no_signal or not session.live
        if self._stale and (urgent or self.pacer.is_due(session.playhead.mode is Mode.PLAYING)):
            self._draw()

    def redraw(self) -> None:
        """Keys that are already queued are handled first, so that holding one down builds no backlog."""
        if not self._drawing_soon:
            self._drawing_soon = True
            self.call_later(self._answer)

    def _answer(self) -> None:
        """Figures that lag catch up once keys rest, so that they hold up neither this paint nor the next key's."""
        self._draw()
        if self._until_rest:
            self._until_rest.stop()
        self._until_rest = self.set_timer(_REST_S, self._come_to_rest)

    def _come_to_rest(self) -> None:
        self._until_rest = None
        if not self._drawing_soon and self.session.catch_up():
            self._draw()

    def _draw(self) -> None:
        self._stale = self._drawing_soon = False
        self.pacer.drawing()
        session, (width, height) = self.session, self.app.size
        session.fit(self.timeline.cell_count(width))
        self._bring_forward()
        self._header.show([bars.header(session, width)])
        room, taken = max(height - _BARS - CHROME, 3), 0
        alone = self._split is Split.TIMELINE
        if self._split is not Split.PANE:
            room = room + 1 if alone else max(int(room * _LANES_SHARE), 3)
            taken = self.timeline.draw(width, room, self._scheme, alone)
            self.timeline.styles.height = taken
        if not alone:
            self.pane_view.draw(width, height - _BARS - taken)
        self.timeline.display = bool(taken)
        self._tabs.display = self.pane_view.display = not alone
        self._tabs.draw(self.pane_keys, self.pane, width)
        self._footer.show([bars.footer(session, self.pane, width)])

    def _bring_forward(self) -> None:
        """A new verdict shows itself, and so does a new selection."""
        session = self.session
        verdict, selection = session.moment.verdict, session.selection and session.selection.key
        if selection and selection != self._shown_selection:
            if not isinstance(self.pane, SelectionPane | SequencePane):
                self._behind_selection, self.pane_view.pane = self.pane, self._pane_of(SelectionPane)
        elif not self.pane.available:
            self.pane_view.pane = self._behind_selection
        undisturbed = session.playhead.mode is Mode.PAUSED or self._prompt.display
        if verdict and verdict.id != self._shown_verdict and not undisturbed:
            self.show(VerdictPane).top = 0
        self._shown_verdict, self._shown_selection = verdict.id if verdict else 0, selection

    def say(self, message: str, title: str = "") -> None:
        self.app.clear_notifications()
        severity: SeverityLevel = "warning" if title else "information"
        self.notify(printable(message), title=title, severity=severity, markup=False)

    @property
    def pane(self) -> Pane:
        return self.pane_view.pane

    @property
    def panes(self) -> list[Pane]:
        return [pane for pane in self._panes if pane.available]

    @property
    def pane_keys(self) -> dict[Pane, str]:
        numbers = count(1)
        return {pane: pane.key or str(next(numbers)) for pane in self.panes}

    def _pane_of[AnyPane: Pane](self, kind: type[AnyPane]) -> AnyPane:
        return next(pane for pane in self._panes if isinstance(pane, kind))

    def _choose[AnyPane: Pane](self, pane: AnyPane) -> AnyPane:
        self.pane_view.pane = pane
        if self._split is Split.TIMELINE:
            self._split = Split.BOTH
        self.redraw()
        return pane

    def show[AnyPane: Pane](self, kind: type[AnyPane]) -> AnyPane:
        return self._choose(self._pane_of(kind))

    def show_by_key(self, key: str) -> None:
        for pane, its_key in self.pane_keys.items():
            if its_key == key:
                self._choose(pane)

    def step_pane(self, direction: int) -> None:
        panes = self.panes
        self._choose(panes[(panes.index(self.pane) + direction) % len(panes)] if self.pane in panes else panes[0])

    def enlarge(self) -> None:
        self._split = Split((self._split.value + 1) % len(Split))

    def scroll_lines(self, lines: int) -> None:
        (self.timeline.scroll_lanes if self._split is Split.TIMELINE else self.pane.scroll)(lines)

    def clear(self) -> None:
        if self.pane.filter:
            self.pane.set_filter("")
        else:
            self.session.selection, self._split = None, Split.BOTH

    def jump_to_finding(self, direction: int) -> None:
        if self.session.jump_to_finding(direction):
            self.show(VerdictPane).top = 0
        else:
            self.say("There are no findings.")

    def step_collective(self, direction: int) -> None:
        if not self.session.step_collective(direction):
            self.say(f"There is no {'later' if direction > 0 else 'earlier'} collective.")

    def select_from_table(self) -> None:
        if isinstance(self.pane, CollectivesPane) and not self.pane.open_row():
            self.say("No collective from that line is near this moment. Copies between devices have no arrivals.")

    def ask_where(self) -> None:
        def go(wanted: str) -> None:
            try:
                self.session.playhead.seek(self.session.playhead.time_of(wanted))
            except UserError as error:
                self.say(str(error))
            self.redraw()

        self._prompt.ask("Go to", "a step (412), or a time (14:30:24, 90s, 50%)", go)

    def ask_filter(self) -> None:
        def narrow(text: str) -> None:
            pane.set_filter(text)
            self.redraw()

        pane = self._choose(self.pane) if self.pane.filter_prompt else self.show(OutputPane)
        self._prompt.ask(pane.filter_prompt, "enter keeps it, esc clears it", narrow, edited=pane.filter)

    def copy_verdict(self) -> None:
        moment = self.session.moment
        if finding := next(iter(moment.findings), None):
            self.app.copy_to_clipboard(printable(verdict_text(up_to_date(moment, finding))))
            self.say("Sent the verdict to your terminal's clipboard.")
        else:
            self.say("There is no finding to copy.")

    def switch_theme(self) -> None:
        if self._scheme:
            self._scheme = theme.LIGHT if self._scheme is theme.DARK else theme.DARK
            self.app.theme = self._scheme.name
