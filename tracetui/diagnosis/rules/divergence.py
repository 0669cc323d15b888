"""The first collective whose members meant different things."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

from tracetui.diagnosis import wording
from tracetui.diagnosis.rules import crossing
from tracetui.diagnosis.rules.waiting import SAME_STEPS
from tracetui.diagnosis.snapshot import Snapshot, cited, describe
from tracetui.events import types as ev
from tracetui.events.types import Finding, Site, Span
from tracetui.model.live import Collective

_REJECTED = re.compile(r"Shape mismatch in the collective instance (\d+)|Collective instance (\d+) expected type")
_TWO_SIZES = re.compile(r"joining a group with size ?(\d+), but that group has size (\d+) \(group_key=(-?\d+)\)")
_OUT_OF_STEP = ("early-exit", "collective-failed", "absent-member", "different-collectives")
_MOST_SIDES = 6

_HIDDEN_ADVICE = {
    "saving": "Saving reads sync-on-read variables, such as batch-norm statistics, with an all-reduce. "
    "Save on every worker, and let the others write to a temporary folder.",
    "reading": "Reading a metric or sync-on-read variable is an all-reduce. Read it on every worker, and "
    "only print on the chief.",
    "creating": "Creating a variable in the strategy's scope broadcasts it. Create the same variables in "
    "the same order on every worker, or create this one outside the scope.",
    "evaluating": "Evaluating runs collectives. Call it on every worker.",
    "predicting": "Predicting gathers from all workers. Call it on every worker.",
    "synchronised": "Synchronised batch norm all-reduces in every training-mode call. Make that call on every worker.",
    "fetching": "Each fetch from a distributed dataset is an all-reduce. "
    "Fetch the same number of batches on every worker.",
}
_ADVICE = {
    "shape": "Give it the same shape on every worker. If these are different tensors, the workers run their "
    "collectives in a different order: sort the keys of any dict or set that you loop over.",
    "gathered shape": "Only the gather's axis may differ in size. "
    "Pad the other dimensions to a length that all workers share.",
    "dtype": "Cast the value to one dtype on every worker. NumPy and Python numbers often bring in float64.",
    "reduce op": "Use the same reduce op on every worker; as it is, they get different results.",
    "group size": "Give every member the same group size, and each group its own group key.",
}
_SAME_ORDER = "Collectives pair up by order alone, so every worker must run the same ones in the same order."


class Divergence(NamedTuple):
    collective: Collective
    difference: str


def _sides(job: Snapshot, collective: Collective) -> list[list[Span]]:
    """The members, grouped by the site that they came from, the largest group first."""
    by_site = defaultdict(list)
    for span in sorted(collective.spans, key=job.lane):
        by_site[span.site].append(span)
    return sorted(by_site.values(), key=len, reverse=True)


def _clash(ours: ev.Shape, theirs: ev.Shape, free_axis: int | None = None) -> bool:
    if ours is None or theirs is None:
        return False
    sizes = [(a, b) for axis, (a, b) in enumerate(zip(ours, theirs)) if axis != free_axis]
    return len(ours) != len(theirs) or any(a != b and None not in (a, b) for a, b in sizes)


def difference(ours: Site, theirs: Site) -> str:
    """How two members' collectives disagree, if that shows without the source."""

    def differ(a: object, b: object) -> bool:
        return bool(a and b and a != b)

    if "collective" not in (ours.kind, theirs.kind) and ours.kind != theirs.kind:
        return "kind"
    if differ(ours.size, theirs.size):
        return "group size"
    if differ(ours.dtype, theirs.dtype):
        return "dtype"
    if ours.part and theirs.part:
        known_axis = ours.axis is not None and theirs.axis is not None
        if ours.part != theirs.part or (known_axis and ours.axis != theirs.axis):
            return "axis"
        if known_axis and _clash(ours.wire, theirs.wire, ours.axis):
            return "gathered shape"
    elif _clash(ours.wire, theirs.wire) or (
        ours.tensors == theirs.tensors and any(map(_clash, ours.shapes, theirs.shapes))
    ):
        return "shape"
    if differ(ours.op, theirs.op):
        return "reduce op"
    # Keras numbers layers by how many it has made, and workers may put their index in a name.
    names = [re.sub(r"_?\d+", "", site.variable) for site in (ours, theirs)]
    return "variable" if differ(*names) else ""


def _divergences(job: Snapshot, incident: Finding | None) -> Iterator[Divergence]:
    collectives = sorted(job.model.odd_collectives, key=lambda collective: collective.began)
    sides = {collective: [side[0] for side in _sides(job, collective)[:_MOST_SIDES]] for collective in collectives}
    pairs = [(collective, a, b) for collective in collectives for a, b in combinations(sides[collective], 2)]
    # Pairing by turn is only a count, which lost events would throw off.
    pairs = [p for p in pairs if not (p[0].key[2] and any(job.roster.owner(s.track).gap_at for s in p[1:]))]
    differences = [difference(job.site(a), job.site(b)) for _, a, b in pairs]
    crossings = crossing.Crossings(job, [(a, b) for _, a, b in pairs])
    out_of_step = any(differences) or (
        incident is not None and incident.kind in _OUT_OF_STEP and incident.severity != "stall"
    )
    for (collective, a, b), found in zip(pairs, differences):
        if found or crossings.crossed(a, b, out_of_step):
            yield Divergence(collective, found)
    rejected = {
        int(match[1] or match[2])
        for member in job.roster.members.values()
        if "aborted" in member.milestones and (match := _REJECTED.search(member.milestones["aborted"].detail))
    }
    yield from (
        Divergence(m, "run-time shape") for m in job.model.failed_collectives if m.key[1] in rejected and m.spans
    )


