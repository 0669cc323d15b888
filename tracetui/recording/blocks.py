"""The container: a file header, then self-checking zstd blocks. docs/recording.md has the layout."""

import struct
import threading
import zlib
from collections.abc import Callable, Container, Iterator, Sequence
from enum import IntEnum
from functools import reduce
from operator import or_
from typing import Annotated, Any, BinaryIO, NamedTuple

import msgspec
import numpy as np
import zstandard
from numpy.typing import NDArray

from tracetui.errors import UserError
from tracetui.events import types as ev

Rows = NDArray[np.int64]

VERSION = 2
SIGNATURE = b"\x89TTRACE\n"
FILE_HEADER = SIGNATURE + struct.pack("<I", VERSION)
MOST_BLOCK_BYTES = 32 << 20
"""Before and after compression."""
MOST_BLOCK_ROWS = 100_000
NO_ROWS: Rows = np.empty((0, 9), np.int64)

_MAGIC = b"\xf7TTB"
_HEADER = struct.Struct("<4sBIIIqqq")
HEADER_SIZE = _HEADER.size + 4
_KIND_AND_LENGTH = struct.Struct("<4xB4xI")
_SOUND_CRC = 0x2144DF1C
"""The CRC-32 of any bytes that end with their own."""
_SCAN_WINDOW = 32 << 10
_DELTA_CODED = [ev.TRACK, ev.GROUP, ev.INSTANCE, ev.BEGIN]
_AnyEvent: Any = reduce(or_, ev.EVENT_TYPES)
_event_decoder = msgspec.msgpack.Decoder(_AnyEvent)
_events_decoder = msgspec.msgpack.Decoder(list[_AnyEvent])
_items_decoder = msgspec.msgpack.Decoder(Annotated[list[msgspec.Raw], msgspec.Meta(max_length=MOST_BLOCK_ROWS)])
_compressor = zstandard.ZstdCompressor(level=3, write_checksum=True)
_compressing = threading.Lock()  # trimming packs on another thread
_decompressor = zstandard.ZstdDecompressor()  # making one takes longer than unpacking a small block
_decompressing = threading.Lock()


class Damaged(Exception):
    """A block that cannot be trusted."""


class BlockKind(IntEnum):
    NOTES = 1
    SPANS = 2
    STACKS = 3
    OUTPUT = 4
    GPUS = 5
    SUMMARY = 6
    TOTALS = 7
    USAGE = 8
    SAMPLES = 9


EVENT_KINDS = (BlockKind.NOTES, BlockKind.STACKS, BlockKind.OUTPUT, BlockKind.GPUS, BlockKind.USAGE, BlockKind.SAMPLES)
_BULK: dict[type, BlockKind] = {
    ev.Stacks: BlockKind.STACKS,
    ev.Output: BlockKind.OUTPUT,
    ev.GpuSample: BlockKind.GPUS,
    ev.Usage: BlockKind.USAGE,
    ev.Samples: BlockKind.SAMPLES,
}


def kind_of(event: ev.Event) -> BlockKind:
    return _BULK.get(type(event), BlockKind.NOTES)


class Block(NamedTuple):
    kind: int
    number: int
    length: int
    items: int
    first: int
    """The earliest time that its content ended at."""
    last: int
    """When it was written."""
    value: int
    offset: int = 0

    @property
    def stored_size(self) -> int:
        return HEADER_SIZE + self.length


def pack(kind: BlockKind, number: int, content: bytes, items: int, first: int, last: int, value: int = 0) -> bytes:
    with _compressing:
        payload = _compressor.compress(content)
    header = _HEADER.pack(_MAGIC, kind, number, len(payload), items, first, last, value)
    return header + zlib.crc32(header).to_bytes(4, "little") + payload


def parse_header(data: bytes, offset: int = 0) -> Block | None:
    """Opening a long recording is mostly this, so it takes no more steps than it must."""
    if len(data) < HEADER_SIZE or zlib.crc32(data[:HEADER_SIZE]) != _SOUND_CRC:
        return None
    magic, kind, number, length, items, first, last, value = _HEADER.unpack_from(data)
    if magic != _MAGIC or length > MOST_BLOCK_BYTES or not 0 <= first <= last <= 2**57:
        return None
    return tuple.__new__(Block, (kind, number, length, items, first, last, value, offset))


def unpack(stored: bytes) -> bytes:
    payload = stored[HEADER_SIZE:]
    try:
        if not 0 <= zstandard.frame_content_size(payload) <= MOST_BLOCK_BYTES:
            raise Damaged(f"a block unpacks to more than {MOST_BLOCK_BYTES >> 20} MiB")
        with _decompressing:
            return _decompressor.decompress(payload)
    except zstandard.ZstdError as error:
        raise Damaged("a block fails its checksum") from error


