"""The state of a running job: what is in flight, what has just happened, and what is usual."""

from __future__ import annotations

import statistics
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from operator import itemgetter

from tracetui.events import types as ev
from tracetui.events.types import CollectiveKey, Row, Span
from tracetui.model.roster import Member, Roster

FORGET_SLOW_AFTER = 6 * 3600 * ev.SECOND
_HELD_ROWS = 20_000
_MOST_ODD_COLLECTIVES = 500
_STRAGGLER_WINDOW = 10 * ev.SECOND
_arrival = itemgetter(ev.BEGIN)


class Collective:
    """One collective, with each member's part."""

    __slots__ = ("ended", "key", "odd", "rows", "site", "size")

    def __init__(self, key: CollectiveKey, site: int, size: int) -> None:
        self.key = key
        self.site = site
        self.size = size
        self.rows: dict[int, Row] = {}
        self.ended = 0
        self.odd = False

    @property
    def spans(self) -> list[Span]:
        """Those who came."""
        return [Span(*row) for row in self.rows.values() if row[ev.STATUS] != ev.SKIPPED]

    @property
    def began(self) -> int:
        return min((span.begin for span in self.spans), default=0)


@dataclass(slots=True)
class History:
    """What one track has done."""

    first_done: dict[int, int] = field(default_factory=dict)
    """By site."""
    collectives: int = 0
    last_collective: int = 0
    steps: int = 0
    last_step: int = 0
    periods: deque[int] = field(default_factory=lambda: deque(maxlen=9))


@dataclass
class Lateness:
    """Who arrived last, over a stretch of time."""

    began: int = 0
    ended: int = 0
    collectives: int = 0
    last: Counter[int] = field(default_factory=Counter)
    cost: Counter[int] = field(default_factory=Counter)