def _is_new(job: Snapshot, span: Span) -> bool:
    return job.model.histories[span.track].first_done.get(span.site, job.now) > span.begin


def _blamed(job: Snapshot, sides: list[list[Span]]) -> list[list[Span]]:
    """Who left the majority, or else its own pattern. All of them where the evidence cannot choose."""
    workers = [len({job.lane(span).worker for span in side}) for side in sides]
    if len(sides) > 1 and (workers[0], len(sides[0])) > (workers[1], len(sides[1])):
        return sides[1:]
    new = [side for side in sides if _is_new(job, side[0])]
    return new or sides


def first_divergence(job: Snapshot, incident: Finding | None) -> Finding | None:
    found = next(_divergences(job, incident), None)
    if found is None:
        return _two_group_sizes(job)
    collective, differs = found
    sides = _sides(job, collective)
    blamed = _blamed(job, sides)
    innocent = [side for side in sides if side not in blamed]
    ordered = blamed + innocent
    sites = [job.site(side[0]) for side in ordered]
    same_line = len({crossing.places(site) for site in sites}) == 1

    def told(side: list[Span]) -> str:
        site = job.site(side[0])
        return (
            f"{wording.listed(job.names(map(job.lane, side)))} ran "
            f"{describe(site)}{f' among {site.size}' * (differs == 'group size')}{wording.at(_telling(site, sites))}"
        )

    opening = f"members disagree in {differs}" if differs and same_line else "collectives crossed"
    completed = all(span.status == ev.DONE for span in collective.spans)
    aborts = [m.milestones["aborted"].detail for m in job.roster.members.values() if "aborted" in m.milestones]
    evidence = [
        f"They met as instance {collective.key[1]}"
        + (", which completed with no error, so its result is wrong." if completed else ".")
    ]
    if innocent:
        why = "the majority" if len(innocent[0]) > len(blamed[0]) else "the pattern that it had kept so far"
        evidence.append(f"{wording.listed(job.names(job.lane(s) for side in blamed for s in side))} left {why}.")
    else:
        evidence.append("The evidence cannot choose between them.")
    evidence += [f"TensorFlow: {detail[:400]}" for detail in aborts if _REJECTED.search(detail)][:1]
    return job.finding(
        "crossed-collectives" if not (differs and same_line) else "mismatched-arguments",
        "mismatch",
        f"{opening}: {', while '.join(map(told, ordered[:3]))}",
        _advice(differs, sites, len(blamed), same_line),
        collective.began,
        evidence=evidence,
        culprits=job.in_collective((span for side in blamed for span in side), "ran"),
        waiting=job.in_collective((span for side in innocent for span in side), "ran"),
        collective=collective.key,
    )


def _telling(site: Site, all_sites: list[Site]) -> ev.Frames:
    """Its frames, starting with the first that the other sides do not share."""
    shared = set.intersection(*(set(crossing.places(other)) for other in all_sites))
    own = tuple(frame for frame, place in zip(site.frames, crossing.places(site)) if place not in shared)
    return own or cited(site)


def _advice(differs: str, sites: list[Site], blamed: int, same_line: bool) -> str:
    if len({site.purpose for site in sites}) > 1 or differs == "variable":
        for site in sites[:blamed]:
            if hidden := _HIDDEN_ADVICE.get(site.purpose.partition(" ")[0]):
                return hidden
    if sites[0].purpose == "creating a variable":
        return _HIDDEN_ADVICE["creating"]
    if same_line:
        differs = (
            "gathered shape" if differs == "run-time shape" and sites[0].part else differs.removeprefix("run-time ")
        )
        return _ADVICE.get(differs, _SAME_ORDER)
    if any(crossing.past_loop(a, b) for a in sites for b in sites):
        return f"One worker left the loop while another had steps to run. {SAME_STEPS}"
    return f"{_SAME_ORDER} Look for one that only some workers reach."


def _two_group_sizes(job: Snapshot) -> Finding | None:
    for member in job.roster.members.values():
        abort = member.milestones.get("aborted")
        if not abort or not (match := _TWO_SIZES.search(abort.detail)):
            continue
        size, established, key = map(int, match.groups())
        spans = [span for collective in job.model.failed_collectives for span in collective.spans]
        spans = [span for span in spans if span.group & 0xFFFFFFFF == key & 0xFFFFFFFF and job.site(span).size == size]
        if spans:
            return job.finding(
                "mismatched-arguments",
                "failure",
                f"{wording.listed(job.names(map(job.lane, spans)))} used group key {key} for {size} members"
                f"{wording.at(cited(job.site(spans[0])))}, but that key already names a group of {established}",
                _ADVICE["group size"],
                spans[0].begin,
                evidence=[f"TensorFlow: {abort.detail[:400]}"],
                culprits=job.in_collective(spans, "ran"),
                collective=spans[0][ev.GROUP : ev.REPEAT + 1],
            )
    return None
