"""Old kernels, gVisor, hung mounts and full disks, as far as this machine can imitate them."""

import json
import os
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from harness import HANG, ROOT, STAND_IN, TRACETUI, counts, free_ports, report, tf_config, wait_until, write_script
from simulated import Simulated
from test_supervisor import COUNTS_SIGNALS, awaits_signals

from tracetui.events import types as ev
from tracetui.recording import block_file, store, trimming
from tracetui.recording.blocks import BlockKind
from tracetui.recording.reader import Recording

KILLS_ITSELF = "import os, time, tensorflow\nwhile not os.path.exists('die'): time.sleep(0.01)\nos.kill(os.getpid(), 9)"


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    if not shutil.which("cc"):
        pytest.skip("there is no C compiler")
    library = tmp_path_factory.mktemp("machine") / "machine.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, ROOT / "tests/jobs/machine.c", "-ldl"], check=True)
    return {"LD_PRELOAD": library}


@pytest.mark.parametrize("lacks", [{"NO_PIDFD": 1}, {"NO_PIDFD": 1, "THIN_PROC": 1}], ids=["old Linux", "gVisor"])
@pytest.mark.parametrize("launcher", [[], ["sh", "-c", '"$@"; exit $?', "sh"]], ids=["alone", "in a shell"])
def test_a_killed_job_is_found_where_the_kernel_keeps_no_exit_code(jobs, machine, lacks, launcher):
    run = jobs.run([*launcher, sys.executable, "-c", KILLS_ITSELF], env=machine | lacks | STAND_IN)
    run.worker()
    run.tell("die")
    assert run.finish() == (137 if launcher else -9)
    assert run.verdict().summary == "worker:0 was killed by SIGKILL"


def live_detectors(run):
    everyone = psutil.process_iter(["ppid", "name"])
    return {process.pid for process in everyone if process.info == {"ppid": run.process.pid, "name": "cat"}}


def test_under_gvisor_a_signal_to_the_whole_group_reaches_the_job_once(jobs, machine):
    run, expected = jobs.trace(COUNTS_SIGNALS, env=machine | {"THIN_PROC": 1, "NO_PIDFD": 1}), ["ready"]
    for send, number in ((os.killpg, signal.SIGTERM), (os.kill, signal.SIGTERM), (os.killpg, signal.SIGUSR1)):
        run.wait(lambda: run.stdout.split() == expected)
        run.wait(lambda: awaits_signals(run))
        detectors = live_detectors(run)
        send(run.process.pid, number)
        if send is os.killpg:
            run.wait(lambda: live_detectors(run) - detectors)
        expected.append(number.name)
    run.wait(lambda: run.stdout.split() == expected)
    run.process.send_signal(signal.SIGUSR2)
    assert (run.finish(), run.stdout.split()) == (7, expected)


def test_under_gvisor_a_detector_that_is_slow_to_die_neither_doubles_a_signal_nor_swallows_the_next(jobs, machine):
    run = jobs.trace(COUNTS_SIGNALS, env=machine | {"THIN_PROC": 1, "NO_PIDFD": 1})
    run.wait(lambda: run.stdout)
    (detector,) = map(psutil.Process, run.wait(lambda: live_detectors(run)))
    detector.suspend()
    run.wait(lambda: detector.status() == psutil.STATUS_STOPPED)
    os.killpg(run.process.pid, signal.SIGTERM)
    channel = Path(f"/proc/{run.process.pid}/wchan")
    run.wait(lambda: "poll" in channel.read_text() or run.stdout.count("SIGTERM") > 1)
    detector.resume()
    run.wait(lambda: live_detectors(run) - {detector.pid} and awaits_signals(run) and "SIGTERM" in run.stdout)
    assert run.stdout.split() == ["ready", "SIGTERM"]
    run.process.send_signal(signal.SIGTERM)
    run.wait(lambda: run.stdout.split() == ["ready", "SIGTERM", "SIGTERM"])


