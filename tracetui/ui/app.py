"""The application: it holds the widgets, draws them from the session, and carries out commands."""

from __future__ import annotations

import os
from collections.abc import Iterable
from enum import Enum
from functools import partial
from typing import Any, TypeVar

from textual import events
from textual.app import App, ComposeResult, SystemCommand
from textual.binding import Binding
from textual.screen import Screen

from tracetui.diagnosis import wording
from tracetui.errors import UserError
from tracetui.recording.blocks import BlockKind
from tracetui.ui import bars, keys, theme
from tracetui.ui.canvas import Canvas
from tracetui.ui.dialogs import Choice, Help, Question
from tracetui.ui.pacing import Pacer
from tracetui.ui.panes.output import OutputPane
from tracetui.ui.panes.pane import Pane
from tracetui.ui.panes.selection import SelectionPane
from tracetui.ui.panes.sequence import SequencePane
from tracetui.ui.panes.stacks import StacksPane
from tracetui.ui.panes.tables import CollectivesPane, FunctionsPane, GpusPane, ReplicasPane
from tracetui.ui.panes.verdict import VerdictPane
from tracetui.ui.panes.view import PaneView
from tracetui.ui.playhead import Mode
from tracetui.ui.prompt import Prompt
from tracetui.ui.session import Session
from tracetui.ui.timeline.view import CHROME, TimelineView
from tracetui.views.moment import on_gpu
from tracetui.views.verdict import verdict_text

TICK = 0.1
_BARS = 3
_LANES_SHARE = 0.4
AnyPane = TypeVar("AnyPane", bound=Pane)


class Split(Enum):
    BOTH = 0
    PANE = 1
    TIMELINE = 2


