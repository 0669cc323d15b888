"""Under launchers that are not ours. The Slurm and Ray tests run with `-m scheduler`."""

import shutil
import sys
import textwrap

import pytest
from harness import HANG, STRONG_KEY, TRACETUI, counts, free_ports, report, write_script

pytestmark = pytest.mark.tensorflow
KEY = {"TRACETUI_KEY": STRONG_KEY}
TRACED = [*TRACETUI, "run", "--record", "job.ttrace", "--kill-after", "1", "--", sys.executable, "train.py"]


def assert_one_verdict(jobs, recordings=3):
    paths = sorted(jobs.folder.glob("job*.ttrace"))
    assert len(paths) == recordings
    for facts in (report(*paths), *map(report, paths)):
        standing = [f for f in facts["findings"] if f["cleared"] is None and f["severity"] != "note"]
        assert [[party["worker"] for party in finding["culprits"]] for finding in standing] == [["worker:1"]]


@pytest.mark.skipif(not shutil.which("mpirun"), reason="Open MPI is not installed")
def test_two_tasks_on_one_host_under_mpirun(jobs):
    cluster = {"worker": [f"127.0.0.1:{port}" for port in free_ports(2)]}
    from_rank = f"""
    import json, os
    task = {{"type": "worker", "index": int(os.environ["OMPI_COMM_WORLD_RANK"])}}
    os.environ["TF_CONFIG"] = json.dumps({{"cluster": {cluster}, "task": task}})"""
    write_script(jobs.folder, from_rank + HANG)
    on_loopback = ["--mca", "oob_tcp_if_include", "lo", "--mca", "btl", "self", "--host", "localhost:2"]
    mpirun = jobs.start(["mpirun", "--allow-run-as-root", "--bind-to", "none", *on_loopback, "-n", 2, *TRACED], env=KEY)
    assert mpirun.finish() == 124
    assert "STALL: worker:1 has not entered" in mpirun.stderr
    mpirun.wait(lambda: not mpirun.processes())
    assert_one_verdict(jobs)


NOTEBOOK = """
    import sys
    from jupyter_client import KernelManager
    manager = KernelManager(transport="ipc", ip="kernel", shutdown_wait_time=120)  # or a slow exit gets SIGTERM
    manager.start_kernel()
    client = manager.client()
    client.start_channels()
    for cell in sys.argv[1:]:
        assert client.execute_interactive(cell)["content"]["status"] == "ok"
    manager.shutdown_kernel()
"""
INSTALL = "import tracetui; assert tracetui.install('run.ttrace') == tracetui.install()"
TRAIN = """
from setups import *
strategy = two_replicas()
step = tf.function(lambda: strategy.run(lambda: tf.distribute.get_replica_context().all_reduce("SUM", 1.0)))
for _ in range(3):
    step()  # in a cell
"""


@pytest.mark.parametrize("in_time", [True, False], ids=["before TensorFlow", "after it"])
def test_install_in_a_notebook_kernel(jobs, in_time):
    cells = [INSTALL, "import tensorflow as tf"][:: 1 if in_time else -1]
    home = {"JUPYTER_RUNTIME_DIR": jobs.folder, "IPYTHONDIR": jobs.folder / "ipython"}
    notebook = jobs.recorded([sys.executable, write_script(jobs.folder, NOTEBOOK), *cells, TRAIN], env=home)
    assert notebook.finish() == 0, notebook.stderr
    roster = notebook.wait_on(lambda recording: recording.roster.finished and recording.roster)
    assert counts(notebook.report()) == [(3, 3)] * 2
    assert ["imported before tracetui.install(). Missing" in finding.summary for finding in roster.findings()] == [
        True
    ] * (not in_time)
    assert "step()  # in a cell" in {frame.text for site in roster.sites.values() for frame in site.frames}


def isolated(jobs, script, **env):
    """In a network namespace with nothing but loopback, on a host whose name resolves to it."""
    setup = "ip link set lo up; hostname localhost; " + textwrap.dedent(script)
    return jobs.start(["unshare", "--net", "--uts", "bash", "-euc", setup], env=KEY | env)


