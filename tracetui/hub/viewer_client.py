"""Watch a hub: keep a local copy of its recording for the viewer to read."""

from __future__ import annotations

import time
from collections.abc import Callable
from pathlib import Path

from tracetui.errors import UserError
from tracetui.events import types as ev
from tracetui.hub import protocol
from tracetui.recording.blocks import FILE_HEADER

_CONNECT_S = 5.0
_GIVE_UP = 4 * protocol.SILENCE


class HubControl:
    def __init__(self, address: str, key: bytes, path: Path) -> None:
        self._address = address
        self._endpoint = protocol.Endpoint(address, key)
        self._path = path
        self._recording = self._last = self._asked = self._heard = 0
        self._caught_up = False

    def copy_so_far(self, progress: Callable[[int], None]) -> None:
        deadline = time.monotonic() + _CONNECT_S
        while not self._caught_up:
            if self._endpoint.is_turned_away():
                raise UserError(protocol.wrong_key(self._address))
            if not self.watch() and time.monotonic() > deadline:
                raise UserError(f"no hub answers at {self._address}")
            progress(self._path.stat().st_size if self._heard else 0)
            self._endpoint.socket.poll(50)

    def watch(self) -> bool:
        while received := self._endpoint.receive():
            if isinstance(received[1], protocol.Blocks):
                self._take(received[1])
        if ev.now() - self._asked > ev.SECOND and self._endpoint.send(protocol.Watch(self._last)):
            self._asked = ev.now()
        return ev.now() - self._heard < _GIVE_UP

    def _take(self, message: protocol.Blocks) -> None:
        self._heard, self._asked = ev.now(), 0
        if message.recording != self._recording:  # a new file, which the viewer notices
            self._recording, self._last = message.recording, 0
            self._path.with_suffix(".new").write_bytes(FILE_HEADER)
            self._path.with_suffix(".new").replace(self._path)
        if message.after == self._last:
            with self._path.open("ab") as copy:
                copy.write(message.blocks)
            self._last, self._caught_up = message.last, message.caught_up and message.last > 0

    def take_stacks(self, native: bool = False) -> None:
        self._endpoint.send(protocol.Request(stacks=True, native=native))

    def stop(self) -> None:
        self._endpoint.send(protocol.Request(end=protocol.End("it was stopped from the UI", None)))

    def close(self) -> None:
        self._endpoint.close(patience_ms=500)
