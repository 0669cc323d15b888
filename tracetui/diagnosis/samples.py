"""What samples of stacks say about where a worker's time goes."""

from collections import Counter
from collections.abc import Iterable

from tracetui.diagnosis import thresholds
from tracetui.diagnosis.frames import nearest
from tracetui.diagnosis.snapshot import Snapshot
from tracetui.events import types as ev
from tracetui.events.kinds import Phase


def bursts(job: Snapshot, workers: Iterable[str], phase: Phase, since: int = 0) -> list[ev.Samples]:
    processes = (job.workers[worker].id for worker in workers if worker in job.workers)
    return [burst for process in processes for burst in job.model.samples.get((process, phase), ()) if burst.t > since]


def hot_lines(sampled: list[ev.Samples], least_share: float) -> ev.Frames:
    """The lines that the time went to, and then the callers of the first. Empty if all have less than that share."""
    by_line, by_stack = Counter[ev.Frame](), Counter[ev.Frames]()
    for stack in (stack for burst in sampled for stack in burst.stacks if stack.frames):
        by_line[stack.frames[0]] += stack.time
        by_stack[stack.frames] += stack.time
    whole = sum(burst.time - burst.computing for burst in sampled)
    if not by_line or by_line.total() < least_share * whole:
        return ()
    (first, most), *others = by_line.most_common(thresholds.HOT_LINES)
    commonest = next(frames for frames, _ in by_stack.most_common() if frames[0] == first)
    return (*nearest(commonest), *(line for line, time in others if time >= thresholds.NEARLY_AS_HOT * most))
