"""Diagnose several hosts' recordings together, as a hub would have."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec.structs import replace

from tracetui.analysis import clocks, identity
from tracetui.analysis.attempts import Attempt, Claimant, find_attempt, start_attempt
from tracetui.analysis.engine import Engine, Review
from tracetui.analysis.multi_host import MultiHost
from tracetui.analysis.pacing import Pacing
from tracetui.errors import UserError
from tracetui.events import types as ev
from tracetui.recording.blocks import EVENT_KINDS, BlockKind
from tracetui.recording.reader import Recording

_STEP = ev.SECOND // 2


def distinct(recordings: Sequence[Recording]) -> list[Recording]:
    """Without a hub's copy of the others, unless it knows more, and without a file named twice."""

    def contents(recording: Recording) -> set[object]:
        return {*recording.roster.members} or {(job.host, job.t) for job in recording.roster.jobs}

    kept = sorted(recordings, key=lambda recording: (len(recording.roster.jobs), recording.end), reverse=True)
    for recording in kept[:]:
        others = {item for other in kept if other is not recording for item in contents(other)}
        if len(kept) > 1 and contents(recording) <= others:
            kept.remove(recording)
    return [recording for recording in recordings if recording in kept]


def _claimants(recordings: Sequence[Recording]) -> list[Claimant]:
    claimants = [Claimant(identity.claim_of(recording.roster), heard=recording.end) for recording in recordings]
    fullest = max((claimant.claim.cluster for claimant in claimants), key=len)
    for claimant in claimants:
        # A task that died before it stated its cluster: we have the user's word that it is of this one.
        if claimant.claim.tasks and not claimant.claim.cluster:
            claimant.claim = replace(claimant.claim, cluster=fullest)
    return claimants


def _only_attempt(recordings: Sequence[Recording], claimants: list[Claimant]) -> Attempt:
    attempts: list[Attempt] = []
    for claimant in sorted(claimants, key=lambda claimant: (claimant.doubt, claimant.began)):
        if attempt := find_attempt(claimant, attempts):
            attempt.add(claimant)
        else:
            attempts.append(start_attempt(claimant, attempts))
    if len(attempts) == 1:
        return attempts[0]
    lines = [f"these are {len(attempts)} runs, and only the files of one can be merged:"]
    for attempt in sorted(attempts, key=lambda attempt: attempt.claimants[0].claim.began):
        began = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(attempt.claimants[0].claim.began / ev.SECOND))
        files = [str(r.path) for r, claimant in zip(recordings, claimants) if claimant in attempt.claimants]
        lines.append(f"  job {identity.shown(attempt.job)}, begun {began}: {' '.join(files)}")
    raise UserError("\n".join(lines))


def _fail(problem: str) -> None:
    raise UserError(f"merging failed: {problem}")


def merge(recordings: Sequence[Recording], target: Path, progress: Callable[[float], None]) -> None:
    """`target` exists and is empty."""
    claimants = _claimants(recordings)
    alignments = clocks.align(recordings, claimants)
    attempt = _only_attempt(recordings, claimants)
    engine = Engine(target, 2**60, 0, _fail)
    hosts, pacing = MultiHost(engine), Pacing(engine, lag=_STEP)
    queue = sorted(
        (block.last + alignments[collector].at(block.last), block.number, collector, block)
        for collector, recording in enumerate(recordings)
        for kind in (BlockKind.SPANS, *EVENT_KINDS)
        for block in recording.index[kind]
    )
    now = ticked = max(queue[0][0], 0) if queue else 0
    engine.add(ev.Identity(t=now, job=attempt.job, attempt=attempt.id))
    for recording, alignment in zip(recordings, alignments):
        for t, offset in [(now, alignment.start.offset), *zip(alignment.times[-1:], alignment.offsets[-1:])]:
            for job in recording.roster.jobs:
                engine.add(ev.Clock(t=t, host=job.host, offset=offset, uncertainty=alignment.start.uncertainty))
    for position, (t, _, collector, block) in enumerate(queue):
        if t - ticked >= _STEP and t > now:
            for number, claimant in enumerate(claimants):
                hosts.set_contact(number, claimant.heard < now - 2 * ev.SECOND, now)
            hosts.fold()
            pacing.update(now)
            if not pacing.is_calm or pacing.is_review_due(now):
                hosts.tick(now, Review.WHEN_DUE)
            ticked = t
            progress(position / len(queue))
        now = max(t, now)
        hosts.take(collector, block, recordings[collector].stored(block), t - block.last)
    hosts.tick(now, Review.FINAL)
    engine.flush(now, last=True)
    engine.close()
