import signal
import sys

import pytest
from harness import Jobs
from hypothesis import settings
from stand_in import StandInGpus

from tracetui.cli.demos import stand_in_gpus

settings.register_profile("quick", derandomize=True, max_examples=100, deadline=None, database=None)
settings.register_profile("long", max_examples=20_000, deadline=None)
settings.load_profile("quick")

# A shell ignores these for a command in the background, and the jobs under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)


@pytest.fixture
def jobs(tmp_path):
    with Jobs(tmp_path) as started:
        yield started


@pytest.fixture(scope="session")
def stand_in_libraries():
    return stand_in_gpus.build(sys.executable)


@pytest.fixture
def gpus(stand_in_libraries, tmp_path):
    return StandInGpus(stand_in_libraries, tmp_path)
