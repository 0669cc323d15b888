"""Prometheus metrics, scraped on loopback and read with the library's own parser."""

import os
import socket
import struct
import threading
import urllib.request
from contextlib import closing, suppress

import pytest
from harness import STAND_IN, STRONG_KEY, TRACETUI, free_ports, tracetui, wait_until
from prometheus_client.parser import text_string_to_metric_families
from simulated import T0, Simulated

from tracetui.events import types as ev
from tracetui.job.metrics_target import check_metrics
from tracetui.views.metrics import exporter, readings

WAITS = """
    import os, time, tensorflow
    while not os.path.exists("finish"):
        time.sleep(0.05)
"""


def scrape(port):
    with suppress(OSError):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        return direct.open(f"http://127.0.0.1:{port}/metrics").read().decode()
    return ""


def samples(text, name, **labels):
    found = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
    return [s for s in found if s.name == f"tracetui_{name}" and labels.items() <= s.labels.items()]


def values(text, name, **labels):
    return [sample.value for sample in samples(text, name, **labels)]


@pytest.mark.parametrize(
    "typed, meant",
    {
        ":9100": "127.0.0.1:9100",
        "9100": "127.0.0.1:9100",
        "[::1]:9100": "[::1]:9100",
        "*:9100": "0.0.0.0:9100",
        "http://localhost:9100/metrics": "localhost:9100",
        "job.prom": os.path.abspath("job.prom"),
        "~/a:1.prom": os.path.expanduser("~/a:1.prom"),
    }.items(),
)
def test_targets_are_read_as_people_type_them(typed, meant):
    assert check_metrics(typed) == meant


@pytest.mark.parametrize("typed", ["", ":0", ":99999", "localhost:", "::1:9100", "https://localhost:9100", "out/"])
def test_a_wrong_target_is_refused_before_the_job_starts(typed, tmp_path):
    done = tracetui("run", "--metrics", typed, "--", "touch", "ran", cwd=tmp_path)
    assert (done.returncode, "--metrics takes" in done.stderr, os.listdir(tmp_path)) == (2, True, [])


@pytest.mark.tensorflow
def test_a_job_is_scraped_once_its_port_is_free_and_until_it_hangs(jobs):
    source = """
        import threading, time
        from setups import *
        import tensorflow as tf
        strategy = two_replicas()
        with strategy.scope():
            weights = tf.Variable(1.0, aggregation=tf.VariableAggregation.MEAN)
        step = tf.function(lambda x: strategy.run(lambda x: weights.assign_add(tf.reduce_sum(x)), [x]))
        batches = strategy.experimental_distribute_dataset(tf.data.Dataset.from_tensor_slices(tf.ones(320)).batch(8))
        for number, batch in enumerate(batches):
            if number == 30 and strategy.cluster_resolver.task_id == 1:
                threading.Event().wait()
            step(batch)
            time.sleep(0.05)
    """
    (port,) = free_ports(1)
    with socket.create_server(("127.0.0.1", port)):
        run = jobs.trace(source, "--workers", 2, "--stall-after", 2, "--metrics", f":{port}")
        run.wait(lambda: f"no metrics at 127.0.0.1:{port}: Address already in use" in run.stderr)
    run.wait(lambda: values(scrape(port), "examples_total") == [240])
    with socket.create_connection(("127.0.0.1", port)) as impatient:
        impatient.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    run.wait(
        lambda: values(scrape(port), "findings", kind="absent-member") and any(values(scrape(port), "blocked_seconds"))
    )
    run.wait(lambda: values(scrape(port), "time_seconds_total", worker="worker:0", use="wait")[0] > 2)
    text = scrape(port)
    assert values(text, "steps_total", job_id=run.report()["job"]["id"], script="train.py") == [30, 30]
    assert values(text, "step_seconds")[0] >= 0.05 and min(values(text, "memory_bytes")) > 1e8
    assert len(values(text, "cpu_cores")) == 2 and "Traceback" not in run.stderr


def test_a_hub_keeps_its_jobs_apart_and_a_file_has_the_last_values(jobs):
    hub_port, port = free_ports(2)
    env = STAND_IN | {"TRACETUI_KEY": STRONG_KEY}
    jobs.start([*TRACETUI, "hub", "--listen", f"127.0.0.1:{hub_port}", "--metrics", port], "hub", env=env)
    runs = [
        jobs.trace(
            WAITS, "--hub", f"127.0.0.1:{hub_port}", "--workers", n, "--metrics", f"{n}.prom", name=f"run{n}", env=env
        )
        for n in (1, 2)
    ]
    wait_until(lambda: len(values(scrape(port), "memory_bytes")) == 3)
    at_hub = {sample.labels["job_id"]: sample.value for sample in samples(scrape(port), "workers")}
    runs[0].tell("finish")
    for n, run in enumerate(runs, 1):
        assert run.finish() == 0
        job, text = run.report()["job"]["id"], (jobs.folder / f"{n}.prom").read_text()
        assert (at_hub[job], values(text, "running", job_id=job), values(text, "memory_bytes")) == (n, [0], [])


@pytest.mark.parametrize("target, problem", [("train.py", "never overwritten"), ("missing/a.prom", "No such file")])
def test_a_file_that_cannot_be_written_is_said_once_and_harms_nothing(jobs, target, problem):
    run = jobs.complete("print('trained')", "--metrics", target)
    assert (run.stdout, run.stderr.count(problem), jobs.script.read_text()) == ("trained\n", 1, "print('trained')")


def test_a_hung_mount_holds_up_nothing_and_series_are_bounded(tmp_path, monkeypatch):
    job, said, mount = Simulated(tmp_path / "job.ttrace", workers=300), [], threading.Event()
    job.add(ev.Identity(t=T0, job=1, attempt=2))
    job.steps(3)
    job.flush()
    monkeypatch.setattr(exporter, "write_to_textfile", lambda *_: mount.wait())
    monkeypatch.setattr(exporter, "_CLOSING_S", 0.1)
    with closing(exporter.Exporter(str(tmp_path / "job.prom"), said.append)) as metrics:
        metrics.update([readings.job_state(job.engine, None, True)])
    mount.set()
    assert len(said) == 1 and "does not answer" in said[0]
    wait_until(lambda: any(family.samples for family in metrics.collect() if family.name == "tracetui_time_seconds"))
    workers = {sample.labels.get("worker") for family in metrics.collect() for sample in family.samples}
    assert len(workers - {None}) == readings.MOST_WORKERS
