"""Who counts as blocked, which is all that --kill-after acts on."""

import os
import signal
import sys

import pytest
from harness import write_script
from msgspec.structs import replace
from simulated import CALL, GROUP, REDUCE, Simulated, blamed
from test_finding_kinds import begin

from tracetui.events import types as ev
from tracetui.events.kinds import FindingKind as Kind
from tracetui.events.kinds import Role, SiteKind
from tracetui.events.types import SECOND
from tracetui.recording.blocks import BlockKind

TRACE, INPUT = 8, 9
EXECUTE = "/venv/site-packages/tensorflow/python/eager/execute.py"
CALLED_BACK = ev.Frame("/venv/site-packages/tensorflow/python/ops/script_ops.py", 1, "__call__", user=False)
LOCK = "/usr/lib/python3.11/threading.py"


@pytest.fixture
def job(tmp_path):
    simulated = Simulated(tmp_path / "job.ttrace")
    simulated.add(ev.Site(t=simulated.now, id=TRACE, kind=SiteKind.TRACE))
    simulated.steps(10)
    return simulated


@pytest.fixture
def lone(tmp_path):
    simulated = Simulated(tmp_path / "lone.ttrace", workers=1)
    simulated.steps(10)
    return simulated


def blocked_after(job, seconds):
    job.after(seconds)
    return job.engine.tick(job.now + SECOND // 5).blocked_for is not None


def stack(text="", below=(), loop_end=0):
    library = [ev.Frame(path, 1, "wait", user=False) for path in below]
    return (*library, ev.Frame("/job/train.py", 40, "main", text=text, loop_end=loop_end))


def show(job, process, frames, other_thread=(), native=False, **vitals):
    threads = [ev.Thread(1, "MainThread", frames, native), ev.Thread(2, "pool", other_thread)]
    job.add(ev.Stacks(t=job.now, process=process, threads=threads), ev.Vitals(t=job.now, process=process, **vitals))


@pytest.mark.parametrize(
    "frames, tracing, vitals, blocked",
    [
        (stack("time.sleep(9)"), False, {}, True),
        (stack("while True: pass"), False, {"busy": True}, True),
        (stack(), True, {"busy": True}, False),
        (stack(below=[LOCK]), True, {}, True),
        (stack(), False, {"starved": True}, False),
        (stack(below=["/usr/lib/python3.11/subprocess.py"]), False, {"children_busy": True}, False),
        (stack(below=["/usr/lib/python3.11/subprocess.py"]), False, {}, True),
        (stack(below=[LOCK, "/usr/lib/python3.11/multiprocessing/pool.py"]), False, {"children_busy": True}, False),
        (stack(below=[LOCK]), False, {"children_busy": True}, True),
    ],
    ids=["sleeps", "spins", "traces", "lock in a trace", "starved", "child", "idle child", "pool", "lock and sidecar"],
)
def test_waiting_for_a_member_that_is_at_work_is_a_stall_but_no_block(job, frames, tracing, vitals, blocked):
    job.wait_in(0)
    if tracing:
        job.enter(2, TRACE)
    show(job, 2, frames, **vitals)
    assert blocked_after(job, 400) == blocked
    assert [blamed(finding) for finding in job.standing()] == [["worker:1"]]


@pytest.mark.parametrize(
    "frames, other_thread, vitals, soon, in_the_end",
    [
        (stack("time.sleep(900)"), (), {"dormant": True}, False, False),
        (stack("time.sleep(1)", loop_end=41), (), {"dormant": False}, False, False),
        (
            stack("subprocess.run(export)", ["/lib/subprocess.py"]),
            (),
            {"dormant": True, "children_busy": True},
            False,
            False,
        ),
        (stack("back_off(900)"), (), {"dormant": True, "asleep": True}, False, False),
        (stack("stop.wait(900)", [LOCK]), (), {"dormant": True}, False, False),
        (stack("connection.send(part)"), (), {"dormant": False}, False, False),
        (stack("connection.send(part)"), (), {}, False, False),
        (stack("pipe.read()"), (), {"dormant": True}, False, True),
        (stack(below=[LOCK]), stack(below=["/lib/http/client.py"]), {"dormant": True}, False, False),
        (stack(below=[LOCK]), (), {"dormant": True}, True, True),
        (stack(), (), {"stopped": True}, True, True),
    ],
    ids=[
        "sleep",
        "polling",
        "child",
        "sleep in a library",
        "timeout",
        "upload",
        "unmeasured",
        "dead pipe",
        "pool uploads",
        "lock",
        "stopped",
    ],
)
def test_a_pause_that_holds_nobody_up_is_a_note(lone, frames, other_thread, vitals, soon, in_the_end):
    show(lone, 1, frames, other_thread, **vitals)
    assert blocked_after(lone, 6) == soon
    assert [finding.kind for finding in lone.standing() + lone.notes()] == [
        Kind.NO_PROGRESS if soon else Kind.LONG_PAUSE
    ]
    assert blocked_after(lone, 400) == in_the_end


COMPUTING = {"busy": True, "computing": True}


@pytest.mark.parametrize(
    "frames, vitals, blocked",
    [
        (stack(below=[EXECUTE]), COMPUTING, False),
        (stack(below=[EXECUTE]), {"busy": True}, False),
        (stack(below=[EXECUTE]), {"busy": True, "computing": False}, True),
        (stack(below=["/venv/site-packages/sklearn/svm/_base.py"]), COMPUTING, False),
        (stack("a @ b"), COMPUTING | {"native": True}, False),
        (stack("while not ready: pass"), COMPUTING, True),
        (stack(below=["/usr/lib/python3.11/genericpath.py"]), COMPUTING | {"native": True}, True),
        (stack(below=[LOCK]), COMPUTING, True),
    ],
    ids=["compiles", "threads unmeasured", "polls", "library", "native call", "spins", "spins on a file", "lock"],
)
def test_a_member_that_computes_in_native_code_is_at_work(job, frames, vitals, blocked):
    job.wait_in(0)
    job.enter(2, CALL, ev.STEP)
    show(job, 2, frames, **vitals)
    assert blocked_after(job, 400) == blocked


@pytest.mark.parametrize("where", ["collective", "NCCL kernel", "own kernel"])
def test_spinning_in_a_wait_is_no_work(job, where):
    job.wait_in(0, status=ev.NCCL_LAUNCHED if where == "NCCL kernel" else ev.OPEN)
    if where == "own kernel":
        job.add(ev.GpuWork(t=job.now, process=2, answering=["CPU:0"], busy_since={"CPU:0": job.now}))
    show(job, 2 if where == "own kernel" else 1, stack(below=[EXECUTE]), **COMPUTING)
    assert blocked_after(job, 7)


def test_all_compiling_at_once_is_a_note_and_in_the_end_a_stall_that_blocks_nobody(job):
    for process in (1, 2):
        job.enter(process, CALL, ev.STEP)
        show(job, process, stack(below=[EXECUTE]), **COMPUTING)
    assert (job.after(200), [note.kind for note in job.notes()]) == ([], [Kind.LONG_PAUSE])
    assert (blocked_after(job, 200), [finding.kind for finding in job.standing()]) == (False, [Kind.NO_PROGRESS])


@pytest.mark.parametrize("unseen", ["never seen", "out of contact"])
@pytest.mark.parametrize("inside", ["collective", "step"])
def test_a_wait_that_may_be_for_an_unseen_member_is_a_stall_but_no_block(tmp_path, unseen, inside):
    job = Simulated(tmp_path / "job.ttrace", local=[0] if unseen == "never seen" else None)
    job.steps(10)
    job.add(ev.Contact(t=job.now, processes=[2], lost=True))
    job.wait_in(0) if inside == "collective" else job.enter(1, CALL, ev.STEP)
    assert (blocked_after(job, 400), len(job.standing())) == (False, 1)


def test_a_member_that_is_seen_to_be_stuck_blocks_although_another_is_unseen(tmp_path):
    job = Simulated(tmp_path / "job.ttrace", workers=3, local=[0, 1])
    job.steps(10)
    job.wait_in(0)
    show(job, 2, stack(below=[LOCK]), dormant=True)
    assert blocked_after(job, 7)


@pytest.mark.parametrize(
    "site, frames, kind",
    [
        (None, stack("time.sleep(1)", loop_end=41), Kind.LONG_PAUSE),
        (None, stack("rows.get(timeout=1)", [LOCK]), Kind.LONG_PAUSE),
        (INPUT, (*stack("time.sleep(1)"), CALLED_BACK), Kind.NO_PROGRESS),
        (CALL, (*stack("time.sleep(1)"), CALLED_BACK), Kind.NO_PROGRESS),
    ],
    ids=["between steps", "with a timeout", "in a generator", "within a step"],
)
def test_polling_holds_somebody_up_only_where_a_step_waits_for_it(job, site, frames, kind):
    job.add(ev.Site(t=job.now, id=INPUT, kind=SiteKind.INPUT))
    for process in (1, 2):
        if site:
            job.enter(process, site)
        show(job, process, frames, dormant=bool(site))
    assert blocked_after(job, 400) == (kind == Kind.NO_PROGRESS)
    assert [finding.kind for finding in job.standing() + job.notes()] == [kind]


def test_with_no_stacks_a_wait_may_be_a_sleep(lone):
    lone.add(ev.Stacks(t=lone.now, process=1, problem="py-spy failed"), ev.Vitals(t=lone.now, process=1, dormant=True))
    assert not blocked_after(lone, 400)


@pytest.mark.parametrize("loop, blocked", [("while export.poll() is None:", False), ("while not ready():", True)])
def test_a_loop_that_polls_a_working_child_is_at_work(job, loop, blocked):
    job.wait_in(0)
    job.add(ev.Source(t=job.now, file="/job/train.py", lines={39: loop}))
    show(job, 2, stack("time.sleep(1)"), children_busy=True)
    assert blocked_after(job, 7) == blocked


def test_a_culprit_whose_use_of_the_cpu_comes_and_goes_is_not_news_each_time(job):
    job.wait_in(0)
    for second in range(600):
        show(job, 2, stack("work()"), busy=second % 2 == 0)
        job.after(1)
    assert len(job.engine.roster.finding_versions) < 25
    job.add(ev.Exited(t=job.now, process=2, code=3))
    assert [finding.kind for finding in job.after(1.5)] == [Kind.WORKER_EXITED]


def test_a_chief_may_wait_for_its_upload_after_its_peers_have_finished(job):
    job.add(ev.Exited(t=job.now, process=2, code=0))
    show(job, 1, stack(below=[LOCK]), dormant=True)
    assert (blocked_after(job, 200), job.standing()) == (False, [])


def test_stacks_from_before_its_last_step_are_no_evidence(lone):
    show(lone, 1, stack(below=[LOCK]), dormant=True)
    lone.step()
    assert (blocked_after(lone, 20), lone.standing()) == (False, [])


def test_silence_after_lost_events_blocks_nobody(job):
    job.enter(1, CALL, ev.STEP), job.enter(2, CALL, ev.STEP)
    job.add(ev.Gap(t=job.now + 1, process=1, lost=9))
    assert not blocked_after(job, 60)


def test_a_restarted_job_that_traces_is_not_blocked_but_one_that_then_hangs_is(job):
    job.add(*(ev.Exited(t=job.now, process=process, code=1) for process in (1, 2)))
    job.after(2)
    job.join(0, 11), job.join(1, 12)
    job.enter(11, TRACE), job.enter(12, CALL, ev.STEP)
    job.add(ev.Vitals(t=job.now, process=11, busy=True))
    assert not blocked_after(job, 200)
    job.add(ev.Vitals(t=job.now, process=11))
    assert blocked_after(job, 2)


def test_peers_get_time_to_follow_a_restarted_worker(job):
    job.wait_in(0)
    job.add(ev.Exited(t=job.now, process=2, code=-9))
    assert blocked_after(job, 2)
    job.add(ev.Process(t=job.now, process=12, host="node", pid=12, task="worker:1"))
    assert not blocked_after(job, 55)
    assert blocked_after(job, 10)


@pytest.mark.parametrize("code, blocked", [(1, True), (-9, True), (0, False)])
def test_servers_are_blocked_once_their_chief_has_died(tmp_path, code, blocked):
    job = Simulated(tmp_path / "job.ttrace", local=[])
    begin(job, 0, role=Role.COORDINATOR), begin(job, 1, role=Role.SERVER)
    job.add(ev.Strategy(t=job.now, process=1, name="ParameterServerStrategy", replicas={}))
    job.engine.model.set_open(0, [])
    job.add(ev.Exited(t=job.now, process=1, code=code))
    assert blocked_after(job, 2) == blocked


@pytest.mark.parametrize("code", [0, 1, -9, -15])
def test_a_workers_child_is_no_worker_and_no_failure(job, code):
    own = {"t": job.now, "process": 9}
    job.add(ev.Process(**own, host="node", pid=9, parent=1, traced=True))
    job.add(ev.Strategy(**own, name="OneDeviceStrategy", replicas={"CPU:0": 0}), ev.Exited(**own, code=code))
    assert job.after(2) == []
    assert job.engine.roster.layout.workers["worker:0"].id == 1


@pytest.mark.parametrize("waiting", [[0], []], ids=["one waits", "all in their input"])
def test_a_hang_in_a_long_graph_loop_is_timed_from_the_last_collective(job, waiting):
    def loop(turns):
        began = job.now
        for turn in range(turns):
            job.now += 80_000
            job.engine.add_spans(
                [(n, REDUCE, GROUP, job.instance, turn, job.now - 9, job.now, job.now, ev.DONE) for n in (1, 2)]
            )
        job.instance += 1
        return began

    for _ in range(12):
        began = loop(500)
        job.engine.add_spans([(n, CALL, 0, 1, ev.STEP, began, 0, job.now, ev.DONE) for n in (1, 2)])
    began = loop(100)
    job.wait_in(*waiting)
    job.engine.model.set_open(1, [(n, CALL, 0, 1, ev.STEP, began, 0, 0, ev.OPEN) for n in (1, 2)])
    assert job.after(4.9) == []
    assert len(job.after(1.1)) == 1


@pytest.mark.tensorflow
def test_a_real_job_is_not_ended_for_a_child_a_sleep_or_starvation_but_is_for_a_lock(jobs):
    source = """
        import subprocess, sys, threading
        from setups import *
        step = all_reduce_step(two_replicas())
        spin = "import time\\nend = time.time() + 5\\nwhile time.time() < end: pass"

        def export():
            subprocess.run([sys.executable, "-c", spin])

        def starve():
            cores = os.sched_getaffinity(0)
            os.sched_setaffinity(0, {min(cores)})
            hog = subprocess.Popen([sys.executable, "-c", spin])
            os.nice(19)
            while hog.poll() is None:
                pass
            os.sched_setaffinity(0, cores)
            with __import__("contextlib").suppress(PermissionError):
                os.nice(-19)

        def train_then(pause):
            step(), step(), step()
            pause()

        train_then(export)
        train_then(lambda: time.sleep(4))
        train_then(starve)
        print("survived", flush=True)
        train_then(threading.Event().wait)
    """
    run = jobs.run(
        [sys.executable, write_script(jobs.folder, source)],
        "--stall-after",
        1,
        "--kill-after",
        0,
        "--on-finding",
        "cat >> paged",
    )
    assert (run.finish(), run.stdout) == (124, "survived\n")
    findings = run.recording().roster.findings()
    assert [finding.kind for finding in findings if finding.severity != "note"] == [Kind.NO_PROGRESS]
    assert {finding.kind for finding in findings} - {Kind.SLOW_PYTHON} == {Kind.NO_PROGRESS, Kind.LONG_PAUSE}
    seen = {party.occupation for finding in run.recording().roster.finding_versions for party in finding.culprits}
    assert {"child", "sleep", "starved", "lock"} <= seen
    assert run.wait(lambda: (jobs.folder / "paged").read_text()).count("\n") == 1


@pytest.mark.tensorflow
def test_neither_kill_after_nor_a_second_ctrl_c_ends_a_long_call_but_a_third_does(jobs):
    source = """
        from setups import *
        import tensorflow as tf
        step = all_reduce_step(two_replicas())

        @tf.function
        def multiply(times):
            product = tf.ones((300, 300))
            for _ in tf.range(times):
                product = tf.tanh(product @ product)
            return product

        for times in (1, 1, 1, 2**30):
            step()
            multiply(tf.constant(times))  # long
    """
    run = jobs.trace(source, "--stall-after", 1, "--kill-after", 0)
    run.wait_on(lambda r: len(r.index[BlockKind.STACKS]) > 2)
    run.press_ctrl_c(), run.press_ctrl_c()
    run.wait(lambda: f"train.py:{jobs.line('long')}, and sees Ctrl-C only when that returns" in run.stderr)
    assert (run.process.poll(), "ending the job" in run.stderr) == (None, False)
    os.killpg(run.process.pid, signal.SIGINT)
    assert (run.finish(), "three times" in run.stderr) == (-signal.SIGINT, True)


def test_a_launcher_that_waits_for_its_busy_workers_hides_no_block(job):
    job.add(ev.Process(t=job.now, process=9, host="node", pid=9, traced=True))
    show(job, 9, stack(below=["/lib/subprocess.py"]), children_busy=True)
    job.wait_in(0)
    job.add(ev.Exited(t=job.now, process=2, code=-9))
    assert blocked_after(job, 2)


@pytest.mark.parametrize("dormant", [True, False], ids=["never wakes", "uploads"])
def test_a_survivor_that_is_stuck_outside_tensorflow_is_blocked_in_the_end(job, dormant):
    job.add(ev.Exited(t=job.now, process=2, code=-11))
    show(job, 1, stack(below=[LOCK]), dormant=dormant)
    assert not blocked_after(job, 200)
    assert blocked_after(job, 110) == dormant
    assert [finding.kind for finding in job.standing()] == [Kind.WORKER_CRASHED]


def test_a_wait_that_keeps_timing_out_is_no_new_stall_each_time(lone):
    for _ in range(6):
        for dormant, seconds in ((False, 3), (True, 7)):
            show(lone, 1, stack(below=[LOCK]), dormant=dormant)
            lone.after(seconds)
    assert not blocked_after(lone, 1)
    assert [finding.kind for finding in lone.engine.roster.findings()].count(Kind.NO_PROGRESS) == 2
    lone.after(300)
    lone.add(replace(lone.engine.model.stacks[1][-1], t=lone.now))
    assert blocked_after(lone, 300)


def test_an_absent_member_that_keeps_its_gpu_fed_has_no_stuck_gpu(job):
    job.add(ev.GpuWork(t=job.now, process=1, answering=["CPU:0"], busy_since={"CPU:0": job.now}))
    job.wait_in(1)
    job.after(3)
    job.engine.add_spans([(1, CALL, 0, 1, 0, job.now - SECOND, 0, job.now, ev.DONE)])
    assert [(finding.kind, blamed(finding)) for finding in job.after(4)] == [(Kind.ABSENT_MEMBER, ["worker:0"])]
