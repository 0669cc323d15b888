"""Everything that the user can do, written once for the key bindings, the help and the command palette."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from tracetui.ui.panes.tables import TablePane

if TYPE_CHECKING:
    from tracetui.ui.app import Viewer


class Command(NamedTuple):
    keys: str
    """As Textual names them."""
    shown: str
    does: str
    run: Callable[[Viewer], object]


def _on_table(act: Callable[[TablePane], None]) -> Callable[[Viewer], None]:
    return lambda app: act(app.pane) if isinstance(app.pane, TablePane) else None


def _show(number: int) -> Callable[[Viewer], None]:
    return lambda app: app.show_number(number)


GROUPS = {
    "Time": [
        Command("space", "space", "Play or pause", lambda app: app.session.toggle_playing()),
        Command("f,end", "f", "Follow live, or go to the end", lambda app: app.session.follow()),
        Command("home", "home", "Go to the start", lambda app: app.session.playhead.seek(0)),
        Command("g", "g", "Go to a step or a time", lambda app: app.ask_where()),
        Command("n", "n", "Next finding", lambda app: app.jump_to_finding(1)),
        Command("N", "N", "Previous finding", lambda app: app.jump_to_finding(-1)),
        Command("right_square_bracket", "]", "Next collective", lambda app: app.step_collective(1)),
        Command("left_square_bracket", "[", "Previous collective", lambda app: app.step_collective(-1)),
        Command("greater_than_sign", ">", "Play faster", lambda app: app.session.playhead.change_speed(1)),
        Command("less_than_sign", "<", "Play slower", lambda app: app.session.playhead.change_speed(-1)),
    ],
    "Timeline": [
        Command("left,h", "←", "Pan left", lambda app: app.session.playhead.pan(-0.1)),
        Command("right,l", "→", "Pan right", lambda app: app.session.playhead.pan(0.1)),
        Command("shift+left,H", "shift ←", "Pan a window left", lambda app: app.session.playhead.pan(-1)),
        Command("shift+right,L", "shift →", "Pan a window right", lambda app: app.session.playhead.pan(1)),
        Command("plus,equals_sign", "+", "Zoom in", lambda app: app.session.playhead.zoom(0.5)),
        Command("minus,underscore", "-", "Zoom out", lambda app: app.session.playhead.zoom(2)),
        Command("0", "0", "Show the whole run", lambda app: app.session.playhead.whole_run()),
        Command("u", "u", "Unfold or fold alike lanes", lambda app: app.timeline.toggle_folding()),
        Command("shift+up,K", "shift ↑", "Scroll lanes up", lambda app: app.timeline.scroll_lanes(-1)),
        Command("shift+down,J", "shift ↓", "Scroll lanes down", lambda app: app.timeline.scroll_lanes(1)),
    ],
    "Panes": [
        Command("tab", "tab", "Next pane; 1 to 9 choose one", lambda app: app.turn_pane(1)),
        Command("shift+tab", "shift tab", "Previous pane", lambda app: app.turn_pane(-1)),
        Command("m", "m", "Enlarge the pane, then the lanes", lambda app: app.enlarge()),
        Command("slash", "/", "Filter a table, search the output", lambda app: app.ask_filter()),
        Command("o", "o", "Sort by the next column", _on_table(TablePane.sort_by_next)),
        Command("O", "O", "Reverse the order", _on_table(TablePane.reverse)),
        Command("enter", "⏎", "Show a call site's last collective", lambda app: app.select_from_table()),
        Command("w", "w", "Output of the next worker", lambda app: app.show(app.output).next_worker()),
        Command("escape", "esc", "Clear the filter or selection", lambda app: app.clear()),
    ],
    "Stacks": [
        Command("s", "s", "Take stacks now", lambda app: app.show(app.stacks).take()),
        Command("S", "S", "Take native stacks; pauses the job", lambda app: app.take_native_stacks()),
        Command("comma", ",", "Earlier dump", lambda app: app.show(app.stacks).turn(-1)),
        Command("full_stop", ".", "Later dump", lambda app: app.show(app.stacks).turn(1)),
        Command("x", "x", "Show or fold framework frames", lambda app: app.show(app.stacks).toggle_folding()),
    ],
    "General": [
        Command("c", "c", "Copy the verdict", lambda app: app.copy_verdict()),
        Command("t", "t", "Light or dark theme", lambda app: app.switch_theme()),
        Command("question_mark,f1", "?", "Help", lambda app: app.show_help()),
        Command("q,ctrl+c,ctrl+q", "q", "Quit: detach, or stop the job", lambda app: app.leave()),
    ],
}
_UNLISTED = [
    Command("up,k", "", "", lambda app: app.scroll_lines(-1)),
    Command("down,j", "", "", lambda app: app.scroll_lines(1)),
    Command("pageup", "", "", lambda app: app.scroll_lines(-app.pane_view.room)),
    Command("pagedown", "", "", lambda app: app.scroll_lines(app.pane_view.room)),
    *(Command(str(number), "", "", _show(number)) for number in range(1, 10)),
]
LISTED = [command for group in GROUPS.values() for command in group]
COMMANDS = LISTED + _UNLISTED
