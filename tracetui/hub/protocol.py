"""What collectors, viewers and a hub say to each other, over ZeroMQ with CURVE.

Every message states all that its sender wants, so one that is lost or repeated does no harm.
"""

from __future__ import annotations

import hashlib
import socket
from functools import cache
from typing import Annotated, Any

import msgspec
import zmq
from msgspec import Meta, Struct
from zmq.utils import z85
from zmq.utils.monitor import recv_monitor_message

from tracetui.analysis.identity import Claim
from tracetui.events import types as ev
from tracetui.recording.blocks import MOST_BLOCK_BYTES

MOST_MESSAGE_BYTES = MOST_BLOCK_BYTES + (8 << 20)
SILENCE = 3 * ev.SECOND
"""A peer that says nothing for this long is out of contact."""
Offset = Annotated[int, Meta(ge=-(2**56), le=2**56)]


class Message(Struct, tag=True, omit_defaults=True, kw_only=True):
    """Each names the job and the attempt that it is about, or 0 while they are not known."""

    job: ev.Id = 0
    attempt: ev.Id = 0


class End(Struct, frozen=True):
    reason: str
    code: int | None


class Upload(Message):
    """From a collector: the blocks of its recording that follow number `after`."""

    collector: ev.Id
    host: str
    sent: ev.Time
    offset: Offset = 0
    uncertainty: ev.Count = 0
    after: ev.Count = 0
    blocks: bytes = b""
    caught_up: bool = False
    claim: Claim | None = None
    """Left out once the hub has the one with this number."""
    claim_number: ev.Count = 0
    alerting: bool = False
    revision: ev.Id = 0
    """Of the findings that it has."""


class Request(Message):
    """From a collector or a viewer. It reaches the attempt that it names, and no other."""

    stacks: bool = False
    native: bool = False
    end: End | None = None


class Watch(Message):
    """From a viewer. It is answered with blocks, or with the hub's jobs if it names none of them."""

    after: ev.Count


class Reply(Message):
    """To a collector: in answer to an upload, whose `sent` it echoes, or because something changed."""

    now: ev.Time
    echo: ev.Time = 0
    claim_number: ev.Count = 0
    acknowledged: ev.Count = 0
    refusal: str = ""
    judging: bool = False
    is_restart: bool = False
    """This collector's task had another before it, in the same attempt."""
    revision: ev.Id = 0
    findings: bytes = b""
    """Encoded once for all; empty if the collector has this revision."""
    blocked_for: int | None = None
    dump: ev.Id = 0
    """A new value asks for stacks."""
    native: bool = False
    ending: End | None = None
    watched: bool = False
    alerts: bool = False
    """This collector is the one that runs --on-finding."""
    concluded: bool = False


class Blocks(Message):
    """To a viewer."""

    recording: ev.Id
    after: ev.Count
    last: ev.Count
    blocks: bytes
    caught_up: bool


class Listing(Struct):
    """One of a hub's jobs, for the user to choose from."""

    job: ev.Id
    attempt: ev.Id
    began: ev.Time
    command: str
    hosts: list[str]


class Jobs(Message):
    """To a viewer: those that are running, or else the latest."""

    listings: list[Listing]


_decoder = msgspec.msgpack.Decoder(Upload | Request | Watch | Reply | Blocks | Jobs)
encode = msgspec.msgpack.encode


def decode(data: bytes) -> Message | None:
    try:
        message: Message = _decoder.decode(data)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return None
    return message


@cache
def _secret(key: bytes) -> bytes:
    return z85.encode(hashlib.pbkdf2_hmac("sha256", key, b"tracetui hub", 100_000))


def _socket(kind: int, address: str) -> zmq.Socket[bytes]:
    context: zmq.Context[zmq.Socket[bytes]] = zmq.Context.instance()
    opened: zmq.Socket[bytes] = context.socket(kind)
    opened.linger, opened.maxmsgsize, opened.sndhwm, opened.rcvhwm = 0, MOST_MESSAGE_BYTES, 16, 16
    opened.heartbeat_ivl, opened.heartbeat_timeout = 2000, 10_000
    opened.ipv6 = address.startswith("[")
    return opened


class Endpoint:
    """The hub's public key is derived from the secret and never sent, so only its holders can shake hands."""

    def __init__(self, address: str, key: bytes, serve: bool = False) -> None:
        self.socket = _socket(zmq.ROUTER if serve else zmq.DEALER, address)
        events = zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL | zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED
        self._monitor = self.socket.get_monitor_socket(events)
        self._trusted = False
        self._failures = 0
        if serve:
            self.socket.curve_secretkey, self.socket.curve_server, self.socket.backlog = _secret(key), True, 4096
            host, _, port = address.rpartition(":")
            self.socket.bind(f"tcp://{host if host[0] in '*[' else socket.gethostbyname(host)}:{port}")
        else:
            self.socket.curve_publickey, self.socket.curve_secretkey = zmq.curve_keypair()
            self.socket.curve_serverkey = zmq.curve_public(_secret(key))
            self.socket.reconnect_ivl, self.socket.connect_timeout, self.socket.immediate = 250, 2000, True
            self.socket.connect(f"tcp://{address}")

    def _events(self) -> list[Any]:
        found = []
        while self._monitor.poll(0):
            found.append(recv_monitor_message(self._monitor)["event"])
        return found

    def turned_someone_away(self) -> bool:
        return zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL in self._events()

    def is_turned_away(self) -> bool:
        """A hub hangs up on a wrong key, so that shows as connections that end before their handshake."""
        for event in self._events():
            if event == zmq.EVENT_HANDSHAKE_SUCCEEDED:
                self._trusted, self._failures = True, 0
            elif event == zmq.EVENT_DISCONNECTED:
                self._trusted, self._failures = False, self._failures + (not self._trusted)
        return self._failures >= 2

    def send(self, message: Message, to: bytes | None = None) -> bool:
        try:
            if to:
                self.socket.send(to, zmq.NOBLOCK | zmq.SNDMORE)
            self.socket.send(encode(message), zmq.NOBLOCK)
        except zmq.Again:
            return False
        return True

    def receive(self) -> tuple[bytes, Message | None] | None:
        """The sender and the message, which is None if it makes no sense."""
        try:
            frames = self.socket.recv_multipart(zmq.NOBLOCK)
        except zmq.Again:
            return None
        return frames[0], decode(frames[-1])

    def close(self, patience_ms: int = 0) -> None:
        self.socket.disable_monitor()
        self._monitor.close()
        self.socket.close(patience_ms)


def wrong_key(address: str) -> str:
    return f"the hub at {address} refuses this key, or is no hub. Give every host the same TRACETUI_KEY or key file."
