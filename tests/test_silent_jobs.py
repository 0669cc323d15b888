"""Real jobs whose numbers go wrong with no error, and the same jobs with the advice applied."""

import os
import sys

import pytest
from harness import ROOT, lines_of, thorough

from tracetui.events import types as ev
from tracetui.events.kinds import ActionKind, FindingKind, SiteKind

pytestmark = pytest.mark.tensorflow
PYTHON = os.environ.get("JOB_PYTHON", sys.executable)
FORMS = (ROOT / "tests/jobs/silent_forms.py").read_text()
SILENT = (FindingKind.SAME_BATCHES, FindingKind.TRAINING_ALONE, FindingKind.NOT_TRACED)


def findings_of(jobs, forms, workers=2, **env):
    """All that were ever raised, but for notes about speed, and the roster."""
    flags = ["--workers", workers] * (workers > 1)
    roster = jobs.complete(FORMS, *flags, python=PYTHON, env={"FORMS": forms, **env}).recording().roster
    return [found for found in roster.findings() if found.severity != "note" or found.kind in SILENT], roster


def cites(jobs, finding, *marks):
    return set(map(jobs.line, marks)) <= lines_of(finding.culprits + finding.waiting)


def test_a_restore_on_the_chief_before_tf_keras_fits_several_steps_in_a_call(jobs):
    (finding,), _ = findings_of(jobs, "chief_restores", TF_USE_LEGACY_KERAS=1)
    assert finding.kind == FindingKind.VARIABLES_DIFFER and ev.stands(finding) and cites(jobs, finding, "restores")
    assert "before the first step: 'hidden/kernel' differs" in finding.summary
    assert "Restore the same checkpoint on every worker" in finding.advice


def test_a_learning_rate_from_each_workers_own_loss_in_an_eager_loop(jobs):
    (finding,), roster = findings_of(jobs, "rate_follows_own_loss")
    assert "at step 6: 'kernel' differs" in finding.summary and "'rate'" in finding.summary
    assert cites(jobs, finding, "assigns") and "all-reduce whatever decides it" in finding.advice
    ((assignment,),) = roster.layout.workers["worker:1"].actions.values()
    assert (assignment.kind, assignment.subject, assignment.step) == (ActionKind.ASSIGNED, "rate", 5)


def test_unsharded_input_and_nan_from_an_empty_batch(jobs):
    (nan, same), _ = findings_of(jobs, "unsharded empty_batch")
    assert (nan.kind, same.kind) == (FindingKind.NOT_FINITE, FindingKind.SAME_BATCHES)
    assert "worker:1 had an empty batch in step 18" in nan.summary and "drop_remainder" in nan.advice
    assert cites(jobs, nan, "steps on the empty batch") and cites(jobs, same, "distributes", "fetches")
    assert "dataset.shard(" in same.advice


@pytest.mark.parametrize("remedy", [{}, thorough({"REMEDY": 1})], ids=["unsharded", "sharded"])
def test_the_same_batches_under_fit(jobs, remedy):
    notes, _ = findings_of(jobs, "fit_unsharded", TF_USE_LEGACY_KERAS=1, **remedy)
    seen = [(note.kind, cites(jobs, note, "fits unsharded")) for note in notes]
    assert seen == ([] if remedy else [(FindingKind.SAME_BATCHES, True)])


def test_clipped_gradients_in_another_order_and_an_eager_all_reduce_of_slices(jobs):
    (finding,), roster = findings_of(jobs, "eager_slices unordered", TF_USE_LEGACY_KERAS=1)
    assert finding.kind == FindingKind.MIXED_GRADIENTS and cites(jobs, finding, "applies")
    assert "worker:0 has that of 'encoder', worker:1 has that of 'decoder'" in finding.summary
    parts = {(site.kind, site.op, site.frames[0].line) for site in roster.sites.values() if site.part}
    assert parts == {(SiteKind.ALL_REDUCE, "SUM", jobs.line("reduces slices"))}


def test_gradients_that_replicas_of_one_process_never_share(jobs):
    (finding,), _ = findings_of(jobs, "never_reduced", workers=1)
    assert "at step 1: 'kernel' differs between replica 0" in finding.summary and cites(jobs, finding, "steps alone")
    assert "All-reduce the gradients" in finding.advice


def test_a_model_that_is_built_outside_the_scope(jobs):
    (note,), _ = findings_of(jobs, "outside_the_scope")
    assert note.kind == FindingKind.TRAINING_ALONE and cites(jobs, note, "fits alone") and "scope()" in note.advice


def test_the_advice_works_and_state_that_is_meant_to_differ_is_no_fault(jobs):
    forms = "unsharded local_sgd chief_restores rate_follows_own_loss empty_batch unordered never_reduced own_state"
    findings, _ = findings_of(jobs, forms, TF_USE_LEGACY_KERAS=1, REMEDY=1)
    assert [finding.summary for finding in findings] == []


def test_one_gpus_copy_under_keras_3(jobs, gpus):
    source = """
        import numpy as np, tensorflow as tf
        strategy = tf.distribute.MirroredStrategy()
        with strategy.scope():
            model = tf.keras.Sequential([tf.keras.Input([8]), tf.keras.layers.Dense(16, name="hidden")])
            model.compile("sgd", "mse")
        model.set_weights([np.ones((8, 16)), np.ones(16)])
        data = tf.data.Dataset.from_tensors((tf.ones([6, 8]), tf.ones([6, 16]))).repeat()
        model.fit(data, steps_per_epoch=4, verbose=0)
        strategy.experimental_local_results(model.weights[0].value)[1].assign(np.zeros((8, 16), "float32"))  # assigns
        model.fit(data, steps_per_epoch=12, verbose=0)
    """
    (finding,) = filter(ev.stands, jobs.complete(source, env=gpus.machine(3)).recording().roster.findings())
    assert finding.kind == FindingKind.VARIABLES_DIFFER and cites(jobs, finding, "assigns")
    assert [party.device for party in finding.culprits] == ["GPU:1"]


def test_readings_wait_for_no_gpu_and_are_seen_by_no_tape_callback_or_counter(jobs, gpus):
    source = """
        import tensorflow as tf
        from setups import gpu_fault
        from tensorflow.python.framework import op_callbacks, ops
        from tracetui_probes.silent import batches, readings, variables
        with tf.distribute.MirroredStrategy().scope():
            weights = tf.Variable([1.0, 2.0])
            too_large = tf.Variable([1.0] * (16 * 1024 + 1))
        assert len(variables.chosen()) == 1
        assert [batches._is_readable(tf.identity(tf.constant([1.0] * (64 * 1024 + n)))) for n in (0, 1)] == [True, False]
        with tf.device("GPU:1"):
            tf.square(weights.values[1])
            gpu_fault("kernel:1")
            tf.square(weights.values[1])
        op_callbacks.add_op_callback(lambda *arguments, **options: print("an op"))
        with tf.GradientTape() as tape:
            before = ops.uid()
            for count in range(9):
                readings.take(variables.chosen(), None, count=count, key=0)
            print(ops.uid() - before, tape.watched_variables(), len(readings._gpu_reader.pending))
        gpu_fault("")
    """
    assert jobs.complete(source, env=gpus.machine(2)).stdout == "1 () 4\n"
