"""uv run python -m benchmarks [PART [JOB...]]. With no part, all of them, which takes over an hour."""

import subprocess
import sys

from benchmarks import collecting, hub, long_run, overhead, readings, scorecard, verdicts, whole_jobs

PARTS = {
    "overhead": lambda: overhead.main(sys.argv[2:]),
    "whole-jobs": lambda: whole_jobs.main(sys.argv[2:]),
    "long-run": long_run.main,
    "start-up": long_run.start_up,
    "readings": readings.main,
    "collector": collecting.main,
    "hub": hub.main,
    "verdicts": verdicts.main,
    "scorecard": lambda: scorecard.main(sys.argv[2:]),
    "viewer": lambda: subprocess.run([sys.executable, "-m", "benchmarks.viewer", *sys.argv[2:]], check=True),
}

if not set(sys.argv[1:2]) <= PARTS.keys():
    sys.exit(f"the parts are {', '.join(PARTS)}")
for part in sys.argv[1:2] or PARTS:
    PARTS[part]()
