"""The text report: what the UI shows at the end of a recording, on one page. It never holds the job's output."""

from collections.abc import Iterable, Iterator
from itertools import filterfalse
from statistics import fmean

from rich.text import Text

from tracetui.analysis.timing import Timing, Use
from tracetui.diagnosis import wording
from tracetui.events import types as ev
from tracetui.events.kinds import MilestoneKind
from tracetui.views import health, tables
from tracetui.views.dumps import dump_lines, verdict_dump
from tracetui.views.finding import finding_lines
from tracetui.views.moment import Moment
from tracetui.views.overview import MARGIN, indented, label, overview_lines, rate
from tracetui.views.sequence import CollectiveSequence
from tracetui.views.stretch import Stretch, reported
from tracetui.views.table import FittedTable, Table, split
from tracetui.views.text import MUTED, Lines, clock, clock_time, dotted, joined, plain, remark_lines, wrapped
from tracetui.views.typed_times import local_time

MOST_ROWS = 24
MOST_FINDINGS = 12
WIDEST = 140


def page(moment: Moment) -> Lines:
    """Of a whole run, or of a stretch."""
    return Lines(lambda width: _page(moment, min(width, WIDEST)))


def _page(moment: Moment, width: int) -> Iterator[Text]:
    whole = reported(moment.recording, moment.running) if isinstance(moment, Stretch) else moment
    yield from _opening(whole, width)
    if isinstance(moment, Stretch):
        yield from (Text(), *_stretch_lines(moment, whole, width))
    shown = moment.findings[:MOST_FINDINGS]
    yield from _findings(moment, filter(ev.stands, shown), width)
    yield from section("Timings", _timing_lines(moment, width), width)
    yield from _findings(moment, filterfalse(ev.stands, shown), width)
    if more := moment.findings[MOST_FINDINGS:]:
        yield from (Text(), plain(f"{wording.plural(len(more), 'more finding')}: --json lists them all.", MUTED))
    if whole.verdict in shown:
        sequence = CollectiveSequence(whole)
        yield from section("Last collectives", sequence.lines(width) if sequence.divergence else [], width)
        dump = verdict_dump(whole)
        yield from section("Stacks", dump_lines(whole, dump, width) if dump else [], width)
    replicas = replica_table(moment, MOST_ROWS)
    yield from section("Replicas", table_lines(replicas, width, tables.replica_remarks(moment)), width)
    yield from section("Did every replica run it?", table_lines(tables.functions(moment), width), width)
    collectives, _ = tables.collectives(moment)
    in_one = table_lines(collectives, width, health.timing_remarks(moment), in_parts=False)
    yield from section("Collectives", in_one, width)
    yield from section("GPUs", table_lines(tables.gpus(moment), width), width)


def _timing_lines(moment: Moment, width: int) -> list[Text]:
    figures = moment.timing
    lines = wrapped(plain(_step_words(figures)), width, label("steps"))
    if apart := _apart_words(figures):
        lines += wrapped(plain(apart), width, label("apart"))
    overview = overview_lines(moment, width, figures.began)
    return [*lines, Text(), *overview] if overview else lines


def _step_words(figures: Timing) -> str:
    if not figures.steps:
        return "None finished, so there is no step time."
    if not figures.are_training_steps:
        return f"{wording.plural(figures.steps, 'call')} of strategy.run, as no training step was recorded"
    steps = wording.plural(figures.steps, "training step")
    if figures.step_mean is None:
        return f"{steps}, and the first has no step time"
    if figures.examples_per_second is None:
        return f"{steps}; examples a second not measured, as the batch size is unknown"
    return f"{steps}, at {rate(figures.examples_per_second)} examples a second"


def _apart_words(figures: Timing) -> str:
    """What the step times and the shares leave out."""
    if not figures.replicas:
        return ""
    spent = figures.mean_spent
    first_tracing = spent[Use.TRACING] - fmean(figures.steady[lane][Use.TRACING] for lane in figures.replicas)
    parts = {"start-up": spent[Use.STARTUP], "first tracing": first_tracing, "teardown": spent[Use.TEARDOWN]}
    return ", ".join(f"{name} {wording.duration(time)}" for name, time in parts.items() if time >= 1)


