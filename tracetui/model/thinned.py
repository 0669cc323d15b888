"""What a thinned call's span says in place of its collectives' spans, and which spans stand for those."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracetui.events import types as ev
from tracetui.model.roster import Roster

_Ints = NDArray[np.int64]
_FIRST_SHARE_BIT, _SHARE_BITS, _VARIANT_BIT = 8, 12, 44
_WHOLE = (1 << _SHARE_BITS) - 1
MOST_VARIANTS = 1 << 18


class LeftOut(NamedTuple):
    """What some thinned calls ran."""

    parts_by_track: Counter[int]
    parts_by_site: Counter[int]
    collectives_by_site: Counter[int]


def flags_with(variant: int, shares: Iterable[float]) -> int:
    """Of a thinned call that is estimated to spend these shares of its time in its collectives.

    The variant tells apart the functions that are called at one site.
    """
    packed = sum(int(share * _WHOLE) << _FIRST_SHARE_BIT + n * _SHARE_BITS for n, share in enumerate(shares))
    return ev.THINNED | packed | variant << _VARIANT_BIT


def estimated_time(rows: _Ints, which: int) -> _Ints:
    """For each thinned call, the time that its share of this number stands for."""
    share = rows[:, ev.FLAGS] >> _FIRST_SHARE_BIT + which * _SHARE_BITS & _WHOLE
    return np.asarray((rows[:, ev.END] - rows[:, ev.BEGIN]) * share // _WHOLE)


def _calls_with(flag: int, rows: _Ints) -> NDArray[np.bool_]:
    return np.asarray((rows[:, ev.GROUP] == 0) & (rows[:, ev.FLAGS] & flag != 0))


def is_thinned(rows: _Ints) -> NDArray[np.bool_]:
    return _calls_with(ev.THINNED, rows)


def contents_id(track: int, call_site: int, variant: int) -> int:
    """Of the site that lists that track's collectives in such a call."""
    return ev.stable_id("thinned", track, call_site, variant)


def left_out(rows: _Ints, roster: Roster) -> LeftOut:
    found = LeftOut(Counter(), Counter(), Counter())
    calls = rows[is_thinned(rows) & (rows[:, ev.STATUS] == ev.DONE)]
    columns = calls[:, ev.TRACK], calls[:, ev.SITE], calls[:, ev.FLAGS] >> _VARIANT_BIT
    for (track, call_site, variant), count in Counter(zip(*(column.tolist() for column in columns))).items():
        contents = roster.site(contents_id(track, call_site, variant))
        found.parts_by_track[track] += count * len(contents.copies)
        for counts, sites in ((found.parts_by_site, contents.copies), (found.collectives_by_site, contents.leads)):
            for site, times in Counter(sites).items():
                counts[site] += count * times
    return found


def is_sample(parts: _Ints, work: _Ints) -> NDArray[np.bool_]:
    """Which of these collectives' spans stand for those left out. A call that was kept for being unusual has none."""
    calls, found = work[_calls_with(ev.SAMPLED, work)], np.zeros(len(parts), np.bool_)
    for track in np.unique(calls[:, ev.TRACK]).tolist():
        own, mine = calls[calls[:, ev.TRACK] == track], parts[:, ev.TRACK] == track
        begins, ends = np.sort(own[:, ev.BEGIN]), np.sort(own[:, ev.END])
        at = parts[mine, ev.END]
        found[mine] = np.searchsorted(begins, at, "right") > np.searchsorted(ends, at, "left")
    return found


def stood_for(sample: _Ints, left_out_by_site: Counter[int]) -> NDArray[np.float64]:
    """How many spans that were left out each of the sample's stands for."""
    sites, site_of, counts = np.unique(sample[:, ev.SITE], return_inverse=True, return_counts=True)
    return np.asarray((np.array([left_out_by_site[site] for site in sites.tolist()]) / counts)[site_of])
