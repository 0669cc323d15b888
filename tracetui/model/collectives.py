"""Put each member's spans together into collectives, and keep those that have not ended well for all."""

from collections import defaultdict, deque
from itertools import islice

from tracetui.events import types as ev
from tracetui.events.types import CollectiveKey, Row, Span
from tracetui.model.histories import Histories
from tracetui.model.roster import Roster

_HELD_ROWS, _HELD_ROWS_A_TRACK = 20_000, 200
_MOST_ODD_COLLECTIVES = 500
_MOST_ODD_OF_TWO_SITES = 12
_MOST_SKIPS = 20


def _without_gathered_length(site: ev.Site) -> object:
    if site.axis is None or site.wire is None:
        return site.id
    other_sizes = tuple(size for axis, size in enumerate(site.wire) if axis != site.axis)
    return site.frames, site.part, site.dtype, site.axis, other_sizes


class Collective:
    """One collective, with each member's part."""

    __slots__ = ("ended", "key", "odd", "rows", "site", "size", "skipped_after")

    def __init__(self, key: CollectiveKey, site: int, size: int) -> None:
        self.key = key
        self.site = site
        self.size = size
        self.rows: dict[int, Row] = {}
        self.ended = 0
        self.odd = False
        self.skipped_after: int | None = None
        """The steps that a member had done when it skipped this one."""

    @property
    def spans(self) -> list[Span]:
        """Those who came."""
        return [Span._make(row) for row in self.rows.values() if row[ev.STATUS] != ev.SKIPPED]

    @property
    def has_arrivals(self) -> bool:
        return any(row[ev.STATUS] != ev.SKIPPED for row in self.rows.values())

    @property
    def began(self) -> int:
        return min((row[ev.BEGIN] for row in self.rows.values() if row[ev.STATUS] != ev.SKIPPED), default=0)


class Collectives:
    """Those that some member has not been seen to end, and a few that went wrong."""

    def __init__(self, roster: Roster, histories: Histories) -> None:
        self.by_key: dict[CollectiveKey, Collective] = {}
        self.odd: list[Collective] = []
        """Those whose members came from different sites; the first few for each pair of sites."""
        self.failed: deque[Collective] = deque(maxlen=64)
        self.completed_despite_skips: list[Collective] = []
        """The first few that some members skipped and others completed."""
        self.groups: dict[int, set[int]] = defaultdict(set)
        """The tracks that have been seen in each."""
        self._roster = roster
        self._histories = histories
        self._odd_pairs: dict[frozenset[object], set[tuple[int, int, int, int]]] = {}
        self._held = 0

    def join(self, row: Row) -> None:
        track, site, group, instance, repeat, _, _, _, status = row
        if status >= ev.GPU_BEHIND:  # rules learn that from GpuWork
            status -= ev.GPU_BEHIND
            row = (*row[:8], status)
        key = group, instance, repeat
        collective = self.by_key.get(key)
        if collective is None:
            collective = self.by_key[key] = Collective(key, site, self._roster.site(site).size)
        rows = collective.rows
        earlier = rows.get(track)
        rows[track] = row
        if earlier is None:
            self._held += 1
            self.groups[group].add(track)
            if site != collective.site:
                self._note_odd(collective, track, site)
        if status >= ev.OPEN:
            return
        if status == ev.FAILED and collective not in self.failed:
            self.failed.append(collective)
        if status == ev.SKIPPED:
            collective.skipped_after = self._histories.steps_of(track)
        if earlier is None or earlier[ev.STATUS] >= ev.OPEN:
            collective.ended += 1
        if collective.ended == collective.size == len(rows):
            self._forget(key)
            if collective.skipped_after is not None:
                self._note_skips(collective)

    def forget_the_oldest(self) -> bool:
        """If there are too many. Those of other hosts' members never end here, nor those that a member left out."""
        if self._held <= max(_HELD_ROWS, _HELD_ROWS_A_TRACK * len(self._roster.tracks)):
            return False
        for key in list(islice(self.by_key, len(self.by_key) // 2)):
            self._forget(key)
        return True

    def forget_tracks(self, tracks: set[int]) -> None:
        for key in [key for key, collective in self.by_key.items() if not tracks.isdisjoint(collective.rows)]:
            self._forget(key)
        for group in self.groups.values():
            group -= tracks

    def _forget(self, key: CollectiveKey) -> None:
        self._held -= len(self.by_key.pop(key).rows)

    def _note_skips(self, collective: Collective) -> None:
        statuses = {row[ev.STATUS] for row in collective.rows.values()}
        if statuses == {ev.DONE, ev.SKIPPED} and len(self.completed_despite_skips) < _MOST_SKIPS:
            self.completed_despite_skips.append(collective)

    def _note_odd(self, collective: Collective, track: int, site: int) -> None:
        other = next(iter(collective.rows))
        # Which side each was on matters for finding a swap; who came first does not.
        pair = (other, collective.site, track, site) if other < track else (track, site, other, collective.site)
        if collective.odd or len(self.odd) >= _MOST_ODD_COLLECTIVES:
            return
        # One reduction that is written in two places, or a gather of ever new lengths, would crowd out all others.
        ours, theirs = (_without_gathered_length(self._roster.site(own)) for own in (collective.site, site))
        known = self._odd_pairs.setdefault(frozenset((ours, theirs)), set())
        if pair not in known and len(known) < _MOST_ODD_OF_TWO_SITES:
            known.add(pair)
            self.odd.append(collective)
            collective.odd = True
