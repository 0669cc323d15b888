"""Steps as the user's own log counts them, and shares of time against planted delays, on real jobs."""

import json
import statistics
import sys
from itertools import pairwise

import pytest
from harness import ROOT, Jobs

from tracetui.analysis.timing import Use, timing
from tracetui.events.types import SECOND
from tracetui.recording.steps import each_step

pytestmark = pytest.mark.tensorflow
SLOW = ["slow_custom_loop", "slow_keras_3", "slow_tf_keras", "slow_graph_loop"]
WITH_VALIDATION = ["keras_3", "tf_keras_in_fours", "validation_and_checkpoints"]
FORMS = [
    *WITH_VALIDATION,
    "loop_without_collectives",
    "loop_without_input",
    "loop_over_dataset",
    "unrolled_pairs",
    "eager_with_validation",
    "compiled_inside_run",
    "background_input",
    *SLOW,
]


class Forms:
    def __init__(self, run):
        self.run, self.recording = run, run.recording()
        self.told = {form["name"]: form for form in map(json.loads, run.stdout.splitlines())}

    def between(self, began, ended):
        return timing(self.recording, round(began * SECOND), round(ended * SECOND))

    def timing(self, name):
        return self.between(self.told[name]["began"], self.told[name]["ended"])


@pytest.fixture(scope="module")
def forms(tmp_path_factory):
    with Jobs(tmp_path_factory.mktemp("forms")) as jobs:
        run = jobs.run([sys.executable, ROOT / "tests/jobs/training_forms.py", *FORMS])
        for name in FORMS:
            run.wait(lambda name=name: f'"{name}"' in run.stdout or run.process.poll() is not None)
        assert run.finish() == 0, run.stderr
        yield Forms(run)


@pytest.mark.parametrize("name", FORMS)
def test_steps_are_those_that_the_script_counts(forms, name):
    assert forms.timing(name).steps == forms.told[name]["steps"]


@pytest.mark.parametrize("name", SLOW)
def test_shares_are_within_five_points_of_the_planted_delays(forms, name):
    pauses = forms.told[name]["pauses"][-7:]
    errors = []
    for (_, began), (paused_at, ended) in pairwise(pauses):
        paused, shares = (ended - paused_at) / (ended - began), forms.between(began, ended).shares
        errors.append(max(abs(shares[Use.PYTHON] - paused), abs(shares[Use.INPUT] - (1 - paused))))
    assert statistics.median(errors) < 0.05  # a crowded host adds delays of its own to some steps


@pytest.mark.parametrize("name", WITH_VALIDATION)
def test_evaluating_and_saving_are_states_of_their_own(forms, name):
    spent = forms.timing(name).mean_spent
    assert spent[Use.EVALUATING] > 0
    assert spent[Use.SAVING] > 0


def test_all_of_a_planted_validation_is_evaluating(forms):
    assert forms.timing("validation_and_checkpoints").mean_spent[Use.EVALUATING] >= 4 * 0.05 * SECOND


def test_input_that_no_step_waits_for_is_not_counted(forms):
    assert forms.timing("background_input").mean_spent[Use.INPUT] == 0


@pytest.mark.parametrize("name", ["keras_3", "tf_keras_in_fours", "loop_without_collectives", *SLOW])
def test_examples_are_counted_over_all_replicas(forms, name):
    figures = forms.timing(name)
    assert figures.examples_per_second * figures.step_mean / SECOND == pytest.approx(8)


def test_examples_are_unknown_where_there_is_no_batch(forms):
    assert forms.timing("loop_without_input").examples_per_second is None


def test_the_report_adds_up(forms):
    facts = forms.run.report()
    steps = sum(form["steps"] for form in forms.told.values())
    assert facts["timing"]["training_steps"] == steps
    assert [step.number for step in each_step(forms.recording)] == list(range(1, steps + 1))
    for seconds in (facts["timing"]["seconds"], *(replica["seconds"] for replica in facts["workers"][0]["replicas"])):
        assert sum(seconds.values()) == pytest.approx(facts["ended"] - facts["began"], abs=0.001)
