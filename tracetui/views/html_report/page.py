"""Fill the page's template from the views. It has no script, and the template escapes all that it is given."""

import base64
import hashlib
from collections.abc import Iterator
from importlib.resources import files
from typing import NamedTuple

import jinja2
import numpy as np
from rich.text import Text

from tracetui.analysis.timing import Timing, Use
from tracetui.diagnosis import wording
from tracetui.events import types as ev
from tracetui.model.timeline import State
from tracetui.recording.blocks import Block, BlockKind
from tracetui.recording.reader import Recording
from tracetui.views import health, inventory, source, tables, text_report
from tracetui.views.dumps import dump_lines, verdict_dump
from tracetui.views.finding import finding_colour, finding_title, up_to_date, who_does_what
from tracetui.views.html_report import charts
from tracetui.views.moment import Moment
from tracetui.views.overview import Overview
from tracetui.views.sequence import CollectiveSequence
from tracetui.views.states import LOOKS
from tracetui.views.stretch import reported
from tracetui.views.table import Table
from tracetui.views.text import clock_time, console, percent, plain
from tracetui.views.verdict import MOST_GROUPS, alike

MOST_FINDINGS = 30
MOST_ROWS = 24
MOST_LINES = 300
_MOST_WORKERS = 8
_LATEST_READINGS = 60 * ev.SECOND
_WIDTH = 116
"""In characters, of what is set in columns."""
_SOURCE_WIDTH = 400
"""No line of source is longer, so the browser alone wraps them."""


class Side(NamedTuple):
    """Those of a finding's parties who do the same, and their source."""

    blamed: bool
    told: Text
    source: list[Text]


class TableSection(NamedTuple):
    """A table under its heading."""

    title: str
    table: Table
    remarks: list[str]


class Part(NamedTuple):
    """What one use takes of a step. `at` and `share` are of the whole step."""

    state: State
    at: float
    share: float


def _pieces(text: Text | str, style: str = "") -> Iterator[tuple[str, str]]:
    """The runs of one line, each with its CSS classes."""
    line = Text.assemble(plain(text, style) if isinstance(text, str) else text)
    line.rstrip()
    for piece, look, _ in line.render(console()):
        yield piece, str(look) if look else ""


def _sides(moment: Moment, finding: ev.Finding) -> Iterator[Side]:
    for parties, blamed in ((finding.culprits, True), (finding.waiting, False)):
        groups = alike(parties)
        for group in groups[:MOST_GROUPS]:
            lines = source.excerpt(moment.roster, group[0].frames, _SOURCE_WIDTH, colour="red" if blamed else "yellow")
            yield Side(blamed, who_does_what(moment, group, parties, blamed), lines)
        if more := groups[MOST_GROUPS:]:
            yield Side(blamed, plain(f"and {len(more)} more at other lines"), [])


def _parts(spent: dict[Use, float]) -> list[Part]:
    parts, at, whole = [], 0.0, sum(spent.values())
    for use, took in spent.items():
        if took:
            parts.append(Part(use.state, at, took / whole))
            at += took / whole
    return parts


def _parts_by_lane(moment: Moment, stepping: Timing) -> list[tuple[Text, list[Part]]]:
    if len(moment.layout.lanes) < 2:
        return []
    spent = np.array([[stepping.steady[lane][use] for use in Use] for lane in moment.layout.lanes])
    return [
        (charts.group_name(moment, group), _parts(dict(zip(Use, spent[group.lanes].sum(axis=0).tolist()))))
        for group in charts.lane_groups(moment, spent)
    ]


def _tables(overview: Overview) -> list[TableSection]:
    moment = overview.moment
    sections = [
        TableSection("Replicas", text_report.replica_table(moment, MOST_ROWS), tables.replica_remarks(moment)),
        TableSection(
            "Workers",
            overview.workers.table(_MOST_WORKERS)[0],
            ["At the last reading, or at the last step of a job that ended with no fault."],
        ),
        TableSection("Functions", tables.functions(moment), []),
        TableSection("Collectives", tables.collectives(moment)[0], health.timing_remarks(moment)),
        TableSection("GPUs", tables.gpus(moment), []),
    ]
    return [section for section in sections if section.table.rows and len(section.table.columns) > 1]


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"duration": wording.duration, "percent": percent, "pieces": _pieces}
    environment.globals |= {"LOOKS": LOOKS, "HEIGHT": charts.HEIGHT, "colour_of": finding_colour}
    environment.globals |= {"stands": ev.stands, "is_over": ev.is_over}
    environment.globals |= {"MOST_FINDINGS": MOST_FINDINGS, "MOST_ROWS": MOST_ROWS, "MOST_LINES": MOST_LINES}
    return environment.get_template("page.html.jinja")


def _shown_dump(moment: Moment) -> list[Block]:
    return verdict_dump(moment) or next(reversed(moment.recording.dumps()), [])


def needed_blocks(recording: Recording) -> list[Block]:
    """A long run has millions of readings and many dumps, and the page shows one of each."""
    moment = Moment(recording, recording.end)
    unused = set(recording.index[BlockKind.STACKS]) - set(_shown_dump(moment))
    for readings in (recording.index[BlockKind.GPUS], recording.index[BlockKind.USAGE]):
        old = (block for block in readings if block.last < readings[-1].last - _LATEST_READINGS)
        unused.update(block for block in old if abs(block.last - moment.leader.last_step) > _LATEST_READINGS)
    stored = recording.in_order()
    # The first and the last give the run its length.
    return [block for block in stored if block not in unused or block in (stored[0], stored[-1])]


def page(recording: Recording, running: bool = False) -> str:
    """It shows whatever text the recording has, so a page for others is made from `sharing.temporary_copy`."""
    moment = reported(recording, running)
    overview = Overview(moment)
    sequence = CollectiveSequence(moment) if moment.verdict else None
    dump = _shown_dump(moment)
    style = files(__package__).joinpath("page.css").read_text("utf-8")
    return _template().render(
        style=style,
        style_hash=base64.b64encode(hashlib.sha256(style.encode()).digest()).decode(),
        program=health.program(moment),
        subtitle=" · ".join(filter(None, [health.strategy(moment), health.extent(moment)])),
        details=text_report.run_details(moment),
        health=health.health(moment),
        outcome=text_report.outcome(moment),
        findings=[up_to_date(moment, finding) for finding in moment.findings],
        title_of=lambda finding: finding_title(moment, finding),
        sides_of=lambda finding: list(_sides(moment, finding)),
        verdict=moment.verdict,
        sequence=sequence.lines(_WIDTH) if sequence and sequence.divergence else [],
        step_time=overview.step_time_words(_WIDTH) if overview.lately.step_mean else "",
        step_chart=charts.step_chart(moment),
        changed=clock_time(overview.change.t, today=moment.t) if overview.change else "",
        step_mean=overview.lately.step_mean,
        step_parts=_parts(overview.lately.shares),
        lane_parts=_parts_by_lane(moment, overview.lately),
        whole_run=charts.timeline(moment, recording.begin, recording.end),
        close_up=charts.close_up(moment),
        tables=_tables(overview),
        stacks=dump_lines(moment, dump, _WIDTH),
        all_stacks=dump_lines(moment, dump, _WIDTH, unfolded=True),
        stacks_taken=clock_time(dump[0].first, today=moment.t) if dump else "",
        commands=[" ".join(job.command) for job in recording.roster.jobs[:1]],
        holds=inventory.page_holds(not all(job.redacted for job in recording.roster.jobs)),
        # Last, since reading the rest is what finds damage.
        caveats=[caveat.sentence for caveat in health.caveats(moment) if caveat.sentence],
    )
