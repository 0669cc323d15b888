"""Whether what a process is doing will end by itself."""

import re

from tracetui.diagnosis import threads, thresholds
from tracetui.diagnosis.current_stacks import all_threads, current_samples, telling_threads
from tracetui.diagnosis.occupation import Occupation, occupation_of
from tracetui.diagnosis.snapshot import Snapshot
from tracetui.diagnosis.threads import joins_at_exit
from tracetui.events import types as ev
from tracetui.events.kinds import MilestoneKind, SiteKind, WaitKind
from tracetui.events.kinds import OccupationKind as Kind
from tracetui.model.member import Member
from tracetui.model.tasks import trains

_STUCK = (
    Kind.STOPPED,
    Kind.DEBUGGER,
    Kind.INPUT,
    Kind.NATIVE_INPUT,
    Kind.IN_COLLECTIVE,
    Kind.STARVED_POOL,
)
_PROCESS_POOLS = re.compile(r"/(multiprocessing|concurrent/futures|joblib)/")
_TRANSFERS = re.compile(r"/(http/client|ftplib|grpc/_channel|lib/io/file_io|shutil|subprocess)\.py$")
_PACKAGES = re.compile(r"/(site-packages|dist-packages|tensorflow)/")
_TIMEOUT = re.compile(r"\btimeout\s*=(?!\s*None)|\.(wait|result)\((?!None)[\w.]+\)")
_POLLS_A_CHILD = re.compile(r"\.(poll|is_alive|ready)\(\)")
_LOOP_LINES = 3


def is_at_work(job: Snapshot, member: Member) -> bool:
    """Whether what it does will end by itself, however long others wait for it."""
    if job.starved(member):
        return True
    has_busy_children = member.vitals and member.vitals.children_busy
    if not (has_busy_children or job.computes(member) or job.inside(member, SiteKind.IMPORT, SiteKind.TRACE)):
        return False  # without reading its stacks, which takes seconds for thousands of members
    occupation = occupation_of(job, member)
    if occupation.kind in (Kind.IMPORTING, Kind.TRACING):
        return job.busy(member) or occupation.blocker == Kind.SLEEP or _awaits_working_child(job, occupation)
    if occupation.kind == Kind.STOPPED:
        return False
    return computes_natively(job, member) or _awaits_working_child(job, occupation)


def computes_natively(job: Snapshot, member: Member) -> bool:
    """As when it compiles, or runs a long op or a library's routine. The script's own Python may spin for ever."""
    if not job.computes(member) or job.inside(member, SiteKind.STARTUP):
        return False
    telling = telling_threads(job, member)
    if not telling:
        return True
    innermost = next(frame for frame in telling[0].frames if frame.user or frame.file.endswith(".py"))
    if not innermost.user:
        return bool(_PACKAGES.search(innermost.file))
    return telling[0].native or bool(threads.telling_native_frames(telling[0].frames))


def _awaits_working_child(job: Snapshot, occupation: Occupation) -> bool:
    member = occupation.member
    if not (member.vitals and member.vitals.children_busy):
        return False
    stack = next(map(threads.python_frames, telling_threads(job, member)), ())
    if not stack or occupation.blocker in (Kind.CHILD, Kind.IO):
        return True
    if occupation.blocker == Kind.SLEEP:
        lines, line = job.roster.sources.get(stack[0].file, {}), stack[0].line
        return any(_POLLS_A_CHILD.search(lines.get(n, "")) for n in range(line - _LOOP_LINES, line + _LOOP_LINES))
    return any(_PROCESS_POOLS.search(frame.file) for frame in stack if not frame.user)


def _has_timeout(thread: ev.Thread) -> bool:
    """A library may keep the time itself, so the line counts even where the kernel knows of none."""
    return bool(thread.timed or _TIMEOUT.search(threads.own_line(thread)))


