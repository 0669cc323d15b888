"""Turn one process's own site numbers and device names into ids that hold across the job."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from tracetui.collector.source_code import Sources
from tracetui.events import types as ev
from tracetui.events.kinds import Role, SiteKind
from tracetui.model.roster import UNKNOWN_SITE, natural
from tracetui_probes.frames import GENERATED

_SCOPE_MASK = (1 << 29) - 1


class Activity(NamedTuple):
    """What entering a site stands for."""

    site: int
    kind: str
    tracks: tuple[int, ...]
    step: bool


class SiteIds:
    def __init__(self, process: int, emit: Callable[[ev.Event], None], sources: Sources) -> None:
        self.process = process
        self.activities: dict[int, Activity] = {}
        self.sources = sources
        self._emit = emit
        self._sites: dict[int, ev.Site] = {}
        self._published: set[int] = set()
        self._resolved: dict[tuple[object, int], int] = {}
        self._tracks: dict[tuple[str, str], int] = {}
        self._source_map: dict[tuple[str, int], tuple[str, int, str]] = {}
        self._task = ""
        self._cluster_scope = 0

    def frame(self, path: str, line: int, function: str) -> ev.Frame:
        place = self._source_map.get((path, line))
        if place is None and GENERATED in path:
            return ev.Frame(path, line, function, user=False)
        return self.sources.frame(*(place or (path, line, function)))

    def add_source_map(self, lines: list[Any]) -> None:
        self._source_map.update({(path, line): tuple(origin) for path, line, origin in lines})

    def set_task(self, task: ev.Task) -> None:
        if not (self._task and task.role == Role.SERVER):
            self._task = task.name
            # Hosts may know each other by different names, but they agree on the first task's port.
            first = task.cluster[min(task.cluster, key=natural)] if task.cluster else ""
            self._cluster_scope = ev.stable_id(first.rpartition(":")[2])

    def group(self, key: int, in_cluster: bool) -> int:
        scope = self._cluster_scope if in_cluster else self.process
        return (scope & _SCOPE_MASK | 1) << 32 | key & 0xFFFFFFFF

    @property
    def in_cluster(self) -> bool:
        return bool(self._task)

    def track(self, device: str = "", task: str = "") -> int:
        key = device, "" if task == self._task else task
        if key not in self._tracks:
            self._tracks[key] = ev.stable_id(self.process, *key)
            self._emit(ev.Track(t=ev.now(), process=self.process, id=self._tracks[key], device=device, worker=key[1]))
        return self._tracks[key]

    def add_site(self, fields: dict[str, Any]) -> None:
        frames, copies = fields.pop("frames"), fields.pop("copies", ())
        site = msgspec.convert(fields, ev.Site)
        site.frames = tuple(self.frame(*frame) for frame in frames)
        number = site.id
        self._sites[number] = site
        if site.size:
            return  # a collective is published with its caller
        site.copies = tuple(self.collective(copy, number) for copy in copies)
        if site.copy and site.traced:
            return
        if site.kind == SiteKind.CLOSURE:
            tracks = [self.track("CPU:0", site.name)]
        else:
            tracks = [self.track(device) for device in site.devices or [""]]
        step = site.kind == SiteKind.CLOSURE or (bool(site.devices) and site.kind != SiteKind.TURN)
        self.activities[number] = Activity(self._publish(site), site.kind, tuple(tracks), step)

    def collective(self, number: int, caller: int) -> int:
        """A collective as written, within the call that runs it."""
        if (number, caller) not in self._resolved:
            self._resolve(number, self._sites.get(number, UNKNOWN_SITE), caller)
        return self._resolved[number, caller]

    def unplanned(self, kind: str, size: int, caller: int) -> int:
        """One that passed through no Python, as in a loaded SavedModel."""
        if ((kind, size), caller) not in self._resolved:
            self._resolve((kind, size), ev.Site(t=ev.now(), id=0, kind=kind, size=size, traced=True), caller)
        return self._resolved[(kind, size), caller]

    def _resolve(self, key: object, site: ev.Site, caller: int) -> None:
        outer = self._sites.get(caller)
        if site.traced and outer:
            site = replace(
                site,
                frames=site.frames + outer.frames,
                inner=len(site.frames),
                purpose=outer.purpose or site.purpose,
                variable=site.variable or outer.variable,
            )
        self._resolved[key, caller] = self._publish(site)

    def _publish(self, site: ev.Site) -> int:
        identity = ev.stable_id(replace(site, t=0, id=0))
        if identity not in self._published:
            self._published.add(identity)
            self._emit(replace(site, id=identity))
        return identity
