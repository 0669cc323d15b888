"""What a process that holds others up is doing instead, by its open activities and its threads."""

from typing import NamedTuple

from tracetui.diagnosis import threads, thresholds
from tracetui.diagnosis.current_stacks import (
    all_threads,
    current_samples,
    native_threads,
    telling_threads,
)
from tracetui.diagnosis.frames import cited, nearest
from tracetui.diagnosis.snapshot import Snapshot
from tracetui.diagnosis.threads import joins_at_exit
from tracetui.events import types as ev
from tracetui.events.kinds import Fate, MilestoneKind, Purpose, SiteKind, WaitKind
from tracetui.events.kinds import OccupationKind as Kind
from tracetui.model.member import Member
from tracetui_probes.frames import purpose_of

_SAVING = {Purpose.SAVING_CHECKPOINT: Kind.SAVING_CHECKPOINT, Purpose.SAVING_MODEL: Kind.SAVING_MODEL}
_INPUT_FUNCTIONS = ("generator_py_func", "generator_next_fn", "_next_internal")


class Occupation(NamedTuple):
    """What one process is doing, and where."""

    kind: Kind
    member: Member
    frames: ev.Frames
    blocker: Kind | None = None
    """What its most telling thread is blocked on. For input and an exit, what the thread that they wait for does."""
    child: Occupation | None = None
    """A forked child that it waits for."""
    waits_on: str = ""
    """The file, pipe or connection, where the kernel says."""
    joins: bool = False
    """It is exiting, and waits for its threads."""
    dead_thread: ev.Raised | None = None
    """What ended a thread that it may be waiting for."""


class Symptoms(NamedTuple):
    """Evidence on whether a process is stuck or only slow, and on what else went wrong in it."""

    member: Member
    moved: bool | None
    """Between two stack samples; None until there are two."""
    busy: bool
    stacks_problem: str
    errors: list[ev.Raised]
    waits_in: str = ""
    """The kernel's word for the wait of the thread that holds it up."""
    waits_on: str = ""
    native_frames: ev.Frames = ()


def _stuck_fork(job: Snapshot, member: Member) -> Occupation | None:
    for child in job.running_as(member.worker):
        if child.process.forked and child.helper:
            calls = [span for span in job.activities(child) if job.now - span.begin > thresholds.SETTLED]
            if calls and not child.busy:
                return Occupation(Kind.IN_TENSORFLOW, child, nearest(job.site(calls[-1]).frames)[:1])
    return None


def _awaits_tensorflow(thread: ev.Thread) -> bool:
    return threads.is_executing(thread) or threads.serves(thread)


def _fetches_in_graph(job: Snapshot, member: Member, thread: ev.Thread) -> bool:
    """A function waits for a batch, by TensorFlow's log or by its threads."""
    if member.process.traced and not (job.inside(member, SiteKind.CALL, SiteKind.SESSION) or threads.serves(thread)):
        return False
    spans = job.open_spans(member)
    if any(job.site(span).kind == SiteKind.GRAPH_INPUT and job.now - span.begin > thresholds.HELD_UP for span in spans):
        return True
    return any(map(threads.fetches_input, native_threads(job, member)))


def _waits_for_input(job: Snapshot, member: Member, thread: ev.Thread) -> bool:
    if job.inside(member, SiteKind.INPUT) or any(frame.function in _INPUT_FUNCTIONS for frame in thread.frames):
        return True
    in_tensorflow = member.process.traced or _awaits_tensorflow(thread) or threads.is_called_back(thread)
    return threads.fetches_input(thread) or (in_tensorflow and _fetches_in_graph(job, member, thread))


def _holding_thread(job: Snapshot, member: Member, thread: ev.Thread) -> ev.Thread:
    """For one that waits inside TensorFlow, the thread that has its work."""
    if not _awaits_tensorflow(thread) or threads.is_running(thread) or threads.waits_for_file(thread):
        return thread
    others = native_threads(job, member)
    if _waits_for_input(job, member, thread):
        makers = list(filter(threads.may_make_input, others))
        found = [*filter(threads.waits_for_file, makers), *filter(threads.is_running, makers)]
        found += filter(threads.fetches_input, others)
    else:  # a pipeline that is blocked may only be ahead
        found = list(filter(threads.runs_op_of_step, others))
        found += filter(threads.is_in_collective, others)
    return found[0] if found else thread


def _pool_is_starved(job: Snapshot, member: Member, thread: ev.Thread) -> bool:
    """Python that TensorFlow called back waits for a function, and nothing at all is running that function."""
    if not (threads.is_called_back(thread) and threads.executes_function(thread)):
        return False
    if member.busy or threads.is_running(thread) or job.waits_for_gpu(member):
        return False
    if member.gpu_work and member.gpu_work.busy_since:
        return False
    if any(job.owner(span) is member for collective in job.pending for span in collective.spans):
        return False
    return not threads.runs_op(thread) and not any(
        threads.is_in_collective(other)
        or threads.is_running(other)
        or threads.waits_for_file(other)
        or threads.runs_op_of_step(other)
        for other in native_threads(job, member)
    )


def _is_exiting(job: Snapshot, member: Member) -> bool:
    """A script may also end at once, and leave the training to another thread."""
    if MilestoneKind.EXITING in member.milestones:
        return True
    own, stepping = all_threads(job, member), job.model.progress_of[member.id].stepping_thread
    trains = any(t.id == stepping or threads.is_executing(t) for t in own if threads.runs_own_code(t))
    return any(map(joins_at_exit, own)) and not trains and not job.activities(member)


