"""A worker raised, was killed, or left while others needed it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from tracetui.diagnosis import thresholds
from tracetui.diagnosis.facts import Fact
from tracetui.diagnosis.frames import nearest
from tracetui.diagnosis.history import lost_a_peer
from tracetui.diagnosis.rules import known_errors
from tracetui.diagnosis.rules.memory import Leak, leak_of
from tracetui.diagnosis.snapshot import Snapshot
from tracetui.diagnosis.threads import MAIN_THREAD
from tracetui.events import types as ev
from tracetui.events.kinds import Fate, FindingKind, MilestoneKind, Severity, SiteKind
from tracetui.events.signals import LinuxSignal
from tracetui.model.member import CRASHES, Member

TIMED_OUT = "DEADLINE_EXCEEDED"
_OP_ERRORS = ("InvalidArgumentError", "InternalError", "FailedPreconditionError", "UnknownError")


@dataclass(kw_only=True)
class Death(Fact):
    """A process that has left the job, and those who miss it."""

    severity: Severity = Severity.FAILURE
    member: Member
    needed_in: list[ev.Span]
    """The others' parts in a collective that it never finished."""
    held_up: list[ev.Span]
    """The others' calls that have not returned."""
    victims: dict[str, ev.Raised]
    by_tensorflow: bool
    """An op's error or an abort came first, so an earlier mismatch may be the cause."""


@dataclass(kw_only=True)
class Raised(Death):
    """A death by an exception."""

    error: ev.Raised
    alike: dict[str, ev.Raised]
    """By worker: all who raised this at the same lines."""
    rival_saves: dict[str, ev.Action]
    crash: ev.Exited | None
    """How it ended, if native code crashed before the error was through."""


@dataclass(kw_only=True)
class Ended(Death):
    """A death by an exit or a signal, with no exception."""

    exit: ev.Exited | None
    """None while its exit handlers run."""
    orderly: bool
    steps: int
    frames: ev.Frames
    leak: Leak | None = field(compare=False)


def _crash(member: Member) -> ev.Exited | None:
    return member.exit if member.exit and -(member.exit.code or 0) in CRASHES else None


def _fatal_error(member: Member) -> ev.Raised | None:
    """The exception that ended it, even where the script or multiprocessing caught it and then exited."""
    if error := member.error(Fate.UNCAUGHT):
        return error
    error = member.error(Fate.ESCAPED)
    # Its message is recorded only if no work came after it.
    if error and error.message and member.exit and ((member.exit.code or 0) > 0 or _crash(member)):
        return error if member.exit.t - error.t < thresholds.SAME_INCIDENT else None
    return None


def _is_victim(member: Member) -> bool:
    if error := _fatal_error(member):
        return bool(member.task and lost_a_peer(error))
    # TensorFlow aborts a process whose coordination service has gone.
    return bool(
        member.exit and member.exit.code == -LinuxSignal.SIGABRT and MilestoneKind.LOST_PEER in member.milestones
    )


def _left_at(job: Snapshot, member: Member) -> int | None:
    """When a worker left, unless it is still here or was told to go."""
    if member.helper or not (member.exit or member.errors or MilestoneKind.EXITING in member.milestones):
        return None
    job_failed = job.roster.finished and job.roster.finished.code
    if not (member.task or member.strategy or (job_failed and member.error(Fate.UNCAUGHT))):
        return None
    error = _fatal_error(member)
    if error and error.exception == "KeyboardInterrupt":
        return None
    if not error and member.exit and job.told_to_end(member.exit.t):
        return None
    signs = (error, member.milestones.get(MilestoneKind.EXITING), member.exit)
    left = min((sign.t for sign in signs if sign), default=None)
    return None if left is None or job.told_to_end(left) else left


def _survived(job: Snapshot, member: Member, left: int) -> bool:
    """Training has gone on, without it or with its successor."""
    if job.progress.step > left + thresholds.SURVIVED:
        return True
    successor = job.layout.workers.get(member.worker, member)
    joined = successor.task or successor.strategy
    if successor is member or joined is None:
        return False
    return left < joined.t < max(job.model.last_work(successor), job.progress.step, job.progress.collective)


def _needed_in(job: Snapshot, member: Member, left: int) -> list[ev.Span] | None:
    """The others' parts in a collective that this member never finished."""
    since = left - thresholds.SETTLED
    for collective in job.incomplete:
        # A last collective that it finished may still be finishing elsewhere.
        absent = collective.until > since and member.worker in collective.missing_workers
        if collective.cut_at.get(member, 0) > since or (absent and job.observed(member.worker)):
            return [span for span in collective.spans if job.owner(span) is not member]
    return None


def _held_up(job: Snapshot, others: list[Member]) -> list[ev.Span]:
    spans = []
    for other in others:
        if other.task and (activities := job.activities(other)):
            spans.append(job.inside(other, SiteKind.STARTUP, SiteKind.COORDINATOR) or activities[0])
    return [span for span in spans if job.now - span.begin > thresholds.HELD_UP]


