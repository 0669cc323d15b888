"""Make the finding that tells of an incident."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from tracetui.diagnosis import thresholds
from tracetui.diagnosis.facts import CollectiveFact, Incident
from tracetui.diagnosis.rules.deaths import Death
from tracetui.diagnosis.sentences import deaths, divergence, hangs, notes, startup, waiting  # noqa: F401 (they register)
from tracetui.diagnosis.sentences.narrator import Narrator, words_for
from tracetui.events.types import Finding, Party
from tracetui.model.roster import Roster


def finding_of(incident: Incident, roster: Roster, now: int) -> Finding:
    cause, sequel = incident.cause, incident.sequel
    words = words_for(cause, Narrator(roster, sequel.began if sequel else now))
    evidence, spans = list(words.evidence), cause.needed_in if isinstance(cause, Death) else []
    if isinstance(cause, CollectiveFact):
        spans = cause.spans
        if cause.abort:
            evidence.append(f"TensorFlow: {cause.abort[:400]}")
    if sequel:
        evidence.append(f"What followed: {words_for(sequel, Narrator(roster, now)).summary}")
    culprits, affected = _with_few_lines(
        words.culprits[: thresholds.MOST_PARTIES], words.waiting[: thresholds.MOST_PARTIES]
    )
    return Finding(
        t=now,
        kind=cause.kind,
        severity=incident.severity,
        summary=words.summary,
        advice=words.advice,
        evidence=evidence,
        culprits=culprits,
        waiting=affected,
        began=cause.began,
        collective=spans[0].key if spans else None,
    )


def _with_few_lines(*sides: Sequence[Party]) -> list[list[Party]]:
    """Cite few lines of any one file: the outermost frames go first."""
    by_depth = [pair for side in sides for party in side for pair in enumerate(party.frames)]
    kept: dict[str, set[int]] = defaultdict(set)
    for _, frame in sorted(by_depth, key=lambda pair: pair[0]):
        if len(kept[frame.file]) < thresholds.LINES_PER_FILE:
            kept[frame.file].add(frame.line)
    return [[replace(p, frames=tuple(f for f in p.frames if f.line in kept[f.file])) for p in side] for side in sides]
