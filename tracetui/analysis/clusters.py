"""Read each cluster spec once. Every host states all of it, so one by one the cost is the square of its size."""

from contextlib import suppress
from functools import lru_cache

import msgspec

from tracetui.errors import log
from tracetui.events import types as ev
from tracetui.recording import blocks

_LARGE_BYTES = 4096
_spec_decoder = msgspec.msgpack.Decoder(dict[str, str])
_fields_decoder = msgspec.msgpack.Decoder(list[dict[str, msgspec.Raw]])
_NO_SPEC = msgspec.Raw(msgspec.msgpack.encode({}))


@lru_cache(8)
def decode_spec(encoded: bytes) -> dict[str, str]:
    """The same object for the same bytes, so nobody may change it."""
    spec: dict[str, str] = blocks.decode(_spec_decoder, encoded)
    return spec


def pack_spec(spec: dict[str, str]) -> bytes:
    """For a claim, in a twentieth of the bytes."""
    return blocks.pack(blocks.BlockKind.NOTES, 0, msgspec.msgpack.encode(spec), 1, 0, 0)


@lru_cache(8)
def unpack_spec(packed: bytes) -> dict[str, str]:
    return decode_spec(blocks.unpack(packed))


def decode_events(content: bytes) -> list[ev.Event]:
    """As `blocks.decode_events`, with large specs from `decode_spec`."""
    if len(content) > _LARGE_BYTES and b"cluster" in content:
        with suppress(blocks.Damaged):
            return _decode_around_specs(content)
    return blocks.decode_events(content, log.debug)


def _decode_around_specs(content: bytes) -> list[ev.Event]:
    items, specs = blocks.decode(_fields_decoder, content), {}
    for index, fields in enumerate(items):
        if len(fields.get("cluster", b"")) > _LARGE_BYTES:
            specs[index], fields["cluster"] = decode_spec(bytes(fields["cluster"])), _NO_SPEC
    events = blocks.decode_events(msgspec.msgpack.encode(items), log.debug)
    if len(events) != len(items):
        raise blocks.Damaged("an event was skipped, so the specs have lost their places")
    for index, spec in specs.items():
        if isinstance(event := events[index], ev.Job | ev.Task):
            event.cluster = spec
    return events
