"""Judge a job that has no probes, by two samples of each worker's threads."""

from collections import Counter
from dataclasses import dataclass

from tracetui.diagnosis import branches, threads, wording
from tracetui.diagnosis.current_stacks import current_samples
from tracetui.diagnosis.facts import Fact
from tracetui.diagnosis.occupation import Occupation, Symptoms, occupation_of, symptoms_of
from tracetui.diagnosis.prospects import is_at_work, is_stuck
from tracetui.diagnosis.rules.lone import PART_OF_A_STEP
from tracetui.diagnosis.snapshot import Snapshot
from tracetui.diagnosis.threads import MAIN_THREAD
from tracetui.events import types as ev
from tracetui.events.kinds import FindingKind, Purpose, Severity
from tracetui.events.kinds import OccupationKind as Kind
from tracetui.model.member import Member
from tracetui.model.tasks import is_evaluator
from tracetui_probes.frames import purpose_of

_MAY_AWAIT_PEERS = (Kind.IN_COLLECTIVE, Kind.IN_TENSORFLOW, Kind.RUNNING_OP)
_SAVES = (Kind.SAVING_CHECKPOINT, Kind.SAVING_MODEL)


@dataclass(kw_only=True)
class Wait(Fact):
    """Workers that stood still for as long as they were watched. It is a note if they wait for one that is at work."""

    culprits: list[Occupation]
    """Empty if stacks single nobody out."""
    waiting: list[Occupation]
    symptoms: Symptoms
    purposes: dict[str, Purpose]
    """By worker, where the collective that it waits in is a hidden one."""
    left_loop: bool
    is_starting: bool
    """Those who wait do so for the cluster to form."""
    is_lone: bool
    """The culprits alone entered a hidden collective, in a branch that the others have gone past."""


def _pairs(job: Snapshot, member: Member) -> list[tuple[ev.Thread, ev.Thread]]:
    """Each of its Python threads, first and last."""
    samples = current_samples(job, member)
    first = {thread.id: thread for sample in samples[:-1] for thread in sample.threads}
    last = (thread for sample in samples[-1:] for thread in sample.threads if threads.python_frames(thread))
    return [(first.get(thread.id) or threads.NO_THREAD, thread) for thread in last]


def _is_starting(thread: ev.Thread) -> bool:
    return any(frame.function == "ensure_initialized" for frame in threads.below_own_code(thread)[:1])


def _stood_still(member: Member, first: ev.Thread, last: ev.Thread) -> bool:
    """The stack of a job that steps looks much the same each time, so it is the count of wakings that tells."""
    if threads.python_frames(first) != threads.python_frames(last):
        return False
    if last.wakings is None or _is_starting(last):  # which tries again and again
        return not member.busy
    return first.wakings == last.wakings


def _calls_tensorflow(thread: ev.Thread) -> bool:
    return (threads.is_executing(thread) or threads.is_in_collective(thread)) and not threads.is_called_back(thread)


def _loops_in_graph(job: Snapshot, member: Member) -> bool:
    """Its call does not return, but TensorFlow's threads go from one collective or batch to the next."""
    samples = current_samples(job, member)
    if not all(any(threads.telling_native_frames(thread.frames) for thread in sample.threads) for sample in samples):
        return False
    first, last = (
        {
            (thread.id, thread.wakings)
            for thread in sample.threads
            if not threads.python_frames(thread) and (threads.is_in_collective(thread) or threads.fetches_input(thread))
        }
        for sample in (samples[0], samples[-1])
    )
    return first != last


def _waits_in_tensorflow(job: Snapshot, member: Member) -> bool:
    own = [pair for pair in _pairs(job, member) if threads.runs_own_code(pair[1])]
    callers = [pair for pair in own if any(map(_calls_tensorflow, pair))]
    main = [pair for pair in own if pair[1].name == MAIN_THREAD]
    is_still = all(_stood_still(member, *pair) for pair in callers + main)
    return bool(callers) and is_still and not _loops_in_graph(job, member)


def _runs_steps(job: Snapshot, member: Member) -> bool:
    """On any thread, as a coordinator does while its main one waits."""
    callers = [pair for pair in _pairs(job, member) if any(map(_calls_tensorflow, pair))]
    return any(not _stood_still(member, *pair) or _loops_in_graph(job, member) for pair in callers)


def _serves(job: Snapshot, member: Member) -> bool:
    frames = (frame for _, thread in _pairs(job, member) for frame in threads.below_own_code(thread)[:1])
    return any(frame.function == "join" and frame.file.endswith("/server_lib.py") for frame in frames)


def _main_thread(job: Snapshot, member: Member) -> ev.Thread:
    return next((last for _, last in _pairs(job, member) if last.name == MAIN_THREAD), threads.NO_THREAD)


def _purpose(thread: ev.Thread) -> Purpose:
    purposes = (purpose_of(frame.file, frame.function) for frame in reversed(threads.below_own_code(thread)))
    return next(filter(None, purposes), Purpose.NONE)


