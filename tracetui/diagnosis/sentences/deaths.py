"""The words for a worker that has left, and TensorFlow's cryptic errors in plain ones."""

from tracetui.diagnosis import wording
from tracetui.diagnosis.frames import nearest
from tracetui.diagnosis.rules.deaths import Death, Ended, Raised
from tracetui.diagnosis.rules.restarts import RestartedAlone
from tracetui.diagnosis.sentences import memory
from tracetui.diagnosis.sentences.narrator import SAME_STEPS, Narrator, Words, words_for
from tracetui.diagnosis.thresholds import SETTLED
from tracetui.events import types as ev
from tracetui.events.kinds import Fate, FindingKind, MilestoneKind
from tracetui.events.signals import LinuxSignal
from tracetui.model.layout import Lane
from tracetui.model.tasks import natural

_CAUSE_AND_ADVICE = {
    FindingKind.JIT_ACROSS_DEVICES: (
        "a function with jit_compile=True touches another device's variable",
        "XLA compiles for one device. Take jit_compile=True off strategy.run and the function that you pass to it, "
        "and put it on a function that this one calls.",
    ),
    FindingKind.COLLECTIVE_UNDER_XLA: (
        "XLA cannot compile a collective for this device",
        "Move the all-reduce out of the function that has jit_compile=True, or drop jit_compile.",
    ),
    FindingKind.MERGE_CALL_IN_FUNCTION: (
        "replicas synchronise inside a nested tf.function, branch or loop",
        "Remove the inner @tf.function, or move the all-reduce or apply_gradients out of it and out of any "
        "tensor-dependent `if` or loop. Keep one tf.function, around strategy.run.",
    ),
    FindingKind.TOO_FEW_FILES: (
        "the dataset is sharded by file, and has fewer files than there are workers",
        "Write at least one file for each worker, or shard by element: set "
        "options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.DATA.",
    ),
    FindingKind.OP_BEFORE_STRATEGY: (
        "a TensorFlow op ran before the strategy was created",
        "Create the strategy first, before any tensor, dataset or model, those that imports make included.",
    ),
    FindingKind.VARIABLE_OUTSIDE_SCOPE: (
        "a variable or optimizer was created outside the strategy's scope",
        "Create the model, optimizer and metrics inside `with strategy.scope():`.",
    ),
    FindingKind.PORT_IN_USE: (
        "its port is taken, or its address is not this host's",
        "End the process left from an earlier run, or give the task another port.",
    ),
    FindingKind.DATASET_RAN_OUT: (
        "a worker's dataset ran out, as more steps were scheduled than it has batches",
        "A coordinator gives each step to whichever worker is free, so any of them may run out first. "
        "End the dataset with .repeat(), and let the number of scheduled steps, or steps_per_epoch, end the epoch.",
    ),
    FindingKind.KERAS_3_MULTI_WORKER: (
        "Keras 3's fit does not work under MultiWorkerMirroredStrategy",
        "Install tf-keras and set TF_USE_LEGACY_KERAS=1, or write the training loop with strategy.run.",
    ),
}
_EXIT_ADVICE = {
    FindingKind.OUT_OF_MEMORY: "Give it more memory, or cut its batch size, shuffle buffer, cache or prefetching.",
    FindingKind.WORKER_CRASHED: "Native code crashed. Read its last output, or run it with `python -X faulthandler`.",
    FindingKind.WORKER_EXITED: "Read its last output for the reason.",
    FindingKind.EARLY_EXIT: f"It reached its end while the others had work left. {SAME_STEPS}",
}
_MEMORY_MONITOR = "A memory limit, or a monitor such as Ray's or Slurm's, may have killed it for that."


def _affected(fact: Death, say: Narrator) -> list[ev.Party]:
    failed = [say.party(w, f"then failed with {own.exception}", nearest(own.frames)) for w, own in fact.victims.items()]
    return [*say.in_collective(fact.needed_in), *failed, *map(say.in_call, fact.held_up)]


def _who_killed(ended: ev.Exited | None) -> str:
    if ended is None or ended.code is None:
        return "No exit handler ran, so a signal, a crash or os._exit ended it. Its launcher has the status."
    advice = f"Find what sent {wording.signal_name(-ended.code)}: a scheduler's limit, a pre-emption or a person."
    if ended.code != -LinuxSignal.SIGKILL:
        return advice
    if ended.out_of_memory is None:
        return f"{advice} Check `dmesg` for the out-of-memory killer."
    return f"{advice} The kernel counted no out-of-memory kill."


