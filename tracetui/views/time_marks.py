"""What is marked along a time axis: round times, round step numbers and findings."""

import time
from collections.abc import Iterator
from itertools import count

from tracetui.events import types as ev
from tracetui.events.kinds import Severity
from tracetui.recording.reader import Recording
from tracetui.views.finding import is_wait

_ROUND_SECONDS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 14400, 21600, 43200)


def extents(recording: Recording) -> Iterator[tuple[ev.Finding, int, int]]:
    """Each finding, the most important last, with the time that it covers. Only a wait has a length."""
    for finding in reversed(recording.roster.findings()):
        if is_wait(finding):
            yield finding, finding.began, finding.cleared or recording.end
        else:
            t = finding.raised if finding.severity == Severity.NOTE else finding.began
            yield finding, t, t


def round_numbers() -> Iterator[int]:
    return (digit * 10**power for power in count() for digit in (1, 2, 5))


def round_intervals() -> Iterator[int]:
    yield from (digit * 10**power for power in range(6) for digit in (1, 2, 5))
    yield from (seconds * ev.SECOND for seconds in _ROUND_SECONDS)
    yield from (days * 86400 * ev.SECOND for days in round_numbers())


def round_times(t0: int, t1: int, interval: int) -> range:
    """Round on this machine's clock, whose zone may be no whole interval from UTC."""
    zone = time.localtime(t0 // ev.SECOND).tm_gmtoff * ev.SECOND
    return range(t0 + -(t0 + zone) % interval, t1, interval)
