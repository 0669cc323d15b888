"""The job as it stood at one time. Every view reads from this, so all of them agree."""

from __future__ import annotations

from collections import defaultdict
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from tracetui.diagnosis import wording
from tracetui.events import types as ev
from tracetui.model import timeline
from tracetui.model.roster import Lane, Member
from tracetui.model.timeline import State
from tracetui.recording.blocks import BlockKind
from tracetui.recording.reader import Recording
from tracetui.recording.totals import Totals, TrackTotals

NOT_OBSERVED = "not observed"
CLEAN_EXIT = "exited 0"
_GPU_ROUND = 3 * ev.SECOND
_VERBS = {"import": "imports TensorFlow", "startup": "joins the cluster", "coordinator": "waits for workers"}
_SHOWS_FIRST = [State.WAIT, State.TRANSFER, State.TRACING, State.INPUT, State.STARTUP, State.INFERRED, State.COMPUTE]


class Activity(NamedTuple):
    """What a replica is doing. With no state, nothing of it can be seen, and the verb says why."""

    verb: str
    state: State | None = None
    since: int = 0
    detail: str = ""
    place: str = ""


def _prominence(activity: Activity) -> tuple[int, int]:
    return _SHOWS_FIRST.index(activity.state or State.COMPUTE), -activity.since


def user_frames(site: ev.Site) -> ev.Frames:
    return tuple(frame for frame in site.frames if frame.user)


def site_place(site: ev.Site) -> str:
    return next((wording.place(frame) for frame in site.frames if frame.user), "")


class Moment:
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
        """The replica that has run the most steps."""
        return max(self.tracks.values(), key=lambda track: track.steps, default=TrackTotals())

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
    def activities(self) -> list[Activity]:
        """By lane number."""
        seen = self._open_activities() if self.recording.has_detail(self.t, self.t) else None
        idle = Activity("detail trimmed") if seen is None else Activity("in Python", State.PYTHON)
        activities = []
        for lane in self.layout.lanes:
            member = self.workers.get(lane.worker)
            own = seen.get(lane, []) + seen.get(Lane(lane.worker, ""), []) if seen else []
            busy = min(own, key=_prominence) if own else None
            if unseen := self._why_unseen(lane, member):
                activities.append(busy if busy and member is None else Activity(unseen))
            else:
                activities.append(busy or idle)
        return activities

    def _why_unseen(self, lane: Lane, member: Member | None) -> str:
        if member is None:
            return "not started" if self.roster.ports.get(lane.worker) == "closed" else NOT_OBSERVED
        if member.started > self.t:
            return "not started"
        if member.exit and self.has_happened(member.exit):
            return wording.exit_status(member.exit.code).removeprefix("was ").replace(" with code", "")
        if member.out_of_contact and self.is_latest:
            return NOT_OBSERVED
        if member.vitals and member.vitals.stopped and self.has_happened(member.vitals):
            return "stopped"
        return "" if member.process.traced else "no TensorFlow yet"

    def _open_activities(self) -> dict[Lane, list[Activity]]:
        roster, rows = self.roster, timeline.as_of(self.recording.spans(self.t, self.t), self.t)
        is_open = rows[:, ev.STATUS] >= ev.OPEN
        ops = timeline.collectives(rows, roster, self.t + 1)
        unmet = set(map(tuple, ops.rows[ops.ready > self.t, ev.GROUP : ev.REPEAT + 1].tolist()))
        found, described = defaultdict(list), cache(self._described)
        for track, site, group, instance, turn, begin in rows[is_open, : ev.START].tolist():
            if track in roster.tracks and not roster.owner(track).helper:
                meets = (State.WAIT if (group, instance, turn) in unmet else State.TRANSFER) if group else None
                verb, state, _, detail, place = described(site, meets, turn & ev.INFERRED)
                found[roster.lane(track)].append(Activity(verb, state, begin, detail, place))
        return found

    def _described(self, site_id: int, meets: State | None, flags: int) -> Activity:
        site = self.roster.site(site_id)
        if meets:
            verb = "waits" if meets == State.WAIT else "transfers"
            return Activity(verb, meets, 0, f"in {site.kind}", site_place(site))
        state = timeline.state_of(site, flags)
        if site.kind in _VERBS:
            return Activity(_VERBS[site.kind], state)
        verb = {State.INPUT: "input", State.TRACING: "tracing", State.TRANSFER: "copies"}.get(state, "runs")
        return Activity(verb, state, 0, site.name, site_place(site))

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


def on_gpu(lane: Lane) -> bool:
    return lane.device.startswith("GPU")


def joins_collectives(lane: Lane) -> bool:
    """Parameter servers and evaluators are in the cluster, but in no group."""
    return bool(lane.device) or not lane.worker.startswith(("ps:", "evaluator:"))
