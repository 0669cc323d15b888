"""How long each site is known to take, where that is over a second."""

from typing import NamedTuple

from tracetui.events.types import SECOND

FORGET_SLOW_AFTER = 6 * 3600 * SECOND
_TRUSTED_AT_ONCE = 60 * SECOND
"""A longer wait is usual only once it has come twice, or one outage would hide a hang for twice its length."""


class _Waits(NamedTuple):
    """Those at one site."""

    longest: int = 0
    second: int = 0
    ended: int = 0
    """When the last one of about that length did."""


class LongWaits:
    """By site and group. `-site` stands for the pause after that site."""

    def __init__(self) -> None:
        self.stopped_at = 0
        """When a process was last suspended."""
        self._known: dict[tuple[int, int], _Waits] = {}

    def longest(self, site: int, group: int, now: int) -> int:
        waits = self._recent(site, group, now)
        return min(waits.longest, max(2 * waits.second, _TRUSTED_AT_ONCE))

    def learn(self, site: int, group: int, took: int, when: int) -> None:
        if when - took <= self.stopped_at:
            return  # time spent suspended says nothing about the job
        known = self._recent(site, group, when)
        is_another = when - took >= known.ended  # each member reports the same wait
        second = max(known.second, min(took, known.longest)) if is_another else known.second
        ended = when if took > known.longest // 2 else known.ended
        self._known[site, group] = _Waits(max(took, known.longest), second, ended)

    def _recent(self, site: int, group: int, now: int) -> _Waits:
        waits = self._known.get((site, group))
        return waits if waits and now - waits.ended < FORGET_SLOW_AFTER else _Waits()