def read_file_header(file: BinaryIO, name: str) -> bytes:
    header = file.read(len(FILE_HEADER))
    if not header:
        raise UserError(f"{name} is empty")
    if len(header) < len(FILE_HEADER) or not header.startswith(SIGNATURE):
        raise UserError(f"{name} is not a tracetui recording")
    version = int.from_bytes(header[len(SIGNATURE) :], "little")
    if version > VERSION:
        raise UserError(f"{name} has format version {version}, and this tracetui reads up to {VERSION}: upgrade it")
    return header


def scan(file: BinaryIO, offset: int, kinds: Container[int] | None = None) -> Iterator[Block]:
    """Whole blocks from this offset on, of all kinds or of these, stepping over bytes that are no block."""
    size = file.seek(0, 2)
    window, start, stop = b"", offset, offset
    while (header_end := offset + HEADER_SIZE) <= size:
        if header_end > stop:
            start, window = file.seek(offset), file.read(_SCAN_WINDOW)
            stop = start + len(window)
        header = window[offset - start : header_end - start]
        if kinds and zlib.crc32(header) == _SOUND_CRC:
            kind, length = _KIND_AND_LENGTH.unpack_from(header)
            if kind not in kinds:
                offset = header_end + length
                continue
        block = parse_header(header, offset)
        if block is None:
            found = window.find(_MAGIC, offset - start + 1)
            offset = start + found if found >= 0 else max(stop - len(_MAGIC), offset + 1)
        elif (offset := header_end + block.length) > size:
            return
        else:
            yield block


def read_stored(file: BinaryIO, block: Block) -> bytes:
    file.seek(block.offset)
    return file.read(block.stored_size)


def encode_rows(rows: Rows) -> bytes:
    """Columns of small differences, split into byte planes, which is what zstd packs best."""
    columns = rows[np.lexsort((rows[:, ev.BEGIN], rows[:, ev.GROUP], rows[:, ev.TRACK]))].T.copy()
    for later in (ev.START, ev.END):
        columns[later] = np.where(columns[later] == 0, 0, columns[later] - columns[ev.BEGIN] + 1)
    columns[_DELTA_CODED] = np.diff(columns[_DELTA_CODED], axis=1, prepend=0)
    zigzag = ((columns << 1) ^ (columns >> 63)).astype("<i8")
    return zigzag.view(np.uint8).reshape(9, len(rows), 8).transpose(0, 2, 1).tobytes()


def decode_rows(content: bytes) -> Rows:
    return _rows_of(_planes(content))


def decode_batch(contents: Sequence[bytes]) -> tuple[Rows, Rows]:
    """The rows of many small blocks, and for each row the index of its block. `Damaged` does not tell which block is.

    One by one, numpy's fixed costs would be most of a hub's work.
    """
    planes = list(map(_planes, contents))
    sizes = np.array([own.shape[2] for own in planes])
    firsts = np.repeat(sizes.cumsum() - sizes, sizes)
    return _rows_of(np.concatenate(planes, axis=2), firsts), np.repeat(np.arange(len(sizes)), sizes)


def _planes(content: bytes) -> NDArray[np.uint8]:
    if len(content) % 72:
        raise Damaged("a block of spans has a partial row")
    return np.frombuffer(content, np.uint8).reshape(9, 8, len(content) // 72)


def _rows_of(planes: NDArray[np.uint8], firsts: Rows | None = None) -> Rows:
    """With several blocks, `firsts` has for each row where its block begins."""
    interleaved = np.empty((9, planes.shape[2], 8), np.uint8)
    for byte in range(8):  # twice as fast as one transposition
        interleaved[:, :, byte] = planes[:, byte]
    zigzag = interleaved.view("<u8")[:, :, 0]
    columns: Rows = (zigzag >> 1).view(np.int64) ^ -(zigzag & 1).view(np.int64)
    deltas = columns[_DELTA_CODED]
    sums = deltas.cumsum(axis=1)  # it may wrap around, which the subtraction undoes
    columns[_DELTA_CODED] = sums if firsts is None else sums - (sums - deltas)[:, firsts]
    times = columns[ev.START : ev.END + 1]
    times += (times != 0) * (columns[ev.BEGIN] - 1)
    if columns.size and (columns[ev.REPEAT :].min() < 0 or columns[ev.REPEAT :].max() > 2**57):
        raise Damaged("a block of spans has impossible times")
    return columns.T


def decode(decoder: msgspec.msgpack.Decoder[Any], content: bytes) -> Any:
    try:
        return decoder.decode(content)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise Damaged(f"a block holds something unexpected: {error}") from error


def decode_events(content: bytes, on_skipped: Callable[[str], None]) -> list[ev.Event]:
    """An event that this release cannot read costs that event alone."""
    events: list[ev.Event] = []
    try:
        events = decode(_events_decoder, content)
    except Damaged:
        for item in decode(_items_decoder, content):
            try:
                events.append(decode(_event_decoder, item))
            except Damaged as error:
                on_skipped(f"skipped an event that may need a later tracetui ({str(error.__cause__)[:100]})")
    return events
