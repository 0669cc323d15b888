"""A live viewer shares its machine with the job, so it draws only as often as a small share of a core allows."""

import time
from collections.abc import Callable

ATTENDED_SHARE, UNATTENDED_SHARE = 0.2, 0.013
ATTENTION_LASTS = 10
"""Seconds after a key or the mouse, in which the user is surely looking."""
LONGEST_WAIT = 3
"""Seconds."""
NEWS_AT_ONCE, NEWS_EVERY = 5, 2
"""So much news in a row is drawn at once, and then a piece in so many seconds, since some jobs print all the time."""


class Pacer:
    """A limit on how often the screen is drawn. Steps wait their turn; news need not."""

    def __init__(
        self,
        news: Callable[[], object],
        clock: Callable[[], float] = time.monotonic,
        cpu_clock: Callable[[], float] = time.process_time,
    ) -> None:
        """What `news` returns changes whenever there is some."""
        self._news, self._clock, self._cpu_clock = news, clock, cpu_clock
        self._drawn_at = self._drawn_cpu = self._attended_until = self._news_used_until = 0.0
        self._shown_news = news()

    def attend(self) -> None:
        self._attended_until = self._clock() + ATTENTION_LASTS

    @property
    def is_attended(self) -> bool:
        return self._clock() < self._attended_until

    def drawing(self) -> None:
        now = self._drawn_at = self._clock()
        self._drawn_cpu = self._cpu_clock()
        if self._news() != self._shown_news:
            self._shown_news = self._news()
            self._news_used_until = min(max(self._news_used_until, now - NEWS_AT_ONCE * NEWS_EVERY) + NEWS_EVERY, now)

    def is_due(self, playing: bool) -> bool:
        """Whether a screen that is out of date may be drawn now."""
        now = self._clock()
        if self._news() != self._shown_news and self._news_used_until + NEWS_EVERY <= now:
            return True
        share = ATTENDED_SHARE if playing or self.is_attended else UNATTENDED_SHARE
        return now - self._drawn_at >= min((self._cpu_clock() - self._drawn_cpu) / share, LONGEST_WAIT)
