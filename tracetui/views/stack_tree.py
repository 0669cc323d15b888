"""Many processes' stacks as one tree: what they share is written once, and the odd one out comes first."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import groupby
from typing import NamedTuple

from rich.text import Text

from tracetui.diagnosis import wording
from tracetui.diagnosis.sentences.phrases import native_name
from tracetui.diagnosis.threads import (
    is_in_collective,
    is_native,
    joins_at_exit,
    python_frames,
    runs_op,
    runs_own_code,
    telling_native_frames,
)
from tracetui.events import types as ev
from tracetui.model.tasks import natural
from tracetui.views import source
from tracetui.views.text import MUTED, joined, named, plain, wrapped
from tracetui_probes.frames import is_probe_file

Samples = list[tuple[str, ev.Stacks]]
_PACKAGE = re.compile(r"(?:site|dist)-packages/([^/]+?)(?:\.py)?(?:/|$)")
_DEEPEST = 40
_NATIVE_FRAMES = 2
"""Below a Python frame, which says most."""


class _Node(NamedTuple):
    """A line of the tree: one of the user's frames, or a description of others."""

    identity: str
    frame: ev.Frame | None = None


class _Path(NamedTuple):
    """One thread's way through the tree."""

    label: str
    thread: str
    nodes: list[_Node]
    cited: bool


def stack_lines(
    samples: Samples, culprits: Collection[str], width: int, unfolded: bool = False, cited: Collection[str] = ()
) -> list[Text]:
    """A thread whose innermost line of the user's is at a `cited` place comes before its process's others."""
    paths, hidden = [], 0
    for label, stacks in samples:
        threads = [thread for thread in stacks.threads if thread.frames or thread.waits_on]
        own = list(filter(_is_telling, threads))
        shown = threads if unfolded or not any(map(runs_own_code, own)) else own
        hidden += len(threads) - len(shown)
        for thread in shown:
            place = next((wording.place(frame) for frame in thread.frames if frame.user), "")
            paths.append(_Path(label, thread.name, _nodes(thread.frames, unfolded) + _wait(thread), place in cited))
    lines: list[Text] = []
    for branch in _branches(paths, 0, culprits):
        lines += [*_draw(branch, 0, culprits, "", ""), Text()]
    if hidden:
        lines.append(plain(f"Not shown: {wording.plural(hidden, 'thread')} with none of your code.", MUTED))
    problems = defaultdict(list)
    for label, stacks in samples:
        if stacks.problem or not any(thread.frames for thread in stacks.threads):
            problems[stacks.problem or "no Python frames"].append(label)
    for problem, labels in problems.items():
        lines += wrapped(plain(f"{wording.listed(labels)}: {problem}"), width, plain("! ", "yellow"))
    return lines[:-1] if lines and not lines[-1] else lines


def _is_telling(thread: ev.Thread) -> bool:
    """The user's, and those of TensorFlow's that are in an op or wait for a file."""
    if python_frames(thread):
        return runs_own_code(thread) or joins_at_exit(thread)
    return bool(thread.waits_on) or runs_op(thread) or is_in_collective(thread)


def _wait(thread: ev.Thread) -> list[_Node]:
    return [_Node(f"waits in {thread.waits_in} on {thread.waits_on}")] if thread.waits_on else []


def _package(frame: ev.Frame) -> str:
    match = _PACKAGE.search(frame.file)
    return match[1] if match else wording.base_name(frame.file).removesuffix(".py")


def _frame_name(frame: ev.Frame) -> str:
    return f"{frame.function} ({wording.place(frame) if frame.line else wording.base_name(frame.file)})"


def _nodes(frames: ev.Frames, unfolded: bool) -> list[_Node]:
    """Outermost first. Hosts may keep the script in different folders, so only a file's name counts."""
    nodes = []
    theirs = [frame for frame in reversed(frames) if not is_probe_file(frame.file)] or list(reversed(frames))
    native = telling_native_frames(frames)
    if not unfolded:
        theirs = [frame for frame in theirs if not is_native(frame)]
    runs = [(user, list(run)) for user, run in groupby(theirs, lambda frame: frame.user)]
    for user, run in runs:
        if user:
            nodes += [_Node(_frame_name(frame), frame) for frame in run]
        elif unfolded:
            nodes += [_Node(_frame_name(frame)) for frame in run]
        else:
            folded = f"⋯ {wording.plural(len(run), 'frame')} in {wording.listed(map(_package, run))}"
            nodes.append(_Node(f"{folded}, ending in {_frame_name(run[-1])}" if run is runs[-1][1] else folded))
    if not unfolded:
        shown = native[:_NATIVE_FRAMES] if theirs else native
        nodes += [_Node(f"native: {native_name(frame)}") for frame in reversed(shown)]
    return nodes or [_Node("native code")]


def _branches(paths: list[_Path], depth: int, culprits: Collection[str]) -> list[list[_Path]]:
    by_node = defaultdict(list)
    for path in paths:
        by_node[path.nodes[depth].identity if depth < len(path.nodes) else None].append(path)

    def oddness(branch: list[_Path]) -> tuple[object, ...]:
        labels = {path.label for path in branch}
        idle = not any(node.frame for path in branch for node in path.nodes)
        cited = any(path.cited for path in branch)
        return idle, labels.isdisjoint(culprits), not cited, len(labels), natural(min(labels))

    return sorted(by_node.values(), key=oddness)


def _heading(paths: list[_Path], culprits: Collection[str]) -> Text:
    labels = sorted({path.label for path in paths}, key=natural)
    blamed = all(label in culprits for label in labels) or (not culprits and all(path.cited for path in paths))
    threads = wording.listed(path.thread or "unnamed thread" for path in paths)
    return joined(named(wording.listed(labels), blamed), plain(threads, MUTED), between="  ")


def _draw(paths: list[_Path], depth: int, culprits: Collection[str], fork: str, indent: str) -> Iterator[Text]:
    yield joined(plain(fork, MUTED), _heading(paths, culprits))
    guide = plain(indent, MUTED)
    if depth == len(paths[0].nodes):
        yield joined(guide, plain("at the line above", MUTED))
        return
    branches = [paths]
    while len(branches) == 1:
        if depth == len(paths[0].nodes):
            return
        identity, frame = paths[0].nodes[depth]
        line = joined(source.located(frame), source.code(frame.text.strip()), between="  ") if frame else None
        yield joined(guide, line or plain(identity, MUTED))
        depth += 1
        branches = _branches(paths, depth, culprits)
    if len(indent) > 3 * _DEEPEST:
        yield joined(guide, plain(f"⋯ {len(branches)} more branches", MUTED))
        return
    for branch in branches:
        fork, below = ("└─ ", "   ") if branch is branches[-1] else ("├─ ", "│  ")
        yield from _draw(branch, depth, culprits, indent + fork, indent + below)
