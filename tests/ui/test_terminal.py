"""The real commands in a real terminal."""

import shutil
import sys
from contextlib import ExitStack, suppress

import psutil
import pytest
from terminal import Terminal, wait_for

from tracetui.recording.reader import Recording

pytestmark = pytest.mark.skipif(not shutil.which("tmux"), reason="needs tmux")
JOB = """\
import os, time
print("job", os.getpid(), "is up", flush=True)
while not os.path.exists("finish"):
    time.sleep(0.05)
raise SystemExit(3)
"""


@pytest.fixture
def tracetui(tmp_path):
    """Opens a terminal on a command of ours."""
    (tmp_path / "job.py").write_text(JOB)
    with ExitStack() as terminals:
        yield lambda *words: terminals.enter_context(Terminal([sys.executable, "-m", "tracetui", *words], cwd=tmp_path))
    (tmp_path / "finish").touch()


@pytest.fixture
def record(tmp_path):
    return tmp_path / "job.ttrace"


def start(tracetui, record):
    terminal = tracetui("run", "--record", record, "--", sys.executable, "job.py")
    pid = terminal.shows("is up", "● live").partition(" is up")[0].split()[-1]
    return terminal, psutil.Process(int(pid))


def is_over(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def test_detach_then_two_viewers_attach_and_one_stops_the_job(tracetui, record):
    first, job = start(tracetui, record)
    first.press("q")
    first.shows("Detach")
    first.press("d")
    first.shows("tracetui attach", "job.ttrace", "exit code 0")
    assert not is_over(job)

    second, third = tracetui("attach", record), tracetui("attach", record)
    second.shows("is up", "● live")
    third.shows("is up", "● live")
    second.press("C-c")
    second.shows("Stop")
    second.press("s")
    second.shows("job.ttrace", "exit code")
    third.shows("replay")
    assert is_over(job) and Recording(record).roster.ending


def test_a_dropped_connection_ends_the_viewer_and_not_the_job(tracetui, record):
    terminal, job = start(tracetui, record)
    [viewer] = psutil.Process(int(terminal.tmux("display-message", "-p", "#{pane_pid}"))).children()
    terminal.close()
    wait_for(lambda: is_over(viewer), lambda: "the viewer outlived its terminal")
    tracetui("attach", record).shows("is up", "● live")
    assert not is_over(job)


def test_resizes_and_stays_open_after_the_job_ends(tracetui, record):
    terminal, _ = start(tracetui, record)
    for width, height in (150, 45), (30, 8), (80, 24):
        terminal.resize(width, height)

        def fills(width=width, height=height):
            lines = terminal.screen().splitlines()
            return len(lines) == height and len(lines[1]) == width and (height < 24 or "quit" in lines[-1])

        wait_for(fills, terminal.screen)
    record.with_name("finish").touch()
    terminal.shows("exited with code 3", "replay")
    terminal.press("q")
    terminal.shows("job.ttrace", "exit code 3")


def test_a_replay_copies_over_the_wire_and_leaves_its_verdict_behind(tracetui, hung):
    terminal = tracetui("replay", hung)
    terminal.tmux("set-option", "-s", "set-clipboard", "on")
    terminal.shows("STALLED")
    terminal.press("c")
    wait_for(lambda: "STALL: worker:1" in terminal.tmux("list-buffers"), terminal.screen)
    terminal.press("q")
    assert "Timeline" not in terminal.shows("worker:1 has not entered", "Recording:", "exit code 0")


def test_keys_that_arrive_together_are_taken_in_order(tracetui, hung):
    terminal = tracetui("replay", hung)
    terminal.shows("quit")
    terminal.press("g", "1", "9", "BSpace", "0", "Enter", "2")
    terminal.shows("step 10 ", "usually last", patience=20)


@pytest.mark.tensorflow
def test_a_real_hang_is_named_on_the_screen_with_its_stacks(tracetui, record):
    terminal = tracetui("demo", "stuck-replica", "--record", record, "--kill-after", "30")
    terminal.shows("STALLED", "◀", "stuck_replica.py", patience=120)
    terminal.press("s")
    terminal.shows("Dump ", "frames in")
    terminal.press("q")
    terminal.shows("Stop")
    terminal.press("s")
    terminal.shows("Recording:", "exit code")
    assert Recording(record).roster.finished
