"""A real hub, with thousands of simulated collectors: while they start, while they train, and when one fails."""

import os
import resource
import secrets
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import msgspec
import psutil
import zmq

from benchmarks.running import TRACETUI, cpu_seconds, show
from benchmarks.simulated_collectors import COLLECTIVES, Collector, Job
from tracetui.diagnosis.thresholds import STALL_FLOOR
from tracetui.events import types as ev
from tracetui.job.launch import reserve_port
from tracetui.recording.reader import Recording

KEY = secrets.token_hex(32)
TICK_S = 0.1
WARM_UP_S = 15
"""Variables are read often in the first steps."""
PATIENCE_S = 120


class Cluster:
    def __init__(self, hub, address, workers):
        self.hub, self.job = hub, Job(workers)
        self.collectors = [Collector(self.job, n, address, KEY.encode()) for n in range(workers)]

    def tick(self):
        """Each collector once, spread over the tick."""
        began = time.monotonic()
        for position, collector in enumerate(self.collectors):
            if position % 64 == 0:
                time.sleep(max(began + TICK_S * position / len(self.collectors) - time.monotonic(), 0))
            collector.tick()
        time.sleep(max(began + TICK_S - time.monotonic(), 0))

    def run_until(self, condition):
        deadline = time.monotonic() + PATIENCE_S
        while not condition():
            assert time.monotonic() < deadline, "the hub does not get there"
            self.tick()

    def load(self, seconds):
        """A hub that has fallen behind has yet to do some of the work, so the lag is part of the figure."""
        began, used, lag = time.monotonic(), cpu_seconds(self.hub), 0
        while time.monotonic() - began < seconds:
            self.tick()
            lag = max(lag, *(collector.lag() for collector in self.collectors[::32]))
        share = (cpu_seconds(self.hub) - used) / (time.monotonic() - began)
        return f"{share:.0%} of a core, lag {lag / ev.SECOND:.1f} s"

    def set_up(self):
        for step in (Collector.start, Collector.form_cluster):
            for collector in self.collectors:
                step(collector)
            self.tick()
            self.run_until(lambda: all(c.reply.judging and c.reply.acknowledged for c in self.collectors))

    def standing(self):
        """The findings that a worker has been told of."""
        told = self.collectors[0].findings
        return list(filter(ev.stands, msgspec.msgpack.decode(told, type=list[ev.Finding]))) if told else []

    def time_to_name(self, culprit, kind, since):
        self.run_until(self.standing)
        took, finding = (ev.now() - since) / ev.SECOND, self.standing()[0]
        assert (finding.kind, [party.worker for party in finding.culprits]) == (kind, [culprit.task]), finding.summary
        return took


@contextmanager
def _cluster(workers, path):
    address = f"127.0.0.1:{reserve_port()}"
    command = [*TRACETUI, "hub", "--listen", address, "--record", path]
    with subprocess.Popen(command, env=os.environ | {"TRACETUI_KEY": KEY}, stderr=subprocess.DEVNULL) as hub:
        try:
            cluster = Cluster(psutil.Process(hub.pid), address, workers)
            yield cluster
        finally:
            hub.terminate()
    for collector in cluster.collectors:
        collector.endpoint.close()


def _check_recording(path, job):
    recording, steps = Recording(path), job.steps(job.halted)
    totals = recording.totals(recording.end).tracks
    counts = [(totals[track].steps, totals[track].collectives) for track in recording.roster.layout.lane_of]
    assert counts == [(steps, steps * COLLECTIVES)] * len(job.cluster), set(counts)
    told = {finding.kind: finding.summary for finding in recording.roster.finding_versions}
    assert told.keys() == {"absent-member", "worker-killed"}, told
    assert not recording.roster.limitations, recording.roster.limitations


def _measure(cluster, seconds):
    workers, job = len(cluster.collectors), cluster.job
    began = time.monotonic()
    cluster.set_up()
    took = f"{time.monotonic() - began:.0f} s, {cpu_seconds(cluster.hub):.0f} s of CPU"
    show(f"hub, {workers:,} workers: set-up", took)
    job.train(WARM_UP_S + seconds + 3 * PATIENCE_S)
    show(f"  CPU in the first {WARM_UP_S} s", cluster.load(WARM_UP_S))
    show("  CPU after that", cluster.load(seconds), "one core, lag under 2 s")
    assert not cluster.standing(), cluster.standing()[0].summary

    stuck = cluster.collectors[workers * 2 // 3]
    took = cluster.time_to_name(stuck, "absent-member", job.halt(stuck.index) + STALL_FLOOR)
    show(f"  a stuck worker is named, after the {STALL_FLOOR // ev.SECOND} s that make a stall", f"{took:.1f} s", "3 s")
    show("  CPU while it hangs", cluster.load(10))
    job.resume()
    cluster.run_until(lambda: not cluster.standing())
    cluster.load(5)

    dead = cluster.collectors[workers // 3]
    job.halt(dead.index)
    cluster.run_until(lambda: ev.now() > job.halted)
    dead.die()
    show("  a dead worker is named after", f"{cluster.time_to_name(dead, 'worker-killed', ev.now()):.1f} s", "3 s")
    cluster.load(2)
    peak = next(line for line in Path(f"/proc/{cluster.hub.pid}/status").read_text().splitlines() if "VmHWM" in line)
    show("  most memory", f"{int(peak.split()[1]) * 1024 / 1e6:.0f} MB", "1 GB")


def main(workers=4096, seconds=40):
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    zmq.Context.instance().max_sockets = 4 * workers
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "hub.ttrace"
        with _cluster(workers, path) as cluster:
            _measure(cluster, seconds)
        _check_recording(path, cluster.job)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
