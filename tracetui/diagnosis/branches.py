"""Where two members took different ways through the source."""

from collections.abc import Iterator

from tracetui.diagnosis import wording
from tracetui.events.types import Frame, Frames


def in_same_function(ours: Frames, theirs: Frames) -> Iterator[tuple[Frame, Frame]]:
    """Their lines in each function that both are in, the outermost first."""
    their_lines = {(wording.base_name(frame.file), frame.function): frame for frame in theirs}
    for frame in reversed(ours):
        if other := their_lines.get((wording.base_name(frame.file), frame.function)):
            yield frame, other


def first_apart(ours: Frames, theirs: Frames) -> tuple[Frame, Frame] | None:
    return next(((a, b) for a, b in in_same_function(ours, theirs) if a.line != b.line), None)


def branch_taken(ours: Frame, theirs: Frame) -> Frame | None:
    """The outermost `if` that ours is in a side of, and theirs is not."""
    line = min((line for line, side in ours.arms if (line, side) not in theirs.arms), default=0)
    return Frame(ours.file, line, ours.function) if line else None


def on_other_sides(ours: Frame, theirs: Frame) -> bool:
    return any((line, not side) in theirs.arms for line, side in ours.arms)


def share_a_loop(ours: Frames, theirs: Frames) -> bool:
    """Or a line, such as that of `fit`."""
    return any(a.line == b.line or a.loop_end == b.loop_end > 0 for a, b in list(in_same_function(ours, theirs))[-1:])


def left_the_loop(own: Frames, waiting: Frames) -> bool:
    """Whether a member is past the end of a loop that the others are still in, and no outer loop brings it back."""
    outermost = next((frame for frame in reversed(waiting) if frame.loop_end), None)
    return outermost is not None and any(
        mine.line > outermost.loop_end
        for mine in own
        if (wording.base_name(mine.file), mine.function) == (wording.base_name(outermost.file), outermost.function)
    )
