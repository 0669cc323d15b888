"""Which of a process's stacks still hold, and which of its threads bear on a hang."""

from tracetui.diagnosis import thresholds
from tracetui.diagnosis.snapshot import Snapshot
from tracetui.diagnosis.threads import (
    MAIN_THREAD,
    below_own_code,
    is_called_back,
    is_executing,
    python_frames,
    runs_own_code,
)
from tracetui.events import types as ev
from tracetui.events.kinds import SiteKind
from tracetui.model.member import Member

_REPLICAS = "/distribute/mirrored_run.py"


def current_samples(job: Snapshot, member: Member) -> list[ev.Stacks]:
    """The last one or two, unless the process has finished or begun a step since, or they are simply old."""
    call = next((span for span in job.activities(member) if span.flags & ev.STEP), None)
    since = max(job.model.last_work(member), call.begin if call else 0, job.now - thresholds.STACKS_EXPIRE)
    return [sample for sample in job.model.stacks.get(member.id, ()) if sample.t >= since]


def all_threads(job: Snapshot, member: Member) -> list[ev.Thread]:
    samples = current_samples(job, member)
    return samples[-1].threads if samples else []


def native_threads(job: Snapshot, member: Member) -> list[ev.Thread]:
    """Those of TensorFlow's that have work, and run no Python."""
    return [thread for thread in all_threads(job, member) if not python_frames(thread)]


def _takes_its_turn(thread: ev.Thread) -> bool:
    """A replica's thread that does not wait for the others."""
    is_replica = any(frame.file.endswith(_REPLICAS) and frame.function == "run" for frame in thread.frames)
    return is_replica and not any(frame.file.endswith(_REPLICAS) for frame in below_own_code(thread))


def telling_threads(job: Snapshot, member: Member) -> list[ev.Thread]:
    """The user's threads that bear on the hang, the most telling first."""
    threads = list(filter(runs_own_code, all_threads(job, member)))
    in_tensorflow = {span.instance for span in job.activities(member)}
    turn, stepping = job.inside(member, SiteKind.TURN), job.model.progress_of[member.id].stepping_thread
    if not member.process.traced:
        in_tensorflow = {thread.id for thread in threads if is_executing(thread)}

    def rank(thread: ev.Thread) -> tuple[int, bool]:
        # While TensorFlow runs, what holds it up is a replica's turn, or Python that it called back.
        has_turn = thread.id == turn.instance if turn else not member.process.traced and _takes_its_turn(thread)
        if has_turn or (in_tensorflow and is_called_back(thread)):
            return 0, is_executing(thread)
        if thread.id in in_tensorflow:
            return 1, False
        return (2, False) if thread.name == MAIN_THREAD else (3, thread.id != stepping)

    threads.sort(key=rank)
    return [thread for thread in threads if rank(thread)[0] < 3] or threads[:1]
