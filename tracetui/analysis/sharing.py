"""Copy a recording for others to read, and list what the copy holds."""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from tracetui.analysis.harmless import Redactor
from tracetui.errors import UserError
from tracetui.events import types as ev
from tracetui.job.paths import create_private
from tracetui.recording import blocks, summary, totals
from tracetui.recording.blocks import Block, BlockKind, Damaged
from tracetui.recording.reader import Recording

_COPIED_EVENT_KINDS = (BlockKind.NOTES, BlockKind.STACKS, BlockKind.GPUS, BlockKind.USAGE, BlockKind.SAMPLES)
"""Listed, so that neither the job's output nor a new kind gets through."""
_DECODERS: dict[BlockKind, msgspec.msgpack.Decoder[Any]] = {
    BlockKind.SUMMARY: summary.summary_decoder,
    BlockKind.TOTALS: totals.totals_decoder,
}
_INCOMPLETE = "Part of the original recording could not be read, so counts may be too low"


@dataclass
class Inventory:
    """The names and text in a copy."""

    commands: dict[tuple[str, ...], None] = field(default_factory=dict)
    hosts: set[str] = field(default_factory=set)
    own_files: set[str] = field(default_factory=set)
    library_files: set[str] = field(default_factory=set)
    source_lines: set[tuple[str, int]] = field(default_factory=set)
    unreadable: set[str] = field(default_factory=set)
    """Why parts of the original were not copied."""

    def add(self, item: object) -> None:
        match item:
            case ev.Frame():
                (self.own_files if item.user else self.library_files).add(item.file)
                if item.text:
                    self.source_lines.add((item.file, item.line))
                return
            case ev.Source():
                self.own_files.add(item.file)
                self.source_lines.update((item.file, number) for number, text in item.lines.items() if text)
            case ev.Job():
                self.commands[tuple(item.command)] = None
        if isinstance(item, ev.Job | ev.Process | ev.Clock | ev.GpuSample):
            self.hosts.add(item.host)
        if isinstance(item, ev.Job | ev.Task):
            self.hosts.update(address.rpartition(":")[0] or address for address in item.cluster.values())
        if isinstance(item, msgspec.Struct):
            item = msgspec.structs.astuple(item)
        if isinstance(item, list | tuple):
            for part in item:
                self.add(part)


class _Copier:
    """Makes each block of the copy from what could be read of the original, so nothing unknown gets through."""

    def __init__(self, recording: Recording, keep_text: bool, check_numbers: bool = True) -> None:
        self.inventory = Inventory(unreadable=set(recording.damage.values()))
        self._recording = recording
        self._redactor = None if keep_text else Redactor(recording.roster)
        self._check_numbers = check_numbers

    def copied_blocks(self, stored: list[Block], progress: Callable[[float], None]) -> Iterator[bytes]:
        end = self._recording.end
        yield self._recording.header
        for done, block in enumerate(stored, 1):
            try:
                yield self._copy(block)
            except Damaged as error:
                self.inventory.unreadable.add(str(error))
            progress(done / len(stored))
        if self.inventory.unreadable:
            note = msgspec.msgpack.encode([ev.Limitation(t=end, text=_INCOMPLETE)])
            yield blocks.pack(BlockKind.NOTES, stored[-1].number + 1, note, 1, end, end)

    def _copy(self, block: Block) -> bytes:
        kind, stored, items = BlockKind(block.kind), self._recording.stored(block), block.items
        if not self._check_numbers and (kind == BlockKind.SPANS or kind in _DECODERS):
            return stored
        if kind == BlockKind.SPANS:
            blocks.unpack(stored)  # what fails its checksum might hold anything
            return stored
        if kind in _DECODERS:
            content = blocks.decode(_DECODERS[kind], blocks.unpack(stored))
        elif kind in _COPIED_EVENT_KINDS:
            events = blocks.decode_events(blocks.unpack(stored), self.inventory.unreadable.add)
            events = [event for event in events if blocks.kind_of(event) in _COPIED_EVENT_KINDS]
            content = self._redactor.events(events) if self._redactor else events
            items = len(content)
            self.inventory.add(content)
        else:
            return b""
        encoded = msgspec.msgpack.encode(content)
        return blocks.pack(kind, block.number, encoded, items, block.first, block.last, block.value)


def write_copy(recording: Recording, out: BinaryIO, keep_text: bool, progress: Callable[[float], None]) -> Inventory:
    """The job's output is never copied."""
    copier = _Copier(recording, keep_text)
    out.writelines(copier.copied_blocks(recording.in_order(), progress))
    return copier.inventory


def temporary_copy(
    recording: Recording, stored: list[Block], keep_text: bool, progress: Callable[[float], None]
) -> tuple[Recording, Inventory]:
    """What `share` would write of these blocks. Anything else that is made for sending is made from this.

    Blocks that hold only numbers are not checked until they are read, which is much quicker.
    """
    copier = _Copier(recording, keep_text, check_numbers=False)
    return _temporary(copier.copied_blocks(stored, progress)), copier.inventory


def _temporary(content: Iterator[bytes]) -> Recording:
    try:
        with tempfile.TemporaryDirectory(prefix="tracetui-redacted-", ignore_cleanup_errors=True) as folder:
            path = create_private(Path(folder) / "redacted")
            with path.open("wb") as file:
                file.writelines(content)
            return Recording(path)  # it stays readable while it is open
    except OSError as error:
        raise UserError(f"cannot write a temporary copy: {error.strerror}; set TMPDIR to another folder") from error
