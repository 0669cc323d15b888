"""Have this host's workers run TensorFlow's profiler for a few steps, and hand out what they saved."""

import os
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tracetui.analysis.profiles import Part, Wish
from tracetui.collector.processes.probe_connection import ProbeConnection
from tracetui.events import types as ev
from tracetui.events.kinds import CaptureOutcome, MilestoneKind
from tracetui.events.types import SECOND
from tracetui.job.settings import remove_folder
from tracetui.model.live import Model
from tracetui.model.member import Member
from tracetui.model.tasks import trains
from tracetui_probes import protocol

_PART_BYTES = 4 << 20
_SHORTEST = SECOND // 4
"""Hosts start a moment apart, and should have some steps in common."""
_START_PATIENCE = 20 * SECOND
_STEP_PATIENCE = 120 * SECOND
_SAVE_PATIENCE = 300 * SECOND
_MEMORY_MARGIN = 8
_MOST_MEMORY = 1 << 30
_OUTCOMES = {
    MilestoneKind.PROFILE_SAVED: CaptureOutcome.SAVED,
    MilestoneKind.PROFILE_YIELDED: CaptureOutcome.OWN_PROFILER,
    MilestoneKind.PROFILE_FAILED: CaptureOutcome.FAILED,
}


@dataclass
class _Running:
    """One worker's capture, until its process has said how it went."""

    member: Member
    probe: ProbeConnection
    folder: Path
    asked_at: int
    usage_before: ev.Usage | None
    steps_before: int | None = None
    """Counted once it has begun."""
    steps: int = 0
    stopped_at: int = 0


class Captures:
    """This host's share of one profile at a time. Processes save to the job's private folder, which does not hang."""

    def __init__(self, model: Model, probes: dict[int, ProbeConnection], folder: Path) -> None:
        self._model = model
        self._probes = probes
        self._folder = folder
        self._wish: Wish | None = None
        self._running: dict[str, _Running] = {}
        self._outgoing: deque[Iterator[Part]] = deque()
        self._part: Part | None = None

    @property
    def part(self) -> Part | None:
        """The same one until it has been `delivered`."""
        while not self._part and self._outgoing:
            self._part = next(self._outgoing[0], None)
            if not self._part:
                self._outgoing.popleft()
        return self._part

    def delivered(self) -> None:
        self._part = None

    def follow(self, wish: Wish | None, blocked: bool, now: int) -> None:
        earlier, self._wish = self._wish, wish
        if earlier and (not wish or wish.id != earlier.id):
            self._drop(earlier)
        if wish and (not earlier or wish.id != earlier.id):
            self._begin(wish, now)
        for worker, running in list(self._running.items()):
            if wish and (outcome := self._advance(running, wish, blocked, now)):
                del self._running[worker]
                steps = running.steps if outcome == CaptureOutcome.SAVED else 0
                self._outgoing.append(_parts(wish, ev.Capture(worker, outcome, steps), running.folder))

    def _folder_of(self, wish: Wish) -> Path:
        return self._folder / f"profile-{wish.id}"

    def _drop(self, wish: Wish) -> None:
        for running in self._running.values():
            running.probe.ask(protocol.DROP_PROFILE)
        self._running, self._outgoing, self._part = {}, deque(), None
        remove_folder(self._folder_of(wish))

    def _begin(self, wish: Wish, now: int) -> None:
        for worker, member in self._model.roster.layout.workers.items():
            if member.exit:
                self._outgoing.append(iter([Part(wish.id, ev.Capture(worker, CaptureOutcome.ENDED))]))
            elif (probe := self._probes.get(member.process.pid)) and MilestoneKind.IMPORTED in member.milestones:
                folder = self._folder_of(wish) / str(probe.pid)
                self._running[worker] = _Running(member, probe, folder, now, self._model.usage.get(member.id))
                probe.ask(protocol.START_PROFILE + os.fsencode(folder))
            else:
                self._outgoing.append(iter([Part(wish.id, ev.Capture(worker, CaptureOutcome.NOT_TRACED))]))

    def _advance(self, running: _Running, wish: Wish, blocked: bool, now: int) -> CaptureOutcome | None:
        member = running.member
        said = (outcome for kind, outcome in _OUTCOMES.items() if member.reached(kind) >= running.asked_at)
        outcome = next(said, None)
        if not outcome and (member.exit or member.reached(MilestoneKind.EXITING)):
            return CaptureOutcome.ENDED
        if outcome:
            return outcome
        if running.stopped_at:
            return CaptureOutcome.NO_ANSWER if now - running.stopped_at > _SAVE_PATIENCE else None
        began = member.reached(MilestoneKind.PROFILE_BEGAN)
        if began < running.asked_at:
            if now - running.asked_at < _START_PATIENCE:
                return None
            running.probe.ask(protocol.DROP_PROFILE)
            return CaptureOutcome.NO_ANSWER
        steps = self._model.logged_steps(member)
        if running.steps_before is None:
            running.steps_before = steps
        running.steps = max(steps - running.steps_before - 1, 0)  # it began within the first
        if blocked or self._has_run_long_enough(running, wish, began, now):
            running.stopped_at = now
            running.probe.ask(protocol.SAVE_PROFILE)
        return None

    def _has_run_long_enough(self, running: _Running, wish: Wish, began: int, now: int) -> bool:
        follows_the_others = not (running.steps and trains(running.member.worker))
        if running.steps >= wish.steps or (wish.enough and follows_the_others):
            return now - began >= _SHORTEST
        if now - max(began, self._model.progress) > _STEP_PATIENCE or self._takes_too_much_memory(running):
            return True
        return now - began > protocol.LONGEST_PROFILE_S * SECOND

    def _takes_too_much_memory(self, running: _Running) -> bool:
        """The profiler keeps its events in the job's memory, and saving them takes several times as much."""
        before, latest = running.usage_before, self._model.usage.get(running.member.id)
        if not (before and latest and before.memory_left is not None):
            return False
        room = min(before.memory_left // (_MEMORY_MARGIN * len(self._running)), _MOST_MEMORY)
        return latest.anonymous - before.anonymous > room


def _parts(wish: Wish, capture: ev.Capture, folder: Path) -> Iterator[Part]:
    if capture.outcome == CaptureOutcome.SAVED:
        try:
            with min(folder.glob("plugins/profile/*/*.xplane.pb")).open("rb") as file:
                while data := file.read(_PART_BYTES):
                    yield Part(wish.id, capture, file.tell() - len(data), data, is_last=False)
        except OSError, ValueError:
            capture = ev.Capture(capture.worker, CaptureOutcome.FAILED)
    remove_folder(folder)
    yield Part(wish.id, capture)
