"""Durations and sizes, as people type them."""

from __future__ import annotations

import re

from tracetui.errors import UserError

_SECONDS = {"": 1, "ms": 0.001} | {
    name: length
    for names, length in (
        ("s sec secs second seconds", 1),
        ("m min mins minute minutes", 60),
        ("h hr hour hours", 3600),
    )
    for name in names.split()
}
_BYTES = {"": 1, "b": 1} | {p + end: 1024**n for n, p in enumerate("kmgt", 1) for end in ("", "b", "ib")}
_QUANTITY = re.compile(r"\s*\+?((?:\d+\.?\d*|\.\d+)(?:e[+-]?\d{1,2})?)\s*([a-z]*)\s*")
MOST_SECONDS = 10**9
LEAST_BYTES = 1 << 20


def _parse(text: str, units: dict[str, float] | dict[str, int]) -> float | None:
    match = _QUANTITY.fullmatch(text.lower())
    return float(match[1]) * units[match[2]] if match and match[2] in units else None


def seconds(text: str, option: str, least: float = 0) -> float:
    value = _parse(text, _SECONDS)
    if value is None:
        raise UserError(f"{option} takes a time such as 30, 2.5s or 10m, not {text!r}")
    if not least <= value <= MOST_SECONDS:
        raise UserError(f"{option} must be between {least:g} and {MOST_SECONDS:,} seconds, not {text}")
    return value


def size(text: str, option: str) -> int:
    value = _parse(text, _BYTES)
    if value is None or not LEAST_BYTES <= value < 2**60:
        raise UserError(f"{option} takes a size of at least 1M, such as 200M or 2G, not {text!r}")
    return int(value)
