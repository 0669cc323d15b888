"""Time all that reads recordings: the commands, the UI on a huge recording, and the UI on running jobs."""

import argparse
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks import commands, live, replay
from benchmarks.synthetic import START, SyntheticJob
from benchmarks.terminal import COLUMNS, ROWS
from tracetui.events.types import SECOND

REPLICAS, COLLECTIVES = 256, 4
SAMPLE = Path(__file__).parents[1] / "recordings/sample-slow-input.ttrace"
PARTS = ("commands", "replay", "live")


def make_huge(path: Path, events: int) -> None:
    job = SyntheticJob(path, REPLICAS, collectives=COLLECTIVES)
    job.train(-(-events // (REPLICAS * (COLLECTIVES + 2))), slow=17)
    job.hang(200, 8)
    job.finish(-9)


def make_long(path: Path, hours: float) -> None:
    """Opening a recording takes time by its number of blocks, and a collector writes two a second."""
    job = SyntheticJob(path, 2, period=3 * SECOND // 2, flush_period=SECOND // 2)
    while job.now - START < hours * 3600 * SECOND:
        job.train(1)
    job.finish()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks viewer", description=__doc__)
    parser.add_argument("parts", nargs="*", choices=PARTS, help="default: all")
    parser.add_argument("--events", type=int, default=10_000_000)
    parser.add_argument("--hours", type=float, default=8)
    parser.add_argument("--keep", type=Path, help="a folder for those two recordings, to make them only once")
    options = parser.parse_args()
    parts = options.parts or PARTS
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        kept = (options.keep or folder).absolute()
        huge, long = kept / f"{options.events}-events.ttrace", kept / f"{options.hours:g}-hours.ttrace"
        if {*parts} != {"live"}:
            print(f"Making recordings of {options.events:,} events and of {options.hours:g} hours.", flush=True)
            kept.mkdir(exist_ok=True)
            with ProcessPoolExecutor(2) as makers:  # a command's peak memory starts from this process's
                wanted = (make_huge, huge, options.events), (make_long, long, options.hours)
                for made in [makers.submit(make, path, size) for make, path, size in wanted if not path.exists()]:
                    made.result()
            print(f"{REPLICAS} replicas, {huge.stat().st_size / 1e6:.0f} MB; a screen of {COLUMNS}x{ROWS}", flush=True)
        if "commands" in parts:
            commands.main(folder, SAMPLE, huge)
        if "replay" in parts:
            replay.first_paint(SAMPLE, "a sample")
            replay.first_paint(huge, "the huge recording")
            replay.first_paint(long, f"a run of {options.hours:g} hours")
            replay.keys(huge)
        if "live" in parts:
            live.main(folder)


if __name__ == "__main__":
    main()
