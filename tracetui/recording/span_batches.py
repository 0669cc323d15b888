"""Decode many small blocks of spans at once. One by one, numpy's fixed costs would be most of a hub's work."""

from collections.abc import Sequence

import numpy as np

from tracetui.events import types as ev
from tracetui.recording import blocks
from tracetui.recording.blocks import Rows

_ROW_BYTES = 72


def decode_batch(contents: Sequence[bytes]) -> tuple[Rows, Rows]:
    """The rows of all, and for each row the index of its block. `Damaged` does not tell which block is."""
    if any(len(content) % _ROW_BYTES for content in contents):
        raise blocks.Damaged("a block of spans has a partial row")
    sizes = np.array([len(content) // _ROW_BYTES for content in contents])
    planes = np.concatenate([np.frombuffer(content, np.uint8).reshape(_ROW_BYTES, -1) for content in contents], axis=1)
    zigzag = np.ascontiguousarray(planes.reshape(9, 8, -1).transpose(0, 2, 1)).view("<u8")[:, :, 0]
    columns: Rows = (zigzag >> 1).view(np.int64) ^ -(zigzag & 1).view(np.int64)
    block_of, firsts = np.repeat(np.arange(len(sizes)), sizes), np.repeat(sizes.cumsum() - sizes, sizes)
    for deltas in (columns[column] for column in (ev.TRACK, ev.GROUP, ev.INSTANCE, ev.BEGIN)):
        sums = deltas.cumsum()  # it may wrap around, which the subtraction undoes
        deltas[:] = sums - (sums - deltas)[firsts]
    times = columns[ev.START : ev.END + 1]
    times += (times != 0) * (columns[ev.BEGIN] - 1)
    if len(block_of) and (columns[ev.REPEAT :].min() < 0 or columns[ev.REPEAT :].max() > 2**57):
        raise blocks.Damaged("a block of spans has impossible times")
    return columns.T, block_of
