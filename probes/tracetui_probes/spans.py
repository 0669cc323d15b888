"""The lines that hooks write: sites, the activities entered and left, and instance keys."""

from __future__ import annotations

import itertools
import linecache
import re
from functools import lru_cache
from threading import get_ident
from time import time_ns
from typing import Any, Callable

from tracetui_probes import job_errors
from tracetui_probes.connection import collector
from tracetui_probes.kinds import Purpose, SiteKind
from tracetui_probes.patching import After
from tracetui_probes.protocol import EAGER_KEY, ENTER, GRAPH_KEY, LEAVE
from tracetui_probes.spare_lines import spare_lines
from tracetui_probes.thread_state import Origin, origin, state

MOST_SITES = 20_000
"""Past this, new sites lose their names and shapes, so ever-changing ones cannot fill memory."""
_LONGEST_DRAW_NS = 1_000_000
"""For each key. Older keys were drawn for a call that never came."""
_VARYING = ("name", "shapes", "wire")

_sites: dict[object, int] = {}
_absent_devices: set[str] = set()
_cells: set[str] = set()
_site_numbers = itertools.count(1)


@lru_cache(maxsize=4096)
def short_device(device: str) -> str:
    match = re.search(r"([A-Za-z_]+:\d+)$", device)
    name = match[1].upper() if match and not match[1].startswith(("task", "replica")) else ""
    return "CPU:0" if name in _absent_devices else name


def place_on_cpu(devices: list[str]) -> None:
    """TensorFlow quietly runs ops for a device that it lacks on the CPU."""
    _absent_devices.update(devices)
    short_device.cache_clear()


def declare_cells(where: Origin) -> None:
    """A notebook's cells are in no file that the collector could read."""
    for path, _, _ in where.frames:
        cached: Any = linecache.cache.get(path, ())
        if len(cached) == 4 and cached[1] is None and path not in _cells:
            _cells.add(path)
            collector.declare("Cell", inherited=True, file=path, text="".join(cached[2])[:100_000])


def site(kind: SiteKind, where: Origin, **details: Any) -> int:
    key = (kind, where, *details.items())
    number = _sites.get(key)
    if number is None:
        if len(_sites) > MOST_SITES and any(name in details for name in _VARYING):
            return site(kind, where, **{k: v for k, v in details.items() if k not in _VARYING})
        number = next(_site_numbers)
        spare_lines.note_news(kind, details.get("implementation"))
        declare_cells(where)
        purpose = where.purposes[-1] if where.purposes else Purpose.NONE
        details.update(frames=where.frames, purpose=purpose, variable=where.variable, thread=where.thread)
        collector.declare("Site", inherited=True, id=number, kind=kind, **details)
        _sites[key] = number
    return number


def enter(site_number: int) -> None:
    if collector.forked:
        collector.repeat_declarations()
    began, keys, planned = time_ns(), state.keys, b""
    if keys:
        state.keys, planned = [], b"".join(keys[::2]) % tuple(keys[1::2])
        if began - state.first_key_at < _LONGEST_DRAW_NS * len(keys) // 2:  # drawing them is part of the call
            began = state.first_key_at
        state.first_key_at = 0
    state.depth += 1
    collector.write(b"%b %d %d %d%b\n" % (ENTER, began // 1000, get_ident(), site_number, planned))


def enter_here(kind: SiteKind, **details: Any) -> After:
    """Enter an activity at the user's present line."""
    enter(site(kind, origin(), **details))
    return leave


def leave(result: object = None, error: BaseException | None = None) -> None:
    state.depth = state.depth - 1 if state.depth else 0
    collector.write(b"%b %d %d %d\n" % (LEAVE, time_ns() // 1000, get_ident(), error is not None))
    if error is not None and not state.depth and not state.replica:
        job_errors.note_escaped(error)


def begin_timing(site_number: int) -> None:
    """Enter an activity that only says what time goes to. To the other hooks, the thread is in none."""
    if collector.forked:
        collector.repeat_declarations()
    collector.write(b"%b %d %d %d\n" % (ENTER, time_ns() // 1000, get_ident(), site_number))


def end_timing() -> None:
    collector.write(b"%b %d %d 0\n" % (LEAVE, time_ns() // 1000, get_ident()))


def enter_until_called(site_number: int) -> Callable[[], object]:
    """The result leaves the activity in native code alone, so the collector supplies the time."""
    begin_timing(site_number)
    return collector.writer_of(b"%b 0 %d 0\n" % (LEAVE, get_ident()))


def format_key(device: str, group: int, instance: bytes, site_number: int) -> bytes:
    return b" %b %d %b %d" % (short_device(device).encode() or b"*", group, instance, site_number)


def plan(keys: bytes, lasting: bool) -> None:
    """Announce a collective: one about to run eagerly, or a lasting one whose key is fixed in a graph."""
    collector.write(b"%b%b\n" % (GRAPH_KEY if lasting else EAGER_KEY, keys))
