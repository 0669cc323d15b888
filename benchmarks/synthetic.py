"""Make up a job and record it through the real engine, for sizes and faults that no small machine can run."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tracetui.analysis.engine import Engine
from tracetui.events import types as ev
from tracetui.events.types import SECOND

START = 1_800_000_000 * SECOND
FLUSH = SECOND // 10
GROUP = 7
SCRIPT = "/job/train.py"
SOURCE = """\
def batches():
    while True:
        yield ready.get()

@tf.function
def train_step(batch):
    gradients = strategy.run(replica_step, (batch,))
    return strategy.reduce("SUM", gradients, axis=None)

for batch in dataset:
    loss = train_step(batch)
""".splitlines()
CALL, INPUT, IMPORT, FIRST_COLLECTIVE = 1, 2, 3, 10


def frame(line: int, function: str) -> ev.Frame:
    return ev.Frame(SCRIPT, line, function, SOURCE[line - 1].strip())


def library_frame(file: str, function: str) -> ev.Frame:
    return ev.Frame(f"/usr/lib/python3/site-packages/{file}", 100, function, user=False)


class SyntheticJob:
    """Each worker has one replica. A step reads input, computes, and runs its collectives one after another."""

    def __init__(
        self,
        path: Path,
        workers: int = 3,
        *,
        period: int = SECOND // 5,
        collectives: int = 2,
        device: str = "CPU:0",
        task: str = "worker",
        start: int = START,
        size_limit: int = 1 << 40,
        flush_period: int = FLUSH,
    ) -> None:
        path.touch()
        self.path = path
        self.engine = Engine(path, size_limit, 0, print)
        self.workers, self.period, self.collectives = workers, period, collectives
        self.names = [f"{task}:{index}" for index in range(workers)]
        self.now = self.flushed_at = start
        self._flush_period = flush_period
        self.steps = self.rows = 0
        self._random = np.random.default_rng(0)
        self._unflushed: list[ev.Row] = []
        self._queued_early = 10 if device.startswith("GPU") else 0  # marks an arrival as the device's own
        self._introduce(device)

    def _introduce(self, device: str) -> None:
        t, loop = self.now, frame(11, "<module>")
        self.engine.add(
            ev.Job(t=t, command=["python", "train.py"], host="node-0", version="0"),
            ev.Source(t=t, file=SCRIPT, lines=dict(enumerate(SOURCE, 1))),
            ev.Site(t=t, id=CALL, kind="call", name="train_step", frames=(loop,), devices=(device,)),
            ev.Site(t=t, id=INPUT, kind="input", frames=(frame(10, "<module>"),)),
            ev.Site(t=t, id=IMPORT, kind="import"),
        )
        for number in range(self.collectives):
            self.engine.add(
                ev.Site(
                    t=t,
                    id=FIRST_COLLECTIVE + number,
                    kind="all-reduce",
                    op="SUM",
                    dtype="float32",
                    shapes=((1024 >> number, 512),),
                    frames=(frame(8, "train_step"), loop),
                    inner=1,
                    size=self.workers,
                    traced=True,
                )
            )
        cluster = {name: f"node-{index}:2222" for index, name in enumerate(self.names)}
        for index, name in enumerate(self.names):
            process = self.process(index)
            self.engine.add(
                ev.Process(t=t, process=process, host=f"node-{index}", pid=4000 + index, task=name, traced=True),
                ev.Milestone(t=t, process=process, name="imported", detail="2.22.1"),
                ev.Task(t=t, process=process, name=name, cluster=cluster, role="member"),
                ev.Strategy(t=t, process=process, name="MultiWorkerMirroredStrategy", replicas={device: index}),
                ev.Track(t=t, process=process, id=self.host_track(index)),
                ev.Track(t=t, process=process, id=self.track(index), device=device),
            )
        self.now += SECOND
        self._unflushed += [(self.host_track(w), IMPORT, 0, 1, 0, t, 0, self.now, ev.DONE) for w in range(self.workers)]
        self.flush()

    def process(self, worker: int) -> int:
        return 1_000_000 + worker

    def track(self, worker: int) -> int:
        return 2_000_000 + worker

    def host_track(self, worker: int) -> int:
        return 3_000_000 + worker

    def _step(self, slow: int | None) -> Iterator[ev.Row]:
        workers, began = range(self.workers), self.now
        fed = began + self.period // 20
        ready = np.full(self.workers, fed)
        for number in range(self.collectives):
            work = self._random.uniform(0.40, 0.45, self.workers)
            if slow is not None:
                work[slow] = 0.75
            arrivals = (ready + work * self.period / self.collectives).astype(np.int64).tolist()
            done = max(arrivals) + self.period // 8 // self.collectives
            ready = done + self._random.integers(0, 50, self.workers)
            for w, arrived, end in zip(workers, arrivals, ready.tolist()):
                site = FIRST_COLLECTIVE + number
                yield (
                    self.track(w),
                    site,
                    GROUP,
                    100 + number,
                    self.steps,
                    arrived,
                    arrived - self._queued_early,
                    end,
                    ev.DONE,
                )
        for w, end in zip(workers, ready.tolist()):
            yield self.host_track(w), INPUT, 0, 1, 0, began, 0, fed, ev.DONE
            yield self.track(w), CALL, 0, 1, ev.STEP, fed, 0, end + 20, ev.DONE
        self.now = int(ready.max()) + self.period // 50 + 20
        self.steps += 1

    def train(self, steps: int, slow: int | None = None) -> None:
        for _ in range(steps):
            self._unflushed += self._step(slow)
            while self.now - self.flushed_at >= self._flush_period:
                self._flush_at(self.flushed_at + self._flush_period)

    def _flush_at(self, t: int) -> None:
        rows, self.flushed_at = self._unflushed, t
        ended = [row for row in rows if row[ev.END] <= t]
        self._unflushed = [row for row in rows if row[ev.END] > t]
        self.rows += len(ended)
        self.engine.add_spans(ended)
        self.engine.model.set_open(0, [(*row[:7], 0, ev.OPEN) for row in self._unflushed if row[ev.BEGIN] <= t])
        self.engine.flush(t)

    def flush(self) -> None:
        self._flush_at(self.now)

    def hang(self, culprit: int, seconds: int, recover: bool = False) -> None:
        """One worker's input dries up, and the others wait in their first collective."""
        began, arrived = self.now, self.now + self.period // 4
        others = [w for w in range(self.workers) if w != culprit]
        never = began + 10**6 * SECOND
        self._unflushed.append((self.host_track(culprit), INPUT, 0, 1, 0, began, 0, never, ev.DONE))
        for w in others:
            self._unflushed += [
                (self.track(w), CALL, 0, 1, ev.STEP, began, 0, never, ev.DONE),
                (self.track(w), FIRST_COLLECTIVE, GROUP, 100, self.steps, arrived + w, arrived + w, never, ev.DONE),
            ]
        self.wait(seconds, culprit)
        if recover:
            t = self.now
            self._unflushed = [(*row[:7], t + 100 * (row[ev.SITE] != INPUT), ev.DONE) for row in self._unflushed]
            self._unflushed += [
                (self.track(culprit), CALL, 0, 1, ev.STEP, t, 0, t + 100, ev.DONE),
                (self.track(culprit), FIRST_COLLECTIVE, GROUP, 100, self.steps, t + 50, t + 50, t + 100, ev.DONE),
            ]
            self.steps += 1
            self.now += 200
            self.flush()
            self.engine.review(self.now)

    def wait(self, seconds: int, culprit: int | None = None) -> None:
        for _ in range(seconds):
            self.now += SECOND
            self.flush()
            if self.engine.tick(self.now).wants_stacks:
                self.take_stacks(culprit)
                self.engine.review(self.now)
            self.engine.flush(self.now, SECOND)

    def take_stacks(self, culprit: int | None = None) -> None:
        execute = [library_frame("tensorflow/python/eager/execute.py", name) for name in ("quick_execute", "call")]
        waiting = (*execute, frame(11, "<module>"))
        starved = (library_frame("queue.py", "get"), frame(3, "batches"), *execute, frame(10, "<module>"))
        for w in range(self.workers):
            thread = ev.Thread(1, "MainThread", starved if w == culprit else waiting)
            self.engine.add(ev.Stacks(t=self.now, process=self.process(w), threads=[thread], method="py-spy"))

    def say(self, worker: int, *lines: str) -> None:
        self.engine.add(ev.Output(t=self.now, worker=self.names[worker], lines=list(lines)))

    def finish(self, code: int = 0) -> None:
        self.now += FLUSH
        if code:
            self.engine.add(ev.Ending(t=self.now - FLUSH // 2, reason="the user stopped it"))
        self._unflushed = [(*r[:7], self.now, ev.CUT) if r[ev.END] > self.now else r for r in self._unflushed]
        self.flush()
        self.engine.add(*(ev.Exited(t=self.now, process=self.process(w), code=code) for w in range(self.workers)))
        self.engine.add(ev.Finished(t=self.now, code=code))
        self.engine.flush(self.now, last=True)
        self.close()

    def close(self) -> None:
        self.engine.close()
