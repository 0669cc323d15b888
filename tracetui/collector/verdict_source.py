"""Decide who diagnoses: a hub while there is one, since it sees every host, and else this collector."""

from __future__ import annotations

import time
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from tracetui.analysis import identity
from tracetui.analysis.engine import Engine, Review
from tracetui.collector.processes.registry import ProcessRegistry
from tracetui.events import types as ev
from tracetui.events.kinds import Severity
from tracetui.job import hub_address
from tracetui.job.settings import Settings
from tracetui.views.alerts import Alerts

if TYPE_CHECKING:
    from tracetui.hub.client import HubClient
    from tracetui.hub.protocol import End

_HAND_OVER_S = 2.0


class VerdictSource:
    """A collector's findings and blocked time, wherever they were made."""

    def __init__(self, settings: Settings, engine: Engine, alerts: Alerts, registry: ProcessRegistry) -> None:
        self.blocked_for: int | None = None
        self.ending: End | None = None
        """What the hub asks of us."""
        self._settings = settings
        self._engine = engine
        self._alerts = alerts
        self._registry = registry
        self._key = hub_address.find_key()
        self._hub: HubClient | None = None
        self._from_hub: dict[int, ev.Finding] = {}
        if settings.hub:
            self._connect(settings.hub)

    @property
    def blocked(self) -> bool:
        return self.blocked_for is not None

    @property
    def exchanging(self) -> bool:
        return bool(self._hub and self._hub.expecting)

    def _connect(self, address: str) -> None:
        from tracetui.hub.client import HubClient

        assert self._key
        alerting = bool(self._settings.on_finding)
        self._hub = HubClient(
            address, self._key, Path(self._settings.record), alerting, self._alerts.say, self._registry.take_stacks
        )

    def _find_hub(self) -> None:
        """With a key, the collector of the cluster's first task starts a hub, and the others know where."""
        layout = self._engine.roster.layout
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

    def _identify(self, now: int) -> None:
        """Record our ids, and tell the hub where we belong. Its ids win, since they are every host's."""
        claim = identity.own_claim(self._engine.roster)
        job, attempt = claim.job, claim.attempt
        recorded = self._engine.roster.identity
        if self._hub:
            if self._hub.reply and self._hub.reply.attempt:
                job, attempt = self._hub.reply.job, self._hub.reply.attempt
            elif recorded and recorded.attempt != attempt:  # a restarted hub has yet to place us
                job, attempt = recorded.job, recorded.attempt
            self._hub.state_claim(replace(claim, attempt=attempt))
        if not recorded or (recorded.job, recorded.attempt) != (job, attempt):
            self._engine.add(ev.Identity(t=now, job=job, attempt=attempt))

    def exchange(self, now: int) -> None:
        if self._hub:
            if self._engine.has_unwritten_events:  # a death or a dump should not wait for the next flush
                self._registry.publish_open()
                self._engine.flush(now)
            self._hub.exchange(now)
            if self._hub.reply and self._hub.reply.watched and self._hub.in_contact(now):
                self._engine.watched_at = now

    def take_stacks(self, native: bool) -> None:
        if self._hub and self._hub.in_contact(ev.now()):
            self._hub.ask_for_stacks(native)
        else:
            self._registry.take_stacks(native)

    def end_everywhere(self, reason: str, code: int | None) -> None:
        if self._hub:
            self._hub.ask_to_end(reason, code)

    def tick(self, now: int, review: Review) -> None:
        self._find_hub()
        self._identify(now)
        engine, hub = self._engine, self._hub
        if review == Review.SKIP:
            engine.tick(now, review)
        elif hub and hub.reply and hub.reply.judging and (hub.in_contact(now) or engine.roster.ending):
            withdrawn, adopted = engine.withdraw_findings(now), self._take_over(hub, now)
            engine.add(*adopted)
            engine.tick(now, Review.SKIP)
            self._alerts.announce(withdrawn + adopted, run_command=hub.reply.alerts)
            self.blocked_for, self.ending = hub.reply.blocked_for, hub.reply.ending
        else:
            tick = engine.tick(now, review)
            self._alerts.announce(self._clear_outdated(tick.findings, now) + tick.findings)
            self.blocked_for = tick.blocked_for
            if tick.wants_stacks:
                self._registry.take_stacks()

    def _clear_outdated(self, own: list[ev.Finding], now: int) -> list[ev.Finding]:
        """The stalls that a lost hub told us of, once we know better."""
        stalls = [f for f in self._from_hub.values() if f.cleared is None and f.severity == Severity.STALL]
        if not stalls or (self._engine.model.pending() and not any(map(ev.stands, own))):
            return []
        cleared = [replace(finding, t=now, cleared=now) for finding in stalls]
        self._from_hub |= {finding.id: finding for finding in cleared}
        self._engine.add(*cleared)
        return cleared

    def _take_over(self, hub_client: HubClient, now: int) -> list[ev.Finding]:
        """The hub's findings that are new to us, on our clock."""
        clock = hub_client.clock(now)
        if clock.is_news(self._engine.roster.clocks.get(clock.host)):
            self._engine.add(clock)
        # What was found before we began concerns the task that we replace.
        since = self._engine.roster.jobs[0].t + clock.offset
        latest = {finding.id: finding for finding in hub_client.findings if finding.raised >= since}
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
        self._identify(ev.now())
        while self._hub and self._hub.answers(ev.now()) and time.monotonic() < deadline:
            self._hub.exchange(ev.now(), hurry=True)
            if self._hub.reply and self._hub.reply.concluded:
                return
            time.sleep(0.01)

    def close(self) -> None:
        if self._hub:
            self._hub.close()
