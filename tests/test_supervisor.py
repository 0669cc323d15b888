"""Headless, the job's streams, signals and exit code are its own. None of this needs TensorFlow."""

import os
import pty
import signal
import stat
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from harness import STAND_IN, TRACETUI, environment, is_gone, tracetui, wait_until

from tracetui.collector.processes.procfs import signal_thread
from tracetui.events.kinds import MilestoneKind

COUNTS_SIGNALS = """
    import os, signal, sys, time
    for number in (signal.SIGTERM, signal.SIGUSR1, signal.SIGINT):
        signal.signal(number, lambda number, frame: os.write(1, signal.Signals(number).name.encode() + b" "))
    signal.signal(signal.SIGUSR2, lambda *_: sys.exit(7))
    os.write(1, b"ready ")
    while True:
        time.sleep(0.01)
"""


def awaits_signals(run):
    """With no timeout. One that comes in the short wait after another is taken together with that."""
    channel, call = (Path(f"/proc/{run.process.pid}/{name}").read_text() for name in ("wchan", "syscall"))
    return "sigtimedwait" in channel and call.split()[3:4] == ["0x0"]


@pytest.mark.parametrize("script, code", [("exit 0", 0), ("exit 3", 3), ("kill -TERM $$", -15), ("kill -KILL $$", -9)])
def test_the_exit_status_is_the_jobs(jobs, script, code):
    run = jobs.run(["sh", "-c", script])
    assert run.finish() == code
    assert run.report()["exit_code"] == code


def test_streams_environment_and_signal_state_are_unchanged(tmp_path):
    script = (
        "cat; echo err >&2; env | grep -v -e ^TRACETUI_FOLDER= -e ^PYTHONPATH= | sort; "
        "grep ^Sig[BI] /proc/self/status; ls /proc/self/fd"
    )
    variables = {"LANG": "C", "LC_CTYPE": "", "LC_ALL": ""}
    plain = subprocess.run(
        ["sh", "-c", script], input="in\n", capture_output=True, text=True, cwd=tmp_path, env=environment(**variables)
    )
    traced = tracetui("run", "--", "sh", "-c", script, input="in\n", cwd=tmp_path, env=variables)
    assert traced.stdout == plain.stdout
    assert [line for line in traced.stderr.splitlines() if not line.startswith("tracetui: ")] == ["err"]


@pytest.mark.parametrize("send", [os.kill, os.killpg], ids=["to the supervisor", "to the whole group"])
def test_each_signal_reaches_the_job_once_and_never_escalates(jobs, send):
    run, expected = jobs.trace(COUNTS_SIGNALS), ["ready"]
    for number in (signal.SIGUSR1, signal.SIGTERM, signal.SIGUSR1, signal.SIGINT, signal.SIGTERM, signal.SIGINT):
        run.wait(lambda: run.stdout.split() == expected)
        run.wait(lambda: awaits_signals(run))
        send(run.process.pid, number)
        expected.append(number.name)
    run.wait(lambda: run.stdout.split() == expected)
    os.kill(run.process.pid, signal.SIGUSR2)
    assert run.finish() == 7
    assert run.stdout.split() == expected


def test_an_interrupt_to_the_supervisor_and_then_its_group_is_no_second_ctrl_c(jobs):
    """`timeout -s INT` sends those. A real second one would be answered, since this job is slow to exit."""
    source = f"""
        import atexit, textwrap
        atexit.register(exec, textwrap.dedent({COUNTS_SIGNALS.replace("sys.exit", "os._exit")!r}), {{}})
        import tensorflow
    """
    run = jobs.trace(source, env=STAND_IN)
    run.wait_on(lambda recording: any(MilestoneKind.EXITING in m.milestones for m in recording.roster.members.values()))
    run.wait(lambda: "ready" in run.stdout)
    supervisor = psutil.Process(run.process.pid)
    supervisor.suspend()
    run.wait(lambda: supervisor.status() == psutil.STATUS_STOPPED)
    signal_thread(supervisor.pid, supervisor.pid, signal.SIGINT)  # queued apart, so that the two do not merge
    os.killpg(supervisor.pid, signal.SIGINT)
    supervisor.resume()
    run.wait_on(lambda recording: recording.roster.ending)
    supervisor.send_signal(signal.SIGUSR2)
    assert (run.finish(), "once more" in run.stderr) == (7, False)


def test_a_child_that_a_thread_forked_ends_with_its_last_thread(jobs):
    source = """
        import os, sys, threading
        import tensorflow
        def fork():
            if child := os.fork():
                print(os.waitpid(child, 0)[1])
            sys.exit()
        forking = threading.Thread(target=fork)
        forking.start()
        forking.join()
    """
    assert jobs.complete(source, env=STAND_IN).stdout == "0\n"


