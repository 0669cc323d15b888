"""The hub: sort collectors into the attempts of their jobs, and pass each message to its own."""

import gc
import resource
import signal
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

from msgspec.structs import replace

from tracetui.analysis import clusters, identity
from tracetui.analysis.attempts import OUTLIVES, Claimant, find_attempt, find_contested, start_attempt
from tracetui.errors import UserError
from tracetui.events import types as ev
from tracetui.events.types import SECOND
from tracetui.hub import protocol
from tracetui.hub.attempt import ServedAttempt
from tracetui.hub.endpoint import Endpoint
from tracetui.hub.peer import Peer
from tracetui.job import paths
from tracetui.recording.blocks import Damaged
from tracetui.views.alerts import Alerts
from tracetui.views.metrics.readings import JobState
from tracetui.views.metrics.schedule import Metrics

MOST_JOBS = 256
_ABANDONED = 60 * SECOND
_CLUSTER_UNKNOWN = 10 * SECOND
"""A collector that has stated no cluster for this long is a job of its own, until it states one."""
_TICK = SECOND // 20
_CROWD, _PAUSE_S = 256, 0.025
"""With more collectors than this, the hub lets messages gather, since waking for each costs more than reading it."""
_YOUNG_OBJECTS = 200_000
"""Between garbage collections. A large job makes that many tuples in a second, and none is in a cycle."""


class Hub:
    """The collectors that have connected, and the attempts that they make up."""

    def __init__(self, endpoint: Endpoint, open_recording: Callable[[], ServedAttempt]) -> None:
        self._endpoint = endpoint
        self._open_recording = open_recording
        self._served = [open_recording()]
        self._peers: dict[int, Peer] = {}
        self._served_by_peer: dict[Peer, ServedAttempt] = {}
        self._began = self._tidied = ev.now()
        self._has_new_claims = self._has_unsettled_claims = False

    @property
    def is_crowded(self) -> bool:
        return len(self._peers) > _CROWD

    def is_done(self, now: int) -> bool:
        """Every collector has finished, or has long been silent."""
        quiet = (now - p.heard > (SECOND if p.concluded_at else _ABANDONED) for p in self._peers.values())
        if not all(quiet) or any(served.awaits_late_peers(now) for served in self._served):
            return False
        return bool(self._peers) or now - self._began > _ABANDONED

    def take(self, route: bytes, message: protocol.Message | None, now: int) -> None:
        if isinstance(message, protocol.Upload):
            self._take_upload(route, message, now)
        elif isinstance(message, protocol.Watch | protocol.Request):
            served = next((served for served in self._served if served.attempt.id == message.attempt), None)
            if isinstance(message, protocol.Watch):
                self._endpoint.send(served.blocks_after(message.after, now) if served else self._jobs(now), route)
            elif served:
                served.take_request(message, now)

    def job_states(self) -> list[JobState | None]:
        return [served.state(ev.now()) for served in self._served]

    def _jobs(self, now: int) -> protocol.Jobs:
        running = [served for served in self._served if served.is_running(now)]
        return protocol.Jobs([served.listing() for served in running or self._served[-1:]])

    def _take_upload(self, route: bytes, upload: protocol.Upload, now: int) -> None:
        peer = self._peers.get(upload.collector) or Peer(upload.collector, route, now)
        self._peers[peer.id] = peer
        peer.route, peer.heard, peer.revision, peer.alerting = route, now, upload.revision, upload.alerting
        if upload.claim:
            with suppress(Damaged):
                self._take_claim(peer, replace(upload.claim, cluster=clusters.unpack_spec(upload.spec)))
                peer.claim_number = upload.claim_number
        served, refusal = self._served_by_peer.get(peer), ""
        if claimant := peer.claimant:
            # By when it was sent, or a job that was killed would seem to live on beside its restart.
            claimant.offset, claimant.heard = upload.offset, min(upload.sent + upload.offset, now)
            if upload.claim or not served or (len(served.peers) == 1 and not claimant.claim.formed):
                try:
                    self._place(peer, claimant, now)
                except UserError as error:
                    refusal = str(error)
                served = self._served_by_peer.get(peer)
        if served:
            served.take_upload(peer, upload, now)
        else:
            self._endpoint.send(protocol.Reply(ev.now(), upload.sent, peer.claim_number, refusal=refusal), route)

    def _take_claim(self, peer: Peer, claim: identity.Claim) -> None:
        peer.claimant = peer.claimant or Claimant(claim)
        peer.claimant.claim, self._has_new_claims = claim, True

    def _place(self, peer: Peer, claimant: Claimant, now: int) -> None:
        """Collectors that have met stay together. One that is alone may yet learn where it belongs."""
        claim, own = claimant.claim, self._served_by_peer.get(peer)
        if own and len(own.peers) > 1:
            own.attempt.add(claimant)
            return
        if not (claim.cluster or claim.formed or claim.ended) and now - claimant.began < _CLUSTER_UNKNOWN:
            return
        if claim.cluster and not (claim.tasks or claim.ended):
            return
        others = {served.attempt: served for served in self._served if served.peers and served is not own}
        related = [served for attempt, served in others.items() if attempt.is_cluster_of(claimant)]
        if not own and any(_is_unsettled(served, claimant) for served in related):
            self._has_unsettled_claims = True
            return
        if attempt := find_attempt(claimant, list(others)):
            self._move(peer, others[attempt], now)
            attempt.add(claimant)
        elif own:
            own.attempt.add(claimant)
            if own.attempt.job != claim.job:
                own.attempt.job = claim.job
                own.begin(own.attempt, now)
        else:
            served = self._unused(now)
            served.begin(start_attempt(claimant, list(others)), now)
            for other in list(self._peers.values()):
                if other.claimant in served.attempt.claimants:
                    self._move(other, served, now)

    def _unused(self, now: int) -> ServedAttempt:
        if sum(served.is_running(now) for served in self._served) >= MOST_JOBS:
            raise UserError(f"it serves {MOST_JOBS} jobs, which is the limit")
        if not self._served or self._served[-1].peers:
            self._served.append(self._open_recording())
        return self._served[-1]

    def _move(self, peer: Peer, served: ServedAttempt, now: int) -> None:
        if left := self._served_by_peer.get(peer):
            left.release(peer, now)
            if not left.peers:  # all that it held is sent again
                self._retire(left)
                left.engine.path.unlink(missing_ok=True)
        served.admit(peer, now)
        self._served_by_peer[peer] = served

    def _retire(self, served: ServedAttempt) -> None:
        self._served.remove(served)
        served.close()

    def tick(self, now: int) -> None:
        if self._has_unsettled_claims:
            self._has_unsettled_claims = False
            for served in self._served:
                served.note_who_was_heard(now)
        if self._has_new_claims or not 0 <= now - self._tidied < SECOND:
            self._tidied, self._has_new_claims = now, False
            self._forget_the_silent(now)
            contested = find_contested([served.attempt for served in self._served], now - protocol.SILENCE)
            for served in self._served:
                served.contested = served.attempt in contested
        for served in self._served:
            served.tick(now)

    def _forget_the_silent(self, now: int) -> None:
        """One recording stays open, for viewers. A collector that comes back sends all of its own again."""
        for served in self._served[:]:
            if served.contested and any(other.contested and other.is_running(now) for other in self._served):
                continue  # it is the evidence that the other may hold hosts of two jobs
            if len(self._served) > 1 and all(now - peer.heard > _ABANDONED for peer in served.peers.values()):
                self._retire(served)
                for peer in served.peers.values():
                    del self._served_by_peer[peer]
        kept = (peer for peer in self._peers.values() if peer in self._served_by_peer or peer.is_present(now))
        self._peers = {peer.id: peer for peer in kept}

    def close(self) -> None:
        for served in self._served:
            served.close()


