"""The two forms in which a source line is recorded: with its credentials masked, and with no text at all."""

import ast
import io
import re
import tokenize
from collections import defaultdict
from collections.abc import Iterator
from enum import Enum, auto
from itertools import pairwise
from typing import NamedTuple

from tracetui.errors import tolerating
from tracetui.events.types import LEFT_OUT
from tracetui_probes.masking import (
    MASK,
    is_secret_name,
    mask_credentials,
    mask_lines,
    mask_unlabelled,
    speaks_of_a_secret,
)

MOST_LINE_CHARACTERS = 300
_MOST_DIGITS = 6
"""A longer number may be an account's, or a key."""
_LONG_NUMBER = re.compile(rf"0[xXoObB].{{{_MOST_DIGITS + 1},}}|0*[1-9](?:_?\d){{{_MOST_DIGITS},}}")
_OPENING = re.compile(r"""\w*(\"\"\"|'''|"|')""")
_QUOTED = re.compile(r"""(['"])((?:\\.|(?!\1)[^\\])*)(\1?)""")
_LOGS_IN = re.compile(r"(?i)(?:login|authenticate)\(")


class _Kind(Enum):
    STRING = auto()
    COMMENT = auto()
    LONG_NUMBER = auto()


class _Piece(NamedTuple):
    """The part of a literal or comment that lies on one line, without its quotes."""

    kind: _Kind
    start: int
    end: int
    masked: str


def _literals(text: str) -> Iterator[tuple[_Kind, tuple[int, int], tuple[int, int]]]:
    """From Python 3.12, an f-string is many tokens, and may hold others. It counts as one here."""
    openings = []
    for token in tokenize.generate_tokens(io.StringIO(text).readline):
        name = tokenize.tok_name[token.type]
        if token.type == tokenize.ERRORTOKEN:
            raise SyntaxError(f"unexpected text on line {token.start[0]}")
        if name.endswith("STRING_START"):
            openings.append(token.start)
        elif name.endswith("STRING_END"):
            start = openings.pop()
            if not openings:
                yield _Kind.STRING, start, token.end
        elif openings:
            continue
        elif token.type == tokenize.STRING:
            yield _Kind.STRING, token.start, token.end
        elif token.type == tokenize.COMMENT:
            yield _Kind.COMMENT, token.start, token.end
        elif token.type == tokenize.NUMBER and _LONG_NUMBER.fullmatch(token.string):
            yield _Kind.LONG_NUMBER, token.start, token.end


def _pieces_by_line(text: str, lines: list[str]) -> dict[int, list[_Piece]]:
    pieces = defaultdict(list)
    for kind, (first, start), (last, end) in _literals(text):
        if kind == _Kind.STRING:
            opening = _OPENING.match(lines[first - 1], start)
            if not (opening and lines[last - 1].endswith(opening[1], 0, end)):
                raise SyntaxError(f"the string on line {first} is not where tokenize says")
            start, end = opening.end(), end - len(opening[1])
        numbers = range(first, last + 1)
        bounds = [(start if n == first else 0, end if n == last else len(lines[n - 1])) for n in numbers]
        parts = (lines[n - 1][a : min(b, a + MOST_LINE_CHARACTERS)] for n, (a, b) in zip(numbers, bounds))
        for number, (a, b), masked in zip(numbers, bounds, mask_lines(parts)):
            pieces[number].append(_Piece(kind, a, b, masked))
    return pieces


def _is_label(node: ast.AST | None) -> bool:
    match node:
        case ast.Name(id=name) | ast.Attribute(attr=name) | ast.arg(arg=name) | ast.Constant(value=str(name)):
            return " " not in name and is_secret_name(name)
        case ast.Subscript():
            return _is_label(node.slice) or _is_label(node.value)
        case ast.Tuple():
            return any(map(_is_label, node.elts))
    return False


