"""What happens once a real job hangs: stacks, alerts, and ending it."""

import json
import os
import signal
import subprocess
import sys

import pytest
from harness import HANG, free_ports, lines_of, tf_config, tracetui, write_script

from tracetui.diagnosis.threads import lacks_native_frames
from tracetui.events import types as ev
from tracetui.recording.blocks import BlockKind

pytestmark = pytest.mark.tensorflow


def stuck_worker(finding):
    return finding.kind == "absent-member" and "lock or event" in finding.advice


def test_kill_after_keeps_the_evidence_alerts_and_leaves_nothing(jobs):
    run = jobs.trace(HANG, "--workers", 2, "--kill-after", "1.5s", "--on-finding", "cat >> alerts")
    assert run.finish() == 124
    assert run.wait(lambda: not run.processes())
    (finding,) = run.recording().roster.findings()
    assert (finding.severity, finding.cleared, stuck_worker(finding)) == ("stall", None, True)
    assert ([party.worker for party in finding.culprits], lines_of(finding.culprits)) == (
        ["worker:1"],
        {jobs.line("stuck")},
    )
    assert ([party.worker for party in finding.waiting], lines_of(finding.waiting)) == (
        ["worker:0"],
        {jobs.line("waits")},
    )
    assert "worker:1 did not move between two stack samples" in " ".join(finding.evidence)
    assert run.stderr.count("STALL: worker:1 has not entered all-reduce") == 1
    assert json.loads((jobs.folder / "alerts").read_text())["culprits"][0]["worker"] == "worker:1"
    recording = run.recording()
    assert "py-spy" in {sample.method for sample in recording.events_before(BlockKind.STACKS, recording.end)}
    assert tracetui("report", run.path).returncode == 1


def test_a_second_ctrl_c_ends_a_hung_job_whose_launcher_has_gone(jobs):
    write_script(jobs.folder, HANG)
    addresses = [f"127.0.0.1:{port}" for port in free_ports(2)]
    launcher = f"""
        import os, subprocess, sys
        for config in {[tf_config(addresses, 0), tf_config(addresses, 1)]!r}:
            last = subprocess.Popen([sys.executable, "train.py"], env=dict(os.environ, TF_CONFIG=config))
        last.wait()
    """
    run = jobs.run([sys.executable, write_script(jobs.folder, launcher, "launch.py")])
    run.verdict(stuck_worker)
    os.killpg(run.process.pid, signal.SIGINT)
    run.wait(lambda: "Ctrl-C again" in run.stderr)
    os.killpg(run.process.pid, signal.SIGINT)
    assert run.finish() == -signal.SIGINT
    assert run.wait(lambda: not run.processes())
    assert [stuck_worker(finding) for finding in run.recording().roster.findings() if ev.stands(finding)] == [True]


def test_a_stall_that_ends_clears_itself_and_native_stacks_do_no_harm(jobs):
    run = jobs.trace(HANG.replace("threading.Event().wait()", "wait_for('resume')"), "--workers", 2)
    run.verdict(lambda finding: finding.kind == "absent-member")
    control = run.control()

    def native_samples(recording):
        control.take_stacks(native=True)
        return [s for s in recording.events_before(BlockKind.STACKS, recording.end) if "native" in s.method + s.problem]

    assert all(sample.threads for sample in run.wait_on(native_samples))
    run.tell("resume")
    assert run.finish() == 0
    assert not any(map(ev.stands, run.recording().roster.findings()))
    assert "cleared after" in run.stderr


@pytest.mark.parametrize(
    "py_spy, holds_the_gil, says",
    [
        ("echo 'Error: Permission denied (os error 13)' >&2; exit 1", True, "SYS_PTRACE"),
        ("exec sleep 600", False, "no answer"),
    ],
    ids=["denied", "hangs"],
)
def test_stacks_come_from_inside_when_py_spy_fails(jobs, py_spy, holds_the_gil, says):
    write_script(jobs.folder, f"#!/bin/sh\n{py_spy}\n", "py-spy").chmod(0o700)
    source = f"""
        import ctypes
        from setups import *
        step = all_reduce_step(two_replicas())
        step(), step(), step()
        while True:
            ctypes.{"PyDLL" if holds_the_gil else "CDLL"}(None).sleep(600)  # stuck
    """
    run = jobs.trace(source, "--stall-after", 1, env={"PATH": f"{jobs.folder}:{os.environ['PATH']}"})
    (finding,) = run.wait_on(lambda r: [f for f in r.roster.findings() if jobs.line("stuck") in lines_of(f.culprits)])
    assert finding.kind == "long-pause"
    assert says in " ".join(finding.evidence)
    assert "from inside the process" in " ".join(finding.evidence)


def test_a_stuck_native_reader_is_named_with_its_pipe_and_its_native_frames(jobs):
    source = """
        from setups import *
        import tensorflow as tf
        step = all_reduce_step(two_replicas())
        os.mkfifo("rows")
        rows = tf.data.TextLineDataset(["train.py", "rows"]).prefetch(2)
        batches = iter(rows)
        fetch = tf.function(lambda: tf.strings.length(next(batches)) + tf.size(tf.sort([2, 1])))
        while True:
            step()
            fetch()  # stuck
    """
    run = jobs.trace(source, "--stall-after", 1, "--kill-after", 1)
    assert run.finish() == 124
    (finding,) = filter(ev.stands, run.recording().roster.findings())
    assert ([party.occupation for party in finding.culprits], lines_of(finding.culprits)) == (
        ["native-input"],
        {jobs.line("stuck")},
    )
    assert "It waits on rows." in finding.advice
    assert "Native frames, innermost first: tsl::PosixFileSystem::NewRandomAccessFile" in " ".join(finding.evidence)
    assert "rows" not in " ".join([finding.harmless.advice, *finding.harmless.evidence])
    assert "native: tsl::PosixFileSystem::NewRandomAccessFile" in tracetui("report", run.path).stdout


