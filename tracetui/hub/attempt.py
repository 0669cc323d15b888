"""A hub's work for one attempt of one job: its collectors, diagnosis, recording and requests."""

from __future__ import annotations

import io
from dataclasses import dataclass
from pathlib import Path

from tracetui.analysis import identity
from tracetui.analysis.engine import Engine, Review, Tick
from tracetui.analysis.multi_host import MultiHost
from tracetui.events import types as ev
from tracetui.events.types import SECOND
from tracetui.hub import protocol
from tracetui.hub.block_feed import BlockFeed
from tracetui.recording import blocks
from tracetui.views.alerts import Alerts

_RECONNECTING = SECOND
_MOST_WATCHED_PEERS = 64
"""More collectors than this do not hurry their uploads for a viewer."""


@dataclass(eq=False)
class Peer:
    """A collector, as the hub knows it."""

    id: int
    route: bytes
    heard: int
    claimant: identity.Claimant | None = None
    claim_number: int = 0
    served: ServedAttempt | None = None
    joined: int = 0
    acknowledged: int = 0
    revision: int = 0
    caught_up: bool = False
    alerting: bool = False
    ending: protocol.End | None = None
    concluded_at: int | None = None

    def is_present(self, now: int) -> bool:
        return now - self.heard < protocol.SILENCE


class ServedAttempt:
    """One recording of a hub. It has no attempt until its first collector comes."""

    def __init__(self, endpoint: protocol.Endpoint, path: Path, size_limit: int, stall_after: int) -> None:
        self.attempt = identity.Attempt(0, 0)
        self.peers: dict[int, Peer] = {}
        self._endpoint = endpoint
        self._alerts = Alerts(None, ".")
        self.engine = Engine(path, size_limit, stall_after, self._alerts.say)
        self._hosts = MultiHost(self.engine, self._act_on)
        self._feed = BlockFeed(path)
        self._opened = self._began = ev.now()
        self._dump = self._alerter = 0
        self._native = False
        self._blocked_for: int | None = None
        self._revision, self._findings = ev.stable_id(self._opened), protocol.encode([])

    def begin(self, attempt: identity.Attempt, now: int) -> None:
        self.attempt, self._began = attempt, now
        self._alerts.prefix = f"job {identity.shown(attempt.job)}: "
        self.engine.add(ev.Identity(t=now, job=attempt.job, attempt=attempt.id))

    def admit(self, peer: Peer, now: int) -> None:
        self.peers[peer.id] = peer
        peer.served, peer.joined, peer.acknowledged, peer.caught_up, peer.ending = self, now, 0, False, None

    def release(self, peer: Peer, now: int) -> None:
        self._hosts.set_contact(peer.id, True, now)
        del self.peers[peer.id], self._hosts.collectors[peer.id]
        self.attempt.claimants = [claimant for claimant in self.attempt.claimants if claimant is not peer.claimant]
        peer.served = None

    def is_running(self, now: int) -> bool:
        return not self.engine.roster.finished and any(peer.is_present(now) for peer in self.peers.values())

    def listing(self) -> protocol.Listing:
        jobs = self.engine.roster.jobs
        command = " ".join(jobs[0].command)[:200] if jobs else ""
        hosts = sorted({job.host for job in jobs})[:4]
        return protocol.Listing(self.attempt.job, self.attempt.id, self._began, command, hosts)

    def take_upload(self, peer: Peer, upload: protocol.Upload, now: int) -> None:
        self._hosts.set_contact(peer.id, False, now)
        follows = upload.after <= peer.acknowledged
        peer.caught_up = upload.caught_up and follows
        if follows and upload.blocks:
            clock = ev.Clock(t=now, host=upload.host, offset=upload.offset, uncertainty=upload.uncertainty)
            if clock.is_news(self.engine.roster.clocks.get(clock.host)):
                self.engine.add(clock)
            data = io.BytesIO(upload.blocks)
            for block in blocks.scan(data, 0):
                if block.number > peer.acknowledged:
                    self._hosts.take(peer.id, block, blocks.read_stored(data, block), upload.offset)
                    peer.acknowledged = block.number
        finished = self._hosts.collectors[peer.id].finished
        if finished and peer.concluded_at is None:
            peer.concluded_at = now + (SECOND if finished.code else 0)  # time for the others to show what a failure did
        self._reply(peer, now, echo=upload.sent)

    def take_request(self, request: protocol.Request, now: int) -> None:
        if request.stacks:
            self._ask_for_stacks(request.native, now)
        if request.end and not all(peer.ending for peer in self.peers.values()):
            for peer in self.peers.values():
                peer.ending = peer.ending or request.end
            self._reply_to_all(now)

    def blocks_after(self, number: int, now: int) -> protocol.Blocks:
        self.engine.watched_at = now
        data, last, caught_up = self._feed.after(number)
        return protocol.Blocks(
            self._opened, number, last, data, caught_up, job=self.attempt.job, attempt=self.attempt.id
        )

    def _reply(self, peer: Peer, now: int, echo: int = 0) -> None:
        reviewed = self.engine.reviewed_at
        reply = protocol.Reply(
            job=self.attempt.job,
            attempt=self.attempt.id,
            now=ev.now(),
            echo=echo,
            claim_number=peer.claim_number,
            acknowledged=peer.acknowledged,
            judging=reviewed > peer.joined,
            is_restart=bool(peer.claimant and peer.claimant.is_restart),
            revision=self._revision,
            findings=self._findings if peer.revision != self._revision else b"",
            blocked_for=None if self._blocked_for is None else min(self._blocked_for, now - peer.joined),
            dump=self._dump,
            native=self._native and now - self._dump < SECOND,
            ending=peer.ending,
            watched=self.engine.is_watched(now) and len(self.peers) <= _MOST_WATCHED_PEERS,
            alerts=peer.id == self._alerter,
            concluded=peer.concluded_at is not None and reviewed >= peer.concluded_at,
        )
        self._endpoint.send(reply, peer.route)

    def _reply_to_all(self, now: int) -> None:
        for peer in self.peers.values():
            self._reply(peer, now)

    def _ask_for_stacks(self, native: bool, now: int) -> None:
        self._dump, self._native = now, native
        self._reply_to_all(now)

    def tick(self, now: int) -> None:
        review = Review.SKIP
        if self.engine.is_review_due(now):
            present = []
            for peer in self.peers.values():
                if peer.is_present(now):
                    present.append(peer)
                else:
                    self._hosts.set_contact(peer.id, True, now)
            self._alerter = next((peer.id for peer in present if peer.alerting), 0)
            # A host whose past is still arriving would seem to be late.
            if now - self._began >= _RECONNECTING and all(peer.caught_up for peer in present):
                review = Review.WHEN_DUE
        self._hosts.tick(now, review)

    def _act_on(self, tick: Tick, now: int) -> None:
        if self.engine.reviewed_at == now:
            self._blocked_for = tick.blocked_for
        if tick.findings:
            self._revision, self._findings = ev.stable_id(now), protocol.encode(self.engine.roster.findings()[:64])
            self._alerts.announce(tick.findings)
        if tick.wants_stacks:
            self._ask_for_stacks(False, now)
        elif tick.findings:
            self._reply_to_all(now)

    def close(self) -> None:
        self.engine.flush(ev.now(), last=True)
        self.engine.close()
        self._feed.close()
        self._alerts.close()
