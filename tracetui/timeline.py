"""Turn spans into what each replica was doing at each moment."""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracetui import events as ev
from tracetui.roster import Roster

Ints = NDArray[np.int64]
Mix = NDArray[np.float64]
"""Microseconds, by lane, cell and state."""


class State(IntEnum):
    COMPUTE = 0
    WAIT = 1
    TRANSFER = 2
    INPUT = 3
    TRACING = 4
    INFERRED = 5
    """In a step that has no collective, so no replica is seen on its own."""
    PYTHON = 6
    STARTUP = 7


class Layer(IntEnum):
    """Where spans overlap, the highest layer shows."""

    ALIVE = 0
    CALL = 1
    INFERRED = 2
    OTHERS_TURN = 3
    OWN_TURN = 4
    STARTUP = 5
    INPUT = 6
    TRACING = 7
    TRANSFER = 8
    WAIT = 9


_STATE_OF_LAYER = np.array([
    State.PYTHON, State.COMPUTE, State.INFERRED, State.WAIT, State.COMPUTE,
    State.STARTUP, State.INPUT, State.TRACING, State.TRANSFER, State.WAIT,
])  # fmt: skip
_LAYER_OF_KIND = {
    "import": Layer.STARTUP,
    "startup": Layer.STARTUP,
    "input": Layer.INPUT,
    "trace": Layer.TRACING,
    "turn": Layer.OWN_TURN,
    "coordinator": Layer.OTHERS_TURN,
    "reduce": Layer.TRANSFER,
    "gather": Layer.TRANSFER,
}


class Collectives(NamedTuple):
    """One entry for each replica's part in a collective."""

    rows: Ints
    meeting: Ints
    ready: Ints
    """When the last member arrived."""
    end: Ints
    last: NDArray[np.bool_]


def ends(rows: Ints, now: int) -> Ints:
    return np.where(rows[:, ev.STATUS] >= ev.OPEN, np.maximum(now, rows[:, ev.BEGIN]), rows[:, ev.END])


def collectives(rows: Ints, roster: Roster, now: int) -> Collectives:
    rows = rows[(rows[:, ev.GROUP] != 0) & (rows[:, ev.STATUS] != ev.SKIPPED)]
    keys = rows[:, ev.GROUP] * 1_000_003 + (rows[:, ev.TURN] << 32) * 31 + rows[:, ev.INSTANCE] * 0x9E3779B1
    _, meeting, present = np.unique(keys, return_inverse=True, return_counts=True)
    latest = np.zeros(len(present), np.int64)
    np.maximum.at(latest, meeting, rows[:, ev.BEGIN])
    end = ends(rows, now)
    sites, site_index = np.unique(rows[:, ev.SITE], return_inverse=True)
    expected = np.array([roster.site(site).size for site in sites.tolist()], np.int64)[site_index]
    short = present[meeting] < expected
    # A collective that finished had all its members, seen or not. Any other still waited for the missing.
    ready = np.where(short & (rows[:, ev.STATUS] != ev.DONE), end, np.minimum(latest[meeting], end))
    return Collectives(rows, meeting, ready, end, (rows[:, ev.BEGIN] == latest[meeting]) & (present[meeting] > 1))


def _spread(tracks: Ints, lanes_of: dict[int, list[int]]) -> tuple[Ints, Ints]:
    """Pair each row with every lane that it shows on."""
    unique, index = np.unique(tracks, return_inverse=True)
    groups = [lanes_of.get(track, []) for track in unique.tolist()]
    sizes = np.array([len(group) for group in groups], np.int64)
    flat = np.array([lane for group in groups for lane in group], np.int64)
    counts = sizes[index]
    row = np.repeat(np.arange(len(tracks)), counts)
    within = np.arange(len(row)) - np.repeat(counts.cumsum() - counts, counts)
    return row, flat[(sizes.cumsum() - sizes)[index][row] + within]


