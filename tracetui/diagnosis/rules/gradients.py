"""An all-reduce in which members put the gradients of different variables at one place."""

from collections.abc import Iterator
from dataclasses import dataclass

from tracetui.diagnosis.differences import first_mixed_gradient
from tracetui.diagnosis.frames import places
from tracetui.diagnosis.rules.divergence import Mismatch, first_divergence, pairs_across
from tracetui.diagnosis.snapshot import Snapshot
from tracetui.events import types as ev
from tracetui.events.kinds import FindingKind, Purpose
from tracetui.events.types import Span
from tracetui.model.collectives import Collective


@dataclass(kw_only=True)
class MixedGradients(Mismatch):
    """Members list their variables in different orders."""

    sides: list[list[Span]]
    """The members that share each order, the largest first."""
    example: list[tuple[Span, ev.Variable]]
    """Two members, and the variable that each has at one place."""


def _mixed(job: Snapshot, collective: Collective) -> MixedGradients | None:
    orders: dict[tuple[int, ...], list[Span]] = {}
    for span in sorted(collective.spans, key=job.lane):
        if order := job.site(span).gradients:
            orders.setdefault(order, []).append(span)
    sides = sorted(orders.values(), key=len, reverse=True)
    for a, b in pairs_across(job, sides):
        ours, theirs = job.site(a), job.site(b)
        if places(ours) == places(theirs) and (numbers := first_mixed_gradient(ours, theirs)):
            variable = job.model.agreement.variable
            return MixedGradients(
                kind=FindingKind.MIXED_GRADIENTS,
                **job.about(collective.spans, job.missing(collective.spans)),
                sides=sides,
                example=[(span, variable(job.owner(span).id, number)) for span, number in zip((a, b), numbers)],
            )
    return None


def mixed_gradients(job: Snapshot) -> Iterator[MixedGradients]:
    """Members that are out of step for an earlier reason mix their gradients too."""
    for collective in job.odd:
        if fact := _mixed(job, collective):
            earlier = (other for other in first_divergence(job) if other.certain and other.began < fact.began)
            # An optimizer creates its own variables in the order of the gradients, just before it reduces them.
            if all(job.site(span).purpose == Purpose.APPLYING_GRADIENTS for other in earlier for span in other.spans):
                yield fact
            return
