"""The members' last collectives side by side, aligned at the first place where they part."""

from collections import defaultdict
from functools import cache
from itertools import zip_longest
from typing import NamedTuple

import numpy as np
from rich.text import Text

from tracetui.diagnosis import wording
from tracetui.events import types as ev
from tracetui.events.types import CollectiveKey
from tracetui.model import timeline
from tracetui.model.layout import Lane
from tracetui.views.collective_search import instance_label
from tracetui.views.moment import Moment, joins_collectives, site_place, user_frames
from tracetui.views.source import code
from tracetui.views.tables import signature
from tracetui.views.text import BLAME, MUTED, PLACE, fitted, joined, named, plain, short_place, spread, wrapped

BEFORE, AFTER = 8, 3
_NARROWEST = 30
_MARKS = {
    ev.DONE: ("✓", "green"),
    ev.FAILED: ("✗ failed", "red"),
    ev.SKIPPED: ("↷ skipped", "red"),
    ev.CUT: ("… unfinished", "yellow"),
    ev.OPEN: ("… waits", "yellow"),
}


class _Part(NamedTuple):
    """One member's part in a collective."""

    site: int
    """The first of those with the same signature."""
    status: int


class CollectiveSequence:
    """The collectives around the verdict's, or else the latest, with each member's part."""

    def __init__(self, moment: Moment) -> None:
        self._moment = moment
        verdict = moment.verdict
        focus = verdict.collective if verdict else None
        self._parts = self._gather(moment.t)
        if verdict and focus and focus not in list(self._parts)[BEFORE:]:
            self._parts = self._gather(min(verdict.began, moment.t), focus) or self._parts
        keys = list(self._parts)
        self.divergence = focus if focus in self._parts else None
        """The collective that the verdict is about."""
        at = keys.index(focus) if focus and self.divergence else len(keys)
        self._keys = keys[max(at - BEFORE, 0) : at + AFTER + 1]
        sites = {part.site for key in self._keys for part in self._parts[key].values()}
        self._one_file = len({site_place(moment.roster.site(site)).rpartition(":")[0] for site in sites}) == 1

    def _gather(self, t: int, focus: CollectiveKey | None = None) -> dict[CollectiveKey, dict[Lane, _Part]]:
        moment, roster = self._moment, self._moment.roster
        rows = moment.recording.spans_before(t, 2 * BEFORE * max(len(moment.layout.lanes), 32))
        if focus:
            later = timeline.as_of(moment.recording.spans(t, min(t + ev.SECOND, moment.t)), moment.t)
            rows = np.concatenate([rows, later])
        rows = rows[rows[:, ev.GROUP] != 0]
        _, collective = np.unique(timeline.collective_keys(rows), return_inverse=True)
        began = np.full(collective.max(initial=-1) + 1, np.iinfo(np.int64).max)
        np.minimum.at(began, collective, rows[:, ev.BEGIN])
        place = np.argsort(np.argsort(began, kind="stable"))[collective]
        focused = place[(rows[:, ev.GROUP : ev.REPEAT + 1] == focus).all(axis=1)] if focus else place[:0]
        centre = int(focused[0]) if len(focused) else len(began) - 1
        near = np.flatnonzero((place >= centre - BEFORE - AFTER) & (place <= centre + AFTER))
        first_of: dict[object, int] = {}
        sites = np.unique(rows[near, ev.SITE]).tolist()
        same = {site: first_of.setdefault(signature(roster.site(site)), site) for site in sites}
        parts: dict[CollectiveKey, dict[Lane, _Part]] = defaultdict(dict)
        rows = rows[near[np.argsort(place[near], kind="stable")]]
        lane, part = cache(roster.lane), cache(lambda site, status: _Part(same[site], min(status, ev.OPEN)))
        for track, site, group, instance, repeat, status in zip(*rows.T[[*range(ev.BEGIN), ev.STATUS]].tolist()):
            parts[group, instance, repeat][lane(track)] = part(site, status)
        return dict(parts)

    def _columns(self) -> list[list[Lane]]:
        """Members that did the same share a column. The blamed come first, and then the fewest."""
        moment, alike = self._moment, defaultdict(list)
        blamed = {moment.layout.lanes[number] for number in moment.culprits}
        for lane in moment.layout.lanes:
            if lane in blamed or joins_collectives(lane):
                parts = tuple(self._parts[key].get(lane) for key in self._keys)
                alike[lane not in blamed, lane.worker in moment.workers, parts].append(lane)
        return [lanes for _, lanes in sorted(alike.items(), key=lambda item: (item[0][0], len(item[1])))]

    def lines(self, width: int) -> list[Text]:
        """A heading, and a line for each collective; nothing if there is none."""
        columns = self._columns()
        if not (self._keys and columns):
            return []
        labels = list(map(instance_label, self._keys))
        margin = max(len("instance"), *map(len, labels)) + 2
        shown = columns[: max((width - margin) // _NARROWEST, 2)]
        each = min((width - margin) // len(shown) - 3, 72)

        def line(label: Text, cells: list[Text]) -> Text:
            return joined(fitted(label, margin), *(fitted(cell, each) for cell in cells), between="   ")

        lines = [line(plain("  instance", f"bold {MUTED}"), [self._heading(lanes) for lanes in shown])]
        for key, label in zip(self._keys, labels):
            marked = plain(f"▶ {label}", BLAME) if key == self.divergence else plain(f"  {label}", MUTED)
            lines.append(line(marked, [self._cell(key, lanes[0], each) for lanes in shown]))
            if key == self.divergence:
                details = (self._details(key, lanes[0], each) for lanes in shown)
                lines += [line(Text(), list(row)) for row in zip_longest(*details, fillvalue=Text())]
        if others := [self._moment.name(lane) for lanes in columns[len(shown) :] for lane in lanes]:
            lines.append(plain(f"No room for {wording.listed(others)}.", MUTED))
        return lines

    def _heading(self, lanes: list[Lane]) -> Text:
        blamed = self._moment.layout.lanes.index(lanes[0]) in self._moment.culprits
        names = [self._moment.name(lane) for lane in lanes]
        who = wording.listed(names) if len(names) < 3 else f"{names[0]} and {len(names) - 1:,} more"
        return named(who, blamed)

    def _details(self, key: CollectiveKey, lane: Lane, width: int) -> list[Text]:
        part = self._parts[key].get(lane)
        site = self._moment.roster.site(part.site if part else 0)
        told = [plain(wording.purpose(site), "italic"), *(code(f.text.strip()) for f in user_frames(site)[:1])]
        return [line for text in told if text for line in wrapped(text, width, "  ")[:3]]

    def _cell(self, key: CollectiveKey, lane: Lane, width: int) -> Text:
        parts, roster = self._parts[key], self._moment.roster
        part = parts.get(lane)
        if part is None:
            if lane.worker not in self._moment.workers:
                return plain("? not observed", MUTED)
            complete = len(parts) >= roster.site(next(iter(parts.values())).site).size
            if complete or all(other.status == ev.DONE for other in parts.values()):
                return Text()
            return plain("– not entered", BLAME if key == self.divergence else MUTED)
        site = roster.site(part.site)
        purpose = "" if key == self.divergence else wording.purpose(site)
        what = " ".join(filter(None, [site.kind, site.op, wording.tensor(site), purpose]))
        differs = len({other.site for other in parts.values()}) > 1
        mark = plain("≠", BLAME) if differs and key == self.divergence else plain(*_MARKS[part.status])
        said, place = joined(mark, plain(what, "bold" if differs else ""), between=" "), site_place(site)
        if said.cell_len + len(place) >= width:
            place = place[place.rfind(":") :] if self._one_file else short_place(place, width // 3)
        return spread(said, plain(f" {place}" if place else "", PLACE), width)
