"""The words for a collective that lacks members."""

from msgspec.structs import replace

from tracetui.diagnosis import wording
from tracetui.diagnosis.facts import CollectiveFact
from tracetui.diagnosis.frames import cited
from tracetui.diagnosis.rules.deaths import TIMED_OUT
from tracetui.diagnosis.rules.lone import Lone
from tracetui.diagnosis.rules.waiting import Absent, Different, Leaderless, Skipped, Unobserved
from tracetui.diagnosis.sentences import gpus, occupations
from tracetui.diagnosis.sentences.divergence import HIDDEN_ADVICE
from tracetui.diagnosis.sentences.narrator import ONE_THREAD, SAME_BRANCH, SAME_STEPS, Narrator, Words, words_for
from tracetui.events import types as ev
from tracetui.events.kinds import Severity


def _arrived(fact: CollectiveFact, say: Narrator, verb: str = "entered") -> str:
    first = fact.spans[0]
    return (
        f"{len(fact.spans)} of {say.site(first).size or '?'} members {verb} {say.label(first)}: {say.describe(first)}."
    )


def _who_waits(fact: CollectiveFact, say: Narrator, frames: ev.Frames = ()) -> str:
    where = say.at(fact.spans[0]) or wording.at(frames)
    if fact.severity == Severity.FAILURE:
        return f"{wording.listed(say.members(fact.spans))} gave up waiting{where}"
    return f"{wording.has(say.members(fact.spans))} waited {say.since(fact.began)}{where}"


def _longer_timeout(fact: Absent) -> str:
    """Those who came later are aborted sooner, or are not yet known to have ended."""
    timeout = max(span.end - span.begin for span in fact.spans if span.status == ev.FAILED)
    return (
        f"The collective timed out after {wording.duration(timeout)}. If that pause is meant, raise "
        "timeout_seconds in CommunicationOptions well above it."
    )


@words_for.register
def _absent(fact: Absent, say: Narrator) -> Words:
    names, worker = say.names(fact.absent), fact.absent[0].worker
    first = fact.occupations[worker]
    advice = occupations.advice(names[0], first, say.quote)
    if fact.steps_before_leaving is not None:
        after = f" after {wording.plural(fact.steps_before_leaving, 'step')}" if fact.steps_before_leaving else ""
        now = occupations.doing(first) + wording.at(first.frames)
        advice = f"{worker} left the loop early{after}, and is at a later line: it {now}. {SAME_STEPS}"
    elif fact.abort.startswith(TIMED_OUT):
        advice = f"{names[0]} {occupations.doing(first)}{wording.at(first.frames)}. {_longer_timeout(fact)}"
    lines = {say.lane(span).worker: frames for span, frames in fact.lines.items()}
    waiting = [
        replace(party, frames=party.frames or lines.get(party.worker, ())) for party in say.in_collective(fact.spans)
    ]
    evidence = [_arrived(fact, say), *occupations.evidence(fact.symptoms, say.quote), *gpus.evidence(fact.gpus)]
    if fact.unobserved:
        evidence.append(f"{wording.has(say.names(fact.unobserved), 'is', 'are')} not observed.")
    return Words(
        f"{wording.has(names)} not entered {say.label(fact.spans[0])}; {_who_waits(fact, say, waiting[0].frames)}",
        advice,
        [say.occupied(lane, fact.occupations[lane.worker]) for lane in fact.absent if lane.worker in fact.occupations],
        waiting,
        evidence,
    )


@words_for.register
def _lone(fact: Lone, say: Narrator) -> Words:
    first, names, peer = fact.spans[0], say.members(fact.spans), next(iter(fact.peers.values()))
    instead = f"{wording.has(fact.peers)} finished without it"
    if peer:
        instead = f"{peer.member.worker} has gone past that, and {occupations.doing(peer)}{wording.at(peer.frames)}"
    parted = f"They parted at the `if` at {wording.place(fact.branch)}. " if fact.branch else ""
    return Words(
        f"only {wording.has(names, 'is', 'are')} {say.site(first).purpose}{say.at(first)}, "
        f"which needs every worker; {instead}",
        parted + HIDDEN_ADVICE[say.site(first).purpose],
        say.after_branch(say.in_collective(fact.spans, "alone entered"), fact.branch),
        [say.occupied(name, seen) if seen else say.party(name, "has finished") for name, seen in fact.peers.items()],
        [_arrived(fact, say), "All have taken the same number of steps."],
    )


