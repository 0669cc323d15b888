"""Find or start the job's hub, tell it who we are, and pass requests on to it."""

from __future__ import annotations

import time
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from tracetui.analysis import identity
from tracetui.analysis.engine import Engine
from tracetui.collector.processes.registry import ProcessRegistry
from tracetui.events import types as ev
from tracetui.job import hub_address
from tracetui.job.settings import Settings
from tracetui.views.alerts import Alerts

if TYPE_CHECKING:
    from tracetui.hub.client import HubClient

_HAND_OVER_S = 2.0


class HubLink:
    """A collector's dealings with its hub. Without one they do nothing, and ZeroMQ is never loaded."""

    def __init__(self, settings: Settings, engine: Engine, alerts: Alerts, registry: ProcessRegistry) -> None:
        self.client: HubClient | None = None
        self._settings = settings
        self._engine = engine
        self._alerts = alerts
        self._registry = registry
        self._key = hub_address.find_key()
        if settings.hub:
            self._connect(settings.hub)

    @property
    def exchanging(self) -> bool:
        return bool(self.client and self.client.expecting)

    def _connect(self, address: str) -> None:
        from tracetui.hub.client import HubClient

        assert self._key
        alerting = bool(self._settings.on_finding)
        self.client = HubClient(
            address, self._key, Path(self._settings.record), alerting, self._alerts.say, self._registry.take_stacks
        )

    def _find_hub(self) -> None:
        """With a key, the collector of the cluster's first task starts a hub, and the others know where."""
        layout = self._engine.roster.layout
        if self._key and not self.client and layout.cluster.keys() - layout.workers.keys():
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

    def identify(self, now: int) -> None:
        """Record our ids, and tell the hub where we belong. Its ids win, since they are every host's."""
        self._find_hub()
        claim = identity.own_claim(self._engine.roster)
        job, attempt = claim.job, claim.attempt
        recorded = self._engine.roster.identity
        if self.client:
            if self.client.reply and self.client.reply.attempt:
                job, attempt = self.client.reply.job, self.client.reply.attempt
            elif recorded and recorded.attempt != attempt:  # a restarted hub has yet to place us
                job, attempt = recorded.job, recorded.attempt
            self.client.state_claim(replace(claim, attempt=attempt))
        if not recorded or (recorded.job, recorded.attempt) != (job, attempt):
            self._engine.add(ev.Identity(t=now, job=job, attempt=attempt))

    def exchange(self, now: int) -> None:
        if self.client:
            if self._engine.has_unwritten_events:  # a death or a dump should not wait for the next flush
                self._registry.publish_open()
                self._engine.flush(now)
            self.client.exchange(now)
            if self.client.reply and self.client.reply.watched and self.client.in_contact(now):
                self._engine.watched_at = now

    def take_stacks(self, native: bool) -> None:
        if self.client and self.client.in_contact(ev.now()):
            self.client.ask_for_stacks(native)
        else:
            self._registry.take_stacks(native)

    def end_everywhere(self, reason: str, code: int | None) -> None:
        if self.client:
            self.client.ask_to_end(reason, code)

    def hand_over(self) -> None:
        """Give the hub the end of our recording, and hear what it makes of that."""
        deadline = time.monotonic() + _HAND_OVER_S
        self.identify(ev.now())
        while self.client and self.client.answers(ev.now()) and time.monotonic() < deadline:
            self.client.exchange(ev.now(), hurry=True)
            if self.client.reply and self.client.reply.concluded:
                return
            time.sleep(0.01)

    def close(self) -> None:
        if self.client:
            self.client.close()
