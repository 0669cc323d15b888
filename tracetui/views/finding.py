"""A finding in full: who, at which line, why, and what to do."""

from __future__ import annotations

import re
from collections import defaultdict

from rich.text import Text

from tracetui.diagnosis import wording
from tracetui.diagnosis.snapshot import MOST_PARTIES
from tracetui.events import types as ev
from tracetui.model.roster import Lane, natural
from tracetui.views import source
from tracetui.views.moment import Moment
from tracetui.views.text import BLAME, MUTED, SEVERITY_COLOURS, clock, dotted, joined, plain, side_by_side, wrapped

_PLURALS = {"is": "are", "has": "have", "was": "were", "waits": "wait", "runs": "run"}
_MOST_GROUPS = 4
_TWO_COLUMNS = 116


def finding_lines(moment: Moment, finding: ev.Finding, width: int, context: int = 2) -> list[Text]:
    """Notes and what has cleared are kept short. `context`: lines of source on each side of a cited one."""
    colour = MUTED if finding.cleared else SEVERITY_COLOURS[finding.severity]
    when = f"from {clock(finding.began - moment.recording.begin)}"
    if finding.cleared:
        when += f", cleared after {wording.duration(max(finding.cleared - finding.began, 0))}"
    title = dotted(
        plain(finding.severity.upper(), f"bold {colour}"),
        plain(finding.kind.replace("-", " "), colour),
        plain(when, MUTED),
    )
    summary = plain(finding.summary, "bold" if ev.stands(finding) else "")
    for party in finding.culprits if ev.stands(finding) else ():
        _mark_name(summary, party)
    bar = plain("┃ ", colour)
    lines = [joined(bar, line) for line in (title, *wrapped(summary, width - 2))]
    if finding.advice:
        lead = plain("Then  ", f"bold {MUTED}") if finding.cleared else plain("Next  ", "bold green")
        lines += wrapped(plain(finding.advice), width, lead)
    if ev.stands(finding):
        lines += _sides(moment, finding, width, context)
        lines += [Text()] * bool(finding.evidence)
    for evidence in finding.evidence:
        lines += wrapped(plain(evidence), width, plain("• " if ev.stands(finding) else "    • ", MUTED))
    return lines


def _mark_name(text: Text, party: ev.Party) -> None:
    for name in (str(Lane(party.worker, party.device)), party.worker):
        if match := re.search(rf"{re.escape(name)}(?!\d)", text.plain):
            text.stylize(BLAME, *match.span())
            return


def _sides(moment: Moment, finding: ev.Finding, width: int, context: int) -> list[Text]:
    beside = width >= _TWO_COLUMNS and finding.culprits and finding.waiting
    each = (width - 3) // 2 if beside else width
    culprits = _side(moment, finding.culprits, True, each, context)
    waiting = _side(moment, finding.waiting, False, each, context)
    return side_by_side([culprits, waiting], each) if beside else culprits + waiting


def _side(moment: Moment, parties: list[ev.Party], blamed: bool, width: int, context: int) -> list[Text]:
    """Those who do the same at the same line are told once."""
    alike = defaultdict(list)
    for party in parties:
        alike[party.doing, tuple(map(wording.place, party.frames))].append(party)
    lines = []
    for group in list(alike.values())[:_MOST_GROUPS]:
        names = sorted({moment.name(Lane(party.worker, party.device)) for party in group}, key=natural)
        # A finding lists only so many, so the count would be wrong.
        capped = len(parties) >= MOST_PARTIES and len(names) > wording.MOST_NAMES
        verb, _, rest = group[0].doing.partition(" ")
        doing = f" {_PLURALS.get(verb, verb) if len(names) > 1 else verb} {rest}"
        who = plain(wording.listed([*names[:2], "others"] if capped else names), BLAME if blamed else "bold")
        lines += [Text(), *wrapped(joined(who, doing), width, plain("✗ ", BLAME) if blamed else plain("○ ", "yellow"))]
        lines += source.excerpt(moment.roster, group[0].frames, width, context, "red" if blamed else "yellow")
    if len(alike) > _MOST_GROUPS:
        lines.append(plain(f"  and {len(alike) - _MOST_GROUPS} more at other lines", MUTED))
    return lines