def _is_missed(job: Snapshot, member: Member, left: int, victims_left: list[int]) -> bool:
    """Whether an exit with no exception is a fault."""
    code = member.exit.code if member.exit else None
    ended_on_purpose = code == -LinuxSignal.SIGTERM or (code == -LinuxSignal.SIGKILL and member.process.parent)
    if ended_on_purpose and member.exit and not (member.task or member.exit.out_of_memory):
        # Nobody needs it, and the job may have ended it itself.
        return job.roster.finished is not None and job.roster.finished.code != 0
    if member.exit and code is None and MilestoneKind.EXITING not in member.milestones:
        # An old kernel does not say how it ended. No exit handler ran, and that had a cause or a consequence.
        job_failed = job.roster.finished is not None and job.roster.finished.code
        if member.exit.out_of_memory or (member.strategy and job_failed):
            return True
    only_serves = not member.strategy and not job.model.progress_of[member.id].collective
    if only_serves and member.exit and code != 0:
        # Launchers end their servers with a signal when training is over.
        if victims_left or job.progress.anything > left + thresholds.AFTER_SERVER_ENDED:
            return True
        return job.now - left > thresholds.HELD_UP and bool(_needed_in(job, member, left) or _held_up(job, job.living))
    if code or any(t > left for t in victims_left) or _needed_in(job, member, left) is not None:
        return True
    return only_serves and any(job.inside(other, SiteKind.STARTUP) for other in job.living)


def _a_collective_failed_lately(job: Snapshot) -> bool:
    """One that training has gone on from, as after a restart, explains no later death."""
    ends = (span.end for collective in job.failed for span in collective.spans if span.status == ev.FAILED)
    return any(job.progress.collective <= end + thresholds.SETTLED for end in ends)


def _timed_out_before(job: Snapshot, left: int) -> bool:
    """After an abort, TensorFlow often crashes on its way out."""
    timeouts = [abort.t for abort in job.aborts if abort.detail.startswith(TIMED_OUT)]
    return any(t < left for t in timeouts) and _a_collective_failed_lately(job)


def worker_gone(job: Snapshot) -> Iterator[Death]:
    gone = {m: left for m in job.members if (left := _left_at(job, m)) and not _survived(job, m, left)}
    victims_left = [left for member, left in gone.items() if _is_victim(member)]
    failed_lately = bool(victims_left) and _a_collective_failed_lately(job)
    deaths: list[Death] = []
    for member in sorted(gone, key=lambda member: (_is_victim(member), gone[member])):
        if any(member.id in death.scope for death in deaths) or (_is_victim(member) and failed_lately):
            continue  # an earlier death or the failed collective says more
        if _crash(member) and not _fatal_error(member) and _timed_out_before(job, gone[member]):
            continue
        if _fatal_error(member) or _is_missed(job, member, gone[member], victims_left):
            deaths.append(_death(job, member, gone[member]))
    for death in deaths:
        # Of a job that is started again and again, only the last death stands.
        later = (other.member for other in deaths if other.member.started > death.began)
        if not any(member.worker == death.member.worker for member in later):
            yield death


def _death(job: Snapshot, member: Member, left: int) -> Death:
    error, scope = _fatal_error(member), job.attempt_at(left) | {member.id}
    needed_in = _needed_in(job, member, left) or []
    listed = job.scope(needed_in) | {member.id}
    others = [other for other in job.members if not other.helper and other.id in scope and other.id not in listed]
    abort = member.milestones.get(MilestoneKind.ABORTED)
    op_failed = error is not None and error.exception in _OP_ERRORS
    common: dict[str, Any] = {
        "began": left,
        "scope": scope,
        "member": member,
        "needed_in": needed_in,
        "held_up": _held_up(job, [other for other in others if not _is_victim(other)]),
        "victims": {other.worker: own for other in others if _is_victim(other) and (own := _fatal_error(other))},
        "by_tensorflow": op_failed or _is_victim(member) or (abort is not None and abort.t <= left),
    }
    if error:
        errors = {m.worker: own for m in job.members if not m.helper and m.id in scope and (own := _fatal_error(m))}
        alike = {worker: own for worker, own in errors.items() if _signature(own) == _signature(error)}
        peers = [peer for peer in job.members if peer.id in scope and peer.worker != member.worker]
        rivals = known_errors.rival_saves(error, member, peers)
        if len(alike) == len(rivals) and all(save.count == 1 for save in rivals.values()):
            rivals = {}  # a first save that fails for all is no race
        kind = FindingKind.SAME_SAVE_PATH if rivals else known_errors.kind_of(error, member)
        return Raised(kind=kind, **common, error=error, alike=alike, rival_saves=rivals, crash=_crash(member))
    orderly, steps = MilestoneKind.EXITING in member.milestones, job.model.logged_steps(member)
    kind, frames = _kind_of_exit(member.exit, orderly), _where_it_was(job, member)
    leak = leak_of(job, member) if kind != FindingKind.EARLY_EXIT else None
    return Ended(kind=kind, **common, exit=member.exit, orderly=orderly, steps=steps, frames=frames, leak=leak)


def _signature(error: ev.Raised) -> tuple[str, list[int]]:
    return error.exception, [frame.line for frame in error.frames]


def _kind_of_exit(ended: ev.Exited | None, orderly: bool) -> FindingKind:
    if ended and ended.out_of_memory:
        return FindingKind.OUT_OF_MEMORY
    if ended is None or ended.code is None:
        return FindingKind.EARLY_EXIT if orderly else FindingKind.WORKER_KILLED
    if ended.code < 0:
        return FindingKind.WORKER_CRASHED if -ended.code in CRASHES else FindingKind.WORKER_KILLED
    return FindingKind.WORKER_EXITED if ended.code else FindingKind.EARLY_EXIT


def _where_it_was(job: Snapshot, member: Member) -> ev.Frames:
    samples = job.model.stacks.get(member.id)
    if not samples or not member.exit or member.exit.t - samples[-1].t >= thresholds.RECENT_STACKS:
        return ()
    return next((nearest(thread.frames) for thread in samples[-1].threads if thread.name == MAIN_THREAD), ())
