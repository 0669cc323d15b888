"""A live viewer shares its machine with the job, so it draws only as often as a small share of a core allows."""

from __future__ import annotations

import time

SHARE_OF_A_CORE = 0.12
LONGEST_WAIT = 2
"""Seconds."""


class Pacer:
    def __init__(self) -> None:
        self._wall = self._cpu = 0.0

    def drawing(self) -> None:
        self._wall, self._cpu = time.monotonic(), time.process_time()

    def rested(self) -> bool:
        waited = time.monotonic() - self._wall
        return waited >= min((time.process_time() - self._cpu) / SHARE_OF_A_CORE, LONGEST_WAIT)
