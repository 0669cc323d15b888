"""Diagnose a job across its hosts, and record the whole of it."""

from __future__ import annotations

import io
import resource
import signal
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import zmq

from tracetui.analysis.engine import Engine
from tracetui.analysis.multi_host import MultiHost
from tracetui.errors import UserError
from tracetui.events import types as ev
from tracetui.events.types import SECOND
from tracetui.hub import protocol
from tracetui.hub.block_feed import BlockFeed
from tracetui.job import paths
from tracetui.job.settings import Settings
from tracetui.recording import blocks
from tracetui.views.alerts import Alerts

_REVIEW, _FLUSH, _FLUSH_WATCHED = 250_000, 600_000, 100_000
_RECONNECTING = SECOND
_ABANDONED = 60 * SECOND
_MESSAGES_A_TURN = 500


@dataclass
class _Peer:
    identity: bytes
    heard: int
    acknowledged: int = 0
    revision: int = 0
    caught_up: bool = False
    alerting: bool = False
    checked: bool = False
    ending: protocol.End | None = None
    concluded_at: int | None = None


class Hub:
    """Serves one job."""

    def __init__(self, endpoint: protocol.Endpoint, engine: Engine, alerts: Alerts) -> None:
        self._endpoint = endpoint
        self._engine = engine
        self._alerts = alerts
        self._hosts = MultiHost(engine, lambda t: self._diagnose(t, final=True))
        self._feed = BlockFeed(engine.writer.path)
        self._peers: dict[int, _Peer] = {}
        self._began = ev.now()
        self._reviewed = self._flushed = self._watched = self._dump = 0
        self._native = False
        self._alerter = 0
        self._revision, self._findings = ev.stable_id(self._began), protocol.encode([])

    def is_done(self, now: int) -> bool:
        """Every host has finished, or has long been silent."""
        parts = self._hosts.parts
        quiet = (
            now - p.heard > (SECOND if parts[source].finished else _ABANDONED) for source, p in self._peers.items()
        )
        return all(quiet) and (bool(self._peers) or now - self._began > _ABANDONED)

    def is_followed_by(self, message: protocol.Message | None, now: int) -> bool:
        """Whether this comes from the next job. A host that failed at once may still be joined by its peers."""
        if not isinstance(message, protocol.Report) or message.source in self._peers:
            return False
        roster = self._engine.roster
        ran = self._engine.model.repeats or roster.ending or now - self._began > _ABANDONED
        return bool(self._peers and ran) and (roster.finished is not None or self.is_done(now))

    def take(self, identity: bytes, message: protocol.Message | None, now: int) -> None:
        if isinstance(message, protocol.Report):
            self._take_report(identity, message, now)
        elif isinstance(message, protocol.Watch):
            self._watched = now
            data, last, caught_up = self._feed.after(message.after)
            self._endpoint.send(protocol.Blocks(self._began, message.after, last, data, caught_up), identity)
        elif isinstance(message, protocol.Request):
            if message.stacks:
                self._ask_for_stacks(message.native, now)
            if message.end and not all(peer.ending for peer in self._peers.values()):
                for peer in self._peers.values():
                    peer.ending = peer.ending or message.end
                self._tell_all(now)

    def _take_report(self, identity: bytes, report: protocol.Report, now: int) -> None:
        peer = self._peers.setdefault(report.source, _Peer(identity, now))
        if report.cluster and not peer.checked and not self._belongs(report):
            self._hosts.set_contact(report.source, True, now)
            del self._peers[report.source], self._hosts.parts[report.source]
            self._endpoint.send(protocol.State(now, refused=True), identity)
            return
        peer.checked = bool(report.cluster)
        peer.identity, peer.heard, peer.revision, peer.alerting = identity, now, report.revision, report.alerting
        self._hosts.set_contact(report.source, False, now)
        peer.caught_up = report.caught_up and report.after <= peer.acknowledged
        if report.after <= peer.acknowledged and report.blocks:
            self._note_clock(report, now)
            data = io.BytesIO(report.blocks)
            for block in blocks.scan(data, 0):
                if block.number > peer.acknowledged:
                    self._hosts.take(report.source, block, blocks.read_stored(data, block), report.offset)
                    peer.acknowledged = block.number
        finished = self._hosts.parts[report.source].finished
        if finished and peer.concluded_at is None:
            peer.concluded_at = now + (SECOND if finished.code else 0)  # time for the others to show what a failure did
            self._reviewed = min(self._reviewed, now - _REVIEW)
        self._tell(report.source, peer, now, echo=report.sent)

    def _belongs(self, report: protocol.Report) -> bool:
        """Two jobs on one hub would be diagnosed, and ended, as one."""
        known = self._engine.roster.layout.cluster.values()
        return not known or not set(report.cluster).isdisjoint(known)

    def _note_clock(self, report: protocol.Report, now: int) -> None:
        clock = ev.Clock(t=now, host=report.host, offset=report.offset, uncertainty=report.uncertainty)
        if clock.is_news(self._engine.roster.clocks.get(clock.host)):
            self._engine.add(clock)

    def _tell(self, source: int, peer: _Peer, now: int, echo: int = 0) -> None:
        since = self._engine.tracker.blocked_since
        state = protocol.State(
            now=ev.now(),
            echo=echo,
            acknowledged=peer.acknowledged,
            judging=self._reviewed > self._began,
            revision=self._revision,
            findings=self._findings if peer.revision != self._revision else b"",
            blocked_for=None if since is None else now - since,
            dump=self._dump,
            native=self._native and now - self._dump < SECOND,
            ending=peer.ending,
            watched=now - self._watched < 2 * SECOND and len(self._peers) <= 64,
            alerts=source == self._alerter,
            concluded=peer.concluded_at is not None and self._reviewed >= peer.concluded_at,
        )
        self._endpoint.send(state, peer.identity)

    def _tell_all(self, now: int) -> None:
        for source, peer in self._peers.items():
            self._tell(source, peer, now)

    def _ask_for_stacks(self, native: bool, now: int) -> None:
        self._dump, self._native = now, native
        self._tell_all(now)

    def tick(self, now: int) -> None:
        if now - self._reviewed >= _REVIEW:
            self._review(now)
        if now - self._flushed >= (_FLUSH_WATCHED if now - self._watched < 2 * SECOND else _FLUSH):
            self._flushed = now
            self._engine.flush(now, heartbeat=SECOND)

    def _review(self, now: int) -> None:
        present = {source: peer for source, peer in self._peers.items() if now - peer.heard < protocol.SILENCE}
        for source in self._peers.keys() - present.keys():
            self._hosts.set_contact(source, True, now)
        if now - self._began < _RECONNECTING or not all(peer.caught_up for peer in present.values()):
            return  # a host whose past is still arriving would seem to be late
        self._alerter = next((source for source, peer in present.items() if peer.alerting), 0)
        self._reviewed, engine = now, self._engine
        if not engine.roster.finished and (outcome := self._hosts.outcome(now)):
            engine.add(outcome)
        self._diagnose(now, final=engine.roster.finished is not None)

    def _diagnose(self, now: int, final: bool) -> None:
        engine = self._engine
        findings = engine.review(now, final)
        if findings:
            self._revision, self._findings = ev.stable_id(now), protocol.encode(engine.roster.findings()[:64])
            self._alerts.announce(findings)
            self._flushed = 0
        if engine.tracker.wants_stacks:
            engine.tracker.wants_stacks = False
            self._ask_for_stacks(False, now)
        elif findings:
            self._tell_all(now)

    def close(self) -> None:
        self._engine.flush(ev.now(), last=True)
        self._engine.writer.close()
        self._feed.close()


