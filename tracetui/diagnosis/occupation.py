"""What a member that has not arrived is doing instead."""

from __future__ import annotations

import re
from typing import NamedTuple

from tracetui.diagnosis import wording
from tracetui.diagnosis.snapshot import Snapshot, cited, nearest
from tracetui.events import types as ev
from tracetui.events.types import Frames
from tracetui.model.roster import Member
from tracetui_probes.frames import purpose_of


class Doing(NamedTuple):
    text: str
    """Follows the worker's name."""
    advice: str
    frames: Frames = ()

    def __str__(self) -> str:
        return self.text + wording.at(self.frames)


# (innermost framework file, the user's line, what it is doing, what to do)
_BLOCKERS = (
    (
        r"/[pb]db\.py$",
        r"\b(breakpoint|set_trace)\(",
        "is at a debugger's prompt",
        "Continue it, or remove the breakpoint.",
    ),
    (
        r"/(queue|multiprocessing/queues)\.py$",
        r"\.(get|put)\(\)",
        "is blocked on a queue",
        "Check the thread or process at the queue's other end: it has died or is blocked too.",
    ),
    (
        r"/(threading|synchronize|concurrent/futures/_base)\.py$",
        r"(?i)\.(acquire|wait)\(|^with .*(lock|mutex|semaphore)",
        "is blocked on a lock or event",
        "Find what should release it; the Stacks view shows the process's other threads.",
    ),
    (
        r"^$",
        r"\bsleep\(",
        "is sleeping or polling",
        "Check what it polls for. If that comes from a worker that is waiting for this one, it never will.",
    ),
    (
        r"/(subprocess|popen_\w+)\.py$",
        r"\bos\.(system|wait\w*)\(",
        "is waiting for a child process",
        "Find out why the child does not finish, and give it a timeout.",
    ),
    (
        r"/(socket|ssl|selectors|shutil|file_io|connection|pathlib|client)\.py$",
        r"\b(open|input|select|flock|lockf)\(|\.(read\w*|recv\w*|write|accept|connect|send\w*)\(",
        "is blocked in I/O",
        "Check the file system, pipe or server behind that call, and give it a timeout.",
    ),
)
_EXECUTING = ("/eager/execute.py", "/gen_collective_ops.py", "/client/session.py", "/eager/context.py")
_INPUT_FUNCTIONS = ("generator_py_func", "generator_next_fn", "_next_internal")


def _threads(job: Snapshot, member: Member) -> list[ev.Thread]:
    """The threads that bear on the hang, the most telling first."""
    samples = job.model.stacks.get(member.id)
    if not samples:
        return []
    threads = [thread for thread in samples[-1].threads if any(frame.user for frame in thread.frames)]
    in_tensorflow = {span.instance for span in job.activities(member)}
    turn = job.inside(member, "turn")

    def rank(thread: ev.Thread) -> int:
        # While TensorFlow runs, what holds it up is a replica's turn, or Python that it called back.
        called_back = any(frame.file.endswith("script_ops.py") for frame in thread.frames)
        if (turn and thread.id == turn.instance) or (in_tensorflow and called_back):
            return 0
        return 1 if thread.id in in_tensorflow else 2 if thread.name == "MainThread" else 3

    return [thread for thread in sorted(threads, key=rank) if rank(thread) < 3] or threads[:1]


def _blocker(thread: ev.Thread) -> tuple[str, str] | None:
    first_user = next(index for index, frame in enumerate(thread.frames) if frame.user)
    below = [frame.file for frame in thread.frames[:first_user]]
    for file, line, text, advice in _BLOCKERS:
        if any(re.search(file, path) for path in below[:3]) or (not below and re.search(line, thread.frames[0].text)):
            return text, advice
    return None


def _forked_child(job: Snapshot, member: Member) -> Doing | None:
    for child in job.roster.members.values():
        stuck = child.helper and child.process.forked and not child.exit and child.worker == member.worker
        calls = [span for span in job.activities(child) if job.now - span.begin > ev.SECOND] if stuck else []
        if calls and not child.busy:
            threads = _threads(job, member)
            inner = nearest(job.site(calls[-1]).frames)[:1]
            return Doing(
                f"is waiting for a forked child (pid {child.process.pid}) that is stuck in "
                f"TensorFlow{wording.at(inner)}, started",
                "TensorFlow's threads do not survive a fork. Start children with "
                "multiprocessing.get_context('spawn'), or keep TensorFlow out of them.",
                (*(nearest(threads[0].frames) if threads else ()), *inner),
            )
    return None


