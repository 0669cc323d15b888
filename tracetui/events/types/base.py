"""What every event is made of."""

import hashlib
import time
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

SECOND = 1_000_000
Time = Annotated[int, Meta(ge=0, le=2**57)]
Id = Annotated[int, Meta(ge=0, le=2**62)]
Count = Annotated[int, Meta(ge=0, le=2**62)]
Shape = Annotated[tuple[Annotated[int, Meta(ge=-1, le=2**62)] | None, ...], Meta(max_length=254)] | None
CollectiveKey = tuple[int, int, int]
"""Group, instance and repeat."""
LEFT_OUT = "…"
"""Stands for the job's own text, where that is not kept."""


def now() -> int:
    return time.time_ns() // 1000


def stable_id(*parts: object) -> int:
    return int.from_bytes(hashlib.blake2b(msgspec.msgpack.encode(parts), digest_size=6).digest()) or 1


class Frame(Struct, array_like=True, frozen=True, omit_defaults=True):
    file: str
    line: int
    function: str
    text: str = ""
    call: str = ""
    """The call made on this line, normalised: equal calls on different lines mean the same."""
    arms: tuple[tuple[int, bool], ...] = ()
    """For each enclosing `if`, its line and which side this frame is on."""
    loop_end: int = 0
    """The last line of the outermost enclosing loop."""
    user: bool = True
    harmless: str = ""
    """The text without its strings and comments, or empty if that is not known."""
    endless: bool = False
    """It is in a `while True` that no statement leaves."""


Frames = tuple[Frame, ...]


class Event(Struct, tag=True, kw_only=True, omit_defaults=True):
    t: Time


class ProcessEvent(Event, kw_only=True):
    process: Id = 0
