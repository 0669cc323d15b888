"""Tell crossed collectives from one reduction that is written in two places.

Both look alike to TensorFlow: equal shapes, from different lines. A collective's meaning is taken from
the calls that lead to it, not from their line numbers.
"""

from __future__ import annotations

from collections import defaultdict

from tracetui.diagnosis import wording
from tracetui.diagnosis.occupation import left_the_loop
from tracetui.diagnosis.snapshot import Snapshot
from tracetui.events.types import Frame, Site, Span

Meaning = tuple[str, ...]


def places(site: Site) -> tuple[tuple[str, int], ...]:
    """Hosts may keep the same script in different folders."""
    return tuple((wording.base_name(frame.file), frame.line) for frame in site.frames)


def meaning(site: Site) -> Meaning:
    calls = (frame.call or wording.place(frame) for frame in site.frames)
    return site.purpose, site.variable, *calls


def past_loop(ours: Site, theirs: Site) -> bool:
    return left_the_loop(ours.frames, theirs.frames)


def _fork(ours: Site, theirs: Site) -> tuple[Frame, Frame] | None:
    """The outermost frames in which two call stacks differ."""
    pairs = zip(reversed(ours.frames), reversed(theirs.frames))
    return next(((a, b) for a, b in pairs if wording.place(a) != wording.place(b)), None)


def _own_arm(ours: Site, theirs: Site) -> tuple[int, bool] | None:
    """The side of an `if` that ours is on, where theirs is on the other."""
    fork = _fork(ours, theirs)
    if fork is None or fork[0].function != fork[1].function:
        return None
    return next(((line, side) for line, side in fork[0].arms if (line, not side) in fork[1].arms), None)


class Crossings:
    def __init__(self, job: Snapshot, pairs: list[tuple[Span, Span]]) -> None:
        self._job = job
        self._odd_sites: dict[int, set[int]] = defaultdict(set)
        for span in (span for pair in pairs for span in pair):
            self._odd_sites[span.track].add(span.site)

    def crossed(self, a: Span, b: Span, out_of_step: bool) -> bool:
        """`out_of_step`: something later showed that the members' sequences had slipped."""
        ours, theirs = self._job.site(a), self._job.site(b)
        if meaning(ours) == meaning(theirs) or not (ours.frames and theirs.frames):
            return False
        if self._also_runs(a, theirs, self._odd_sites[a.track]) and self._also_runs(b, ours, self._odd_sites[b.track]):
            return True  # a swap
        histories = self._job.model.histories
        if not any(self._also_runs(x, y, set(histories[x.track].first_done)) for x, y in ((a, theirs), (b, ours))):
            return False
        # One of them has a collective of the other's meaning, and is elsewhere now. That is a fault,
        # unless the same function is being fed from another loop, as when a worker pads its last steps.
        fork = _fork(ours, theirs)
        elsewhere = fork is not None and fork[0].function == fork[1].function and not _own_arm(ours, theirs)
        return out_of_step or ours.purpose != theirs.purpose or (elsewhere and meaning(ours)[2] != meaning(theirs)[2])

    def _also_runs(self, span: Span, other: Site, candidates: set[int]) -> bool:
        """Whether this member has a collective of the other's meaning that is no alternative to its own."""
        own, wanted = self._job.site(span), meaning(other)
        arm = _own_arm(own, other)
        for site in map(self._job.roster.site, candidates):
            if (
                site.size
                and meaning(site) == wanted
                and (arm is None or any(arm in frame.arms for frame in site.frames))
            ):
                return True
        return False