def doing(job: Snapshot, member: Member) -> Doing:
    threads = _threads(job, member)
    activities = job.activities(member)
    frames = tuple(frame for thread in threads[:2] for frame in nearest(thread.frames))
    frames = frames or (cited(job.site(activities[-1])) if activities else ())
    if member.stopped:
        advice = f"Resume it with `kill -CONT {member.process.pid}` on {member.process.host}, or detach the debugger."
        return Doing("is stopped (SIGSTOP, Ctrl-Z or a debugger)", advice, frames)
    if child := _forked_child(job, member):
        return child
    if job.closing_input(member):
        return Doing(
            "is freeing a tf.data iterator", "That waits for the pipeline's threads, so one of them is blocked.", frames
        )
    blocker = _blocker(threads[0]) if threads else None
    functions = {frame.function for thread in threads[:1] for frame in thread.frames}
    if job.inside(member, "input") or not functions.isdisjoint(_INPUT_FUNCTIONS):
        how = f", which {blocker[0]}" if blocker else ""
        return Doing(
            f"is waiting for its input pipeline{how}", f"Check what feeds it on {member.process.host}.", frames
        )
    if job.inside(member, "import"):
        return Doing("is still importing TensorFlow", "A slow shared file system is the usual cause.", frames)
    if job.inside(member, "trace"):
        text = "is tracing a tf.function" + (f", and {blocker[0]}" if blocker else "")
        return Doing(
            text, "Move slow Python out of the function, or give it an input_signature if it retraces.", frames
        )
    purposes = [purpose_of(frame.file, frame.function) for thread in threads[:1] for frame in thread.frames]
    if saving := next((purpose for purpose in purposes if purpose.startswith("saving")), None):
        return Doing(f"is {saving}", "Check the storage that it writes to.", frames)
    if blocker:
        return Doing(*blocker, frames)
    if call := job.inside(member, "call", "session"):
        first = not job.model.calls[call.site]
        text = "is compiling or running a function for the first time" if first else "is still inside its step"
        return Doing(text, "An op before the collective has not finished; native stacks show which.", frames)
    if any(frame.file.endswith(_EXECUTING) for thread in threads[:1] for frame in thread.frames[:1]):
        advice = "If that line holds a collective, it is waiting for a member that is elsewhere."
        return Doing("is running an op or function" if member.busy else "is waiting inside TensorFlow", advice, frames)
    if member.busy:
        return Doing("is busy computing outside TensorFlow", "If that work is meant, the stall ends with it.", frames)
    return Doing("is idle for an unknown reason", "Look at its stacks.", frames)


def observations(job: Snapshot, member: Member) -> list[str]:
    """Evidence on whether it is stuck or only slow, and on what else went wrong in it."""
    lines = []
    samples = list(job.model.stacks.get(member.id, ()))
    if len(samples) == 2 and samples[0].threads and samples[1].threads:
        places = [{t.id: [f for f in t.frames if f.user] for t in sample.threads} for sample in samples]
        moved = any(frames and places[0].get(thread) != frames for thread, frames in places[1].items())
        cpu = "uses the CPU" if member.busy else "uses almost no CPU"
        lines.append(f"{member.worker} {'moved' if moved else 'did not move'} between two stack samples, and {cpu}.")
    lines += [sample.problem for sample in samples[-1:] if sample.problem]
    for fate, what in (("thread", "One of its threads died"), ("escaped", "Earlier, a TensorFlow call failed")):
        if error := member.error(fate):
            lines.append(
                f"{what} with {error.exception}{wording.at(error.frames)}: {error.message[:200]}".removesuffix(": ")
            )
    return lines


def left_the_loop(own: Frames, waiting: Frames) -> bool:
    """Whether a member is past the end of a loop that the others are still in."""
    return any(
        mine.line > theirs.loop_end > 0
        for mine in own
        for theirs in waiting
        if (wording.base_name(mine.file), mine.function) == (wording.base_name(theirs.file), theirs.function)
    )
