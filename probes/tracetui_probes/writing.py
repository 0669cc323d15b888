"""Write to a descriptor that others share, and may have made non-blocking."""

from __future__ import annotations

import select

from tracetui_probes import unpatched


def is_writable(descriptor: int, timeout_ms: int | None) -> bool:
    writable = unpatched.poll()  # unlike select, it takes a descriptor past 1023
    writable.register(descriptor, select.POLLOUT)
    return bool(writable.poll(timeout_ms))


def write_all(descriptor: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[unpatched.write(descriptor, rest) :]
        except BlockingIOError:
            is_writable(descriptor, None)
