"""Each way to NCCL, under the real TensorFlow on stand-in GPUs."""

import pytest
from harness import counts, lines_of

from tracetui.events import types as ev
from tracetui.events.kinds import FindingKind as Kind

pytestmark = pytest.mark.tensorflow

JOB = """
    import subprocess
    from setups import *
    import tensorflow as tf

    way = os.environ["WAY"]
    reducer = tf.distribute.NcclAllReduce() if way == "explicit" else None
    strategy = tf.distribute.MirroredStrategy(cross_device_ops=reducer)

    with strategy.scope():
        weights = tf.Variable(tf.ones([8, 8]))

    def replica_step():
        return tf.distribute.get_replica_context().all_reduce("SUM", weights @ weights)  # reduce

    inner = tf.function(replica_step, jit_compile=True) if way == "xla" else replica_step
    step = tf.function(lambda: strategy.run(inner))
    ctypes.CDLL(None).setlinebuf(ctypes.c_void_p.in_dll(ctypes.CDLL(None), "stdout"))
    steps = run_until("finish", lambda: step().values[0].numpy())
    child = subprocess.run("env", capture_output=True, text=True).stdout.split()
    print(steps, *sorted({name.partition("=")[0] for name in [*os.environ, *child] if name.startswith("NCCL")}))
"""


def start(jobs, gpus, way, fault="", **env):
    return jobs.trace(JOB, "--stall-after", 2, env=gpus.machine(4, fault, WAY=way, **env))


def stall(run, gpus, fault=None, condition=lambda finding: True):
    """The verdict on a fault, which then ends."""
    if fault:
        gpus.fault(fault)
    finding = run.verdict(condition)
    gpus.fault("")
    run.wait_on(lambda recording: not any(map(ev.stands, recording.roster.findings())))
    return finding


def finish(run):
    """The steps that the job counted, and the variables of NCCL's that it and its child had."""
    run.tell("finish")
    assert run.finish() == 0, run.stderr
    steps, *variables = run.stdout.splitlines()[-1].split()
    return int(steps), variables


def counted(run):
    """The one row of the table of collectives: its line, its count, and whether it is plain copies."""
    recording = run.recording()
    ((site_id, totals),) = recording.totals(recording.end).sites.items()
    site = recording.roster.site(site_id)
    return site.frames[0].line, totals.collectives, site.copy


def replicas(parties):
    return [party.replica for party in parties]


def test_an_explicit_nccl_all_reduce_is_a_collective(jobs, gpus):
    run = start(jobs, gpus, "explicit", "transfer")
    first = stall(run, gpus)
    assert (first.kind, first.culprits, replicas(first.waiting)) == (Kind.NCCL_HANG, [], [0, 1, 2, 3])
    assert jobs.line("reduce") in lines_of(first.waiting)
    assert "first use of NCCL" in first.advice
    assert "links the GPUs by peer-to-peer" in first.advice
    assert "NCCL_P2P_DISABLE=1" in first.advice
    assert "NCCL_DEBUG" not in first.advice
    assert "all-reduce first" not in first.advice
    assert replicas(stall(run, gpus, "tail:2").culprits) == [2]
    lost = stall(run, gpus, "lost:1, transfer", lambda finding: finding.kind == Kind.GPU_FAULT)  # NVML may be late
    assert replicas(lost.culprits) == [1]

    steps, variables = finish(run)
    assert counts(run.report()) == [(steps, steps)] * 4
    assert counted(run) == (jobs.line("reduce"), steps, False)
    assert (variables, run.stdout.count("\n")) == ([], 1)
    assert "NCCL INFO" not in run.stderr


def test_a_compiled_all_reduce_has_its_line_and_its_hangs_their_names(jobs, gpus):
    run = start(jobs, gpus, "xla", "init, no-peers")
    set_up = run.verdict(lambda finding: "set-up" in finding.summary)
    gpus.fault("no-peers")
    run.wait_for_steps()
    run.wait_on(lambda recording: not any(map(ev.stands, recording.roster.findings())))
    transfer = stall(run, gpus, "transfer")
    for finding in (set_up, transfer):
        assert (finding.kind, finding.culprits) == (Kind.XLA_HANG, [])
        assert f"all-reduce at train.py:{jobs.line('reduce')}" in finding.summary
    assert "shared memory, so peer-to-peer is not the cause" in transfer.advice
    assert not any(words in transfer.advice for words in ("P2P_DISABLE", "first use", "ReductionToOneDevice"))

    steps, _ = finish(run)
    assert counted(run) == (jobs.line("reduce"), steps, False)


def test_the_users_nccl_log_is_left_alone_and_a_failed_call_is_blamed(jobs, gpus):
    (jobs.folder / "nccl.conf").write_text("NCCL_P2P_DISABLE=1\n")
    run = start(jobs, gpus, "explicit", NCCL_DEBUG="INFO", NCCL_CONF_FILE=jobs.folder / "nccl.conf")
    run.wait_for_steps()
    gpus.fault("error:1")
    finding = run.verdict()
    assert (finding.kind, replicas(finding.culprits)) == (Kind.NCCL_ERROR, [1])
    assert "NCCL_DEBUG" not in finding.advice
    assert "P2P_DISABLE" not in finding.advice
    assert "NCCL INFO Channel" in run.stdout