def _is_unsettled(served: ServedAttempt, new: Claimant) -> bool:
    """Whether we have yet to hear if its collectors live on beside the new one."""
    return served.all_heard_since <= new.began + (OUTLIVES if served.attempt.rivals_of(new) else 0)


def _take_messages(hub: Hub, endpoint: Endpoint) -> None:
    """Those that have come, for no longer than a tick."""
    endpoint.socket.poll(100)
    began = now = ev.now()
    while 0 <= now - began < _TICK:
        if received := endpoint.receive():
            hub.take(*received, ev.now())
        elif hub.is_crowded:
            time.sleep(_PAUSE_S)
        else:
            return
        now = ev.now()


def serve(
    listen: str,
    key: bytes,
    claim: Callable[[], Path],
    stall_after: float | None,
    size_limit: int,
    one_job: bool,
    metrics_target: str | None = None,
) -> None:
    """Until SIGTERM or Ctrl-C. Each attempt gets a recording of its own."""
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    try:
        endpoint = Endpoint(listen, key, serve=True)
    except OSError as error:
        raise UserError(f"cannot listen on {listen}: {error.strerror}") from error
    gc.set_threshold(_YOUNG_OBJECTS)
    alerts, stop = Alerts(None, "."), []
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.append(True))
    for number in (signal.SIGUSR1, signal.SIGUSR2, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)

    def open_recording() -> ServedAttempt:
        path = claim()
        alerts.say(f"the hub listens on {listen}, and records to {paths.shown(path)}")
        return ServedAttempt(endpoint, path, size_limit, round((stall_after or 0) * SECOND))

    with (
        closing(alerts),
        closing(endpoint),
        closing(Hub(endpoint, open_recording)) as hub,
        closing(Metrics(metrics_target, hub.job_states, alerts.say)) as metrics,
    ):
        while not stop and not (one_job and hub.is_done(ev.now())):
            _take_messages(hub, endpoint)
            hub.tick(ev.now())
            metrics.tick(ev.now())
            if endpoint.turned_someone_away():
                alerts.say("turned away a peer with a wrong key")
