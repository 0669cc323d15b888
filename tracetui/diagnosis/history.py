"""What some workers did that their peers did not, by their histories."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from tracetui.diagnosis import wording
from tracetui.diagnosis.facts import Parting
from tracetui.diagnosis.snapshot import Snapshot
from tracetui.events import types as ev
from tracetui.events.kinds import ActionKind, Fate
from tracetui.model.member import Member
from tracetui.model.tasks import trains
from tracetui_probes.protocol import EXACT_REPEATS

_LOST_A_PEER = re.compile(r"^(Unavailable|DeadlineExceeded|Cancelled|Aborted)Error|Collective ops is aborted by")
RESTORES = (ActionKind.RESTORED, ActionKind.RESTORED_NOTHING)
_CHECKPOINT_NUMBER = re.compile(r"\d+(?=(?:\.[a-z][a-z0-9]*)*/?$)")
_NOTHING, _UNNUMBERED = -2, -1


def partings(job: Snapshot, members: Sequence[Member], before: int) -> list[Parting]:
    """Among those of these members that train and are seen. The latest comes first."""
    workers = job.layout.main_processes(member for member in members if member.process.traced)
    compared = [member for name, member in workers.items() if trains(name) and not member.gap_at]
    if len(compared) < 2:
        return []
    found = [*_caught(compared, before), *_restored(compared, before), *_repeated(job, compared, before)]
    return sorted(found, key=lambda parting: -parting.first.t)


def lost_a_peer(error: ev.Raised) -> bool:
    return bool(_LOST_A_PEER.search(f"{error.exception} {error.message}"))


def caught_errors(member: Member, before: int) -> list[ev.Raised]:
    """Those that left a call of TensorFlow's, did not end the process, and do not follow from a peer's fault."""
    errors = [error for error in member.errors if error.fate == Fate.ESCAPED and error.t <= before]
    fatal = member.error(Fate.UNCAUGHT)
    if errors and fatal and errors[-1].exception == fatal.exception:
        errors.pop()
    return [error for error in errors if not lost_a_peer(error)]


def _caught(members: list[Member], before: int) -> Iterator[Parting]:
    """Workers that catch an error after equal steps stay in step."""
    by_occasion: dict[tuple[str, int], dict[str, ev.Action | ev.Raised]] = defaultdict(dict)
    for member in members:
        for error in caught_errors(member, before):
            by_occasion[error.exception, error.step].setdefault(member.worker, error)
    for doers in by_occasion.values():
        if len(doers) < len(members):
            yield Parting(doers, {member.worker: None for member in members if member.worker not in doers})
            return  # from then on, their counts of steps differ


def _last_restore(member: Member, before: int) -> ev.Action | None:
    restores = (action for key, repeats in member.actions.items() if key[0] in RESTORES for action in repeats)
    return max((action for action in restores if action.t <= before), key=lambda action: action.t, default=None)


def _version(worker: str, restore: ev.Action | None) -> int:
    """Workers may keep their copies of one checkpoint in different folders, so only its number counts."""
    if restore is None or restore.kind == ActionKind.RESTORED_NOTHING:
        return _NOTHING
    number = _CHECKPOINT_NUMBER.search(wording.base_name(restore.subject))
    return int(number[0]) if number and not worker.endswith(f":{number[0]}") else _UNNUMBERED


def _restored(members: list[Member], before: int) -> Iterator[Parting]:
    restores = {member.worker: _last_restore(member, before) for member in members}
    versions = {worker: _version(worker, restore) for worker, restore in restores.items()}
    newest = max(versions.values())
    peers = {worker: restores[worker] for worker, version in versions.items() if version not in (newest, _UNNUMBERED)}
    if peers:
        yield Parting({worker: own for worker, own in restores.items() if own and worker not in peers}, peers)


def _repeated(job: Snapshot, members: list[Member], before: int) -> Iterator[Parting]:
    """Saves, assignments and signals that some have had more of, in the steps that all have done."""
    common_steps = min(map(job.model.logged_steps, members))
    by_line: dict[object, dict[str, list[ev.Action]]] = defaultdict(dict)
    for member in members:
        for (kind, frames, number), repeats in member.actions.items():
            comparable = [action for action in repeats if action.step <= common_steps and action.t <= before]
            if comparable and kind not in RESTORES:
                by_line[kind, wording.at(frames), number][member.worker] = comparable
    for by_worker in by_line.values():
        counts = {
            member.worker: by_worker[member.worker][-1].count if member.worker in by_worker else 0 for member in members
        }
        fewest = min(counts.values())
        if fewest < min(max(counts.values()), EXACT_REPEATS):
            ahead = [worker for worker, count in counts.items() if count > fewest]
            yield Parting(
                {worker: next(action for action in by_worker[worker] if action.count > fewest) for worker in ahead},
                {worker: by_worker[worker][-1] if fewest else None for worker in counts if worker not in ahead},
            )