def _is_in_collective(job: Snapshot, member: Member, thread: ev.Thread) -> bool:
    if job.activities(member):
        return False  # then TensorFlow's log would have said so
    holding = _holding_thread(job, member, thread)
    return threads.is_in_collective(thread) or threads.is_in_collective(holding)


def _kind(job: Snapshot, member: Member, thread: ev.Thread, blocker: Kind | None) -> Kind:
    if job.starved(member):
        return Kind.STARVED
    if job.closing_input(member):
        return Kind.CLOSING_INPUT
    if _pool_is_starved(job, member, thread):
        return Kind.STARVED_POOL
    if _waits_for_input(job, member, thread):
        runs_python = any(map(threads.is_called_back, all_threads(job, member)))
        return Kind.NATIVE_INPUT if _awaits_tensorflow(thread) and not runs_python else Kind.INPUT
    if job.inside(member, SiteKind.IMPORT):
        return Kind.IMPORTING
    if job.inside(member, SiteKind.TRACE):
        return Kind.TRACING
    if _is_in_collective(job, member, thread):
        return Kind.IN_COLLECTIVE
    for frame in thread.frames:
        if saving := _SAVING.get(purpose_of(frame.file, frame.function)):
            return saving
    if blocker:
        return blocker
    if job.inside(member, SiteKind.CALL, SiteKind.SESSION):
        return Kind.FIRST_CALL if job.compiling(member) else Kind.IN_STEP
    if threads.serves(thread) and job.busy(member):
        return Kind.IN_STEP
    if threads.is_executing(thread):
        return Kind.RUNNING_OP if job.busy(member) else Kind.IN_TENSORFLOW
    if job.busy(member) or threads.is_running(thread):
        return Kind.COMPUTING
    return Kind.NATIVE_WAIT if thread.wait == WaitKind.THREAD else Kind.IDLE


def _most_telling(job: Snapshot, member: Member) -> list[ev.Thread]:
    """If none of the user's is left at an exit, Python's own wait is all that there is."""
    return telling_threads(job, member) or list(filter(joins_at_exit, all_threads(job, member))) or [threads.NO_THREAD]


def _thread_that_just_died(job: Snapshot, member: Member) -> ev.Raised | None:
    error = member.error(Fate.THREAD)
    return error if error and job.model.last_work(member) - error.t < thresholds.QUEUE_DRAINS else None


def occupation_of(job: Snapshot, member: Member) -> Occupation:
    telling, activities = _most_telling(job, member), job.activities(member)
    thread = telling[0]
    frames = tuple(frame for one in telling[:2] for frame in nearest(one.frames))
    if activities and not frames:
        frames = cited(job.site(activities[-1]))
    if member.stopped:
        return Occupation(Kind.STOPPED, member, frames)
    if child := _stuck_fork(job, member):
        return Occupation(Kind.FORKED_CHILD, member, nearest(thread.frames) + child.frames, child=child)
    holding = _holding_thread(job, member, thread)
    blocker = threads.blocker_of(thread, job.busy(member))
    if holding is not thread and threads.waits_for_file(holding):
        blocker = Kind.IO
    if blocker is None and not activities and member.vitals and member.vitals.asleep:
        blocker = Kind.SLEEP
    kind = _kind(job, member, thread, blocker)
    if kind == Kind.NATIVE_INPUT and (threads.is_running(holding) or (not blocker and job.computes(member))):
        blocker = Kind.COMPUTING
    waits_on = holding.waits_on if blocker == Kind.IO else ""
    dead_thread = _thread_that_just_died(job, member) if blocker in (Kind.QUEUE, Kind.LOCK, Kind.SLEEP) else None
    occupation = Occupation(kind, member, frames, blocker, waits_on=waits_on, dead_thread=dead_thread)
    if kind not in (Kind.STARVED, Kind.CLOSING_INPUT) and _is_exiting(job, member):
        return _at_exit(job, occupation)
    return occupation


def _at_exit(job: Snapshot, occupation: Occupation) -> Occupation:
    own = all_threads(job, occupation.member)
    main = next(filter(joins_at_exit, own), None)
    if main is None:
        return occupation._replace(kind=Kind.EXITING, blocker=occupation.kind)
    if threads.blocker_of(main, process_is_busy=False) == Kind.CHILD:
        return Occupation(Kind.EXITING, occupation.member, (), Kind.CHILD)
    if any(frame.function == "_finalize_join" for frame in main.frames):  # of a multiprocessing.Queue
        return Occupation(Kind.EXITING, occupation.member, (), Kind.QUEUE)
    # Any of the user's threads may be the one that is no daemon.
    frames = occupation.frames + tuple(frame for thread in own for frame in nearest(thread.frames)[:1])
    return occupation._replace(
        kind=Kind.EXITING, blocker=occupation.kind, frames=tuple(dict.fromkeys(frames)), joins=True
    )


def symptoms_of(job: Snapshot, member: Member) -> Symptoms:
    samples, moved = current_samples(job, member), None
    if len(samples) == 2 and all(sample.threads for sample in samples):
        before, after = ({t.id: [f for f in t.frames if f.user] for t in sample.threads} for sample in samples)
        moved = any(frames and before.get(thread) != frames for thread, frames in after.items())
    errors = [error for fate in (Fate.THREAD, Fate.ESCAPED) if (error := member.error(fate))]
    holding = _holding_thread(job, member, _most_telling(job, member)[0])
    symptoms = Symptoms(member, moved, member.busy, samples[-1].problem if samples else "", errors)
    if threads.waits_for_file(holding):
        symptoms = symptoms._replace(waits_in=holding.waits_in, waits_on=holding.waits_on)
    return symptoms._replace(native_frames=threads.telling_native_frames(holding.frames))