def _wakes_by_itself(job: Snapshot, occupation: Occupation) -> bool:
    """It sleeps, or waits with a timeout."""
    if occupation.blocker in (None, Kind.DEBUGGER) or occupation.kind == Kind.STOPPED:
        return False
    return occupation.blocker == Kind.SLEEP or any(map(_has_timeout, telling_threads(job, occupation.member)[:1]))


def _is_transferring(job: Snapshot, member: Member) -> bool:
    """Whether any thread copies or sends files, as when the main thread waits for a pool that uploads."""
    return any(_TRANSFERS.search(frame.file) for thread in all_threads(job, member) for frame in thread.frames)


def _keeps_waking(job: Snapshot, member: Member) -> bool:
    """As in a loop of waits that time out. One awakening may only have led from a slow call to the hang."""
    recent = max(job.model.progress_of[member.id].anything, job.now - 2 * thresholds.DORMANT)
    return len(member.awakenings) > 1 and member.awakenings[0] > recent


def _never_ends(thread: ev.Thread) -> bool:
    blocker = threads.blocker_of(thread, process_is_busy=False)
    if blocker == Kind.SLEEP:
        return any(frame.endless for frame in thread.frames)
    return blocker in (Kind.LOCK, Kind.QUEUE) and not _has_timeout(thread)


def _may_be_joined(sample: ev.Stacks) -> list[ev.Thread]:
    """Stacks do not say which threads are daemons, but TensorFlow's own are."""
    return [
        thread
        for thread in sample.threads
        if threads.python_frames(thread) and not joins_at_exit(thread)
        if threads.runs_own_code(thread) or not any("/tensorflow/" in frame.file for frame in thread.frames)
    ]


def _joins_for_ever(job: Snapshot, member: Member) -> bool:
    """None of the threads that it may wait for will end, or none has woken in a very long time."""
    samples = current_samples(job, member)
    first, last = _may_be_joined(samples[0]), _may_be_joined(samples[-1])
    if not last or job.busy(member) or is_at_work(job, member):
        return False
    if all(map(_never_ends, last)):
        return True
    if any(thread.timed or thread.wait == WaitKind.SLEEP or thread.wakings is None for thread in last):
        return False
    has_slept = [thread.wakings for thread in first] == [thread.wakings for thread in last]
    return has_slept and samples[-1].t - samples[0].t >= thresholds.STACKS_INTERVAL


def _op_may_transfer(job: Snapshot, member: Member) -> bool:
    """As `tf.io.write_file` does, on the thread that calls it."""
    return any(
        thread.wait != WaitKind.THREAD and threads.runs_op_itself(thread) for thread in telling_threads(job, member)[:1]
    )


def is_stuck(job: Snapshot, occupation: Occupation) -> bool:
    """For a member outside TensorFlow, where most waits end by themselves."""
    member, kind, vitals = occupation.member, occupation.kind, occupation.member.vitals
    if occupation.child:
        return True
    if kind == Kind.EXITING:
        if occupation.joins:
            return _joins_for_ever(job, member)
        kind = (occupation.blocker if occupation.frames else None) or Kind.IDLE
    if _wakes_by_itself(job, occupation):
        return False
    if kind in _STUCK or (kind == Kind.IN_TENSORFLOW and not _op_may_transfer(job, member)):
        return True
    if job.busy(member) or is_at_work(job, member):
        return False
    if _is_transferring(job, member) or (vitals and vitals.dormant is False) or _keeps_waking(job, member):
        return False
    # A peer that has finished may well crash on its way out.
    peers_finished = any(peer.exit and trains(peer.worker) for peer in job.workers.values())
    if kind in (Kind.LOCK, Kind.QUEUE) and not peers_finished:
        return True
    if kind in (Kind.IDLE, Kind.NATIVE_WAIT) and MilestoneKind.EXITING in member.milestones:
        return True
    if not any(sample.threads for sample in current_samples(job, member)):
        return False  # its wait may have a timeout
    return vitals is not None and vitals.dormant is True and job.now - vitals.t > thresholds.DORMANT
