"""Write a recording as a trace, a batch of spans at a time, so that memory stays flat."""

import json
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import product
from typing import BinaryIO

import numpy as np

from tracetui.diagnosis import wording
from tracetui.events import types as ev
from tracetui.events.kinds import SiteKind
from tracetui.model import timeline
from tracetui.model.timeline import Ints
from tracetui.recording.blocks import NO_ROWS, BlockKind, Rows
from tracetui.recording.reader import Recording
from tracetui.views import health
from tracetui.views.moment import Moment, site_place
from tracetui.views.perfetto.flows import Flows
from tracetui.views.perfetto.lines import Texts, chosen, digits, lines, texts
from tracetui.views.perfetto.threads import Threads
from tracetui.views.tables import described

_BATCH_ROWS = 20_000
_MOST_PADDING = 16
_UNDECLARED = -1
"""Stands for every track that a damaged recording does not declare."""
_SHOWN_FLAGS = ev.STEP | ev.INFERRED | ev.THINNED
_STATUSES = {ev.DONE: "done", ev.FAILED: "failed", ev.SKIPPED: "skipped", ev.CUT: "cut short"}


class _Trace:
    """A trace in which each worker is a process, with a thread for each replica and one for its Python."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._roster = roster = recording.roster
        self._origin = recording.begin
        self._pids = {name: number for number, name in enumerate(roster.layout.names, 1)}
        self._tracks = np.array(sorted(roster.tracks), np.int64)
        lanes = [*map(roster.lane, self._tracks.tolist()), roster.lane(_UNDECLARED)]
        self._lanes = list(dict.fromkeys([*roster.layout.replicas, *lanes]))
        numbers = {lane: number for number, lane in enumerate(self._lanes)}
        self._lane_of_track = np.array([numbers[lane] for lane in lanes])
        self._pid_of_lane = np.array([self._pids.get(lane.worker, len(self._pids) + 1) for lane in self._lanes])
        self._thread_counts = np.array([bool(lane.device) for lane in self._lanes], np.int64)
        self._threads, self._flows = Threads(len(self._lanes)), Flows()
        self._early = NO_ROWS
        """The last batch's parts in collectives that other members had yet to end."""
        self._slice_start = cache(self._start_of_slice)

    def opening(self) -> Iterator[str]:
        for name, pid in self._pids.items():
            yield _event(ph="M", name="process_name", pid=pid, args={"name": name})
            yield _event(ph="M", name="process_sort_index", pid=pid, args={"sort_index": pid})
        for finding in self._roster.findings():
            args = {"summary": finding.summary, "advice": finding.advice, "cleared": finding.cleared is not None}
            name, ts = f"{finding.severity}: {finding.kind}", max(finding.began - self._origin, 0)
            yield _event(ph="i", s="g", cat="finding", name=name, ts=ts, pid=0, tid=0, args=args)
        for member in self._roster.layout.workers.values():
            if member.exit:
                name, ts = wording.exit_status(member.exit.code), max(member.exit.t - self._origin, 0)
                yield _event(ph="i", s="p", cat="exit", name=name, ts=ts, pid=self._pids[member.worker], tid=0)

    def closing(self) -> Iterator[str]:
        for number, lane in enumerate(self._lanes):
            threads = np.arange(self._thread_counts[number])
            for thread, tid in enumerate(self._tids(np.array(number), threads).tolist()):
                name = f"{lane.worker} {lane.device or 'Python'}" + (f" (overlapping {thread})" if thread else "")
                pid = int(self._pid_of_lane[number])
                yield _event(ph="M", name="thread_name", pid=pid, tid=tid, args={"name": name})

    def last_flows(self) -> list[memoryview]:
        return self._flows.close()

    def _tids(self, lanes: Ints, threads: Ints) -> Ints:
        """None is also a process's id."""
        return len(self._pids) + 2 + threads * len(self._lanes) + lanes

    def _place(self, rows: Rows, begins: Ints, ends: Ints) -> tuple[Ints, Ints]:
        """Each span's process and thread."""
        found = np.searchsorted(self._tracks, rows[:, ev.TRACK])
        is_declared = np.append(self._tracks, _UNDECLARED)[found] == rows[:, ev.TRACK]
        lanes = self._lane_of_track[np.where(is_declared, found, -1)]
        threads = self._threads.place(lanes, begins, ends, may_enclose=rows[:, ev.GROUP] == 0)
        np.maximum.at(self._thread_counts, lanes, threads + 1)
        return self._pid_of_lane[lanes], self._tids(lanes, threads)

    def _start_of_slice(self, site_id: int, status: int, flags: int) -> str:
        """Its JSON, as far as the arguments that it shares with others."""
        site = self._roster.site(site_id)
        name, args = site.name or site.kind, {"where": site_place(site)}
        if site.size or site.copy:
            name, args["what"] = site.kind, described(site)
        elif site.name and site.kind == SiteKind.TRACE:
            name = f"trace {site.name}"
        elif timeline.closes_input(site):
            name = "free dataset iterator"
        if flags & ev.STEP:
            args["step"] = "inferred" if flags & ev.INFERRED else "observed"
        if flags & ev.THINNED:
            args["detail"] = "thinned"
        if status != ev.DONE:
            args["status"] = _STATUSES.get(status, "unfinished")
        return _event(ph="X", name=name, cat=site.kind, args=args).removesuffix("}}")

    def events(self, rows: Rows, in_flight: Rows) -> Iterator[memoryview]:
        if not len(rows):
            return
        now = self._recording.end
        begins = np.maximum(rows[:, ev.BEGIN] - self._origin, 0)
        ends = np.maximum(timeline.ends(rows, now) - self._origin, begins)
        pids, tids = self._place(rows, begins, ends)
        places: list[bytes | Texts] = [b',"pid":', digits(pids), b',"tid":', digits(tids)]
        places += [b',"ts":', digits(begins), b',"dur":']
        sites, site = np.unique(rows[:, ev.SITE], return_inverse=True)
        yield from self._slices(rows, site, [*places, digits(ends - begins), b"},\n"])

        members = np.flatnonzero((rows[:, ev.GROUP] != 0) & (rows[:, ev.STATUS] != ev.SKIPPED))
        ready = timeline.collectives(timeline.joined([rows, self._early, in_flight]), self._roster, now).ready
        waits = (ready[: len(members)] - self._origin).clip(begins[members], ends[members]) - begins[members]
        start = b'{"ph":"X","name":"wait","cat":"wait"'
        yield lines(start, *chosen(places, members[waits > 0]), digits(waits[waits > 0]), b"},\n")

        sizes = np.array([self._roster.site(site_id).size for site_id in sites.tolist()])[site[members]]
        keys = timeline.collective_keys(rows)
        yield from self._flows.add(keys[members], sizes, begins[members], pids[members], tids[members])
        self._early = timeline.pick(rows, self._flows.are_waiting(keys))

    def _slices(self, rows: Rows, site: Ints, rest_of_line: list[bytes | Texts]) -> Iterator[memoryview]:
        """`site` numbers the rows' sites from 0."""
        is_collective = rows[:, ev.GROUP] != 0
        flags = np.where(is_collective, 0, rows[:, ev.FLAGS] & _SHOWN_FLAGS)
        status = rows[:, ev.STATUS].clip(0, ev.OPEN)
        kinds, kind = np.unique((site * (ev.OPEN + 1) + status) * (_SHOWN_FLAGS + 1) + flags, return_inverse=True)
        examples = np.empty(len(kinds), np.int64)
        examples[kind] = np.arange(len(rows))
        traits = (column[examples].tolist() for column in (rows[:, ev.SITE], status, flags))
        starts = list(map(self._slice_start, *traits))
        # Lines that are written together are padded to one length, so only those of about one length are.
        lengths = np.array([len(start) // _MOST_PADDING for start in starts])
        for collectives, length in product((False, True), np.unique(lengths).tolist()):
            picked = np.flatnonzero((is_collective == collectives) & (lengths == length)[kind])
            if not len(picked):
                continue
            table = texts([start if its == length else "" for start, its in zip(starts, lengths.tolist())])
            line: list[bytes | Texts] = [table.take(kind[picked])]
            if collectives:
                line += [b',"instance":', digits(rows[picked, ev.INSTANCE])]
                line += [b',"repeat":', digits(rows[picked, ev.REPEAT])]
            yield lines(*line, b"}", *chosen(rest_of_line, picked))


def _event(**fields: object) -> str:
    return json.dumps(fields, separators=(",", ":"))


def _batches(recording: Recording, progress: Callable[[float], None]) -> Iterator[tuple[Rows, Rows]]:
    """Ended spans, and those in flight after them. What never ended is in the last batch."""
    stored, parts, held = recording.index[BlockKind.SPANS], [], 0
    for done, block in enumerate(stored, 1):
        rows = recording.rows(block)
        ended = (rows[:, ev.STATUS] < ev.OPEN) | (done == len(stored))
        parts.append(timeline.pick(rows, ended))
        held += len(parts[-1]) + 1
        if held >= _BATCH_ROWS or done == len(stored):
            yield timeline.joined(parts), timeline.pick(rows, ~ended)
            parts, held = [], 0
            progress(done / len(stored))


def export(recording: Recording, out: BinaryIO, progress: Callable[[float], None]) -> None:
    trace, moment = _Trace(recording), Moment(recording, recording.end)
    out.write(b'{"traceEvents":[\n')
    out.write("".join(f"{event},\n" for event in trace.opening()).encode())
    with ThreadPoolExecutor(1) as writer:  # the kernel takes a third of the time, so it works beside us
        written = writer.submit(out.flush)
        for rows, in_flight in _batches(recording, progress):
            events = list(trace.events(rows, in_flight))
            written.result()
            written = writer.submit(out.writelines, events)
        written.result()
    out.writelines(trace.last_flows())
    last = _event(ph="M", name="process_name", pid=0, args={"name": health.program(moment)})
    caveats = [caveat.sentence for caveat in health.caveats(moment) if caveat.sentence]
    about = {"began_unix_us": recording.begin, "caveats": caveats + health.timing_remarks(moment)}
    out.write(",\n".join([*trace.closing(), last]).encode())
    out.write(f'\n],"otherData":{json.dumps(about)}}}\n'.encode())
    progress(1)
