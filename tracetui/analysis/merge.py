"""Diagnose several hosts' recordings together, as a hub would have."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tracetui.analysis.engine import Engine
from tracetui.analysis.multi_host import MultiHost
from tracetui.errors import UserError
from tracetui.events import types as ev
from tracetui.recording.blocks import EVENT_KINDS, BlockKind
from tracetui.recording.reader import Recording

_STEP = ev.SECOND // 2
_SAMPLED_ROWS = 20_000
_START_UP_SPREAD = ev.SECOND


class _Offset(NamedTuple):
    offset: int
    uncertainty: int


def distinct(recordings: Sequence[Recording]) -> list[Recording]:
    """Without a hub's copy of the others, unless it knows more, and without a file named twice."""
    kept = sorted(recordings, key=lambda recording: (len(recording.roster.jobs), recording.end), reverse=True)
    for recording in kept[:]:
        others = {process for other in kept if other is not recording for process in other.roster.members}
        if len(kept) > 1 and recording.roster.members.keys() <= others:
            kept.remove(recording)
    return [recording for recording in recordings if recording in kept]


def _check_one_job(recordings: Sequence[Recording]) -> None:
    clusters = {r: set(r.roster.layout.cluster.values()) for r in recordings}
    first = max(recordings, key=lambda recording: len(clusters[recording]))
    ports = {address.rpartition(":")[2] for address in clusters[first]}
    for other in recordings:
        own = {address.rpartition(":")[2] for address in clusters[other]}
        declares_a_task = any(member.process.task for member in other.roster.members.values())
        if other is not first and ports.isdisjoint(own) and (own or not ports or not declares_a_task):
            raise UserError(f"{first.path} and {other.path} are not parts of one cluster, so they cannot be merged")


def _ends(recording: Recording) -> dict[tuple[int, ...], int]:
    ends: dict[tuple[int, ...], int] = {}
    for block in recording.index[BlockKind.SPANS]:
        rows = recording.rows(block)
        done = rows[(rows[:, ev.GROUP] != 0) & (rows[:, ev.STATUS] == ev.DONE)].tolist()
        ends |= {tuple(row[ev.GROUP : ev.REPEAT + 1]): row[ev.END] for row in done}
        if len(ends) > _SAMPLED_ROWS:
            break
    return ends


def _formed_at(recording: Recording) -> int | None:
    return min((m.strategy.t for m in recording.roster.members.values() if m.strategy and m.task), default=None)


def _offsets(recordings: Sequence[Recording]) -> list[_Offset]:
    """Members leave a collective together, and finish start-up roughly together."""
    all_ends = list(map(_ends, recordings))
    reference = max(range(len(recordings)), key=lambda index: len(all_ends[index]))
    offsets = []
    for recording, ends in zip(recordings, all_ends):
        gaps = [all_ends[reference][key] - ends[key] for key in ends.keys() & all_ends[reference].keys()]
        ours, theirs = _formed_at(recording), _formed_at(recordings[reference])
        if gaps:
            offset = int(np.median(gaps))
            doubt = int(np.percentile(np.abs(np.array(gaps) - offset), 90)) + (100_000 if len(gaps) < 10 else 0)
        else:
            offset, doubt = theirs - ours if ours and theirs else 0, _START_UP_SPREAD
        offsets.append(_Offset(offset if abs(offset) > doubt else 0, doubt))
    return offsets


def merge(recordings: Sequence[Recording], target: Path, progress: Callable[[float], None]) -> None:
    """`target` exists and is empty."""
    _check_one_job(recordings)
    offsets = _offsets(recordings)
    stall_after = max((job.stall_after for recording in recordings for job in recording.roster.jobs), default=0)

    def complain(text: str) -> None:
        raise UserError(f"merging failed: {text.partition('. ')[0]}")

    engine = Engine(target, 2**60, stall_after, complain)
    hosts = MultiHost(engine, lambda t: engine.review(t, final=True))
    queue = sorted(
        (block.last + offsets[source].offset, block.number, source, block)
        for source, recording in enumerate(recordings)
        for kind in (BlockKind.SPANS, *EVENT_KINDS)
        for block in recording.index[kind]
    )
    now = reviewed = max(queue[0][0], 0) if queue else 0
    for recording, (offset, uncertainty) in zip(recordings, offsets):
        engine.add(
            *(ev.Clock(t=now, host=job.host, offset=offset, uncertainty=uncertainty) for job in recording.roster.jobs)
        )
    for position, (t, _, source, block) in enumerate(queue):
        if t - reviewed >= _STEP and t > now:
            for number, recording in enumerate(recordings):
                hosts.set_contact(number, recording.end + offsets[number].offset < now - 2 * ev.SECOND, now)
            engine.review(now)
            engine.flush(now)
            reviewed = t
            progress(position / len(queue))
        now = max(t, now)
        hosts.take(source, block, recordings[source].stored(block), offsets[source].offset)
    if outcome := hosts.outcome(now):
        engine.add(outcome)
    engine.review(now, final=True)
    engine.flush(now, last=True)
    engine.writer.close()
