"""Lines of styled text. Views use the terminal's named colours, which the UI maps to its theme."""

import time
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import zip_longest

from rich.console import Console, ConsoleOptions
from rich.text import Span, Text

from tracetui.errors import printable
from tracetui.events import types as ev
from tracetui.events.kinds import Severity

MUTED = "bright_black"
PLACE = "cyan"
BLAME = "bold red"
SEVERITY_COLOURS = {
    Severity.DEADLOCK: "red",
    Severity.FAILURE: "red",
    Severity.MISMATCH: "magenta",
    Severity.STALL: "yellow",
    Severity.NOTE: "blue",
}
MOST_CHARACTERS = 4000


@cache
def console() -> Console:
    """Rich wants one for wrapping and for looking up styles. It never prints."""
    return Console(width=80, height=25)


def _one_line(text: str) -> str:
    text = text[:MOST_CHARACTERS]
    return text if text.isprintable() else printable(text).replace("\n", " ").replace("\t", " ")


def plain(text: str, style: str = "") -> Text:
    """One line of anyone's text, which is never read as markup."""
    return Text(_one_line(text), style, end="")


def joined(*parts: Text | str, between: str = "") -> Text:
    """Like Text.join, but cheaper: every line on the screen comes through here several times."""
    pieces: list[str] = []
    spans, at = [], 0
    for part in filter(None, parts):
        piece = _one_line(part) if isinstance(part, str) else part.plain
        if isinstance(part, Text):
            if part.style:
                spans.append(Span(at, at + len(piece), part.style))
            spans += [Span(at + start, at + end, style) for start, end, style in part.spans]
        pieces.append(piece)
        at += len(piece) + len(between)
    return Text(between.join(pieces), end="", spans=spans)


def dotted(*parts: Text | str) -> Text:
    return joined(*[piece for part in parts if part for piece in (plain(" · ", MUTED), part)][1:])


def titled(title: str, *details: str) -> Text:
    return dotted(plain(title, "bold"), *(plain(detail, MUTED) for detail in details))


def named(who: str, blamed: bool) -> Text:
    return plain(f"{who} ◀", BLAME) if blamed else plain(who, "bold")


def fitted(text: Text, width: int, right: bool = False) -> Text:
    """Exactly this many cells wide."""
    spare = width - text.cell_len
    if not spare:
        return text
    if spare > 0:
        return joined(" " * spare, text) if right else joined(text, " " * spare)
    text = text.copy() if width > 0 else Text()
    text.truncate(max(width, 0), overflow="ellipsis", pad=True)
    return text


def short_place(place: str, width: int) -> str:
    """A long file name gives way, never the line number."""
    file, colon, line = place.rpartition(":")
    return place if len(place) <= width else f"{file[: max(width - len(line) - 2, 1)]}…{colon}{line}"


def spread(left: Text, right: Text, width: int) -> Text:
    """One at each end of a line. The left one gives way."""
    return joined(fitted(left, width - right.cell_len), right)


def wrapped(text: Text, width: int, lead: Text | str = "") -> list[Text]:
    """A paragraph that hangs from its lead."""
    lead = joined(lead)
    lines = text.wrap(console(), max(width - lead.cell_len, 10))
    for line in lines:
        line.rstrip()
    return [joined(" " * lead.cell_len if number else lead, line) for number, line in enumerate(lines)]


def remark_lines(remarks: Iterable[str], width: int) -> list[Text]:
    return [line for remark in remarks for line in wrapped(plain(remark, MUTED), width)]


def side_by_side(columns: list[list[Text]], width: int) -> list[Text]:
    rows = zip_longest(*columns, fillvalue=Text())
    return [joined(*(fitted(cell, width) for cell in row), between="   ") for row in rows]


def clock(microseconds: int, resolution: int = ev.SECOND // 10) -> str:
    """Time into the run, as `1:05.3`, with as many decimals as the resolution needs."""
    seconds, fraction = divmod(max(microseconds, 0), ev.SECOND)
    minutes, seconds = divmod(seconds, 60)
    whole = f"{minutes // 60}:{minutes % 60:02}:{seconds:02}" if minutes >= 60 else f"{minutes}:{seconds:02}"
    return whole + _decimals(fraction, resolution)


def clock_time(t: int, resolution: int = ev.SECOND, today: int | None = None) -> str:
    """In this machine's time zone, as `14:32:07`. It has the date too, if `today` is a time on another day."""
    local = time.localtime(t // ev.SECOND)
    is_other_day = today is not None and time.localtime(today // ev.SECOND)[:3] != local[:3]
    return time.strftime("%b %d %H:%M:%S" if is_other_day else "%H:%M:%S", local) + _decimals(t % ev.SECOND, resolution)


def _decimals(microseconds: int, resolution: int) -> str:
    digits = f"{microseconds:06}"[: max(7 - len(str(max(resolution, 1))), 0)]
    return f".{digits}" if digits else ""


def percent(share: float) -> str:
    return "<1%" if 0 < share < 0.005 else f"{share:.0%}"


class Lines:
    """A Rich renderable that sets its lines for the width that it is given."""

    def __init__(self, make: Callable[[int], Iterable[Text]]) -> None:
        self._make = make

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Text]:
        for line in self._make(options.max_width):
            line = Text.assemble(line, no_wrap=True, overflow="ellipsis")
            line.rstrip()
            yield line
