"""The words for notes about speed: the cause, what it costs, and the remedy."""

from tracetui.diagnosis import wording
from tracetui.diagnosis.facts import Costly
from tracetui.diagnosis.gpu_state import GpuTrouble
from tracetui.diagnosis.sentences import gpus
from tracetui.diagnosis.sentences.narrator import Narrator, Words, words_for
from tracetui.diagnosis.speed_facts import (
    EagerSteps,
    Interludes,
    Slow,
    Slowdown,
    SlowInput,
    SlowPython,
    SmallCollectives,
    Straggler,
)
from tracetui.diagnosis.stretches import Onset
from tracetui.events.kinds import FindingKind
from tracetui.model.timeline import State

_MOST_GAIN = 10
"""Beyond this, what is left of a step is too little to measure."""
_CALLBACK = "TensorFlow runs that Python meanwhile. Move that Python out of the step, or write it in TensorFlow's ops."
_BETWEEN_HOSTS = "Check the network between the hosts, and what else uses it."
_SLOWDOWNS = {
    State.COMPUTE: (
        "compute",
        "Look for larger batches or more work from that step on, and for another process on the same CPUs or GPUs.",
    ),
    State.WAIT: ("waiting for each other", "The replicas are late in turn: look for uneven batches and busy hosts."),
    State.TRANSFER: ("transfer", _BETWEEN_HOSTS),
    State.UNKNOWN: ("collectives and the GPU work before them", f"Check the GPUs' clocks. {_BETWEEN_HOSTS}"),
}


def gain(fact: Costly) -> str:
    left = fact.elapsed - fact.cost
    if left * _MOST_GAIN < fact.elapsed:
        return f"over {_MOST_GAIN} times as fast"
    factor = fact.elapsed / left
    return f"{factor:.1f} times as fast" if factor >= 1.15 else f"{factor - 1:.0%} faster"


def cost_and_gain(fact: Costly, how_nearly: str = "") -> str:
    each = wording.duration(fact.cost / fact.steps)
    return f"It costs {how_nearly}{each} a step. Without it the job would run {how_nearly}{gain(fact)}"


def _since(onset: Onset, say: Narrator) -> str:
    before, after = wording.duration(onset.before), wording.duration(onset.after)
    return f"since step {onset.step:,} ({say.clock(onset.t)}) a step takes {after}, up from {before}"


def _who(fact: Slow, names: list[str], singular: str, several: str) -> str:
    if fact.count > len(names):
        return f"{', '.join(names[:2])} and {fact.count - 2:,} more {several}"
    return wording.has(names, singular, several)


def _workers(fact: Slow, singular: str, several: str) -> str:
    """With its verb."""
    names = [culprit.lane.worker for culprit in fact.culprits]
    if fact.others_wait:
        return _who(fact, names, f"is a straggler: it {singular}", f"are stragglers: they {several}")
    return _who(fact, names, singular, several)


def _at(fact: Slow) -> str:
    return wording.at(fact.culprits[0].frames)


def _words(fact: Slow, say: Narrator, cause: str, doing: str, advice: str, how_nearly: str = "") -> Words:
    summary = f"{cause}. {cost_and_gain(fact, how_nearly)}"
    if fact.onset:
        summary = f"{_since(fact.onset, say)}, because {summary}"
    return Words(summary, advice, [say.party(lane, doing, frames) for lane, frames in fact.culprits])


@words_for.register
def _slow_input(fact: SlowInput, say: Narrator) -> Words:
    cause = f"{_workers(fact, 'waits', 'wait')} for input{_at(fact)}"
    advice = (
        "Give the pipeline's map and interleave num_parallel_calls, cache what is decoded, and end it with prefetch."
    )
    if fact.is_sampled:
        advice = (
            "The input pipeline spends its time in that Python. Make it faster, cache its results, or run it in "
            "parallel, by map or interleave with num_parallel_calls; then end the pipeline with prefetch."
        )
    if fact.others_wait:
        advice += " The other workers get their batches sooner, so compare their storage and shards."
    return _words(fact, say, cause, "waits for input", advice)