def _odd_ones(job: Snapshot, waiting: list[Occupation]) -> tuple[FindingKind, list[Occupation]]:
    """When all wait inside TensorFlow."""
    places = [tuple(map(wording.place, occupation.frames)) for occupation in waiting]
    counts = Counter(places).most_common()
    if len(counts) > 1:
        in_collectives = all(occupation.kind == Kind.IN_COLLECTIVE for occupation in waiting)
        odd = [occupation for occupation, place in zip(waiting, places) if place != counts[0][0]]
        kind = FindingKind.DIFFERENT_COLLECTIVES if in_collectives else FindingKind.NO_PROGRESS
        return kind, odd if counts[0][1] > counts[1][1] else []
    outside = [occupation for occupation in waiting if occupation.kind != Kind.IN_COLLECTIVE]
    are_read = all(symptoms_of(job, occupation.member).native_frames for occupation in outside)
    if are_read and 0 < len(outside) < len(waiting):
        return FindingKind.ABSENT_MEMBER, outside
    return FindingKind.NO_PROGRESS, []


def is_moving(job: Snapshot, member: Member) -> bool:
    """Watching it for longer would show no wait."""
    own = [pair for pair in _pairs(job, member) if pair[1].name == MAIN_THREAD]
    return not member.stopped and not any(_stood_still(member, *pair) or _is_starting(pair[1]) for pair in own)


def _is_lone(job: Snapshot, waiting: list[Occupation], others: list[Occupation]) -> bool:
    if not 0 < len(waiting) <= len(others) or any(one.kind != Kind.IN_COLLECTIVE for one in waiting):
        return False
    thread = _main_thread(job, waiting[0].member)
    apart = branches.first_apart(tuple(frame for frame in thread.frames if frame.user), others[0].frames)
    if _purpose(thread) in PART_OF_A_STEP or not (apart and branches.branch_taken(*apart)):
        return False
    return branches.on_other_sides(*apart) or apart[1].line > max(apart[0].line, apart[0].loop_end)


def _sides(
    job: Snapshot, occupations: list[Occupation], waiting: list[Occupation]
) -> tuple[FindingKind, list[Occupation], list[Occupation]]:
    """The kind, the culprits and those who wait for them."""
    culprits = [one for one in occupations if one.kind == Kind.STOPPED]
    kind = FindingKind.ABSENT_MEMBER if waiting else FindingKind.NO_PROGRESS
    culprits = culprits or [one for one in occupations if one not in waiting]
    if not culprits:
        kind, culprits = _odd_ones(job, waiting)
    return kind, culprits, [one for one in occupations if one not in culprits]


def standstill(job: Snapshot, workers: list[Member], began: int) -> Wait | None:
    """None if nobody is held up, and not all are stuck."""
    workers = [member for member in workers if _pairs(job, member)]
    needed = [m for m in workers if m.stopped or not (_serves(job, m) or is_evaluator(m.worker))]
    occupations = [occupation_of(job, member) for member in needed]
    inside = [member for member in needed if _waits_in_tensorflow(job, member) and not member.stopped]
    at_work = [m for m in workers if not is_evaluator(m.worker) and (is_at_work(job, m) or _runs_steps(job, m))]
    waiting = [
        one
        for one in occupations
        if one.member in inside and one.member not in at_work
        if one.kind in _MAY_AWAIT_PEERS or (one.kind in _SAVES and not one.blocker)
    ]
    all_stuck = needed and all(is_stuck(job, one) and not is_moving(job, one.member) for one in occupations)
    if not (inside or all_stuck) or (at_work and not waiting):
        return None
    is_starting = bool(waiting) and all(_is_starting(_main_thread(job, one.member)) for one in waiting)
    kind, culprits, waiting = _sides(job, occupations, waiting)
    if is_lone := _is_lone(job, waiting, culprits):
        culprits, waiting = waiting, culprits
    first = (culprits + waiting)[0]
    may_end = at_work and first.kind != Kind.STOPPED and not is_lone
    may_have_left = culprits and waiting and first.kind not in (Kind.RUNNING_OP, Kind.STOPPED) and not is_lone
    purposes = {member.worker: _purpose(_main_thread(job, member)) for member in inside}
    return Wait(
        kind=FindingKind.LATE_TASK if is_starting and culprits else kind,
        severity=Severity.NOTE if may_end else Severity.STALL,
        began=began,
        scope=job.everyone,
        culprits=culprits,
        waiting=waiting,
        symptoms=symptoms_of(job, first.member),
        purposes={worker: purpose for worker, purpose in purposes.items() if purpose},
        left_loop=bool(may_have_left)
        and branches.left_the_loop(first.frames, _main_thread(job, waiting[0].member).frames),
        is_starting=is_starting,
        is_lone=is_lone,
    )
