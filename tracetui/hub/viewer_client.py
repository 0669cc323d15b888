"""Watch a hub: keep a local copy of its recording for the viewer to read."""

import time
from collections.abc import Callable
from pathlib import Path

from tracetui.analysis.identity import shown
from tracetui.errors import UserError
from tracetui.events import types as ev
from tracetui.hub import protocol
from tracetui.hub.endpoint import Endpoint, wrong_key
from tracetui.recording.blocks import FILE_HEADER

_CONNECT_S = 5.0
_GIVE_UP = 4 * protocol.SILENCE


def _choose(listings: list[protocol.Listing], name: str | None) -> protocol.Listing:
    """By the start of its id or its attempt's, or by a part of its command or of a host's name."""
    matching = listings
    if name:
        matching = [job for job in listings if shown(job.job).startswith(name) or shown(job.attempt).startswith(name)]
        matching = matching or [job for job in listings if name in " ".join([job.command, *job.hosts])]
    if len(matching) == 1:
        return matching[0]
    lines = ["the hub has several jobs; name one with --job:" if matching else f"the hub has no job {name}; it has:"]
    for job in matching or listings:
        began = time.strftime("%H:%M:%S", time.localtime(job.began / ev.SECOND))
        lines.append(f"  {shown(job.job)}  attempt {shown(job.attempt)}  {began}  {','.join(job.hosts)}  {job.command}")
    raise UserError("\n".join(lines))


class HubControl:
    """A viewer's handle on one attempt at a hub. It never passes on to another, which a stop would then hit."""

    def __init__(self, address: str, key: bytes, path: Path, name: str | None = None) -> None:
        self._address = address
        try:
            self._endpoint = Endpoint(address, key)
        except OSError as error:
            raise UserError(f"no hub answers at {address}: {error.strerror}") from error
        self._path = path
        self._name = name
        self._job = self._attempt = self._recording = self._last = self._asked = self._heard = 0
        self._caught_up = False

    def copy_so_far(self, while_waiting: Callable[[], None]) -> None:
        deadline = time.monotonic() + _CONNECT_S
        while not self._caught_up:
            if self._endpoint.is_turned_away():
                raise UserError(wrong_key(self._address))
            if not self.watch() and time.monotonic() > deadline:
                raise UserError(f"no hub answers at {self._address}")
            while_waiting()
            self._endpoint.socket.poll(50)
        if self._name and not self._attempt:
            raise UserError(f"the hub at {self._address} has no job yet")

    def watch(self, closely: bool = True) -> bool:
        while received := self._endpoint.receive():
            message = received[1]
            if isinstance(message, protocol.Blocks):
                self._take(message)
            elif isinstance(message, protocol.Jobs) and not self._attempt:
                # One that watched an idle hub stays with the first job to come.
                chosen = message.listings[0] if self._heard else _choose(message.listings, self._name)
                self._job, self._attempt, self._asked = chosen.job, chosen.attempt, 0
        watch = protocol.Watch(self._last, job=self._job, attempt=self._attempt)
        if not 0 <= ev.now() - self._asked <= ev.SECOND and self._endpoint.send(watch):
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
        self._endpoint.send(protocol.Request(job=self._job, attempt=self._attempt, stacks=True, native=native))

    def profile(self, steps: int) -> None:
        self._endpoint.send(protocol.Request(job=self._job, attempt=self._attempt, profile_steps=steps))

    def stop(self) -> None:
        end = protocol.End("it was stopped from the UI", None)
        self._endpoint.send(protocol.Request(job=self._job, attempt=self._attempt, end=end))

    def close(self) -> None:
        self._endpoint.close(patience_ms=500)
