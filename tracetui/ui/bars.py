"""The one-line bars: the header, the tabs and the footer."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from itertools import product

from rich.text import Text
from textual.widgets import Tab, Tabs

from tracetui.diagnosis import wording
from tracetui.events import types as ev
from tracetui.ui.panes.pane import Pane
from tracetui.ui.playhead import Mode
from tracetui.ui.session import Session
from tracetui.views import health
from tracetui.views.moment import Moment
from tracetui.views.overview import rate
from tracetui.views.text import MUTED, SEVERITY_COLOURS, clock_time, dotted, joined, plain, spread, titled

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
    labels = [caveat.label for caveat in session.caveats() if caveat.implied_by is not job_health.condition]
    warnings = [f"! {', '.join(labels)}", f"! {wording.plural(len(labels), 'warning')}"] if labels else [""]
    about = [health.strategy(moment).replace("Strategy", ""), health.extent(moment)]
    lefts = [titled(f" {health.program(moment)}", *about[skip:]) for skip in range(3)]
    step, step_time, examples = _progress(moment)
    now = clock_time(moment.t, today=moment.recording.end)
    for warning, figures in product(warnings, [(step_time, examples, now), (step_time, now), (step_time,)]):
        progress = dotted(step, *(plain(figure, MUTED) for figure in figures))
        right = joined("  ", joined(plain(warning, "yellow"), progress, joined(*badges, between=" "), between="   "))
        if right.cell_len <= width - _ROOM_FOR_NAME:
            break
    return spread(next((left for left in lefts if left.cell_len + right.cell_len <= width), lefts[-1]), right, width)


def _progress(moment: Moment) -> tuple[str, str, str]:
    """The step, the step time and the examples a second: lately, or over the whole of a job that has ended."""
    leader = moment.leader
    step_time: float | None = None
    examples: float | None = None
    if moment.has_happened(moment.roster.finished):
        if not moment.verdict:
            step_time, examples = moment.timing.step_mean, moment.timing.examples_per_second
    elif leader.period and moment.t - leader.last_step < max(3 * leader.period, 2 * ev.SECOND):
        step_time, examples = leader.period, _examples_per_step(moment) * ev.SECOND / leader.period
    return (
        f"step {leader.steps:,}" if leader.steps else "",
        wording.duration(step_time) if step_time else "",
        f"{rate(examples)} ex/s" if examples else "",
    )


def _examples_per_step(moment: Moment) -> int:
    """Those of the latest training step, or 0 if they are not known."""
    last_step = moment.leader.last_step
    rows = moment.recording.steps_since(last_step - 1, last_step)
    sites = rows[(rows[:, ev.END] == last_step) & (rows[:, ev.FLAGS] & ev.TRAINED != 0), ev.SITE]
    return max((moment.roster.site(site).examples for site in sites.tolist()), default=0)


class PaneTabs(Tabs, can_focus=False):
    """A tab for each pane that is available, with its key where there is room."""

    def __init__(self, panes: Sequence[Pane], choose: Callable[[Pane], object]) -> None:
        self._choose = choose
        self._drawn: object = None
        self.tab_of = {pane: Tab(pane.title, id=type(pane).__name__) for pane in panes}
        super().__init__(*self.tab_of.values())

    def on_tab_clicked(self, event: Tab.Clicked) -> None:
        """Not TabActivated, which Textual also sends as it starts, and which would undo an early key."""
        self._choose(next(pane for pane, tab in self.tab_of.items() if tab is event.tab))

    def draw(self, keys: Mapping[Pane, str], chosen: Pane, width: int) -> None:
        """`keys` has the panes that are available."""
        if self._drawn == (keys, chosen, width):
            return
        self._drawn = keys, chosen, width
        with_keys = sum(len(f" 1 {pane.title} ") for pane in keys) <= width
        self.set_class(sum(len(f" {pane.title} ") for pane in keys) > width, "tight")
        for pane, tab in self.tab_of.items():
            tab.display = pane in keys
            label = f"{keys[pane]} {pane.title}" if with_keys and tab.display else pane.title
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
