"""Keep one finding per incident across diagnoses: raise it, update it, and clear it."""

from __future__ import annotations

import re
from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from tracetui.diagnosis import diagnose
from tracetui.events import types as ev
from tracetui.events.types import SECOND, Finding, Party
from tracetui.model.live import Model

STACKS_WAIT = 700_000
"""How long a new finding is held back, so that it can say what the stacks show."""
MOST_LINES = 8
_MOST_SAMPLES = 6
_NUMBERS = re.compile(rb"[\d.,]+ ?(s|ms|min|h|times|events?|%)\b|\d+%")


@dataclass
class _Entry:
    finding: Finding
    noticed: int
    published: Finding | None = None
    samples: int = 0
    sampled: int = 0


def _gist(finding: Finding) -> bytes:
    """What a reader would call a change: running clocks and counts are left out."""
    return _NUMBERS.sub(b"", msgspec.json.encode(replace(finding, t=0, id=0, raised=0, began=0)))


def _trim_frames(finding: Finding) -> Finding:
    """Cite few lines of any one file: the outermost frames go first."""
    parties = finding.culprits + finding.waiting
    kept: dict[str, dict[int, None]] = {}
    for _, frame in sorted(((depth, f) for p in parties for depth, f in enumerate(p.frames)), key=lambda pair: pair[0]):
        lines = kept.setdefault(frame.file, {})
        if len(lines) < MOST_LINES:
            lines[frame.line] = None

    def trimmed(side: list[Party]) -> list[Party]:
        return [replace(p, frames=tuple(f for f in p.frames if f.line in kept[f.file])) for p in side]

    return replace(finding, culprits=trimmed(finding.culprits), waiting=trimmed(finding.waiting))


class FindingTracker:
    def __init__(self, model: Model, stall_after: int = 0) -> None:
        self.model = model
        self.stall_after = stall_after
        self.wants_stacks = False
        self.blocked_since: int | None = None
        """Since when a member has been held up, counting from the finding that says so."""
        self._entries: dict[str, _Entry] = {}

    def review(self, now: int, final: bool = False, impatient: bool = False) -> list[Finding]:
        """The versions of findings that are new. `impatient`: the user is ending the job, so any wait counts."""
        ending = self.model.roster.ending
        if ending and not ending.by_signal and now > ending.t:
            return []  # what follows is our own doing
        diagnosis = diagnose(self.model, now, SECOND if impatient else self.stall_after)
        changed = []
        for key, entry in list(self._entries.items()):
            finding = diagnosis.findings.get(key)
            over = finding is None or self._is_another_stall(entry.finding, finding)
            if over and not self._frozen(entry):
                del self._entries[key]
                changed += [replace(entry.published, t=now, cleared=now)] if entry.published else []
        for key, finding in diagnosis.findings.items():
            entry = self._entries.setdefault(key, _Entry(finding, now))
            if not self._frozen(entry):
                entry.finding = self._keep_root_cause(entry.finding, finding)
                changed += self._publish(key, entry, now, final or impatient)
        raised = [e.published.raised for e in self._entries.values() if e.published and e.published.severity != "note"]
        if not (diagnosis.blocked and raised):
            self.blocked_since = None
        elif self.blocked_since is None:
            self.blocked_since = now
        elif any(entry.finding.severity == "failure" for entry in self._entries.values()):
            self.blocked_since = max(self.blocked_since, self.model.progress)
        return changed

    def drop_all(self, now: int) -> list[Finding]:
        """Clear everything, because a hub that sees more takes over."""
        entries, self._entries, self.blocked_since = self._entries.values(), {}, None
        return [replace(entry.published, t=now, cleared=now) for entry in entries if entry.published]

    def _is_another_stall(self, old: Finding, new: Finding) -> bool:
        return old.severity == "stall" and new.began > old.t

    def _frozen(self, entry: _Entry) -> bool:
        """Ending a hung job must not clear or rewrite the reason for it."""
        roster = self.model.roster
        if entry.published is None or entry.published.severity == "note" or roster.ending is None:
            return False
        return self.model.progress < roster.ending.t + SECOND

    def _keep_root_cause(self, old: Finding, new: Finding) -> Finding:
        if old.severity in ("stall", "deadlock") and old.began < new.began - SECOND and new.kind == "worker-killed":
            earlier = [line for line in old.evidence if not line.startswith("Then ")]
            return replace(old, t=new.t, evidence=[*earlier, f"Then {new.summary}."])
        if new.kind == old.kind == "absent-member" and new.severity == "failure" and old.collective == new.collective:
            # The culprit has moved on or died since; what it was doing during the wait is the cause.
            return replace(new, advice=old.advice, culprits=old.culprits) if old.culprits[0].frames else new
        return new

    def _publish(self, key: str, entry: _Entry, now: int, at_once: bool) -> list[Finding]:
        finding, published = entry.finding, entry.published
        if finding.severity != "note":
            # Sample at once, again to tell stuck from slow, and then ever more rarely.
            if entry.samples < _MOST_SAMPLES and now - entry.sampled >= SECOND * 4 ** (entry.samples - 1):
                self.wants_stacks, entry.sampled, entry.samples = True, now, entry.samples + 1
            fresh = [member.id for member in self.model.roster.layout.workers.values() if not member.exit]
            sampled = all(self.model.stacks[m] and self.model.stacks[m][-1].t >= entry.noticed for m in fresh)
            if not (
                published
                or at_once
                or (sampled and finding.severity != "failure")
                or now - entry.noticed >= STACKS_WAIT
            ):
                return []
        finding = _trim_frames(finding)
        if published:
            aged = now - published.t > max(published.t - published.began, SECOND) or at_once
            if _gist(finding) == _gist(published) and not (aged and finding.summary != published.summary):
                return []
        occasion = (
            () if finding.severity == "note" else (now, finding.summary)
        )  # a note that comes back is the same one
        identity = (published.id, published.raised) if published else (ev.stable_id(key, *occasion), now)
        entry.published = replace(finding, t=now, id=identity[0], raised=identity[1])
        return [entry.published]
