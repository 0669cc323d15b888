"""The panes that are tables: collectives, replicas, functions and GPUs."""

from rich.text import Text

from tracetui.events import types as ev
from tracetui.model.tasks import natural
from tracetui.recording.blocks import BlockKind
from tracetui.ui.panes.pane import Pane, Sheet
from tracetui.ui.session import Session
from tracetui.views import collective_search, health, source, tables
from tracetui.views.moment import Moment, user_frames
from tracetui.views.table import FittedTable, Table
from tracetui.views.text import MUTED, plain, remark_lines, wrapped


class TablePane(Pane):
    """A table with a cursor, which can be sorted and filtered."""

    hints: tuple[tuple[str, str], ...] = (("/", "filter"), ("o", "sort"))
    filter_prompt = "Filter"
    nothing = ""
    """What to say while there are no rows."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.cursor = 0
        self._sort: int | None = None
        self._reversed = False
        self._order: list[int] = []
        self._fitted = FittedTable(Table([], []), 0)
        self._fitted_for: tuple[Moment, int] | None = None

    def table(self, moment: Moment) -> Table:
        raise NotImplementedError

    def foot(self, row: int, width: int) -> list[Text]:
        """What to say below the table, with the cursor on this row."""
        return []

    @property
    def chosen(self) -> int | None:
        return self._order[self._cursor_in_table()] if self._order else None

    def _cursor_in_table(self) -> int:
        """Keys that arrive together may move it past either end before the table is drawn again."""
        return max(min(self.cursor or 0, len(self._order) - 1), 0)

    def sort_by_next(self) -> None:
        later = (number for number in self._fitted.widths if self._sort is None or number > self._sort)
        self._sort, self._reversed = next(later, None), False

    def reverse(self) -> None:
        self._reversed = not self._reversed

    def click_head(self, x: int) -> None:
        column = self._fitted.column_at(x)
        self._sort, self._reversed = column, column == self._sort and not self._reversed

    def _arrange(self, table: FittedTable) -> None:
        wanted, rows = self.filter.casefold(), table.rows
        order = [n for n, row in enumerate(rows) if not wanted or any(wanted in c.text.casefold() for c in row)]
        if (column := self._sort) is not None and column < len(table.columns):
            if table.columns[column].numeric:
                order.sort(key=lambda n: (rows[n][column].value is None, -(rows[n][column].value or 0)))
            else:
                order.sort(key=lambda n: natural(rows[n][column].text))
        self._order = order[::-1] if self._reversed else order
        self.cursor = self._cursor_in_table()

    def sheet(self, width: int, height: int) -> Sheet:
        moment = self.session.lagging_moment
        if self._fitted_for != (moment, width):
            self._fitted, self._fitted_for = FittedTable(self.table(moment), width), (moment, width)
        table = self._fitted
        self._arrange(table)
        if self.chosen is None:
            why = f"No row holds “{self.filter}”. Esc clears the filter." if table.rows else self.nothing
            return Sheet.empty(why, width)
        order, head = self._order, [table.heading(self._sort)]
        if self.filter:
            head.insert(0, plain(f"{len(order):,} of {len(table.rows):,} rows hold “{self.filter}”", "yellow"))
        rest = table.left_out(table.rows[self.chosen])
        foot = [*(wrapped(rest, width) if rest else ()), *self.foot(self.chosen, width)]
        foot = [plain("╌" * width, MUTED), *foot] if foot else []
        return Sheet(len(order), lambda number: table.line(table.rows[order[number]]), head, foot)


class CollectivesPane(TablePane):
    """The cost of the collectives at each call site."""

    title = "Collectives"
    hints = (*TablePane.hints, ("⏎", "show one"))
    nothing = "No collective has finished yet. Replicas that never communicate have none."
    _sites: list[ev.Site] = []
    _folded = True

    def table(self, moment: Moment) -> Table:
        table, self._sites = tables.collectives(moment, self._folded and not self.filter)
        return table

    def set_filter(self, text: str) -> None:
        self.filter, self._fitted_for = text, None

    def foot(self, row: int, width: int) -> list[Text]:
        if row == len(self._sites):
            return remark_lines(["These ran once or twice, as when a variable is created. Enter lists them."], width)
        cited = map(source.cited, user_frames(self._sites[row])[:1])
        return [*cited, *remark_lines(health.timing_remarks(self.session.moment), width)]

    def open_row(self) -> bool:
        """Select its latest collective, or unfold it. False if there is nothing to show."""
        if self.chosen is None:
            return False
        if self.chosen == len(self._sites):
            self._folded, self._fitted_for = False, None
            return True
        session, site = self.session, self._sites[self.chosen]
        return session.select(collective_search.preceding(session.recording, session.playhead.t, site=site.id))


class ReplicasPane(TablePane):
    """Each replica's counts, and where its time went."""

    title = "Replicas"
    nothing = "No process has reported yet."

    def table(self, moment: Moment) -> Table:
        return tables.replicas(moment)

    def foot(self, row: int, width: int) -> list[Text]:
        return remark_lines(tables.replica_remarks(self.session.moment), width)


class FunctionsPane(TablePane):
    """Which replicas ran each function."""

    title = "Functions"
    nothing = "No function has returned yet. Once one has, this says which replicas ran it."

    def table(self, moment: Moment) -> Table:
        return tables.functions(moment)

    def foot(self, row: int, width: int) -> list[Text]:
        return remark_lines(tables.replica_remarks(self.session.moment), width)


class GpusPane(TablePane):
    """NVML's readings."""

    title = "GPUs"
    nothing = "No GPU has been sampled by this time. `tracetui doctor` checks that the driver answers."

    @property
    def available(self) -> bool:
        recording = self.session.recording
        return bool(recording.index[BlockKind.GPUS]) or bool(recording.roster.layout.gpu_tracks)

    def table(self, moment: Moment) -> Table:
        return tables.gpus(moment)
