"""A collector's link to the hub. It never blocks, and whatever the hub lacks is sent again from the recording."""

from __future__ import annotations

import os
import socket
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec

from tracetui.events import types as ev
from tracetui.hub import protocol
from tracetui.hub.block_feed import BlockFeed

_PING = ev.SECOND
_RETRY = 2 * ev.SECOND
_UNREACHED = 30 * ev.SECOND
_LONGEST_DELAY = 20_000


class HubClient:
    def __init__(
        self,
        address: str,
        key: bytes,
        record: Path,
        alerting: bool,
        say: Callable[[str], None],
        dump: Callable[[bool], None],
    ) -> None:
        self.state: protocol.State | None = None
        self.findings: list[ev.Finding] = []
        self.cluster: list[str] = []
        self._address = address
        self._alerting = alerting
        self._say = say
        self._dump = dump
        self._endpoint = protocol.Endpoint(address, key)
        self._feed = BlockFeed(record)
        self._host = socket.gethostname()
        self._source = ev.stable_id(os.urandom(16))
        self._began = ev.now()
        self._sent = self._heard = self._revision = self._dumped = 0
        self._awaited = False
        self._request: protocol.Request | None = None
        self._samples: deque[tuple[int, int]] = deque(maxlen=64)

    @property
    def expecting(self) -> bool:
        """An answer is due, and the sooner it is read, the better the clocks compare."""
        return self._awaited and ev.now() - self._sent < _PING // 4

    def in_contact(self, now: int) -> bool:
        return now - self._heard < protocol.SILENCE and not (self.state and self.state.refused)

    def clock(self, now: int) -> ev.Clock:
        """The quickest round trip bounds the offset best."""
        uncertainty, offset = min(self._samples, default=(0, 0))
        return ev.Clock(
            t=now, host=self._host, offset=offset if abs(offset) > uncertainty else 0, uncertainty=uncertainty
        )

    def ask_for_stacks(self, native: bool) -> None:
        self._endpoint.send(protocol.Request(stacks=True, native=native))

    def ask_to_end(self, reason: str, code: int | None) -> None:
        self._request = protocol.Request(end=protocol.End(reason, code))
        self._sent = 0

    def exchange(self, now: int, hurry: bool = False) -> None:
        if self.state and self.state.refused:
            return
        self._listen()
        if self._endpoint.is_turned_away():
            self._say(protocol.wrong_key(self._address))
        elif self._heard and now - self._heard > 2 * protocol.SILENCE:
            self._say(f"lost the hub at {self._address}. Recording goes on, and the hub gets it all when it is back.")
        elif not self._heard and now - self._began > _UNREACHED:
            self._say(f"no hub answers at {self._address}, so other hosts are not observed. Still trying.")
        if self._awaited and 0 <= now - self._sent < _RETRY:
            return
        after = self.state.acknowledged if self.state else 0
        blocks, _, caught_up = self._feed.after(after) if len(self._samples) > 2 else (b"", 0, False)
        if blocks or hurry or len(self._samples) < 3 or not 0 <= now - self._sent < _PING:
            self._report(after, blocks, caught_up)

    def _report(self, after: int, blocks: bytes, caught_up: bool) -> None:
        clock = self.clock(0)
        self._sent = ev.now()
        if self._request:
            self._endpoint.send(self._request)
        self._awaited = self._endpoint.send(
            protocol.Report(
                source=self._source,
                host=self._host,
                sent=self._sent,
                offset=clock.offset,
                uncertainty=clock.uncertainty,
                after=after,
                blocks=blocks,
                caught_up=caught_up,
                cluster=self.cluster,
                alerting=self._alerting,
                revision=self._revision,
            )
        )
        if self._awaited and len(self._samples) < 8 and self._endpoint.socket.poll(_LONGEST_DELAY // 1000):
            self._listen()  # the first few are waited for, to get a tight bound

    def _listen(self) -> None:
        while received := self._endpoint.receive():
            if isinstance(received[1], protocol.State):
                self._take(received[1], ev.now())

    def _take(self, state: protocol.State, now: int) -> None:
        if state.refused:
            self._say(f"the hub at {self._address} serves another job, so this host is diagnosed on its own")
        elif not self._heard:
            self._say(f"joined the hub; `tracetui attach {self._address}` shows every host")
        self.state, self._heard = state, now
        if state.echo and state.echo == self._sent:
            self._awaited = False
        if 0 < state.echo <= now:
            self._samples.append(((now - state.echo) // 2 + 1, state.now - (now + state.echo) // 2))
        if state.findings:
            with suppress(msgspec.DecodeError):
                self.findings = msgspec.msgpack.decode(state.findings, type=list[ev.Finding])
                self._revision = state.revision
        if state.dump != self._dumped:
            self._dumped = state.dump
            self._dump(state.native)

    def close(self) -> None:
        self._endpoint.close()
        self._feed.close()
