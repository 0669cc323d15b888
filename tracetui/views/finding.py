"""A finding in full: who, at which line, why, and what to do."""

from msgspec.structs import replace
from rich.text import Text

from tracetui.diagnosis import wording
from tracetui.events import types as ev
from tracetui.events.kinds import Severity
from tracetui.model.layout import Lane
from tracetui.model.tasks import natural
from tracetui.views import source
from tracetui.views.moment import Moment
from tracetui.views.text import BLAME, MUTED, SEVERITY_COLOURS, clock_time, dotted, joined, plain, side_by_side, wrapped
from tracetui.views.verdict import MOST_GROUPS, alike, group_names

_TWO_COLUMNS = 116


def is_wait(finding: ev.Finding) -> bool:
    return finding.severity in (Severity.STALL, Severity.DEADLOCK)


def waited(moment: Moment, finding: ev.Finding) -> int:
    """How long a wait had lasted by this moment, or when it was ended."""
    ending = moment.roster.ending
    told_to_end = ending.t if ending and ending.t > finding.raised else None
    until = min(t for t in (moment.t, finding.ended, finding.cleared, told_to_end) if t is not None)
    return max(until - finding.began, 0)


def up_to_date(moment: Moment, finding: ev.Finding) -> ev.Finding:
    """A wait is worded anew only when it has doubled. This gives its summary the time that the header shows."""
    if not is_wait(finding):
        return finding
    worded = wording.duration(max((finding.ended or finding.t) - finding.began, 0))
    summary = finding.summary.replace(f" {worded}", f" {wording.duration(waited(moment, finding))}")
    return replace(finding, summary=summary)


def finding_colour(finding: ev.Finding) -> str:
    return MUTED if ev.is_over(finding) else SEVERITY_COLOURS[finding.severity]


def finding_title(moment: Moment, finding: ev.Finding) -> Text:
    colour = finding_colour(finding)
    when = f"from {clock_time(finding.began, today=moment.t)}"
    if finding.cleared and not ev.is_over(finding):
        when += f" to {clock_time(finding.cleared, today=moment.t)}"
    elif finding.cleared:
        when += f", cleared after {wording.duration(max(finding.cleared - finding.began, 0))}"
    return dotted(
        plain(finding.severity.upper(), f"bold {colour}"),
        plain(finding.kind.replace("-", " "), colour),
        plain(when, MUTED),
        plain(f"cost {wording.duration(finding.cost)}" if finding.cost else "", "yellow"),
    )


def finding_lines(moment: Moment, finding: ev.Finding, width: int, context: int = 2) -> list[Text]:
    """Notes and what has cleared are kept short. `context`: lines of source on each side of a cited one."""
    title, colour = finding_title(moment, finding), finding_colour(finding)
    summary = plain(up_to_date(moment, finding).summary, "bold" if ev.stands(finding) else "")
    bar = plain("┃ ", colour)
    lines = [joined(bar, line) for line in (title, *wrapped(summary, width - 2))]
    if finding.severity == Severity.NOTE and not ev.is_over(finding):
        cited = dict.fromkeys(party.frames[0] for party in finding.culprits if party.frames)
        lines += [joined(bar, source.cited(frame)) for frame in list(cited)[:MOST_GROUPS]]
    if finding.advice:
        lead = plain("Advice  ", f"bold {MUTED}") if ev.is_over(finding) else plain("Next  ", "bold green")
        lines += wrapped(plain(finding.advice), width, lead)
    if ev.stands(finding):
        lines += _sides(moment, finding, width, context)
        if finding.evidence:
            lines.append(Text())
    for evidence in finding.evidence:
        lines += wrapped(plain(evidence), width, plain("• " if ev.stands(finding) else "    • ", MUTED))
    return lines


def _sides(moment: Moment, finding: ev.Finding, width: int, context: int) -> list[Text]:
    beside = width >= _TWO_COLUMNS and finding.culprits and finding.waiting
    each = (width - 3) // 2 if beside else width
    culprits = _side(moment, finding.culprits, True, each, context)
    waiting = _side(moment, finding.waiting, False, each, context)
    return side_by_side([culprits, waiting], each) if beside else culprits + waiting


def who_does_what(moment: Moment, group: list[ev.Party], parties: list[ev.Party], blamed: bool) -> Text:
    """For a group of `parties` that are alike."""
    names = sorted({moment.name(Lane(party.worker, party.device)) for party in group}, key=natural)
    who = plain(group_names(names, parties), BLAME if blamed else "bold")
    return joined("Each of" if len(names) > 1 else "", who, group[0].doing, between=" ")


def _side(moment: Moment, parties: list[ev.Party], blamed: bool, width: int, context: int) -> list[Text]:
    lines, groups = [], alike(parties)
    for group in groups[:MOST_GROUPS]:
        told = who_does_what(moment, group, parties, blamed)
        lines += [Text(), *wrapped(told, width, plain("✗ ", BLAME) if blamed else plain("○ ", "yellow"))]
        lines += source.excerpt(moment.roster, group[0].frames, width, context, "red" if blamed else "yellow")
    if len(groups) > MOST_GROUPS:
        lines.append(plain(f"  and {len(groups) - MOST_GROUPS} more at other lines", MUTED))
    return lines
