"""How many log lines a second the collector parses, folds and records on one core."""

import json
import tempfile
import time
from pathlib import Path

from benchmarks.running import show
from tracetui.analysis.engine import Engine
from tracetui.collector.source_code import Sources
from tracetui.collector.spool.parser import SpoolParser
from tracetui.collector.spool.site_ids import SiteIds
from tracetui.events import types as ev
from tracetui.job.paths import create_private


def _step(t, first_key, replicas, collectives):
    ops = [(f"CPU:{replica}", first_key + n, n) for n in range(collectives) for replica in range(replicas)]
    prefix = f"I0000 00:00:{t // 10**6}.{t % 10**6:06}    4028 collective_ops.cc:831] Collective"
    yield f"\x1eE {t} 1 1 {' '.join(f'{device} 1 {key} 2' for device, key, _ in ops)}"
    for stage in ("CompleteParams", "ExecuteAsync start", "ExecuteAsync done"):
        for device, key, n in ops:
            where = f"device /job:localhost/replica:0/task:0/device:{device}"
            if stage == "CompleteParams":
                yield (
                    f"{prefix}ReduceV2 group_size {replicas} group_key 1 instance_key {key} step id 0 shape [4] {where}"
                )
            status = " status OK" * stage.endswith("done")
            yield f"{prefix} {stage} for Reduce_{n}: ReduceV2(Add,Id) {where} group 1 instance {key}{status}"
    yield f"\x1eL {t + 500} 1 0"


def _rate(folder, replicas, collectives):
    t, steps = ev.now(), 1_000_000 // (4 * replicas * collectives + 2)
    engine = Engine(create_private(Path(folder) / f"{replicas}-{collectives}"), 2**40, 0, print)
    engine.add(ev.Process(t=t, process=1, host="", pid=1, traced=True))
    parser = SpoolParser(SiteIds(1, engine.add, Sources(engine.add, "/")))
    sites = [
        {"kind": "call", "devices": [f"CPU:{n}" for n in range(replicas)]},
        {"kind": "all-reduce", "size": replicas},
    ]
    lines = [
        f"\x1eJ{json.dumps({'type': 'Site', 't': t, 'id': n, 'frames': [], **site})}" for n, site in enumerate(sites, 1)
    ]
    for step in range(steps):
        lines += _step(t + step * 1000, step * collectives, replicas, collectives)
    chunks = ["\n".join([*lines[n : n + 5000], ""]).encode() for n in range(0, len(lines), 5000)]
    began = time.process_time()
    for number, chunk in enumerate(chunks, 1):
        parser.feed(chunk, t)
        engine.add_spans(parser.spans.rows)
        parser.spans.rows = []
        if number % 10 == 0:
            engine.review(now := t + 1000 * steps * number // len(chunks))
            engine.flush(now)
    assert sum(history.collectives for history in engine.model.histories.values()) == steps * replicas * collectives
    return len(lines) / (time.process_time() - began)


def main():
    with tempfile.TemporaryDirectory() as folder:
        for replicas, collectives in ((2, 1), (8, 300)):
            what = f"collector, {replicas} replicas, {collectives} collectives a step"
            show(what, f"{_rate(folder, replicas, collectives):,.0f} lines a second", "200,000")
