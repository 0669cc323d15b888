"""The selected collective: each member's arrival, who came last, and where it was written."""

from __future__ import annotations

from rich.text import Text

from tracetui.diagnosis import wording
from tracetui.events import types as ev
from tracetui.ui.panes.pane import Pane, Sheet
from tracetui.views import health, source
from tracetui.views.collective_search import RecordedCollective
from tracetui.views.moment import Moment, joins_collectives, on_gpu, site_place, user_frames
from tracetui.views.table import BLANK, Cell, Column, Setting, Table, lasting
from tracetui.views.tables import described
from tracetui.views.text import BLAME, MUTED, PLACE, dotted, plain, side_by_side, wrapped

_OUTCOMES = {
    ev.DONE: Cell("done", style="green"),
    ev.FAILED: Cell("failed", style="red"),
    ev.CUT: Cell("never done", style="yellow"),
    ev.NCCL_QUEUED: Cell("queued for NCCL", style="yellow"),
    ev.NCCL_LAUNCHED: Cell("launched in NCCL", style="yellow"),
}
_COLUMNS = [
    Column("member"), Column("arrived", True), Column("waited", True), Column("transfer", True), Column("outcome"),
    Column("from", spare=1),
]  # fmt: skip
_MOST_MEMBERS = 24
_TWO_COLUMNS = 130


class SelectionPane(Pane):
    title = "Selected"
    hints = (("[ ]", "previous, next"), ("esc", "clear"))

    def sheet(self, width: int, height: int) -> Sheet:
        selection, moment = self.session.selection, self.session.moment
        if selection is None:
            return Sheet.empty("Click a collective on the timeline, or step through them with [ and ].", width)
        site, (_, instance, turn) = selection.site, selection.key
        payload = wording.payload(site)
        facts = [
            f"instance {instance}" + f"·{turn + 1}" * bool(turn),
            payload and wording.size(payload),
            site.implementation,
        ]
        head = [dotted(plain(described(site), "bold"), *(plain(fact, MUTED) for fact in facts if fact))]
        lines = wrapped(_who_came_last(moment, selection), width)
        half = (width - 3) // 2 if width >= _TWO_COLUMNS else width
        members, excerpt = _members(moment, selection, half), source.excerpt(moment.roster, user_frames(site), half)
        lines += [Text(), *(side_by_side([members, excerpt], half) if half < width else [*members, Text(), *excerpt])]
        return Sheet.of(lines + [plain(remark, MUTED) for remark in health.timing_remarks(moment)], head)


def _who_came_last(moment: Moment, selection: RecordedCollective) -> Text:
    spans, size = selection.spans, selection.site.size
    if not selection.complete:
        return plain(f"Only {len(spans)} of {size} members were seen to arrive.", BLAME)
    if len(spans) < 2:
        return plain("It has one member." if size < 2 else "Its other members are not observed.", MUTED)
    lane, lead = moment.roster.lane(spans[-1].track), spans[-1].begin - spans[-2].begin
    hosts = {moment.roster.owner(s.track).process.host for s in spans[-2:] if s.track in moment.roster.tracks}
    if lead <= (moment.clock_doubt if len(hosts) > 1 else 0):
        return plain("Who came last is too close to call.", MUTED)
    after = (
        f"{wording.duration(selection.last - selection.first)} after {moment.name(moment.roster.lane(spans[0].track))}"
    )
    among = " of those observed" * (len(spans) < size)
    return plain(f"{moment.name(lane)} came last{among}, {after}{', as its host saw it' * on_gpu(lane)}.", "yellow")


def _members(moment: Moment, selection: RecordedCollective, width: int) -> list[Text]:
    """The missing, and then the latest first."""
    roster, rows = moment.roster, []
    skipped = {roster.lane(span.track) for span in selection.skipped}
    for lane in () if selection.complete else moment.layout.lanes:
        seen = lane.worker in moment.workers
        if lane not in selection.by_lane and joins_collectives(lane):
            why = "skipped it" if lane in skipped else "not entered" if seen else "not observed"
            rows.append(
                [Cell(str(lane), style=BLAME * seen), BLANK, BLANK, BLANK, Cell(why, style=BLAME * seen), BLANK]
            )
    for span in selection.spans[: -_MOST_MEMBERS - 1 : -1]:
        end = span.end if span.status < ev.OPEN else selection.end
        ready = min(selection.last, end) if selection.complete else end
        rows.append([
            Cell(str(roster.lane(span.track))), Cell(f"+{wording.duration(span.begin - selection.first)}"),
            lasting(max(ready - span.begin, 0)), lasting(end - ready) if selection.complete else BLANK,
            _OUTCOMES.get(span.status, Cell("in it", style="yellow")),
            Cell(site_place(roster.site(span.site)), style=PLACE),
        ])  # fmt: skip
    more = len(rows[_MOST_MEMBERS:]) + max(len(selection.spans) - _MOST_MEMBERS, 0)
    setting = Setting(Table(_COLUMNS, rows[:_MOST_MEMBERS]), width)
    lines = [setting.heading(), *map(setting.line, rows[:_MOST_MEMBERS])]
    return lines + [plain(f"and {more:,} more", MUTED)] * bool(more)
