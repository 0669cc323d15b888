"""Highlighted lines of the user's program. They come from the recording, never from the disk."""

import builtins
import io
import keyword
import re
import textwrap
import tokenize
import warnings
from contextlib import suppress
from functools import lru_cache

from rich.text import Text

from tracetui.diagnosis import wording
from tracetui.events import types as ev
from tracetui.model.roster import Roster
from tracetui.views.text import MUTED, PLACE, fitted, joined, plain

_LONGEST_LINE = 300
_BUILT_IN = frozenset({"self", "cls", *(name for name in vars(builtins) if name.islower() and name[0] != "_")})
_DECORATOR = re.compile(r"\s*@[\w.]+")


@lru_cache(2048)
def code(line: str) -> Text:
    """By Python's own tokenizer, since a highlighting library takes a tenth of the first paint to load."""
    text, previous = plain(line[:_LONGEST_LINE]), ""
    # A line may be part of a statement, or of a string. What comes before the tokenizer gives up is coloured.
    with suppress(tokenize.TokenError, SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
        for token in tokenize.generate_tokens(io.StringIO(text.plain).readline):
            if colour := _colour(token, previous):
                text.stylize(colour, token.start[1], token.end[1])
            previous = token.string
    if decorator := _DECORATOR.match(text.plain):
        text.stylize("blue", text.plain.index("@"), decorator.end())
    return text


def _colour(token: tokenize.TokenInfo, previous: str) -> str:
    if token.type != tokenize.NAME:
        kind = tokenize.tok_name[token.type]
        return "green" if "STRING" in kind else {"NUMBER": "yellow", "COMMENT": MUTED}.get(kind, "")
    if keyword.iskeyword(token.string):
        return "magenta"
    return "blue" if previous in ("def", "class") or (token.string in _BUILT_IN and previous != ".") else ""


def located(frame: ev.Frame) -> Text:
    return joined(plain(wording.place(frame), PLACE), plain(f" in {frame.function}", MUTED))


def cited(frame: ev.Frame) -> Text:
    return joined(plain(wording.place(frame), PLACE), code(frame.text.strip()), between="  ")


def excerpt(roster: Roster, frames: ev.Frames, width: int, context: int = 2, colour: str = "yellow") -> list[Text]:
    """The innermost frame's line among its neighbours, and then its callers."""
    if not frames:
        return []
    frame = frames[0]
    known = {frame.line: frame.text} | roster.sources.get(frame.file, {})
    numbers = [n for n in range(frame.line - context, frame.line + context + 1) if n in known]
    while numbers and not known[numbers[0]].strip():
        del numbers[0]
    while numbers and not known[numbers[-1]].strip():
        del numbers[-1]
    bodies = textwrap.dedent("\n".join(known[n].expandtabs(4).replace("\n", "") for n in numbers)).split("\n")
    lines = [joined("  ", located(frame))]
    for number, body in zip(numbers, bodies):
        here = number == frame.line
        gutter = f"  {'▶' if here else ' '} {number:>{len(str(numbers[-1]))}} │ "
        lead, text = plain(gutter, colour if here else MUTED), code(body).copy()
        text.stylize("bold" if here else "")
        # The line that matters is never cut off.
        room = max(width - len(gutter), 1)
        pieces = text.divide(range(room, len(text), room)) if here else [text]
        lines += [joined(plain("│ ".rjust(len(gutter)), colour) if n else lead, p) for n, p in enumerate(pieces)]
    lines += [joined(plain("  from ", MUTED), cited(caller)) for caller in frames[1:4]]
    return [fitted(line, width) for line in lines]
