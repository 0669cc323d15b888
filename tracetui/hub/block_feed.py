"""Serve a growing recording by block number, so that the file is the only queue that a link needs."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple

from tracetui.recording import blocks

BATCH_BYTES = 256 << 10


class Batch(NamedTuple):
    blocks: bytes
    last: int
    caught_up: bool


class BlockFeed:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._file = path.open("rb", buffering=0)
        self._offsets: dict[int, int] = {}
        """Where the block after this number starts."""

    def after(self, number: int) -> Batch:
        if self._path.exists() and not os.path.samestat(self._path.stat(), os.fstat(self._file.fileno())):
            self._file.close()
            self._file, self._offsets = self._path.open("rb", buffering=0), {}  # it was trimmed
        stored, size, last = [], 0, number
        offset = self._offsets.get(number, len(blocks.FILE_HEADER))
        for block in blocks.scan(self._file, offset):
            offset = block.offset + block.stored_size
            if block.number > number:
                stored.append(blocks.read_stored(self._file, block))
                size, last = size + block.stored_size, block.number
                if size >= BATCH_BYTES:
                    break
        self._offsets = dict([*self._offsets.items(), (last, offset)][-32:])
        return Batch(b"".join(stored), last, size < BATCH_BYTES)

    def close(self) -> None:
        self._file.close()
