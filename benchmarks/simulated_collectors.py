"""Collectors with no job behind them. Each has its own connection, and sends a hub what a real one would."""

import random
from bisect import bisect_right
from collections import defaultdict
from functools import cache, lru_cache
from itertools import count

import msgspec
import numpy as np

from tracetui.analysis import clusters
from tracetui.analysis.engine import FLUSH_PERIOD
from tracetui.analysis.identity import Claim
from tracetui.collector.processes.ports import MOST_TASKS
from tracetui.events import types as ev
from tracetui.hub import protocol
from tracetui.hub.endpoint import Endpoint
from tracetui.recording import blocks
from tracetui.recording.blocks import BlockKind
from tracetui.recording.writer import is_urgent

STEP, COLLECTIVES = ev.SECOND // 5, 4
_GROUP = 1 << 32 | 1
_CALL, _TRAINED, _FIRST_COLLECTIVE = 1, 2, 3
_USAGE_PERIOD, _RETRY = 2 * ev.SECOND, 2 * ev.SECOND
_VARIABLES = 24
_KINDS_OF_WORKER = 8
"""Each has its own small delays."""
_FRAMES = tuple(ev.Frame("/job/train.py", 10 * n, f"level_{n}", f"result = level_{n + 1}(batch)") for n in range(1, 5))
_LIBRARY = tuple(ev.Frame(f"/site-packages/tensorflow/python/part_{n}.py", n, "call", user=False) for n in range(12))
_THREADS = [ev.Thread(1, "MainThread", _LIBRARY + _FRAMES), *(ev.Thread(n, "helper", _LIBRARY[:4]) for n in (2, 3))]


def _one_step():
    """For track 1, step 0 and time 0. Track 0 is the process's own."""
    rows = [
        (1, _FIRST_COLLECTIVE + n, _GROUP, n, 0, arrival, arrival, arrival + 5000, ev.DONE)
        for n, arrival in enumerate(range(48_000, STEP, 48_000))
    ]
    rows.append((1, _CALL, 0, 1, ev.STEP, 1, 0, STEP - 1000, ev.DONE))
    rows.append((0, _TRAINED, 0, 0, ev.TIMING | ev.TRAINED, STEP - 1000, 0, STEP - 1000, ev.DONE))
    return np.array(rows)


_ONE_STEP = _one_step()
_ROWS = len(_ONE_STEP)


def _reading_steps():
    """As docs/silent-faults.md has them, for a run of a few minutes."""
    yield from (0, 1, 2, 3)
    for power in range(2, 7):
        yield from (2**power, 3 * 2 ** (power - 1))
    yield from count(128, 64)