def test_a_thread_that_spins_in_native_code_is_paused_for_its_frames_only_at_the_end(jobs):
    source = """
        import ctypes, threading
        from setups import *
        strategy = two_replicas()
        step = all_reduce_step(strategy)
        step(), step(), step()
        if strategy.cluster_resolver.task_id == 1:
            taken = ctypes.c_int(-1)
            threading.Thread(target=lambda: ctypes.CDLL(None).pthread_spin_lock(ctypes.byref(taken))).start()
            threading.Event().wait()
        step()
    """
    run = jobs.trace(source, "--workers", 2, "--stall-after", 1, "--kill-after", 2)
    assert run.finish() == 124
    recording = run.recording()
    (finding,) = filter(ev.stands, recording.roster.findings())
    assert stuck_worker(finding)
    # Another dump may fall due while the job is ended, or of one worker while the other is paused.
    whole = (own for own in map(recording.stacks, recording.dumps()) if len(own) == 2)
    *earlier, last = (own for own in whole if own[0].t < recording.roster.ending.t)
    assert not any("native" in stacks.method + stacks.problem for dump in earlier for stacks in dump)
    latest = {stacks.process: stacks for dump in earlier for stacks in dump}
    paused = [stacks.process for stacks in last if "native" in stacks.method + stacks.problem]
    assert "worker:1" in [recording.roster.members[process].worker for process in paused]
    assert all(lacks_native_frames(latest[process]) for process in paused)  # on a busy host, worker:0 may be one


def test_the_default_demo_names_its_stuck_worker(jobs):
    done = tracetui("demo", cwd=jobs.folder)
    assert done.returncode == 124
    assert "STALL: worker:1 has not entered" in done.stderr
    assert "input pipeline" in done.stderr


def test_doctor_traces_a_trial_job(jobs):
    done = tracetui("doctor", cwd=jobs.folder)
    assert done.returncode == 0, done.stdout
    assert {("ok", "TensorFlow"), ("ok", "Collectives"), ("ok", "Stacks")} <= {
        tuple(line.split()[:2]) for line in done.stdout.splitlines()
    }
    isolated = tracetui("doctor", "--", sys.executable, "-S", cwd=jobs.folder)
    assert isolated.returncode == 1
    assert "problem" in isolated.stdout


def test_an_iterator_that_is_slow_to_close_is_no_stall(jobs):
    run = jobs.complete(
        """
        from setups import *
        import tensorflow as tf
        step = all_reduce_step(two_replicas())
        batches = iter(tf.data.Dataset.range(9))
        step(), step(), step()

        class Slow:
            def __del__(self):
                time.sleep(4)

        batches.stands_for_the_autotuner = Slow()
        del batches
        """,
        *("--stall-after", 1, "--kill-after", 0),
    )
    assert run.report()["findings"] == []


def test_ctrl_c_never_ends_a_debugger(jobs):
    source = """
        from setups import *
        step = all_reduce_step(two_replicas())
        step(), step(), step()
        breakpoint()
        print("went on")
    """
    run = jobs.trace(source, "--stall-after", 1, stdin=subprocess.PIPE)
    run.verdict(lambda finding: "debugger" in finding.advice)
    for presses in (1, 2, 3):
        run.press_ctrl_c()
        run.wait(lambda: run.stdout.count("KeyboardInterrupt") == presses)
    run.process.communicate(b"c\n")
    assert (run.finish(), "went on" in run.stdout, "ending the job" in run.stderr) == (0, True, False)


def test_a_worker_that_vanishes_is_named_and_a_restarted_cluster_clears_it(jobs):
    write_script(jobs.folder, HANG.replace("threading.Event().wait()", "os.path.exists('restart') or os._exit(3)"))
    addresses = [f"127.0.0.1:{port}" for port in free_ports(2)]
    launcher = f"""
        import os, subprocess, sys
        from setups import wait_for

        def start():
            configs = {[tf_config(addresses, 0), tf_config(addresses, 1)]!r}
            return [subprocess.Popen([sys.executable, "train.py"], env=dict(os.environ, TF_CONFIG=c)) for c in configs]

        first = start()
        wait_for("restart")
        for worker in first:
            worker.kill(), worker.wait()
        sys.exit(any([worker.wait() for worker in start()]))
    """
    run = jobs.run([sys.executable, write_script(jobs.folder, launcher, "launch.py")])
    assert run.verdict().summary.startswith("worker:1 exited with code 3 after 5 steps")
    run.tell("restart")
    assert run.finish() == 0
    facts = run.report()
    assert [(finding["kind"], bool(finding["cleared"])) for finding in facts["findings"]] == [("worker-exited", True)]
    assert [(worker["name"], worker["exit_code"]) for worker in facts["workers"]] == [("worker:0", 0), ("worker:1", 0)]
