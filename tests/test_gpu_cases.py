"""Programs that run the real TensorFlow on stand-in GPUs. Their labels are model-labelled."""

import pytest
from case_checks import Cases
from harness import ROOT

pytestmark = pytest.mark.tensorflow
CASES = Cases(ROOT / "tests/gpu_cases")


@pytest.mark.parametrize("name", CASES.faulty)
def test_a_fault_gets_one_right_verdict_whose_advice_works(jobs, gpus, name):
    CASES.check_fault(name, jobs, gpus)


@pytest.mark.parametrize("name", CASES.slow)
def test_a_slow_job_gets_a_note_and_no_alarm(jobs, gpus, name):
    CASES.check_slow(name, jobs, gpus)


@pytest.mark.parametrize("name", CASES.healthy)
def test_a_healthy_job_gets_no_alarm(jobs, gpus, name):
    CASES.check_healthy(name, jobs, gpus)
