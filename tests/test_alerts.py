"""When --on-finding runs."""

import json

import pytest
from harness import wait_until
from msgspec.structs import replace

from tracetui.events import types as ev
from tracetui.events.kinds import FindingKind, Severity
from tracetui.views.alerts import Alerts
from tracetui.views.verdict import verdict_text

STALL = ev.Finding(t=1, id=7, kind=FindingKind.TRANSPORT, severity=Severity.STALL, summary="", advice="", began=1)
NOTE = replace(STALL, kind=FindingKind.MEMORY_GROWTH, severity=Severity.NOTE)
SLOW_TO_ALARM = """read -r line; case $line in *'"cleared": null'*) sleep 0.2;; esac; echo "$line" >> alerts"""


@pytest.mark.parametrize(
    "finding, raises_here, clears_here, expected",
    [
        (STALL, True, True, [None, 2]),
        (STALL, True, False, [None, 2]),
        (STALL, False, True, [2]),  # the host that raised it has gone
        (STALL, False, False, []),
        (NOTE, True, True, []),
    ],
)
def test_an_alarm_is_followed_by_one_all_clear(tmp_path, finding, raises_here, clears_here, expected):
    (tmp_path / "alerts").touch()
    alerts, cleared = Alerts(SLOW_TO_ALARM, str(tmp_path)), replace(finding, cleared=2 * ev.SECOND)
    alerts.announce([finding, finding], raises_here)
    alerts.announce([cleared, cleared], clears_here)

    def runs():
        return [json.loads(line)["cleared"] for line in (tmp_path / "alerts").read_text().splitlines()]

    wait_until(lambda: len(runs()) >= len(expected))
    alerts.close()
    assert runs() == expected


def test_the_text_says_how_many_culprits_it_has_no_room_for():
    culprits = [ev.Party(f"worker:{number}", doing=f"is in step {number}") for number in range(6)]
    assert verdict_text(replace(STALL, culprits=culprits)).endswith("is in step 3\n  and 2 more at other lines")