def _findings(moment: Moment, findings: Iterable[ev.Finding], width: int) -> list[Text]:
    return [line for finding in findings for line in (Text(), *finding_lines(moment, finding, width))]


def _stretch_lines(stretch: Stretch, whole: Moment, width: int) -> list[Text]:
    begin, last, steps = stretch.recording.begin, stretch.leader.steps, stretch.timing.steps
    details = [
        f"{local_time(stretch.began)} to {clock_time(stretch.t, today=stretch.began)}",
        f"+{clock(stretch.began - begin)} to +{clock(stretch.t - begin)}",
        f"steps {last - steps + 1:,} to {last:,}" if steps else "no step",
    ]
    remarks = []
    if outside := len(whole.findings) - len(stretch.findings):
        remarks.append(f"Left out: {wording.plural(outside, 'finding')} from other times.")
    if whole.verdict and whole.verdict not in stretch.findings:
        remarks.append(f"The verdict is from later: {health.health(whole).sentence}")
    if any(finding.cost for finding in stretch.findings):
        remarks.append("A note's figures are those of all the time that it held.")
    return [*wrapped(dotted(*details), width, label("Only")), *indented(remark_lines(remarks, width - MARGIN))]


def replica_table(moment: Moment, most_rows: int) -> Table:
    """If there are more, the blamed come first, and then those whom others wait for."""
    replicas = tables.replicas(moment)
    if len(replicas.rows) > most_rows:
        wait = [column.title for column in replicas.columns].index("wait")
        replicas.rows.sort(key=lambda row: (not row[0].style, row[wait].value or 0))
    return replicas


def run_details(moment: Moment) -> str:
    recording = moment.recording
    imports = (member.milestones.get(MilestoneKind.IMPORTED) for member in moment.roster.members.values())
    versions = wording.listed(milestone.detail for milestone in imports if milestone)
    details = [
        local_time(recording.begin, "%Y-%m-%d %H:%M:%S %Z") if recording.begin else "",
        wording.duration(recording.end - recording.begin),
        wording.plural(moment.leader.steps, "step"),
        f"TensorFlow {versions}" if versions else "",
    ]
    return " · ".join(filter(None, details))


def outcome(moment: Moment) -> str:
    """What stands beside the badge."""
    sentences = [] if moment.verdict else [health.health(moment).sentence]
    if moment.running:
        sentences.append("The job is still running.")
    elif moment.verdict and moment.roster.finished:
        sentences.append(f"The job {wording.exit_status(moment.roster.finished.code)}.")
    return " ".join(sentences)


def _opening(moment: Moment, width: int) -> Iterator[Text]:
    job_health = health.health(moment)
    yield from wrapped(
        dotted(plain(health.program(moment), "bold"), health.strategy(moment), health.extent(moment)), width
    )
    yield from wrapped(plain(run_details(moment), MUTED), width)
    yield Text()
    badge = plain(f"■ {job_health.badge}  ", f"bold {job_health.condition.colour}")
    yield from wrapped(plain(outcome(moment)), width, badge)
    yield from health.caveat_lines(health.caveats(moment), width)


def section(title: str, lines: list[Text], width: int) -> list[Text]:
    heading = joined(plain(f"{title} ", "bold"), plain("─" * (width - len(title) - 1), MUTED))
    return [Text(), heading, *lines] if lines else []


def table_lines(
    table: Table,
    width: int,
    remarks: Iterable[str] = (),
    in_parts: bool = True,
    rest: str = "`tracetui replay` shows them all",
) -> list[Text]:
    """Columns that do not fit go into a further table, or else are left out. `rest` says where more rows are."""
    if not table.rows:
        return []
    lines: list[Text] = []
    shown = Table(table.columns, table.rows[:MOST_ROWS])
    for part in split(shown, width) if in_parts else [shown]:
        lines += [Text(), *FittedTable(part, width).lines()]
    if len(table.rows) > MOST_ROWS:
        lines.append(plain(f"and {len(table.rows) - MOST_ROWS:,} more: {rest}.", MUTED))
    return lines[1:] + remark_lines(remarks, width)
