"""Read one process's spool: the probes' lines and TensorFlow's, in the order that they happened."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import msgspec

from tracetui.collector.spool import log_lines
from tracetui.collector.spool.log_lines import ARRIVED, ENTERED, STARTED, line_time
from tracetui.collector.spool.site_ids import SiteIds
from tracetui.collector.spool.span_builder import Channel, SpanBuilder
from tracetui.events import types as ev
from tracetui.events.kinds import MilestoneKind
from tracetui_probes.masking import mask_credentials, mask_values
from tracetui_probes.native_log import PREFIX, MessageFilter
from tracetui_probes.spool import MARK

_MOST_STEMS = 100_000
_FROM_PROBES = ev.Task | ev.Strategy | ev.Milestone | ev.Limitation | ev.Raised | ev.UnevenCalls
_ONLY_WHEN_NEW = {MilestoneKind.NCCL_READY: MilestoneKind.NCCL_INIT, MilestoneKind.NCCL_DONE: ""}
"""These come with every op. Each is recorded once, and again after the milestone named."""
_NO_CHANNEL = Channel(0, 0, 0, b"")


class SpoolParser:
    def __init__(
        self, ids: SiteIds, emit: Callable[[ev.Event], None], messages: MessageFilter, visible_gpus: str = ""
    ) -> None:
        self.ids = ids
        self.spans = SpanBuilder(ids)
        self.unreadable = 0
        self._emit = emit
        self._messages = messages
        self._visible_gpus = visible_gpus.split(",")
        self._stems: dict[bytes, tuple[int, Channel, str]] = {}
        self._repeating: set[str] = set()
        self._declared: set[bytes] = set()

    def feed(self, data: bytes, now: int) -> bytes:
        """Returns the messages that the user would have seen."""
        shown = []
        stems, spans, messages = self._stems, self.spans, self._messages
        hidden = "collective_ops" in messages.hidden_modules
        *lines, unfinished = data.split(b"\n")
        for line in lines:
            try:
                if line[:1] == MARK:
                    messages.hiding = False
                    self._probe_line(line)
                    continue
                prefix, _, message = line.partition(b"] ")
                stem, _, tail = message.partition(b" instance")
                known = stems.get(stem) or self._learn(line, stem)
                if not known:
                    shown.append(self._other_line(line, now))
                    continue
                stage, channel, kind = known
                plain = hidden
                if stage == ARRIVED:
                    spans.arrive(line_time(prefix, now), channel, int(tail), kind)
                elif stage == STARTED:
                    spans.start(line_time(prefix, now), channel, int(tail), kind)
                elif stage != ENTERED:
                    instance, _, status = tail.removeprefix(b"_key").partition(b" status ")
                    done = status.strip() == b"OK"
                    key = channel.track, channel.group, int(instance)
                    spans.end(line_time(prefix, now), key, ev.DONE if done else ev.FAILED)
                    plain &= done
                if plain:
                    messages.hiding = False
                else:
                    shown.append(messages.shown(line + b"\n"))
            except (ValueError, KeyError, TypeError, IndexError, AttributeError, RecursionError):
                self.unreadable += 1
        messages.hiding = False  # a message is written in one piece, so it does not run on into the next read
        return b"".join([*shown, messages.shown(unfinished)] if unfinished else shown)

    def _learn(self, line: bytes, text: bytes) -> tuple[int, Channel, str] | None:
        stem = log_lines.parse_stem(text) if PREFIX.match(line) else None
        if stem is None:
            return None
        if stem.stage == ENTERED:
            self.spans.group_sizes[stem.group] = stem.size
        if len(self._stems) > _MOST_STEMS:
            self._stems.clear()
        channel = self.spans.channel(stem.device, stem.group, stem.task) if stem.device else _NO_CHANNEL
        known = self._stems[text] = stem.stage, channel, stem.kind
        return known

    def _probe_line(self, line: bytes) -> None:
        letter = line[1:2]
        if letter == b"J":
            if line not in self._declared:  # declarations are sent again after a gap
                self._declare(msgspec.json.decode(line[2:], type=dict[str, Any]), line)
            return
        words = line.split()
        if letter == b"E":
            self.spans.enter(int(words[1]), int(words[2]), int(words[3]), words[4:])
        elif letter == b"L":
            self.spans.leave(int(words[1]) or ev.now(), int(words[2]), words[3] != b"0")
        elif letter == b"R":
            self.spans.unwind(ev.now(), int(words[1]))
        elif letter == b"K":
            self.spans.plan(words[1:])
        elif letter == b"S":
            self.spans.plan_lasting(words[1], int(words[2]), int(words[3]), int(words[4]))

    def _declare(self, fields: dict[str, Any], line: bytes) -> None:
        match fields["type"]:
            case "Site":
                self.ids.add_site(fields)
            case "SourceMap":
                self.ids.add_source_map(fields["lines"])
            case "Cell":
                self.ids.sources.add_cell(fields["file"], fields["text"])
            case _:
                frames = tuple(self.ids.frame(*frame) for frame in fields.get("frames", ()))
                event = msgspec.convert({**fields, "frames": (), "process": self.ids.process}, _FROM_PROBES)
                if frames:
                    event.frames = frames
                if not isinstance(event, ev.Raised):
                    self._declared.add(line)
                self._note(event)

    def _note(self, event: ev.Event) -> None:
        self._emit(event)
        if isinstance(event, ev.Task):
            self.ids.set_task(event)
            self._stems.clear()
        elif isinstance(event, ev.Strategy):
            for device in event.replicas:
                self.ids.track(device)
        elif isinstance(event, ev.Milestone) and event.name == MilestoneKind.NO_LOG:
            self.spans.logged = False

    def _other_line(self, line: bytes, now: int) -> bytes:
        shown = self._messages.shown(line + b"\n")
        if MARK in line:  # native code left its line unfinished
            self._probe_line(line[line.index(MARK) :])
        elif prefix := PREFIX.match(line):
            self._message(line[prefix.end() :][:2000], line_time(prefix[0], now), b"F" in prefix.group("absl", "tsl"))
        return shown

    def _message(self, message: bytes, t: int, fatal: bool) -> None:
        if match := log_lines.NCCL_QUEUED.match(message):
            self.spans.mark_queued(match[1], int(match[2]))
        elif match := log_lines.NCCL_LAUNCHED.match(message):
            self.spans.mark_launched(*map(int, match.groups()))
        elif match := log_lines.GPU_CREATED.match(message):
            listed = "".join(self._visible_gpus[int(match[2]) : int(match[2]) + 1]).strip()
            address = listed if listed.startswith("MIG-") else match[3].decode().lower()
            self._emit(ev.GpuBinding(t=t, process=self.ids.process, device=match[1].decode(), address=address))
        elif found := log_lines.milestone(message):
            self._milestone(t, *found)
        if fatal:
            self._milestone(t, MilestoneKind.FATAL, message)

    def _milestone(self, t: int, name: str, detail: bytes) -> None:
        if name in self._repeating:
            return
        self._repeating = {other for other in self._repeating if _ONLY_WHEN_NEW[other] != name}
        self._repeating |= {name} & _ONLY_WHEN_NEW.keys()
        text = mask_credentials(mask_values(detail.decode(errors="replace")))
        self._emit(ev.Milestone(t=t, process=self.ids.process, name=name, detail=text))
        if name == MilestoneKind.ABORTED:
            self.spans.close_ops(t, ev.FAILED)
