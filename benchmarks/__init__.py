"""The benchmarks. Some of them use the tests' harness, cases and simulated jobs."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parent.parent / "tests"))