def test_a_terminal_and_pdb_work(jobs):
    source = "import os; print('terminal', os.isatty(0), os.isatty(1)); answer = 6 * 7; breakpoint(); print('went on')"
    ours, theirs = pty.openpty()
    run = jobs.run([sys.executable, "-c", source], stdin=theirs, stdout=theirs)
    os.set_blocking(ours, False)
    screen = bytearray()

    def shows(text):
        with open(ours, "rb", closefd=False) as terminal:
            screen.extend(terminal.read() or b"")
        return text in screen

    for prompt, typed in ((b"(Pdb)", b"p answer\n"), (b"42", b"c\n"), (b"went on", b"")):
        run.wait(lambda: shows(prompt))
        os.write(ours, typed)
    assert run.finish() == 0
    assert b"terminal True True" in screen


@pytest.mark.parametrize(
    "arguments, code, says",
    [
        (["--", "no-such-program"], 127, "command not found: no-such-program"),
        (["--", "train.py"], 126, "try `tracetui run -- python train.py`"),
        (["--record", "/proc/run.ttrace", "--", "true"], 2, "cannot record to /proc/run.ttrace"),
        (["--record", "train.py", "--", "true"], 2, "never overwritten"),
        (["--record", ".", "--", "true"], 2, "it is a folder"),
        (["--kill-after", "soon", "--", "true"], 2, "--kill-after takes a time"),
        (["--stall-after", "nan", "--", "true"], 2, "--stall-after takes a time"),
        (["--hub", "login1", "--", "true"], 2, "is not HOST:PORT"),
    ],
)
def test_bad_input_gets_one_clear_line_and_leaves_nothing(tmp_path, arguments, code, says):
    (tmp_path / "train.py").write_text("mine")
    done = tracetui("run", *arguments, cwd=tmp_path)
    assert (done.returncode, done.stderr.count("\n")) == (code, 1)
    assert says in done.stderr
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("train.py", "mine")]


def test_a_job_without_tensorflow_is_told_so(jobs):
    run = jobs.complete("print('hello')")
    assert run.stdout == "hello\n"
    assert run.stderr.count("nothing was traced") == 1


def test_files_are_private_and_credentials_are_masked(jobs, tmp_path):
    (tmp_path / "tmp").mkdir()
    command = ["sh", "-c", "until [ -e finish ]; do sleep 0.02; done", "--api-key", "hunter2", "https://me:hunter2@x/"]
    run = jobs.run(command, env={"TMPDIR": tmp_path / "tmp"})
    recording = run.recording()
    (folder,) = (tmp_path / "tmp").iterdir()
    assert (stat.S_IMODE(folder.stat().st_mode), stat.S_IMODE(run.path.stat().st_mode)) == (0o700, 0o600)
    assert recording.roster.jobs[0].command[3:] == ["--api-key", "***", "https://***@x/"]
    assert run.report()["state"] == "running"
    run.tell("finish")
    assert run.finish() == 0
    assert not folder.exists()


def test_a_crashs_folder_is_removed_by_the_next_run_and_a_live_one_is_not(jobs, tmp_path):
    temporary = tmp_path / ("long name é " * 12)
    temporary.mkdir()
    crashed, live = (jobs.run(["sleep", "600"], name=name, env={"TMPDIR": temporary}) for name in ("crashed", "live"))
    crashed.recording(), live.recording()
    for process in (crashed.collector(), *crashed.processes()):
        process.suspend()
    crashed.kill()
    assert len(list(temporary.iterdir())) == 2
    assert jobs.run(["true"], env={"TMPDIR": temporary}).finish() == 0
    assert len(list(temporary.iterdir())) == 1
    assert (live.control().watch(), crashed.report()["state"]) == (True, "cut short")


def test_the_job_outlives_the_supervisor_and_is_still_recorded(jobs):
    run = jobs.run(["sh", "-c", "touch began; until [ -e finish ]; do sleep 0.02; done; echo done"])
    run.wait((jobs.folder / "began").exists)
    collector = run.collector()
    run.process.kill()
    run.tell("finish")
    wait_until(lambda: is_gone(collector))
    assert (run.stdout, run.report()["state"]) == ("done\n", "finished")


def test_tasks_that_share_a_folder_get_a_recording_each(tmp_path):
    for rank in range(2):
        assert (
            tracetui("run", "--record", "job.ttrace", "--", "true", cwd=tmp_path, env={"SLURM_PROCID": rank}).returncode
            == 0
        )
    assert len(list(tmp_path.glob("job*.ttrace"))) == 2


def test_an_unwritable_folder_sends_the_recording_to_the_state_folder(tmp_path):
    assert tracetui("run", "--", "true", cwd="/proc", env={"XDG_STATE_HOME": tmp_path}).returncode == 0
    assert len(list(tmp_path.glob("tracetui/recordings/true-*.ttrace"))) == 1


