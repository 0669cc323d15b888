"""The words on either side of a lane."""

from __future__ import annotations

import re

from rich.text import Text

from tracetui.diagnosis import wording
from tracetui.events import types as ev
from tracetui.model.timeline import Mix, State
from tracetui.ui.timeline.folding import Row
from tracetui.views.collective_search import RecordedCollective
from tracetui.views.moment import CLEAN_EXIT, Activity, Moment
from tracetui.views.states import LOOKS
from tracetui.views.tables import gpu_trouble
from tracetui.views.text import BLAME, MUTED, PLACE, joined, percent, plain, short_place, spread

GPU_WIDTH = 10
_SHORTEST_PLACE = 8
_VAGUE = (State.COMPUTE, State.INFERRED, State.PYTHON)
_DOING = re.compile(r"is (?:still )?(\w+ing|\w+ed|busy|idle)\b ?([^,(]*)")


def is_lasting(activity: Activity, t: int) -> bool:
    """Anything shorter would flicker while the timeline moves."""
    return (activity.state is None and activity.verb != CLEAN_EXIT) or 0 < activity.since < t - ev.SECOND


def name(moment: Moment, row: Row, in_full: bool) -> Text:
    style = BLAME if row.lanes[0] in moment.culprits else ""
    if len(row.lanes) > 1:
        return plain(f"{len(row.lanes):,} {'alike' if row.alike else 'others'}", style or "italic")
    lane = moment.layout.lanes[row.lanes[0]]
    if not in_full:
        return plain(moment.name(lane), style)
    return joined(plain(lane.worker, style), plain(lane.device, style or MUTED), between=" ")


def gpu(moment: Moment, row: Row) -> Text:
    """How busy its GPU is, and how full; the mean for a folded row."""
    samples = [moment.lane_gpus[lane] for lane in row.lanes if lane in moment.lane_gpus]
    if faults := [sample.fault for sample in samples if sample.fault]:
        return plain(faults[0], BLAME)
    busy = [sample.utilisation for sample in samples if sample.utilisation is not None]
    used = [sample.memory_used / 2**30 for sample in samples if sample.memory_used is not None]
    figures = f"{sum(busy) / len(busy):3.0f}%" if busy else " " * 4 * bool(used)
    figures += f" {sum(used) / len(used):3.0f}G" if used else ""
    return plain(f"{figures}!", "red") if any(map(gpu_trouble, samples)) else plain(figures, MUTED)


def doing(moment: Moment, lane: int, width: int) -> Text:
    activity, party = moment.activities[lane], moment.culprits.get(lane)
    # A culprit's stacks know better than its lane what goes on inside a function, or outside any.
    if party and activity.state in _VAGUE and (told := _DOING.match(party.doing)):
        activity = activity._replace(verb=told[1], detail=told[2].strip())
    colour = LOOKS[activity.state].colour if activity.state is not None else MUTED
    place = wording.place(party.frames[0]) if party and party.frames else activity.place
    verb = plain(f"◀ {activity.verb}", BLAME) if party else plain(activity.verb, colour)
    room = width - verb.cell_len - 1
    where = plain(f" {short_place(place, room)}" if place and room >= _SHORTEST_PLACE else "", PLACE)
    longer = joined(verb, plain(activity.detail, MUTED), between=" ")
    return spread(longer if longer.cell_len + where.cell_len <= width else verb, where, width)


def shares(spent: Mix, width: int) -> Text:
    """The states that took most of the window."""
    told = Text()
    for state in sorted(State, key=lambda state: -spent[state])[:2]:
        if spent[state]:
            look = LOOKS[state]
            share = joined(f"{percent(spent[state] / spent.sum()):>4} ", plain(look.name, look.colour))
            longer = joined(told, share, between=" ")
            told = longer if longer.cell_len <= width else told
    return told


def arrival(moment: Moment, selection: RecordedCollective, row: Row) -> Text:
    spans = [span for lane in row.lanes if (span := selection.by_lane.get(moment.layout.lanes[lane]))]
    if not spans:
        return plain("not a member", MUTED) if selection.complete else plain("not entered", BLAME)
    latest = max(span.begin for span in spans)
    late = f"{'by ' * (len(spans) > 1)}+{wording.duration(latest - selection.first)}"
    if selection.complete and latest == selection.last > selection.first:
        return plain(f"◀ last, {late}", "bold yellow")
    return plain("first" if latest == selection.first else late)
