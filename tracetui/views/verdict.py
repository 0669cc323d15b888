"""A finding as plain text, for a log or a bug report."""

from collections import defaultdict

from tracetui.diagnosis import wording
from tracetui.diagnosis.thresholds import MOST_PARTIES
from tracetui.errors import printable
from tracetui.events.types import Finding, Party, is_over

MOST_GROUPS = 4


def alike(parties: list[Party]) -> list[list[Party]]:
    """Those who do the same at the same lines are told once."""
    groups = defaultdict(list)
    for party in parties:
        groups[party.doing, tuple(map(wording.place, party.frames))].append(party)
    return list(groups.values())


def group_names(names: list[str], parties: list[Party]) -> str:
    """For some of `parties`. A finding lists only so many, and then a count of the rest would be wrong."""
    is_capped = len(parties) >= MOST_PARTIES and len(names) > wording.MOST_NAMES
    return wording.listed([*names[:2], "others"] if is_capped else names)


def _sides(parties: list[Party], mark: str) -> list[str]:
    lines, groups = [], alike(parties)
    for group in groups[:MOST_GROUPS]:
        names, frames = [f"{party.worker} {party.device}".strip() for party in group], group[0].frames
        lines.append(f"  {mark} {group_names(names, parties)}: {group[0].doing}")
        width = max((len(wording.place(frame)) for frame in frames), default=0)
        lines += [f"      {wording.place(frame):{width}}  {frame.text or frame.function}" for frame in frames]
    if more := groups[MOST_GROUPS:]:
        lines.append(f"  and {len(more)} more at other lines")
    return lines


def verdict_text(finding: Finding) -> str:
    cleared = " (cleared)" if is_over(finding) else ""
    lines = [
        f"{finding.severity.upper()}{cleared}: {finding.summary}",
        *_sides(finding.culprits, "Culprit"),
        *_sides(finding.waiting, "Affected"),
        *(f"  - {line}" for line in finding.evidence),
        *([f"  Next: {finding.advice}"] if finding.advice else []),
    ]
    return printable("\n".join(lines))
