"""The words and numbers that findings, reports and the UI share."""

import math
import re
from collections.abc import Iterable

from tracetui.events.kinds import Purpose, SiteKind
from tracetui.events.signals import LinuxSignal
from tracetui.events.types import SECOND, Frame, Frames, Shape, Site

MOST_NAMES = 4


def duration(microseconds: float) -> str:
    seconds = microseconds / SECOND
    if seconds >= 5400:
        return f"{seconds / 3600:.1f} h"
    if seconds >= 120:
        return f"{seconds / 60:.1f} min"
    if seconds >= 0.9995:
        return f"{seconds:.1f} s"
    return f"{microseconds / 1000:.3g} ms" if microseconds >= 1000 else f"{microseconds:.0f} µs"


def size(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB", "TiB"):
        if count < 999.5:  # from there on, three digits round to 1e+03
            return f"{count:.3g} {unit}"
        count /= 1024
    return f"{count:.3g} PiB"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def listed(names: Iterable[str]) -> str:
    unique = list(dict.fromkeys(names))
    if len(unique) > MOST_NAMES:
        unique[MOST_NAMES - 1 :] = [f"{len(unique) - MOST_NAMES + 1:,} more"]
    return " and ".join(filter(None, [", ".join(unique[:-1]), *unique[-1:]]))


def has(names: Iterable[str], singular: str = "has", several: str = "have") -> str:
    unique = list(dict.fromkeys(names))
    return f"{listed(unique)} {singular if len(unique) == 1 else several}"


def base_name(path: str) -> str:
    return path.rpartition("/")[2]


def place(frame: Frame) -> str:
    return f"{base_name(frame.file)}:{frame.line}"


def at(frames: Frames) -> str:
    return f" at {place(frames[0])}" if frames else ""


def shape(dimensions: Shape) -> str:
    return "[…]" if dimensions is None else f"[{','.join('?' if n is None else str(n) for n in dimensions)}]"


def tensor(site: Site) -> str:
    if not site.shapes:
        return site.dtype
    shown = site.shapes[:3]
    more = f" and {site.tensors - len(shown)} more" if site.tensors > len(shown) else ""
    return site.dtype + " ".join(map(shape, shown)) + more


def payload(site: Site) -> int | None:
    """Bytes that each replica contributes, if the shapes are static."""
    if site.part == "shapes":
        return 0
    shapes = [site.wire] if site.wire is not None else site.shapes[: site.tensors]
    bits = re.search(r"\d{1,3}", site.dtype)
    if not bits or not shapes or (site.wire is None and site.tensors > len(shapes)):
        return None
    if any(dimensions is None or None in dimensions for dimensions in shapes):
        return None
    elements = sum(math.prod(size or 0 for size in dimensions or ()) for dimensions in shapes)
    return min(elements * int(bits[0]) // 8, 2**50)


def operation_name(site: Site) -> str:
    return "gather" if site.kind == SiteKind.ALL_GATHER else site.kind


def operation(site: Site) -> str:
    """For example `all-reduce SUM of float32[4]`."""
    what = " ".join(filter(None, [operation_name(site), site.op]))
    return f"{what} of {tensor(site)}" if site.dtype else what


def purpose(site: Site) -> str:
    if not site.variable:
        return site.purpose
    if site.purpose == Purpose.READING_VARIABLE:
        return f"reading variable '{site.variable}'"
    if site.purpose == Purpose.CREATING_VARIABLE:
        return f"creating variable '{site.variable}'"
    return f"{site.purpose}, which reads variable '{site.variable}'"


def signal_name(number: int) -> str:
    return LinuxSignal(number).name if number in LinuxSignal else f"signal {number}"


def exit_status(code: int | None) -> str:
    if code is None:
        return "ended"
    return f"was killed by {signal_name(-code)}" if code < 0 else f"exited with code {code}"