def _layers(rows: Ints, roster: Roster, t0: int, t1: int, now: int) -> Ints:
    """Columns of lane, begin, end and layer. Times count from t0, and are clipped to the window."""
    layout = roster.layout
    index = {lane: number for number, lane in enumerate(layout.lanes)}
    own = {track: [index[lane]] for track, lane in layout.lane_of.items()}
    members = [member for member in roster.members.values() if not member.helper]
    whole = {t.id: layout.lanes_of_worker.get(m.worker, []) for m in members for t in m.tracks}
    alive = [
        (lane, member.started, member.exit.t if member.exit else now, Layer.ALIVE)
        for member in members
        for lane in layout.lanes_of_worker.get(member.worker, [])
    ]
    parts = [np.array(alive, np.int64).reshape(-1, 4).T]

    work = rows[rows[:, ev.GROUP] == 0]
    sites, site_index = np.unique(work[:, ev.SITE], return_inverse=True)
    layer = np.array([_LAYER_OF_KIND.get(roster.site(s).kind, Layer.CALL) for s in sites.tolist()], np.int64)[site_index]
    layer[work[:, ev.TURN] & ev.INFERRED != 0] = Layer.INFERRED
    end = ends(work, now)
    row, lane = _spread(work[:, ev.TRACK], whole | own)
    parts.append(np.stack([lane, work[row, ev.BEGIN], end[row], layer[row]]))
    turns = layer == Layer.OWN_TURN
    row, lane = _spread(work[turns, ev.TRACK], whole)
    parts.append(np.stack([lane, work[turns, ev.BEGIN][row], end[turns][row], np.full(len(row), Layer.OTHERS_TURN)]))

    ops = collectives(rows, roster, now)
    row, lane = _spread(ops.rows[:, ev.TRACK], own)
    if len(row):
        arrive, ready, done = (np.clip(t[row], t0, t1) - t0 for t in (ops.rows[:, ev.BEGIN], ops.ready, ops.end))
        shift = lane * (t1 - t0 + 1)
        order = np.argsort(shift + arrive)
        lane, shift, arrive, ready, done = lane[order], shift[order], arrive[order], ready[order], done[order]
        # Where its collectives overlap, a replica is still computing until it arrives at the last of them.
        closes = np.append((shift + arrive)[1:] >= np.maximum.accumulate(shift + done)[:-1], True)
        arrived = arrive[closes][np.append(0, closes[:-1].cumsum())] + t0
        parts.append(np.stack([lane, arrived, ready + t0, np.full(len(lane), Layer.WAIT)]))
        parts.append(np.stack([lane, arrived, done + t0, np.full(len(lane), Layer.TRANSFER)]))
    layers = np.concatenate(parts, axis=1)
    layers[1:3] = np.clip(layers[1:3], t0, t1) - t0
    return layers[:, layers[2] > layers[1]]


def mix(rows: Ints, roster: Roster, edges: Ints, now: int) -> Mix:
    """How long each lane spent in each state between each pair of edges."""
    lanes, t0, t1 = len(roster.layout.lanes), int(edges[0]), int(edges[-1])
    lane, begin, end, layer = _layers(rows, roster, t0, t1, now)
    # Lay the lanes end to end on one axis, so that a single sweep serves them all.
    stride = t1 - t0 + 1
    cuts = (np.arange(lanes)[:, None] * stride + (edges - t0)).ravel()
    points = np.concatenate([lane * stride + begin, lane * stride + end, cuts])
    order = np.argsort(points, kind="stable")
    layer_at = np.concatenate([layer, layer, np.full(len(cuts), -1)]).astype(np.int8)[order]
    change = np.repeat(np.array([1, -1, 0], np.int8), [len(layer), len(layer), len(cuts)])[order]
    top = np.full(len(points), -1, np.int8)
    for number in np.flatnonzero(np.bincount(layer)):
        top[(change * (layer_at == number)).cumsum(dtype=np.int32) > 0] = number
    cell = (layer_at < 0).cumsum() - 1
    painted = (top >= 0) & (cell >= 0)
    length = np.diff(points[order], append=points.max(initial=0))
    slot = cell[painted] * len(State) + _STATE_OF_LAYER[top[painted]]
    time = np.bincount(slot, length[painted], len(cuts) * len(State))
    return time.reshape(lanes, len(edges), len(State))[:, :-1].astype(np.float64)


def cell_edges(t0: int, t1: int, cells: int) -> Ints:
    return t0 + (np.arange(cells + 1) * ((t1 - t0) / cells)).round().astype(np.int64)