@pytest.mark.tensorflow
def test_a_hung_mount_under_recordings_and_source_stops_no_verdict_alert_or_kill(jobs, machine):
    mount = jobs.folder / "nfs"
    mount.mkdir()
    write_script(mount, "import threading\ndef load(): threading.Event().wait()", "loader.py")
    hangs = f"""
    import os, sys, time; sys.path.append("{mount}"); import loader; sys.path.pop(); print("loaded", flush=True)"""
    waits = "while not os.path.exists('nfs.hung'): time.sleep(0.02)\n    for number"
    write_script(
        jobs.folder, hangs + HANG.replace("threading.Event().wait()", "loader.load()").replace("for number", waits)
    )
    addresses = [f"127.0.0.1:{port}" for port in free_ports(2)]
    flags = ["--kill-after", 1, "--on-finding", f"cat > {jobs.folder}/alert"]
    variables = machine | {"HUNG_MOUNT": mount, "TRACETUI_KEY": os.urandom(32).hex()}
    runs = [
        jobs.start(
            [*TRACETUI, "run", "--record", mount / "run.ttrace", *flags, "--", sys.executable, "train.py"],
            f"task{n}",
            env=variables | {"TF_CONFIG": tf_config(addresses, n)},
        )
        for n in range(2)
    ]
    runs[0].wait(lambda: all("joined the hub" in run.stderr and run.stdout for run in runs))
    (jobs.folder / "nfs.hung").touch()
    assert [run.finish() for run in runs] == [124, 124]
    for run in runs:
        assert "STALL: worker:1 has not entered" in run.stderr
        assert "lacks its end" in run.stderr
    assert json.loads((jobs.folder / "alert").read_text())["culprits"][0]["worker"] == "worker:1"


def test_a_source_file_on_a_hung_mount_has_its_line_numbers_without_their_text(jobs, machine):
    mount = jobs.folder / "nfs"
    mount.mkdir()
    script = write_script(mount, "import time\nopen('nfs.hung', 'w')\nimport tensorflow; time.sleep(600)")
    run = jobs.run([sys.executable, script], env=machine | STAND_IN | {"HUNG_MOUNT": mount})
    run.wait((jobs.folder / "nfs.hung").exists)
    control = run.control()

    def sleeping_frames(recording):
        control.take_stacks()
        threads = (t for sample in recording.events_before(BlockKind.STACKS, recording.end) for t in sample.threads)
        return [frame for thread in threads for frame in thread.frames if (frame.file, frame.line) == (str(script), 3)]

    assert {frame.text for frame in run.wait_on(sleeping_frames)} == {""}


def test_a_job_starts_under_a_scheduler_although_the_recordings_mount_hangs(jobs, machine):
    (jobs.folder / "nfs").mkdir()
    (jobs.folder / "nfs.hung").touch()
    variables = machine | {"HUNG_MOUNT": jobs.folder / "nfs", "SLURM_JOB_ID": 1, "TMPDIR": jobs.folder}
    run = jobs.start([*TRACETUI, "run", "--record", jobs.folder / "nfs/a.ttrace", "--", "echo", "ran"], env=variables)
    assert (run.finish(), run.stdout) == (0, "ran\n")
    assert report(*jobs.folder.glob("echo-*.ttrace"))["exit_code"] == 0


