"""Keep credentials and tensor values out of recordings."""

from __future__ import annotations

import re
from collections.abc import Iterable

MASK = "***"
_WORD = (
    r"(?:pass(?:word|wd|phrase)|(?<=_)pass(?![a-z_])|(?<=[?&])sig(?:nature)?|secret|token(?![a-z])|"
    r"credentials?|(?:api|access|private|auth|tracetui)[-_]?key|"
    r"auth(?:orization)?(?![a-z]))"
)
_NAME = rf"{_WORD}(?:[-_](?:key|id))?"
_URL_USER = re.compile(r"(?<=://)[^/\s]{1,300}(?=@)")
_OPTION = re.compile(rf"(?i)(--?(?:[\w-]{{0,40}}[-_])?(?:{_NAME}|key)[ =])(\"[^\"]*\"|'[^']*'|[^\s-]\S*)")
_ASSIGNMENT = re.compile(
    rf"(?i)({_NAME}[\"']?\]?\s{{0,4}}[=:]\s{{0,4}})(\"[^\"]*\"|'[^']*'|(?:Bearer |Basic )?[^\s&,)]+)"
)
_KNOWN_TOKENS = re.compile(r"\b(?:hf_|ghp_|github_pat_|sk-|xox[bp]-|AKIA)[\w-]{16,}")

_STRING = re.compile(r"(['\"])((?:\\.|(?!\1)[^\\])*)(?:\1|$)")
_NUMBERS = re.compile(r"(?<![\w.])(?:-?\d[\d.e+-]{0,30} +){2,}-?\d[\d.e+-]*")
_TENSOR = re.compile(r"tf\.Tensor\(.*?(?=shape=|\Z)|(?:numpy=|\barray\().*?(?=dtype=|>|\Z)", re.S)
_DATA = re.compile(r"\[[\s\d,.e+\-\[\]naif]*\]")


def _mask_unassigned(text: str) -> str:
    return _OPTION.sub(rf"\1{MASK}", _KNOWN_TOKENS.sub(MASK, _URL_USER.sub(MASK, text)))


def mask_credentials(text: str) -> str:
    return _ASSIGNMENT.sub(rf"\1{MASK}", _mask_unassigned(text))


def mask_source(line: str) -> str:
    """On a line that speaks of a secret, any string may be it, unless it is a variable's name."""
    if re.search(rf"(?i){_WORD}|login\(", line):
        line = _STRING.sub(lambda m: m[0] if re.fullmatch(rf"(?i)\w*{_NAME}|", m[2]) else m[1] + MASK + m[1], line)
    code, mark, comment = line.partition("#")  # in code, what follows `token =` is an expression
    return _mask_unassigned(code) + mark + mask_credentials(comment)


def mask_command(arguments: Iterable[str]) -> list[str]:
    masked: list[str] = []
    for argument in arguments:
        if masked and _OPTION.fullmatch(f"{masked[-1]} x") and not argument.startswith("-"):
            masked.append(MASK)
        else:
            name, equals, _ = argument.partition("=")
            whole_value = equals and (_OPTION.fullmatch(f"{name}=x") or re.search(rf"(?i){_NAME}$", name))
            masked.append(f"{name}={MASK}" if whole_value and " " not in name else mask_credentials(argument))
    return masked


def mask_values(text: str) -> str:
    """Drop printed tensors and arrays. Short comma-separated lists of integers are shapes, and stay."""

    def shape_or_nothing(match: re.Match[str]) -> str:
        return match[0] if re.fullmatch(r"\[(-?\d+(, ?-?\d+){0,7})?\]", match[0]) else "[…]"

    return _NUMBERS.sub("…", _DATA.sub(shape_or_nothing, _TENSOR.sub("… ", text[:20_000])))
