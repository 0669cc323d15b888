"""What every view reads from, so that all of them agree."""

from collections import defaultdict
from enum import StrEnum
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from tracetui.analysis.timing import Timing, timing
from tracetui.diagnosis import wording
from tracetui.events import types as ev
from tracetui.events.kinds import MilestoneKind, PortState, SiteKind
from tracetui.model import timeline
from tracetui.model.layout import Lane
from tracetui.model.member import Member
from tracetui.model.tasks import trains
from tracetui.model.timeline import State
from tracetui.recording.blocks import BlockKind
from tracetui.recording.reader import Recording
from tracetui.recording.steps import first_step_end
from tracetui.recording.totals import Totals, TrackTotals, leader

_GPU_ROUND = 3 * ev.SECOND
_USAGE_ROUND = 6 * ev.SECOND
_SITE_VERBS = {
    SiteKind.IMPORT: "imports TensorFlow",
    SiteKind.STARTUP: "joins the cluster",
    SiteKind.COORDINATOR: "waits for workers",
}
_STATE_VERBS = {
    State.INPUT: "input",
    State.TRACING: "tracing",
    State.TRANSFER: "copies",
    State.SAVING: "saves",
    State.EVALUATING: "evaluates",
}
_SHOWS_FIRST = [
    State.UNKNOWN,
    State.WAIT,
    State.TRANSFER,
    State.TRACING,
    State.SAVING,
    State.EVALUATING,
    State.INPUT,
    State.TEARDOWN,
    State.STARTUP,
    State.INFERRED,
    State.COMPUTE,
]


class Unseen(StrEnum):
    """Why a lane has no state. The values are shown."""

    NOT_STARTED = "not started"
    NOT_OBSERVED = "not observed"
    NO_TENSORFLOW = "no TensorFlow yet"
    STOPPED = "stopped"
    FINISHED = "exited 0"
    ENDED = "ended"
    TRIMMED = "detail trimmed"


class LaneStatus(NamedTuple):
    """What a replica is doing at a moment, or why that cannot be seen, and the words for it."""

    verb: str
    state: State | Unseen
    detail: str = ""
    place: str = ""
    site_kind: SiteKind | None = None
    since: int = 0


def _prominence(status: LaneStatus) -> tuple[int, int]:
    return _SHOWS_FIRST.index(status.state if isinstance(status.state, State) else State.COMPUTE), -status.since


def _unseen(why: Unseen) -> LaneStatus:
    return LaneStatus(why.value, why)


def _exited(code: int | None) -> LaneStatus:
    if not code:
        return _unseen(Unseen.ENDED if code is None else Unseen.FINISHED)
    return LaneStatus(f"killed by {wording.signal_name(-code)}" if code < 0 else f"exited {code}", Unseen.ENDED)


def user_frames(site: ev.Site) -> ev.Frames:
    return tuple(frame for frame in site.frames if frame.user)


def site_place(site: ev.Site) -> str:
    return next((wording.place(frame) for frame in site.frames if frame.user), "")


