"""What the GPUs themselves are doing: real TensorFlow on stand-in GPUs, and the folding of the probe's lines."""

import re
from types import SimpleNamespace

import numpy as np
import pytest
from harness import lines_of, thorough, tracetui
from hypothesis import given
from hypothesis import strategies as st

from tracetui.collector.spool.device_times import DeviceTimes
from tracetui.collector.spool.site_ids import SiteIds
from tracetui.events import types as ev
from tracetui.events.kinds import FindingKind
from tracetui.model.timeline import State

TRAIN = """
    from setups import *
    import tensorflow as tf
    strategy = {strategy}
    with strategy.scope():
        weights = tf.Variable(tf.ones([8, 8]))

    def replica_step():
        return tf.distribute.get_replica_context().all_reduce("SUM", tf.square(weights))  # reduces

    step = tf.function(lambda: strategy.run(replica_step))

    def train(seconds):
        end = time.time() + seconds
        while time.time() < end:
            strategy.experimental_local_results(step())[0].numpy()

    step(), step()
"""
MIRRORED = "tf.distribute.MirroredStrategy()"
WAYS = {
    "nccl": MIRRORED,
    "ring": "tf.distribute.MultiWorkerMirroredStrategy()",
    "explicit": "tf.distribute.MirroredStrategy(cross_device_ops=tf.distribute.NcclAllReduce())",
    "copies": "tf.distribute.MirroredStrategy(cross_device_ops=tf.distribute.HierarchicalCopyAllReduce())",
}


def program(strategy, *lines):
    return TRAIN.format(strategy=strategy) + "".join(f"    {line}\n" for line in lines)


def shares(recording, t0, t1):
    spent = recording.mix(np.array([t0, t1]))[:, 0]
    return spent / spent.sum(axis=1, keepdims=True)


@pytest.mark.tensorflow
@pytest.mark.parametrize("way", ["nccl", thorough("ring"), thorough("explicit"), "copies"])
def test_a_gpu_that_is_stuck_in_earlier_work_is_named(jobs, gpus, way):
    # While GPU 0 is being captured, a query in the wrong mode of any other would end the job.
    source = program(WAYS[way], "train(1)", "gpu_fault('capture:0, kernel:2')", "train(1)")
    run = jobs.trace(source, "--stall-after", 2, env=gpus.machine(8 if way == "copies" else 4, "capture:0"))
    finding = run.verdict()
    assert (finding.kind, [party.replica for party in finding.culprits]) == (FindingKind.STUCK_GPU, [2]), run.stderr
    assert jobs.line("reduces") in lines_of(finding.culprits)
    assert "P2P" not in finding.advice
    gpus.fault("")
    assert run.finish() == 0
    assert not any(map(ev.stands, run.recording().roster.findings()))


@pytest.mark.tensorflow
def test_a_slow_gpu_computes_while_the_others_wait_and_is_a_straggler_with_its_reason(jobs, gpus):
    source = program(MIRRORED, "gpu_fault('kernel:-1:40, kernel:2:200, hot:2')", "train(12)")
    run = jobs.complete(source, env=gpus.machine(4))
    recording = run.recording()
    (note,) = [finding for finding in recording.roster.findings() if finding.kind == FindingKind.STRAGGLER]
    assert ([party.replica for party in note.culprits], "thermal" in note.advice) == ([2], True)
    last = max(track.last_step for track in recording.totals(recording.end).tracks.values())
    spent = shares(recording, last - 8 * ev.SECOND, last)
    assert spent[2, State.COMPUTE] > 0.8
    assert spent[[0, 1, 3], State.WAIT] == pytest.approx(0.8, abs=0.15)
    assert spent[:, State.TRANSFER].max() < 0.15
    assert re.search(r"GPU:2 (100|[89]\d)%", tracetui("report", run.path, env={"COLUMNS": 140}).stdout)


