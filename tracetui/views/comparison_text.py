"""The text of `tracetui compare`."""

from collections import defaultdict
from collections.abc import Iterator
from statistics import fmean

from rich.text import Text

from tracetui.analysis.comparison import Change, CollectiveChange, Comparison, Doubt, Side, WorkerChange
from tracetui.analysis.timing import Use
from tracetui.diagnosis import wording
from tracetui.events import types as ev
from tracetui.job import paths
from tracetui.model.tasks import natural
from tracetui.views import health
from tracetui.views.moment import Moment, site_place
from tracetui.views.table import Cell, Column, Table, worded
from tracetui.views.tables import described
from tracetui.views.text import MUTED, PLACE, Lines, dotted, percent, plain, wrapped
from tracetui.views.text_report import MOST_FINDINGS, WIDEST, section, table_lines
from tracetui.views.typed_times import local_time

_DOUBTS = {
    Doubt.TOO_FEW_STEPS: "A run has too few steps to tell a change from noise.",
    Doubt.DIFFERENT_STEPS: "One run has training steps, and the other only calls of strategy.run, which differ.",
    Doubt.TOO_NOISY: "The noise is larger than the limit, so it cannot be checked: run more steps, or raise it.",
    Doubt.BROKE_OFF: "The later run hung or failed, so the limit cannot be checked.",
}
_FIGURES = [Column("before", numeric=True), Column("after", numeric=True), Column("change", numeric=True)]
_LEAST_SHARE = 0.005
_MAIN_SHARE = 0.25
"""Of the change in the step. What explains less is not named as its cause."""


def comparison_page(comparison: Comparison, limit: float | None) -> Lines:
    return Lines(lambda width: _page(comparison, limit, min(width, WIDEST)))


def _page(comparison: Comparison, limit: float | None, width: int) -> Iterator[Text]:
    yield from _side_lines("before", comparison.before, width)
    yield from _side_lines("after", comparison.after, width)
    yield Text()
    badge, sentences = _verdict(comparison, limit)
    yield from wrapped(plain(" ".join(sentences)), width, badge)
    if scaling := _scaling(comparison):
        yield from wrapped(plain(scaling), width, plain("Scaling  ", "bold"))
    for caveat in _caveats(comparison):
        yield from wrapped(plain(caveat), width, plain("! ", "bold yellow"))
    tables = {
        "One step, as the mean over replicas": _uses(comparison),
        "What changed, by worker": _workers(comparison),
        "Collectives that changed": _collectives(comparison),
    }
    for title, table in tables.items():
        yield from section(title, table_lines(table, width, in_parts=False, rest="--json lists them all"), width)
    yield from section("New findings", _findings(comparison.came, width), width)
    yield from section("Findings that went", _findings(comparison.went, width), width)


def _side_lines(name: str, side: Side, width: int) -> list[Text]:
    recording = side.recording
    moment = Moment(recording, recording.end)
    details = dotted(
        plain(health.program(moment), "bold"),
        local_time(recording.begin, "%Y-%m-%d %H:%M"),
        health.extent(moment),
        wording.plural(side.timing.steps, "step" if side.timing.are_training_steps else "call"),
        f"{wording.duration(side.timing.step_mean)} each" if side.timing.step_mean else "",
        f"{side.timing.examples_per_second:,.1f} examples a second" if side.timing.examples_per_second else "",
        plain(paths.shown(recording.path), MUTED),
    )
    return wrapped(details, width, plain(f"{name:8}", MUTED))


def _verdict(comparison: Comparison, limit: float | None) -> tuple[Text, list[str]]:
    step, exceeds = comparison.step, comparison.exceeds(limit)
    closing = []
    if isinstance(exceeds, Doubt):
        closing = [_DOUBTS[exceeds]]
    elif limit is not None:
        closing = [f"It is {'slower' if exceeds else 'not slower'} by more than {limit * 100:g}%."]
    if step is None:
        return plain("■ CANNOT TELL  ", "bold yellow"), closing
    before, after, noise = map(wording.duration, step)
    if not step.is_real:
        sentence = f"A step took {before} and now takes {after}. Noise alone could make a difference of {noise}."
        return plain("■ WITHIN NOISE  ", "bold blue"), [sentence, *closing]
    word, colour = ("SLOWER", "red") if step.difference > 0 else ("FASTER", "green")
    sentence = f"A step took {before} and now takes {after}: {step.difference / step.before:+.1%}, ±{noise}."
    return plain(f"■ {word}  ", f"bold {colour}"), [sentence, *closing, *_main_cause(comparison, step)]


def _main_cause(comparison: Comparison, step: Change) -> list[str]:
    causes = (group for group in _alike(comparison.workers) if group[0].use not in (Use.WAIT, Use.UNKNOWN))
    group = next((group for group in causes if group[0].change.difference / step.difference > _MAIN_SHARE), None)
    if group is None or comparison.before.unobserved or comparison.after.unobserved:
        return []
    who, frame = _who(comparison, group), group[0].frame
    place = f", at {wording.place(frame)}" if frame else ""
    return [f"The largest change is in {group[0].use} on {who}{place}: {_signed(_mean(group).difference)} a step."]


