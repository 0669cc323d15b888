"""The questions that rules ask of the model: who is missing, who is waiting, and for how long is too long."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

from tracetui.diagnosis import wording
from tracetui.events import types as ev
from tracetui.events.types import SECOND, Frames, Party, Span
from tracetui.model.live import Collective, Model
from tracetui.model.roster import Lane, Member, natural

STALL_FLOOR = 5 * SECOND
BEFORE_LEARNING = 20 * SECOND
WHILE_PREPARING = 300 * SECOND
"""How long a member may be busy importing, tracing or compiling before it is named all the same."""
MOST_PARTIES = 64
_FRAMES_PER_FILE = 3
_LONGEST_CLOSE = 70 * SECOND
"""Freeing a tf.data iterator may wait for its autotuner, which sleeps for up to a minute."""
_GRACEFUL_END = 60 * SECOND


def _order(lane: Lane) -> tuple[bool, list[str]]:
    return natural(str(lane))


class Snapshot:
    def __init__(self, model: Model, now: int, stall_after: int) -> None:
        model.settle()
        self.model = model
        self.roster = model.roster
        self.layout = model.roster.layout
        self.now = now
        self.stall_after = stall_after

    def site(self, span: Span) -> ev.Site:
        return self.roster.site(span.site)

    def lane(self, span: Span) -> Lane:
        return self.roster.lane(span.track)

    def name(self, lane: Lane) -> str:
        """A worker with one replica goes by its own name."""
        if len(self.layout.lanes_of_worker.get(lane.worker, ())) < 2 or not lane.device:
            return lane.worker
        return f"replica {self.layout.replica_ids.get(lane)} ({lane})"

    def names(self, lanes: Iterable[Lane]) -> list[str]:
        """Where several replicas of one worker are meant, their devices would only lengthen the sentence."""
        by_worker = defaultdict(list)
        for lane in sorted(set(lanes), key=_order):
            by_worker[lane.worker].append(lane)
        names = []
        for worker, own in by_worker.items():
            if len(own) == len(self.layout.lanes_of_worker.get(worker, ())):
                names.append(worker)
            else:
                names += (
                    [self.name(own[0])]
                    if len(own) == 1
                    else [f"replica {self.layout.replica_ids.get(lane)}" for lane in own]
                )
        return names

    @cached_property
    def pending(self) -> list[Collective]:
        return self.model.pending()

    @cached_property
    def _activities(self) -> dict[int, list[Span]]:
        by_process = defaultdict(list)
        spans = sorted(self.model.activities(), key=lambda span: span.begin)
        # A coordinator's thread for a dead worker waits an hour for its return, and holds nothing up.
        served = {span.instance: self.site(span).name for span in spans if self.site(span).kind == "closure"}
        idle = {thread for thread, name in served.items() if (worker := self.layout.workers.get(name)) and worker.exit}
        for span in spans:
            if span.track in self.roster.tracks and span.instance not in idle:
                by_process[self.roster.tracks[span.track].process].append(span)
        return by_process

    def activities(self, member: Member) -> list[Span]:
        """Outermost first."""
        return self._activities.get(member.id, [])

    def inside(self, member: Member, *kinds: str) -> Span | None:
        return next((span for span in reversed(self.activities(member)) if self.site(span).kind in kinds), None)

    @cached_property
    def living(self) -> list[Member]:
        return [member for member in self.roster.members.values() if not member.helper and not member.exit]

    def anyone_blocked(self) -> bool:
        """After a failure. A process outside any cluster needs nobody, so its work is its own."""
        waits = (m.error("uncaught") or (m.task and (self.activities(m) or m.stopped)) for m in self.living)
        return any(waits) or any(self.now - collective.began > SECOND for collective in self.pending[:1])

    def told_to_end(self, t: int) -> bool:
        ending = self.roster.ending
        return ending is not None and t >= ending.t - SECOND and self.model.progress < ending.t + _GRACEFUL_END

    def observed(self, worker: str) -> bool:
        """Whether silence from this worker means that it did nothing."""
        member = self.layout.workers.get(worker)
        if member is None or not member.process.traced or member.out_of_contact or "no-log" in member.milestones:
            return False
        return not member.gap_at or any(
            self.model.histories[t.id].last_collective > member.gap_at for t in member.tracks
        )

    def threshold(self, site: int, track: int) -> float:
        if self.stall_after:
            return self.stall_after
        if not self.model.repeats:
            return BEFORE_LEARNING
        return max(STALL_FLOOR, 2 * self.model.longest(site, self.now), 2 * self.model.step_period(track))

    def closing_input(self, member: Member) -> bool:
        span = self.inside(member, "input")
        return span is not None and self.site(span).name == "close"

    def preparing(self, member: Member) -> float:
        """The least patience that this member is owed, if it is importing, tracing, compiling or closing its input."""
        if self.inside(member, "import"):
            return WHILE_PREPARING if member.busy else BEFORE_LEARNING * 3
        if self.closing_input(member):
            return _LONGEST_CLOSE
        call = self.inside(member, "call", "session")
        if self.inside(member, "trace") or (call and not self.model.calls[call.site]):
            warming_up = max((self.model.histories[track.id].steps for track in member.tracks), default=0) < 2
            if member.busy and (warming_up or not self.stall_after):
                return WHILE_PREPARING if warming_up else BEFORE_LEARNING
        return 0

    def missing(self, collective: Collective) -> list[Lane]:
        present = {self.lane(span) for span in collective.spans}
        if not present or len(present) >= collective.size > 0:
            return []
        expected = {self.roster.lane(track) for track in self.model.groups[collective.key[0]]}
        if len(expected) < collective.size:  # the group has not met yet
            task = self.roster.owner(collective.spans[0].track).task
            workers = [name for name in task.cluster if not name.startswith(("ps:", "evaluator:"))] if task else []
            lanes = self.layout.lanes
            own = {
                w: [lanes[n] for n in self.layout.lanes_of_worker.get(w, [])] for w in workers or [min(present).worker]
            }
            seen = {lane.worker for lane in expected}
            if collective.size == len(own) > 1:
                expected |= {(mine or [Lane(w, "")])[0] for w, mine in own.items() if w not in seen}
            else:
                expected |= {lane for mine in own.values() for lane in mine}
        return sorted(expected - present, key=_order)

    def party(self, lane: Lane, doing: str, *stacks: Frames) -> Party:
        frames = {(frame.file, frame.line): frame for stack in stacks for frame in stack}
        return Party(lane.worker, self.layout.replica_ids.get(lane), lane.device, doing, tuple(frames.values()))

    def whole(self, worker: str) -> Lane:
        """The worker's replica if it has just one."""
        own = self.layout.lanes_of_worker.get(worker, [])
        return self.layout.lanes[own[0]] if len(own) == 1 else Lane(worker, "")

    def in_collective(self, spans: Iterable[Span], verb: str = "waits in") -> list[Party]:
        by_lane = {self.lane(span): self.site(span) for span in spans}
        return [
            self.party(lane, f"{verb} {describe(site)}", cited(site))
            for lane, site in sorted(by_lane.items(), key=lambda item: _order(item[0]))[:MOST_PARTIES]
        ]

    def at_call(self, member: Member, span: Span) -> Party:
        site = self.site(span)
        return self.party(
            self.whole(member.worker), WAITS_IN.get(site.kind, f"is in {site.name or 'a call'}"), cited(site)
        )

    def finding(
        self, kind: str, severity: ev.Severity, summary: str, advice: str, began: int, **more: object
    ) -> ev.Finding:
        return ev.Finding(t=self.now, kind=kind, severity=severity, summary=summary, advice=advice, began=began, **more)  # type: ignore[arg-type]

    def waited(self, since: int) -> str:
        return wording.duration(max(self.now - since, 0))


WAITS_IN = {
    "startup": "waits for the cluster to start",
    "coordinator": "waits for its workers",
    "closure": "waits for a worker's step",
    "session": "waits in Session.run",
    "input": "waits for input",
}


def nearest(frames: Frames) -> Frames:
    """The user's innermost few frames in each file, so that a library's depth hides no line of the script."""
    counts: dict[str, int] = defaultdict(int)
    kept = []
    for frame in frames:
        counts[frame.file] += frame.user
        if frame.user and counts[frame.file] <= _FRAMES_PER_FILE:
            kept.append(frame)
    return tuple(kept)


def cited(site: ev.Site) -> Frames:
    """Where it was written, and where it was called from."""
    if not site.inner:
        return nearest(site.frames)
    return (*nearest(site.frames[: site.inner])[:2], *nearest(site.frames[site.inner :])[:2])


def describe(site: ev.Site) -> str:
    return wording.operation(site) + (f" ({wording.purpose(site)})" if site.purpose else "")


def label(job: Snapshot, collective: Collective) -> str:
    """For example `all-reduce 925`."""
    kind = job.site(collective.spans[0]).kind
    return f"{'gather' if kind == 'all-gather' else kind} {collective.key[1]}"
