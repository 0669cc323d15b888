"""Explain a job's faults. `diagnose` is a pure function of the model and a time; each rule is one module."""

from __future__ import annotations

from typing import NamedTuple

from msgspec.structs import replace

from tracetui.diagnosis.rules import deaths, divergence, notes, standstill, startup, waiting
from tracetui.diagnosis.snapshot import Snapshot
from tracetui.events import types as ev
from tracetui.model.live import Model

INCIDENT, UNRELATED = "incident", "unrelated"
_SAME_INCIDENT = 30 * ev.SECOND
_FOLLOW_DIVERGENCE = ("early-exit", "collective-failed", "different-collectives", "skipped-collective")
_MISCONFIGURED = ("duplicate-task", "cluster-specs-differ")
_RULES = (
    startup.misconfigured,
    deaths.worker_gone,
    waiting.failed_collective,
    startup.never_completes,
    waiting.stuck_collective,
    standstill.no_progress,
)
"""Root causes come before what they cause."""


class Diagnosis(NamedTuple):
    findings: dict[str, ev.Finding]
    """By what each is about, so that a later diagnosis updates it."""
    blocked: bool
    """Some member is held up by a deadlock, stall or failure."""


def diagnose(model: Model, now: int, stall_after: int = 0) -> Diagnosis:
    job = Snapshot(model, now, stall_after)
    incident = next(filter(None, (rule(job) for rule in _RULES)), None)
    diverged = None if incident and incident.kind in _MISCONFIGURED else divergence.first_divergence(job, incident)
    blocked = incident is not None and (incident.severity != "failure" or job.anyone_blocked())
    findings = notes.notes(job)
    if diverged and incident and _explains(diverged, incident):
        hangs = incident.severity == "stall" and incident.collective == diverged.collective
        severity = "deadlock" if hangs else incident.severity if incident.severity != "stall" else "mismatch"
        evidence = [*diverged.evidence, f"What followed: {incident.summary}"]
        findings[INCIDENT] = replace(diverged, severity=severity, evidence=evidence)
    else:
        findings |= zip((INCIDENT, UNRELATED), filter(None, (diverged, incident)))
    return Diagnosis(findings, blocked)


def _explains(diverged: ev.Finding, incident: ev.Finding) -> bool:
    return incident.kind in _FOLLOW_DIVERGENCE or incident.began - diverged.began < _SAME_INCIDENT
