"""Any process may get no CPU for seconds. That must change no verdict, and harm no job."""

import os
import signal
import sys

import psutil
import pytest
from harness import STAND_IN, STRONG_KEY, TRACETUI, free_ports, tf_config, wait_until, write_script
from test_supervisor import COUNTS_SIGNALS, awaits_signals

from tracetui.collector.processes import procfs
from tracetui.events import types as ev
from tracetui.events.types import SECOND
from tracetui.hub import protocol

ENDS_WHEN_TOLD = """
    import json, os, signal, sys, time, tensorflow

    def end(*_):
        is_slow = json.loads(os.environ["TF_CONFIG"])["task"]["index"]
        while is_slow and not os.path.exists("end"):
            time.sleep(0.01)
        os._exit(143)

    signal.signal(signal.SIGTERM, end)
    os.write(1, b"up ")
    time.sleep(600)
"""


def faults(run):
    return [finding["kind"] for finding in run.report()["findings"] if finding["severity"] != "note"]


def stop(process):
    process.suspend()
    wait_until(lambda: process.status() == psutil.STATUS_STOPPED)
    return process


def until_recorded(run, t):
    run.wait_on(lambda recording: recording.end > t)


def test_a_second_signal_makes_no_fault_of_an_exit_on_the_first(jobs):
    run = jobs.trace(ENDS_WHEN_TOLD, "--workers", 2, env=STAND_IN)
    run.wait(lambda: run.stdout.count("up") == 2)
    os.killpg(run.process.pid, signal.SIGTERM)
    run.wait_on(lambda recording: recording.roster.exited)
    until_recorded(run, ev.now() + 2 * SECOND)
    again = ev.now()
    os.killpg(run.process.pid, signal.SIGTERM)
    run.wait_on(lambda recording: recording.roster.ending.t >= again)
    run.tell("end")
    assert (run.finish(), faults(run)) == (143, [])


def test_a_cancelled_job_has_no_fault_though_its_supervisor_is_late(jobs):
    run = jobs.trace(ENDS_WHEN_TOLD, "--workers", 2, env=STAND_IN)
    run.wait(lambda: run.stdout.count("up") == 2)
    run.tell("end")
    supervisor = stop(psutil.Process(run.process.pid))
    os.killpg(run.process.pid, signal.SIGTERM)
    run.wait_on(lambda recording: len(recording.roster.exited) == 2)
    until_recorded(run, ev.now() + 2 * SECOND)
    supervisor.resume()
    assert (run.finish(), faults(run)) == (143, [])


def test_a_run_waits_for_its_verdict_while_a_helper_is_slow_to_leave(jobs):
    source = """
        import os, subprocess, sys, tensorflow
        leaves = "import time; t = time.time(); print(flush=True)\\nwhile time.time() < t + 1: pass"
        subprocess.Popen([sys.executable, "-c", leaves], stdout=subprocess.PIPE).stdout.readline()
        os._exit(3)
    """
    run = jobs.trace(source, "--workers", 1, env=STAND_IN)
    assert run.finish() == 3 and "exited with code 3" in run.stderr


def test_a_hub_that_pauses_still_hears_why_a_worker_went(jobs):
    hub_address, *workers = (f"127.0.0.1:{port}" for port in free_ports(3))
    key = {"TRACETUI_KEY": STRONG_KEY}
    hub = jobs.recorded([*TRACETUI, "hub", "--listen", hub_address, "--record", "hub.ttrace"], "hub", env=key)
    source = """
        import os, sys, time, tensorflow
        while not os.path.exists(f"fail-{sys.argv[1]}"):
            time.sleep(0.01)
        1 / 0
    """
    command = [sys.executable, write_script(jobs.folder, source)]
    variables = [key | STAND_IN | {"TF_CONFIG": tf_config(workers, number)} for number in range(2)]
    runs = [jobs.run([*command, n], "--hub", hub_address, name=f"run{n}", env=variables[n]) for n in range(2)]
    hub.wait(lambda: all("joined the hub" in run.stderr for run in runs))
    paused = stop(psutil.Process(hub.process.pid))
    began = ev.now()
    wait_until(lambda: ev.now() > began + 1.2 * SECOND)  # a ping is unanswered by then
    runs[1].tell("fail-1")
    wait_until(lambda: ev.now() > began + protocol.SILENCE + SECOND // 5)
    paused.resume()
    assert hub.verdict(lambda finding: finding.kind == "worker-raised").culprits[0].worker == "worker:1"


@pytest.mark.parametrize("name", ["py-spy", "gdb"])
def test_a_worker_that_someones_py_spy_pauses_is_called_stopped_only_if_that_lasts(jobs, name):
    source = """
        import ctypes, sys, time
        libc = ctypes.CDLL(None)
        libc.prctl(15, sys.argv[2].encode())  # PR_SET_NAME
        print(time.time_ns() // 1000, flush=True)
        libc.ptrace(0x4206, int(sys.argv[1]), 0, 0)  # PTRACE_SEIZE
        libc.ptrace(0x4207, int(sys.argv[1]), 0, 0)  # PTRACE_INTERRUPT
        time.sleep(600)
    """
    run = jobs.trace("import tensorflow, time; time.sleep(600)", env=STAND_IN)
    pid, script = run.worker().pid, write_script(jobs.folder, source, "tracer.py")
    tracer = jobs.start([sys.executable, script, pid, name], name)
    member = run.wait_on(lambda r: (member := r.roster.layout.workers["worker:0"]).stopped and member)
    paused_at = int(tracer.stdout)
    assert name == "gdb" or not member.stops.holds_at(paused_at + 5 * SECOND)


def test_a_supervisor_that_is_stopped_just_after_a_signal_goes_on(jobs):
    run = jobs.trace(COUNTS_SIGNALS)
    run.wait(lambda: run.stdout and awaits_signals(run))
    supervisor = psutil.Process(run.process.pid)
    supervisor.send_signal(signal.SIGUSR1)
    for _ in range(1_000_000):  # it then waits for more signals, too briefly for `wait_until`
        if not procfs.pending_signals(supervisor.pid) and supervisor.status() != psutil.STATUS_RUNNING:
            break
    stop(supervisor)
    until_recorded(run, ev.now() + SECOND // 10)
    supervisor.resume()
    run.wait(lambda: "SIGUSR1" in run.stdout)
    supervisor.send_signal(signal.SIGUSR2)
    assert run.finish() == 7
