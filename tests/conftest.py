import signal
import sys

import pytest
from harness import Jobs
from hypothesis import settings
from stand_in import StandInGpus

from tracetui.cli.demos import stand_in_gpus
from tracetui.hub.endpoint import Endpoint

settings.register_profile("quick", derandomize=True, max_examples=100, deadline=None, database=None)
settings.register_profile("long", max_examples=20_000, deadline=None)
settings.load_profile("quick")

# A shell ignores these for a command in the background, and the jobs under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)


@pytest.fixture(autouse=True)
def closed_endpoints(monkeypatch):
    """Garbage collection may close a socket's monitor first, which hangs ZeroMQ's thread for all later tests."""
    made, make = [], Endpoint.__init__

    def remember(endpoint, *arguments, **options):
        make(endpoint, *arguments, **options)
        made.append(endpoint)

    monkeypatch.setattr(Endpoint, "__init__", remember)
    yield
    for endpoint in made:
        if not endpoint.socket.closed:
            endpoint.close()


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
