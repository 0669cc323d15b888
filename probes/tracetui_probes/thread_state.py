"""What each thread of the job is in the middle of, and the user's lines that led there."""

from __future__ import annotations

import re
import sys
import threading
from types import FrameType
from typing import Any, NamedTuple

from tracetui_probes.frames import GENERATED, is_user_file, purposes_in
from tracetui_probes.kinds import Purpose

Frame = tuple[str, int, str]
source_maps: dict[tuple[str, int], Frame] = {}
"""A line of AutoGraph's output, to the line that it was made from."""


class Origin(NamedTuple):
    """The user's frames that led somewhere, and the purposes of the frameworks' frames. Innermost first."""

    frames: tuple[Frame, ...] = ()
    purposes: tuple[Purpose, ...] = ()
    variable: str = ""
    thread: str = ""
    """Its name, unless it is the main one."""

    def within(self, outer: Origin) -> Origin:
        frames, purposes = self.frames + outer.frames, self.purposes + outer.purposes
        return Origin(frames, purposes, self.variable or outer.variable, outer.thread)

    def below(self, outer: Origin) -> Origin:
        """What is left when the part shared with an enclosing origin is taken off."""
        frames = self.frames[: len(self.frames) - len(outer.frames)]
        return Origin(frames, self.purposes[: len(self.purposes) - len(outer.purposes)], self.variable)


class Learning(NamedTuple):
    """Counts of what only training does."""

    updates: int = 0
    gradients: int = 0


class Pass(NamedTuple):
    """A `strategy.run` in a graph."""

    line: tuple[Frame, ...]
    graph: int
    turns: int | None
    """How often one call runs it, if that is fixed."""
    updates: bool
    collectives: list[int]
    """The sites of those that it runs exactly once, for each replica."""
    examples: int


class Fetch(NamedTuple):
    """An op that takes a batch from an iterator."""

    graph: int
    site: int
    must_succeed: bool
    """The call fails when there is none."""


class Trace:
    """What executing a function will do, learnt while it is traced."""

    def __init__(self, root: Origin, graph: int = 0) -> None:
        self.root = root
        """Where the outermost trace began. Later calls come from elsewhere, so sites leave it out."""
        self.graph = graph
        self.learning = Learning()
        self.passes: list[Pass] = []
        self.fetches: list[Fetch] = []
        self.launches: list[tuple[int, int]] = []
        """The graph and the site of each replica's part in a collective."""
        self.range_turns: list[int | None] = []
        """Of the loops over a `tf.range` that are being traced."""
        self.arguments: Any = None
        """What is known of its own inputs, as opposed to those that it captures."""
        self.devices: dict[str, None] = {}
        self.copies: list[int] = []
        """The sites of its reductions that draw no key at a call: plain copies, XLA's, and NcclAllReduce."""


class Run:
    """One `strategy.run` on replica threads."""

    def __init__(self, devices: list[str], eager: bool, outer: Run | None) -> None:
        self.origin = origin()
        self.devices = devices
        self.eager = eager
        self.outer = outer
        self.trace = state.trace
        self.merging: dict[int, Origin] = {}
        """The replicas that wait in `merge_call`."""
        self.finished: set[int] = set()


class ThreadState(threading.local):
    """What one hook leaves for the others that run on the same thread."""

    trace: Trace | None = None
    run: Run | None = None
    """The run that this thread drives."""
    replica: tuple[Run, int] | None = None
    """The run that this thread is a replica of."""
    in_step = False
    in_input = False
    in_interlude = False
    saving = False
    restoring = False
    name: str | None = None
    fetch_must_succeed: bool | None = None
    """Set while a distributed iterator's fetch is traced."""
    in_copy = False
    in_reduce = False
    depth = 0
    first_key_at = 0
    reduction: Any = None
    gather: Any = None
    launching: Any = None
    explicit_nccl: Any = None

    def __init__(self) -> None:
        self.keys: list[Any] = []
        """The instance keys that have been drawn for the next call: for each a format, and then its value."""

    def forget(self) -> None:
        """A probe was cut off, and may never undo what it had set."""
        for name in vars(self).keys() - {"replica", "trace", "run"}:
            delattr(self, name)
        self.keys = []


state = ThreadState()
_purposes: dict[str, dict[str | None, Purpose] | None] = {}  # a cached call for each frame is a tenth slower
_ABOUT_A_VARIABLE = (Purpose.READING_VARIABLE, Purpose.CREATING_VARIABLE)


def user_frame(path: str, line: int, function: str) -> Frame | None:
    if GENERATED in path:
        return source_maps.get((path, line))
    return (path, line, function) if is_user_file(path) else None


def _variable_name(frame: FrameType) -> str:
    names = frame.f_locals
    if "kwargs" in names:
        return str(names["kwargs"].get("name") or "")
    return str(getattr(names.get("var", names.get("self")), "_common_name", ""))


def _thread_name() -> str:
    """Without its numbers, which differ between workers. `current_thread` would list a native thread for good."""
    if state.name is None:
        thread = threading._active.get(threading.get_ident())  # type: ignore[attr-defined]
        is_main = thread is threading.main_thread()
        state.name = "" if is_main else re.sub(r"[-_]?\d+", "", thread.name if thread else "") or "Thread"
    return state.name


def origin(replica: int = 0) -> Origin:
    frames: list[Frame] = []
    purposes: list[Purpose] = []
    variable = ""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        code = frame.f_code
        try:
            known = _purposes[code.co_filename]
        except KeyError:
            known = _purposes[code.co_filename] = purposes_in(code.co_filename)
        if known is None:
            found = user_frame(code.co_filename, frame.f_lineno, code.co_name)
            if found and (not frames or found[:2] != frames[-1][:2]):
                frames.append(found)
        elif known and (purpose := known.get(code.co_name) or known.get(None)):
            purposes.append(purpose)
            if purpose in _ABOUT_A_VARIABLE:
                variable = variable or _variable_name(frame)
        frame = frame.f_back
    here = Origin(tuple(frames), tuple(purposes), variable, _thread_name())
    if state.replica:
        here = here.within(state.replica[0].origin)
    run = state.run
    if run and run.merging:
        # A merge function runs on the driving thread, on behalf of lines on the replicas' threads.
        here = here.below(run.origin).within(run.merging.get(replica) or next(iter(run.merging.values())))
    return here
