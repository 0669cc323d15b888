"""The lanes that each track's spans show on, as arrays. They are worked out once for each layout."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from tracetui.model.layout import Layout
from tracetui.model.roster import Roster

_Ints = NDArray[np.int64]
_BEYOND_ANY_TRACK = 2**63 - 1


class LanesByTrack:
    """Lanes are indexes into `Layout.lanes`."""

    def __init__(self, lanes_of: dict[int, list[int]]) -> None:
        tracks = sorted(lanes_of)
        self._tracks = np.array([*tracks, _BEYOND_ANY_TRACK], np.int64)
        self._counts = np.array([*(len(lanes_of[track]) for track in tracks), 0], np.int64)
        self._firsts = self._counts.cumsum() - self._counts
        self._lanes = np.array([lane for track in tracks for lane in lanes_of[track]], np.int64)

    def spread(self, tracks: _Ints) -> tuple[_Ints, _Ints]:
        """Pair each position in `tracks` with every lane of its track."""
        index = np.searchsorted(self._tracks, tracks)
        counts = self._counts[index] * (self._tracks[index] == tracks)
        position = np.repeat(np.arange(len(tracks)), counts)
        within = np.arange(len(position)) - (counts.cumsum() - counts)[position]
        return position, self._lanes[self._firsts[index[position]] + within]


class TrackLanes(NamedTuple):
    own: LanesByTrack
    """A replica's own lane."""
    whole: LanesByTrack
    """All the lanes of its worker."""
    own_or_whole: LanesByTrack


_known: WeakKeyDictionary[Layout, TrackLanes] = WeakKeyDictionary()


def track_lanes(roster: Roster) -> TrackLanes:
    layout = roster.layout
    if layout not in _known:
        index = {lane: number for number, lane in enumerate(layout.lanes)}
        own = {track: [index[lane]] for track, lane in layout.lane_of.items()}
        members = (member for member in roster.members.values() if not member.helper)
        whole = {track.id: layout.lanes_of_worker.get(m.worker, []) for m in members for track in m.tracks}
        _known[layout] = TrackLanes(*map(LanesByTrack, (own, whole, whole | own)))
    return _known[layout]
