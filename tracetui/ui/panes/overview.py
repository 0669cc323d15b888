"""The Overview pane."""

from rich.text import Text

from tracetui.events import types as ev
from tracetui.events.kinds import Severity
from tracetui.ui.panes.output import labelled, latest_lines, margin_for, styled
from tracetui.ui.panes.pane import Pane, Sheet
from tracetui.ui.panes.verdict import status_lines
from tracetui.views import tables
from tracetui.views.finding import finding_colour, finding_title
from tracetui.views.health import Condition
from tracetui.views.moment import Moment
from tracetui.views.overview import Overview, indented, label
from tracetui.views.table import FittedTable, Table
from tracetui.views.text import MUTED, fitted, joined, plain, wrapped

_ROOMY = 20
"""From this height on, blank lines part the sections."""
_TALL = 36
_TALLEST_CHART = 24
_OUTPUT_PART = 7
"""Output is sure of one line in this many."""
_LEAST_WORKERS = 3
_LONGEST_LINE = 130
_SAID_BY_A_NOTE = (Condition.HEALTHY, Condition.SLOW, Condition.FINISHED)


class OverviewPane(Pane):
    """Step time, where it goes, what to fix and what the workers use, in as much detail as there is room for."""

    title = "Overview"
    key = "v"
    hints = (("1", "findings in full"),)
    _overview: Overview | None = None
    _built: tuple[object, list[Text]] = (None, [])

    def sheet(self, width: int, height: int) -> Sheet:
        session, moment = self.session, self.session.lagging_moment
        if self._overview is None or self._overview.moment is not moment:
            self._overview = Overview(moment)
        is_said = height < _ROOMY and self._overview.to_fix and session.health().condition in _SAID_BY_A_NOTE
        lines = status_lines(session, width, with_health=not is_said)
        room = height - len(lines)
        if height >= _ROOMY:
            lines.append(Text())
            room -= 1 + len(_output(session.moment, height // _OUTPUT_PART, gap=True))
        inputs = moment, width, height, room
        if inputs != self._built[0]:
            self._built = inputs, _figures(self._overview, width, room, height)
        lines += self._built[1]
        return Sheet.of(lines + _output(session.moment, height - len(lines), gap=height >= _ROOMY))


def _figures(overview: Overview, width: int, room: int, height: int) -> list[Text]:
    """The remedy, the source and the collectives are added if they fit. Workers, and then the chart, take the rest."""
    moment, prose, roomy = overview.moment, min(width, _LONGEST_LINE), height >= _ROOMY
    least_chart = overview.step_time_lines(width, 4 if roomy else 1, axis=roomy)
    one_step, others = overview.one_step_lines(width), _other_findings(overview, prose, roomy)
    workers = overview.workers.lines(width, _LEAST_WORKERS)
    for advice, context in (True, 2), (True, 0), (False, 0):
        to_fix = overview.to_fix_lines(prose, advice, context)
        spare = room - len(_stacked([least_chart, one_step, to_fix, others, workers], roomy))
        if spare >= 2 * context:
            break
    workers = overview.workers.lines(width, _LEAST_WORKERS + max(spare * 2 // 3, 0))
    sections = [one_step, to_fix, others, workers, _costliest_collectives(moment, width) if height >= _TALL else []]
    spare = room - len(_stacked([[Text()], *sections], roomy))
    with_axis = spare > 1
    chart_height = min(max(spare - with_axis, 1), _TALLEST_CHART)
    return _stacked([overview.step_time_lines(width, chart_height, with_axis), *sections], roomy)


def _stacked(sections: list[list[Text]], gaps: bool) -> list[Text]:
    lines: list[Text] = []
    for section in filter(None, sections):
        lines += [Text(), *section] if gaps and lines else section
    return lines


def _other_findings(overview: Overview, width: int, roomy: bool) -> list[Text]:
    moment = overview.moment
    others = [finding for finding in moment.findings if finding not in (moment.verdict, overview.to_fix)]
    most, lines = 3 if roomy else 1, []
    for finding in others[:most]:
        lead = label("Earlier" if ev.is_over(finding) else finding.severity.title(), f"bold {finding_colour(finding)}")
        if ev.is_over(finding) and finding.severity != Severity.NOTE:
            lines.append(joined(lead, finding_title(moment, finding)))
        elif roomy:
            lines += wrapped(plain(finding.summary), width, lead)
        else:
            lines.append(fitted(joined(lead, finding.summary), width))
    if roomy and others[most:]:
        lines += indented([plain(f"and {len(others) - most:,} more: press 1 for all of them", MUTED)])
    return lines


def _costliest_collectives(moment: Moment, width: int) -> list[Text]:
    table, _ = tables.collectives(moment)
    return FittedTable(Table(table.columns, table.rows[:3]), width).lines() if table.rows else []


def _output(moment: Moment, room: int, gap: bool) -> list[Text]:
    """Once the job trains, what TensorFlow logged as it started is only noise."""
    output = latest_lines(moment, room - gap, since=moment.first_step) if room > gap else []
    if not output:
        return []
    margin = margin_for(output, moment)
    lines = [labelled(line.worker, margin, styled(line.text)) for line in output]
    lines = [joined(label("" if number else "output"), line) for number, line in enumerate(lines)]
    return [Text(), *lines] if gap else lines
