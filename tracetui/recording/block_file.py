"""Open a recording, finished or growing: index its blocks, read them, and note what cannot be read."""

import os
import stat
from collections import defaultdict
from collections.abc import Callable, Container
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from tracetui.errors import UserError
from tracetui.events import types as ev
from tracetui.model.roster import Roster
from tracetui.recording import blocks
from tracetui.recording.blocks import NO_ROWS, Block, BlockKind, Damaged, Rows

MOST_NOTE_BYTES = 128 << 20
MOST_LANES = 20_000
_KNOWN_KINDS = frozenset(BlockKind)


def _open(path: Path) -> BinaryIO:
    try:
        mode = path.stat().st_mode
        if not stat.S_ISREG(mode):
            raise UserError(f"{path} is {'a folder' if stat.S_ISDIR(mode) else 'not a plain file'}, not a recording")
        return path.open("rb", buffering=0)
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from error


class BlockFile:
    """The blocks of one recording, and the roster that its notes give."""

    _kinds: Container[int] | None = None
    """If only some kinds of block are wanted."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.files = [path]
        """Those that it was merged from, if it was."""
        self._reset()

    def _reset(self) -> None:
        """If the file is no recording, this raises and changes nothing."""
        file = _open(self.path)
        try:
            self.header = blocks.read_file_header(file, str(self.path))
        except UserError:
            file.close()
            raise
        self._file = file
        self.roster = Roster()
        self.index: dict[int, list[Block]] = defaultdict(list)
        self.damage: dict[int, str] = {}
        """What could not be read, by offset."""
        self.begin = self.end = 0
        self.training_offset = 0
        """Where the first training step was declared. Blocks before it count calls."""
        self._offset = len(blocks.FILE_HEADER)
        self._note_bytes = 0
        self._row_counts = [0]
        self._skipped: set[str] = set()
        self.events = lru_cache(64)(self._events)
        self.refresh()

    def close(self) -> None:
        self._file.close()

    def refresh(self) -> bool:
        """Take in what was appended. True if there was anything."""
        if self._was_replaced():
            earlier = self._file
            self._reset()  # it was trimmed
            earlier.close()
            return True
        before, spans, row_counts = self._offset, self.index[BlockKind.SPANS], self._row_counts
        for block in blocks.scan(self._file, self._offset, self._kinds):
            kind, _, length, items, first, last, _, offset = block
            if offset != self._offset and self._kinds is None:
                self.damage[self._offset] = f"{offset - self._offset:,} bytes are unreadable"
            self._offset = offset + blocks.HEADER_SIZE + length
            if kind not in _KNOWN_KINDS:
                self._skip(block, f"skipped blocks of kind {kind}, which need a later tracetui")
            elif last < self.end:
                self.damage[offset] = "a block is out of order"
            else:
                self.begin, self.end = self.begin or first, last
                (stored := self.index[kind]).append(block)
                if stored is spans:
                    row_counts.append(row_counts[-1] + items)
                elif kind == BlockKind.NOTES:
                    self._apply_notes(block)
        if self._offset != before and len(self.roster.layout.lanes) > MOST_LANES:
            raise UserError(f"{self.path} has more than {MOST_LANES:,} replicas, which is the limit")
        return self._offset != before

    def _apply_notes(self, block: Block) -> None:
        for event in self._events(block):
            self.roster.apply(event)
        if self.roster.counts_training and not self.training_offset:
            self.training_offset = block.offset

    def _was_replaced(self) -> bool:
        try:
            return not os.path.samestat(self.path.stat(), os.fstat(self._file.fileno()))
        except OSError:
            return False  # moved or deleted: the open file still serves

    def _events(self, block: Block) -> list[ev.Event]:
        def decode(content: bytes) -> list[ev.Event]:
            if block.kind == BlockKind.NOTES:
                self._note_bytes += len(content)
            if self._note_bytes > MOST_NOTE_BYTES:
                raise UserError(f"{self.path} has over {MOST_NOTE_BYTES >> 20} MiB of sites and findings, the limit")
            return blocks.decode_events(content, partial(self._skip, block))

        events: list[ev.Event] = self._load(block, decode, [])
        return events

    def _skip(self, block: Block, what: str) -> None:
        """A later release may write such a thing every second, so each is said once."""
        if what not in self._skipped:
            self._skipped.add(what)
            self.damage[block.offset] = what

    def _load_struct(self, decoder: msgspec.msgpack.Decoder[Any], block: Block) -> Any:
        return self._load(block, partial(blocks.decode, decoder), None)

    def _load(self, block: Block, decode: Callable[[bytes], Any], otherwise: Any) -> Any:
        try:
            return decode(blocks.unpack(blocks.read_stored(self._file, block)))
        except Damaged as error:
            self.damage[block.offset] = str(error)
            return otherwise

    def verify(self) -> None:
        """Check every block, so that `damage` is complete."""
        for stored in self.index.values():
            for block in stored:
                self._load(block, len, 0)

    def in_order(self) -> list[Block]:
        return sorted((block for stored in self.index.values() for block in stored), key=lambda block: block.offset)

    def stored(self, block: Block) -> bytes:
        return blocks.read_stored(self._file, block)

    def rows(self, block: Block) -> Rows:
        rows: Rows = self._load(block, blocks.decode_rows, NO_ROWS)
        return rows
