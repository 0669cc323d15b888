"""nvidia-ml-py on stand-in GPUs, under a real collector and job."""

import json
import sys

import pytest
from harness import write_script
from simulated import Simulated, blamed

from tracetui.events import types as ev
from tracetui.recording.blocks import BlockKind

JOB = """
    from setups import *
    os.environ.pop("FAKEGPU_NVML", None)  # that is the collector's: TensorFlow finds no GPU without NVML
    import tensorflow as tf
    tf.distribute.MirroredStrategy()
    wait_for("finish")
"""
SAMPLE_ONCE = """
    import sys, msgspec, pynvml
    from tracetui.collector.gpus import find_gpus
    exec(sys.argv[1])
    print(msgspec.json.encode(find_gpus("")[0].sample()).decode())
"""


def latest(recording):
    """By the GPU's number, which is a digit of its PCI address."""
    samples = reversed(list(recording.events_before(BlockKind.GPUS, recording.end)))
    return {int(sample.address[5]): sample for sample in samples}


@pytest.mark.tensorflow
def test_each_gpu_of_the_job_is_sampled_and_no_fault_stops_the_others(jobs, gpus):
    before = "hot:1, no-peers:1, xid:1:63, ecc:1:2, ecc:3:1"
    run = jobs.trace(JOB, env=gpus.machine(6, before, FAKEGPU_MIG=2, CUDA_VISIBLE_DEVICES="0,1,MIG-2-1,3,4"))

    def has_settled(recording):
        samples = latest(recording)
        return len(samples) == 5 and samples[0].nvlink_rate is not None and samples[2].memory_total == 2 << 30

    run.wait_on(has_settled)  # the MIG instance has 2 GiB, and its parent 4
    healthy, hot, mig = (latest(run.recording())[n] for n in range(3))
    assert (healthy.utilisation, healthy.memory_total, healthy.watts, healthy.celsius) == (0, 2 << 30, 250, 60)
    assert (healthy.throttles, healthy.xid_count, healthy.ecc_errors, healthy.pcie_rate) == ([], 0, 0, 20_480)
    assert (hot.throttles, hot.xids, hot.xid_count, hot.ecc_errors, hot.nvlink_rate) == (["thermal"], [63], 1, 2, None)
    assert (mig.utilisation, mig.instances) == (None, ["MIG-2-0", "MIG-2-1"])
    assert "0000:0a:00.0" in hot.no_peer_access

    gpus.fault(", ".join(["lost:3", "silent:4", "xid:3:79", "ecc:1:3", *["xid:1:48"] * 10]))
    run.wait_on(lambda recording: [latest(recording)[n].fault for n in (0, 3, 4)] == ["", "lost", "not answering"])
    hot, lost = (latest(run.recording())[n] for n in (1, 3))
    assert (hot.xids, hot.xid_count, hot.ecc_errors) == ([48] * 8, 11, 5)
    assert (lost.xids, lost.xid_count, lost.ecc_errors) == ([79], 1, 1)
    run.wait_on(lambda recording: "gpu-trouble" in [finding.kind for finding in recording.roster.findings()])

    gpus.fault("")
    run.wait_on(lambda recording: not any(sample.fault for sample in latest(recording).values()))
    run.tell("finish")
    assert (run.finish(), run.report()["state"]) == (0, "finished")


@pytest.mark.tensorflow
def test_no_driver_is_a_note(jobs, gpus):
    run = jobs.trace(JOB, env=gpus.machine(1, FAKEGPU_NVML="absent"))
    run.wait(lambda: "GPUs are not monitored: Driver Not Loaded" in run.stderr)
    run.tell("finish")
    assert run.finish() == 0


NO_DEPRECATED = "del pynvml.nvmlDeviceGetTemperature, pynvml.nvmlDeviceGetCurrentClocksThrottleReasons"
NO_SUCCESSORS = "del pynvml.nvmlDeviceGetTemperatureV, pynvml.nvmlDeviceGetCurrentClocksEventReasons"


@pytest.mark.parametrize(
    "driver, change_to_binding, blank",
    [
        ("new", NO_DEPRECATED, []),
        ("old", "", []),
        ("old", NO_SUCCESSORS, []),
        ("new", NO_SUCCESSORS, ["celsius", "throttles"]),
        ("old", NO_DEPRECATED, ["celsius", "throttles"]),
        ("", "del pynvml.NVML_VOLATILE_ECC, pynvml.nvmlEventSetCreate", ["ecc_errors", "xids"]),
        ("", "pynvml.nvmlDeviceGetPowerUsage = lambda handle: 1 / 0", ["watts"]),
    ],
)
def test_a_missing_function_leaves_only_its_reading_blank(jobs, gpus, driver, change_to_binding, blank):
    command = [sys.executable, write_script(jobs.folder, SAMPLE_ONCE), change_to_binding]
    run = jobs.start(command, env=gpus.machine(1, "hot, ecc, xid", FAKEGPU_NVML=driver))
    assert run.finish() == 0, run.stderr
    sample = json.loads(run.stdout)
    whole = {"fault": None, "celsius": 91, "throttles": ["thermal"], "ecc_errors": 1, "xids": [79], "watts": 250}
    assert {name: sample.get(name) for name in whole} == whole | dict.fromkeys(blank)


@pytest.mark.parametrize(
    "reading, kind, culprits, says",
    [
        ({"fault": "lost"}, "gpu-fault", ["worker:1"], "is lost"),
        ({"utilisation": 100, "pcie_rate": 1000}, "transport", [], "spins at 100% while moving nothing"),
        ({"throttles": ["thermal"]}, "transport", [], "is throttled (thermal)"),
    ],
)
@pytest.mark.parametrize("steps_in_flight", [0, 1])
def test_gpu_readings_are_evidence(tmp_path, reading, kind, culprits, says, steps_in_flight):
    job = Simulated(tmp_path / "job.ttrace", device="GPU:0")
    job.steps(5)
    job.add(ev.GpuBinding(t=job.now, process=2, device="GPU:0", address="0000:1a:00.0"))
    job.add(ev.GpuSample(t=job.now, host="node", address="0000:1a:00.0", **reading))
    job.steps(steps_in_flight)
    job.add(*(ev.GpuSample(t=job.now, host="node", address="0000:1a:00.0", **reading) for _ in range(3)))
    job.wait_in(0, 1)
    (finding,) = job.after(6)
    assert (finding.kind, blamed(finding)) == (kind, culprits)
    assert says in " ".join(finding.evidence)
