"""What most likely made the copies of mirrored weights differ, by the workers' histories."""

from collections.abc import Collection
from enum import Enum, auto
from typing import NamedTuple

from tracetui.diagnosis.facts import Parting
from tracetui.diagnosis.history import partings
from tracetui.diagnosis.snapshot import Snapshot
from tracetui.events import types as ev
from tracetui.events.kinds import ActionKind
from tracetui.model.member import Member


class Drift(NamedTuple):
    """What the readings say."""

    members: list[Member]
    since: int
    """When the copies last agreed."""
    until: int
    has_stepped: bool
    """In that time."""
    weights: list[int]
    scalars: list[int]
    """Those that differed by then, too."""
    read: set[int]
    """Variables that the steps use."""
    unshared: bool
    reduced: bool


class Reason(Enum):
    """Why copies differ."""

    PARTED = auto()  # some workers did what others did not
    UNSHARED = auto()  # no collective could have carried the gradients
    SCALAR = auto()  # a scalar that the step uses differs
    RESTORED = auto()  # all restored, but not the same values
    ASSIGNED = auto()  # all assigned, but not the same values
    AFTER_REDUCING = auto()  # gradients are shared, so their use differs
    UNKNOWN = auto()


class Cause(NamedTuple):
    """A reason, with its evidence."""

    reason: Reason
    parting: Parting | None = None
    action: ev.Action | None = None
    scalar: ev.Variable | None = None


def _partings(job: Snapshot, drift: Drift) -> list[Parting]:
    return partings(job, drift.members, drift.until)


def _is_recent(parting: Parting, drift: Drift) -> bool:
    return any(deed and deed.t > drift.since for deed in (*parting.doers.values(), *parting.peers.values()))


def restored_by_some(job: Snapshot, drift: Drift) -> Parting | None:
    restores = (parting for parting in _partings(job, drift) if parting.kind == ActionKind.RESTORED)
    if found := next((parting for parting in restores if _is_recent(parting, drift)), None):
        return found
    # All may have restored the same checkpoint at the start, and only some again since.
    own = {
        member.worker: _latest(drift._replace(members=[member]), ActionKind.RESTORED, since=drift.since)
        for member in drift.members
    }
    doers: dict[str, ev.Action | ev.Raised] = {worker: restore for worker, restore in own.items() if restore}
    return Parting(doers, dict.fromkeys(w for w in own if w not in doers)) if 0 < len(doers) < len(own) else None


def _assigned_by_some(found: list[Parting], numbers: Collection[int]) -> list[Parting]:
    return [
        parting
        for parting in found
        if parting.kind == ActionKind.ASSIGNED and isinstance(parting.first, ev.Action)
        if parting.first.number in numbers
    ]


def _latest(drift: Drift, kind: ActionKind, numbers: Collection[int] = (0,), since: int = 0) -> ev.Action | None:
    actions = (
        action
        for member in drift.members
        for (own_kind, _, number), repeats in member.actions.items()
        if own_kind == kind and number in numbers
        for action in repeats
    )
    return max((one for one in actions if since < one.t <= drift.until), key=lambda one: one.t, default=None)


def cause_of(job: Snapshot, drift: Drift) -> Cause:
    if drift.unshared and drift.has_stepped and drift.since:
        return Cause(Reason.UNSHARED)
    found = _partings(job, drift)
    recent = [parting for parting in found if _is_recent(parting, drift)]
    likely = [
        *filter(None, [restored_by_some(job, drift)]),
        *_assigned_by_some(recent, drift.weights),
        *_assigned_by_some(found, drift.scalars),
        *(parting for parting in recent if parting.kind is None),
        *_assigned_by_some(recent, drift.read),  # it may have been put right since
    ]
    if likely:
        return Cause(Reason.PARTED, parting=likely[0])
    if restore := _latest(drift, ActionKind.RESTORED, since=drift.since):
        return Cause(Reason.RESTORED, action=restore)
    assignment = _latest(drift, ActionKind.ASSIGNED, drift.weights, drift.since)
    if drift.scalars and drift.has_stepped:
        action = _latest(drift, ActionKind.ASSIGNED, drift.scalars)
        if action or not assignment:
            number = action.number if action else drift.scalars[0]
            return Cause(Reason.SCALAR, action=action, scalar=job.model.agreement.variable(drift.members[0].id, number))
    if assignment:
        return Cause(Reason.ASSIGNED, action=assignment)
    return Cause(Reason.AFTER_REDUCING if drift.reduced and drift.has_stepped else Reason.UNKNOWN)
