"""A collector's link to the hub. It never blocks, and whatever the hub lacks is sent again from the recording."""

import os
import socket
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from tracetui.analysis import clusters
from tracetui.analysis.engine import FLUSH_PERIOD, Engine
from tracetui.analysis.identity import Claim, shown
from tracetui.analysis.profiles import Part
from tracetui.events import types as ev
from tracetui.hub import protocol
from tracetui.hub.block_feed import BlockFeed
from tracetui.hub.endpoint import Endpoint, wrong_key

_PING = ev.SECOND
_RETRY = 2 * ev.SECOND
_LONGEST_DELAY = 20_000
_CLOCK_SAMPLES = 3
"""The hub compares claims by time, so it gets none before this many round trips."""


class HubClient:
    """One collector's connection, and what the hub last said on it."""

    def __init__(
        self,
        address: str,
        key: bytes,
        engine: Engine,
        alerting: bool,
        say: Callable[[str], None],
        dump: Callable[[bool], None],
    ) -> None:
        self.reply: protocol.Reply | None = None
        self.findings: list[ev.Finding] = []
        self.part: Part | None = None
        self.part_was_taken = False
        self._sent_part: Part | None = None
        self._claim: Claim | None = None
        self._claim_number = 0
        self.address = address
        self.key = key
        self.is_turned_away = False
        self._alerting = alerting
        self._say = say
        self._dump = dump
        self._endpoint = Endpoint(address, key)
        self._engine = engine
        self._feed = BlockFeed(engine)
        self._host = socket.gethostname()
        self._id = ev.stable_id(os.urandom(16))
        self._sent = self._heard = self._revision = self._dumped = 0
        self._offered = -1
        self._blocked: tuple[int, int | None] = 0, None
        self._awaited_since = 0
        """When the upload was sent whose answer is due, or 0."""
        self._end: protocol.End | None = None
        self._samples: deque[tuple[int, int]] = deque(maxlen=64)

    @property
    def expecting(self) -> bool:
        """An answer is due, and the sooner it is read, the better the clocks compare."""
        return bool(self._awaited_since) and ev.now() - self._sent < _PING // 4

    def silence(self, now: int) -> int:
        return now - self._heard

    def is_hub_behind(self) -> bool:
        """It is connected, has placed us in an attempt, and has yet to get all that we have written."""
        reply = self.reply if self._endpoint.is_connected else None
        return bool(reply and reply.attempt and reply.acknowledged < self._engine.recent_blocks.newest)

    def answers(self, now: int) -> bool:
        return self.silence(now) < protocol.SILENCE and not (self.reply and self.reply.refusal)

    def in_contact(self, now: int) -> bool:
        """Whether the hub is there, and has us in an attempt."""
        return self.answers(now) and bool(self.reply and self.reply.attempt)

    def blocked_for(self, now: int) -> int | None:
        """Only from the answer to a recent upload: any other reply may have lain unread for long."""
        asked, blocked_for = self._blocked
        return blocked_for if 0 <= now - asked < protocol.SILENCE else None

    def clock(self, now: int) -> ev.Clock:
        """The quickest round trip bounds the offset best."""
        uncertainty, offset = min(self._samples, default=(0, 0))
        return ev.Clock(
            t=now, host=self._host, offset=offset if abs(offset) > uncertainty else 0, uncertainty=uncertainty
        )

    def ask_for_stacks(self, native: bool) -> None:
        self._request(stacks=True, native=native)

    def ask_for_profile(self, steps: int) -> None:
        self._request(profile_steps=steps)

    def offer(self, part: Part | None) -> None:
        """It goes with every upload until the hub has taken it."""
        if part is not self.part:
            self.part, self.part_was_taken = part, False

    def ask_to_end(self, reason: str, code: int | None) -> None:
        self._end = protocol.End(reason, code)
        self._sent = 0

    def _request(self, **wishes: Any) -> None:
        if self.reply and self.reply.attempt:
            self._endpoint.send(protocol.Request(job=self.reply.job, attempt=self.reply.attempt, **wishes))

    def state_claim(self, claim: Claim) -> None:
        if claim != self._claim:
            self._claim, self._claim_number = claim, self._claim_number + 1

    def exchange(self, now: int, hurry: bool = False, current: bool = True) -> None:
        """`current`: the recording keeps up with the job."""
        self._listen()
        self.is_turned_away = self._endpoint.is_turned_away()
        if self.is_turned_away:
            self._say(wrong_key(self.address))
        elif self._heard and now - self._heard > 2 * protocol.SILENCE:
            self._say(f"lost the hub at {self.address}. Recording goes on, and the hub gets it all when it is back.")
        if self._awaited_since and 0 <= now - self._sent < _RETRY:
            return
        after = self.reply.acknowledged if self.reply else 0
        placed = self.reply and self.reply.attempt
        blocks, _, caught_up = self._feed.after(after) if placed else (b"", 0, False)
        if blocks and self._awaited_since:  # a hub that is only behind would fall further behind with each copy
            blocks, caught_up = b"", False
        due = not 0 <= now - self._sent < (_PING if placed else _PING // 4)
        if blocks and after == self._offered:  # the hub had no room for them yet
            due = not 0 <= now - self._sent < _PING // 4
        elif blocks:
            due, self._offered = True, after
        due |= self.part is not None and self.part is not self._sent_part
        if hurry or due or len(self._samples) <= _CLOCK_SAMPLES:
            self._upload(after, blocks, caught_up and current)

    def _upload(self, after: int, blocks: bytes, caught_up: bool) -> None:
        clock = self.clock(0)
        self._sent = ev.now()
        if self._end:
            self._request(end=self._end)
        reply = self.reply or protocol.Reply(0)
        is_news = len(self._samples) >= _CLOCK_SAMPLES and reply.claim_number != self._claim_number
        claim = self._claim if is_news else None
        self._sent_part = self.part
        is_sent = self._endpoint.send(
            protocol.Upload(
                collector=self._id,
                host=self._host,
                sent=self._sent,
                offset=clock.offset,
                uncertainty=clock.uncertainty,
                after=after,
                blocks=blocks,
                caught_up=caught_up,
                claim=claim and replace(claim, cluster={}),
                spec=clusters.pack_spec(claim.cluster) if claim else b"",
                claim_number=self._claim_number,
                job=reply.job,
                attempt=reply.attempt,
                alerting=self._alerting,
                revision=self._revision,
                part=None if self.part_was_taken else self.part,
            )
        )
        self._awaited_since = (self._awaited_since or self._sent) if is_sent else 0
        if is_sent and len(self._samples) < 8 and self._endpoint.socket.poll(_LONGEST_DELAY // 1000):
            self._listen()  # the first few are waited for, to get a tight bound

    def _listen(self) -> None:
        while received := self._endpoint.receive():
            if isinstance(received[1], protocol.Reply):
                self._take(received[1], ev.now())

    def _take(self, reply: protocol.Reply, now: int) -> None:
        if reply.refusal:
            self._say(f"the hub at {self.address} has no room, so this host is diagnosed on its own: {reply.refusal}")
        elif reply.attempt and not (self.reply and self.reply.job == reply.job):
            self._say(f"joined the hub; `tracetui attach {self.address} --job {shown(reply.job)}` shows every host")
        if reply.contested:
            self._say("another job at the hub seems to have this cluster spec, so this host is diagnosed on its own")
        if self.reply and self.reply.attempt != reply.attempt:
            self.findings, self._revision = [], 0
        self.reply, self._heard = reply, now
        self._engine.flush_period = max(reply.flush_period, FLUSH_PERIOD)
        if reply.echo and (reply.echo >= self._awaited_since or reply.echo == self._sent):  # our clock may be set back
            self._awaited_since = 0
        if reply.echo and reply.echo == self._sent:
            self.part_was_taken |= reply.took_part and self._sent_part is self.part
        if 0 < reply.echo <= now:
            self._blocked = reply.echo, reply.blocked_for
            self._add_sample((now - reply.echo) // 2 + 1, reply.now - (now + reply.echo) // 2)
        if reply.findings:
            with suppress(msgspec.DecodeError):
                self.findings = msgspec.msgpack.decode(reply.findings, type=list[ev.Finding])
                self._revision = reply.revision
        if reply.dump and reply.dump != self._dumped:
            self._dumped = reply.dump
            self._dump(reply.native)

    def _add_sample(self, uncertainty: int, offset: int) -> None:
        """Those that it contradicts are from before a clock drifted or was set."""
        agreeing = [
            (doubt, earlier) for doubt, earlier in self._samples if abs(earlier - offset) <= doubt + uncertainty
        ]
        self._samples = deque([*agreeing, (uncertainty, offset)], self._samples.maxlen)

    def close(self) -> None:
        self._endpoint.close()
        self._feed.close()
