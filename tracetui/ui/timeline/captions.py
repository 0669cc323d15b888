"""The words on either side of a lane."""

from rich.text import Text

from tracetui.diagnosis import wording
from tracetui.diagnosis.sentences.phrases import PHRASES
from tracetui.events import types as ev
from tracetui.model.timeline import Mix, State
from tracetui.views.collective_search import RecordedCollective
from tracetui.views.folding import LaneGroup
from tracetui.views.moment import LaneStatus, Moment, Unseen
from tracetui.views.states import LOOKS
from tracetui.views.tables import gpu_trouble
from tracetui.views.text import BLAME, MUTED, PLACE, joined, percent, plain, short_place, spread

GPU_WIDTH = 10
_SHORTEST_PLACE = 8
_VAGUE = (State.COMPUTE, State.INFERRED, State.PYTHON)


def is_lasting(status: LaneStatus, t: int) -> bool:
    """Anything shorter would flicker while the timeline moves."""
    if isinstance(status.state, Unseen):
        return status.state is not Unseen.FINISHED
    return 0 < status.since < t - ev.SECOND


def name(moment: Moment, group: LaneGroup, in_full: bool) -> Text:
    style = BLAME if group.lanes[0] in moment.culprits else ""
    if len(group.lanes) > 1:
        return plain(f"{len(group.lanes):,} {'alike' if group.alike else 'others'}", style or "italic")
    lane = moment.layout.lanes[group.lanes[0]]
    if not in_full:
        return plain(moment.name(lane), style)
    return joined(plain(lane.worker, style), plain(lane.device, style or MUTED), between=" ")


def gpu(moment: Moment, group: LaneGroup) -> Text:
    """How busy its GPU is, and how full; the mean for a folded row."""
    samples = [moment.lane_gpus[lane] for lane in group.lanes if lane in moment.lane_gpus]
    if faults := [sample.fault for sample in samples if sample.fault]:
        return plain(faults[0], BLAME)
    busy = [sample.utilisation for sample in samples if sample.utilisation is not None]
    used = [sample.memory_used / 2**30 for sample in samples if sample.memory_used is not None]
    figures = f"{sum(busy) / len(busy):3.0f}%" if busy else ""
    if used:
        mean = sum(used) / len(used)
        figures = f"{figures:4} {mean:3.{1 if mean < 9.95 else 0}f}G"
    return plain(f"{figures}!", "red") if any(map(gpu_trouble, samples)) else plain(figures, MUTED)


def lane_status(moment: Moment, lane: int, width: int) -> Text:
    status, party = moment.statuses[lane], moment.culprits.get(lane)
    # A culprit's stacks know better than its lane what goes on inside a function, or outside any.
    if party and party.occupation and status.state in _VAGUE:
        phrase = PHRASES[party.occupation]
        status = status._replace(verb=phrase.verb, detail=phrase.detail)
    colour = LOOKS[status.state].colour if isinstance(status.state, State) else MUTED
    place = wording.place(party.frames[0]) if party and party.frames else status.place
    verb = plain(f"◀ {status.verb}", BLAME) if party else plain(status.verb, colour)
    room = width - verb.cell_len - 1
    where = plain(f" {short_place(place, room)}" if place and room >= _SHORTEST_PLACE else "", PLACE)
    longer = joined(verb, plain(status.detail, MUTED), between=" ")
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


def arrival(moment: Moment, selection: RecordedCollective, group: LaneGroup) -> Text:
    spans = [span for lane in group.lanes if (span := selection.by_lane.get(moment.layout.lanes[lane]))]
    if not spans:
        return plain("not a member", MUTED) if selection.complete else plain("not entered", BLAME)
    latest = max(span.begin for span in spans)
    late = f"+{wording.duration(latest - selection.first)}"
    if len(spans) > 1:
        late = f"by {late}"
    if selection.complete and selection.known and latest == selection.last > selection.first:
        return plain(f"◀ last, {late}", "bold yellow")
    return plain("first" if latest == selection.first else late)
