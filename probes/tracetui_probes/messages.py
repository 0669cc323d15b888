"""Tell the messages that an untraced job would have printed from the rest of the spool."""

from __future__ import annotations

import json
import re
from dataclasses import asdict, dataclass, field

from tracetui_probes.protocol import MARK

# absl's prefix (TensorFlow 2.21 and later), then TSL's.
PREFIX = re.compile(
    rb"(?:(?P<absl>[IWEF])\d{4} [\d:.]+ +(?P<thread>\d+)|\d{4}-\d\d-\d\d [\d:.]+: (?P<tsl>[IWEF])(?: +\d+)?)"
    rb" (?:\S*/)?(?P<module>[\w.-]+?)\.\w+:\d+\] "
)
BANNER = b"WARNING: All log messages before absl::InitializeLog() is called are written to STDERR\n"
_FATAL = 3
_PROFILER = re.compile(rb"profile|cupti|_tracer")
_EXECUTORS_ONE_LINE = re.compile(rb"[^]]*collective_ops\.cc:\d+\] (?!.* status (?!OK$))")


@dataclass
class MessageFilter:
    """The user's own log settings, and what we have turned on beyond them."""

    level: int = 0
    hidden_modules: list[str] = field(default_factory=list)
    """Their every message of severity INFO is a verbose one of ours."""
    marked_modules: dict[str, list[int]] = field(default_factory=dict)
    """The verbose levels to hide. These modules' verbose messages have their level in the thread id's place."""
    profiler_thread: int = 0
    """Set while the profiler runs for us, since the job did not ask for its messages."""
    banner_is_due: bool = False
    """absl prints it before its first message, which was one of ours."""

    def __post_init__(self) -> None:
        self._hiding = False
        self.hide([])

    def encode(self) -> bytes:
        return json.dumps(asdict(self)).encode()

    @classmethod
    def decode(cls, encoded: bytes) -> MessageFilter:
        return cls(**json.loads(encoded))

    def hide(self, modules: list[str]) -> None:
        self.hidden_modules = [*self.hidden_modules, *modules]
        names = "|".join(map(re.escape, self.hidden_modules)).encode() or b"(?!)"
        ours = rb"%b[A-Z]|(?:I\d{4} |\d{4}-.{21}: I)[^]\n]*[ /](?:%b)\.cc:" % (MARK, names)
        self._ours = re.compile(ours)
        # Nearly every line is ours, and this runs in the job, so those never reach Python.
        usual = rb"I0000 00:00:(?s:.{26})(?:%b)\.cc:" % names  # which is known without a search for the module
        self._other_lines = re.compile(rb"\n(?!%b|%b)(.*)(?=\n)" % (usual, ours))

    def shown(self, lines: bytes) -> bytes:
        """The part of these whole lines that the user is to see."""
        return b"".join(text for text, _ in self.shown_lines(lines))

    def shown_lines(self, lines: bytes) -> list[tuple[bytes, int]]:
        """That part line by line, each with the offset that it reaches."""
        data, shown, end = b"\n" + lines, [], 0
        for match in self._other_lines.finditer(data):
            if match.start() != end:
                self._follow_ours(data, match.start())
            end = match.end()
            if text := self._shown_of(match[1] + b"\n"):
                shown.append((text, end))
        if end != len(lines):
            self._follow_ours(data, len(lines))
        return shown

    def _follow_ours(self, data: bytes, end: int) -> None:
        """What has no prefix continues the message before it, unless that one is known to have a single line."""
        line = data[data.rfind(b"\n", 0, end) + 1 : end]
        self._hiding = not (line.startswith(MARK) or _EXECUTORS_ONE_LINE.match(line))

    def _shown_of(self, line: bytes) -> bytes:
        if line == BANNER:
            self.banner_is_due = True
            return b""
        prefix = PREFIX.match(line)
        if not prefix:
            if self._hiding:
                return b""
            ours = self._ours.search(line)  # other code in the logger's library has left a line unfinished
            return line[: ours.start()] if ours else line
        severity = b"IWEF".index(prefix["absl"] or prefix["tsl"])
        marks = self.marked_modules.get(prefix["module"].decode(), ())
        self._hiding = severity < min(self.level, _FATAL) or (severity == 0 and int(prefix["thread"] or 0) in marks)
        if self.profiler_thread and severity < _FATAL:
            self._hiding |= (
                bool(_PROFILER.search(prefix["module"])) or int(prefix["thread"] or 0) == self.profiler_thread
            )
        if self._hiding:
            return b""
        if self.banner_is_due:
            self.banner_is_due = False
            return BANNER + line
        return line
