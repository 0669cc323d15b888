"""Pair one process's beginnings and endings into spans."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from tracetui.collector.spool.site_ids import Activity, SiteIds
from tracetui.events import types as ev
from tracetui.events.kinds import SiteKind

Plan = tuple[bytes, int, int]
"""Device, or `*` for any; group key; instance key."""
Key = tuple[int, int, int]
"""Track, group and instance."""
_LAUNCHING = ("call", "session", "launch")
_GENERATION = 20_000
_TOO_LARGE = 2**56
"""For a time, a key or a thread. Only a mangled line has such a number."""


class Channel(NamedTuple):
    """One replica's membership of one group."""

    track: int
    group: int
    group_key: int
    device: bytes


class _Entered(NamedTuple):
    activity: Activity
    number: int
    begin: int
    plans: list[Plan]
    sightings: int


class SpanBuilder:
    def __init__(self, ids: SiteIds) -> None:
        self.rows: list[ev.Row] = []
        """Ended, and not yet taken."""
        self.logged = True
        self.group_sizes: dict[int, int] = {}
        self.ops: dict[Key, list[list[int]]] = {}
        """Rows in the making, oldest first: a graph's loop may have one key in flight twice."""
        self._ids = ids
        self._threads: dict[int, list[_Entered]] = defaultdict(list)
        self._planned: dict[Plan, int] = {}
        self._used: dict[Plan, int] = {}
        self._lasting: dict[Plan, int] = {}
        self._channels: dict[tuple[bytes, int], Channel] = {}
        self._turns: dict[Key, int] = {}
        self._older_turns: dict[Key, int] = {}
        self._sightings = 0
        self._caller = 0

    def enter(self, t: int, thread: int, number: int, keys: list[bytes]) -> None:
        if not (0 < t < _TOO_LARGE and 0 <= thread < _TOO_LARGE):
            raise ValueError
        activity = self._ids.activities[number]
        plans = self.plan(keys, number) if keys else []
        self._threads[thread].append(_Entered(activity, number, t, plans, self._sightings))
        if activity.kind in _LAUNCHING:
            self._caller = number
        elif activity.kind == SiteKind.TURN:
            self._sightings += 1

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
        activity, flags = entered.activity, 0
        if activity.step:
            unseen = (
                self._sightings == entered.sightings
                and (end or not entered.plans)
                and activity.kind != SiteKind.CLOSURE
            )
            flags = ev.STEP | ev.INFERRED if unseen else ev.STEP
        end = end and max(end, entered.begin)
        return [(track, activity.site, 0, thread, flags, entered.begin, 0, end, status) for track in activity.tracks]

    def channel(self, device: bytes, group_key: int, task: str) -> Channel:
        ids = self._ids
        channel = Channel(ids.track(device.decode(), task), ids.group(group_key, bool(task)), group_key, device)
        self._channels[device, group_key] = channel
        return channel

    def _skip(self, plan: Plan, site: int, t: int) -> None:
        device, group_key, instance = plan
        if channel := self._channels.get((device, group_key)):
            track, group = channel[:2]
        else:
            track, group = (
                self._ids.track(device.decode()),
                self._ids.group(group_key, self._ids.in_cluster),
            )
        self.rows.append((track, site, group, instance, self._turn((track, group, instance)), t, 0, t, ev.SKIPPED))

    def _turn(self, key: Key) -> int:
        return self._turns.get(key) or self._older_turns.get(key, 0)

    def arrive(self, t: int, channel: Channel, instance: int, kind: str) -> list[int]:
        if abs(instance) > _TOO_LARGE:
            raise ValueError
        track, group, group_key, device = channel
        key, plan = (track, group, instance), (device, group_key, instance)
        site = self._planned.pop(plan, None) or self._site_without_plan(plan, kind)
        self._used[plan] = site
        turn = self._turn(key)
        self._turns[key] = turn + 1
        if len(self._turns) > _GENERATION:
            self._older_turns, self._turns, self._used = self._turns, {}, {}
        self._sightings += 1
        row = [track, site, group, instance, turn, t, 0, 0, ev.OPEN]
        self.ops.setdefault(key, []).append(row)
        return row

    def _site_without_plan(self, plan: Plan, kind: str) -> int:
        _, group_key, instance = plan
        anywhere = b"*", group_key, instance
        if site := self._planned.get(anywhere):
            return site
        if number := self._lasting.get(plan) or self._lasting.get(anywhere):
            return self._ids.collective(number, self._caller)
        if site := self._used.get(plan):  # a graph's loop uses its key again
            return site
        return self._ids.unplanned(kind, self.group_sizes.get(group_key, 0), self._caller)

    def start(self, t: int, channel: Channel, instance: int, kind: str) -> None:
        for row in self.ops.get((channel.track, channel.group, instance), ()):
            if not row[ev.START]:
                row[ev.START] = max(t, row[ev.BEGIN])
                return
        self.arrive(t, channel, instance, kind)[ev.START] = t  # a V1 kernel logs its arrival only once

    def end(self, t: int, key: Key, status: int) -> None:
        rows = self.ops.get(key)
        if rows:
            track, site, group, instance, turn, begin, start, _, _ = rows.pop(0)
            self.rows.append((track, site, group, instance, turn, begin, start, t if t > begin else begin, status))
            if not rows:
                del self.ops[key]

    def close_ops(self, t: int, status: int, since: int = 0) -> None:
        for key, rows in list(self.ops.items()):
            while rows and rows[0][ev.BEGIN] >= since:
                self.end(t, key, status)

    def cut(self, t: int) -> None:
        """The process has ended."""
        self.close_ops(t, ev.CUT)
        for thread, stack in self._threads.items():
            self.rows += [row for entered in stack for row in self._rows_of(entered, thread, t, ev.CUT)]
        self.forget()

    def forget(self) -> None:
        """After a gap, what seems to be in flight may long have ended."""
        self.ops.clear()
        self._threads.clear()
        self._planned.clear()

    def open_rows(self) -> list[ev.Row]:
        rows: list[ev.Row] = [tuple(row) for rows in self.ops.values() for row in rows]  # type: ignore[misc]
        for thread, stack in self._threads.items():
            rows += [row for entered in stack for row in self._rows_of(entered, thread, 0, ev.OPEN)]
        return rows

    def mark_queued(self, device: bytes, instance: int) -> None:
        tracks = {channel.track for channel in self._channels.values() if channel.device == device}
        for (track, _, own), rows in self.ops.items():
            if own == instance and track in tracks:
                rows[0][ev.STATUS] = max(rows[0][ev.STATUS], ev.NCCL_QUEUED)

    def mark_launched(self, group_key: int, instance: int, participant: int) -> None:
        """NCCL numbers a process's participants in the order of their GPUs."""
        channels = [channel for channel in self._channels.values() if channel.group_key == group_key]
        channels.sort(key=lambda channel: int(channel.device.rpartition(b":")[2]))
        for channel in channels[participant : participant + 1]:
            for row in self.ops.get((channel.track, channel.group, instance), [])[:1]:
                row[ev.STATUS] = ev.NCCL_LAUNCHED