class Job:
    """What all collectors share: the cluster, and the steps that its workers take together."""

    def __init__(self, workers):
        self.cluster = {f"worker:{n}": f"node-{n}:2222" for n in range(workers)}
        self.encoded_cluster = msgspec.Raw(msgspec.msgpack.encode(self.cluster))
        self.spec = clusters.pack_spec(self.cluster)
        self.began = self.halted = self.absent = None

    def train(self, seconds):
        steps = np.arange(seconds * ev.SECOND // STEP).repeat(_ROWS)
        self.began, self._rows = ev.now(), np.tile(_ONE_STEP, (len(steps) // _ROWS, 1))
        self._rows[:, ev.INSTANCE] += COLLECTIVES * steps * (self._rows[:, ev.GROUP] != 0)
        times = self._rows[:, ev.BEGIN : ev.END + 1]
        times += (times != 0) * (self.began + steps * STEP)[:, None]
        self._index()

    def _index(self):
        self._begins, self._ends = self._rows[:, ev.BEGIN].tolist(), self._rows[:, ev.END].tolist()
        self._encoded = lru_cache(4096)(self._encode)

    def halt(self, absent):
        """That worker does not come to the next step's first collective. Returns when the others do."""
        self.absent, self.halted = absent, self.began + (self.steps(ev.now()) + 1) * STEP + 49_000
        return self.halted

    def resume(self):
        """The absent worker comes after all, and everything later is put off by as long as it took."""
        pause, times = ev.now() - self.halted, self._rows[:, ev.BEGIN : ev.END + 1]
        times += (times > self.halted) * pause
        self._index()
        self.began, self.halted, self.absent = self.began + pause, None, None

    def steps(self, t):
        return (min(t, self.halted or t) - self.began) // STEP

    def spans(self, worker, since, until):
        """Encoded, and counted: those of this worker that ended in that time, and those in flight after it."""
        until = min(until, self.halted or until)
        first, ended = bisect_right(self._ends, min(since, until)), bisect_right(self._ends, until)
        is_absent = worker == self.absent and until == self.halted
        in_flight = () if is_absent else tuple(n for n in range(ended, ended + _ROWS) if self._begins[n] <= until)
        content, own, size = self._encoded(first, ended, in_flight, worker % _KINDS_OF_WORKER)
        return _track_column(worker, own, size) + content[len(content) // 9 :], size

    def _encode(self, first, ended, in_flight, kind):
        """For all workers of one kind but for the first column, since thousands must share a core."""
        rows = self._rows[[*range(first, ended), *in_flight]]
        delays = np.random.default_rng([first, kind]).integers(900, size=len(rows)) * (rows[:, ev.GROUP] != 0)
        rows[:, ev.BEGIN : ev.START + 1] += delays[:, None]
        rows[ended - first :, ev.END :] = 0, ev.OPEN
        return blocks.encode_rows(rows), int((rows[:, ev.TRACK] == 0).sum()), len(rows)


@cache
def _track_column(worker, own, size):
    """Encoded, for this many rows, some of which are the process's own."""
    rows = np.zeros((size, 9), np.int64)
    rows[:, ev.TRACK] = 2 * worker + 1 + (np.arange(size) >= own)
    content = blocks.encode_rows(rows)
    return content[: len(content) // 9]


class Collector:
    """As `HubClient` and the main loop do, it writes at the hub's pace, and at once for what is urgent."""

    def __init__(self, job, index, address, key):
        self.index, self.process, self.host, self.task = index, index + 1, f"node-{index}", f"worker:{index}"
        self.endpoint = Endpoint(address, key)
        self.reply, self.findings, self.is_alive = protocol.Reply(0), b"", True
        self.unacknowledged = []
        self._job, self._events, self._number = job, defaultdict(list), 0
        self._flushed = self._used = self._sent = self._offered = self._dumped = self._revision = self._written = 0
        self._awaited, self._in_flight, self._is_urgent = 0, None, False
        self._readings, self._next_reading = _reading_steps(), -1

    def note(self, *events):
        for event in events:
            self._events[blocks.kind_of(event)].append(event)
            self._is_urgent |= is_urgent(event)

    def start(self):
        own, cluster = {"t": ev.now(), "process": self.process}, self._job.encoded_cluster
        self._claim = Claim(1, self.process, self.host, [], "", {}, [self.task], True, ev.now(), 0, 0, False)
        self._claim_number = 1
        self.note(
            ev.Job(t=ev.now(), command=["python", "train.py"], host=self.host, version="", cluster=cluster),
            ev.Process(**own, host=self.host, pid=100, task=self.task, traced=True),
            ev.Track(**own, id=2 * self.index + 1),
            ev.Task(**own, name=self.task, cluster=cluster, role="member", frames=_FRAMES),
            ev.Ports(t=ev.now(), tasks={f"worker:{n}": "remote" for n in range(MOST_TASKS)}),
        )

    def form_cluster(self):
        t, size = ev.now(), len(self._job.cluster)
        own = {"t": t, "process": self.process}
        self._claim, self._claim_number = msgspec.structs.replace(self._claim, formed=t), 2
        self._used = t + random.randrange(_USAGE_PERIOD)
        self.note(
            ev.Strategy(**own, name="MultiWorkerMirroredStrategy", replicas={"CPU:0": self.index}, frames=_FRAMES),
            ev.Track(**own, id=2 * self.index + 2, device="CPU:0"),
            ev.Site(t=t, id=_CALL, kind="call", devices=("CPU:0",), frames=_FRAMES),
            ev.Site(t=t, id=_TRAINED, kind="training-step", frames=_FRAMES),
            *(
                ev.Site(t=t, id=_FIRST_COLLECTIVE + n, kind="all-reduce", size=size, traced=True, frames=_FRAMES)
                for n in range(COLLECTIVES)
            ),
            *(ev.Variable(**own, number=n, name=f"dense_{n}/kernel", frames=_FRAMES) for n in range(_VARIABLES)),
        )

    def die(self):
        self.note(ev.Exited(t=ev.now(), process=self.process, code=-9))
        self.is_alive = False

    def lag(self):
        """For how long its oldest block has been waiting for the hub's answer."""
        return ev.now() - self.unacknowledged[0][1] if self.unacknowledged else 0

    def tick(self):
        now = ev.now()
        if self._awaited or self._job.halted:  # a healthy job's hub says nothing unasked, and looking takes time
            self._listen()
        if self._job.began and self.is_alive:
            self._observe(now)
        is_due = now - self._flushed >= max(self.reply.flush_period, FLUSH_PERIOD)
        if is_due or self._is_urgent:
            self._flush(now)
        if self._awaited and now - self._sent < _RETRY:
            return
        has_news = self.reply.attempt and self._number > self._offered
        is_waiting = self.unacknowledged or not self.reply.attempt
        if has_news or now - self._sent >= (ev.SECOND // 4 if is_waiting else ev.SECOND):
            self._upload()

    def _observe(self, now):
        own = {"t": now, "process": self.process}
        if now - self._used >= _USAGE_PERIOD:
            self._used, memory = now, (4 << 30) + random.randrange(64 << 20)
            self.note(ev.Usage(**own, cpu=380, memory=memory, memory_left=60 << 30, anonymous=memory - (1 << 30)))
        while self._job.steps(now) >= self._next_reading:
            if (step := self._next_reading) >= 0:
                batch = ev.BatchDigest(random.getrandbits(60), random.getrandbits(60), _FRAMES[:2])
                fields = {"cluster": 1, "secret": 1, "digests": _digests(step), "batch": batch, "frames": _FRAMES}
                self.note(ev.Reading(**own, moment=(step, step * COLLECTIVES), step=step, **fields))
            self._next_reading = next(self._readings)

    def _flush(self, now):
        content, size = self._job.spans(self.index, self._flushed, now) if self._job.began else (b"", 0)
        self._flushed = now
        if not self._events and content == self._in_flight and now - self._written < ev.SECOND:
            return
        for kind, events in sorted(self._events.items()):
            self._write(kind, msgspec.msgpack.encode(events), len(events), now)
        self._events.clear()
        self._is_urgent = False
        self._write(BlockKind.SPANS, content, size, now)
        self._in_flight, self._written = content, now

    def _write(self, kind, content, items, now):
        self._number += 1
        self.unacknowledged.append((self._number, now, blocks.pack(kind, self._number, content, items, now, now)))

    def _listen(self):
        while received := self.endpoint.receive():
            reply = self.reply = received[1]
            if reply.echo >= self._awaited:
                self._awaited = 0
            self.unacknowledged = [block for block in self.unacknowledged if block[0] > reply.acknowledged]
            if reply.findings:
                self._revision, self.findings = reply.revision, reply.findings
            if reply.dump != self._dumped and self.is_alive:
                self._dumped = reply.dump
                self.note(ev.Stacks(t=ev.now(), process=self.process, threads=_THREADS, method="probe"))

    def _upload(self):
        reply, has_claim = self.reply, self.reply.claim_number != self._claim_number
        may_send = bool(reply.attempt) and not self._awaited
        self._sent, self._offered = ev.now(), self._number if may_send else 0
        upload = protocol.Upload(
            collector=self.process,
            host=self.host,
            sent=self._sent,
            uncertainty=500,
            after=reply.acknowledged,
            blocks=b"".join(stored for _, _, stored in self.unacknowledged) if may_send else b"",
            caught_up=may_send or bool(reply.attempt and not self.unacknowledged),
            claim=self._claim if has_claim else None,
            spec=self._job.spec if has_claim else b"",
            claim_number=self._claim_number,
            job=reply.job,
            attempt=reply.attempt,
            revision=self._revision,
        )
        self._awaited = (self._awaited or self._sent) if self.endpoint.send(upload) else 0


@cache
def _digests(step):
    """Every worker's copies agree."""
    bits = random.Random(step).getrandbits
    return [ev.Digest(n, bits(60), bits(60), weight=True, reduced=True) for n in range(_VARIABLES)]
