"""Time all that reads recordings: the commands, the UI on a huge recording, and the UI on running jobs."""

import argparse
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks import commands, live, replay
from benchmarks.synthetic import SyntheticJob
from benchmarks.terminal import COLUMNS, ROWS

REPLICAS, COLLECTIVES = 256, 4
SAMPLE = Path(__file__).parents[1] / "recordings/sample-slow-input.ttrace"
PARTS = ("commands", "replay", "live")


def make_huge(path: Path, events: int) -> None:
    job = SyntheticJob(path, REPLICAS, collectives=COLLECTIVES)
    job.train(-(-events // (REPLICAS * (COLLECTIVES + 2))), slow=17)
    job.hang(200, 8)
    job.finish(-9)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks viewer", description=__doc__)
    parser.add_argument("parts", nargs="*", choices=PARTS, help="default: all")
    parser.add_argument("--events", type=int, default=10_000_000)
    parser.add_argument("--keep", type=Path, help="the huge recording, which is made only if it is missing")
    options = parser.parse_args()
    parts = options.parts or PARTS
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        huge = (options.keep or folder / "huge.ttrace").absolute()
        if {*parts} != {"live"}:
            if not huge.exists():
                print(f"Making a recording of {options.events:,} events, which takes a minute.", flush=True)
                with ProcessPoolExecutor(1) as maker:  # a command's peak memory starts from this process's
                    maker.submit(make_huge, huge, options.events).result()
            print(f"{REPLICAS} replicas, {huge.stat().st_size / 1e6:.0f} MB; a screen of {COLUMNS}x{ROWS}", flush=True)
        if "commands" in parts:
            commands.main(folder, SAMPLE, huge)
        if "replay" in parts:
            replay.first_paint(SAMPLE, "a sample")
            replay.first_paint(huge, "the huge recording")
            replay.keys(huge)
        if "live" in parts:
            live.main(folder)


if __name__ == "__main__":
    main()
