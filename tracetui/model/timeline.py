"""Turn spans into what each replica was doing at each moment."""

import struct
from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracetui.events import types as ev
from tracetui.events.kinds import MilestoneKind, SiteKind
from tracetui.model import thinned
from tracetui.model.roster import Roster
from tracetui.model.track_lanes import track_lanes

Ints = NDArray[np.int64]
Mix = NDArray[np.float64]
"""Microseconds, by lane, cell and state."""


class State(IntEnum):
    """What a replica's time goes to."""

    COMPUTE = 0
    WAIT = 1
    TRANSFER = 2
    INPUT = 3
    TRACING = 4
    INFERRED = 5
    """In a step that has no collective, so no replica is seen on its own."""
    PYTHON = 6
    STARTUP = 7
    UNKNOWN = 8
    """In a collective that the host has queued for a GPU that cannot be asked."""
    SAVING = 9
    EVALUATING = 10
    TEARDOWN = 11
    THINNED = 12
    """Only drawn. Sums have estimates in its place."""


ESTIMATED = [State.UNKNOWN, State.TRANSFER, State.WAIT]
"""A thinned call has a share for each of these. The rest of it is compute."""


class Layer(IntEnum):
    """Where spans overlap, the highest layer shows."""

    ALIVE = 0
    CALL = 1
    INFERRED = 2
    OTHERS_TURN = 3
    OWN_TURN = 4
    STARTUP = 5
    TEARDOWN = 6
    INPUT = 7
    TRANSFER = 8
    EVALUATING = 9
    SAVING = 10
    TRACING = 11
    WAIT = 12
    UNKNOWN = 13
    THINNED = 14


_STATES = {
    Layer.ALIVE: State.PYTHON,
    Layer.CALL: State.COMPUTE,
    Layer.OTHERS_TURN: State.WAIT,
    Layer.OWN_TURN: State.COMPUTE,
}
"""Every other layer shows as the state of its own name."""
_STATE_OF_LAYER = np.array([_STATES[layer] if layer in _STATES else State[layer.name] for layer in Layer])
_LAYER_OF_KIND = {
    SiteKind.IMPORT: Layer.STARTUP,
    SiteKind.STARTUP: Layer.STARTUP,
    SiteKind.INPUT: Layer.INPUT,
    SiteKind.GRAPH_INPUT: Layer.INPUT,
    SiteKind.SAVING: Layer.SAVING,
    SiteKind.EVALUATING: Layer.EVALUATING,
    SiteKind.TRACE: Layer.TRACING,
    SiteKind.TURN: Layer.OWN_TURN,
    SiteKind.COORDINATOR: Layer.OTHERS_TURN,
    SiteKind.COPY_REDUCE: Layer.TRANSFER,
    SiteKind.COPY_GATHER: Layer.TRANSFER,
}
_LAYER_OF_FLAG = {ev.INFERRED: Layer.INFERRED, ev.EVALUATES: Layer.EVALUATING, ev.BACKGROUND: Layer.ALIVE}
"""A flag overrides the site, and a later flag an earlier one."""
_CUT = 2 * len(Layer)
_CODE_BITS = 5
_ROW = struct.Struct("9q")


def closes_input(site: ev.Site) -> bool:
    return site.kind == SiteKind.INPUT and site.name == "close"


def _layer_of(site: ev.Site) -> Layer:
    return Layer.TEARDOWN if closes_input(site) else _LAYER_OF_KIND.get(site.kind, Layer.CALL)


def state_of(site: ev.Site, flags: int) -> State:
    """What a span that is no collective counts as."""
    layers = [_layer_of(site), *(layer for flag, layer in _LAYER_OF_FLAG.items() if flags & flag)]
    return State(_STATE_OF_LAYER[layers[-1]])


class CollectiveParts(NamedTuple):
    """One entry for each replica's part in a collective."""

    rows: Ints
    collective: Ints
    ready: Ints
    """When the last member arrived."""
    end: Ints
    last: NDArray[np.bool_]
    known: NDArray[np.bool_]
    """False if some member's arrival is only its host's. Then nobody is said to wait, or to be last."""


def as_array(spans: Sequence[ev.Row]) -> Ints:
    return np.fromiter(chain.from_iterable(spans), np.int64, 9 * len(spans)).reshape(-1, 9)


def as_tuples(rows: Ints) -> Iterator[ev.Row]:
    return _ROW.iter_unpack(np.ascontiguousarray(rows))


def ends(rows: Ints, now: int) -> Ints:
    return np.where(rows[:, ev.STATUS] >= ev.OPEN, np.maximum(now, rows[:, ev.BEGIN]), rows[:, ev.END])


def distinct(values: Ints) -> tuple[list[int], Ints]:
    """The few values that there are, and which of them each entry has. Quicker than `return_inverse`."""
    unique = np.unique(values)
    return unique.tolist(), np.searchsorted(unique, values)