SLURM_CONFIG = """
    ClusterName=test
    SlurmctldHost=localhost
    AuthInfo=socket={0}/munge.socket
    StateSaveLocation={0}/state
    SlurmdSpoolDir={0}/spool
    SlurmctldPidFile={0}/ctld.pid
    SlurmdPidFile={0}/d.pid
    ProctrackType=proctrack/linuxproc
    TaskPlugin=task/none
    MpiDefault=none
    CommunicationParameters=NoInAddrAny
    NodeName=localhost NodeAddr=127.0.0.1 CPUs=2
    PartitionName=all Nodes=localhost Default=YES
"""


@pytest.mark.scheduler
def test_srun_with_the_slurm_cluster_resolver(jobs):
    write_script(jobs.folder, SLURM_CONFIG.format(jobs.folder), "slurm.conf")
    write_script(jobs.folder, "CgroupPlugin=cgroup/v1\n", "cgroup.conf")
    resolved = """tf.distribute.MultiWorkerMirroredStrategy(tf.distribute.cluster_resolver.SlurmClusterResolver(
        gpus_per_node=2, gpus_per_task=1, auto_set_gpu=False))"""
    write_script(jobs.folder, "\n    import tensorflow as tf" + HANG.replace("two_replicas()", resolved))
    slurm = isolated(
        jobs,
        f"""
        ip link add own type veth; ip address add 198.18.0.1/24 dev own  # or no name resolves
        mkdir state spool; mungekey -c -k munge.key
        munged -f -F --socket $PWD/munge.socket --key-file $PWD/munge.key --seed-file seed --pid-file pid &
        until [ -S munge.socket ]; do sleep 0.1; done
        slurmctld -D & slurmd -D &
        until [ "$(sinfo -ho %T)" = idle ]; do sleep 0.2; done
        srun -n 2 {" ".join(TRACED)}
        """,
        SLURM_CONF=jobs.folder / "slurm.conf",
    )
    assert slurm.finish() == 124, slurm.stderr
    assert_one_verdict(jobs)


RAY_JOB = """
    import os, ray
    from ray.train import RunConfig, ScalingConfig
    from ray.train.tensorflow import TensorflowTrainer
    FOLDER = os.getcwd()

    def train():
        import threading, tracetui
        tracetui.install(f"{FOLDER}/job.ttrace")
        from setups import all_reduce_step, two_replicas
        strategy = two_replicas()
        step = all_reduce_step(strategy)
        for number in range(10):
            if number == 5 and strategy.cluster_resolver.task_id == 1:
                threading.Event().wait()  # stuck
            step()

    ray.init(num_cpus=2, include_dashboard=False, _node_ip_address="127.0.0.1", object_store_memory=10**8)
    TensorflowTrainer(train, scaling_config=ScalingConfig(num_workers=2), run_config=RunConfig(storage_path=FOLDER)).fit()
"""


@pytest.mark.scheduler
def test_ray_train_through_install(jobs):
    write_script(jobs.folder, RAY_JOB)
    # Without this file and the TPU variables, Ray asks cloud metadata servers where it is.
    write_script(jobs.folder, "provider: {type: local}", "ray_bootstrap_config.yaml")
    quiet = {"HOME": jobs.folder, "RAY_USAGE_STATS_ENABLED": 0, "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": 0}
    quiet |= {"TPU_ACCELERATOR_TYPE": "v4-8", "TPU_NAME": "none", "TPU_WORKER_ID": 0, "TPU_TOPOLOGY": "2x2x1"}
    ray = isolated(jobs, f"exec {sys.executable} train.py", **quiet)

    def culprits():
        hubs = [path for path in jobs.folder.glob("*-hub.ttrace") if path.stat().st_size]
        return hubs and [
            party for finding in report(*hubs)["findings"] for party in finding["culprits"] if party["frames"]
        ]

    (culprit,) = ray.wait(culprits)
    assert (culprit["worker"], culprit["frames"][0]["line"]) == ("worker:1", jobs.line("stuck"))