class Moment:
    """The job as it stood at one time in a recording."""

    def __init__(self, recording: Recording, t: int, running: bool = False) -> None:
        """`running`: the recording is known to be growing."""
        self.recording = recording
        self.roster = recording.roster
        self.layout = recording.roster.layout
        self.t = t
        self.running = running
        self.is_latest = t >= recording.end

    @cached_property
    def findings(self) -> list[ev.Finding]:
        return self.roster.findings(None if self.is_latest else self.t)

    @cached_property
    def verdict(self) -> ev.Finding | None:
        return next(filter(ev.stands, self.findings), None)

    @cached_property
    def totals(self) -> Totals:
        return self.recording.totals(self.t)

    @cached_property
    def tracks(self) -> dict[int, TrackTotals]:
        return self.recording.track_totals(self.t)

    @cached_property
    def leader(self) -> TrackTotals:
        """The job's steps."""
        return leader(self.tracks, self.roster)

    @cached_property
    def first_step(self) -> int:
        """When it ended, or 0."""
        return first_step_end(self.recording, self.leader)

    @cached_property
    def timing(self) -> Timing:
        """Of the run so far."""
        return timing(self.recording, None, self.t)

    @property
    def step_count(self) -> int:
        """How many steps the totals are of."""
        return self.leader.steps

    @property
    def count_doubt(self) -> int:
        """How far the counts of replicas in step may differ: in a running job, some are always a step ahead."""
        return 0 if self.has_happened(self.roster.finished) else 1

    def has_happened(self, event: ev.Event | None) -> bool:
        return event is not None and (self.is_latest or event.t <= self.t)

    @cached_property
    def workers(self) -> dict[str, Member]:
        """Each worker's main process at this time."""
        workers = dict(self.layout.workers)
        if not self.is_latest:
            started = [m for m in self.roster.members.values() if not m.helper and m.started <= self.t]
            earlier = {member.worker: member for member in started}
            workers |= {name: member for name, member in earlier.items() if workers[name].started > self.t}
        return workers

    def name(self, lane: Lane) -> str:
        """A worker with one replica goes by its own name, and so do the replicas of a lone worker."""
        if len(self.layout.lanes_of_worker.get(lane.worker, ())) < 2 or not lane.device:
            return lane.worker
        return lane.device if len(self.layout.names) == 1 else str(lane)

    @cached_property
    def culprits(self) -> dict[int, ev.Party]:
        """By lane number."""
        parties = self.verdict.culprits if self.verdict else []
        return {number: party for party in reversed(parties) for number in self.lanes_of(party)}

    def lanes_of(self, party: ev.Party) -> list[int]:
        own = self.layout.lanes_of_worker.get(party.worker, [])
        return [number for number in own if self.layout.lanes[number].device == party.device] or own

    @cached_property
    def statuses(self) -> list[LaneStatus]:
        """By lane number."""
        detailed = self.recording.has_detail(self.t, self.t)
        idle = LaneStatus("in Python", State.PYTHON) if detailed else _unseen(Unseen.TRIMMED)
        seen = self._open_statuses() if detailed else {}
        statuses = []
        for lane in self.layout.lanes:
            busy = min(seen.get(lane, []) + seen.get(Lane(lane.worker, ""), []), key=_prominence, default=None)
            if member := self.workers.get(lane.worker):
                is_exiting = self.has_happened(member.milestones.get(MilestoneKind.EXITING))
                otherwise = LaneStatus("exiting", State.TEARDOWN) if is_exiting else idle
                statuses.append(self._why_unseen(member) or busy or otherwise)
            else:
                closed = self.roster.ports.get(lane.worker) == PortState.CLOSED
                statuses.append(busy or _unseen(Unseen.NOT_STARTED if closed else Unseen.NOT_OBSERVED))
        return statuses

    def _why_unseen(self, member: Member) -> LaneStatus | None:
        if member.started > self.t:
            return _unseen(Unseen.NOT_STARTED)
        if member.exit and self.has_happened(member.exit):
            return _exited(member.exit.code)
        t = None if self.is_latest else self.t
        if member.lost_contact.holds_at(t):
            return _unseen(Unseen.NOT_OBSERVED)
        if member.stops.holds_at(t):
            return _unseen(Unseen.STOPPED)
        return None if member.tracing.holds_at(t) else _unseen(Unseen.NO_TENSORFLOW)

    def _open_statuses(self) -> dict[Lane, list[LaneStatus]]:
        roster, rows = self.roster, timeline.as_of(self.recording.spans(self.t, self.t), self.t)
        is_open = (rows[:, ev.STATUS] >= ev.OPEN) & (rows[:, ev.STATUS] < ev.GPU_BEHIND)
        ops = timeline.collectives(rows, roster, self.t + 1)
        incomplete = set(map(tuple, ops.rows[ops.ready > self.t, ev.GROUP : ev.REPEAT + 1].tolist()))
        unknown = set(ops.rows[~ops.known & (ops.end > self.t), ev.TRACK].tolist())
        found, status_at = defaultdict(list), cache(self._status_at)
        for track, site, group, instance, repeat, begin in rows[is_open, : ev.START].tolist():
            if track in roster.tracks and not roster.owner(track).helper and (group or not repeat & ev.BACKGROUND):
                state = State.WAIT if (group, instance, repeat) in incomplete else State.TRANSFER
                if track in unknown:
                    state = State.UNKNOWN
                status = status_at(site, state if group else None, 0 if group else repeat)
                found[roster.lane(track)].append(status._replace(since=begin))
        return found

    def _status_at(self, site_id: int, in_collective: State | None, flags: int) -> LaneStatus:
        site = self.roster.site(site_id)
        if in_collective:
            verb = {State.WAIT: "waits", State.TRANSFER: "transfers", State.UNKNOWN: "queued"}[in_collective]
            return LaneStatus(verb, in_collective, f"in {site.kind}", site_place(site), site.kind)
        state = timeline.state_of(site, flags)
        if timeline.closes_input(site):
            return LaneStatus("frees its dataset iterator", state, place=site_place(site), site_kind=site.kind)
        if site.kind in _SITE_VERBS:
            return LaneStatus(_SITE_VERBS[site.kind], state, site_kind=site.kind)
        return LaneStatus(_STATE_VERBS.get(state, "runs"), state, site.name, site_place(site), site.kind)

    @cached_property
    def usage(self) -> dict[str, ev.Usage]:
        """The latest readings of CPU and memory, by worker. One that ended before the others has none."""
        names = {member.id: name for name, member in self.workers.items()}
        readings: dict[str, ev.Usage] = {}
        newest = 0
        for reading in self.recording.events_before(BlockKind.USAGE, self.t):
            newest = max(newest, reading.t)
            if reading.t < newest - _USAGE_ROUND or len(readings) == len(names):
                break
            if reading.process in names:
                readings.setdefault(names[reading.process], reading)
        return readings

    @cached_property
    def gpus(self) -> dict[tuple[str, str], ev.GpuSample]:
        """The latest samples, by host and address."""
        samples: dict[tuple[str, str], ev.GpuSample] = {}
        newest = 0
        for sample in self.recording.events_before(BlockKind.GPUS, self.t):
            newest = max(newest, sample.t)
            if sample.t < newest - _GPU_ROUND:
                break
            samples.setdefault((sample.host, sample.address), sample)
        return dict(sorted(samples.items()))

    @cached_property
    def lane_gpus(self) -> dict[int, ev.GpuSample]:
        by_address = {(s.host, address): s for s in self.gpus.values() for address in (s.address, *s.instances)}
        found = {}
        for number, lane in enumerate(self.layout.lanes if by_address else ()):
            member = self.workers.get(lane.worker)
            if member and (sample := by_address.get((member.process.host, member.gpus.get(lane.device, "")))):
                found[number] = sample
        return found

    @cached_property
    def clock_doubt(self) -> int:
        """How far two hosts' times may be out with each other."""
        return sum(sorted(clock.uncertainty for clock in self.roster.clocks.values())[-2:])

    @cached_property
    def spent(self) -> timeline.Mix:
        """Time so far, by lane and state."""
        return self.recording.spent(np.array([self.t]))[:, 0]


def joins_collectives(lane: Lane) -> bool:
    """Parameter servers and evaluators are in the cluster, but in no group."""
    return bool(lane.device) or trains(lane.worker)
