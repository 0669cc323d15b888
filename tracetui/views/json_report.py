"""The data of `report --json` and `--on-finding`. docs/commands.md describes it."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from tracetui.analysis import identity
from tracetui.analysis.timing import Timing, Use
from tracetui.events import types as ev
from tracetui.model.layout import Lane
from tracetui.model.roster import Roster
from tracetui.views.moment import Moment
from tracetui.views.report_types import (
    FindingFacts,
    FrameFacts,
    JobFacts,
    PartyFacts,
    ReplicaFacts,
    Report,
    TimingFacts,
    WorkerFacts,
)


def in_seconds(microseconds: float | None) -> float | None:
    return None if microseconds is None else round(microseconds) / ev.SECOND


def _by_use(spent: dict[Use, float]) -> dict[str, float | None]:
    return {use.value: in_seconds(time) for use, time in spent.items()}


def timing_facts(figures: Timing) -> TimingFacts:
    shares = figures.shares
    return {
        "began": figures.began / ev.SECOND,
        "ended": figures.ended / ev.SECOND,
        "training_steps": figures.steps if figures.are_training_steps else None,
        "step_seconds": {
            "mean": in_seconds(figures.step_mean) if figures.are_training_steps else None,
            "p50": in_seconds(figures.step_p50),
            "p99": in_seconds(figures.step_p99),
        },
        "examples_per_second": figures.examples_per_second,
        "goodput": figures.goodput,
        "seconds": _by_use(figures.mean_spent),
        "shares": {use.value: shares.get(use) for use in Use if use not in (Use.STARTUP, Use.TEARDOWN)},
    }


def frame_facts(frame: ev.Frame) -> FrameFacts:
    return {"file": frame.file, "line": frame.line, "function": frame.function, "text": frame.text}


def _party(party: ev.Party) -> PartyFacts:
    frames = list(map(frame_facts, party.frames))
    return {"worker": party.worker, "replica": party.replica, "doing": party.doing, "frames": frames}


def finding_facts(finding: ev.Finding) -> FindingFacts:
    return {
        "id": finding.id,
        "kind": finding.kind,
        "severity": finding.severity,
        "summary": finding.summary,
        "advice": finding.advice,
        "evidence": finding.evidence,
        "began": finding.began / ev.SECOND,
        "raised": finding.raised / ev.SECOND,
        "cleared": in_seconds(finding.cleared),
        "cost_seconds": in_seconds(finding.cost),
        "culprits": list(map(_party, finding.culprits)),
        "waiting": list(map(_party, finding.waiting)),
    }


def _replicas(moment: Moment) -> dict[Lane, ReplicaFacts]:
    tracks = defaultdict(list)
    for track, totals in moment.tracks.items():
        tracks[moment.roster.lane(track)].append(totals)
    return {
        lane: {
            "id": number,
            "device": lane.device,
            "steps": sum(totals.steps for totals in tracks[lane]),
            "inferred_steps": sum(totals.inferred_steps for totals in tracks[lane]),
            "collectives": sum(totals.collectives for totals in tracks[lane]),
            "seconds": _by_use(moment.timing.spent[lane]),
        }
        for lane, number in moment.layout.replica_ids.items()
    }


def _workers(moment: Moment) -> list[WorkerFacts]:
    layout, replicas = moment.layout, _replicas(moment)
    workers = []
    for name in layout.names:
        member = layout.workers.get(name)
        worker: WorkerFacts = {
            "name": name,
            "observed": bool(member and member.process.traced),
            "host": member.process.host if member else None,
            "pid": member.process.pid if member else None,
            "exit_code": member.exit.code if member and member.exit else None,
            "replicas": [replicas[lane] for lane in layout.lanes_of(name) if lane in replicas],
        }
        workers.append(worker)
    return workers


def job_facts(roster: Roster, files: Iterable[Path]) -> JobFacts:
    claim = identity.claim_of(roster)
    return {
        "id": identity.shown(claim.job),
        "attempt": identity.shown(claim.attempt),
        "command": roster.jobs[0].command if roster.jobs else [],
        "hosts": sorted({job.host for job in roster.jobs}),
        "recordings": list(map(str, files)),
        "simulated": any(job.simulated for job in roster.jobs),
    }


def moment_facts(moment: Moment) -> Report:
    recording, roster = moment.recording, moment.roster
    return {
        "job": job_facts(roster, recording.files),
        "state": "finished" if roster.finished else "running" if moment.running else "cut short",
        "exit_code": roster.finished.code if roster.finished else None,
        "began": recording.begin / ev.SECOND,
        "ended": recording.end / ev.SECOND,
        "dropped_events": roster.dropped,
        "timing": timing_facts(moment.timing),
        "workers": _workers(moment),
        "findings": list(map(finding_facts, moment.findings)),
        "clocks": {
            host: {"offset": clock.offset / ev.SECOND, "uncertainty": clock.uncertainty / ev.SECOND}
            for host, clock in roster.clocks.items()
        },
        "memory": {
            host: {"used": memory.used, "limit": memory.limit, "kills_all": memory.kills_all}
            for host, memory in roster.memory.items()
        },
        "damage": [f"at byte {offset}: {what}" for offset, what in sorted(recording.damage.items())],
    }
