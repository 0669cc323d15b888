"""Ordinary programs with real faults, and healthy ones that look suspicious. Their labels are model-labelled."""

import pytest
from case_checks import Cases
from harness import ROOT

pytestmark = pytest.mark.tensorflow
CASES = Cases(ROOT / "tests/cases")


@pytest.mark.parametrize("name", CASES.faulty)
def test_a_fault_gets_one_right_verdict_whose_advice_works(jobs, name):
    CASES.check_fault(name, jobs)


@pytest.mark.parametrize("name", CASES.healthy)
def test_a_healthy_job_gets_no_alarm(jobs, name):
    CASES.check_healthy(name, jobs)
