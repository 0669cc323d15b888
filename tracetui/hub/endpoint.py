"""Carry the protocol's messages over ZeroMQ, with CURVE."""

import hashlib
import hmac
from functools import cache
from typing import Any

import zmq
from zmq.auth.thread import ThreadAuthenticator
from zmq.utils import z85
from zmq.utils.monitor import recv_monitor_message

from tracetui.hub import discovery
from tracetui.hub.protocol import Message, decode, encode
from tracetui.job import hub_key
from tracetui.recording.blocks import MOST_BLOCK_BYTES

MOST_MESSAGE_BYTES = MOST_BLOCK_BYTES + (8 << 20)
_WATCHED_EVENTS = zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL | zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED
_FIRST_FRAME = zmq.NOBLOCK | zmq.SNDMORE


@cache
def _secrets(key: bytes) -> tuple[bytes, bytes]:
    """The secret keys of a hub and of its clients. A key is too strong for any table, so one salt serves."""
    derived = hashlib.pbkdf2_hmac("sha512", key, b"tracetui hub", 50_000)
    return z85.encode(derived[:32]), z85.encode(derived[32:])


class _KeyHolders:
    """ZeroMQ's question to a hub, whether a client may come in."""

    def __init__(self, public_key: bytes) -> None:
        self.refused = False
        self._public_key = public_key

    def callback(self, domain: str, key: bytes) -> bool:
        admitted = hmac.compare_digest(key, self._public_key)
        self.refused |= not admitted
        return admitted


def _socket(kind: int) -> zmq.Socket[bytes]:
    context: zmq.Context[zmq.Socket[bytes]] = zmq.Context.instance()
    opened: zmq.Socket[bytes] = context.socket(kind)
    opened.linger, opened.maxmsgsize, opened.sndhwm, opened.rcvhwm = 0, MOST_MESSAGE_BYTES, 16, 16
    # TCP finds dead connections. ZeroMQ's own heartbeats abort the process if they fire while its queue is full.
    opened.tcp_keepalive, opened.tcp_keepalive_idle, opened.tcp_keepalive_intvl = 1, 5, 2
    opened.tcp_maxrt = 10_000
    return opened


class Endpoint:
    """One end of a link. Each end proves to the other that it holds the key. Making one looks up the host's name."""

    def __init__(self, address: str, key: bytes, serve: bool = False) -> None:
        host, _, port = address.rpartition(":")
        ip = host if host == "*" else discovery.resolve(host)
        self.socket = _socket(zmq.ROUTER if serve else zmq.DEALER)
        self.socket.ipv6 = ip == "*" or ":" in ip
        self._monitor = self.socket.get_monitor_socket(_WATCHED_EVENTS)
        self.is_connected = False
        """For a client, as of the last `is_turned_away`."""
        self._failures = 0
        self._authenticator: ThreadAuthenticator | None = None
        hub_secret, client_secret = _secrets(key)
        self._holders = _KeyHolders(zmq.curve_public(client_secret))
        try:
            if serve:
                self._authenticator = ThreadAuthenticator(self.socket.context)
                self._authenticator.configure_curve_callback("tracetui", self._holders)
                self._authenticator.start()
                self.socket.curve_secretkey, self.socket.curve_server, self.socket.backlog = hub_secret, True, 4096
                self.socket.zap_domain = b"tracetui"
                self.socket.bind(f"tcp://{discovery.with_port(ip, port)}")
            else:
                self.socket.curve_publickey = zmq.curve_public(client_secret)
                self.socket.curve_secretkey, self.socket.curve_serverkey = client_secret, zmq.curve_public(hub_secret)
                self.socket.reconnect_ivl, self.socket.connect_timeout, self.socket.immediate = 250, 2000, True
                self.socket.handshake_ivl = 0  # giving up on a stopped hub would look like a wrong key
                self.socket.rcvhwm = 0  # a hub says little unasked, and a full queue can abort a reconnection
                self.socket.connect(f"tcp://{address}")  # by name, since a restarted host may have moved
        except zmq.ZMQError as error:
            self.close()
            raise OSError(error.errno, zmq.strerror(error.errno or 0)) from error

    def _events(self) -> list[Any]:
        found = []
        while self._monitor.poll(0):
            found.append(recv_monitor_message(self._monitor)["event"])
        return found

    def turned_someone_away(self) -> bool:
        return zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL in self._events() or self._holders.refused

    def is_turned_away(self) -> bool:
        """A hub hangs up on a wrong key, so that shows as connections that end before their handshake."""
        for event in self._events():
            if event == zmq.EVENT_HANDSHAKE_SUCCEEDED:
                self.is_connected, self._failures = True, 0
            elif event == zmq.EVENT_DISCONNECTED:
                self.is_connected, self._failures = False, self._failures + (not self.is_connected)
        return self._failures >= 2

    def send(self, message: Message, to: bytes | None = None) -> bool:
        try:
            if to:
                self.socket.send(to, _FIRST_FRAME)
            self.socket.send(encode(message), zmq.NOBLOCK)
        except zmq.Again:
            return False
        return True

    def receive(self) -> tuple[bytes, Message | None] | None:
        """The sender and the message, which is None if it makes no sense."""
        try:
            first = last = self.socket.recv(zmq.NOBLOCK, copy=False)
        except zmq.Again:
            return None
        while last.more:  # quicker than `recv_multipart`, which asks the socket
            last = self.socket.recv(copy=False)
        return first.bytes, decode(last.bytes)

    def close(self, patience_ms: int = 0) -> None:
        self.socket.disable_monitor()
        self._monitor.close()
        self.socket.close(patience_ms)
        if self._authenticator:
            self._authenticator.stop()


def wrong_key(address: str) -> str:
    return f"the hub at {address} refuses this key, or is no hub. {hub_key.how_to_share(address)}"
