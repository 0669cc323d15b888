"""nvidia-ml-py against a stand-in for NVIDIA's library, under a real collector and job."""

import subprocess

import pytest
from harness import ROOT
from simulated import Simulated, blamed

from tracetui.events import types as ev
from tracetui.recording.blocks import BlockKind

# The job logs the lines with which TensorFlow announces its GPUs.
JOB = """
    import ctypes
    from setups import *
    import tensorflow
    libc = ctypes.CDLL(None)
    for n in range(5):
        line = (f"I0000 00:00:{time.time():.6f} 1 gpu_device.cc:1] Created device /job:localhost/replica:0/task:0/device:GPU:{n} "
                f"with 9 MB memory:  -> device: {n}, name: Stand-in, pci bus id: 0000:{n}a:00.0, compute capability: 9.0\\n")
        libc.fputs(line.encode(), ctypes.c_void_p.in_dll(libc, "stderr"))
    wait_for("finish")
"""


@pytest.fixture
def stand_in(tmp_path):
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-o", tmp_path / "libnvidia-ml.so.1", ROOT / "tests/jobs/nvml.c"], check=True
    )
    visible = "0,1,MIG-100,3,4"
    return {"LD_LIBRARY_PATH": tmp_path, "NVML_BREAKS_WHEN": tmp_path / "break", "CUDA_VISIBLE_DEVICES": visible}


def latest(recording):
    return {
        sample.address[5]: sample for sample in reversed(list(recording.events_before(BlockKind.GPUS, recording.end)))
    }


@pytest.mark.tensorflow
def test_each_gpu_is_sampled_and_no_fault_stops_the_others(jobs, stand_in):
    run = jobs.trace(JOB, env=stand_in)
    run.wait_on(lambda recording: len(latest(recording)) == 5 and latest(recording)["0"].nvlink_rate is not None)
    healthy, hot, mig = (latest(run.recording())[n] for n in "012")
    assert (healthy.utilisation, healthy.memory_used, healthy.watts, healthy.celsius) == (100, 30 << 30, 250, 60)
    assert (healthy.throttles, healthy.xids, healthy.pcie_rate, healthy.no_peer_access) == (
        [],
        [],
        20_480,
        ["0000:1a:00.0"],
    )
    assert (hot.throttles, hot.xids, hot.ecc_errors, hot.nvlink_rate) == (["thermal"], [63], 2, None)
    assert (mig.utilisation, mig.instances) == (None, ["MIG-100"])
    run.tell("break")
    run.wait_on(lambda recording: [latest(recording)[n].fault for n in "034"] == ["", "lost", "not answering"])
    run.tell("finish")
    assert (run.finish(), run.report()["state"]) == (0, "finished")


@pytest.mark.tensorflow
def test_no_driver_is_a_note(jobs, stand_in):
    run = jobs.trace(JOB, env=stand_in | {"NVML_NO_DRIVER": 1})
    run.wait(lambda: "GPUs are not monitored: Driver Not Loaded" in run.stderr)
    run.tell("finish")
    assert run.finish() == 0


@pytest.mark.parametrize(
    "reading, kind, culprits, says",
    [
        ({"fault": "lost"}, "gpu-fault", ["worker:1"], "is lost"),
        ({"utilisation": 100, "pcie_rate": 1000}, "transport", [], "spins at 100% while moving nothing"),
        ({"throttles": ["thermal"]}, "transport", [], "is throttled (thermal)"),
    ],
)
def test_gpu_readings_are_evidence(tmp_path, reading, kind, culprits, says):
    job = Simulated(tmp_path / "job.ttrace", device="GPU:0")
    job.steps(5)
    job.add(ev.GpuBinding(t=job.now, process=2, device="GPU:0", address="0000:1a:00.0"))
    job.add(*(ev.GpuSample(t=job.now, host="node", address="0000:1a:00.0", **reading) for _ in range(3)))
    job.wait_in(0, 1)
    (finding,) = job.after(6)
    assert (finding.kind, blamed(finding)) == (kind, culprits)
    assert says in " ".join(finding.evidence)