@words_for.register
def _unobserved(fact: Unobserved, say: Narrator) -> Words:
    advice = "Trace every task, with a shared key or --hub, or give all the hosts' recordings to `tracetui report`."
    if fact.lost_hosts:
        advice = (
            f"The hub has lost contact with {wording.listed(fact.lost_hosts)}: check that host and its network link. "
            "Its own recording says what it was doing."
        )
    unseen = wording.has(say.names(fact.missing), "is", "are")
    return Words(
        f"{_who_waits(fact, say)} in {say.label(fact.spans[0])}; {unseen} not observed",
        advice,
        [say.party(lane, "is not observed, and only suspected") for lane in fact.missing if fact.lost_hosts],
        say.in_collective(fact.spans),
        [_arrived(fact, say, "were seen to enter")],
    )


@words_for.register
def _skipped(fact: Skipped, say: Narrator) -> Words:
    names = say.members(fact.skips)
    moved_on = f" and went on to {say.label(fact.now_in)}" if fact.now_in else ""
    return Words(
        f"{wording.listed(names)} skipped {say.label(fact.spans[0])}{moved_on}; {_who_waits(fact, say)}",
        SAME_BRANCH,
        say.in_collective(fact.skips, "skipped"),
        say.in_collective(fact.spans),
        [_arrived(fact, say), f"On {names[0]}, the function that holds it returned without running it."],
    )


@words_for.register
def _different(fact: Different, say: Narrator) -> Words:
    def side(spans: list[ev.Span]) -> str:
        who = wording.has(say.members(span for span in spans if span.key == spans[0].key), "waits", "wait")
        return f"{who} in {say.label(spans[0])}{say.at(spans[0])}"

    advice = "Every member must run the same collectives in the same order."
    if say.site(fact.spans[0]).thread != say.site(fact.others[0]).thread:
        advice = ONE_THREAD
    elif fact.spans[0].group == fact.others[0].group:
        advice = f"The member that is ahead has probably skipped a collective in a branch or a shorter loop. {advice}"
    return Words(
        f"members wait in different collectives: {side(fact.others)}, but {side(fact.spans)}",
        advice,
        say.in_collective(fact.blamed),
        say.in_collective({*fact.spans, *fact.others}.difference(fact.blamed)),
        [_arrived(fact, say)],
    )


@words_for.register
def _leaderless(fact: Leaderless, say: Narrator) -> Words:
    frames = {say.lane(span): task.frames[:1] + cited(say.site(span)) for span, task in fact.tasks.items()}
    return Words(
        f"all members are in {say.label(fact.spans[0])}, but its group never forms: "
        f"{wording.has(task.name for task in fact.tasks.values())} no collective_group_leader",
        "Each worker leads its own half-empty group. Give every server and session a config with "
        'config.experimental.collective_group_leader = "/job:worker/replica:0/task:0".',
        [say.party(lane, "has no group leader", own) for lane, own in frames.items()],
        say.in_collective(span for span in fact.spans if span not in fact.tasks),
        [_arrived(fact, say), "None of them got past resolving the group."],
    )


@words_for.register
def _failed(fact: CollectiveFact, say: Narrator) -> Words:
    failed = [span for span in fact.spans if span.status == ev.FAILED]
    return Words(
        f"{say.label(failed[0])} failed on {wording.listed(say.members(failed))}",
        "The cause is unknown beyond TensorFlow's error. No collective works after it: restart the job.",
        say.in_collective(failed, "failed in"),
    )
