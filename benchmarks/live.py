"""What the UI costs while it follows a job, and how far behind the job it is."""

import re
import time
from collections.abc import Callable, Iterator
from enum import Enum, auto
from pathlib import Path

import psutil

from benchmarks.replay import show_spread
from benchmarks.running import WITH_UI, Workload, collector_of, cpu_seconds, show
from benchmarks.synthetic import SyntheticJob
from benchmarks.terminal import Screen, screen_of
from tracetui.events import types as ev
from tracetui.recording.reader import Recording
from tracetui.views.moment import Moment

STEPS_A_SECOND = 20
SETTLING_S, REAL_S, ATTENDED_S, MADE_UP_S = 10, 20, 6, 12
LINES, LINE_EVERY_S = 10, 2.37
_STEP_IN_HEADER = re.compile(rb"step (\d[\d,]*)\x1b")


def _meter(process: psutil.Process) -> Callable[[], float]:
    """Returns a function that gives its share of a core since now."""
    began, before = time.monotonic(), cpu_seconds(process)
    return lambda: (cpu_seconds(process) - before) / (time.monotonic() - began)


class _WatchedJob:
    """A real job that steps on time, and what the screen shows of it."""

    def __init__(self, job: Workload, screen: Screen) -> None:
        self._job, self._screen = job, screen
        self._step_ends: list[float] = []
        self._painted: list[tuple[float, bytes]] = []

    def train(self, seconds: float) -> range:
        """Returns the numbers of those steps, counting from 0."""
        began, first = time.monotonic(), len(self._step_ends)
        for step in range(1, round(seconds * STEPS_A_SECOND) + 1):
            self._job.run(1)
            self._step_ends.append(time.monotonic())
            for painted in self._screen.read_until(began + step / STEPS_A_SECOND):
                self._painted.append((time.monotonic(), painted))
        return range(first, len(self._step_ends))

    def line_delay(self, line: str) -> float:
        """Milliseconds from the job's stdout to the screen. A line that has not shown by the next counts as that."""
        began, first = time.monotonic(), len(self._painted)
        Path(f"/proc/{self._job.job.pid}/fd/1").write_text(f"{line}\n")
        self.train(LINE_EVERY_S)
        seen = b""
        for t, painted in self._painted[first:]:
            if line.encode() in (seen := seen + painted):
                return (t - began) * 1000
        return LINE_EVERY_S * 1000

    def step_delays(self, steps: range, recorded: int) -> list[float | None]:
        """Milliseconds until the header counted each. `recorded` is the job's count at its end."""
        shown = [(t, int(n.replace(b",", b""))) for t, part in self._painted for n in _STEP_IN_HEADER.findall(part)]
        earlier = recorded - len(self._step_ends)
        return [
            next(((t - self._step_ends[step]) * 1000 for t, count in shown if count > earlier + step), None)
            for step in steps
        ]


def real_job(folder: Path) -> None:
    """TensorFlow under `tracetui run` in a terminal. Its UI gives way to one whose screen is read."""
    job = Workload("tiny", WITH_UI, folder)
    collector = collector_of(job.path)
    job.processes[0].kill()
    try:
        with screen_of("-m", "tracetui", "attach", job.path) as screen:
            screen.wait_for("quit")
            watched = _WatchedJob(job, screen)
            watched.train(SETTLING_S)
            meters = _meter(screen.process), _meter(collector)
            unattended = watched.train(REAL_S)
            viewer, collecting = (meter() for meter in meters)
            lines = [watched.line_delay(f"mark-{number}.") for number in range(LINES)]
            lines_attended = []
            for number in range(LINES):
                screen.type("f")
                watched.train(0.5)
                lines_attended.append(watched.line_delay(f"key-{number}."))
            screen.type("f")
            meter, attended = _meter(screen.process), watched.train(ATTENDED_S)
            viewer_attended = meter()
            watched.train(1)
    finally:
        job.end()
        job.close()
        collector.wait()
    recording = Recording(job.path)
    recorded = Moment(recording, recording.end).leader.steps
    figure = f"{viewer:.1%} + {collecting:.1%} = {viewer + collecting:.1%} of a core"
    show(f"real job, {STEPS_A_SECOND} steps a second: viewer + collector", figure, "2.5%")
    show_spread("  a line of its output, to the screen", lines)
    show_spread("  the same, just after a key", lines_attended, "250 ms at p95")
    show_spread("  a step, to the header's count", watched.step_delays(unattended, recorded))
    show_spread("  the same, just after a key", watched.step_delays(attended, recorded), "250 ms at p95")
    show("  the viewer, just after a key", f"{viewer_attended:.1%} of a core")


