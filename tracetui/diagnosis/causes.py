"""Ask what the workers of an incident did differently before it, and whether that explains it."""

from dataclasses import replace

from tracetui.diagnosis import branches, thresholds
from tracetui.diagnosis.differences import Difference
from tracetui.diagnosis.facts import CollectiveFact, Fact, Incident, Parting
from tracetui.diagnosis.history import partings
from tracetui.diagnosis.rules.deaths import Ended
from tracetui.diagnosis.rules.divergence import Divergence
from tracetui.diagnosis.rules.lone import Lone, lone_collective
from tracetui.diagnosis.rules.waiting import Absent, Different, Skipped
from tracetui.diagnosis.snapshot import Snapshot
from tracetui.events import types as ev
from tracetui.events.kinds import ActionKind, FindingKind
from tracetui.events.signals import LinuxSignal

_ROUTINE_SIGNALS = (
    LinuxSignal.SIGCHLD,
    LinuxSignal.SIGWINCH,
    LinuxSignal.SIGPROF,
    LinuxSignal.SIGVTALRM,
    LinuxSignal.SIGIO,
)


def with_history(incident: Incident, job: Snapshot) -> Incident:
    cause = lone_collective(incident.cause, job) or incident.cause
    if not isinstance(cause, Absent | Different | Skipped | Divergence | Lone | Ended):
        return incident
    members = [member for member in job.members if member.id in cause.scope]
    found = [parting for parting in partings(job, members, _settled_at(cause, job)) if not _is_routine(parting)]
    explanation = next((parting for parting in found if _explains(parting, cause, job)), None)
    others = [parting for parting in found if parting is not explanation] if _is_out_of_step(cause) else []
    return replace(incident, cause=cause, explanation=explanation, partings=others[: thresholds.MOST_PARTINGS])


def _settled_at(fact: Fact, job: Snapshot) -> int:
    """Nothing that follows a mismatch or a death led to it. Those who wait may have come before the others' deed."""
    if isinstance(fact, Divergence):
        return max(span.begin for span in fact.spans)
    return fact.began if isinstance(fact, Ended) else job.now


def _is_routine(parting: Parting) -> bool:
    deed = parting.first
    return isinstance(deed, ev.Action) and deed.kind == ActionKind.SIGNALLED and deed.number in _ROUTINE_SIGNALS


def _is_out_of_step(fact: Fact) -> bool:
    """The members are at different points of the program. A wrong argument or a slow worker has other causes."""
    if isinstance(fact, Divergence):
        return fact.kind == FindingKind.CROSSED_COLLECTIVES or fact.difference == Difference.VARIABLE
    if isinstance(fact, Absent):
        return fact.steps_before_leaving is not None
    if isinstance(fact, Ended):
        return fact.kind in (FindingKind.EARLY_EXIT, FindingKind.WORKER_EXITED)
    return True


def _lines(fact: Fact, job: Snapshot) -> list[ev.Frames]:
    """Of the collectives that went wrong."""
    spans = fact.spans if isinstance(fact, CollectiveFact) else []
    if isinstance(fact, Ended):
        spans = fact.needed_in
    return [job.roster.site(site).frames for site in {span.site for span in spans}]


def _explains(parting: Parting, fact: Fact, job: Snapshot) -> bool:
    deed = parting.first
    member = job.roster.members[deed.process]
    steps_since = job.model.logged_steps(member) - deed.step
    if isinstance(deed, ev.Raised):
        if not any(branches.share_a_loop(deed.frames, lines) for lines in _lines(fact, job)):
            return False
        has_given_up = isinstance(fact, Absent) and member.worker in fact.occupations and not steps_since
        return has_given_up or _is_out_of_step(fact)
    if not _is_out_of_step(fact) or isinstance(fact, Skipped):
        return False
    is_fresh = steps_since <= thresholds.JUST_BEFORE_STEPS
    if deed.kind == ActionKind.SIGNALLED:
        times = member.actions[deed.kind, deed.frames[:1], deed.number][-1].count
        is_recent = is_fresh or fact.began - deed.t < thresholds.SAME_INCIDENT
        return is_recent and times <= thresholds.FEW_SIGNALS and _is_the_odd_one_out(member.worker, fact, job)
    # A worker that resumes further on also finishes sooner.
    left_the_loop = isinstance(fact, Absent | Ended) or (isinstance(fact, Divergence) and fact.past_loop)
    return deed.kind == ActionKind.RESTORED and (is_fresh or left_the_loop)


def _is_the_odd_one_out(worker: str, fact: Fact, job: Snapshot) -> bool:
    if isinstance(fact, Absent):
        return worker in fact.occupations
    if isinstance(fact, Ended):
        return worker == fact.member.worker
    if isinstance(fact, Divergence):
        return any(job.lane(span).worker == worker for side in fact.blamed for span in side)
    return isinstance(fact, CollectiveFact) and any(job.lane(span).worker == worker for span in fact.spans)
