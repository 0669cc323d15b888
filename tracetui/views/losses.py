"""How much of its time a job loses, by its notes and by its shares of time."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tracetui.events import types as ev
from tracetui.events.kinds import Severity
from tracetui.model.layout import Layout
from tracetui.model.timeline import State
from tracetui.recording.reader import Recording
from tracetui.views.moment import Moment

_HALF = 0.5
_LATELY = 300 * ev.SECOND
_LEAST_TIME = 5 * ev.SECOND
_LEAST_STEPS = 10
_GRID = 2 * ev.SECOND
"""A stretch ends on a multiple of this, so that the shares are not worked out again for every frame."""
_YOUNG = 30 * ev.SECOND
_LOST = [State.WAIT, State.TRANSFER, State.INPUT, State.PYTHON, State.TRACING, State.SAVING]


class Loss(NamedTuple):
    """A share of the job's time that is lost, and the state that takes most of it, unless a note says it."""

    share: float
    state: State | None = None


def speed_notes(moment: Moment) -> list[ev.Finding]:
    """The costliest first. While the job runs, those that are over come last, as they need no fixing now."""
    notes = [finding for finding in moment.findings if finding.severity == Severity.NOTE and finding.cost]
    if moment.has_happened(moment.roster.finished):
        return notes
    return sorted(notes, key=lambda note: note.cleared is not None)


def slow_lanes(moment: Moment) -> set[int]:
    """By number, those that the costliest note blames while it lasts, unless that is all of them."""
    parties = [party for note in speed_notes(moment)[:1] if note.cleared is None for party in note.culprits]
    lanes = {number for party in parties for number in moment.lanes_of(party)}
    return lanes if len(lanes) < len(moment.layout.stepping) else set()


def heavy_loss(moment: Moment) -> Loss | None:
    """If half the time or more is lost: lately, or over the whole of a job that has ended."""
    losses = [loss for loss in (_by_notes(moment), _by_shares(moment)) if loss and loss.share >= _HALF]
    return losses[0] if losses else None


def _by_notes(moment: Moment) -> Loss | None:
    leader, shares = moment.leader, []
    for note in speed_notes(moment):
        if moment.has_happened(moment.roster.finished):
            lasted = leader.last_step - min(moment.first_step, note.began)
        elif note.cleared is None:
            lasted = note.t - note.began  # its cost is as of this version
        else:
            continue
        shares.append(min((note.cost or 0) / max(lasted, 1), 0.99))
    return Loss(max(shares)) if shares else None  # no sum, since two notes may tell of the same time


def _by_shares(moment: Moment) -> Loss | None:
    leader = moment.leader
    began, ended = moment.first_step, leader.last_step
    if not moment.has_happened(moment.roster.finished):
        ended -= ended % (_GRID if ended - began < _YOUNG else 5 * _GRID)
        stalls = (finding.cleared or 0 for finding in moment.findings if finding.severity != Severity.NOTE)
        began = max(began, ended - _LATELY, *stalls)
    if leader.steps < _LEAST_STEPS or ended - began < _LEAST_TIME:
        return None
    return _lost_between(moment.recording, moment.layout, began, ended)


@lru_cache(4)
def _lost_between(recording: Recording, layout: Layout, began: int, ended: int) -> Loss | None:
    stepping = set(layout.stepping)
    lanes = [number for number, lane in enumerate(layout.lanes) if lane in stepping]
    spent = np.diff(recording.spent(np.array([began, ended])), axis=1).clip(0)[lanes, 0].sum(axis=0)
    # While its host is in Python or waits for a batch, a GPU may well be at work.
    lost = [state for state in _LOST if not (layout.gpu_tracks and state in (State.PYTHON, State.INPUT))]
    if not spent.any():
        return None
    return Loss(float(spent[lost].sum() / spent.sum()), max(lost, key=lambda state: spent[state]))
