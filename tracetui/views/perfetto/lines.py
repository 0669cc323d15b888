"""Write many lines of JSON at once, column by column. Formatting each line in Python takes several times as long."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tracetui.model.timeline import Ints

Texts = NDArray[np.bytes_]
"""One piece of each line, all of one length. Spaces fill them up, which JSON allows between tokens."""

_GROUP = 10_000
_LAST_DIGITS: Texts = np.array([*(b"%04d" % n for n in range(_GROUP)), *(b"%4d" % n for n in range(_GROUP))])
"""Four digits as they stand within a number, and then as they stand at its start."""
_EARLIER_DIGITS: Texts = _LAST_DIGITS.copy()
_EARLIER_DIGITS[_GROUP] = b"    "


def texts(pieces: Sequence[str]) -> Texts:
    """The pieces are ASCII."""
    width = max(map(len, pieces), default=1)
    return np.array([piece.ljust(width) for piece in pieces], f"S{width}")


def digits(numbers: Ints) -> Texts:
    if numbers.min(initial=0) < 0:
        return texts(list(map(str, numbers.tolist())))
    width = len(str(numbers.max(initial=0)))
    groups = np.empty((len(numbers), -(-width // 4)), "S4")
    table = _LAST_DIGITS
    for column in reversed(range(1, groups.shape[1])):
        higher = numbers // _GROUP
        groups[:, column] = table.take(numbers - higher * _GROUP + (higher == 0) * _GROUP)
        numbers, table = higher, _EARLIER_DIGITS
    groups[:, 0] = table[_GROUP:].take(numbers)
    return groups.view(np.uint8)[:, -width:].view(f"S{width}")[:, 0]


def chosen(pieces: Sequence[bytes | Texts], numbers: Ints) -> list[bytes | Texts]:
    """The pieces of these lines alone."""
    return [piece if isinstance(piece, bytes) else piece[numbers] for piece in pieces]


def lines(*pieces: bytes | Texts) -> memoryview:
    """A line for each entry of the arrays. The other pieces are the same in every line."""
    columns = {f"f{number}": piece for number, piece in enumerate(pieces) if not isinstance(piece, bytes)}
    layout = np.dtype([("", np.asarray(piece).dtype) for piece in pieces])
    blank = b"".join(piece if isinstance(piece, bytes) else bytes(piece.itemsize) for piece in pieces)
    content = bytearray(blank) * len(next(iter(columns.values())))
    fields = np.frombuffer(content, layout)
    for name, column in columns.items():
        fields[name] = column
    return memoryview(content)
