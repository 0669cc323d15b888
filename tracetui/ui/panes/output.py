"""What the job printed. Colours are kept; every other escape code is dropped."""

import re
from functools import lru_cache
from itertools import islice, takewhile
from typing import NamedTuple

from rich.ansi import AnsiDecoder
from rich.cells import chop_cells
from rich.text import Text

from tracetui.diagnosis import wording
from tracetui.errors import printable
from tracetui.recording.blocks import BlockKind
from tracetui.ui.panes.pane import Pane, Sheet
from tracetui.ui.session import Session
from tracetui.views.moment import Moment
from tracetui.views.text import MOST_CHARACTERS, MUTED, dotted, fitted, joined, plain

_NOT_COLOUR = re.compile(
    r"\x1b(?:\[(?![0-9;]{0,40}m)[0-?]*[ -/]*[@-~]?|[]P_^X][^\x07\x1b]*(?:\x07|\x1b\\)?|[ -/]*[0-Z\\`-~]|$)"
)
_COLOUR = re.compile(r"(\x1b\[[0-9;]*m)")
_BAR = re.compile(r"\d+ ?/ ?\d+.*(━|\[[=>.]{5})|\d%\|")
_DIGITS_AND_BARS = re.compile(r"[^A-Za-z]+")
_MOST_SCANNED = 200_000
_FIRST_LOAD = 200
_LONGEST_NAME = 16


class OutputLine(NamedTuple):
    """A line as a worker printed it."""

    worker: str
    text: str


@lru_cache(4096)
def styled(raw: str) -> Text:
    # What a carriage return or a run of backspaces went back over is gone.
    shown = re.split(r"[\r\x08]", _NOT_COLOUR.sub("", raw[-4 * MOST_CHARACTERS :]).rstrip("\r\x08"))[-1]
    parts = _COLOUR.split(shown[:MOST_CHARACTERS].expandtabs())
    parts[::2] = (printable(part).replace("\n", " ") for part in parts[::2])
    return AnsiDecoder().decode_line("".join(parts))


def _bar(line: OutputLine) -> str:
    """What one progress bar's states have in common; nothing for any other line."""
    text = _COLOUR.sub("", line.text[:300])
    return "bar" + _DIGITS_AND_BARS.sub("", re.split(r"\d", text)[0]) if _BAR.search(text) else ""


def latest_lines(
    moment: Moment, wanted: int, worker: str = "", containing: str = "", since: int = 0
) -> list[OutputLine]:
    """Oldest first. Of a progress bar that is printed line after line, only the last state is kept."""
    found: list[OutputLine] = []
    bars: dict[str, str] = {}
    events = takewhile(lambda event: event.t >= since, moment.recording.events_before(BlockKind.OUTPUT, moment.t))
    lines = (OutputLine(event.worker, text) for event in events for text in reversed(event.lines))
    containing = containing.casefold()
    for line in islice(lines, _MOST_SCANNED):
        if len(found) >= wanted:
            break
        if worker and line.worker != worker:
            continue
        if containing:
            if containing in (_COLOUR.sub("", line.text) if "\x1b" in line.text else line.text).casefold():
                found.append(line)
            continue
        bar = _bar(line)
        if not bar or bars.get(line.worker) != bar:
            found.append(line)
        bars[line.worker] = bar
    return found[::-1]


@lru_cache(4096)
def _cuts(raw: str, width: int) -> list[tuple[int, int]]:
    """Where a long line is broken."""
    if len(raw) <= width and raw.isascii() and raw.isprintable():
        return [(0, len(raw))]
    cuts, start = [], 0
    for piece in chop_cells(styled(raw).plain, width) or [""]:
        cuts.append((start, start + len(piece)))
        start += len(piece)
    return cuts


def margin_for(lines: list[OutputLine], moment: Moment) -> int:
    """Room for the workers' names, where there are several."""
    longest = max(len(line.worker) for line in lines)
    return min(longest, _LONGEST_NAME) + 1 if longest and len(moment.layout.names) > 1 else 0


def labelled(worker: str, margin: int, text: Text) -> Text:
    return joined(fitted(plain(worker, MUTED), margin), text)


class OutputPane(Pane):
    """The job's output up to the moment, held at its newest line."""

    title = "Output"
    hints = (("/", "search"), ("w", "worker"))
    filter_prompt = "Search"

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.worker = ""
        self._back = 0
        """Rows between the view and the newest line."""
        self._wanted = _FIRST_LOAD
        self._lines: list[OutputLine] = []
        self._lines_for: object = None
        self._held: Moment | None = None

    def scroll(self, lines: int) -> None:
        self._back = max(self._back - lines, 0)

    def set_filter(self, text: str) -> None:
        self.filter, self._back, self._wanted = text, 0, _FIRST_LOAD

    def next_worker(self) -> None:
        names = ["", *self.session.moment.layout.names, ""]
        self.worker, self._back = names[names.index(self.worker) + 1] if self.worker in names else "", 0

    def place(self, length: int, room: int) -> None:
        self._back = max(min(self._back, length - room), 0)
        self.top = max(length - room - self._back, 0)

    def _load(self, height: int) -> None:
        # New lines must not pull the text away from someone who has scrolled back to read it.
        moment = self.session.moment
        if not (self._back and self._held and moment.is_latest):
            self._held = moment
        if self._back + 2 * height > self._wanted:
            self._wanted = min(4 * max(self._wanted, self._back), _MOST_SCANNED)
        recording = self.session.recording
        until = len(recording.index[BlockKind.OUTPUT]) if self._held.is_latest and not self._back else self._held.t
        inputs = until, self._wanted, self.worker, self.filter
        if inputs != self._lines_for:
            self._lines, self._lines_for = latest_lines(self._held, self._wanted, self.worker, self.filter), inputs

    def sheet(self, width: int, height: int) -> Sheet:
        self._load(height)
        lines = self._lines
        chosen = [f"from {self.worker}" if self.worker else "", f"holding “{self.filter}”" if self.filter else ""]
        if not lines:
            scope = " ".join(filter(None, chosen))
            return Sheet.empty(f"No line {scope}." if scope else "The job has printed nothing so far.", width)
        counted = f"{len(lines):,}+ lines" if len(lines) >= self._wanted else wording.plural(len(lines), "line")
        head = [dotted(plain(counted, MUTED), *(plain(part, "yellow") for part in chosen))] if any(chosen) else []
        margin = margin_for(lines, self.session.moment)
        rows = [(line, cut) for line in lines for cut in _cuts(line.text, max(width - margin, 2))]

        def row(number: int) -> Text:
            line, (start, stop) = rows[number]
            text = styled(line.text).copy()
            if self.filter:
                text.highlight_words([self.filter], "reverse yellow", case_sensitive=False)
            return labelled("" if start else line.worker, margin, text[start:stop])

        return Sheet(len(rows), row, head)
