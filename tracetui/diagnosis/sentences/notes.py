"""The words for notes."""

from tracetui.diagnosis import wording
from tracetui.diagnosis.facts import RuleFailed
from tracetui.diagnosis.frames import cited
from tracetui.diagnosis.rules.notes import IdleReplicas, LostEvents, NotTraced, Retracing, TroubledGpu
from tracetui.diagnosis.rules.standstill import Pause
from tracetui.diagnosis.sentences import gpus, occupations, speed
from tracetui.diagnosis.sentences.narrator import Narrator, Words, words_for
from tracetui.events.kinds import OccupationKind


@words_for.register
def _not_traced(fact: NotTraced, say: Narrator) -> Words:
    return Words(fact.text, "")


@words_for.register
def _rule_failed(fact: RuleFailed, say: Narrator) -> Words:
    return Words(
        f"part of tracetui's diagnosis ({fact.rule}) failed with {fact.error}, so a fault may be missed",
        "The other rules and the recording go on. Please report it, with the log of `tracetui --debug FILE`.",
    )


@words_for.register
def _lost_events(fact: LostEvents, say: Narrator) -> Words:
    summary = f"{wording.plural(fact.count, 'event')} lost, because the collector fell behind"
    return Words(summary, "Counts are too low. No verdict rests on the gap.")


@words_for.register
def _retracing(fact: Retracing, say: Narrator) -> Words:
    site, took = fact.site, wording.duration(fact.cost)
    summary = f"{site.name} was traced {fact.times:,} times{wording.at(site.frames)}, and all but the first took {took}"
    return Words(
        f"{summary}. {speed.cost_and_gain(fact, 'at least ')}" if fact.steps >= 1 else summary,
        "Make the tf.function once, pass it tensors and not Python numbers, and keep shapes fixed or give it an "
        "input_signature.",
        [say.party(worker, "retraces", cited(site)) for worker in fact.workers],
    )


@words_for.register
def _idle_replicas(fact: IdleReplicas, say: Narrator) -> Words:
    if len(fact.idle) == fact.replicas:
        summary = f"{fact.worker} has {fact.replicas} replicas, but its functions never call strategy.run"
        return Words(summary, "They run once, on one device. Call the step through strategy.run.")
    return Words(
        f"{fact.worker} runs its steps on {fact.replicas - len(fact.idle)} of its {fact.replicas} replicas",
        f"No op of the step is placed on {wording.listed(fact.idle)}. "
        "Look for a tf.device scope or a test of the replica id.",
    )


@words_for.register
def _troubled_gpu(fact: TroubledGpu, say: Narrator) -> Words:
    advice = "Check its cooling and power, and that host's kernel log."
    return Words(gpus.trouble(fact.gpu), advice, [say.party(fact.gpu.lane, "runs on that GPU")])


@words_for.register
def _pause(fact: Pause, say: Narrator) -> Words:
    first = fact.occupations[0]
    doing = occupations.doing(first) + wording.at(first.frames)
    remedy = f" {occupations.remedy(first)}" if first.kind == OccupationKind.EXITING else ""
    return Words(
        f"no step for {say.since(fact.began)}; {first.member.worker} {doing}",
        f"Nobody waits for it in TensorFlow, so this is no stall.{remedy}",
        [say.occupied(occupation.member.worker, occupation) for occupation in fact.occupations],
        evidence=occupations.evidence(fact.symptoms, say.quote),
    )