@words_for.register
def _slow_python(fact: SlowPython, say: Narrator) -> Words:
    where = _at(fact) if fact.is_sampled else f", outside the call{_at(fact)}"
    cause = f"{_workers(fact, 'runs', 'run')} Python between steps{where}"
    advice = "Do that less often, or on another thread. If it makes the batches, move it to a dataset with prefetch."
    if fact.in_framework:
        advice = (
            "The time goes to the framework's own work around each call, such as callbacks, logs and converting "
            "arguments. Run several steps in a call (steps_per_execution), or use a larger batch."
        )
    return _words(fact, say, cause, "runs Python between steps", advice)


@words_for.register
def _interludes(fact: Interludes, say: Narrator) -> Words:
    if fact.kind == FindingKind.FREQUENT_SAVING:
        verbs = "saves", "save"
        advice = "Save checkpoints less often, or in the background with CheckpointOptions(enable_async=True)."
    else:
        verbs = "evaluates", "evaluate"
        advice = "Evaluate less often (validation_freq), on fewer batches (validation_steps), or in a separate task."
    cause = f"{_workers(fact, *verbs)} too often{_at(fact)}"
    if fact.each:
        every = round(fact.steps * fact.each / fact.cost)
        cause += f": for {wording.duration(fact.each)} every {wording.plural(every, 'step') if every > 1 else 'step'}"
    return _words(fact, say, cause, verbs[0], advice)


@words_for.register
def _eager_steps(fact: EagerSteps, say: Narrator) -> Words:
    cause = f"{_workers(fact, 'runs', 'run')} the steps eagerly{_at(fact)}, one op at a time"
    advice = "Call strategy.run from inside a tf.function, and turn off run_eagerly and run_functions_eagerly."
    return _words(fact, say, cause, "runs steps eagerly", advice, "about ")


@words_for.register
def _small_collectives(fact: SmallCollectives, say: Narrator) -> Words:
    cause = f"{_workers(fact, 'runs', 'run')} {fact.per_step:,.0f} small collectives a step, most of them{_at(fact)}"
    advice = "Pass the tensors as a list to one call of all_reduce or batch_reduce_to, which packs them."
    return _words(fact, say, cause, "runs many small collectives", advice, "at least ")


def _throttling(troubles: list[GpuTrouble]) -> str:
    throttled = [gpu for gpu in troubles if gpu.throttles]
    return f"{gpus.trouble(throttled[0])}: check its cooling and power." if throttled else ""


@words_for.register
def _straggler(fact: Straggler, say: Narrator) -> Words:
    names = [str(lane) if fact.gpu_is_slow else say.name(lane) for lane, _ in fact.culprits]
    who = _who(fact, names, "is a straggler: it takes", "are stragglers: they take")
    advice = "Check whether it gets more work than the others, and what else runs on its host."
    if fact.gpu_is_slow:
        otherwise = "No throttling was seen: check whether it gets more work, or shares the GPU with another process."
        advice = (
            f"Its host queues the work in time, and the GPU takes longer over it. {_throttling(fact.gpus) or otherwise}"
        )
    elif fact.is_sampled:
        advice = _CALLBACK
    return _words(fact, say, f"{who} longer over the step{_at(fact)}, and the others wait", "arrives last", advice)


@words_for.register
def _slowdown(fact: Slowdown, say: Narrator) -> Words:
    what, advice = _SLOWDOWNS[fact.grew]
    if fact.is_sampled:
        advice = _CALLBACK
    cause = f"{_workers(fact, 'spends', 'spend')} {wording.duration(fact.by)} more of it on {what}{_at(fact)}"
    return _words(fact, say, cause, f"spends longer on {what}", _throttling(fact.gpus) or advice)
