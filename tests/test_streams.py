"""The caller's descriptors are the job's alone, and no state of them harms a command."""

import json
import os
import pty
import select
import subprocess
import sys

import pytest
from harness import HANG, PATIENCE_S, ROOT, STAND_IN, TRACETUI, environment, report, tracetui, write_script

SAMPLE = ROOT / "tests/formats/version-2.ttrace"
LEAVES_A_DAEMON = """
    import os, subprocess, sys, time
    while not os.path.exists("finish"):
        time.sleep(0.01)
    quiet = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.DEVNULL)
    subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"], **quiet)
"""


def reaches_its_end(pipe):
    while select.select([pipe], [], [], PATIENCE_S)[0]:
        if not os.read(pipe, 1 << 16):
            return True
    return False


@pytest.mark.parametrize("installed", [False, True], ids=["run", "install"])
def test_a_collector_that_stays_or_is_stopped_holds_no_pipe(jobs, installed):
    ours, theirs = os.pipe()
    streams = {"stdout": theirs, "stderr": theirs, "pass_fds": [theirs]}
    if installed:
        write_script(jobs.folder, "    import tracetui; tracetui.install('run.ttrace')" + LEAVES_A_DAEMON)
        run = jobs.recorded([sys.executable, "train.py"], **streams)
    else:
        run = jobs.trace(LEAVES_A_DAEMON, **streams)
    os.close(theirs)
    run.recording()
    collector = run.collector()
    if installed:
        collector.suspend()
    run.tell("finish")
    assert reaches_its_end(ours)
    assert collector in run.processes()


def test_what_the_job_closes_is_closed_while_it_runs(jobs):
    ours, theirs = os.pipe()
    run = jobs.run(["bash", "-c", f"exec >&- {theirs}>&- sleep 600"], stdout=theirs, pass_fds=[theirs])
    os.close(theirs)
    assert reaches_its_end(ours)
    assert run.process.poll() is None


def test_an_alert_command_is_heard_and_what_it_leaves_running_holds_no_pipe(jobs):
    source = "import os, time, tensorflow; time.sleep(1); os._exit(3)"
    command = [*TRACETUI, "run", "--on-finding", "echo paged; sleep 600 &", "--", sys.executable, "-c", source]
    run = jobs.start(["sh", "-c", '"$@" 2>&1 | cat', "sh", *command], env=STAND_IN)
    assert run.finish() == 0
    assert "paged\n" in run.stdout


@pytest.mark.parametrize("through", ["2>&1 | cat", ">&2"])
def test_findings_still_reach_stderr_once_the_command_has_left_its_worker_behind(jobs, through):
    worker = "import os, time, tensorflow\nwhile not os.path.exists('die'): time.sleep(0.01)\nos._exit(3)"
    script = f'"$0" -c "{worker}" & "$0" -c "import time, tensorflow; time.sleep(600)" & sleep 1'
    command = [*TRACETUI, "run", "--record", "run.ttrace", "--", "sh", "-c", script, sys.executable]
    run = jobs.recorded(["sh", "-c", f'{{ "$@"; touch left; }} {through}', "sh", *command], env=STAND_IN)
    run.wait((jobs.folder / "left").exists)
    run.wait_on(lambda recording: len(recording.roster.members) == 2)
    (dying,) = (p for p in run.processes() if p.cmdline()[2:] == [worker])
    dying.send_signal(11)
    run.wait(lambda: "SIGSEGV" in run.stdout + run.stderr or "ended abruptly" in run.stdout + run.stderr)


@pytest.mark.parametrize("through, waits", [("2>&1 | cat", "PyDLL"), (">&2", "CDLL")], ids=["GIL held", "a file"])
def test_under_install_findings_reach_the_jobs_stderr(jobs, through, waits):
    source = f"import ctypes, tracetui; tracetui.install(); import tensorflow; ctypes.{waits}(None).sleep(600)"
    run = jobs.start(["sh", "-c", f'"$@" {through}', "sh", sys.executable, "-c", source], env=STAND_IN)
    run.wait(lambda: "tracetui: TensorFlow 2.0 is older" in run.stdout + run.stderr)