def _labelled_values(node: ast.AST) -> list[ast.AST | None]:
    """The expressions directly below this node that a secret's name is given to."""
    match node:
        case ast.Assign() if any(map(_is_label, node.targets)):
            return [node.value]
        case ast.AnnAssign() | ast.AugAssign() | ast.NamedExpr() if _is_label(node.target):
            return [node.value]
        case ast.keyword(arg=str(name)) if is_secret_name(name):
            return [node.value]
        case ast.FunctionDef() if is_secret_name(node.name):
            return [*node.body]
        case ast.Dict():
            return [value for key, value in zip(node.keys, node.values) if _is_label(key)]
        case ast.arguments():
            named = [*zip(node.args[::-1], node.defaults[::-1]), *zip(node.kwonlyargs, node.kw_defaults)]
            return [default for name, default in named if _is_label(name)]
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)) if _LOGS_IN.search(f"{name}("):
            return [node]
        case ast.Call() if _is_label(node.func):
            return [node]
        case ast.Call(args=items) | ast.List(elts=items) | ast.Tuple(elts=items):
            return [value for name, value in pairwise(items) if isinstance(name, ast.Constant) and _is_label(name)]
    return []


def _lines_of_secrets(nodes: list[ast.AST]) -> set[int]:
    lines: set[int] = set()
    for node in nodes:
        for value in _labelled_values(node):
            if isinstance(value, ast.expr | ast.stmt):
                lines.update(range(value.lineno, (value.end_lineno or 0) + 1))
    return lines


def _masked_string(content: str) -> str:
    """Among secrets any string may be one, unless it is only the name of a variable or option."""
    is_name = re.fullmatch(r"[A-Z_]+|[a-z_]+|--[a-z_-]+", content) and is_secret_name(content)
    return content if is_name or not content.strip() else MASK


def _with_masked_strings(text: str) -> str:
    return _QUOTED.sub(lambda quoted: quoted[1] + _masked_string(quoted[2]) + quoted[3], text)


class SourceText:
    """The lines of one file. Only the whole file tells which of them lie inside a string."""

    def __init__(self, text: str, nodes: list[ast.AST]) -> None:
        """`nodes` is empty if the text is not Python, or not of a version that we can read."""
        self.lines = text.removesuffix("\n").split("\n") if text else []
        self._secret_lines = _lines_of_secrets(nodes)
        self._pieces: dict[int, list[_Piece]] | None = None
        if nodes:
            with tolerating(SyntaxError, tokenize.TokenError):
                self._pieces = _pieces_by_line(text, self.lines)

    def _line(self, number: int) -> str:
        return self.lines[number - 1][:MOST_LINE_CHARACTERS] if 0 < number <= len(self.lines) else ""

    def masked(self, number: int) -> str:
        line = self._line(number)
        has_secret = number in self._secret_lines or speaks_of_a_secret(line) or _LOGS_IN.search(line)
        if self._pieces is None:
            return mask_credentials(_with_masked_strings(line) if has_secret else line).rstrip()
        for piece in reversed(self._pieces.get(number, [])):
            if piece.start < len(line):
                is_prose = piece.kind == _Kind.COMMENT or (piece.start == 0 and number not in self._secret_lines)
                masked = piece.masked
                if has_secret and is_prose:
                    masked = _with_masked_strings(masked)
                elif has_secret:
                    masked = _masked_string(line[piece.start : piece.end])
                line = line[: piece.start] + masked + line[piece.end :]
        return mask_unlabelled(line)[:MOST_LINE_CHARACTERS].rstrip()

    def harmless(self, number: int) -> str:
        """Without comments, long numbers and the contents of strings. Empty where those cannot be told from code."""
        if self._pieces is None:
            return ""
        line = self._line(number)
        for piece in reversed(self._pieces.get(number, [])):
            if piece.start < min(piece.end, len(line)):
                line = line[: piece.start] + ("" if piece.kind == _Kind.COMMENT else LEFT_OUT) + line[piece.end :]
        return line.rstrip()
