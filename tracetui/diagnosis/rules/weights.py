"""Weights that are no longer finite, and mirrored ones that no longer agree."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise, takewhile
from typing import NamedTuple

from tracetui.diagnosis import thresholds
from tracetui.diagnosis.drift_causes import Cause, Drift, cause_of, restored_by_some
from tracetui.diagnosis.facts import Silent
from tracetui.diagnosis.snapshot import Snapshot
from tracetui.events import types as ev
from tracetui.events.kinds import Fate, FindingKind
from tracetui.model.agreement import Mirror, Moment
from tracetui.model.layout import Lane, in_order
from tracetui.model.member import Member
from tracetui.model.tasks import natural


@dataclass(kw_only=True)
class NotFinite(Silent):
    """Weights that hold NaN, or that steps have made infinite."""

    variables: list[ev.Variable]
    nan: bool
    finite_after: int | None
    """The steps after which they last were, if ever."""
    found_after: int
    workers: list[str]
    frames: ev.Frames
    empty_batches: dict[str, ev.EmptyBatch]
    """By worker, one between those steps."""


@dataclass(kw_only=True)
class VariablesDiffer(Silent):
    """Mirrored weights whose copies are further apart than rounding explains."""

    variables: list[ev.Variable]
    compared: int
    agreed_after: int | None
    """The steps after which they last did, if ever."""
    found_after: int
    sides: list[list[Lane]]
    """The largest first. A whole worker is a lane with no device."""
    frames: ev.Frames
    cause: Cause


def not_finite(job: Snapshot) -> Iterator[NotFinite]:
    agreement = job.model.agreement
    for mirror in agreement.mirrors:
        non_finite = {member: own for member in mirror.members if (own := agreement.copies[member.id].non_finite)}
        if not non_finite:
            continue
        # An all-reduce spreads it at once, so the worker that looked soonest knows best.
        first = min((one for own in non_finite.values() for one in own.values()), key=lambda one: one.found.step)
        process, since, until = first.found.process, first.finite.step if first.finite else None, first.found.step
        own = agreement.copies[process].non_finite
        yield NotFinite(
            kind=FindingKind.NOT_FINITE,
            began=first.found.t,
            scope=frozenset(member.id for member in mirror.members),
            variables=[agreement.variable(process, number) for number, one in own.items() if one.found is first.found],
            nan=any(one.nan for one in own.values() if one.found is first.found),
            finite_after=since,
            found_after=until,
            workers=sorted((member.worker for member in non_finite), key=natural),
            frames=(first.finite or first.found).frames,
            empty_batches={
                member.worker: empty
                for member in mirror.members
                for empty in reversed(agreement.copies[member.id].empty_batches)
                if since is not None and since <= empty.step < until
            },
        )


class _Disagreement(NamedTuple):
    """Of one variable whose copies differ now."""

    number: int
    digest: ev.Digest
    agreed: Moment | None
    apart: list[Moment]
    """Every comparison since then."""


def _disagreement_of(number: int, mirror: Mirror, moments: list[Moment]) -> _Disagreement | None:
    """None if its copies agree, or are meant to part for a while."""
    known = [moment for moment in moments if number in moment.apart or moment.readers(number) == len(mirror.members)]
    apart = list(takewhile(lambda moment: number in moment.apart, reversed(known)))[::-1]
    if not apart or (apart[0].first.last and apart[0].altered):  # a chief may load other weights, to export them
        return None
    digest, earlier = apart[-1].sides[number][0].digest, known[: -len(apart)]
    reunions = sum(number in a.apart and number not in b.apart for a, b in pairwise(earlier))
    # One reunion of weights whose gradients are shared may be the chief's copy, sent out after a first step.
    if digest.averaged or reunions > digest.reduced:
        return None
    return _Disagreement(number, digest, earlier[-1] if earlier else None, apart)


def _ended_well(job: Snapshot, member: Member) -> bool:
    latest = job.model.agreement.copies[member.id].latest
    is_over = member.exit.code in (0, None) if member.exit else bool(latest and latest.last)
    return is_over and not member.error(Fate.UNCAUGHT)


def _is_sure(job: Snapshot, mirror: Mirror, disagreement: _Disagreement) -> bool:
    """Workers that are not seen to share gradients may be going to average their weights."""
    first, latest = disagreement.apart[0].first, disagreement.apart[-1].first
    if disagreement.digest.reduced and len(disagreement.apart) >= thresholds.READINGS_APART:
        return True
    if latest.step - first.step >= thresholds.LOCAL_STEPS and latest.t - first.t >= thresholds.LOCAL_TIME:
        return True
    if not all(_ended_well(job, member) for member in mirror.members):
        return False
    finals = (job.model.agreement.copies[member.id].latest for member in mirror.members)
    return (
        disagreement.digest.reduced
        or latest.last
        or not any(final and final.last and final.altered for final in finals)
    )


def _sides(job: Snapshot, moment: Moment, number: int) -> list[list[Lane]]:
    members = job.roster.members
    sides = [[Lane(members[process].worker, "") for process in side.processes] for side in moment.sides[number]]
    if number in moment.split:
        process, side_of = next(iter(moment.split[number].items()))
        member = members[process]
        lanes = [Lane(member.worker, device) for device in (member.strategy.replicas if member.strategy else ())]
        if len(lanes) == len(side_of):
            sides = [[lane for lane, own in zip(lanes, side_of) if own == side] for side in set(side_of)]
        else:  # they are those of an earlier strategy
            sides = [[Lane(member.worker, "")]]
    return sorted(map(in_order, sides), key=lambda side: (-len(side), natural(str(side[0]))))


def variables_differ(job: Snapshot) -> Iterator[VariablesDiffer]:
    for mirror in job.model.agreement.mirrors:
        moments = mirror.in_order() if mirror.ever_apart else []
        found = (_disagreement_of(number, mirror, moments) for number in sorted(mirror.ever_apart))
        disagreements = list(filter(None, found))
        faulty = [one for one in disagreements if one.digest.weight]
        # Other state may be each replica's own. A frozen layer is not, and only a restore could have changed it.
        if not faulty and (others := [one for one in disagreements if not one.digest.scalar]):
            faulty = [one for one in others if restored_by_some(job, _drift(mirror, one, others, []))]
        if faulty := [one for one in faulty if _is_sure(job, mirror, one)]:
            yield _differing(job, mirror, faulty, [one for one in disagreements if one.digest.scalar])


def _drift(mirror: Mirror, first: _Disagreement, faulty: list[_Disagreement], scalars: list[_Disagreement]) -> Drift:
    """A scalar that parted later than the weights only follows from them."""
    found = first.apart[0]
    return Drift(
        members=mirror.members,
        since=first.agreed.t if first.agreed else 0,
        until=found.t,
        has_stepped=found.first.moment[0] > (first.agreed.first.moment[0] if first.agreed else 0),
        weights=[one.number for one in faulty],
        scalars=[one.number for one in scalars if not one.digest.weight and one.apart[0].t <= found.t],
        read=set(found.sides),
        unshared=first.digest.unshared,
        reduced=first.digest.reduced,
    )


def _differing(
    job: Snapshot, mirror: Mirror, faulty: list[_Disagreement], scalars: list[_Disagreement]
) -> VariablesDiffer:
    first = min(faulty, key=lambda one: one.apart[0].t)
    found, latest = first.apart[0], first.apart[-1]
    process = min(mirror.members, key=lambda member: natural(member.worker)).id
    return VariablesDiffer(
        kind=FindingKind.VARIABLES_DIFFER,
        began=found.t,
        scope=frozenset(member.id for member in mirror.members),
        variables=[job.model.agreement.variable(process, one.number) for one in faulty],
        compared=max(sum(sides[0].digest.weight for sides in latest.sides.values()), len(faulty)),
        agreed_after=first.agreed.first.step if first.agreed else None,
        found_after=found.first.step,
        sides=_sides(job, found, first.number),
        frames=found.first.frames or (first.agreed or found).first.frames,
        cause=cause_of(job, _drift(mirror, first, faulty, scalars)),
    )
