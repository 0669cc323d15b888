"""Gather every worker's capture into one folder beside the recording. A hub does it, or else the collector."""

import os
import re
import socket
import time
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from tracetui.analysis.engine import Engine
from tracetui.events import types as ev
from tracetui.events.kinds import CaptureOutcome
from tracetui.events.types import SECOND
from tracetui.job.background import in_background
from tracetui.job.settings import MOST_PROFILE_STEPS
from tracetui.model.tasks import trains
from tracetui_probes.protocol import LONGEST_PROFILE_S

_MOST_UNWRITTEN_PARTS = 16
_GONE_AFTER = 5 * SECOND
"""What a worker saved just before it ended may still be on its way."""
_DISK_PATIENCE = 30 * SECOND
_GIVE_UP = 2 * LONGEST_PROFILE_S * SECOND
_NOT_ANSWERING = "its file system does not answer"


class Wish(Struct, frozen=True):
    """What collectors are to capture."""

    id: ev.Id
    steps: ev.Count
    enough: bool = False
    """A worker has its steps. Servers run none, so this is when they stop."""


class Part(Struct, omit_defaults=True):
    """A piece of one worker's capture. Taking it twice does no harm."""

    profile: ev.Id
    capture: ev.Capture
    offset: ev.Count = 0
    data: bytes = b""
    is_last: bool = True


@dataclass
class _Gathering:
    profile: ev.Profile
    wish: Wish
    run_folder: Path
    awaited: dict[str, int]
    """When each worker was last known to be there."""
    captures: dict[str, ev.Capture]
    writes: dict[str, list[Future[None]]] = field(default_factory=dict)
    progress_at: int = 0
    finishing: Future[list[ev.Capture]] | None = None


class ProfileGatherer:
    """The profile that is under way, if any. Its files are written on threads that may hang."""

    def __init__(self) -> None:
        self._current: _Gathering | None = None
        self._count = 0

    @property
    def wish(self) -> Wish | None:
        return self._current.wish if self._current and not self._current.finishing else None

    def begin(self, engine: Engine, steps: int, now: int) -> None:
        """Whoever asks while one is under way gets that one."""
        if self._current:
            return
        self._count += 1
        layout, steps = engine.roster.layout, min(max(steps, 1), MOST_PROFILE_STEPS)
        folder = engine.path.with_name(f"{engine.path.stem}-profile")
        run = f"{time.strftime('%Y_%m_%d_%H_%M_%S')}_{self._count}"
        awaited = {name: now for name, member in layout.workers.items() if not member.exit}
        unseen = {
            name: ev.Capture(name, CaptureOutcome.NOT_TRACED) for name in layout.names if name not in layout.workers
        }
        shown = os.fsencode(folder).decode(errors="replace")
        profile = ev.Profile(t=now, id=ev.stable_id(now), steps=steps, host=socket.gethostname(), folder=shown)
        wish = Wish(profile.id, steps)
        self._current = _Gathering(profile, wish, folder / "plugins/profile" / run, awaited, unseen, progress_at=now)
        engine.add(profile)

    def take(self, part: Part, now: int) -> bool:
        """False if it should be offered again."""
        current, capture = self._current, part.capture
        if not current or part.profile != current.profile.id or capture.worker not in current.awaited:
            return True
        unwritten = sum(not write.done() for writes in current.writes.values() for write in writes)
        if part.data and unwritten >= _MOST_UNWRITTEN_PARTS:
            return False
        current.awaited[capture.worker] = current.progress_at = now
        if part.data:
            write = in_background(partial(_write, _unfinished(current.run_folder, capture.worker), part))
            current.writes.setdefault(capture.worker, []).append(write)
        if part.is_last:
            del current.awaited[capture.worker]
            current.captures[capture.worker] = capture
        if capture.steps and trains(capture.worker):
            current.wish = replace(current.wish, enough=True)
        return True

    def tick(self, engine: Engine, now: int) -> None:
        if current := self._current:
            self._give_up_on_the_lost(current, engine, now)
            if not (current.awaited or current.finishing):
                current.finishing, current.progress_at = in_background(partial(_finish, current)), now
            if current.finishing and (current.finishing.done() or now - current.progress_at > _DISK_PATIENCE):
                self._record(current, engine, now)

    def close(self, engine: Engine, patience_s: float) -> None:
        if current := self._current:
            _give_up(current, list(current.awaited), CaptureOutcome.ENDED)
            current.finishing = current.finishing or in_background(partial(_finish, current))
            wait([current.finishing], patience_s)
            self._record(current, engine, ev.now())

    def _give_up_on_the_lost(self, current: _Gathering, engine: Engine, now: int) -> None:
        is_writing = any(not write.done() for writes in current.writes.values() for write in writes)
        if is_writing and now - current.progress_at > _DISK_PATIENCE:
            _give_up(current, list(current.awaited), CaptureOutcome.NOT_WRITTEN, _NOT_ANSWERING)
        for worker, seen in list(current.awaited.items()):
            member = engine.roster.layout.workers.get(worker)
            if member and not (member.exit or member.out_of_contact) and now - current.profile.t < _GIVE_UP:
                current.awaited[worker] = now
            elif now - seen > _GONE_AFTER:
                _give_up(
                    current, [worker], CaptureOutcome.ENDED if member and member.exit else CaptureOutcome.NO_ANSWER
                )

    def _record(self, current: _Gathering, engine: Engine, now: int) -> None:
        if current.finishing and current.finishing.done():
            captures = current.finishing.result()
        else:
            captures = [_unwritten(capture, _NOT_ANSWERING) for capture in current.captures.values()]
        engine.add(replace(current.profile, t=now, captures=captures))
        self._current = None


def _give_up(current: _Gathering, workers: list[str], outcome: CaptureOutcome, problem: str = "") -> None:
    for worker in workers:
        del current.awaited[worker]
        current.captures[worker] = ev.Capture(worker, outcome, problem=problem)


def _unwritten(capture: ev.Capture, problem: str) -> ev.Capture:
    if capture.outcome != CaptureOutcome.SAVED:
        return capture
    return ev.Capture(capture.worker, CaptureOutcome.NOT_WRITTEN, problem=problem)


def _unfinished(run_folder: Path, worker: str) -> Path:
    """XProf takes what precedes `.xplane.pb` for the host's name, and fails on a file that is cut short."""
    return run_folder / f"{re.sub(r'[^A-Za-z0-9_]', '-', worker)}.xplane.pb.part"


def _write(path: Path, part: Part) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
        file.seek(part.offset)
        file.write(part.data)


def _finish(current: _Gathering) -> list[ev.Capture]:
    captures = dict(current.captures)
    for worker, writes in current.writes.items():
        path = _unfinished(current.run_folder, worker)
        wait(writes)
        try:
            try:
                for write in writes:
                    write.result()
                if captures[worker].outcome == CaptureOutcome.SAVED:
                    path.rename(path.with_suffix(""))
            finally:
                path.unlink(missing_ok=True)
        except OSError as error:
            captures[worker] = _unwritten(captures[worker], error.strerror or "")
    return list(captures.values())
