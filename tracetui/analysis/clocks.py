"""Put recordings from several hosts on one clock, by what their processes did together."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tracetui.analysis.identity import Claimant
from tracetui.events import types as ev
from tracetui.recording.blocks import BlockKind
from tracetui.recording.reader import Recording

MOST_SKEW = 30 * 60 * ev.SECOND
"""Further apart than this, only collectives that ended in step show that two hosts ran together."""
_SAMPLED_ROWS = 20_000
_COMPARED = 1000
_IN_STEP = 50_000
_START_UP_SPREAD = ev.SECOND
_Ends = dict[tuple[int, ...], int]


class Offset(NamedTuple):
    """What to add to a host's times."""

    offset: int
    uncertainty: int


def _ends(recording: Recording) -> _Ends:
    ends: _Ends = {}
    for block in recording.index[BlockKind.SPANS]:
        rows = recording.rows(block)
        done = rows[(rows[:, ev.GROUP] != 0) & (rows[:, ev.STATUS] == ev.DONE)].tolist()
        ends |= {tuple(row[ev.GROUP : ev.REPEAT + 1]): row[ev.END] for row in done}
        if len(ends) > _SAMPLED_ROWS:
            break
    return ends


def _compare(ours: Claimant, our_ends: _Ends, theirs: Claimant, their_ends: _Ends) -> Offset | None:
    """The offset, if the two ran together: members leave a collective together, and start-up roughly so."""
    if ours.shares_a_task(theirs) or ours.is_scheduled_apart(theirs):
        return None
    gaps = np.array([their_ends[key] - end for key, end in our_ends.items() if key in their_ends][:_COMPARED])
    if len(gaps):
        offset = int(np.median(gaps))
        deviations = np.abs(gaps - offset)
        if np.median(deviations) > _IN_STEP and not ours.overlaps(theirs):
            return None
        found = Offset(offset, int(np.percentile(deviations, 90)) + (100_000 if len(gaps) < 10 else 0))
    elif ours.claim.formed and theirs.claim.formed:
        found = Offset(theirs.claim.formed - ours.claim.formed, _START_UP_SPREAD)
    else:
        return None
    exact = len(gaps) >= 100 and found.uncertainty < ev.SECOND // 1000
    return found if exact or abs(found.offset) < MOST_SKEW else None


def _likeliest(candidates: list[Offset]) -> Offset:
    """Files of several runs pair up in several ways, and only the true pairs agree on the offset."""

    def rank(one: Offset) -> tuple[int, int, int]:
        votes = sum(abs(one.offset - other.offset) <= one.uncertainty + other.uncertainty for other in candidates)
        return -votes, one.uncertainty, abs(one.offset)

    return min(candidates, key=rank)


def align(recordings: Sequence[Recording], claimants: Sequence[Claimant]) -> list[Offset]:
    """Sets each claimant's offset and doubt too."""
    ends = list(map(_ends, recordings))
    by_clock: dict[object, list[int]] = defaultdict(list)
    for index, recording in enumerate(recordings):
        by_clock[tuple((job.host, job.booted) for job in recording.roster.jobs)].append(index)
    reference = max(
        by_clock.values(), key=lambda files: max((len(ends[i]), bool(claimants[i].claim.formed)) for i in files)
    )
    offsets = [Offset(0, 0)] * len(recordings)
    for files in by_clock.values():
        if files is reference:
            continue
        pairs = (_compare(claimants[i], ends[i], claimants[j], ends[j]) for i in files for j in reference)
        candidates = [offset for offset in pairs if offset]
        offset, uncertainty = _likeliest(candidates) if candidates else (0, _START_UP_SPREAD)
        for index in files:
            offsets[index] = Offset(offset if abs(offset) > uncertainty else 0, uncertainty)
            claimant = claimants[index]
            claimant.offset = offsets[index].offset
            claimant.heard += claimant.offset
            if not candidates and not (ends[index] and any(ends[j] for j in reference)):
                claimant.doubt = MOST_SKEW  # it took part in nothing that would show its clock
    return offsets
