"""Pair one process's beginnings and endings into spans."""

from collections import defaultdict
from typing import NamedTuple

from tracetui.collector.spool.call_contents import CallContents
from tracetui.collector.spool.device_times import DeviceTimes
from tracetui.collector.spool.site_ids import ActivitySite, SiteIds
from tracetui.events import types as ev
from tracetui.events.kinds import SiteKind
from tracetui_probes.protocol import EXPLICIT_NCCL_GROUP

Plan = tuple[bytes, int, int]
"""Device, or `*` for any; group key; instance key."""
ReplicaKey = tuple[int, int, int]
"""Track, group and instance: one replica's use of an instance key."""
_LAUNCHING = (SiteKind.CALL, SiteKind.SESSION, SiteKind.LAUNCH)
_MAY_OVERLAP_STEPS = (SiteKind.INPUT, SiteKind.SAVING)
_GENERATION = 20_000
_TOO_LARGE = 2**56
"""For a time, a key or a thread. Only a mangled line has such a number."""


class Membership(NamedTuple):
    """One replica's membership of one group."""

    track: int
    group: int
    group_key: int
    device: bytes


class Thinned(NamedTuple):
    """What stands in for the log of a call."""

    flags: tuple[int, ...]
    """For each of its tracks."""
    training_steps: int
    collective_spans: int


class _Entered(NamedTuple):
    """An activity that a thread is in."""

    activity: ActivitySite
    begin: int
    plans: list[Plan]
    sightings: int
    thinned: Thinned | None


