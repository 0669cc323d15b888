"""How often a job's hosts upload and its hub reviews. Both slow down as the job grows, which keeps their cost level."""

from tracetui.analysis.engine import FLUSH_PERIOD, REVIEW_PERIOD

_FOR_EACH_COLLECTOR = 200
_LONGEST = 740_000
"""With a collector's tick, under the second after which the rules take what is missing to be really missing."""
_CALM_FACTOR = 3


def flush_period(collectors: int) -> int:
    return max(_by_size(collectors), FLUSH_PERIOD)


def review_period(collectors: int, is_calm: bool) -> int:
    """`is_calm`: the job makes progress, and nothing else has happened lately."""
    return max(_by_size(collectors) * (_CALM_FACTOR if is_calm else 1), REVIEW_PERIOD)


def _by_size(collectors: int) -> int:
    return min(collectors * _FOR_EACH_COLLECTOR, _LONGEST)
