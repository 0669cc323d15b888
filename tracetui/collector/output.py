"""Follow the file that the job writes its output to."""

import os
from concurrent.futures import Future, wait
from functools import partial
from typing import BinaryIO

from tracetui.errors import tolerating
from tracetui.events import types as ev
from tracetui.job.background import in_background
from tracetui_probes.masking import mask_credentials

MOST_BYTES_A_READ = 64 << 10
MOST_LINE_CHARACTERS = 2000
_PATIENCE_S, _LAST_PATIENCE_S = 0.05, 2.0
_UNFINISHED_AFTER = 2 * ev.SECOND


def _as_last_drawn(line: bytes) -> bytes:
    """A progress bar redraws its line; only the last state is worth keeping."""
    return line.rstrip(b"\r").replace(b"\b", b"\r").rstrip(b"\r").rpartition(b"\r")[2]


class OutputFile:
    """A file of one worker's output, read as it grows."""

    def __init__(self, worker: str, path: str) -> None:
        self._worker = worker
        self._path = path
        self._file: BinaryIO | None = None
        self._reading: Future[list[ev.Output]] | None = None
        self._unfinished = b""
        self._finished_at = ev.now()

    def read(self, now: int, last: bool = False) -> list[ev.Output]:
        """What a slow disk has yet to give comes with a later call."""
        events = self._collect(_LAST_PATIENCE_S if last else 0)
        if self._reading is None:
            self._reading = in_background(partial(self._read, now, last))
            events += self._collect(_LAST_PATIENCE_S if last else _PATIENCE_S)
        return events

    def _collect(self, patience: float) -> list[ev.Output]:
        if self._reading and wait([self._reading], patience).done:
            done, self._reading = self._reading, None
            with tolerating(OSError):
                return done.result()
        return []

    def _read(self, now: int, last: bool) -> list[ev.Output]:
        lines = []
        self._file = self._file or open(self._path, "rb", buffering=0)  # noqa: SIM115
        excess = os.fstat(self._file.fileno()).st_size - self._file.tell() - 16 * MOST_BYTES_A_READ
        if excess > 0:
            self._file.seek(excess, os.SEEK_CUR)
            name = os.path.basename(self._path)
            lines.append(os.fsencode(f"[{excess:,} bytes came too fast to record; {name} has them]"))
        *whole, rest = (self._unfinished + self._file.read(-1 if last else MOST_BYTES_A_READ)).split(b"\n")
        lines += whole
        if lines or not rest:
            self._finished_at = now
        if rest and (last or now - self._finished_at > _UNFINISHED_AFTER or len(rest) > MOST_BYTES_A_READ):
            lines, rest, self._finished_at = [*lines, rest], b"", now
        self._unfinished = rest
        texts = [_as_last_drawn(line).decode(errors="replace")[:MOST_LINE_CHARACTERS] for line in lines]
        return [ev.Output(t=now, worker=self._worker, lines=list(map(mask_credentials, texts)))] if texts else []
