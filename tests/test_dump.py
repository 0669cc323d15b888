"""`tracetui dump`, on jobs that were started without tracetui."""

import json
import sys

import psutil
import pytest
from harness import free_ports, tf_config, tracetui, write_script
from simulated import T0

from tracetui.collector.processes import stacks
from tracetui.collector.processes.stacks import StackDump
from tracetui.collector.processes.watching import Watch
from tracetui.diagnosis.facts import Incident
from tracetui.diagnosis.sentences import untraced  # noqa: F401 (it registers)
from tracetui.diagnosis.sentences.findings import finding_of
from tracetui.diagnosis.snapshot import Snapshot
from tracetui.diagnosis.untraced import standstill
from tracetui.errors import UserError
from tracetui.events import types as ev
from tracetui.events.kinds import WaitKind
from tracetui.model.live import Model

TF = "/venv/site-packages/tensorflow/python"
IN_FUNCTION = [f"{TF}/eager/execute.py"]
IN_POOL = ["/usr/lib/python3.11/threading.py", f"{TF}/distribute/cross_device_ops.py"]
ON_LOCK = ["/usr/lib/python3.11/threading.py"]


def worker(below, line=10, wakes=False, function="call", arms=(), **vitals):
    own = ev.Frame("/job/train.py", line, "main", arms=arms)
    frames = (*(ev.Frame(path, 1, function, user=False) for path in below), own)
    samples = [ev.Thread(1, "MainThread", frames, wait=WaitKind.THREAD, wakings=n * wakes) for n in (1, 2)]
    return samples, {"dormant": not wakes} | vitals


def conclusion(*workers):
    model, now = Model(), T0 + 5 * ev.SECOND
    for n, (samples, vitals) in enumerate(workers, 1):
        model.apply(ev.Process(t=T0, process=n, host="node", pid=n, task=f"worker:{n - 1}"))
        model.apply(ev.Vitals(t=now, process=n, **vitals))
        for thread in samples:
            model.apply(ev.Stacks(t=now, process=n, threads=[thread]))
    members = list(model.roster.members.values())
    if wait := standstill(Snapshot(model, now, 0, members), members, T0):
        finding = finding_of(Incident(wait, wait.severity), model.roster, now)
        return finding.severity, finding.kind, [party.worker[-1] for party in finding.culprits]
    return None


COMPILES = worker(IN_FUNCTION, busy=True, computing=True)
SAVES = worker([*IN_POOL, f"{TF}/checkpoint/checkpoint.py"], function="save", arms=((9, True),))
STARTS = worker([f"{TF}/eager/context.py"], function="ensure_initialized", wakes=True)
SERVES = worker([f"{TF}/training/server_lib.py"], function="join")


@pytest.mark.parametrize(
    "workers, expected",
    [
        ([worker(IN_FUNCTION), worker(ON_LOCK, 20)], ("stall", "absent-member", ["1"])),
        ([worker(IN_POOL), worker(ON_LOCK, 20)], ("stall", "absent-member", ["1"])),
        ([worker(IN_POOL), worker(IN_POOL, 20), worker(IN_POOL)], ("stall", "different-collectives", ["1"])),
        ([worker(IN_POOL), worker(IN_POOL, 20)], ("stall", "different-collectives", [])),
        ([worker(IN_FUNCTION), worker(IN_FUNCTION)], ("stall", "no-progress", [])),
        ([worker(IN_FUNCTION), worker(IN_FUNCTION, stopped=True)], ("stall", "absent-member", ["1"])),
        ([worker(ON_LOCK), worker(ON_LOCK)], ("stall", "no-progress", ["0", "1"])),
        ([worker(IN_FUNCTION), COMPILES], ("note", "absent-member", ["1"])),
        ([SAVES, worker(ON_LOCK, 20)], ("stall", "absent-member", ["0"])),
        ([SAVES, worker(ON_LOCK, 5)], ("stall", "absent-member", ["1"])),
        ([STARTS, worker(ON_LOCK, 5)], ("stall", "late-task", ["1"])),
        ([COMPILES, COMPILES], None),
        ([worker(IN_FUNCTION, wakes=True), worker(IN_FUNCTION, wakes=True)], None),
        ([worker(ON_LOCK, wakes=True), worker(ON_LOCK)], None),
        ([SERVES, SERVES], None),
    ],
    ids=[
        "lock",
        "a collective that waits on a lock",
        "minority",
        "tie",
        "all alike",
        "stopped",
        "all stuck",
        "one compiles",
        "saves alone",
        "late for a save",
        "start",
        "all compile",
        "stepping",
        "one wakes",
        "servers",
    ],
)
def test_only_whom_the_stacks_single_out_is_blamed(workers, expected):
    assert conclusion(*workers) == expected


@pytest.mark.tensorflow
def test_a_job_is_not_hung_while_it_steps_and_then_its_odd_worker_is_named(jobs):
    source = """
        import threading
        from setups import *
        strategy = two_replicas()
        step = all_reduce_step(strategy)
        step()
        open("stepping", "w")
        while True:
            if strategy.cluster_resolver.task_id == 1 and os.path.exists("hang"):
                open("stuck", "w")
                threading.Event().wait()  # stuck
            step()  # waits
    """
    write_script(jobs.folder, source)
    addresses = [f"127.0.0.1:{port}" for port in free_ports(2)]
    workers = [
        jobs.start([sys.executable, "train.py"], f"w{n}", env={"TF_CONFIG": tf_config(addresses, n)}) for n in (0, 1)
    ]
    pids = [started.process.pid for started in workers]
    workers[0].wait((jobs.folder / "stepping").exists)
    healthy = tracetui("dump", *pids)
    assert (healthy.returncode, "NOT HUNG" in healthy.stdout) == (0, True), healthy.stdout
    (jobs.folder / "hang").touch()
    workers[1].wait((jobs.folder / "stuck").exists)
    done = tracetui("dump", "--json", "--stall-after", 2, *pids)
    facts = json.loads(done.stdout)
    (finding,) = facts["findings"]
    assert (done.returncode, facts["hung"], finding["kind"]) == (1, True, "absent-member")
    assert [[(p["worker"], p["frames"][0]["line"]) for p in finding[side]] for side in ("culprits", "waiting")] == [
        [("worker:1", jobs.line("stuck"))],
        [("worker:0", jobs.line("waits"))],
    ]
    assert [(process["pid"], process["occupation"]) for process in facts["processes"]] == [
        (pids[0], "in-collective"),
        (pids[1], "lock"),
    ]


@pytest.mark.parametrize("timeouts", [2, 3])
def test_a_worker_that_py_spy_is_slow_to_read_is_tried_again_and_never_taken_to_move(monkeypatch, timeouts):
    late, read = StackDump([], "py-spy", "No answer.", timed_out=True), StackDump([(1, "MainThread", [])], "py-spy")
    answers = iter([late] * timeouts + [read])
    monkeypatch.setattr(stacks, "take", lambda *_: next(answers))
    watch = Watch([psutil.Process()])
    if timeouts == 3:
        with pytest.raises(UserError, match=r"cannot tell.*No answer"):
            watch.sample()
    else:
        assert len(watch.sample()[0].threads) == 1


def test_a_process_that_does_not_exist_is_bad_input():
    missing = tracetui("dump", 2**22 + 1)
    assert (missing.returncode, missing.stderr) == (2, f"tracetui: there is no process {2**22 + 1}\n")
