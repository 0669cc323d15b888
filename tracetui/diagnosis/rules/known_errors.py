"""Recognise TensorFlow's cryptic distribution errors. They have no codes, so their text is all there is."""

from __future__ import annotations

import re

from tracetui.events import types as ev
from tracetui.events.kinds import FindingKind, Role
from tracetui.model.roster import Member

_PATTERNS = {
    FindingKind.JIT_ACROSS_DEVICES: r"Trying to access resource .* located in device .* from device",
    FindingKind.COLLECTIVE_UNDER_XLA: r"Collectives are not yet implemented for \w+ devices when compiling with XLA",
    FindingKind.MERGE_CALL_IN_FUNCTION: r"`merge_call` called while defining a new graph",
    FindingKind.TOO_FEW_FILES: r"Could not apply FILE based sharding|aren't enough elements in this dataset for each",
    FindingKind.OP_BEFORE_STRATEGY: r"must be configured at program startup|"
    r"cannot be modified after being initialized.*[Cc]ollective",
    FindingKind.VARIABLE_OUTSIDE_SCOPE: r"was not created in the distribution strategy scope|"
    r"colocate_vars_with must only be passed|Mixing different tf.distribute",
    FindingKind.PORT_IN_USE: r"Could not start gRPC server",
}
_KERAS_3 = (
    r"Attempt to convert a value \(PerReplica|Invalid reduction dimension 0 for input with 0 dimensions|"
    r"`axis` = 0 out of range"
)


def kind_of(error: ev.Raised, member: Member) -> FindingKind:
    if member.uneven and "different number" in error.message:
        return FindingKind.UNEVEN_CALLS
    for kind, pattern in _PATTERNS.items():
        if re.search(pattern, error.message):
            return kind
    in_cluster = member.task is not None and member.task.role == Role.MEMBER
    if in_cluster and error.inside == "keras" and re.search(_KERAS_3, error.message):
        return FindingKind.KERAS_3_MULTI_WORKER
    return FindingKind.WORKER_RAISED
