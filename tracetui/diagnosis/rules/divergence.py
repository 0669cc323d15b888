"""The first collective whose members meant different things."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

from tracetui.diagnosis import thresholds
from tracetui.diagnosis.branches import left_the_loop
from tracetui.diagnosis.differences import Difference, differences_of
from tracetui.diagnosis.facts import CollectiveFact
from tracetui.diagnosis.frames import places
from tracetui.diagnosis.rules.crossing import Crossed, Crossings
from tracetui.diagnosis.snapshot import Snapshot, skips_of
from tracetui.events.kinds import FindingKind, Implementation, Purpose, Severity
from tracetui.events.types import Span
from tracetui.model.collectives import Collective

_REJECTED = re.compile(r"Shape mismatch in the collective instance (\d+)|Collective instance (\d+) expected type")
INTERLUDES = (Purpose.SAVING_CHECKPOINT, Purpose.SAVING_MODEL, Purpose.EVALUATING, Purpose.PREDICTING)
_TWO_SIZES = re.compile(r"joining a group with size ?(\d+), but that group has size (\d+) \(group_key=(-?\d+)\)")


@dataclass(kw_only=True)
class Mismatch(CollectiveFact):
    """Members disagreed, which may explain what goes wrong afterwards."""

    severity: Severity = Severity.MISMATCH
    certain: bool = True
    """If not, it counts only once something else shows that the members' sequences have slipped."""


@dataclass(kw_only=True)
class Divergence(Mismatch):
    """One collective that its members reached from different sites, or with different arguments."""

    blamed: list[list[Span]]
    """Each list holds the members that came from one site."""
    innocent: list[list[Span]]
    difference: Difference | None
    past_loop: bool


@dataclass(kw_only=True)
class TwoGroupSizes(Mismatch):
    """One group key that was used with two sizes."""

    group_key: int
    established: int


@dataclass(kw_only=True)
class PairedWrongly(Mismatch):
    """Members skipped a collective, and NCCL completed it for the others with whatever those launched next."""

    skips: list[Span]
    steps_before: int


def _sides(job: Snapshot, collective: Collective) -> list[list[Span]]:
    """The members, grouped by the site that they came from, the largest group first."""
    by_site = defaultdict(list)
    for span in sorted(collective.spans, key=job.lane):
        by_site[span.site].append(span)
    return sorted(by_site.values(), key=len, reverse=True)


def _aborts(job: Snapshot, pattern: re.Pattern[str]) -> list[re.Match[str]]:
    return [match for abort in job.aborts if (match := pattern.search(abort.detail))]


def pairs_across(job: Snapshot, sides: list[list[Span]]) -> Iterator[tuple[Span, Span]]:
    """A member each of every two sides. Pairing by repeat is only a count, which lost events would throw off."""
    for a, b in combinations([side[0] for side in sides[: thresholds.MOST_SIDES]], 2):
        if not (a.repeat and (job.owner(a).gap_at or job.owner(b).gap_at)):
            yield a, b


def first_divergence(job: Snapshot) -> Iterator[Divergence]:
    """The first that is certain, and before it, the first that is possible. No pairing is trusted after one."""
    pairs = [(collective, a, b) for collective in job.odd for a, b in pairs_across(job, _sides(job, collective))]
    differences = differences_of([(a, b) for _, a, b in pairs], job.site)
    crossings, suspected = Crossings(job, [(a, b) for _, a, b in pairs]), False
    for (collective, a, b), difference in zip(pairs, differences):
        crossed = Crossed.SURELY if difference else crossings.crossed(a, b)
        if crossed == Crossed.SURELY or (crossed == Crossed.POSSIBLY and any(differences)):
            yield _divergence(job, collective, difference)
            return
        if crossed == Crossed.POSSIBLY and not suspected:
            suspected = True
            yield _divergence(job, collective, None, certain=False)
    rejected = {int(match[1] or match[2]) for match in _aborts(job, _REJECTED)}
    for collective in job.failed:
        if collective.key[1] in rejected and collective.spans:
            yield _divergence(job, collective, Difference.RUN_TIME_SHAPE)
            return


def _blamed(job: Snapshot, sides: list[list[Span]]) -> list[list[Span]]:
    """Who left the majority, or else training, or its own pattern. All of them where the evidence cannot choose."""
    workers = [len({job.lane(span).worker for span in side}) for side in sides]
    if len(sides) > 1 and (workers[0], len(sides[0])) > (workers[1], len(sides[1])):
        return sides[1:]

    def is_new(span: Span) -> bool:
        return job.model.histories[span.track].first_done.get(span.site, job.now) > span.begin

    for suspects in (
        [side for side in sides if job.site(side[0]).purpose in INTERLUDES],
        [side for side in sides if is_new(side[0])],
    ):
        if 0 < len(suspects) < len(sides):
            return suspects
    return sides


def _divergence(
    job: Snapshot, collective: Collective, difference: Difference | None, certain: bool = True
) -> Divergence:
    sides = _sides(job, collective)
    blamed, sites = _blamed(job, sides), [job.site(side[0]) for side in sides]
    arguments_differ = difference and len({(places(site), site.purpose) for site in sites}) == 1
    return Divergence(
        kind=FindingKind.MISMATCHED_ARGUMENTS if arguments_differ else FindingKind.CROSSED_COLLECTIVES,
        **job.about(collective.spans, job.missing(collective.spans)),
        abort=next((match.string for match in _aborts(job, _REJECTED)), ""),
        certain=certain,
        blamed=blamed,
        innocent=[side for side in sides if side not in blamed],
        difference=difference,
        past_loop=any(left_the_loop(a.frames, b.frames) for a in sites for b in sites),
    )


def two_group_sizes(job: Snapshot) -> Iterator[TwoGroupSizes]:
    for match in _aborts(job, _TWO_SIZES):
        size, established, key = map(int, match.groups())
        spans = [span for collective in job.failed for span in collective.spans if job.site(span).size == size]
        if spans := [span for span in spans if span.group & 0xFFFFFFFF == key & 0xFFFFFFFF]:
            yield TwoGroupSizes(
                kind=FindingKind.MISMATCHED_ARGUMENTS,
                severity=Severity.FAILURE,
                **job.about(spans),
                abort=match.string,
                group_key=key,
                established=established,
            )


def _really_skipped(job: Snapshot, skip: Span) -> bool:
    """Lost lines look like a skip, and so does an asynchronous call that returns before its collective begins."""
    later = job.model.collectives.get(skip.key)
    return not job.owner(skip).gap_at and not (later and skip.track in later.rows)


def skip_that_nccl_missed(job: Snapshot) -> Iterator[PairedWrongly]:
    """NCCL pairs by the order of launches alone. No pairing is trusted after the first."""
    for collective in sorted(job.own(job.model.completed_despite_skips), key=lambda collective: collective.began):
        spans, skips = collective.spans, skips_of(collective)
        in_nccl = all(job.site(span).implementation == Implementation.NCCL for span in spans)
        if in_nccl and all(_really_skipped(job, skip) for skip in skips):
            yield PairedWrongly(
                kind=FindingKind.SKIPPED_COLLECTIVE,
                **job.about(spans, map(job.lane, skips)),
                skips=skips,
                steps_before=collective.skipped_after or 0,
            )
            return
