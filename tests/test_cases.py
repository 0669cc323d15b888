"""Ordinary programs with real faults, and healthy ones that look suspicious. Their labels are model-labelled.

These are the ones for the kinds of finding, and the causes, that no other test gets from a real job.
`python -m benchmarks scorecard` runs them all, with their remedies.
"""

import pytest
from case_checks import all_cases
from harness import counts, report

from tracetui.events.kinds import FindingKind as Kind

pytestmark = pytest.mark.tensorflow
CASES = {case.name: case for case in all_cases()}
FAULTY = {
    "causes/worker_restarted_alone": Kind.RESTARTED_ALONE,
    "causes/ps_waits_for_evaluator": Kind.NO_SERVER,
    "causes/ps_dataset_runs_out": Kind.DATASET_RAN_OUT,
    "causes/chief_saves_while_peer_polls": Kind.LONE_COLLECTIVE,
    "causes/device_counts_differ": Kind.DEVICE_COUNTS_DIFFER,
    "causes/workers_save_to_one_path": Kind.SAME_SAVE_PATH,
    "causes/signal_stops_one_worker": Kind.EARLY_EXIT,
    "causes/swallowed_error_skips_step": Kind.DIFFERENT_COLLECTIVES,
    "blind_hangs/two_tasks_one_index": Kind.DUPLICATE_TASK,
    "blind_hangs/stale_host_list": Kind.CLUSTER_SPECS_DIFFER,
    "hangs/worker_never_starts": Kind.TASK_NEVER_STARTED,
    "hangs/dtype_mismatch": Kind.MISMATCHED_ARGUMENTS,
    "hangs/jit_compile_collective": Kind.COLLECTIVE_UNDER_XLA,
    "hangs/keras3_fit_multi_worker": Kind.KERAS_3_MULTI_WORKER,
    "gpu/one_worker_stays_in_set_up": Kind.NCCL_HANG,
}


@pytest.mark.parametrize("name", FAULTY)
def test_a_faulty_program_gets_its_verdict(jobs, gpus, name):
    assert CASES[name].check(jobs, gpus).kind == FAULTY[name]


def test_a_coordinator_with_idle_servers_gets_no_alarm(jobs, gpus):
    CASES["blind_hangs/coordinator_with_idle_servers"].check(jobs, gpus)


def test_dtensors_clients_have_names_collectives_and_stacks_but_no_steps(jobs, gpus):
    CASES["causes/dtensor_client_skips"].check(jobs, gpus)
    facts = report(jobs.folder / "run.ttrace")
    assert {steps for steps, _ in counts(facts)} == {0}
    assert any("DTensor's steps are not counted" in finding["summary"] for finding in facts["findings"])
