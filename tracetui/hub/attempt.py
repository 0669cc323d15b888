"""A hub's work for one attempt of one job: its collectors, diagnosis, recording and requests."""

import io
import math
from pathlib import Path

from tracetui.analysis import identity
from tracetui.analysis.attempts import LATE_START, Attempt
from tracetui.analysis.engine import REVIEW_PERIOD, Engine, Review, Tick
from tracetui.analysis.multi_host import MultiHost
from tracetui.analysis.profiles import ProfileGatherer
from tracetui.errors import tolerating
from tracetui.events import types as ev
from tracetui.events.types import SECOND
from tracetui.hub import periods, protocol
from tracetui.hub.backlog import Backlog
from tracetui.hub.block_feed import BlockFeed
from tracetui.hub.endpoint import Endpoint
from tracetui.hub.peer import UP_TO_DATE, Peer
from tracetui.job.paths import create_private
from tracetui.recording import blocks
from tracetui.views.alerts import Alerts
from tracetui.views.metrics.readings import JobState, job_state

_RECONNECTING = SECOND
_BACKLOG_TURN_S = 0.2
_NEWS_LASTS = 5 * SECOND
_PROFILE_IS_NEWS = 10 * SECOND
_MOST_WATCHED_PEERS = 64
"""More collectors than this do not hurry their uploads for a viewer."""


