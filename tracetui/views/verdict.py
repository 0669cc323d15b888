"""A finding as plain text, for a log or a bug report."""

from __future__ import annotations

from collections import defaultdict

from tracetui.diagnosis import wording
from tracetui.events.types import Finding, Frames, Party

_MOST_GROUPS = 4


def _sides(parties: list[Party], mark: str) -> list[str]:
    alike: dict[tuple[str, Frames], list[str]] = defaultdict(list)
    for party in parties:
        alike[party.doing, party.frames].append(f"{party.worker} {party.device}".strip())
    lines = []
    for (doing, frames), names in list(alike.items())[:_MOST_GROUPS]:
        lines.append(f"  {mark} {wording.listed(names)}: {doing}")
        width = max((len(wording.place(frame)) for frame in frames), default=0)
        lines += [f"      {wording.place(frame):{width}}  {frame.text or frame.function}" for frame in frames]
    return lines


def verdict_text(finding: Finding) -> str:
    cleared = " (cleared)" if finding.cleared is not None else ""
    lines = [
        f"{finding.severity.upper()}{cleared}: {finding.summary}",
        *_sides(finding.culprits, "Culprit"),
        *_sides(finding.waiting, "Affected"),
        *(f"  - {line}" for line in finding.evidence),
        *([f"  Next: {finding.advice}"] if finding.advice else []),
    ]
    return wording.printable("\n".join(lines))
