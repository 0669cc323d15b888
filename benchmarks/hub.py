"""A real hub, and simulated collectors that each have a connection and speak the real protocol."""

import os
import resource
import secrets
import subprocess
import tempfile
import time
from pathlib import Path

import msgspec
import psutil
import zmq

from benchmarks.running import TRACETUI, cpu_seconds, show
from tracetui.analysis.engine import FLUSH_PERIOD
from tracetui.analysis.identity import Claim
from tracetui.events import types as ev
from tracetui.hub import protocol
from tracetui.job.launch import local_cluster
from tracetui.recording import blocks
from tracetui.recording.blocks import BlockKind
from tracetui.recording.reader import Recording

KEY = secrets.token_hex(32)
PERIOD, COLLECTIVES = ev.SECOND // 5, 4
HEALTHY_S = 40
GROUP = 1 << 32 | 1


class Collector:
    def __init__(self, index, address, cluster):
        self.endpoint = protocol.Endpoint(address, KEY.encode())
        self.index, self.steps, self.number, self.acknowledged, self.revision = index, 0, 0, 0, 0
        self.queued, self.findings, self.awaited = [], [], False
        task, now = f"worker:{index}", ev.now()
        self.claim = Claim(1, index + 1, f"node-{index}", [], "", cluster, [task], True, now, now, 0, False)
        own = {"t": ev.now(), "process": index + 1}
        self.note(
            ev.Process(**own, host=f"node-{index}", pid=100, traced=True),
            ev.Task(**own, name=task, cluster=cluster, role="member"),
            ev.Strategy(**own, name="MultiWorkerMirroredStrategy", replicas={"CPU:0": index}),
            ev.Track(**own, id=index + 1, device="CPU:0"),
            ev.Site(t=0, id=1, kind="call", devices=("CPU:0",)),
            *(ev.Site(t=0, id=2 + n, kind="all-reduce", size=len(cluster), traced=True) for n in range(COLLECTIVES)),
        )

    def _queue(self, kind, content, items):
        self.number += 1
        self.queued.append((self.number, blocks.pack(kind, self.number, content, items, ev.now(), ev.now())))

    def note(self, *events):
        self._queue(BlockKind.NOTES, msgspec.msgpack.encode(events), len(events))

    def train(self, began, steps, waits):
        rows, track = [], self.index + 1
        for step in range(self.steps, steps + waits):
            t = began + step * PERIOD
            for n in range(COLLECTIVES if step < steps else 1):
                arrival = t + 40_000 * (n + 1) + (self.index * 7919 + step) % 900
                end = (t + 40_000 * (n + 1) + 5000, ev.DONE) if step < steps else (0, ev.OPEN)
                rows.append((track, 2 + n, GROUP, step * COLLECTIVES + n, 0, arrival, arrival, *end))
            rows.append((track, 1, 0, 1, ev.STEP, t, 0, *((t + 170_000, ev.DONE) if step < steps else (0, ev.OPEN))))
        self.steps = steps
        self._queue(BlockKind.SPANS, blocks.encode_rows(blocks.to_rows(rows)), len(rows))

    def exchange(self):
        while received := self.endpoint.receive():
            reply = received[1]
            self.acknowledged, self.awaited = reply.acknowledged, self.awaited and not reply.echo
            if reply.claim_number:
                self.claim = None
            if reply.findings:
                self.revision, self.findings = reply.revision, reply.findings
        self.queued = [entry for entry in self.queued if entry[0] > self.acknowledged]
        if not self.awaited:
            data, host = b"".join(stored for _, stored in self.queued), f"node-{self.index}"
            upload = protocol.Upload(
                self.index + 1,
                host,
                ev.now(),
                0,
                500,
                self.acknowledged,
                data,
                True,
                self.claim,
                1,
                revision=self.revision,
            )
            self.awaited = self.endpoint.send(upload)


def _round(collectors, act):
    """Each collector flushes once, spread over one flush period."""
    began = time.monotonic()
    for position, collector in enumerate(collectors):
        if position % 32 == 0:
            time.sleep(max(began + FLUSH_PERIOD / 1e6 * position / len(collectors) - time.monotonic(), 0))
        act(collector)
        collector.exchange()


def _drive(hub, path, address, workers):
    cluster = {f"worker:{n}": f"node-{n}:2222" for n in range(workers)}
    collectors = [Collector(n, address, cluster) for n in range(workers)]
    while not all(collector.acknowledged for collector in collectors):
        _round(collectors, lambda collector: None)
    began, used, backlog = ev.now(), cpu_seconds(hub), 0
    while ev.now() - began < HEALTHY_S * ev.SECOND:
        _round(collectors, lambda collector: collector.train(began, (ev.now() - began) // PERIOD, waits=True))
        backlog = max(backlog, *(len(collector.queued) for collector in collectors))
    show(
        f"hub, {workers:,} workers: CPU",
        f"{(cpu_seconds(hub) - used) / (ev.now() - began) * 1e6:.0%} of a core",
        "keeps up",
    )
    show("  most flushes that one collector had queued", str(backlog))
    last, died, dead = (ev.now() - began) // PERIOD, ev.now(), collectors[workers * 2 // 3]
    dead.train(began, last, waits=False)
    dead.note(ev.Exited(t=died, process=dead.index + 1, code=-9))
    dead.exchange()
    recording = Recording(path)
    while not (standing := list(filter(ev.stands, recording.roster.findings()))):
        _round(collectors, lambda collector: collector.train(began, last, waits=collector is not dead))
        recording.refresh()
    assert [party.worker for party in standing[0].culprits] == [f"worker:{dead.index}"], standing[0].summary
    show("  from a worker's death until it is named", f"{(ev.now() - died) / 1e6:.1f} s", "3 s")
    show("  memory", f"{hub.memory_info().rss / 1e6:.0f} MB", "1 GB")
    for collector in collectors:
        collector.endpoint.close()


def main(workers=1024):
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    zmq.Context.instance().max_sockets = 4 * workers
    address = msgspec.json.decode(local_cluster(1)["worker:0"]["TF_CONFIG"])["cluster"]["worker"][0]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "hub.ttrace"
        command = [*TRACETUI, "hub", "--listen", address, "--record", path]
        with subprocess.Popen(command, env=os.environ | {"TRACETUI_KEY": KEY}, stderr=subprocess.DEVNULL) as hub:
            try:
                _drive(psutil.Process(hub.pid), path, address, workers)
            finally:
                hub.terminate()
