"""Skip the log of a busy job's calls that went as usual. The log of any other call is read in full.

The job logs the same either way, so a call that hangs, fails or differs has all its evidence.
"""

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tracetui.collector.spool.parser import SpoolParser
from tracetui.collector.spool.site_ids import ActivitySite
from tracetui.collector.spool.span_builder import Thinned
from tracetui.events import types as ev
from tracetui.events.kinds import SiteKind
from tracetui.model import thinned, timeline
from tracetui.model.roster import Roster
from tracetui_probes import protocol
from tracetui_probes.protocol import MARK

BUSY_SPANS_PER_SECOND = 1000
"""Of collectives. Reading that many takes about 1% of a core."""
FIRST_SPANS = 5000
"""These are always kept."""
SAMPLE_SPANS = 32
SHORTEST_PERIOD, LONGEST_PERIOD, PERIOD_PER_SPAN = 400_000, 8_000_000, 20_000
"""From one sample to the next. A call with many spans is sampled more rarely."""
LONGEST_CALL = 250_000
"""The log of a call is held back until it ends, or is this old."""
UNUSUAL = 2
"""A call that takes this many times as long as the sampled ones is kept."""

_MOST_HELD = 4 << 20
_ENTER = re.compile(rb"%b (\d{1,17}) (\d{1,17}) (\d{1,9})" % protocol.ENTER)
_LEAVE = re.compile(rb"%b (\d{1,17}) (\d{1,17}) 0\n" % protocol.LEAVE)
_ASIDES = (protocol.STREAMS, protocol.JSON)
_NEWLINE = ord("\n")
_FETCH = b" iterator_ops.cc:"
Contents = Counter[tuple[int, int]]
"""A call's spans of collectives, counted by track and site."""


class _Call(NamedTuple):
    """A call that succeeded, and where its lines are."""

    thread: int
    begin: int
    end: int
    start: int
    stop: int
    asides: list[int]
    """Where each line starts that is not about its collectives."""
    lines: int
    """How many others it has."""


@dataclass
class _Usual:
    """What the calls of one function at one site are like."""

    fetches: bool
    contents: Contents | None = None
    """Fixed by the first sample."""
    lines: int = -1
    longest: int = 0
    thinned: Thinned | None = None
    """None if the latest sample was unfit."""
    due: int = 0
    """When the next sample begins."""
    sampled: list[ev.Row] = field(default_factory=list)
    sampled_times: list[int] = field(default_factory=list)


