"""What a thinned call's span says in place of its collectives' spans."""

from collections import Counter
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from tracetui.events import types as ev
from tracetui.model.roster import Roster

_FIRST_BIT, _BITS = 8, 12
_WHOLE = (1 << _BITS) - 1


def flags_with(shares: Iterable[float]) -> int:
    """The flags of a thinned call that is estimated to spend these shares of its time in its collectives."""
    return ev.THINNED | sum(int(share * _WHOLE) << _FIRST_BIT + n * _BITS for n, share in enumerate(shares))


def estimated_time(rows: NDArray[np.int64], which: int) -> NDArray[np.int64]:
    """For each thinned call, the time that its share of this number stands for."""
    share = rows[:, ev.FLAGS] >> _FIRST_BIT + which * _BITS & _WHOLE
    return np.asarray((rows[:, ev.END] - rows[:, ev.BEGIN]) * share // _WHOLE)


def is_thinned(rows: NDArray[np.int64]) -> NDArray[np.bool_]:
    return np.asarray((rows[:, ev.GROUP] == 0) & (rows[:, ev.FLAGS] & ev.THINNED != 0))


def contents_id(track: int, call_site: int) -> int:
    """Of the site whose `copies` list that track's part in each collective of such a call."""
    return ev.stable_id("thinned", track, call_site)


def left_out(rows: NDArray[np.int64], roster: Roster) -> tuple[Counter[int], Counter[int]]:
    """How many spans of collectives the thinned calls among these stand for: by track, and by site."""
    by_track, by_site = Counter[int](), Counter[int]()
    calls = rows[is_thinned(rows) & (rows[:, ev.STATUS] == ev.DONE)]
    for (track, call_site), count in Counter(zip(calls[:, ev.TRACK].tolist(), calls[:, ev.SITE].tolist())).items():
        sites = roster.site(contents_id(track, call_site)).copies
        by_track[track] += count * len(sites)
        for site, times in Counter(sites).items():
            by_site[site] += count * times
    return by_track, by_site
