"""Choose the few frames that are worth citing."""

from collections import Counter

from tracetui.diagnosis import thresholds, wording
from tracetui.events.types import Frames, Site


def nearest(frames: Frames) -> Frames:
    """The user's innermost few frames in each file."""
    counts = Counter[str]()
    kept = []
    for frame in frames:
        if frame.user and counts[frame.file] < thresholds.FRAMES_PER_FILE:
            counts[frame.file] += 1
            kept.append(frame)
    return tuple(kept)


def cited(site: Site) -> Frames:
    """Where it was written, and where it was called from."""
    if not site.inner:
        return nearest(site.frames)
    return (*nearest(site.frames[: site.inner])[:2], *nearest(site.frames[site.inner :])[:2])


def places(site: Site) -> tuple[str, ...]:
    """Hosts may keep the same script in different folders."""
    return tuple(map(wording.place, site.frames))
