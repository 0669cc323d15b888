"""The words for faults that raise no error."""

from collections.abc import Sequence

from tracetui.diagnosis import wording
from tracetui.diagnosis.drift_causes import Reason
from tracetui.diagnosis.frames import nearest
from tracetui.diagnosis.rules.gradients import MixedGradients
from tracetui.diagnosis.rules.unshared import SameBatches, TrainingAlone
from tracetui.diagnosis.rules.weights import NotFinite, VariablesDiffer
from tracetui.diagnosis.sentences import history
from tracetui.diagnosis.sentences.narrator import Narrator, Words, words_for
from tracetui.events import types as ev
from tracetui.events.kinds import ActionKind
from tracetui.events.types import LEFT_OUT
from tracetui_probes.silent import FIRST_LOCAL

_UNNAMED = ("", "Variable", "variable", LEFT_OUT)
_START_AGAIN = "The copies do not come together again by themselves, so start again from a checkpoint from before."
_SAME_UPDATE = (
    "Everything between the all-reduce and the update must be the same on every replica. Clip, add noise and decide "
    "to skip from all-reduced values alone, and use one learning rate."
)
_ADVICE = {
    Reason.UNSHARED: "All-reduce the gradients before you apply them: use optimizer.apply_gradients inside "
    "strategy.run, with its aggregation left on, or strategy.reduce.",
    Reason.SCALAR: "Give it the same value on every worker: all-reduce whatever decides it first.",
    Reason.RESTORED: history.ADVICE[ActionKind.RESTORED],
    Reason.ASSIGNED: history.ADVICE[ActionKind.ASSIGNED],
    Reason.AFTER_REDUCING: _SAME_UPDATE,
    Reason.UNKNOWN: "Look for a write to these variables that only some replicas make, or that uses a value which "
    "was not all-reduced.",
}
_SHARD = (
    "Unless that is meant, shard the data before shuffling it. In a dataset function, use "
    "dataset.shard(context.num_input_pipelines, context.input_pipeline_id). Otherwise pass the dataset through "
    "strategy.experimental_distribute_dataset, with AutoShardPolicy.DATA in place of OFF. A generator that draws at "
    "random needs a seed of its own on each worker."
)


def _name(variable: ev.Variable, say: Narrator) -> str:
    name = say.quote(variable.name)
    if name not in _UNNAMED:
        return f"'{name}'"
    made = f" (made{wording.at(variable.frames)})" if variable.frames else ""
    return f"variable {variable.number % FIRST_LOCAL + (variable.number >= FIRST_LOCAL)}{made}"


def _names(variables: Sequence[ev.Variable], say: Narrator) -> str:
    return wording.listed(_name(variable, say) for variable in variables)


def _when(sound_after: int | None, found_after: int) -> str:
    if not found_after:
        return "before the first step"
    if sound_after is None:
        return f"by step {found_after:,}"
    if sound_after == found_after:
        return f"after step {found_after:,}"
    if sound_after + 1 == found_after:
        return f"at step {found_after:,}"
    return f"between steps {sound_after + 1:,} and {found_after:,}"


@words_for.register
def _not_finite(fact: NotFinite, say: Narrator) -> Words:
    what = "NaN" if fact.nan else "infinite"
    when = _when(fact.finite_after, fact.found_after)
    summary = f"the weights are no longer finite: {_names(fact.variables, say)} became {what} {when}"
    evidence = [f"So far, that was seen on {wording.listed(fact.workers)}."]
    non_finite = [say.party(worker, f"trains weights that are {what}", nearest(fact.frames)) for worker in fact.workers]
    if fact.finite_after is None:
        advice = "They were so when they were restored or assigned. Start from an earlier checkpoint."
        return Words(summary, advice, non_finite, (), evidence)
    if not fact.empty_batches:
        advice = (
            "Go back to a checkpoint from before that. Look in those steps for inputs that are not finite, a log of or "
            "a division by zero, or too high a learning rate. tf.debugging.enable_check_numerics() names the first op."
        )
        return Words(summary, advice, non_finite, (), evidence)
    empty = next(iter(fact.empty_batches.values()))
    culprits = [
        say.party(worker, f"had an empty batch in step {own.step + 1:,}", nearest(own.frames))
        for worker, own in fact.empty_batches.items()
    ]
    return Words(
        f"{summary}, and {wording.listed(fact.empty_batches)} had an empty batch in step {empty.step + 1:,}"
        f"{wording.at(empty.frames)}",
        "A mean over no examples is NaN, and the all-reduce spreads it. Divide sums by the global batch size, as "
        "tf.nn.compute_average_loss does, or batch with drop_remainder=True.",
        culprits,
        [party for party in non_finite if party.worker not in fact.empty_batches],
        evidence,
    )


def _why(fact: VariablesDiffer, say: Narrator) -> str:
    cause = fact.cause
    at = wording.at(cause.action.frames) if cause.action else ""
    if cause.parting:
        return f"The likely cause: {history.told(cause.parting, say)}"
    if cause.scalar:
        assigned = f", and is assigned{at}" if at else ""
        return f"{_name(cause.scalar, say)}, which the step uses, differs too{assigned}"
    match cause.reason:
        case Reason.UNSHARED:
            return f"The step{wording.at(fact.frames)} updates them, and no collective carries their gradients"
        case Reason.RESTORED:
            return f"The likely cause: the checkpoints that were restored{at} hold different values"
        case Reason.ASSIGNED:
            return f"The likely cause: they were assigned different values{at}"
        case Reason.AFTER_REDUCING:
            return f"The step{wording.at(fact.frames)} all-reduces their gradients, but then updates them differently"
    return "The cause is not known"