class Viewer(App[None]):
    CSS_PATH = "viewer.tcss"
    TITLE = "tracetui"
    AUTO_FOCUS = None
    BINDINGS = [Binding(c.keys, f"run({number})", priority=True) for number, c in enumerate(keys.COMMANDS)]

    def __init__(self, session: Session) -> None:
        self._colourless = bool(os.environ.get("NO_COLOR"))
        super().__init__(ansi_color=self._colourless or None)
        self.session: Session = session
        self.hung_up = False
        self.failure: UserError | None = None
        self.verdict = VerdictPane(session)
        self.stacks: StacksPane = StacksPane(session)
        self.output: OutputPane = OutputPane(session)
        self._gpus, self._selected = GpusPane(session), SelectionPane(session)
        tables = CollectivesPane(session), ReplicasPane(session), FunctionsPane(session)
        self._panes = [self.verdict, *tables, SequencePane(session), self.stacks, self.output]
        self.timeline: TimelineView = TimelineView(session, self.redraw)
        self.pane_view: PaneView = PaneView(self.verdict, self.redraw)
        self._header, self._tabs, self._footer = Canvas("header"), bars.ButtonBar("tabs"), bars.ButtonBar("footer")
        self._prompt: Prompt | None = None
        self._split = Split.BOTH
        self._pacer = Pacer(session.recording)
        self._stale = self._drawing_soon = False
        self._shown_verdict = 0
        self._shown_selection: object = None
        self._behind_selection: Pane = self.verdict
        self._palette = theme.preferred()
        self.ansi_theme_dark, self.ansi_theme_light = theme.DARK.terminal, theme.LIGHT.terminal
        for palette in (theme.DARK, theme.LIGHT):
            self.register_theme(palette.theme)
        self.theme = "ansi-dark" if self._colourless else self._palette.name

    def compose(self) -> ComposeResult:
        yield from (self._header, self.timeline, self._tabs, self.pane_view, self._footer)

    def on_mount(self) -> None:
        self._draw()
        self.set_interval(TICK, self.tick)

    def on_resize(self) -> None:
        self.redraw()

    def tick(self) -> None:
        session = self.session
        try:
            self._stale |= session.tick()
        except UserError as error:
            self.failure = error
        if self.failure or self.hung_up or (session.stopping and not session.controls_job):
            self.exit()
            return
        news = session.news() if self._stale else []
        if news and session.playhead.mode is not Mode.FOLLOWING and session.live:
            self.say(f"{news[0].summary}. Press f to see it.", news[0].severity.upper())
        urgent = news or session.no_signal or not session.live
        if self._stale and (urgent or self._pacer.rested(session.playhead.mode is Mode.PLAYING)):
            self._draw()

    def redraw(self) -> None:
        """Keys that are already queued are handled first, so that holding one down builds no backlog."""
        if not self._drawing_soon:
            self._drawing_soon = True
            self.call_later(self._draw)

    def _draw(self) -> None:
        self._stale = self._drawing_soon = False
        self._pacer.drawing()
        session, (width, height) = self.session, self.size
        if session.playhead.mode is Mode.FOLLOWING and not session.playhead.zoomed:
            session.fit(width // 2)
        self._bring_forward()
        self._header.show([bars.header(session, width)])
        room, taken = max(height - _BARS - CHROME, 3), 0
        alone = self._split is Split.TIMELINE
        if self._split is not Split.PANE:
            room = room + 1 if alone else max(int(room * _LANES_SHARE), 3)
            taken = self.timeline.draw(width, room, None if self._colourless else self._palette, alone)
            self.timeline.styles.height = taken
        if not alone:
            self.pane_view.draw(width, height - _BARS - taken)
        self.timeline.display = bool(taken)
        self._tabs.display = self.pane_view.display = not alone
        labels = bars.tab_labels(self.panes, self.pane, width)
        self._tabs.offer([(label, partial(self.show_number, number)) for number, label in enumerate(labels, 1)])
        self._draw_footer(width)

    def _draw_footer(self, width: int) -> None:
        if self._prompt:
            self._footer.offer([(self._prompt.line(width), self.redraw)])
            return
        hints = bars.hints(self.session, self.pane, width)
        self._footer.offer([(bars.hint_label(*h), partial(self.simulate_key, bars.key_of(h[0]))) for h in hints])

    def _bring_forward(self) -> None:
        """A new verdict shows itself, and so does a new selection."""
        session = self.session
        verdict, selection = session.moment.verdict, session.selection and session.selection.key
        if selection and selection != self._shown_selection and self.pane is not self._selected:
            if not isinstance(self.pane, SequencePane):
                self._behind_selection, self.pane_view.pane = self.pane, self._selected
        elif not selection and self.pane is self._selected:
            self.pane_view.pane = self._behind_selection
        moving = session.playhead.mode is not Mode.PAUSED
        if verdict and verdict.id != self._shown_verdict and moving and not self._prompt:
            self.show(self.verdict).top = 0
        self._shown_verdict, self._shown_selection = verdict.id if verdict else 0, selection

    def say(self, message: str, title: str = "") -> None:
        self.clear_notifications()
        self.notify(
            wording.printable(message), title=title, severity="warning" if title else "information", markup=False
        )

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "run" or len(self.screen_stack) == 1

    async def on_event(self, event: events.Event) -> None:
        """An open prompt takes keys before any binding does."""
        if self._prompt and isinstance(event, events.Key | events.Paste):
            typed = ("", event.text) if isinstance(event, events.Paste) else (event.key, event.character or "")
            self._prompt = self._prompt if self._prompt.press(*typed) else None
            self.redraw()
        else:
            await super().on_event(event)

    def action_run(self, number: int) -> None:
        keys.COMMANDS[number].run(self)
        self.redraw()

    def get_system_commands(self, screen: Screen[Any]) -> Iterable[SystemCommand]:
        for number, command in enumerate(keys.LISTED):
            yield SystemCommand(
                command.does, f"Key: {command.shown}".replace("[", "\\["), partial(self.action_run, number)
            )
        for number, pane in enumerate(self.panes, 1):
            yield SystemCommand(f"Show {pane.title}", f"Key: {number}", partial(self.show_number, number))

    @property
    def pane(self) -> Pane:
        return self.pane_view.pane

    @property
    def panes(self) -> list[Pane]:
        recording = self.session.recording
        gpus = bool(recording.index[BlockKind.GPUS]) or any(map(on_gpu, recording.roster.layout.lanes))
        return [*self._panes, *[self._gpus] * gpus, *[self._selected] * bool(self.session.selection)]

    def show(self, pane: AnyPane) -> AnyPane:
        self.pane_view.pane = pane
        self._split = Split.BOTH if self._split is Split.TIMELINE else self._split
        self.redraw()
        return pane

    def show_number(self, number: int) -> None:
        if number <= len(self.panes):
            self.show(self.panes[number - 1])

    def turn_pane(self, direction: int) -> None:
        panes = self.panes
        self.show(panes[(panes.index(self.pane) + direction) % len(panes)] if self.pane in panes else self.verdict)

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
            self.show(self.verdict).top = 0
        else:
            self.say("There are no findings.")

    def step_collective(self, direction: int) -> None:
        if not self.session.step_collective(direction):
            self.say(f"There is no {'later' if direction > 0 else 'earlier'} collective.")

    def select_from_table(self) -> None:
        if isinstance(self.pane, CollectivesPane) and not self.pane.select_latest():
            self.say("No collective from that site is near this moment. Plain copies have no members to show.")

    def ask_where(self) -> None:
        def go(wanted: str) -> None:
            try:
                self.session.playhead.seek(self.session.playhead.time_of(wanted))
            except UserError as error:
                self.say(str(error))

        self._prompt = Prompt("Go to", "a step (412), or a time (1:05, 90s, 50%)", go)

    def ask_filter(self) -> None:
        pane = self.show(self.pane if self.pane.filter_prompt else self.output)
        example = "enter keeps it, esc clears it"
        self._prompt = Prompt(pane.filter_prompt, example, pane.set_filter, pane.filter, as_typed=True)

    def copy_verdict(self) -> None:
        moment = self.session.moment
        if finding := next(iter(moment.findings), None):
            self.copy_to_clipboard(wording.printable(verdict_text(finding)))
            self.say("Sent the verdict to your terminal's clipboard.")
        else:
            self.say("There is no finding to copy.")

    def switch_theme(self) -> None:
        if not self._colourless:
            self._palette = theme.LIGHT if self._palette is theme.DARK else theme.DARK
            self.theme = self._palette.name

    def show_help(self) -> None:
        self.push_screen(Help())

    def take_native_stacks(self) -> None:
        def answered(key: str | None) -> None:
            if key:
                self.show(self.stacks).take(native=True)

        if self.session.controls_job:
            take = Choice("y", "Take", "Each process is paused briefly while it is read.")
            self.push_screen(Question("Take native stacks?", [take]), answered)
        else:
            self.say("Stacks can be taken only from a running job.")

    def leave(self) -> None:
        session = self.session

        def answered(key: str | None) -> None:
            if key == "d":
                self.exit()
            elif key == "s" and session.job:
                session.job.stop()
                session.stopping = True
                self.redraw()

        if session.controls_job and not session.stopping:
            detach = Choice("d", "Detach", "The job runs on; `tracetui attach` comes back.")
            stop = Choice("s", "Stop", "Save the evidence, and end the job.", "red")
            self.push_screen(Question("The job is still running", [detach, stop]), answered)
        else:
            self.exit()