@pytest.mark.tensorflow
def test_waiting_for_a_gpus_result_is_not_slow_python_but_what_leaves_it_idle_is(jobs, gpus):
    run = jobs.trace(
        """
        from setups import *
        import tensorflow as tf
        strategy = tf.distribute.MirroredStrategy()
        with strategy.scope():
            weights = tf.Variable(tf.ones([8, 8]))
        step = tf.function(lambda: strategy.run(lambda: tf.square(weights)))
        step().numpy()
        gpu_fault("kernel:-1:50")
        for _ in range(80):
            step().numpy()
        open("slower", "w")
        while True:
            step().numpy()
            time.sleep(0.1)  # sleeps
        """,
        env=gpus.machine(1),
    )
    run.wait_on(lambda r: any(jobs.line("sleeps") in lines_of(finding.culprits) for finding in r.roster.findings()))
    (note,) = run.recording().roster.findings()
    slower = round((jobs.folder / "slower").stat().st_mtime * ev.SECOND)
    assert (note.kind, note.began > slower - ev.SECOND) == (FindingKind.SLOW_PYTHON, True)
    assert shares(run.recording(), slower - 2 * ev.SECOND, slower)[0, State.PYTHON] > 0.5


@pytest.mark.tensorflow
@pytest.mark.parametrize("fault", ["query", thorough("capture")])
def test_a_gpu_that_cannot_be_asked_harms_nothing_and_its_time_is_unknown(jobs, gpus, fault):
    lines = [f"gpu_fault('{fault}, kernel:2:100')", "train(5)", "open('stuck', 'w')", f"gpu_fault('{fault}, kernel:2')"]
    run = jobs.trace(program(MIRRORED, *lines, "train(1)"), "--stall-after", 2, env=gpus.machine(4, fault))
    finding = run.verdict()
    assert (finding.kind, finding.culprits) == (FindingKind.NCCL_HANG, [])
    assert "earlier work" in finding.summary
    stuck = round((jobs.folder / "stuck").stat().st_mtime * ev.SECOND)
    spent = shares(run.recording(), stuck - 2 * ev.SECOND, stuck)
    assert (spent[:, State.UNKNOWN].min() > 0.5, spent[:, [State.WAIT, State.TRANSFER]].max()) == (True, 0)
    gpus.fault(fault)
    assert run.finish() == 0


@given(st.lists(st.tuples(st.integers(1, 2 * ev.SECOND), st.sampled_from([b"0", b"1", b"?"]))), st.integers(0, 10**7))
def test_a_devices_arrival_lies_between_its_hosts_and_the_end(readings, queued_before):
    ids = SiteIds(1, lambda event: None, None)
    times, t = DeviceTimes(ids), 10**8
    times.streams["GPU:0"] = 1
    for gap, state in readings:
        t += gap
        times.read(t, state)
    queued = t - queued_before
    span = ev.Span(*times.timed((ids.track("GPU:0"), 1, 1, 1, 0, queued, queued, t + 5, ev.DONE), t + 5))
    last = readings[-1][1] if readings else b"?"
    assert queued <= span.begin <= span.end == t + 5
    assert (span.start < span.begin, span.begin == span.end) == (last != b"?", last == b"1")


@pytest.mark.tensorflow
def test_eager_work_that_keeps_one_gpu_busy_is_no_stuck_gpu(jobs, gpus):
    evaluation = [
        "end, x = time.time() + 12, tf.ones([8, 8])",
        "while time.time() < end: x = tf.square(x); time.sleep(0.02)",
    ]
    source = program(MIRRORED, "train(1)", "gpu_fault('kernel:0:30')", *evaluation, "gpu_fault('')", "train(1)")
    run = jobs.complete(source, "--stall-after", 2, env=gpus.machine(2))
    assert [finding.summary for finding in run.recording().roster.findings() if finding.severity != "note"] == []


@pytest.mark.tensorflow
def test_a_cpu_that_joins_a_collective_beside_the_gpus_is_no_replica(jobs, gpus):
    on_cpu = "with tf.device('CPU:0'): tf.raw_ops.CollectiveReduceV2(input=[1.], group_size=1, group_key=9, instance_key=9, ordering_token=[], merge_op='Add', final_op='Id')"
    run = jobs.complete(program(MIRRORED, on_cpu, "train(0.2)"), env=gpus.machine(2))
    report = tracetui("report", run.path).stdout
    assert ("· 2 replicas" in report, "all 2 replicas" in report, "CPU:0" in report) == (True, True, True), report


def test_a_pause_of_the_process_does_not_move_an_idle_gpus_arrival():
    times = DeviceTimes(SimpleNamespace(device_of={1: "GPU:0"}))
    times.streams["GPU:0"], queued = 7, 100 * ev.SECOND
    waiting = (1, 2, 3, 4, 0, queued, queued, 0, ev.OPEN)
    for now in (queued - 1, queued + 8 * ev.SECOND):
        times.read(now, b"0")
    assert times.timed(waiting, now)[ev.BEGIN] == queued