class ServedAttempt:
    """One recording of a hub. It has no attempt until its first collector comes."""

    def __init__(self, endpoint: Endpoint, path: Path, size_limit: int, stall_after: int) -> None:
        self.attempt = Attempt(0, 0)
        self.peers: dict[int, Peer] = {}
        self._endpoint = endpoint
        self._alerts = Alerts(None, ".")
        self._size_limit, self._stall_after = size_limit, stall_after
        self.contested = False
        self.all_heard_since = math.inf
        """From each of its collectors that runs and is present. It may be a moment behind."""
        self._backlog: Backlog | None = None
        self._open(path)
        self._began = self._ticked = self._resumed = ev.now()
        self._dump = self._alerter = self._prepared = 0
        self._native = False
        self._profiles = ProfileGatherer()
        self._blocked_for: int | None = None
        self._revision, self._findings = ev.stable_id(self._opened), protocol.encode([])

    def _open(self, path: Path) -> None:
        self.engine = Engine(path, self._size_limit, self._stall_after, self._alerts.say, live=True)
        self._hosts = MultiHost(self.engine, self._act_on)
        self._feed = BlockFeed(self.engine)
        self._opened = ev.now()

    def _start_afresh(self) -> None:
        """Blocks are in order of time, so a job's past cannot follow those that an idle hub wrote."""
        path = self.engine.path
        with tolerating(OSError):
            fresh = create_private(path.with_name(f".{path.name}.{self._opened}"))
            fresh.write_bytes(blocks.FILE_HEADER)  # for whoever is reading it
            fresh.replace(path)
            self.engine.close()
            self._feed.close()
            self._open(path)

    def begin(self, attempt: Attempt, now: int) -> None:
        if not self.attempt.id:
            if self.engine.recent_blocks.newest:
                self._start_afresh()
            self._backlog = Backlog(self.engine, self._hosts)
        self.attempt, self._began, self._resumed = attempt, now, now
        self._alerts.prefix = f"job {identity.shown(attempt.job)}: "
        self.engine.add(ev.Identity(t=now, job=attempt.job, attempt=attempt.id))

    def admit(self, peer: Peer, now: int) -> None:
        self.peers[peer.id] = peer
        peer.joined, peer.caught_up, peer.ending = now, False, None
        if peer.claimant:
            self.all_heard_since = min(self.all_heard_since, peer.claimant.heard)
        peer.acknowledged = peer.known_until = peer.received_until = 0
        self._hosts.set_contact(peer.id, False, now)

    def release(self, peer: Peer, now: int) -> None:
        self._hosts.remove(peer.id, now)
        del self.peers[peer.id]
        if peer.claimant:
            self.attempt.remove(peer.claimant)

    def is_running(self, now: int) -> bool:
        return not self.engine.roster.finished and any(peer.is_present(now) for peer in self.peers.values())

    def state(self, now: int) -> JobState | None:
        return job_state(self.engine, self._blocked_for, self.is_running(now))

    def listing(self) -> protocol.Listing:
        jobs = self.engine.roster.jobs
        command = " ".join(jobs[0].command)[:200] if jobs else ""
        hosts = sorted({job.host for job in jobs})[:4]
        return protocol.Listing(self.attempt.job, self.attempt.id, self._began, command, hosts)

    def awaits_late_peers(self, now: int) -> bool:
        """Tasks that have yet to start should hear of one that died before them."""
        died = any(c.claim.failed and not c.claim.formed for c in self.attempt.claimants)
        return died and now - self._began < LATE_START and bool(self.attempt.unclaimed_tasks())

    def take_upload(self, peer: Peer, upload: protocol.Upload, now: int) -> None:
        taken = upload.after <= peer.acknowledged and (not self._backlog or self._backlog.has_room_for(peer.id))
        if upload.blocks:
            peer.sent_blocks_at = now
            if taken:
                self._take_blocks(peer, upload, now)
        peer.caught_up = upload.caught_up and taken
        if peer.caught_up:  # by when it was sent, since it may have waited for a hub that was stopped
            peer.known_until = min(upload.sent + upload.offset + upload.uncertainty, now)
        self._note_end(peer, now)
        self._reply(peer, now, upload.sent, took_part=bool(upload.part and self._profiles.take(upload.part, now)))

    def _take_blocks(self, peer: Peer, upload: protocol.Upload, now: int) -> None:
        clock = ev.Clock(t=now, host=upload.host, offset=upload.offset, uncertainty=upload.uncertainty)
        if clock.is_news(self.engine.roster.clocks.get(clock.host)):
            self.engine.add(clock)
        data = io.BytesIO(upload.blocks)
        for block in blocks.scan(data, 0):
            if block.number > peer.acknowledged:
                (self._backlog or self._hosts).take(peer.id, block, blocks.read_stored(data, block), upload.offset)
                peer.acknowledged, peer.received_until = block.number, block.last + upload.offset

    def _note_end(self, peer: Peer, now: int) -> None:
        finished = self._hosts.collectors[peer.id].finished
        if finished and peer.concluded_at is None:
            peer.concluded_at = now + (SECOND if finished.code else 0)  # time for the others to show what a failure did

    def take_request(self, request: protocol.Request, now: int) -> None:
        if request.stacks:
            self._ask_for_stacks(request.native, now)
        if request.profile_steps and not (self._backlog or self.contested):
            self._profiles.begin(self.engine, request.profile_steps, now)
            self._reply_to_all(now)
        if request.end and self.contested:
            self._alerts.say("two jobs seem to have this cluster spec, so a request to end it is not passed on")
        elif request.end and not all(peer.ending for peer in self.peers.values()):
            for peer in self.peers.values():
                peer.ending = peer.ending or request.end
            self._reply_to_all(now)

    def blocks_after(self, number: int, now: int) -> protocol.Blocks:
        if len(self.peers) <= _MOST_WATCHED_PEERS:
            self.engine.watched_at = now
        data, last, caught_up = self._feed.after(number)
        return protocol.Blocks(
            self._opened, number, last, data, caught_up, job=self.attempt.job, attempt=self.attempt.id
        )

    def _reply(self, peer: Peer, now: int, echo: int = 0, took_part: bool = False) -> None:
        reviewed = self.engine.reviewed_at
        is_fresh = reviewed > peer.joined and 0 <= now - reviewed < UP_TO_DATE and not self.contested
        reply = protocol.Reply(
            job=self.attempt.job,
            attempt=self.attempt.id,
            now=ev.now(),
            echo=echo,
            claim_number=peer.claim_number,
            acknowledged=peer.acknowledged,
            judging=reviewed > peer.joined and not self.contested,
            contested=self.contested,
            is_restart=bool(peer.claimant and peer.claimant.is_restart),
            revision=self._revision,
            findings=self._findings if peer.revision != self._revision else b"",
            blocked_for=min(self._blocked_for, now - peer.joined) if is_fresh and self._blocked_for else None,
            dump=self._dump,
            native=self._native and now - self._dump < SECOND,
            ending=peer.ending,
            watched=self.engine.is_watched(now),
            flush_period=self.engine.flush_period,
            alerts=peer.id == self._alerter,
            concluded=peer.concluded_at is not None and (reviewed >= peer.concluded_at or self.contested),
            wish=self._profiles.wish,
            profile=self._recent_profile(now),
            took_part=took_part,
        )
        self._endpoint.send(reply, peer.route)

    def _recent_profile(self, now: int) -> ev.Profile | None:
        profile = self.engine.roster.profile
        return profile if profile and (profile.captures is None or now - profile.t < _PROFILE_IS_NEWS) else None

    def _reply_to_all(self, now: int) -> None:
        for peer in self.peers.values():
            self._reply(peer, now)

    def _ask_for_stacks(self, native: bool, now: int) -> None:
        self._dump, self._native = now, native
        self._reply_to_all(now)

    def _running(self) -> list[Peer]:
        return [peer for peer in self.peers.values() if peer.concluded_at is None]

    def tick(self, now: int) -> None:
        if not 0 <= now - self._ticked < UP_TO_DATE:  # we were stopped, or the clock was set
            self._resumed = now
        self._ticked = now
        self._profiles.tick(self.engine, now)
        self.engine.flush_period = periods.flush_period(len(self.peers))
        self.engine.review_period = periods.review_period(len(self.peers), self._is_calm(now))
        if self._backlog:
            self._record_backlog(self._backlog, now)
        elif self._may_review(now):
            self._hosts.tick(now, self._prepare_review(now))
        else:
            if self.engine.is_flush_due(now) and now - self._resumed >= _RECONNECTING:
                self._note_contact(now)  # a flush sums up the pace, and reviews may be seconds apart
            self._hosts.tick(now, Review.SKIP)

    def _may_review(self, now: int) -> bool:
        """Looking at every peer takes time, so a review that a lagging host put off is not tried again at once."""
        has_just_tried = 0 <= now - self._prepared < REVIEW_PERIOD
        return self.engine.is_review_due(now) and now - self._resumed >= _RECONNECTING and not has_just_tried

    def _is_calm(self, now: int) -> bool:
        is_moving = now - self.engine.model.progress < UP_TO_DATE
        return is_moving and now - self._hosts.news_at > _NEWS_LASTS and self._blocked_for is None

    def note_who_was_heard(self, now: int) -> None:
        present = (peer.claimant for peer in self.peers.values() if peer.claimant and peer.is_present(now))
        self.all_heard_since = min((c.heard for c in present if not c.claim.ended), default=math.inf)

    def _note_contact(self, now: int) -> None:
        for peer in self.peers.values():
            self._hosts.set_contact(peer.id, not peer.is_observed(now), now)

    def _prepare_review(self, now: int) -> Review:
        self._prepared = now
        self._alerter = next((peer.id for peer in self.peers.values() if peer.alerting and peer.is_present(now)), 0)
        self._note_contact(now)
        # A host that lags would seem to be late. Soon it has either caught up or is not observed.
        lagging = any(peer.is_observed(now) and not peer.is_up_to_date(now) for peer in self._running())
        return Review.SKIP if lagging or self.contested else Review.WHEN_DUE

    def _record_backlog(self, backlog: Backlog, now: int) -> None:
        claimants = self.attempt.claimants
        has_a_past = any(0 < c.claim.formed < now - c.offset - protocol.SILENCE for c in claimants)
        if has_a_past and now - self._began < protocol.SILENCE and self.attempt.unclaimed_tasks():
            return  # the other hosts are reconnecting
        until = min((peer.received_until for peer in self.peers.values() if peer.is_sending_its_past(now)), default=now)
        is_last = until > now - protocol.SILENCE
        if backlog.record(now if is_last else until, _BACKLOG_TURN_S) and is_last:
            backlog.record(2**62, math.inf)  # a block's time may be a little ahead of ours
            self._backlog = None
            for peer in self.peers.values():
                self._note_end(peer, now)

    def _act_on(self, tick: Tick, now: int) -> None:
        if self.engine.reviewed_at == now:
            self._blocked_for = self._proven(tick.blocked_for, now)
        if tick.findings:
            self._revision, self._findings = ev.stable_id(now), protocol.encode(self.engine.roster.findings()[:64])
            self._alerts.announce(tick.findings)
        if tick.wants_stacks:
            self._ask_for_stacks(False, now)
        elif tick.findings:
            self._reply_to_all(now)

    def _proven(self, blocked_for: int | None, now: int) -> int | None:
        """Blocked time counts only as far as every host that is there has reported, since any might be at work."""
        reported = min((peer.known_until for peer in self._running() if peer.is_present(now)), default=0)
        if blocked_for is None or reported <= now - blocked_for:
            return None
        return blocked_for - (now - reported)

    def close(self) -> None:
        if self._backlog:
            self._backlog.record(ev.now(), math.inf)
        self._hosts.fold()
        self._profiles.close(self.engine, patience_s=2)
        self.engine.flush(ev.now(), last=True)
        self.engine.close()
        self._feed.close()
        self._alerts.close()
