"""Findings, as they are recorded."""

import msgspec
from msgspec import Struct

from tracetui.events.kinds import (
    FindingKind,
    OccupationKind,
    Severity,
)
from tracetui.events.types.base import Count, Event, Frames, Id, Time


class Party(Struct, omit_defaults=True):
    """A culprit of a finding, or someone whom it affects."""

    worker: str
    replica: int | None = None
    device: str = ""
    doing: str = ""
    frames: Frames = ()
    occupation: OccupationKind | None = None


class HarmlessWords(Struct):
    """A finding, worded without any of the job's own text."""

    summary: str
    advice: str
    evidence: list[str]
    doing: list[str]
    """For each culprit, and then for each who waits."""


class Finding(Event, kw_only=True):
    """One version of a finding; a later one with the same id replaces it."""

    id: Id = 0
    kind: FindingKind
    severity: Severity
    summary: str
    advice: str
    evidence: list[str] = []
    culprits: list[Party] = []
    waiting: list[Party] = []
    began: Time
    raised: Time = 0
    cleared: Time | None = None
    ended: Time | None = None
    """When a failure that followed put an end to the wait."""
    collective: tuple[Id, int, Count] | None = msgspec.field(default=None, name="meeting")
    """The key of the collective that it is about."""
    harmless: HarmlessWords | None = None
    cost: Count | None = None
    """For a note about speed, how much sooner the job would have got this far without its cause."""


def is_over(finding: Finding) -> bool:
    """A note that had a cost still matters when its cause has gone."""
    return finding.cleared is not None and finding.cost is None


def by_importance(finding: Finding) -> tuple[bool, int, bool, int, int]:
    """Running out of memory would cost the whole job."""
    is_survivable, severity = finding.kind != FindingKind.MEMORY_GROWTH, list(Severity).index(finding.severity)
    return is_over(finding), severity, is_survivable, -(finding.cost or 0), finding.raised


def stands(finding: Finding) -> bool:
    return finding.cleared is None and finding.severity != Severity.NOTE


def is_withdrawn(finding: Finding) -> bool:
    """It foretold something, and proved untrue."""
    return finding.kind == FindingKind.MEMORY_GROWTH and finding.cleared is not None
