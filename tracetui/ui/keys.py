"""Everything that the user can do, written once for the key bindings, the help and the command palette."""

from collections.abc import Callable
from typing import NamedTuple

from tracetui.ui import job_questions
from tracetui.ui.dialogs import Help
from tracetui.ui.panes.output import OutputPane
from tracetui.ui.panes.overview import OverviewPane
from tracetui.ui.panes.stacks import StacksPane
from tracetui.ui.panes.tables import TablePane
from tracetui.ui.screen import MainScreen


class Command(NamedTuple):
    """Something that the user can do, and its keys."""

    keys: str
    """As Textual names them."""
    shown: str
    does: str
    run: Callable[[MainScreen], object]


def _on_table(act: Callable[[TablePane], None]) -> Callable[[MainScreen], None]:
    return lambda ui: act(ui.pane) if isinstance(ui.pane, TablePane) else None


def _show(key: str) -> Callable[[MainScreen], None]:
    return lambda ui: ui.show_by_key(key)


def _show_help(ui: MainScreen) -> None:
    ui.app.push_screen(Help({title: [(c.shown, c.does) for c in group] for title, group in GROUPS.items()}))


GROUPS = {
    "Time": [
        Command("space", "space", "Play or pause", lambda ui: ui.session.toggle_playing()),
        Command("f,end", "f", "Follow live, or go to the end", lambda ui: ui.session.follow()),
        Command("home", "home", "Go to the start", lambda ui: ui.session.playhead.seek(0)),
        Command("g", "g", "Go to a step or a time", lambda ui: ui.ask_where()),
        Command("n", "n", "Next finding", lambda ui: ui.jump_to_finding(1)),
        Command("N", "N", "Previous finding", lambda ui: ui.jump_to_finding(-1)),
        Command("right_square_bracket", "]", "Next collective", lambda ui: ui.step_collective(1)),
        Command("left_square_bracket", "[", "Previous collective", lambda ui: ui.step_collective(-1)),
        Command("greater_than_sign", ">", "Play faster", lambda ui: ui.session.playhead.change_speed(1)),
        Command("less_than_sign", "<", "Play slower", lambda ui: ui.session.playhead.change_speed(-1)),
    ],
    "Timeline": [
        Command("left,h", "←", "Pan left", lambda ui: ui.session.playhead.pan(-0.1)),
        Command("right,l", "→", "Pan right", lambda ui: ui.session.playhead.pan(0.1)),
        Command("shift+left,H", "shift ←", "Pan a window left", lambda ui: ui.session.playhead.pan(-1)),
        Command("shift+right,L", "shift →", "Pan a window right", lambda ui: ui.session.playhead.pan(1)),
        Command("plus,equals_sign", "+", "Zoom in", lambda ui: ui.session.playhead.zoom(0.5)),
        Command("minus,underscore", "-", "Zoom out", lambda ui: ui.session.playhead.zoom(2)),
        Command("0", "0", "Show the whole run", lambda ui: ui.session.playhead.whole_run()),
        Command("u", "u", "Show every lane, or group them", lambda ui: ui.timeline.toggle_folding()),
        Command("shift+up,K", "shift ↑", "Scroll lanes up", lambda ui: ui.timeline.scroll_lanes(-1)),
        Command("shift+down,J", "shift ↓", "Scroll lanes down", lambda ui: ui.timeline.scroll_lanes(1)),
    ],
    "Panes": [
        Command(OverviewPane.key, OverviewPane.key, "Back to the overview", _show(OverviewPane.key)),
        Command("tab", "tab", "Next pane; 1 to 9 choose one", lambda ui: ui.step_pane(1)),
        Command("shift+tab", "shift tab", "Previous pane", lambda ui: ui.step_pane(-1)),
        Command("m", "m", "Enlarge the pane, then the lanes", lambda ui: ui.enlarge()),
        Command("slash", "/", "Filter a table, search the output", lambda ui: ui.ask_filter()),
        Command("o", "o", "Sort by the next column", _on_table(TablePane.sort_by_next)),
        Command("O", "O", "Reverse the order", _on_table(TablePane.reverse)),
        Command("enter", "⏎", "Show a row's last collective", lambda ui: ui.select_from_table()),
        Command("w", "w", "Output of the next worker", lambda ui: ui.show(OutputPane).next_worker()),
        Command("escape", "esc", "Clear the filter or selection", lambda ui: ui.clear()),
    ],
    "Stacks": [
        Command("s", "s", "Take stacks now", lambda ui: ui.show(StacksPane).take()),
        Command("S", "S", "Take native stacks; pauses the job", job_questions.take_native_stacks),
        Command("p", "p", "Profile a few steps, for XProf", job_questions.take_profile),
        Command("comma", ",", "Earlier dump", lambda ui: ui.show(StacksPane).step_dump(-1)),
        Command("full_stop", ".", "Later dump", lambda ui: ui.show(StacksPane).step_dump(1)),
        Command("x", "x", "Show or fold framework frames", lambda ui: ui.show(StacksPane).toggle_folding()),
    ],
    "General": [
        Command("c", "c", "Copy the verdict", lambda ui: ui.copy_verdict()),
        Command("t", "t", "Light or dark theme", lambda ui: ui.switch_theme()),
        Command("question_mark,f1", "?", "Help", _show_help),
        Command("q,ctrl+c,ctrl+q", "q", "Quit: detach, or stop the job", job_questions.leave),
    ],
}
_UNLISTED = [
    Command("ctrl+p", "^p", "", lambda ui: ui.app.action_command_palette()),
    Command("up,k", "", "", lambda ui: ui.scroll_lines(-1)),
    Command("down,j", "", "", lambda ui: ui.scroll_lines(1)),
    Command("pageup", "", "", lambda ui: ui.scroll_lines(-ui.pane_view.room)),
    Command("pagedown", "", "", lambda ui: ui.scroll_lines(ui.pane_view.room)),
    *(Command(key, key, "", _show(key)) for key in "123456789"),
]
LISTED = [command for group in GROUPS.values() for command in group]
COMMANDS = LISTED + _UNLISTED
