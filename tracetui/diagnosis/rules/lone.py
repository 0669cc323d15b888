"""A hidden collective, such as that of saving, which some members entered and their peers went past."""

from dataclasses import dataclass

from tracetui.diagnosis import branches
from tracetui.diagnosis.facts import CollectiveFact, Fact
from tracetui.diagnosis.occupation import Occupation
from tracetui.diagnosis.rules.deaths import Ended
from tracetui.diagnosis.rules.waiting import Absent
from tracetui.diagnosis.snapshot import Snapshot
from tracetui.events.kinds import FindingKind, Purpose
from tracetui.events.types import Frame, Span
from tracetui.model.member import Member

PART_OF_A_STEP = (Purpose.NONE, Purpose.APPLYING_GRADIENTS, Purpose.BATCH_NORM, Purpose.FETCHING_BATCH)


@dataclass(kw_only=True)
class Lone(CollectiveFact):
    """Those who came are at fault, and not those who are missing."""

    kind: FindingKind = FindingKind.LONE_COLLECTIVE
    peers: dict[str, Occupation | None]
    """None for one that has finished."""
    branch: Frame | None


def _is_an_extra(job: Snapshot, spans: list[Span], peer: Member, missing: int) -> bool:
    """It is hidden, they have never run it, and a peer with as many steps has not left the loop early."""
    first = spans[0]
    if job.site(first).purpose in PART_OF_A_STEP or len(job.scope(spans)) > missing:
        return False
    is_new = first.site not in job.model.histories[first.track].first_done
    return is_new and job.model.logged_steps(job.owner(first)) == job.model.logged_steps(peer)


def _has_gone_past(job: Snapshot, peer: Member, waiting: Frame, own: Frame) -> bool:
    if branches.on_other_sides(waiting, own):
        return True
    if own.line < waiting.line:
        return False
    if own.line > waiting.loop_end:
        return True
    # If its last call came after that line too, it may be finishing the turn before, and come yet.
    last_call = job.roster.site(job.model.progress_of[peer.id].site).frames
    return all(last.line < waiting.line for last, _ in branches.in_same_function(last_call, (waiting,)))


def lone_collective(fact: Fact, job: Snapshot) -> Lone | None:
    """What a member's absence or exit really is, if the others had no business in that collective."""
    if isinstance(fact, Ended) and fact.kind == FindingKind.EARLY_EXIT and fact.needed_in:
        spans = fact.needed_in
        peers = dict.fromkeys([fact.member.worker, *(lane.worker for lane in job.missing(spans))])
        if not _is_an_extra(job, spans, fact.member, len(peers)):
            return None
        return Lone(severity=fact.severity, began=fact.began, scope=fact.scope, spans=spans, peers=peers, branch=None)
    if not isinstance(fact, Absent):
        return None
    peer = next(iter(fact.occupations.values()))
    apart = branches.first_apart(job.site(fact.spans[0]).frames, peer.frames)
    missing = len({lane.worker for lane in fact.absent + fact.unobserved})
    if not (apart and _is_an_extra(job, fact.spans, peer.member, missing) and _has_gone_past(job, peer.member, *apart)):
        return None
    return Lone(
        severity=fact.severity,
        began=fact.began,
        scope=fact.scope,
        spans=fact.spans,
        abort=fact.abort,
        peers=dict(fact.occupations),
        branch=branches.branch_taken(*apart),
    )