def serve(
    listen: str, key: bytes, claim: Callable[[], Path], stall_after: float | None, size_limit: int, one_job: bool
) -> None:
    """Until SIGTERM or Ctrl-C. Each job gets a recording of its own."""
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    try:
        endpoint = protocol.Endpoint(listen, key, serve=True)
    except (zmq.ZMQError, OSError) as error:
        raise UserError(f"cannot listen on {listen}: {str(error.strerror).partition(' (addr=')[0]}") from error
    alerts, stop = Alerts(None, "."), []
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.append(True))
    for number in (signal.SIGUSR1, signal.SIGUSR2, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)

    def next_hub() -> Hub:
        path = claim()
        alerts.say(f"the hub listens on {listen}, and records to {paths.shown(path)}")
        return Hub(endpoint, Engine(path, size_limit, round((stall_after or 0) * SECOND), alerts.say), alerts)

    hub = next_hub()
    while not stop and not (one_job and hub.is_done(ev.now())):
        endpoint.socket.poll(100)
        for _ in range(_MESSAGES_A_TURN):
            if not (received := endpoint.receive()):
                break
            if hub.is_followed_by(received[1], ev.now()):
                hub.close()
                hub = next_hub()
            hub.take(*received, ev.now())
        hub.tick(ev.now())
        if endpoint.turned_someone_away():
            alerts.say("turned away a peer with a wrong key")
    hub.close()
    endpoint.close()
    alerts.close()


def start_for_job(listen: str, settings: Settings) -> None:
    """In a process of its own, since other hosts may need it after this one's part has ended."""
    record = Path(settings.record)
    command = [sys.executable, "-P", "-m", "tracetui", "hub", "--one-job", "--listen", listen]
    command += ["--record", str(record.with_stem(f"{record.stem}-hub")), "--size-limit", str(settings.size_limit)]
    command += ["--stall-after", str(settings.stall_after)] if settings.stall_after else []
    quiet = subprocess.DEVNULL
    subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet, start_new_session=True)
