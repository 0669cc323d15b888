"""Tell the job's hub who we are, and pass requests on to it."""

import os
import time
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache
from typing import TYPE_CHECKING

from msgspec.structs import replace

from tracetui.analysis import identity
from tracetui.analysis.engine import Engine
from tracetui.collector.hub_finder import HubFinder
from tracetui.collector.job_description import cluster_of
from tracetui.collector.lifetime import Lifetime
from tracetui.collector.processes.registry import ProcessRegistry, task_of
from tracetui.events import types as ev
from tracetui.hub import discovery
from tracetui.job.settings import Settings
from tracetui.views.alerts import Alerts

if TYPE_CHECKING:
    from tracetui.hub.client import HubClient

_HAND_OVER_S = 2.0
_SLOW_HUB_S = 7.0
"""The supervisor waits for this, and for slow helpers before it."""
_FIRST_CONTACT_S = 5.0
_PYTHON_STARTS = 3 * ev.SECOND
_cluster_of = lru_cache(1)(cluster_of)
_task_of = lru_cache(1)(task_of)


class HubLink:
    """A collector's dealings with its hub. Without one they do nothing, and ZeroMQ is never loaded."""

    def __init__(
        self, settings: Settings, engine: Engine, alerts: Alerts, registry: ProcessRegistry, lifetime: Lifetime
    ) -> None:
        self._lifetime = lifetime
        self._engine = engine
        self._registry = registry
        self._finder = HubFinder(settings, engine, alerts.say, registry.take_stacks)
        self._network = discovery.network_id()
        self._on_this_host: Future[bool] | None = None

    @property
    def client(self) -> HubClient | None:
        return self._finder.client

    @property
    def exchanging(self) -> bool:
        return bool(self.client and self.client.expecting)

    def _claim(self) -> identity.Claim:
        claim = identity.own_claim(self._engine.roster, _cluster_of(self._registry.tf_config or "{}"))
        if not claim.tasks and (task := _task_of(os.environ.get("TF_CONFIG", ""))):
            claim = replace(claim, tasks=[task])  # its Python has yet to start
        return replace(claim, network=self._network, owns_address=self._owns_address(claim))

    def _owns_address(self, claim: identity.Claim) -> bool | None:
        if not self._on_this_host and self.client and claim.tasks and claim.tasks[0] in claim.cluster:
            self._on_this_host = ThreadPoolExecutor(1).submit(discovery.is_on_this_host, claim.cluster[claim.tasks[0]])
        if self._on_this_host and self._on_this_host.done() and not self._on_this_host.exception():
            return self._on_this_host.result()
        return None

    def _watch_the_command(self, claim: identity.Claim, now: int) -> None:
        """A launch script that is slow or fails before its Python starts is all that there is of its task."""
        if self._engine.roster.members or len(claim.tasks) != 1 or not self._lifetime.commands:
            return
        if claim.failed or (not claim.ended and now - claim.began > _PYTHON_STARTS):
            command = self._registry.adopt(self._lifetime.commands[0], claim.tasks[0])
            if claim.failed and self._lifetime.code:
                self._registry.reaped(command.pid, self._lifetime.code)
                self._engine.flush(now)

    def identify(self, now: int) -> None:
        """Record our ids, and tell the hub where we belong. Its ids win, since they are every host's."""
        claim = self._claim()
        self._finder.advance(claim, now)
        job, attempt = claim.job, claim.attempt
        recorded = self._engine.roster.identity
        if self.client:
            self._watch_the_command(claim, now)
            if self.client.reply and self.client.reply.attempt:
                job, attempt = self.client.reply.job, self.client.reply.attempt
            elif recorded and recorded.attempt != attempt:  # a restarted hub has yet to place us
                job, attempt = recorded.job, recorded.attempt
            self.client.state_claim(replace(claim, attempt=attempt))
        if not recorded or (recorded.job, recorded.attempt) != (job, attempt):
            self._engine.add(ev.Identity(t=now, job=job, attempt=attempt))

    def exchange(self, now: int) -> None:
        if self.client:
            if self._engine.has_urgent_events:  # a death or a dump should not wait for the next flush
                self._registry.publish_open()
                self._engine.flush(now)
            # Reviews pause while spools are unread, and while the job is suspended, which hides nothing.
            current = now - self._engine.reviewed_at < ev.SECOND or self._registry.all_stopped()
            self.client.exchange(now, current=current)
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
        self._await_first_contact()
        began, client = time.monotonic(), self.client
        while client:
            waited, now = time.monotonic() - began, ev.now()
            may_conclude = client.answers(now) and waited < _HAND_OVER_S
            # Without our last blocks, the peers would never hear why this host went.
            is_behind = client.is_hub_behind() and max(waited, client.silence(now) / ev.SECOND) < _SLOW_HUB_S
            if not (may_conclude or is_behind):
                return
            client.exchange(now, hurry=True)
            if client.reply and client.reply.concluded:
                return
            time.sleep(0.01)

    def _await_first_contact(self) -> None:
        """Peers wait for ever for a task that died at its start, unless the hub hears of it."""
        claim = self._claim()
        is_missed = claim.failed and not claim.formed and bool(claim.cluster)
        deadline = time.monotonic() + (_FIRST_CONTACT_S if is_missed else _HAND_OVER_S / 4)
        self.identify(ev.now())
        while time.monotonic() < deadline:
            if self.client and is_missed and not (self.client.reply or self.client.is_turned_away):
                self.client.exchange(ev.now())
            elif self.client or not self._finder.is_looking:
                return
            time.sleep(0.01)
            self.identify(ev.now())

    def close(self) -> None:
        if self.client:
            self.client.close()