def test_a_local_workers_port_is_kept_for_it(jobs):
    source = """
        import errno, json, os, socket
        config = json.loads(os.environ["TF_CONFIG"])
        port = int(config["cluster"]["worker"][config["task"]["index"]].split(":")[1])
        try:
            socket.socket().bind(("127.0.0.1", port))
        except OSError as error:
            os.write(1, f"{errno.errorcode[error.errno]}\\n".encode())
        socket.create_server(("", port)).close()
    """
    assert jobs.complete(source, "--workers", 2).stdout.split() == ["EADDRINUSE"] * 2


def test_a_nested_run_works(jobs):
    run = jobs.run([*TRACETUI, "run", "--record", "inner.ttrace", "--", "sh", "-c", "exit 4"])
    assert run.finish() == 4
    assert (jobs.folder / "inner.ttrace").stat().st_size


def test_a_bare_import_loads_only_the_standard_library():
    source = "import sys; before = set(sys.modules); import tracetui; print(*set(sys.modules) - before)"
    loaded = subprocess.check_output([sys.executable, "-c", source], text=True).split()
    assert {name.partition(".")[0] for name in loaded} - sys.stdlib_module_names == {"tracetui"}


LISTS_SIGNALS = """
    import os, signal
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    os.write(1, b"0 ")
    while True:
        os.write(1, b"%d " % signal.sigwait(signal.valid_signals()))
"""


@pytest.mark.parametrize("send", [os.kill, os.killpg], ids=["to the supervisor", "to the whole group"])
def test_every_signal_that_can_be_passed_on_is_and_harms_none_of_our_processes(jobs, send):
    run, expected = jobs.trace(LISTS_SIGNALS, prefix=["nohup"]), [0]
    run.recording()
    collector = run.collector()
    numbers = sorted(signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP})
    for burst in [*([number] for number in numbers), [signal.SIGRTMIN] * 3, [signal.SIGUSR1]]:
        run.wait(lambda: list(map(int, run.stdout.split())) == expected)
        run.wait(lambda: awaits_signals(run))
        for number in burst:
            send(run.process.pid, number)
        expected += burst
    run.wait(lambda: list(map(int, run.stdout.split())) == expected)
    assert not is_gone(collector)


@pytest.mark.parametrize("continued", ["supervisor", "job"])
def test_the_supervisor_stops_and_goes_on_with_its_job(jobs, continued):
    run = jobs.trace(COUNTS_SIGNALS, start_new_session=False, process_group=0)
    run.wait(lambda: run.stdout)
    both = {"supervisor": psutil.Process(run.process.pid)}
    both["job"] = next(child for child in both["supervisor"].children() if "train.py" in child.cmdline())
    run.process.send_signal(signal.SIGTSTP)
    run.wait(lambda: all(process.status() == psutil.STATUS_STOPPED for process in both.values()))
    both[continued].resume()
    both["supervisor"].send_signal(signal.SIGUSR2)
    assert run.finish() == 7


BROKEN = {
    "an existing file": ("", "taken", True),
    "an unwritable folder": ("", "/proc/run.ttrace", True),
    "a missing folder": ("", "no/such/run.ttrace", True),
    "no temporary folder": ("import tempfile; tempfile.tempdir = '/proc'", "run.ttrace", True),
    "a full disk": ("import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))", "run.ttrace", False),
    "no collector": ("sys.executable = '/nonexistent'", "run.ttrace", False),
    "a collector that dies": ("sys.executable = '/bin/false'", "run.ttrace", False),
}


@pytest.mark.parametrize("installed", [False, True], ids=["run", "install"])
@pytest.mark.parametrize("fault", BROKEN)
def test_under_a_scheduler_nothing_of_ours_keeps_the_job_from_starting(tmp_path, fault, installed):
    breaking, record, is_recorded = BROKEN[fault]
    (tmp_path / "taken").write_text("mine")
    arguments = ["tracetui", "run", "--record", record, "--", "sh", "-c", "echo ran; exit 3"]
    starts = f"sys.argv = {arguments}; import tracetui.__main__"
    if installed:
        starts = f"import tracetui; tracetui.install({record!r}); print('ran'); sys.exit(3)"
    variables = environment(KUBERNETES_SERVICE_HOST="set", XDG_STATE_HOME=tmp_path, TRACETUI_DEBUG="/proc/debug")
    command = [sys.executable, "-c", f"import sys\n{breaking}\n{starts}"]
    done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert (done.returncode, done.stdout, "Traceback" in done.stderr) == (3, "ran\n", False)
    assert (tmp_path / "taken").read_text() == "mine"
    if is_recorded:
        wait_until(lambda: [path for path in tmp_path.rglob("*") if path.is_file() and path.stat().st_size > 100])
    else:
        assert "untraced" in done.stderr
