"""How soon the UI paints, on opening a recording and after a key."""

import random
import statistics
import time
from pathlib import Path

import numpy as np

from benchmarks.running import cpu_seconds, show
from benchmarks.terminal import Answer, screen_of

LEFT, RIGHT, DOWN = "\x1b[D", "\x1b[C", "\x1b[B"
STARTS = 7


def show_spread(what: str, milliseconds: list[float | None], target: str = "") -> None:
    taken = [t for t in milliseconds if t is not None]
    median, p95 = np.percentile(taken, [50, 95])
    show(f"{what}, n={len(taken)}", f"median {median:.0f}, p95 {p95:.0f}, worst {max(taken):.0f} ms", target)


def first_paint(path: Path, what: str) -> None:
    starts, cpu = [], []
    for _ in range(STARTS):
        began = time.perf_counter()
        with screen_of("-m", "tracetui", "replay", path) as screen:
            screen.wait_for("quit")
            starts.append(time.perf_counter() - began)
            cpu.append(cpu_seconds(screen.process))
    figure = f"median {statistics.median(starts):.2f}, worst {max(starts):.2f} s; CPU {statistics.median(cpu):.2f} s"
    show(f"first paint, {what}", figure, "0.5 s")


def keys(path: Path) -> None:
    places = random.Random(0)
    with screen_of("-m", "tracetui", "replay", path) as screen:
        screen.wait_for("quit")

        def seek() -> Answer | None:
            screen.press(f"g{places.uniform(0, 100):.2f}%")
            return screen.press("\r")

        seeks, zooms, others, cpu = [], [], [], cpu_seconds(screen.process)
        for pane in "v135":
            others += map(screen.press, [pane, "0"])
            seeks.append(seek())
            for _ in range(4):
                zooms += map(screen.press, "++++")
                others += map(screen.press, [LEFT, LEFT, RIGHT, DOWN])
                seeks.append(seek())
            zooms += map(screen.press, "-" * 16)
        others += map(screen.press, "]]]]]]][[[[[1234567nmmmuu")
        answers = list(filter(None, [*seeks, *zooms, *others]))
        show_spread("key to paint", [answer.first_byte for answer in answers], "50 ms at p95")
        for what, some in ("seek to a random time", seeks), ("zoom", zooms), ("pan, scroll, panes", others):
            show_spread(f"  {what}", [answer and answer.first_byte for answer in some])
        show_spread("  until the Overview and tables have caught up", [answer.last_byte for answer in answers])
        # CPU time can be compared between two versions even on a loaded machine.
        each = (cpu_seconds(screen.process) - cpu) / len([*seeks, *zooms, *others])
        show("  CPU time for each key", f"{each * 1000:.0f} ms")
        show("  peak memory", f"{screen.peak_megabytes():.0f} MB", "300 MB")
