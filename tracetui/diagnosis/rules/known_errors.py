"""TensorFlow's cryptic distribution errors, in plain words. They have no codes, so their text is all there is."""

from __future__ import annotations

import re
from typing import NamedTuple

from tracetui.events import types as ev
from tracetui.model.roster import Member


class Known(NamedTuple):
    kind: str
    pattern: str
    cause: str
    advice: str


_KNOWN = (
    Known(
        "jit-across-devices",
        r"Trying to access resource .* located in device .* from device",
        "a function with jit_compile=True touches another device's variable",
        "XLA compiles for one device. Take jit_compile=True off strategy.run and the function that you pass to it, "
        "and put it on a function that this one calls.",
    ),
    Known(
        "collective-under-xla",
        r"Collectives are not yet implemented for \w+ devices when compiling with XLA",
        "XLA cannot compile a collective for this device",
        "Move the all-reduce out of the function that has jit_compile=True, or drop jit_compile.",
    ),
    Known(
        "merge-call-in-function",
        r"`merge_call` called while defining a new graph",
        "replicas synchronise inside a nested tf.function, branch or loop",
        "Remove the inner @tf.function, or move the all-reduce or apply_gradients out of it and out of any "
        "tensor-dependent `if` or loop. Keep one tf.function, around strategy.run.",
    ),
    Known(
        "too-few-files",
        r"Could not apply FILE based sharding|aren't enough elements in this dataset for each shard",
        "the dataset is sharded by file, and has fewer files than there are workers",
        "Write at least one file for each worker, or shard by element: set "
        "options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.DATA.",
    ),
    Known(
        "op-before-strategy",
        r"must be configured at program startup|cannot be modified after being initialized.*[Cc]ollective",
        "a TensorFlow op ran before the strategy was created",
        "Create the strategy first, before any tensor, dataset or model, those that imports make included.",
    ),
    Known(
        "variable-outside-scope",
        r"was not created in the distribution strategy scope|colocate_vars_with must only be passed|Mixing "
        r"different tf.distribute",
        "a variable or optimizer was created outside the strategy's scope",
        "Create the model, optimizer and metrics inside `with strategy.scope():`.",
    ),
    Known(
        "port-in-use",
        r"Could not start gRPC server",
        "its port is taken, or its address is not this host's",
        "End the process left from an earlier run, or give the task another port.",
    ),
)
_KERAS_3 = Known(
    "keras-3-multi-worker",
    r"Attempt to convert a value \(PerReplica|Invalid reduction dimension 0 for input with 0 dimensions|"
    r"`axis` = 0 out of range",
    "Keras 3's fit does not work under MultiWorkerMirroredStrategy",
    "Install tf-keras and set TF_USE_LEGACY_KERAS=1, or write the training loop with strategy.run.",
)


def explain(error: ev.Raised, member: Member) -> Known | None:
    in_keras_3 = error.inside == "keras" and member.task is not None and member.task.role == "member"
    return next((k for k in (*_KNOWN, *[_KERAS_3] * in_keras_3) if re.search(k.pattern, error.message)), None)