@words_for.register
def _variables_differ(fact: VariablesDiffer, say: Narrator) -> Words:
    cause, sides = fact.cause, fact.sides
    has_majority = len(sides) > 1 and len(sides[0]) > len(sides[1])
    blamed = [lane for side in sides[has_majority:] for lane in side]
    named = [wording.listed(map(say.name, side)) for side in sides]
    if has_majority:
        who = f"on {wording.listed(map(say.name, blamed))} from the others"
    else:
        who = f"between {wording.listed(named)}" if len(sides) > 1 else f"between the replicas of {named[0]}"
    differ = "differs" if len(fact.variables) == 1 else "differ"
    summary = (
        f"mirrored variables diverged {_when(fact.agreed_after, fact.found_after)}: {_names(fact.variables, say)} "
        f"{differ} {who}. {_why(fact, say)}"
    )
    evidence = [f"Of {wording.plural(fact.compared, 'weight')} that tracetui compared, {len(fact.variables)} {differ}."]
    if fact.agreed_after is not None:
        evidence.append(f"The copies last agreed after {wording.plural(fact.agreed_after, 'step')}.")
    if cause.parting:
        doers, peers = history.doers(cause.parting, say), history.peers(cause.parting, say)
        if has_majority and {lane.worker for lane in blamed} == cause.parting.peers.keys():
            doers, peers = peers, doers
        return Words(summary, f"{history.ADVICE[cause.parting.kind]} {_START_AGAIN}", doers, peers, evidence)
    frames = nearest((*(cause.action.frames[:2] if cause.action else ()), *fact.frames))
    culprits = [say.party(lane if lane.device else lane.worker, "has other weights", frames) for lane in blamed]
    return Words(summary, f"{_ADVICE[cause.reason]} {_START_AGAIN}", culprits, (), evidence)


@words_for.register
def _mixed_gradients(fact: MixedGradients, say: Narrator) -> Words:
    (ours, our_variable), (theirs, their_variable) = fact.example
    names = [_name(our_variable, say), _name(their_variable, say)]
    if names[0] == names[1]:
        names = [f"{name} (variable {variable.number})" for name, (_, variable) in zip(names, fact.example)]
    is_done = all(span.status == ev.DONE for span in fact.spans)
    has_majority = len(fact.sides[0]) > len(fact.sides[1])
    met = f"TensorFlow paired them by position in collective {ours.instance}"
    return Words(
        f"gradients of different variables {'were summed' if is_done else 'meet'} in one all-reduce{say.at(ours)}: "
        f"where {say.name(say.lane(ours))} has that of {names[0]}, {say.name(say.lane(theirs))} has that of {names[1]}",
        "List the variables in the same order on every worker. The order of a set differs from process to process, "
        "so keep them in a list, or sort them by a name that is unique.",
        say.in_collective((span for side in fact.sides[has_majority:] for span in side), "ran"),
        say.in_collective(fact.sides[0] if has_majority else (), "ran"),
        [f"{met}, which completed with no error, so the updates are wrong." if is_done else f"{met}."],
    )


@words_for.register
def _same_batches(fact: SameBatches, say: Narrator) -> Words:
    frames = (*fact.dataset, *fact.call[:1])
    source = f"the dataset{wording.at(frames)}" if fact.dataset else f"what the step{wording.at(frames)} is given"
    why, equal = f"{source} is not sharded", "batches were equal"
    if fact.by_metrics:  # synthetic data, which is one batch repeated, looks the same
        why = f"the data of the fit{wording.at(frames)} is not sharded, or its shards are equal"
        equal = "own losses and metrics were equal to the last bit"
    return Words(
        f"{wording.listed(fact.workers)} train on the same batches: {why}, so together they see "
        "no more data than one of them",
        _SHARD,
        [say.party(worker, "reads the same batches", frames) for worker in fact.workers],
        evidence=[f"Their {equal} in all {fact.compared} steps compared, and changed from step to step."],
    )


@words_for.register
def _training_alone(fact: TrainingAlone, say: Narrator) -> Words:
    at = wording.at(next(iter(fact.frames.values())))
    if fact.joined:
        why = f"the steps{at} use no variable from the strategy's scope, and run no collective"
        advice = (
            "Unless that is meant, build and compile the model inside the scope() of the MultiWorkerMirroredStrategy."
        )
    else:
        why = f"the {fact.strategy}{at} does not span workers" if fact.strategy else f"the steps{at} use no strategy"
        advice = (
            "Unless that is meant, use tf.distribute.MultiWorkerMirroredStrategy, and build the model in its scope. "
            "With it, model.fit needs tf-keras and TF_USE_LEGACY_KERAS=1, since Keras 3's fails."
        )
    return Words(
        f"in a cluster of {fact.tasks} training tasks, {wording.has(fact.frames, 'trains', 'each train')} alone: {why}",
        advice,
        [say.party(worker, "trains a model of its own", frames) for worker, frames in fact.frames.items()],
    )
