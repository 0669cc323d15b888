"""What part of a step goes to each use, and that as a bar."""

from collections.abc import Iterable
from itertools import accumulate

from rich.text import Text

from tracetui.analysis.timing import Use
from tracetui.views.states import LOOKS
from tracetui.views.text import joined, plain

Shares = dict[Use, float]


def as_shares(spent: dict[Use, float]) -> Shares:
    whole = sum(spent.values())
    return {use: time / whole for use, time in spent.items()} if whole else {}


def mean_shares(several: Iterable[Shares]) -> Shares:
    known = [shares for shares in several if shares]
    return as_shares({use: sum(shares[use] for shares in known) for use in Use})


def share_bar(shares: Shares, width: int) -> Text:
    ends = [round(share * width) for share in accumulate(shares.values())]
    looks = (LOOKS[use.state] for use in shares)
    return joined(*(plain(look.glyph * (end - x), look.colour) for look, x, end in zip(looks, [0, *ends], ends)))