class Does(Enum):
    """What a made-up job does."""

    TRAINS = auto()
    PRINTS_AT_EVERY_STEP = auto()
    PRINTS_NOW_AND_THEN = auto()
    HANGS = auto()


def made_up_job(path: Path, what: str, workers: int, period: int, does: Does = Does.TRAINS) -> None:
    """It is made in this process, in real time, after a head start."""
    job = SyntheticJob(path, workers, period=period, start=ev.now() - 100 * ev.SECOND)
    began = job.now
    while job.now - began < 20 * ev.SECOND:
        job.train(1)
    if does is Does.HANGS:
        job.hang(1, 70)

    def advance() -> None:
        if does is Does.HANGS:
            job.wait(1, 1)
            return
        if does is Does.PRINTS_AT_EVERY_STEP:
            job.say(0, f"step {job.steps}")
        job.train(1)

    with screen_of("-m", "benchmarks.follow", path) as screen:
        screen.wait_for("quit")
        list(_in_real_time(job, screen, advance, 2))
        meter = _meter(screen.process)
        list(_in_real_time(job, screen, advance, MADE_UP_S))
        show(f"viewer alone, {what}", f"{meter():.1%} of a core", "1.5%")
        if does is Does.PRINTS_NOW_AND_THEN:
            delays = [_line_delay(job, screen, f"mark-{number}.") for number in range(LINES)]
            show_spread("  a line, from the file to the screen", delays, "150 ms, after 100 in the collector")
    job.close()


def _in_real_time(job: SyntheticJob, screen: Screen, advance: Callable[[], None], seconds: float) -> Iterator[bytes]:
    """Yields what is painted meanwhile, and nothing after each advance."""
    origin, first = time.monotonic(), job.now
    while job.now - first < seconds * ev.SECOND:
        advance()
        yield b""
        yield from screen.read_until(origin + (job.now - first) / ev.SECOND)


def _line_delay(job: SyntheticJob, screen: Screen, line: str) -> float:
    """Milliseconds until a line of output shows. One that has not shown by the next counts as that long."""
    job.say(0, line)
    said, written, delay, seen = job.flushed_at, None, None, b""
    for painted in _in_real_time(job, screen, lambda: job.train(1), LINE_EVERY_S):
        written = written or (time.monotonic() if job.flushed_at > said else None)
        seen = seen[-len(line) :] + painted
        if written and delay is None and line.encode() in seen:
            delay = time.monotonic() - written
    return (LINE_EVERY_S if delay is None else delay) * 1000


def main(folder: Path) -> None:
    real_job(folder)
    made_up_job(folder / "chatty.ttrace", "20 steps and 20 lines a second", 4, 75_000, Does.PRINTS_AT_EVERY_STEP)
    made_up_job(folder / "fast.ttrace", "2 replicas, 0.6 ms steps", 2, 900)
    made_up_job(folder / "many.ttrace", "256 replicas, 5 steps a second", 256, 300_000, Does.PRINTS_NOW_AND_THEN)
    made_up_job(folder / "hung.ttrace", "hung: nothing but heartbeats", 4, 40_000, Does.HANGS)
