"""A healthy job and a hang. tests/matrix.py runs these with each supported TensorFlow as JOB_PYTHON."""

import os
import sys

import pytest
from harness import HANG, counts, lines_of

pytestmark = [pytest.mark.tensorflow, pytest.mark.thorough]
PYTHON = os.environ.get("JOB_PYTHON", sys.executable)


def test_a_healthy_job(jobs):
    run = jobs.complete(
        """
        from setups import *
        import tensorflow as tf
        strategy = two_replicas()
        with strategy.scope():
            weights = tf.Variable(tf.ones(2))

        @tf.function
        def step(batch):
            return strategy.reduce("SUM", strategy.run(lambda x: weights * x, args=(batch,)), axis=None)  # reduce

        for batch in strategy.experimental_distribute_dataset(tf.data.Dataset.from_tensors(tf.ones(4)).repeat(5)):
            step(batch)
        strategy.gather(strategy.run(lambda: tf.ones(2)), axis=0)  # gather
        """,
        "--workers",
        2,
        python=PYTHON,
        env={"TZ": "Pacific/Chatham"},
    )
    facts, roster = run.report(), run.recording().roster
    assert ([steps for steps, _ in counts(facts)], facts["findings"], facts["dropped_events"]) == ([6, 6], [], 0)
    written = {(site.kind, site.frames[0].line) for site in roster.sites.values() if site.size and not site.purpose}
    assert written == {("all-reduce", jobs.line("reduce")), ("all-gather", jobs.line("gather"))}
    assert "collective_ops.cc" not in run.stderr


def test_a_hang(jobs):
    run = jobs.trace(HANG, "--workers", 2, "--kill-after", 1, python=PYTHON, env={"TF_CPP_MIN_LOG_LEVEL": 3})
    assert run.finish() == 124
    (finding,) = run.recording().roster.findings()
    assert ([party.worker for party in finding.culprits], lines_of(finding.culprits)) == (
        ["worker:1"],
        {jobs.line("stuck")},
    )
    assert lines_of(finding.waiting) == {jobs.line("waits")}
    assert counts(run.report()) == [(5, 5)] * 2