@words_for.register
def _ended(fact: Ended, say: Narrator) -> Words:
    member, affected = fact.member, _affected(fact, say)
    how = "exited" if fact.orderly else "ended abruptly"
    if fact.exit and fact.exit.code is not None:
        how = wording.exit_status(fact.exit.code)
    summary = f"{member.worker} {how}"
    if fact.kind == FindingKind.OUT_OF_MEMORY:
        summary += " (by the out-of-memory killer)"
    if fact.steps:
        summary += f" after {wording.plural(fact.steps, 'step')}"
    if spans := fact.needed_in:
        summary += f"; {wording.has(say.members(spans), 'needs', 'need')} it in {say.label(spans[0])}{say.at(spans[0])}"
    elif affected:
        summary += f"; {affected[0].worker} {affected[0].doing}{wording.at(affected[0].frames)}"
    evidence = [f"It was pid {member.process.pid} on {member.process.host}."]
    if fact.exit and fact.exit.memory:
        evidence.append(f"It last held {wording.size(fact.exit.memory)} of memory.")
    if fatal := member.milestones.get(MilestoneKind.FATAL):
        evidence.append(f"TensorFlow: {say.quote(fatal.detail)}")
    advice = _EXIT_ADVICE.get(fact.kind) or _who_killed(fact.exit)
    if leak := fact.leak:
        growth = f"had grown by {wording.size(leak.growth.per_step)} a step, to {wording.size(leak.usage.memory)}"
        if fact.kind == FindingKind.OUT_OF_MEMORY:
            summary, advice = (
                f"{summary}. Its memory {growth}",
                f"More memory would only delay this. {memory.remedy(leak.growth)}",
            )
        elif fact.kind == FindingKind.WORKER_KILLED and fact.exit and fact.exit.code in (None, -LinuxSignal.SIGKILL):
            summary, advice = f"{summary}. Its memory {growth}", f"{_MEMORY_MONITOR} {memory.remedy(leak.growth)}"
        else:
            evidence.append(f"Its memory {growth}.")
    return Words(summary, advice, [say.party(member.worker, how, fact.frames)], affected, evidence)


@words_for.register
def _restarted_alone(fact: RestartedAlone, say: Narrator) -> Words:
    name, error = fact.member.worker, fact.member.error(Fate.UNCAUGHT)
    how = f"raised {error.exception}{wording.at(error.frames)}" if error else wording.exit_status(fact.exit.code)
    waiting = []
    for survivor in fact.survivors:
        caught = survivor.error(Fate.ESCAPED)
        if caught and caught.t > fact.began - SETTLED:
            waiting.append(say.party(survivor.worker, f"caught {caught.exception}, and ran on", nearest(caught.frames)))
        else:
            waiting.append(say.party(survivor.worker, "ran on"))
    return Words(
        f"{name} {how} after {wording.plural(fact.steps, 'step')}, and was restarted alone: "
        f"{wording.has((party.worker for party in waiting), 'is', 'are')} still in the cluster that it left",
        "A cluster cannot take a restarted worker back. Restart all workers together, from a checkpoint: let each exit "
        "when a peer fails, instead of catching the error and retrying.",
        [say.party(name, "was restarted, and cannot join", nearest(fact.rejoining.frames))],
        waiting,
    )


@words_for.register
def _raised(fact: Raised, say: Narrator) -> Words:
    error = fact.error
    if fact.kind == FindingKind.UNEVEN_CALLS and fact.member.uneven:
        return _uneven_calls(fact, fact.member.uneven, say)
    if fact.rival_saves:
        return _same_save_path(fact, say)
    affected = [party for party in _affected(fact, say) if party.worker not in fact.alike]
    advice = "Fix that error first."
    if affected:
        advice += " The other workers' errors and waits follow from it."
    message = say.quote(error.message)
    cause, advice = _CAUSE_AND_ADVICE.get(fact.kind, (message[:200], advice))
    evidence = [f"{error.exception}: {message[:600]}"] if cause != message else []
    if fact.crash:
        evidence.append(f"Afterwards {fact.member.worker} {wording.exit_status(fact.crash.code)}.")
    return Words(
        f"{wording.listed(fact.alike)} raised {error.exception}{wording.at(error.frames)}: {cause}".removesuffix(": "),
        advice,
        [say.party(worker, f"raised {own.exception}", nearest(own.frames)) for worker, own in fact.alike.items()],
        affected,
        evidence,
    )


def _same_save_path(fact: Raised, say: Narrator) -> Words:
    error, saves = fact.error, fact.rival_saves
    path = say.quote(saves[fact.member.worker].subject)
    return Words(
        f"{wording.listed(sorted(saves, key=natural))} save to the same path, {path}, and take each other's files: "
        f"{fact.member.worker} raised {error.exception}{wording.at(error.frames)}",
        "Keep saving on every worker, since a save may all-reduce. Give all but the chief their own directory, "
        "such as a temporary one. Check that the last checkpoint at that path loads.",
        [say.party(worker, "saves to that path", nearest(save.frames)) for worker, save in saves.items()],
        [party for party in _affected(fact, say) if party.worker not in saves],
        [f"{error.exception}: {say.quote(error.message[:600])}"],
    )


def _uneven_calls(fact: Raised, uneven: ev.UnevenCalls, say: Narrator) -> Words:
    finished, calling = ([Lane(fact.member.worker, device) for device in s] for s in (uneven.finished, uneven.calling))
    returned = [say.party(lane, "returned without it", nearest(fact.error.frames)) for lane in finished]
    called = [say.party(lane, "made the call", nearest(uneven.frames)) for lane in calling]
    minority, majority = sorted([returned, called], key=len)
    return Words(
        f"{wording.listed(map(say.name, finished))} skipped the all-reduce or merge_call that "
        f"{wording.listed(map(say.name, calling))} made{wording.at(uneven.frames)}",
        "Every replica must make the same calls, even with an empty batch. Let it contribute zeros, "
        "and not return early.",
        minority,
        majority,
        [f"{fact.error.exception}: {say.quote(fact.error.message[:300])}"],
    )