def pick(rows: Ints, wanted: NDArray[np.bool_]) -> Ints:
    """`rows[wanted]`, with each column kept in one piece, which makes what follows several times faster."""
    return rows.T.take(np.flatnonzero(wanted), axis=1).T


def joined(parts: Iterable[Ints]) -> Ints:
    """All their rows, with each column in one piece."""
    columns = [part.T for part in parts]
    whole = np.empty((9, sum(part.shape[1] for part in columns)), np.int64)
    return np.concatenate(columns, axis=1, out=whole).T if columns else whole.T


def is_step(rows: Ints) -> NDArray[np.bool_]:
    """A replica's track counts its calls, and a process's own track its training steps."""
    flagged = (rows[:, ev.GROUP] == 0) & (rows[:, ev.FLAGS] & (ev.STEP | ev.TRAINED) != 0)
    return np.asarray(flagged & (rows[:, ev.STATUS] == ev.DONE))


def as_of(rows: Ints, t: int) -> Ints:
    """The spans as they stood at that time."""
    rows = pick(rows, rows[:, ev.BEGIN] <= t)
    unfinished = (rows[:, ev.END] > t) & (rows[:, ev.STATUS] < ev.OPEN)
    rows[unfinished, ev.STATUS], rows[unfinished, ev.END] = ev.OPEN, 0
    return rows


def collective_keys(rows: Ints) -> Ints:
    """One number for each row's group, instance and repeat."""
    return rows[:, ev.GROUP] * 0x5851F42D4C957F2D + rows[:, ev.REPEAT] * 0x2545F4914F6CDD1D + rows[:, ev.INSTANCE]


def collectives(rows: Ints, roster: Roster, now: int) -> CollectiveParts:
    rows = pick(rows, (rows[:, ev.GROUP] != 0) & (rows[:, ev.STATUS] != ev.SKIPPED))
    rows[rows[:, ev.STATUS] >= ev.GPU_BEHIND, ev.BEGIN] = now  # it is yet to arrive
    keys = collective_keys(rows)
    _, collective, present = np.unique(keys, return_inverse=True, return_counts=True)
    latest = np.zeros(len(present), np.int64)
    np.maximum.at(latest, collective, rows[:, ev.BEGIN])
    end = ends(rows, now)
    sites, site_index = distinct(rows[:, ev.SITE])
    expected = np.array([roster.site(site).size for site in sites], np.int64)[site_index]
    left = np.bincount(collective[rows[:, ev.STATUS] == ev.FAILED], minlength=len(present))
    short = (present - left)[collective] < expected
    # A collective that finished had all its members, seen or not. Any other waited for those who
    # never came, or who failed and left.
    ready = np.where(short & (rows[:, ev.STATUS] != ev.DONE), end, np.minimum(latest[collective], end))
    last = (rows[:, ev.BEGIN] == latest[collective]) & (present[collective] > 1)
    known = np.ones(len(rows), np.bool_)
    if gpus := roster.layout.gpu_tracks:
        by_host = np.isin(rows[:, ev.TRACK], list(gpus)) & (rows[:, ev.START] >= rows[:, ev.BEGIN])
        known = np.bincount(collective[by_host], minlength=len(present))[collective] == 0
        known |= short & (rows[:, ev.STATUS] != ev.DONE)  # whatever its GPU does, it waits for those who never came
    return CollectiveParts(rows, collective, np.where(known, ready, rows[:, ev.BEGIN]), end, last & known, known)


def _estimated_layers(calls: Ints, roster: Roster, cell: float) -> list[Ints]:
    """Of thinned calls. Where in a call its estimates fall is not known, so one longer than a cell shows none."""
    row, lane = track_lanes(roster).own.spread(calls[:, ev.TRACK])
    calls = calls[row]
    is_long = calls[:, ev.END] - calls[:, ev.BEGIN] > cell
    parts = [np.stack([lane, calls[:, ev.BEGIN], calls[:, ev.END], np.full(len(lane), Layer.THINNED)])[:, is_long]]
    end = calls[:, ev.END]
    for which, state in enumerate(ESTIMATED):  # from the end back, since waits for input come first
        begin = np.maximum(end - thinned.estimated_time(calls, which), calls[:, ev.BEGIN])
        parts.append(np.stack([lane, begin, end, np.full(len(lane), Layer[state.name])]))
        end = begin
    return parts