class SpanBuilder:
    """One process's activities and collectives in flight, and the spans of those that have ended."""

    def __init__(self, ids: SiteIds) -> None:
        self.rows: list[ev.Row] = []
        """Ended, and not yet taken."""
        self.calls = CallContents(ids, self.rows)
        self.logged = True
        self.group_sizes: dict[int, int] = {}
        self.explicit_nccl_devices: dict[int, list[bytes]] = {}
        """For each NcclAllReduce op."""
        self.xla_launched = 0
        """When XLA last launched a collective."""
        self._ops: dict[ReplicaKey, list[list[int]]] = {}
        """Rows in the making, oldest first: a graph's loop may have one key in flight twice."""
        self.device_times = DeviceTimes(ids)
        self._ids = ids
        self._threads: dict[int, list[_Entered]] = defaultdict(list)
        self._planned: dict[Plan, int] = {}
        self._used: dict[Plan, int] = {}
        self._lasting: dict[Plan, int] = {}
        self.memberships: dict[tuple[bytes, int], Membership] = {}
        self._repeats: dict[ReplicaKey, int] = {}
        self._older_repeats: dict[ReplicaKey, int] = {}
        self.collective_spans = 0
        """So far, with those that were left out."""
        self._sightings = 0
        self._queued_at_once: set[tuple[int, int]] = set()
        """Tracks and sites."""
        self._caller = 0
        self._stepping_threads: set[int] = set()
        self._calls_that_ran_replicas = 0

    @property
    def steps(self) -> int:
        """So far, as the user's own log counts them."""
        return self.calls.training_steps or self._calls_that_ran_replicas

    @property
    def has_open_collectives(self) -> bool:
        return bool(self._ops)

    def take_rows(self) -> list[ev.Row]:
        taken = self.rows[:]
        self.rows.clear()
        return taken

    def enter(self, t: int, thread: int, number: int, keys: list[bytes], thinned: Thinned | None = None) -> None:
        if not (0 < t < _TOO_LARGE and 0 <= thread < _TOO_LARGE):
            raise ValueError
        activity = self._ids.activity_sites[number]
        plans = self.plan(keys, number) if keys else []
        self._threads[thread].append(_Entered(activity, t, plans, self._sightings, thinned))
        if activity.plan:
            self.calls.enter(t, thread, number, activity.plan, thinned.training_steps if thinned else 0)
        if thinned:
            self.collective_spans += thinned.collective_spans
        if activity.flags & ev.STEP:
            self._stepping_threads.add(thread)
        if activity.kind in _LAUNCHING:
            self._caller = number
        elif activity.kind == SiteKind.INPUT:
            self.calls.python_fetches += 1
        elif activity.kind == SiteKind.TURN:
            self._sightings += 1
        elif activity.kind == SiteKind.TRAINING_STEP:
            self.calls.training_steps += 1

    def plan(self, words: list[bytes], caller: int = 0) -> list[Plan]:
        plans, resolve, fields = [], self._ids.collective, iter(words)
        for device, group, instance, site in zip(fields, fields, fields, fields):
            plans.append((device, int(group), int(instance)))
            self._planned[plans[-1]] = resolve(int(site), caller)
        if len(self._planned) > 10 * _GENERATION:  # with no log, nothing takes them off
            self._planned = {plan: self._planned[plan] for plan in plans}
        return plans

    def plan_lasting(self, device: bytes, group: int, instance: int, site: int) -> None:
        self._lasting[device, group, instance] = site
        if group == EXPLICIT_NCCL_GROUP:
            self.explicit_nccl_devices.setdefault(instance, []).append(device)

    def leave(self, t: int, thread: int, failed: bool) -> None:
        if not 0 < t < _TOO_LARGE:
            raise ValueError
        stack = self._threads.get(thread)
        if not stack:
            return  # it was entered before a fork or a gap
        entered = stack.pop()
        if not stack:
            del self._threads[thread]
            if not self._threads:
                self._used.clear()
        if entered.activity.plan:
            self.calls.leave(t, thread, failed)
        elif entered.activity.kind == SiteKind.INPUT:
            self.calls.python_fetches -= 1
        if entered.activity.flags & ev.STEP and not failed:
            self._calls_that_ran_replicas += 1
        for plan in entered.plans:
            site = self._planned.pop(plan, None)
            if site and not failed and self.logged and plan[0] != b"*" and abs(plan[2]) < _TOO_LARGE:
                self._skip(plan, site, t)
        if failed and entered.activity.kind in _LAUNCHING:
            self.close_ops(t, ev.FAILED, since=entered.begin)  # failing to resolve logs no end
        self.rows += self._rows_of(entered, thread, t, ev.FAILED if failed else ev.DONE)

    def unwind(self, t: int, thread: int) -> None:
        while thread in self._threads:
            self.leave(t, thread, failed=True)

    def _rows_of(self, entered: _Entered, thread: int, end: int, status: int) -> list[ev.Row]:
        activity, flags = entered.activity, entered.activity.flags
        if activity.kind in _MAY_OVERLAP_STEPS and self._stepping_threads and thread not in self._stepping_threads:
            flags |= ev.BACKGROUND
        end = end and max(end, entered.begin)
        if entered.thinned:
            return [
                (track, activity.site, 0, thread, flags | more, entered.begin, 0, end, status)
                for track, more in zip(activity.tracks, entered.thinned.flags)
            ]
        if flags & ev.STEP:
            unseen = self._sightings == entered.sightings and activity.kind != SiteKind.CLOSURE
            if unseen and (end or not entered.plans):
                flags |= ev.INFERRED
        start = 0
        if not end and activity.kind in _LAUNCHING and self.xla_launched >= entered.begin:
            start = self.xla_launched
        return [
            (track, activity.site, 0, thread, flags, entered.begin, start, end, status) for track in activity.tracks
        ]

    def join(self, device: bytes, group_key: int, task: str) -> Membership:
        ids = self._ids
        membership = Membership(ids.track(device.decode(), task), ids.group(group_key, bool(task)), group_key, device)
        self.memberships[device, group_key] = membership
        return membership

    def _skip(self, plan: Plan, site: int, t: int) -> None:
        device, group_key, instance = plan
        if membership := self.memberships.get((device, group_key)):
            track, group = membership[:2]
        else:
            track, group = self._ids.track(device.decode()), self._ids.group(group_key, self._ids.in_cluster)
        self.rows.append((track, site, group, instance, self._repeat((track, group, instance)), t, 0, t, ev.SKIPPED))

    def _repeat(self, key: ReplicaKey) -> int:
        return self._repeats.get(key) or self._older_repeats.get(key, 0)

    def arrive(self, t: int, membership: Membership, instance: int, kind: SiteKind, is_v1: bool = False) -> list[int]:
        """Outside a cluster, the start and NCCL's queueing follow at once, so the probes turn their lines off."""
        if abs(instance) > _TOO_LARGE:
            raise ValueError
        track, group, group_key, device = membership
        key, plan = (track, group, instance), (device, group_key, instance)
        site = self._planned.pop(plan, None) or self._site_without_plan(plan, kind)
        self._used[plan] = site
        repeat = self._repeat(key)
        self._repeats[key] = repeat + 1
        if len(self._repeats) > _GENERATION:
            self._older_repeats, self._repeats, self._used = self._repeats, {}, {}
        self._sightings += 1
        self.collective_spans += 1
        row = [track, site, group, instance, repeat, t, 0, 0, ev.OPEN]
        if not (is_v1 or self._ids.in_cluster):
            row[ev.START] = t
            if (track, site) in self._queued_at_once:
                row[ev.STATUS] = ev.NCCL_QUEUED
        self._ops.setdefault(key, []).append(row)
        return row

    def _site_without_plan(self, plan: Plan, kind: SiteKind) -> int:
        _, group_key, instance = plan
        anywhere = b"*", group_key, instance
        if site := self._planned.get(anywhere):
            return site
        if number := self._lasting.get(plan) or self._lasting.get(anywhere):
            return self._ids.collective(number, self._caller)
        if site := self._used.get(plan):  # a graph's loop uses its key again
            return site
        return self._ids.unplanned(kind, self.group_sizes.get(group_key, 0), self._caller)

    def start(self, t: int, membership: Membership, instance: int, kind: SiteKind, is_v1: bool) -> None:
        rows = self._ops.get((membership.track, membership.group, instance), ())
        for row in rows:
            if not row[ev.START] or (row[ev.START] == row[ev.BEGIN] and not is_v1):
                row[ev.START] = max(t, row[ev.BEGIN])
                return
        if is_v1 or not rows:  # a V1 kernel logs its arrival only once
            self.arrive(t, membership, instance, kind, is_v1)[ev.START] = t

    def queue_for_nccl(self, row: list[int]) -> None:
        row[ev.STATUS] = ev.NCCL_QUEUED
        self._queued_at_once.add((row[ev.TRACK], row[ev.SITE]))

    def end(self, t: int, key: ReplicaKey, status: int) -> None:
        rows = self._ops.get(key)
        if rows:
            track, site, group, instance, repeat, begin, start, _, _ = rows.pop(0)
            row = track, site, group, instance, repeat, begin, start, t if t > begin else begin, status
            self.rows.append(self.device_times.timed(row, t) if self.device_times.streams else row)
            if not rows:
                del self._ops[key]
            if site in self.calls.by_turn_site and status == ev.DONE:
                self.calls.end_turn_part(t, site)

    def close_ops(self, t: int, status: int, since: int = 0) -> None:
        for key, rows in list(self._ops.items()):
            while rows and rows[0][ev.BEGIN] >= since:
                self.end(t, key, status)

    def cut(self, t: int) -> None:
        """The process has ended."""
        self.close_ops(t, ev.CUT)
        self.calls.cut(t)
        for thread, stack in self._threads.items():
            self.rows += [row for entered in stack for row in self._rows_of(entered, thread, t, ev.CUT)]
        self.forget()

    def forget(self) -> None:
        """After a gap, what seems to be in flight may long have ended."""
        self.device_times.read(0, b"")
        self._ops.clear()
        self._threads.clear()
        self._planned.clear()
        self.calls = CallContents(self._ids, self.rows, self.calls.training_steps)

    def open_rows(self) -> list[ev.Row]:
        rows: list[ev.Row] = [tuple(row) for rows in self._ops.values() for row in rows]  # type: ignore[misc]
        if self.device_times.streams:
            rows = [self.device_times.timed(row, ev.now()) for row in rows]
        for thread, stack in self._threads.items():
            rows += [row for entered in stack for row in self._rows_of(entered, thread, 0, ev.OPEN)]
        return rows + self.calls.open_rows()

    def in_flight(self, membership: Membership, instance: int, short_of: int) -> list[int] | None:
        """The oldest open row of that key that has not reached a status, for a log source to mark."""
        for row in self._ops.get((membership.track, membership.group, instance), ()):
            if row[ev.STATUS] < short_of:
                return row
        return None
