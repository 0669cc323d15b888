"""What the UI costs while it follows a job, and how far behind the job it is."""

import re
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import psutil

from benchmarks.replay import show_spread
from benchmarks.running import TRACED, Workload, collector_of, cpu_seconds, show
from benchmarks.synthetic import SyntheticJob
from benchmarks.terminal import Screen, screen_of
from tracetui.events import types as ev
from tracetui.recording.reader import Recording
from tracetui.views.moment import Moment

STEPS_A_SECOND = 20
SETTLING_S, REAL_S, MADE_UP_S = 5, 20, 12
LINES, LINE_EVERY_S = 10, 2.37
_STEP_IN_HEADER = re.compile(rb"step (\d[\d,]*)\x1b")


def _meter(process: psutil.Process) -> Callable[[], float]:
    """Returns a function that gives its share of a core since now."""
    began, before = time.monotonic(), cpu_seconds(process)
    return lambda: (cpu_seconds(process) - before) / (time.monotonic() - began)


def real_job(folder: Path) -> None:
    """TensorFlow, its collector, and `tracetui attach`."""
    job = Workload("tiny", TRACED, folder)
    ended: list[float] = []
    shown: list[tuple[float, int]] = []

    def train(seconds: int) -> None:
        began = time.monotonic()
        for step in range(1, seconds * STEPS_A_SECOND + 1):
            job.run(1)
            ended.append(time.monotonic())
            for painted in screen.read_until(began + step / STEPS_A_SECOND):
                shown.extend((time.monotonic(), int(n.replace(b",", b""))) for n in _STEP_IN_HEADER.findall(painted))

    try:
        with screen_of("-m", "tracetui", "attach", job.path) as screen:
            screen.wait_for("quit")
            train(SETTLING_S)
            meters = _meter(screen.process), _meter(collector_of(job.path))
            train(REAL_S)
            viewer, collector = (meter() for meter in meters)
    finally:
        job.end()
        job.close()
    figure = f"{viewer:.1%} + {collector:.1%} = {viewer + collector:.1%} of a core"
    show(f"real job, {STEPS_A_SECOND} steps a second: viewer + collector", figure, "2.5%")
    recording = Recording(job.path)
    first = Moment(recording, recording.end).leader.steps - len(ended) + 1
    waits = [
        next(((t - end) * 1000 for t, count in shown if count >= step), None) for step, end in enumerate(ended, first)
    ]
    show_spread("  from a step to the header's count", waits[SETTLING_S * STEPS_A_SECOND :])


def made_up_job(path: Path, what: str, workers: int, period: int, does: str = "trains") -> None:
    """It is made in this process, in real time, after a head start. It `trains`, `chatters`, `reports` or `hangs`."""
    job = SyntheticJob(path, workers, period=period, start=ev.now() - 100 * ev.SECOND)
    began = job.now
    while job.now - began < 20 * ev.SECOND:
        job.train(1)
    if does == "hangs":
        job.hang(1, 70)

    def advance() -> None:
        if does == "chatters":
            job.say(0, f"step {job.steps}")
        job.wait(1, 1) if does == "hangs" else job.train(1)

    with screen_of("-m", "benchmarks.follow", path) as screen:
        screen.wait_for("quit")
        list(_in_real_time(job, screen, advance, 2))
        meter = _meter(screen.process)
        list(_in_real_time(job, screen, advance, MADE_UP_S))
        show(f"viewer alone, {what}", f"{meter():.1%} of a core", "1.5%")
        if does == "reports":
            delays = [_line_delay(job, screen, f"mark-{number}.") for number in range(LINES)]
            show_spread("  an event, from the file to the screen", delays, "150 ms, after 100 in the collector")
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
    written, delay, seen = None, None, b""
    for painted in _in_real_time(job, screen, lambda: job.train(1), LINE_EVERY_S):
        written = written or (None if job.engine.has_unwritten_events else time.monotonic())
        seen = seen[-len(line) :] + painted
        if written and delay is None and line.encode() in seen:
            delay = time.monotonic() - written
    return (LINE_EVERY_S if delay is None else delay) * 1000


def main(folder: Path) -> None:
    real_job(folder)
    made_up_job(folder / "few.ttrace", "4 replicas, 20 steps a second", 4, 75_000, "reports")
    made_up_job(folder / "chatty.ttrace", "the same, with a line at each step", 4, 75_000, "chatters")
    made_up_job(folder / "fast.ttrace", "2 replicas, 0.6 ms steps", 2, 900)
    made_up_job(folder / "many.ttrace", "256 replicas, 5 steps a second", 256, 300_000, "reports")
    made_up_job(folder / "hung.ttrace", "hung: nothing but heartbeats", 4, 40_000, "hangs")