class Model:
    def __init__(self) -> None:
        self.roster = Roster()
        self.histories: dict[int, History] = defaultdict(History)
        self.collectives: dict[CollectiveKey, Collective] = {}
        self.odd_collectives: list[Collective] = []
        """Those whose members came from different sites; the first for each pair of sites."""
        self.failed_collectives: deque[Collective] = deque(maxlen=64)
        self.groups: dict[int, set[int]] = defaultdict(set)
        self.stacks: dict[int, deque[ev.Stacks]] = defaultdict(lambda: deque(maxlen=2))
        self.gpus: dict[tuple[str, str], deque[ev.GpuSample]] = defaultdict(lambda: deque(maxlen=5))
        self.calls: Counter[int] = Counter()
        """Finished activities, by site."""
        self.call_time: Counter[int] = Counter()
        self.progress = 0
        self.progress_site = 0
        self.collective_progress = 0
        self.step_progress = 0
        self.repeats = False
        """Some collective or step has happened twice, so there is something to learn from."""
        self.lateness = Lateness()
        """The last full window."""
        self._lateness = Lateness()
        self._longest: dict[int, tuple[int, int]] = {}
        self._open: dict[int, Sequence[Row]] = {}
        self._joined_open: set[int] = set()
        self._odd_pairs: set[tuple[int, int, int, int]] = set()
        self._held = 0
        self._stopped_at = 0

    def apply(self, event: ev.Event) -> None:
        if isinstance(event, ev.Stacks):
            self.stacks[event.process].append(event)
        elif isinstance(event, ev.GpuSample):
            self.gpus[event.host, event.address].append(event)
        else:
            self.roster.apply(event)
            if isinstance(event, ev.Task):
                self._forget_the_dead()
            elif isinstance(event, ev.Vitals) and event.stopped:
                self._stopped_at = event.t

    def fold(self, spans: Iterable[Row]) -> None:
        histories, longest = self.histories, self._longest
        for row in spans:
            track, site, group, _, flags, begin, _, end, status = row
            if group:
                self._join(row)
            if status != ev.DONE:
                continue
            history = histories[track]
            if site not in history.first_done:
                history.first_done[site] = end  # a first time includes tracing and warm-up, so it teaches nothing
            elif end - begin > ev.SECOND and end - begin > longest.get(site, (0, 0))[0] // 2:
                self._learn(site, end - begin, end)
            elif group:
                self.repeats = True
            if group:
                history.collectives += 1
                history.last_collective = end
                if end > self.collective_progress:
                    self.collective_progress = end
            else:
                self.calls[site] += 1
                self.call_time[site] += end - begin
                if flags & ev.STEP:
                    if history.steps:
                        history.periods.append(end - history.last_step)
                        self.repeats = True
                    history.steps += 1
                    history.last_step = end
                    if end > self.step_progress:
                        self.step_progress = end
            if end > self.progress:
                if begin - self.progress > ev.SECOND and self.repeats:
                    self._learn(-self.progress_site, begin - self.progress, end)
                self.progress, self.progress_site = end, site

    def set_open(self, source: int, spans: Sequence[Row]) -> None:
        """Replace what is in flight on one host."""
        self._open[source] = spans
        self._joined_open.discard(source)

    def settle(self) -> None:
        """Put the spans in flight into their collectives. Most end before anyone asks, so this is left until then."""
        for source in self._open.keys() - self._joined_open:
            for row in self._open[source]:
                if row[ev.GROUP]:
                    self._join(row)
        self._joined_open = set(self._open)
        if self._held > max(_HELD_ROWS, 200 * len(self.histories)):
            for key in list(islice(self.collectives, len(self.collectives) // 2)):
                self._held -= len(self.collectives.pop(key).rows)
            self._joined_open.clear()
            self.settle()

    def open_rows(self) -> list[Row]:
        return [row for rows in self._open.values() for row in rows]

    def activities(self) -> Iterator[Span]:
        return (Span(*row) for rows in self._open.values() for row in rows if not row[ev.GROUP])

    def pending(self) -> list[Collective]:
        """The collectives that someone is in, oldest first."""
        rows = sorted((row for row in self.open_rows() if row[ev.GROUP]), key=_arrival)
        keys = dict.fromkeys(row[ev.GROUP : ev.REPEAT + 1] for row in rows)
        return [self.collectives[key] for key in keys if key in self.collectives]

    def longest(self, site: int, now: int) -> int:
        """The longest that this site took, if over a second. For `-site`, the longest pause after it."""
        took, when = self._longest.get(site, (0, 0))
        return took if now - when < FORGET_SLOW_AFTER else 0

    def last_work(self, member: Member) -> int:
        """When it last finished a step or a collective."""
        histories = (self.histories[track.id] for track in member.tracks)
        return max((max(history.last_step, history.last_collective) for history in histories), default=0)

    def step_period(self, track: int) -> float:
        periods = self.histories[track].periods
        return statistics.median_high(periods) if periods else 0

    def _learn(self, site: int, took: int, when: int) -> None:
        self.repeats = True
        if when - took > self._stopped_at:  # time spent suspended says nothing about the job
            self._longest[site] = max(took, self.longest(site, when)), when

    def _join(self, row: Row) -> None:
        track, site, status = row[ev.TRACK], row[ev.SITE], row[ev.STATUS]
        key = row[2:5]
        collective = self.collectives.get(key)
        if collective is None:
            collective = self.collectives[key] = Collective(key, site, self.roster.site(site).size)
        rows = collective.rows
        earlier = rows.get(track)
        rows[track] = row
        if earlier is None:
            self._held += 1
            self.groups[key[0]].add(track)
            if site != collective.site:
                self._note_odd(collective, track, site)
        if status >= ev.OPEN:
            return
        if status == ev.FAILED and collective not in self.failed_collectives:
            self.failed_collectives.append(collective)
        if earlier is None or earlier[ev.STATUS] >= ev.OPEN:
            collective.ended += 1
        if collective.ended == collective.size == len(rows):
            del self.collectives[key]
            self._held -= len(rows)
            if status == ev.DONE and len(rows) > 1:
                self._note_lateness(sorted(rows.values(), key=_arrival))

    def _note_odd(self, collective: Collective, track: int, site: int) -> None:
        other = next(iter(collective.rows))
        # Which side each was on matters for finding a swap; who came first does not.
        pair = (other, collective.site, track, site) if other < track else (track, site, other, collective.site)
        if not collective.odd and pair not in self._odd_pairs and len(self.odd_collectives) < _MOST_ODD_COLLECTIVES:
            self._odd_pairs.add(pair)
            self.odd_collectives.append(collective)
            collective.odd = True

    def _note_lateness(self, arrivals: list[Row]) -> None:
        window, track, arrived = self._lateness, arrivals[-1][ev.TRACK], arrivals[-1][ev.BEGIN]
        window.began = window.began or arrived
        window.collectives += 1
        window.last[track] += 1
        # Collectives that overlap are held up by one and the same delay.
        window.cost[track] += max(arrived - max(arrivals[(len(arrivals) - 1) // 2][ev.BEGIN], window.ended), 0)
        window.ended = max(window.ended, arrived)
        if window.ended - window.began >= _STRAGGLER_WINDOW and window.collectives >= 20:
            self.lateness, self._lateness = window, Lateness()

    def _forget_the_dead(self) -> None:
        """A restarted worker counts its instance keys from the start again."""
        dead = {track.id for member in self.roster.members.values() if member.exit for track in member.tracks}
        if dead:
            for key in [key for key, collective in self.collectives.items() if not dead.isdisjoint(collective.rows)]:
                self._held -= len(self.collectives.pop(key).rows)
            for tracks in self.groups.values():
                tracks -= dead
            self._joined_open.clear()