@pytest.mark.parametrize("closed", ["<&-", ">&-", "2>&-", "<&- >&- 2>&-", "2>/dev/full"])
@pytest.mark.parametrize("installed", [False, True], ids=["run", "install"])
def test_closed_streams_stay_closed_for_the_job_and_it_is_recorded(jobs, closed, installed):
    lists = (
        "import os; seen = [os.path.exists(f'/proc/self/fd/{n}') for n in range(3)]; open('seen', 'w').write(str(seen))"
    )
    command = [*TRACETUI, "run", "--record", "run.ttrace", "--", sys.executable, "-c", lists]
    if installed:
        command = [sys.executable, "-c", f"import tracetui; tracetui.install('run.ttrace'); {lists}"]
    run = jobs.recorded(["sh", "-c", f'exec "$@" {closed}', "sh", *command])
    assert run.finish() == 0
    run.wait_on(lambda recording: recording.roster.finished)
    assert (jobs.folder / "seen").read_text() == str([word not in closed.split() for word in ("<&-", ">&-", "2>&-")])
    assert "Traceback" not in run.stderr


@pytest.mark.parametrize(
    "arguments, fault",
    [
        (["report", SAMPLE], "full"),
        (["report", SAMPLE], "broken"),
        (["report", "--json", SAMPLE], "broken"),
        (["report", "--json", SAMPLE], "closed"),
        (["demo", "--list"], "full"),
        (["doctor"], "broken"),
        (["--help"], "full"),
        (["--version"], "broken"),
    ],
)
def test_output_that_cannot_be_written_gets_one_line_and_exit_code_2(arguments, fault):
    ours, theirs = os.pipe()
    os.close(ours)
    redirection = {"full": ">/dev/full", "closed": ">&-", "broken": ""}[fault]
    command = ["sh", "-c", f'exec "$@" {redirection}', "sh", *TRACETUI, *arguments]
    done = subprocess.run(command, stdout=theirs, stderr=subprocess.PIPE, text=True, env=environment())
    os.close(theirs)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "cannot write to standard output" in done.stderr


def test_a_usage_error_exits_2_although_stderr_is_full():
    with open("/dev/full", "w") as full:
        assert tracetui("report", "--no-such-option", capture_output=False, stderr=full).returncode == 2


def test_with_stderr_redirected_a_run_is_headless_and_a_replay_draws_on_the_terminal(jobs):
    ours, theirs = pty.openpty()
    terminal = {"stdin": theirs, "stdout": theirs, "env": {"TERM": "xterm"}}
    run = jobs.start([*TRACETUI, "run", "--", "sh", "-c", "echo mine >&2"], **terminal)
    assert (run.finish(), "mine\n" in run.stderr, "\x1b" in run.stderr) == (0, True, False)
    replay, screen = jobs.start([*TRACETUI, "replay", SAMPLE], "replay", **terminal), b""
    while b"Timeline" not in screen:
        assert select.select([ours], [], [], PATIENCE_S)[0]
        screen += os.read(ours, 1 << 16)
    assert replay.stderr == ""


@pytest.mark.tensorflow
def test_every_stall_is_announced_although_its_words_repeat(jobs):
    waits = f"""while open("{jobs.folder}/alerts").read().count('"cleared": null') < number // 3: __import__("time").sleep(0.02)"""
    source = HANG.replace("number == 5", "number in (3, 6)").replace("threading.Event().wait()", waits)
    (jobs.folder / "alerts").touch()
    run = jobs.complete(source, "--workers", 2, "--stall-after", 1, "--on-finding", "cat >> alerts")
    stalls = [finding for finding in report(run.path)["findings"] if finding["severity"] == "stall"]
    assert run.stderr.count("STALL: ") >= run.stderr.count("cleared after") == len(stalls) >= 2
    alerts = list(map(json.loads, (jobs.folder / "alerts").read_text().splitlines()))
    for stall in stalls:
        assert [alert["cleared"] for alert in alerts if alert["id"] == stall["id"]] == [None, stall["cleared"]]
    assert [alert["job"] for alert in alerts] == [report(run.path)["job"]] * 2 * len(stalls)