def _scaling(comparison: Comparison) -> str:
    scaling = comparison.scaling
    if scaling is None:
        return ""
    fewer, more = sorted([comparison.before.replicas or 0, comparison.after.replicas or 0])
    runs, growth = f"{more:,} replicas against {fewer:,}", more / fewer
    if scaling.efficiency is not None:
        gain = f"{scaling.efficiency * growth:.2f} times the examples a second"
        return f"{runs} give {gain}: an efficiency of {percent(scaling.efficiency)}."
    return (
        f"The batch size is not known. {runs} have an efficiency of {percent(scaling.if_batch_grew)} if each kept "
        f"its batch, or of {percent(scaling.if_batch_stayed)} if they share the same global batch."
    )


def _caveats(comparison: Comparison) -> Iterator[str]:
    before, after = comparison.before, comparison.after
    if before.batch and after.batch and before.batch != after.batch:
        yield f"A step had {before.batch:,} examples, and now has {after.batch:,}."
    for name, side in (("Before", before), ("After", after)):
        if side.unobserved:
            missing = wording.has(side.unobserved, "is", "are")
            yield f"{name}: {missing} not observed, so any waiting for them counts as transfer."
        if side.roster.finished is None:
            yield f"{name}: the job is still running, or its recording was cut short."
        elif side.roster.finished.code:
            yield f"{name}: the job {wording.exit_status(side.roster.finished.code)}."
        if side.recording.damage or side.roster.dropped:
            yield f"{name}: part of the recording is damaged or lost, so its figures may be off."


def _signed(microseconds: float) -> str:
    return f"{'-' if microseconds < 0 else '+'}{wording.duration(abs(microseconds))}"


def _figures(change: Change) -> list[Cell]:
    told = Cell("noise", style=MUTED)
    if change.is_real:
        told = Cell(_signed(change.difference), style="red" if change.difference > 0 else "green")
    return [*(worded(wording.duration(time) if time >= 1 else "") for time in (change.before, change.after)), told]


def _uses(comparison: Comparison) -> Table:
    step = comparison.step
    rows = [
        [Cell(use), *_figures(change)]
        for use, change in comparison.uses.items()
        if step and max(change.before / step.before, change.after / step.after) >= _LEAST_SHARE
    ]
    return Table([Column("use"), *_FIGURES], rows)


def _alike(changes: list[WorkerChange]) -> list[list[WorkerChange]]:
    """Workers whose time changed at one line, and by at least half as much as the first one's, are told once."""
    groups: dict[object, list[list[WorkerChange]]] = defaultdict(list)
    ordered = []
    for one in changes:
        own = groups[one.use, one.frame and wording.place(one.frame), one.change.difference > 0]
        if not own or abs(one.change.difference) < abs(own[-1][0].change.difference) / 2:
            own.append([])
            ordered.append(own[-1])
        own[-1].append(one)
    return ordered


def _mean(group: list[WorkerChange]) -> Change:
    before, after = fmean(one.change.before for one in group), fmean(one.change.after for one in group)
    return Change(before, after, min(one.change.noise for one in group))


def _who(comparison: Comparison, group: list[WorkerChange]) -> str:
    if 1 < len(group) == len({*comparison.before.costs.by_worker, *comparison.after.costs.by_worker}):
        return "every worker"
    return wording.listed(sorted((one.worker for one in group), key=natural))


def _workers(comparison: Comparison) -> Table:
    rows = []
    for group in _alike(comparison.workers):
        frame = group[0].frame
        line = [worded(wording.place(frame) if frame else "", PLACE), Cell(frame.text if frame else "")]
        rows.append([Cell(_who(comparison, group)), Cell(group[0].use), *_figures(_mean(group)), *line])
    return Table([Column("worker", least=22), Column("use"), *_FIGURES, Column("where"), Column("line", spare=1)], rows)


def _collective_row(one: CollectiveChange) -> list[Cell]:
    costs = [cost for cost in (one.before, one.after) if cost]
    counts = (cost.times if cost else 0 for cost in (one.before, one.after))
    times = (f"{count:,.0f}" if count >= 10 else f"{count:.2g}" for count in counts)
    return [
        worded(site_place(costs[-1].site), PLACE),
        Cell(" → ".join(dict.fromkeys(times))),
        *_figures(one.change),
        Cell(", was ".join(dict.fromkeys(described(cost.site) for cost in reversed(costs)))),
    ]


def _collectives(comparison: Comparison) -> Table:
    columns = [Column("where"), Column("a step", numeric=True), *_FIGURES, Column("collective")]
    return Table(columns, list(map(_collective_row, comparison.collectives)))


def _findings(findings: list[ev.Finding], width: int) -> list[Text]:
    lines = []
    for finding in findings[:MOST_FINDINGS]:
        lines += wrapped(plain(finding.summary), width, plain(f"{finding.severity.upper()}  ", "bold"))
    if more := findings[MOST_FINDINGS:]:
        lines.append(plain(f"and {len(more):,} more: --json lists them all.", MUTED))
    return lines
