"""Make the finding that tells of an incident."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from tracetui.diagnosis import thresholds
from tracetui.diagnosis.facts import CollectiveFact, Costly, Incident
from tracetui.diagnosis.rules.deaths import Death
from tracetui.diagnosis.rules.stuck_gpu import StuckGpu
from tracetui.diagnosis.sentences import (  # noqa: F401 (they register)
    deaths,
    divergence,
    hangs,
    history,
    memory,
    nccl,
    notes,
    silent,
    speed,
    startup,
    stuck_gpu,
    waiting,
)
from tracetui.diagnosis.sentences.narrator import Narrator, Words, words_for
from tracetui.events.types import LEFT_OUT, Finding, HarmlessWords, Party
from tracetui.model.roster import Roster


def _words(incident: Incident, roster: Roster, now: int, quoting: bool) -> Words:
    cause, sequel = incident.cause, incident.sequel
    say = Narrator(roster, sequel.began if sequel else now, quoting)
    words = words_for(cause, say)
    if incident.explanation:
        words = history.explained(words, incident.explanation, say)
    evidence = [*words.evidence, *(f"Earlier, {history.told(parting, say)}." for parting in incident.partings)]
    if isinstance(cause, CollectiveFact) and cause.abort:
        evidence.append(f"TensorFlow: {say.quote(cause.abort[:400])}")
    if sequel:
        evidence.append(f"What followed: {words_for(sequel, Narrator(roster, now, quoting)).summary}")
    if incident.silent:
        evidence.append(f"Also, {words_for(incident.silent, say).summary}")
    most = thresholds.MOST_PARTIES
    return words._replace(culprits=words.culprits[:most], waiting=words.waiting[:most], evidence=evidence)


def _harmless_words(incident: Incident, roster: Roster, now: int) -> HarmlessWords:
    words = _words(incident, roster, now, quoting=False)
    evidence = [line for line in words.evidence if line != LEFT_OUT]
    doing = [party.doing for party in (*words.culprits, *words.waiting)]
    return HarmlessWords(words.summary, words.advice, evidence, doing)


def finding_of(incident: Incident, roster: Roster, now: int) -> Finding:
    cause, words = incident.cause, _words(incident, roster, now, quoting=True)
    spans = cause.needed_in if isinstance(cause, Death) else []
    if isinstance(cause, CollectiveFact | StuckGpu):
        spans = cause.spans
    culprits, affected = _with_few_lines(words.culprits, words.waiting)
    return Finding(
        t=now,
        kind=cause.kind,
        severity=incident.severity,
        summary=words.summary,
        advice=words.advice,
        evidence=list(words.evidence),
        culprits=culprits,
        waiting=affected,
        began=cause.began,
        ended=incident.sequel.began if incident.sequel else None,
        collective=spans[0].key if spans else None,
        harmless=_harmless_words(incident, roster, now),
        cost=cause.cost if isinstance(cause, Costly) else None,
    )


def _with_few_lines(*sides: Sequence[Party]) -> list[list[Party]]:
    """Cite few lines of any one file: the outermost frames go first."""
    by_depth = [pair for side in sides for party in side for pair in enumerate(party.frames)]
    kept: dict[str, set[int]] = defaultdict(set)
    for _, frame in sorted(by_depth, key=lambda pair: pair[0]):
        if len(kept[frame.file]) < thresholds.LINES_PER_FILE:
            kept[frame.file].add(frame.line)
    return [[replace(p, frames=tuple(f for f in p.frames if f.line in kept[f.file])) for p in side] for side in sides]