class Thinner:
    """Hands one process's spool to its parser."""

    def __init__(self, parser: SpoolParser, roster: Roster) -> None:
        self._parser = parser
        self._spans = parser.spans
        self._roster = roster
        self._usual: dict[bytes, _Usual | None] = {}
        self._held = b""
        self._is_busy = False
        self._counted = 0, 0
        """A time, and the spans up to then."""

    def feed(self, data: bytes, now: int, more_waits: bool = False, is_last: bool = False) -> None:
        """Takes whole lines. Unless `is_last`, it may hold back those of a call whose end is yet to come."""
        if self._held:
            data, self._held = self._held + data, b""
        self._judge_rate(now)
        fed = position = 0
        while self._is_busy and (position := data.find(MARK, position) + 1):
            entry = _ENTER.match(data, position - 1)
            if not (entry and (usual := self._usual_at(entry[3]))):
                continue
            call = _call_at(data, entry, usual.fetches)
            if call:
                if fed < call.start:
                    self._parser.feed(data[fed : call.start], now)
                self._take(data, call, int(entry[3]), usual, now)
                fed = position = call.stop
            elif not is_last and data.find(protocol.LEAVE, position) < 0:
                may_end_soon = len(data) - position < _MOST_HELD if more_waits else now - int(entry[1]) < LONGEST_CALL
                if may_end_soon:
                    data, self._held = data[: entry.start()], data[entry.start() :]
        if fed < len(data):
            self._parser.feed(data[fed:], now)

    def _judge_rate(self, now: int) -> None:
        (then, before), spans = self._counted, self._spans.collective_spans
        if not 0 <= now - then < ev.SECOND // 2:
            is_fast = (spans - before) * ev.SECOND > BUSY_SPANS_PER_SECOND * (now - then)
            self._is_busy = is_fast and spans > FIRST_SPANS and not self._parser.ids.in_cluster
            self._counted = now, spans

    def _usual_at(self, number: bytes) -> _Usual | None:
        """None for an activity that is never thinned."""
        if number not in self._usual and (activity := self._parser.ids.activity_sites.get(int(number))):
            is_step = activity.parts and activity.flags & ev.STEP and int(number) < thinned.MOST_VARIANTS
            self._usual[number] = _Usual(bool(activity.plan and activity.plan.input_site)) if is_step else None
        return self._usual.get(number)

    def _take(self, data: bytes, call: _Call, number: int, usual: _Usual, now: int) -> None:
        is_due, took = call.begin >= usual.due, call.end - call.begin
        if is_due and took <= usual.longest:
            self._sample(data, call, number, usual, now)
        elif not is_due and usual.thinned and call.lines == usual.lines and took <= usual.longest:
            self._spans.enter(call.begin, call.thread, number, [], usual.thinned)
            for start in call.asides:
                self._parser.feed(data[start : data.index(b"\n", start) + 1], now)
            self._spans.leave(call.end, call.thread, failed=False)
        else:
            self._parser.feed(data[call.start : call.stop], now)
            if is_due:  # if the next is as slow, that is what is usual now
                usual.longest = min(UNUSUAL * took, LONGEST_CALL)

    def _sample(self, data: bytes, call: _Call, number: int, usual: _Usual, now: int) -> None:
        spans = self._spans
        first_row, steps = len(spans.rows), spans.calls.training_steps
        self._parser.feed(data[call.start : call.stop], now)
        rows, activity = spans.rows[first_row:], self._parser.ids.activity_sites[number]
        parts = [row for row in rows if row[ev.GROUP]]
        contents = Counter((row[ev.TRACK], row[ev.SITE]) for row in parts) if self._is_whole(parts, activity) else None
        if contents and usual.contents is None:
            usual.contents = contents
            self._declare(parts, activity, number)
        if not contents or contents != usual.contents:
            usual.thinned, usual.due, usual.sampled, usual.sampled_times = None, call.end + SHORTEST_PERIOD, [], []
            return
        spans.rows[first_row:] = [_as_sampled(row) if row[ev.SITE] == activity.site else row for row in rows]
        usual.sampled += rows
        usual.sampled_times.append(call.end - call.begin)
        if len(usual.sampled_times) * len(parts) >= SAMPLE_SPANS:
            flags = tuple(thinned.flags_with(number, shares) for shares in self._shares(usual, activity.tracks))
            usual.thinned = Thinned(flags, spans.calls.training_steps - steps, len(parts))
            usual.lines, usual.longest = call.lines, min(UNUSUAL * max(usual.sampled_times), LONGEST_CALL)
            period = min(max(PERIOD_PER_SPAN * len(parts), SHORTEST_PERIOD), LONGEST_PERIOD)
            usual.due, usual.sampled, usual.sampled_times = call.begin + period, [], []

    def _is_whole(self, parts: list[ev.Row], activity: ActivitySite) -> bool:
        """Whether the collectives that the probes know of ran, and no others, with all their members in this call.

        They lie in one graph, so in another call as many lines of log then mean the same collectives.
        """
        members = Counter(row[ev.GROUP : ev.REPEAT + 1] for row in parts)
        keys = {(row[ev.TRACK], row[ev.GROUP], row[ev.INSTANCE]) for row in parts}
        are_done = all(
            row[ev.STATUS] == ev.DONE
            and row[ev.TRACK] in activity.tracks
            and members[row[ev.GROUP : ev.REPEAT + 1]] == self._roster.site(row[ev.SITE]).size
            for row in parts
        )
        return are_done and len(keys) == activity.parts and not self._spans.has_open_collectives

    def _declare(self, parts: list[ev.Row], activity: ActivitySite, number: int) -> None:
        leading = {row[ev.SITE : ev.REPEAT + 1]: row for row in parts}.values()
        for track in activity.tracks:
            copies, leads = (tuple(row[ev.SITE] for row in own if row[ev.TRACK] == track) for own in (parts, leading))
            identity = thinned.contents_id(track, activity.site, number)
            self._parser.ids.emit(ev.Site(t=ev.now(), id=identity, kind=SiteKind.THINNED, copies=copies, leads=leads))

    def _shares(self, usual: _Usual, tracks: tuple[int, ...]) -> list[list[float]]:
        """By track, the shares of their time that the sampled calls spent in collectives."""
        rows, layout = timeline.as_array(usual.sampled), self._roster.layout
        edges = np.array([rows[:, ev.BEGIN].min(), rows[:, ev.END].max() + 1])
        spent = timeline.mix(rows, self._roster, edges, int(edges[1]))[:, 0, timeline.ESTIMATED]
        by_lane = dict(zip(layout.lanes, (spent / max(sum(usual.sampled_times), 1)).clip(0, 1).tolist()))
        return [by_lane.get(self._roster.lane(track), []) for track in tracks]


def _as_sampled(call: ev.Row) -> ev.Row:
    track, site, group, thread, flags, begin, start, end, status = call
    return track, site, group, thread, flags | ev.SAMPLED, begin, start, end, status


def _call_at(data: bytes, entry: re.Match[bytes], fetches: bool) -> _Call | None:
    """None if it has not ended, if it failed, or if another activity began or ended in it."""
    asides, position = [], data.find(MARK, entry.end())
    while position >= 0 and data.startswith(_ASIDES, position):
        asides.append(position)
        position = data.find(MARK, position + 1)
    leave = _LEAVE.match(data, position) if position >= 0 else None
    if leave is None or leave[2] != entry[2]:
        return None
    if fetches:
        found = entry.end()
        while (found := data.find(_FETCH, found + 1, position)) >= 0:
            asides.append(data.rindex(b"\n", 0, found) + 1)
        asides.sort()
    text = np.frombuffer(data, np.uint8, position - entry.start(), entry.start())
    lines = int(np.count_nonzero(text == _NEWLINE)) - len(asides)  # ten times as fast as `count`
    return _Call(int(entry[2]), int(entry[1]), int(leave[1]), entry.start(), leave.end(), asides, lines)
