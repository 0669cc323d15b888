"""Recognise TensorFlow's cryptic distribution errors. They have no codes, so their text is all there is."""

import re

from tracetui.diagnosis import wording
from tracetui.events import types as ev
from tracetui.events.kinds import ActionKind, FindingKind, MilestoneKind, Role
from tracetui.model.member import Member

_PATTERNS = {
    FindingKind.JIT_ACROSS_DEVICES: r"Trying to access resource .* located in device .* from device",
    FindingKind.COLLECTIVE_UNDER_XLA: r"Collectives are not yet implemented for \w+ devices when compiling with XLA",
    FindingKind.MERGE_CALL_IN_FUNCTION: r"`merge_call` called while defining a new graph",
    FindingKind.TOO_FEW_FILES: r"Could not apply FILE based sharding|aren't enough elements in this dataset for each",
    FindingKind.OP_BEFORE_STRATEGY: r"must be configured at program startup|"
    r"cannot be modified after being initialized.*[Cc]ollective",
    FindingKind.VARIABLE_OUTSIDE_SCOPE: r"was not created in the distribution strategy scope|"
    r"colocate_vars_with`? must only be passed|Mixing different tf.distribute",
    FindingKind.PORT_IN_USE: r"Could not start gRPC server",
}
_KERAS_3 = (
    r"Attempt to convert a value \(PerReplica|Invalid reduction dimension 0 for input with 0 dimensions|"
    r"`axis` = 0 out of range"
)
_FIRST_WITH_KERAS_3 = (2, 16)
_FILE_TAKEN_AWAY = re.compile(r"(?i)no such file|not exist|not.found|already exists|file exists|not empty|lock|rename")


def _version(member: Member) -> tuple[int, ...]:
    imported = member.milestones.get(MilestoneKind.IMPORTED)
    return tuple(map(int, re.findall(r"\d{1,4}", imported.detail)[:2])) if imported else _FIRST_WITH_KERAS_3


def _saves(member: Member) -> list[ev.Action]:
    return [action for key, repeats in member.actions.items() if key[0] == ActionKind.SAVED for action in repeats]


def rival_saves(error: ev.Raised, member: Member, peers: list[Member]) -> dict[str, ev.Action]:
    """By worker, its own first: the saves to one path, if this error came of one and is about a file that moved."""
    own = [save for save in _saves(member) if save.subject and wording.at(save.frames) == wording.at(error.frames)]
    if not own or not _FILE_TAKEN_AWAY.search(error.message):
        return {}
    paths = {save.subject for save in own}
    rivals = {peer.worker: save for peer in peers for save in _saves(peer) if save.subject in paths}
    return {member.worker: own[-1], **rivals} if rivals else {}


def kind_of(error: ev.Raised, member: Member) -> FindingKind:
    if member.uneven and "different number" in error.message:
        return FindingKind.UNEVEN_CALLS
    for kind, pattern in _PATTERNS.items():
        if re.search(pattern, error.message):
            return kind
    role = member.task.role if member.task else None
    if role == Role.COORDINATOR and error.exception == "OutOfRangeError" and "End of sequence" in error.message:
        return FindingKind.DATASET_RAN_OUT
    # Before TensorFlow 2.16, the package of that name is Keras 2.
    in_keras_3 = error.inside == "keras" and _version(member) >= _FIRST_WITH_KERAS_3
    if role == Role.MEMBER and in_keras_3 and re.search(_KERAS_3, error.message):
        return FindingKind.KERAS_3_MULTI_WORKER
    return FindingKind.WORKER_RAISED
