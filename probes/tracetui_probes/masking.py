"""Keep labelled credentials and tensor values out of recordings. Every pattern takes linear time."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

MASK = "***"

_HINT = re.compile(r"(?i)pass|pw|secret|token|cred|key|auth|cookie|sig|pat")
_NAME_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SECRET_ENDINGS = ("password", "passwd", "passphrase", "secret", "credential", "credentials", "creds", "pwd")
_SECRET_WORDS = ("pw", "auth", "authorization", "cookie")
_JOINED_KEY = re.compile(r"(?:api|access|private|secret|auth|license|master)key|(?:db|ssh|pg|smtp)pass")
_SUFFIXES = ("id", "value", "str", "string", "b", "base", "hex", "json", "header", "prod", "dev")
# These words name a secret unless they follow one of their ordinary uses.
_ORDINARY_AFTER = {
    "key": "group|instance|scope|exec|rendezvous|cache|sort|hash|primary|foreign|partition|lookup|dict|feature|label|"
    "input|output|target|image|text|data|metric|loss|signature|collection|checkpoint|rng|prng|random|public|num|by",
    "token": "pad|eos|bos|unk|oov|mask|cls|sep|start|end|stop|special|next|per|max|ordering|cancellation",
    "pass": "forward|backward|first|second|single|one|two|multi|per|low|high|optimization|grappler|mlir|xla",
}
_ORDINARY = {word: frozenset(before.split("|")) for word, before in _ORDINARY_AFTER.items()}

_NAME = re.compile(r"[\w.-]+")
_ASSIGNS = re.compile(r"\\?[\"']?\]?[ \t]{0,40}(?:=(?!=)|:(?![:/]))[ \t]{0,40}")
_NEXT_ARGUMENT = re.compile(r"(?:[ \t]{1,8}|[\"'], ?(?=b?[\"']))(?!-)")
_VALUE = re.compile(r"b?\"(?:\\.|[^\"\\])*\"?|b?'(?:\\.|[^'\\])*'?|(?:Bearer |Basic |Token )?[^\s&,)]+")
_UP_TO = {quote: re.compile(rf"(?:\\.|[^{quote}\\\n])+") for quote in "\"'"}
_REST_OF_LINE = re.compile(r"[^\n]+")
_HEADERS = ("authorization", "cookie")
_UNLABELLED = re.compile(
    r"(?<=://)[^/\s]{1,300}(?=@)|(?<=Bearer )[\w.~+/=-]{8,}|(?:(?<=\s-u )|(?<=--user[ =]))[^\s:]{1,100}:\S+|"
    r"\b(?:hf_|gh[pousr]_|github_pat_|glpat-|sk-|xox[bp]-|AKIA|ASIA|AIza|eyJ)[\w.-]{16,}|"
    r"(?<=PRIVATE KEY-----)[\sA-Za-z0-9+/=\\]{16,}"
)
_OPENS_BLOCK = re.compile(r"[ \t-]*[\"']?([\w.-]+)[\"']?:[ \t]*(?:[|>][+-]?[ \t]*)?")

_NUMBERS = re.compile(r"(?<![\w.+-])(?:-?\d[\d.e+-]{0,30} +){2,}-?\d[\d.e+-]*")
_TENSOR = re.compile(r"tf\.Tensor\(.*?(?=shape=|\Z)|(?:numpy=|\barray\().*?(?=dtype=|>|\Z)", re.S)
_ASSERTED = re.compile(
    r"(?:(?<=assertion failed: )|(?<=Summarized data: )|(?<=elements of [xy]:)|(?<=Corresponding [xy] values:))"
    r".*?(?=\s{0,8}(?:\[\[(?:\{\{node |node )|\[Op:|\Z))",
    re.S,
)
_BYTES = re.compile(r"\bb(?:\"(?:\\.|[^\"\\])*\"?|'(?:\\.|[^'\\])*'?)")
_DATA = re.compile(r"\[(?:[\s\d,.e+\-\[\]naif]*\]|[\s\d,.e+\-\[naif]*)")
_SHAPE = re.compile(r"\[(-?\d+(, ?-?\d+){0,7})?\]")


def is_secret_name(name: str) -> bool:
    """Whether an option, variable or field of this name holds a secret, in any style of spelling."""
    words = [word.lower() for word in _NAME_WORD.findall(name[-100:])]
    while len(words) > 1 and words[-1] in _SUFFIXES:
        words.pop()
    if not words:
        return False
    last = words[-1]
    if last in _ORDINARY and len(words) > 1:
        return words[-2] not in _ORDINARY[last]
    if last in ("key", "pass", "pat"):  # alone, these are everyday words in code and prose
        return name.startswith("-") or name.isupper()
    return last.endswith((*_SECRET_ENDINGS, "token")) or last in _SECRET_WORDS or bool(_JOINED_KEY.search(last))


def speaks_of_a_secret(text: str) -> bool:
    return bool(_HINT.search(text)) and any(map(is_secret_name, _NAME.findall(text)))


def _value_of(name: re.Match[str], text: str) -> re.Match[str] | None:
    """The secret that follows this name, if it labels one."""
    before = text[max(name.start() - 1, 0) : name.start()]
    in_query = before in ("?", "&") and name[0].lower().endswith(("key", "sig", "signature"))
    if not (in_query or is_secret_name(name[0])):
        return None
    link = _ASSIGNS.match(text, name.end())
    if link is None:
        link = _NEXT_ARGUMENT.match(text, name.end()) if name[0].startswith("-") else None
        return link and _VALUE.match(text, link.end())
    if before in _UP_TO and not link[0].lstrip("\\").startswith(before):  # as in 'PASSWORD=two words'
        return _UP_TO[before].match(text, link.end())
    is_field = ":" in link[0] and not text[max(name.start() - 40, 0) : name.start()].rpartition("\n")[2].strip(" \t-")
    if (is_field or name[0].lower().endswith(_HEADERS)) and not text.startswith(("'", '"'), link.end()):
        return _REST_OF_LINE.match(text, link.end())
    return _VALUE.match(text, link.end())


def mask_unlabelled(text: str) -> str:
    """Secrets that their own form gives away: a URL's user, a private key, and well-known tokens."""
    return _UNLABELLED.sub(MASK, text)


