"""Decide who diagnoses: a hub while there is one, since it sees every host, and else this collector."""

from __future__ import annotations

import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from tracetui.analysis.engine import Engine
from tracetui.diagnosis import wording
from tracetui.events import types as ev
from tracetui.events.kinds import Severity
from tracetui.job import hub_address
from tracetui.job.settings import KILLED_AFTER, Settings
from tracetui.views.alerts import Alerts

if TYPE_CHECKING:
    from tracetui.hub.client import HubClient

_HAND_OVER_S = 2.0


class VerdictSource:
    def __init__(
        self,
        settings: Settings,
        engine: Engine,
        alerts: Alerts,
        dump: Callable[[bool], None],
        stop: Callable[[str, int | None], None],
    ) -> None:
        self._settings = settings
        self._engine = engine
        self._alerts = alerts
        self._dump = dump
        self._stop = stop
        self._key = hub_address.find_key()
        self._hub: HubClient | None = None
        self._from_hub: dict[int, ev.Finding] = {}
        self._blocked_for: int | None = None
        if settings.hub:
            self._connect(settings.hub)

    @property
    def blocked(self) -> bool:
        return self._blocked_for is not None

    @property
    def watched(self) -> bool:
        return bool(self._hub and self._hub.state and self._hub.state.watched)

    @property
    def exchanging(self) -> bool:
        return bool(self._hub and self._hub.expecting)

    def _connect(self, address: str) -> None:
        from tracetui.hub.client import HubClient

        assert self._key
        alerting = bool(self._settings.on_finding)
        self._hub = HubClient(address, self._key, Path(self._settings.record), alerting, self._alerts.say, self._dump)

    def _find_hub(self) -> None:
        """With a key, the collector of the cluster's first task starts a hub, and the others know where."""
        layout = self._engine.roster.layout
        if self._hub and not self._hub.cluster:
            self._hub.cluster = sorted(layout.cluster.values())[:16]
        if self._key and not self._hub and layout.cluster.keys() - layout.workers.keys():
            first, address, listen = hub_address.hub_of(layout.cluster)
            if not hub_address.is_address(address):
                self._alerts.say(f"cannot place a hub, because {first} is not at HOST:PORT; use --hub")
                return
            if first in layout.workers:
                from tracetui.hub.server import start_for_job

                try:
                    start_for_job(listen, self._settings)
                except OSError as error:
                    self._alerts.say(f"cannot start a hub for the job's hosts: {error}")
            self._connect(address)
            self._find_hub()

    def exchange(self, now: int, flush: Callable[[int], None]) -> None:
        if self._hub:
            if self._engine.writer.has_events:  # a death or a dump should not wait for the next flush
                flush(now)
            self._hub.exchange(now)

    def take_stacks(self, native: bool) -> None:
        if self._hub and self._hub.in_contact(ev.now()):
            self._hub.ask_for_stacks(native)
        else:
            self._dump(native)

    def end_everywhere(self, reason: str, code: int | None) -> None:
        if self._hub:
            self._hub.ask_to_end(reason, code)

    def review(self, now: int, final: bool, impatient: bool) -> bool:
        """True if a finding changed."""
        self._find_hub()
        tracker, hub_client = self._engine.tracker, self._hub
        state = hub_client.state if hub_client else None
        if hub_client and state and state.judging and (hub_client.in_contact(now) or self._engine.roster.ending):
            news = self._record([*tracker.drop_all(now), *self._take_over(hub_client, now)], state.alerts)
            self._blocked_for = state.blocked_for
            if state.ending:
                self._stop(state.ending.reason, state.ending.code)
        else:
            own = tracker.review(now, final, impatient)
            outdated = self._from_hub.values() if any(map(ev.stands, own)) or not self._engine.model.pending() else ()
            cleared = [
                replace(f, t=now, cleared=now) for f in outdated if f.cleared is None and f.severity == Severity.STALL
            ]
            self._from_hub |= {finding.id: finding for finding in cleared}
            news = self._record([*cleared, *own], True)
            self._blocked_for = None if tracker.blocked_since is None else now - tracker.blocked_since
            if tracker.wants_stacks and not final:
                self._dump(False)
            tracker.wants_stacks = False
        limit = self._settings.kill_after
        if limit is not None and self._blocked_for is not None and self._blocked_for >= limit * ev.SECOND and not final:
            self._stop(f"it stayed blocked for {wording.duration(limit * ev.SECOND)} (--kill-after)", KILLED_AFTER)
        return news

    def _record(self, findings: list[ev.Finding], run_command: bool) -> bool:
        self._engine.add(*findings)
        self._alerts.announce(findings, run_command)
        return bool(findings)

    def _take_over(self, hub_client: HubClient, now: int) -> list[ev.Finding]:
        """The hub's findings that are new to us, on our clock."""
        clock = hub_client.clock(now)
        if clock.is_news(self._engine.roster.clocks.get(clock.host)):
            self._engine.add(clock)
        latest = {finding.id: finding for finding in hub_client.findings}
        # A restarted hub knows nothing of its predecessor's findings.
        dropped = [f for f in self._from_hub.values() if f.id not in latest and f.cleared is None]
        news = [replace(finding, t=now, cleared=now) for finding in dropped]
        for finding in latest.values():
            if self._from_hub.get(finding.id) != finding:
                began, raised = (max(t - clock.offset, 0) for t in (finding.began, finding.raised))
                news.append(replace(finding, t=now, began=began, raised=raised, cleared=finding.cleared and now))
        self._from_hub = latest
        return news

    def hand_over(self) -> None:
        """Give the hub the end of our recording, and hear what it makes of that."""
        deadline = time.monotonic() + _HAND_OVER_S
        while self._hub and self._hub.in_contact(ev.now()) and time.monotonic() < deadline:
            self._hub.exchange(ev.now(), hurry=True)
            if self._hub.state and self._hub.state.concluded:
                return
            time.sleep(0.01)

    def close(self) -> None:
        if self._hub:
            self._hub.close()