def test_spans_that_a_full_disk_costs_are_counted_and_the_newest_are_kept(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(store, "MOST_QUEUED_BYTES", 20_000)
    job, limits = Simulated(tmp_path / "run.ttrace"), resource.getrlimit(resource.RLIMIT_FSIZE)
    job.flush()
    resource.setrlimit(resource.RLIMIT_FSIZE, (job.path.stat().st_size + 10, limits[1]))
    try:
        for _ in range(300):
            job.steps(10)
            job.flush()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    recording, facts = Recording(job.finish()), report(job.path)
    written = sum(block.items for block in recording.index[BlockKind.SPANS])
    assert 0 < facts["dropped_events"] == 300 * 10 * 4 - written
    assert (counts(facts), facts["damage"]) == ([(3000, 3000)] * 2, [])
    assert len(recording.spans(job.now - 20_000, job.now))
    assert capsys.readouterr().out.count("cannot write") == 1


def stall(job, number, **fields):
    words = {"summary": f"stall {number}", "advice": os.urandom(100).hex()}
    return ev.Finding(t=job.now, id=number, kind="no-progress", severity="stall", began=job.now, **words, **fields)


@pytest.mark.parametrize("flood", ["output", "stacks", "findings", "versions", "vitals"])
def test_nothing_takes_a_recording_far_past_its_size_limit(tmp_path, monkeypatch, flood):
    monkeypatch.setattr(trimming, "MOST_CLEARED_FINDINGS", 20)
    job = Simulated(tmp_path / "run.ttrace", size_limit=100_000)
    job.add(stall(job, 1, raised=job.now))
    for number in range(2, 300):
        text = os.urandom(2000).hex()
        floods = {
            "output": [ev.Output(t=job.now, worker="", lines=[text])],
            "stacks": [ev.Stacks(t=job.now, process=1, problem=text)],
            "findings": [stall(job, number, raised=job.now, cleared=job.now), ev.Output(t=0, worker="", lines=[text])],
            "versions": [stall(job, 1, evidence=[text])],
            "vitals": [ev.Vitals(t=int.from_bytes(os.urandom(6)), process=1) for _ in range(200)],
        }
        job.add(*floods[flood])
        job.steps(10)
        job.flush()
        assert job.path.stat().st_size < 130_000
    facts = report(job.finish())
    assert (counts(facts), facts["findings"][0]["summary"]) == ([(2980, 2980)] * 2, "stall 1")


def test_our_own_notes_never_grow_past_what_our_reader_takes(tmp_path, monkeypatch):
    for module in (trimming, block_file):
        monkeypatch.setattr(module, "MOST_NOTE_BYTES", 200_000)
    job = Simulated(tmp_path / "run.ttrace")
    for number in range(400):
        job.site(100 + number, 1, name="n" * 1000)
        job.add(stall(job, 1, evidence=[f"{number:1000}"]))
        job.step()
        job.flush()
    roster = Recording(job.finish(124)).roster
    assert (roster.findings()[0].evidence[0].strip(), roster.finished.code) == ("399", 124)
    assert ["later ones are left out" in text for text in roster.limitations] == [True]


PRINTS = """
    import os, time
    print("x" * 20000, flush=True)
    while not os.path.exists("go"):
        time.sleep(0.01)
    for number in range(20000):
        print(number, "x" * 80, flush=True)
    open("done", "w")
"""
DETACHED = """
import sys
from tracetui.job.settings import Settings
from tracetui.job.supervisor import start_detached
start_detached([sys.executable, "train.py"], Settings([], sys.argv[1], logs={"": sys.argv[2]}), None)
"""


@pytest.mark.parametrize("fault", ["full disk", "hung mount", "our processes are killed", "none"])
def test_with_the_ui_the_jobs_print_works_whatever_happens_to_its_log(jobs, machine, fault):
    write_script(jobs.folder, PRINTS)
    log = jobs.folder / "nfs-job.log"
    for path in (log, jobs.folder / "run.ttrace"):
        path.touch()
    command = [sys.executable, "-c", DETACHED, jobs.folder / "run.ttrace", "/dev/full" if fault == "full disk" else log]
    run = jobs.recorded(command, env=machine | {"HUNG_MOUNT": jobs.folder / "nfs"})
    run.recording()
    if fault == "hung mount":
        run.tell("nfs.hung")
    elif fault == "our processes are killed":
        wait_until(lambda: log.stat().st_size)
        for process in (run.collector().parent(), run.collector()):
            process.kill()
    run.tell("go")
    run.wait((jobs.folder / "done").exists)
    if fault in ("none", "our processes are killed"):
        run.wait(lambda: not run.processes())
        assert log.read_text().count("x" * 80 + "\n") == 20001
    if fault == "none":
        last = next(run.recording().events_before(BlockKind.OUTPUT, run.recording().roster.finished.t))
        assert last.lines[-1].startswith("19999 ")
