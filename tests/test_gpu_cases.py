"""Programs that run the real TensorFlow on stand-in GPUs. Their labels are model-labelled."""

import pytest
from case_checks import Cases
from harness import ROOT

pytestmark = pytest.mark.tensorflow
CASES = Cases(ROOT / "tests/gpu_cases")
MORE = Cases(ROOT / "tests/more_gpu_cases")


@pytest.mark.parametrize("name", CASES.faulty)
def test_a_fault_gets_one_right_verdict_whose_advice_works(jobs, gpus, name):
    CASES.check_fault(name, jobs, gpus)


@pytest.mark.parametrize("name", CASES.slow)
def test_a_slow_job_gets_a_note_and_no_alarm(jobs, gpus, name):
    CASES.check_slow(name, jobs, gpus)


@pytest.mark.parametrize("name", CASES.healthy)
def test_a_healthy_job_gets_no_alarm(jobs, gpus, name):
    CASES.check_healthy(name, jobs, gpus)


@pytest.mark.scorecard
@pytest.mark.parametrize("name", MORE.faulty + MORE.slow + MORE.healthy)
def test_programs_written_without_sight_of_the_rules(jobs, gpus, name):
    if name in MORE.faulty:
        MORE.check_fault(name, jobs, gpus)
    elif name in MORE.slow:
        MORE.check_slow(name, jobs, gpus)
    else:
        MORE.check_healthy(name, jobs, gpus)