def _layers(rows: Ints, roster: Roster, t0: int, t1: int, now: int, cell: float) -> Ints:
    """Columns of lane, begin, end and layer. Times count from t0, and are clipped to the window."""
    layout, shown = roster.layout, track_lanes(roster)
    members = [member for member in roster.members.values() if member.id not in layout.helpers]
    lives = []
    for member in members:
        ended, exiting = member.exit.t if member.exit else now, member.reached(MilestoneKind.EXITING)
        for own_lane in layout.lanes_of_worker.get(member.worker, []):
            lives.append((own_lane, member.started, ended, Layer.ALIVE))
            if exiting:
                lives.append((own_lane, exiting, ended, Layer.TEARDOWN))
    parts = [np.array(lives, np.int64).reshape(-1, 4).T]

    work = pick(rows, rows[:, ev.GROUP] == 0)
    sites, site_index = distinct(work[:, ev.SITE])
    site_layers = [_layer_of(roster.site(site)) for site in sites]
    layer = np.array(site_layers, np.int64)[site_index]
    for flag, its_layer in _LAYER_OF_FLAG.items():
        layer[work[:, ev.FLAGS] & flag != 0] = its_layer
    end = ends(work, now)
    row, lane = shown.own_or_whole.spread(work[:, ev.TRACK])
    parts.append(np.stack([lane, work[row, ev.BEGIN], end[row], layer[row]]))
    turns = layer == Layer.OWN_TURN
    row, lane = shown.whole.spread(work[turns, ev.TRACK])
    parts.append(np.stack([lane, work[turns, ev.BEGIN][row], end[turns][row], np.full(len(row), Layer.OTHERS_TURN)]))
    if (is_thinned := thinned.is_thinned(work)).any():
        parts += _estimated_layers(work[is_thinned], roster, cell)

    ops = collectives(rows, roster, now)
    row, lane = shown.own.spread(ops.rows[:, ev.TRACK])
    if len(row):
        arrive, ready, done = ops.rows[row, ev.BEGIN], ops.ready[row], ops.end[row]
        inside = np.where(ops.known[row], Layer.TRANSFER, Layer.UNKNOWN)
        shift = lane * (max(done.max(), arrive.max()) - arrive.min() + 1)
        order = np.argsort(shift + arrive)
        lane, shift, arrive, ready, done = lane[order], shift[order], arrive[order], ready[order], done[order]
        # Where its collectives overlap, a replica is still computing until it arrives at the last of them.
        closes = np.append((shift + arrive)[1:] >= np.maximum.accumulate(shift + done)[:-1], True)
        arrived = arrive[closes][np.append(0, closes[:-1].cumsum())]
        parts.append(np.stack([lane, arrived, ready, np.full(len(lane), Layer.WAIT)]))
        parts.append(np.stack([lane, arrived, done, inside[order]]))
    layers = np.concatenate(parts, axis=1)
    layers[1:3] = np.clip(layers[1:3], t0, t1) - t0
    return layers.take(np.flatnonzero(layers[2] > layers[1]), axis=1)


def mix(rows: Ints, roster: Roster, edges: Ints, now: int, to_draw: bool = False) -> Mix:
    """How long each lane spent in each state between each pair of edges."""
    lanes, t0, t1 = len(roster.layout.lanes), int(edges[0]), int(edges[-1])
    lane, begin, end, layer = _layers(rows, roster, t0, t1, now, np.diff(edges).max() if to_draw else np.inf)
    # Lay the lanes end to end on one axis, so that a single sweep serves them all.
    stride = t1 - t0 + 1
    cuts = (np.arange(lanes)[:, None] * stride + (edges - t0)).ravel()
    # What happens at a point rides in its low bits: sorting values is much faster than sorting indices.
    opening, closing = ((lane * stride + t) << _CODE_BITS | layer << 1 for t in (begin, end))
    points = np.sort(np.concatenate([opening, closing | 1, cuts << _CODE_BITS | _CUT]))
    code = (points & (1 << _CODE_BITS) - 1).astype(np.int8)
    layer_at, change = code >> 1, 1 - 2 * (code & 1)
    top = np.zeros(len(points), np.int8)
    for number in np.flatnonzero(np.bincount(layer)).tolist():
        depth = (change * (layer_at == number)).cumsum(dtype=np.int32)
        np.maximum(top, (depth > 0) * np.int8(number + 1), out=top)
    length = np.diff(points >> _CODE_BITS).clip(0)
    # Each cut starts a cell; `top` is 0 where nothing is known.
    slot = (code == _CUT).cumsum() * (len(State) + 1) + np.append(len(State), _STATE_OF_LAYER).take(top)
    time = np.bincount(slot[:-1], length, (len(cuts) + 1) * (len(State) + 1))[len(State) + 1 :]
    return time.reshape(lanes, len(edges), len(State) + 1)[:, :-1, :-1].astype(np.float64)


def cell_edges(t0: int, t1: int, cells: int) -> Ints:
    return t0 + (np.arange(cells + 1) * ((t1 - t0) / cells)).round().astype(np.int64)
