"""What each track and each process has finished, and when."""

from collections import Counter, deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from tracetui.events import types as ev
from tracetui.events.types import Row
from tracetui.model.long_waits import LongWaits


@dataclass(slots=True)
class Progress:
    """When one process last finished something."""

    anything: int = 0
    site: int = 0
    """Where that was."""
    step: int = 0
    collective: int = 0
    repeats: bool = False
    """Some collective or step has happened twice, so there is something to learn from."""
    training_steps: int = 0
    stepping_thread: int = 0


@dataclass(slots=True)
class History:
    """What one track has done."""

    progress: Progress
    """Its process's."""
    first_done: dict[int, int] = field(default_factory=dict)
    """By site."""
    collectives: int = 0
    steps: int = 0
    last_work: int = 0
    silence: int = 0
    """The longest that it finished nothing in this step. A loop in a graph has long steps and short silences."""
    silences: deque[int] = field(default_factory=lambda: deque(maxlen=9))
    """Of its last steps."""


@dataclass(slots=True)
class Reruns:
    """The activities of one site, but for the first on each track."""

    began: int
    ended: int = 0
    took: int = 0


class Histories:
    """The spans that have ended, folded."""

    def __init__(self) -> None:
        self.by_track: dict[int, History] = {}
        self.progress_of: dict[int, Progress] = {}
        """By process."""
        self.latest = 0
        """When anything last finished."""
        self.calls: Counter[int] = Counter()
        """Finished activities, by site."""
        self.reruns: dict[int, Reruns] = {}
        self.evaluating_sites: set[int] = set()
        self.long_waits = LongWaits()

    def add_process(self, process: ev.Process) -> None:
        self.progress_of.setdefault(process.process, Progress())

    def add_track(self, track: ev.Track) -> None:
        if track.process in self.progress_of:
            self.by_track.setdefault(track.id, History(self.progress_of[track.process]))

    def steps_of(self, track: int) -> int:
        history = self.by_track[track]
        return history.progress.training_steps or history.steps

    def fold(self, spans: Iterable[Row], join: Callable[[Row], None]) -> None:
        """`join` gets each part in a collective. This runs for every span, so it is one loop with few calls."""
        histories = self.by_track
        for row in spans:
            track, site, group, thread, flags, begin, _, end, status = row
            history = histories.get(track)
            if history is None:
                continue  # the event that declared it was lost
            if group:
                join(row)
            elif flags & ev.TIMING:
                if flags & ev.TRAINED:
                    history.progress.training_steps += 1
                continue
            if status != ev.DONE:
                continue
            progress, took = history.progress, end - begin
            if group or flags & ev.STEP:
                if end - history.last_work > history.silence:
                    history.silence = end - history.last_work
                history.last_work = end
                if not group and history.silence < took:
                    took = history.silence
            if site not in history.first_done:
                history.first_done[site] = end  # a first time includes tracing and warm-up, so it teaches nothing
            elif took > ev.SECOND:
                progress.repeats = True
                self.long_waits.learn(site, group, took, end)
            elif group:
                progress.repeats = True
            if group:
                history.collectives += 1
                if end > progress.collective:
                    progress.collective = end
            else:
                self.calls[site] += 1
                if end > history.first_done[site]:
                    reruns = self.reruns.get(site) or self.reruns.setdefault(site, Reruns(begin))
                    reruns.ended, reruns.took = end, reruns.took + end - begin
                if flags & ev.EVALUATES:
                    self.evaluating_sites.add(site)
                if flags & ev.STEP:
                    if history.steps:
                        history.silences.append(history.silence)
                        progress.repeats = True
                    history.steps += 1
                    history.silence = 0
                    if end > progress.step:
                        progress.step, progress.stepping_thread = end, thread
            if end > progress.anything:
                if begin - progress.anything > ev.SECOND and progress.repeats:
                    self.long_waits.learn(-progress.site, 0, begin - progress.anything, end)
                progress.anything, progress.site = end, site
                if end > self.latest:
                    self.latest = end
