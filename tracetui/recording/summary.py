"""The coarse timeline that stands in for detail when zoomed out."""

from typing import Annotated, NamedTuple

import msgspec
import numpy as np
from msgspec import Meta, Struct

from tracetui.events import types as ev
from tracetui.model.layout import Lane
from tracetui.model.roster import Roster
from tracetui.model.timeline import Ints, Mix, State
from tracetui.recording.blocks import Damaged

BINS = 32
_FULL = 255
_STATES = tuple(state.name.lower() for state in State)
_VERSION_1_STATES = ("compute", "wait", "transfer", "input", "tracing", "inferred", "python", "startup")
PerBin = Annotated[list[ev.Count], Meta(min_length=BINS, max_length=BINS)]


class StepBins(NamedTuple):
    """For each cell of a stretch, the steps that ended in it. Only the ratio of `took` to `steps` means anything."""

    slowest: Ints
    steps: Ints
    took: Ints

    @classmethod
    def of(cls, ended: Ints, took: Ints, edges: Ints) -> StepBins:
        bins = cls(*np.zeros((3, len(edges) - 1), np.int64))
        bins.add(ended, edges, took, np.ones_like(took), took)
        return bins

    def add(self, times: Ints, edges: Ints, slowest: Ints, steps: Ints, took: Ints) -> None:
        cells = np.clip(np.searchsorted(edges, times) - 1, 0, len(edges) - 2)
        np.maximum.at(self.slowest, cells, slowest)
        np.add.at(self.steps, cells, steps)
        np.add.at(self.took, cells, took)

    @property
    def mean(self) -> Ints:
        """0 where no step ended."""
        return self.took // np.maximum(self.steps, 1)


class Summary(Struct):
    """A stretch of the timeline in BINS equal parts."""

    lanes: list[tuple[str, str]]
    before: bytes
    """float64 by lane and state: time spent before this stretch."""
    during: bytes
    """The same, within it."""
    bins: bytes
    """uint8 by bin, lane and state: 255ths of a bin."""
    slowest_steps: PerBin
    states: Annotated[tuple[str, ...], Meta(max_length=64)] = _VERSION_1_STATES
    step_counts: PerBin | None = None
    step_time: PerBin | None = None

    @classmethod
    def of(cls, roster: Roster, before: Mix, mix: Mix, edges: Ints, steps: StepBins) -> Summary:
        shares = np.ceil(mix / np.maximum(np.diff(edges), 1)[:, None] * _FULL).clip(0, _FULL).astype(np.uint8)
        lanes = [(lane.worker, lane.device) for lane in roster.layout.lanes]
        bins = shares.transpose(1, 0, 2).tobytes()
        slowest, counts, took = (part.tolist() for part in steps)
        return cls(lanes, before.tobytes(), mix.sum(axis=1).tobytes(), bins, slowest, _STATES, counts, took)

    def __post_init__(self) -> None:
        cells = len(self.lanes) * len(self.states)
        if not len(self.before) == len(self.during) == cells * 8 or len(self.bins) != cells * BINS:
            raise Damaged("a summary has the wrong size")

    def spent(self, shares: Mix, roster: Roster) -> Mix:
        """Time by lane, point and state, from the start of the run to these shares of the stretch."""
        bins = np.frombuffer(self.bins, np.uint8).reshape(BINS, len(self.lanes) * len(self.states)).astype(np.float32)
        weights = (np.append(shares, 1)[:, None] * BINS - np.arange(BINS)).clip(0, 1).astype(np.float32)
        sums = np.einsum("pb,bc->pc", weights, bins)  # not `@`, which wakes BLAS's spinning threads
        spent = np.frombuffer(self.before) + np.frombuffer(self.during) * (sums[:-1] / np.maximum(sums[-1], 1))
        spent[~np.isfinite(spent)] = 0
        by_point = spent.reshape(len(shares), len(self.lanes), len(self.states))
        return self._on_current_lanes(self._in_current_states(by_point).transpose(1, 0, 2), roster)

    def _in_current_states(self, spent: Mix) -> Mix:
        """Time in a state that this release does not know is left out."""
        if self.states == _STATES:
            return spent
        current = np.zeros((*spent.shape[:2], len(_STATES)))
        for index, name in enumerate(self.states):
            if name in _STATES:
                current[:, :, _STATES.index(name)] = spent[:, :, index]
        return current

    def _on_current_lanes(self, spent: Mix, roster: Roster) -> Mix:
        lanes = roster.layout.lanes
        if self.lanes == lanes:
            return spent
        stored = {Lane(*lane): index for index, lane in enumerate(self.lanes)}
        index = [stored.get(lane, stored.get(Lane(lane.worker, ""), -1)) for lane in lanes]
        return np.concatenate([spent, np.zeros((1, *spent.shape[1:]))])[index]


summary_decoder = msgspec.msgpack.Decoder(Summary)