def mask_credentials(text: str) -> str:
    text = mask_unlabelled(text)
    if not _HINT.search(text):
        return text
    pieces, copied = [], 0
    for name in _NAME.finditer(text):
        if name.start() >= copied and (value := _value_of(name, text)):
            pieces += [text[copied : value.start()], MASK]
            copied = value.end()
    return "".join(pieces) + text[copied:]


def mask_lines(lines: Iterable[str]) -> Iterator[str]:
    """Also where a secret has lines of its own: below its label as in YAML, or in a private key."""
    label_indent, in_key = None, False
    for line in lines:
        indent = len(line) - len(line.lstrip())
        if line.strip() and label_indent is not None and indent <= label_indent:
            label_indent = None
        in_key = in_key and "-----END" not in line
        if line.strip() and (in_key or label_indent is not None):
            yield line[:indent] + MASK
            continue
        in_key = in_key or ("PRIVATE KEY-----" in line and "-----END" not in line)
        if (label := _OPENS_BLOCK.fullmatch(line[:200])) and is_secret_name(label[1]):
            label_indent = indent
        yield mask_credentials(line)


def mask_command(arguments: Iterable[str]) -> list[str]:
    masked: list[str] = []
    previous = ""
    for argument in arguments:
        name, equals, _ = argument.partition("=")
        follows_label = previous.startswith("-") and _NAME.fullmatch(previous) and is_secret_name(previous)
        if (follows_label and not argument.startswith("--")) or (previous in ("-u", "--user") and ":" in argument):
            masked.append(MASK)
        elif equals and _NAME.fullmatch(name.lstrip("+~")) and is_secret_name(f"-{name}"):
            masked.append(f"{name}={MASK}")
        else:
            masked.append(mask_credentials(argument))
        previous = argument
    return masked


def mask_values(text: str) -> str:
    """Drop printed tensors and arrays. Short comma-separated lists of integers are shapes, and stay."""

    def shape_or_nothing(match: re.Match[str]) -> str:
        return "[…]" if match[0].endswith("]") and not _SHAPE.fullmatch(match[0]) else match[0]

    text = _BYTES.sub("…", _ASSERTED.sub("…", _TENSOR.sub("… ", text[:20_000])))
    return _NUMBERS.sub("…", _DATA.sub(shape_or_nothing, text))
