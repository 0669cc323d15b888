"""Turn one process's own site numbers and device names into ids that hold across the job."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from tracetui.analysis.identity import collective_scope
from tracetui.collector.source_code import Sources
from tracetui.events import types as ev
from tracetui.events.kinds import Role, SiteKind
from tracetui.model.roster import UNKNOWN_SITE
from tracetui_probes.call_plan import CallPlan
from tracetui_probes.frames import GENERATED

_SCOPE_MASK = (1 << 29) - 1
_FLAGS_OF_KIND = {
    SiteKind.CLOSURE: ev.STEP,
    SiteKind.TRAINING_STEP: ev.TIMING | ev.TRAINED,
    SiteKind.SAVING: ev.TIMING,
    SiteKind.EVALUATING: ev.TIMING,
}


class ActivitySite(NamedTuple):
    """A site that a thread can enter, and the tracks that then get a span."""

    site: int
    kind: SiteKind
    tracks: tuple[int, ...]
    flags: int
    plan: CallPlan | None
    """For a call that trains or fetches input."""
    parts: int
    """For a call whose collectives run all together or not at all, how many instance keys it draws. Otherwise 0."""


class SiteIds:
    """One process's sites, tracks and groups. Each site and track is recorded when it is first needed."""

    def __init__(self, process: int, emit: Callable[[ev.Event], None], sources: Sources) -> None:
        self.process = process
        self.activity_sites: dict[int, ActivitySite] = {}
        self.device_of: dict[int, str] = {}
        """By track."""
        self.kind_of: dict[int, SiteKind] = {}
        """By the id of each site that has been recorded."""
        self.sources = sources
        self.emit = emit
        self._sites: dict[int, ev.Site] = {}
        self._source_map: dict[tuple[str, int], tuple[str, int, str]] = {}
        self._task = ""
        self.cluster_scope = 0
        self.collective = cache(self._collective)
        self.unplanned = cache(self._unplanned)
        self.turn_marker = cache(self._turn_marker)
        self.training_step = cache(self._training_step)
        self._track = cache(self._new_track)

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
            self.cluster_scope = collective_scope(task.cluster)

    def group(self, key: int, in_cluster: bool) -> int:
        scope = self.cluster_scope if in_cluster else self.process
        return (scope & _SCOPE_MASK | 1) << 32 | key & 0xFFFFFFFF

    @property
    def in_cluster(self) -> bool:
        return bool(self._task)

    def track(self, device: str = "", task: str = "") -> int:
        return self._track(device, "" if task == self._task else task)

    def _new_track(self, device: str, worker: str) -> int:
        identity = ev.stable_id(self.process, device, worker)
        self.device_of[identity] = device
        self.emit(ev.Track(t=ev.now(), process=self.process, id=identity, device=device, worker=worker))
        return identity

    def add_site(self, fields: dict[str, Any]) -> None:
        frames, copies = fields.pop("frames"), fields.pop("copies", ())
        plan = msgspec.convert(fields.pop("plan", ()), CallPlan)
        parts = msgspec.convert(fields.pop("parts", 0), int)
        site = msgspec.convert(fields, ev.Site)
        site.frames = tuple(self.frame(*frame) for frame in frames)
        number = site.id
        self._sites[number] = site
        if site.size:
            return  # a collective is published with its caller
        site.copies = tuple(self.collective(copy, number) for copy in copies)
        if site.traced:
            return
        if site.kind == SiteKind.CLOSURE:
            tracks = [self.track("CPU:0", site.name)]
        else:
            tracks = [self.track(device) for device in site.devices or [""]]
        flags = _FLAGS_OF_KIND.get(site.kind, 0)
        if site.devices and site.kind != SiteKind.TURN:
            flags |= ev.STEP
        if plan.evaluates:
            flags |= ev.EVALUATES
        followed = plan if plan.steps or plan.turn_collectives or plan.input_site else None
        self.activity_sites[number] = ActivitySite(
            self._publish(site), site.kind, tuple(tracks), flags, followed, parts
        )

    def _turn_marker(self, caller: int) -> tuple[int, int]:
        """The last collective of each step in this call's loop, and how many spans it has in one step."""
        plan = self.activity_sites[caller].plan
        sites = [self.collective(number, caller) for number in plan.turn_collectives] if plan else []
        return (sites[-1], sites.count(sites[-1])) if sites else (0, 0)

    def _training_step(self, caller: int, examples: int) -> int:
        step = ev.Site(t=ev.now(), id=0, kind=SiteKind.TRAINING_STEP, traced=True, examples=examples)
        return self._within_caller(step, caller)

    def _collective(self, number: int, caller: int) -> int:
        """A collective, or a fetch of input, as written, within the call that runs it."""
        return self._within_caller(self._sites.get(number, UNKNOWN_SITE), caller)

    def _unplanned(self, kind: SiteKind, size: int, caller: int) -> int:
        """One that passed through no Python, as in a loaded SavedModel."""
        return self._within_caller(ev.Site(t=ev.now(), id=0, kind=kind, size=size, traced=True), caller)

    def _within_caller(self, site: ev.Site, caller: int) -> int:
        outer = self._sites.get(caller)
        if site.traced and outer:
            site = replace(
                site,
                frames=site.frames + outer.frames,
                inner=len(site.frames),
                purpose=outer.purpose or site.purpose,
                variable=site.variable or outer.variable,
                thread=outer.thread,
            )
        return self._publish(site)

    def _publish(self, site: ev.Site) -> int:
        # Shared copies keep ids, and a string in the source could be guessed back from a hash of it.
        frames = tuple(replace(frame, text="", call="") for frame in site.frames)
        identity = ev.stable_id(replace(site, t=0, id=0, frames=frames))
        if identity not in self.kind_of:
            self.kind_of[identity] = site.kind
            self.emit(replace(site, id=identity))
        return identity
