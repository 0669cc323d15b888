"""The collective executor's lines: each replica's arrival, start and end."""

import re

from tracetui.collector.spool.log_source import line_time
from tracetui.collector.spool.span_builder import Membership, SpanBuilder
from tracetui.events import types as ev
from tracetui.events.kinds import SiteKind
from tracetui_probes.kinds import collective_kind
from tracetui_probes.messages import PREFIX

VLOG = {"collective_ops": 1}

_MOST_STEMS = 100_000
_ENTERED, _ARRIVED, _STARTED, _ENDED = range(4)
_STAGES = {b"CompleteParams": _ARRIVED, b"ExecuteAsync start": _STARTED, b"ExecuteAsync done": _ENDED}
_STAGE = re.compile(
    rb"Collective(?:\w*OpKernel)? (CompleteParams|ExecuteAsync start|ExecuteAsync done) for (.*)"
    rb" device (?:/job:([^/ ]+))?(?:/replica:\d+)?(?:/task:(\d{1,9}))?/(?:device:)?(\w+:\d+) group (-?\d{1,10})"
)
_ENTRY = re.compile(rb"Collective\w+ group_size (\d{1,9}) group_key (-?\d{1,10})")
_Stem = tuple[int, Membership, SiteKind, bool]
"""A stage, whose it is, of what, and whether a V1 kernel logged it."""


class ExecutorLog:
    """The source of most of a spool's lines. Unlike a `LogSource` it gets them raw, which is several times faster."""

    def __init__(self, spans: SpanBuilder) -> None:
        self._spans = spans
        self.stems: dict[bytes, _Stem] = {}
        """What a line says before its instance key repeats at every step, and is parsed once."""

    def read(self, line: bytes, now: int) -> bool:
        """False if the line is not the executor's."""
        prefix, _, message = line.partition(b"] ")
        stem, _, tail = message.partition(b" instance")
        known = self.stems.get(stem) or (PREFIX.match(line) and self._learn(stem))
        if not known:
            return False
        stage, membership, kind, is_v1 = known
        if stage == _ARRIVED:
            self._spans.arrive(line_time(prefix, now), membership, int(tail), kind, is_v1)
        elif stage == _STARTED:
            self._spans.start(line_time(prefix, now), membership, int(tail), kind, is_v1)
        elif stage == _ENDED:
            instance, _, status = tail.removeprefix(b"_key").partition(b" status ")
            done = status.strip() == b"OK"
            key = membership.track, membership.group, int(instance)
            self._spans.end(line_time(prefix, now), key, ev.DONE if done else ev.FAILED)
        return True

    def _learn(self, stem: bytes) -> _Stem | None:
        if len(self.stems) > _MOST_STEMS:
            self.stems.clear()
        if match := _ENTRY.fullmatch(stem):
            self._spans.group_sizes[int(match[2])] = int(match[1])
            self.stems[stem] = _ENTERED, Membership(0, 0, 0, b""), SiteKind.COLLECTIVE, False
        elif match := _STAGE.fullmatch(stem):
            stage, name, job, index, device, group = match.groups()
            task = "" if job in (None, b"localhost") else f"{job.decode(errors='replace')}:{int(index or 0)}"
            kind = collective_kind(name.rpartition(b": ")[2].decode(errors="replace"))
            membership = self._spans.join(device.upper(), int(group), task)
            self.stems[stem] = _STAGES[stage], membership, kind, not stem.startswith(b"Collective ")
        return self.stems.get(stem)
