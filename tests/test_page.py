"""The text report."""

import subprocess
import sys

import pytest
from rich.cells import cell_len
from rich.console import Console

from benchmarks.synthetic import SyntheticJob, frame
from tracetui.events import types as ev
from tracetui.events.kinds import FindingKind, Severity
from tracetui.recording.blocks import HEADER_SIZE, BlockKind
from tracetui.recording.reader import Recording
from tracetui.views.stretch import reported
from tracetui.views.text_report import MOST_ROWS, page
from tracetui.views.verdict import verdict_text


@pytest.fixture
def job(tmp_path):
    job = SyntheticJob(tmp_path / "job.ttrace")
    job.train(20, slow=2)
    job.flush()
    yield job
    job.close()


def printed(path, width=200, running=False):
    recording, console = Recording(path), Console(width=width, color_system=None)
    recording.verify()
    with console.capture() as capture:
        console.print(page(reported(recording, running)))
    return capture.get()


def row(text, holding):
    return " ".join(next(line for line in text.splitlines() if holding in line).split())


def test_a_hang_is_told_with_source_sequence_and_stacks_but_never_the_jobs_output(job):
    job.say(0, "the password is swordfish")
    job.hang(1, 7)
    job.finish(-9)
    text = printed(job.path)
    assert "STALLED" in text and "worker:1 has not entered" in text
    assert row(text, "▶ 3").startswith("▶ 3 │ yield ready.get()")
    assert "not entered" in row(text, "▶ 100") and "worker:1 ◀  MainThread" in text
    assert "Each of worker:0 and worker:2 waits in" in text
    assert "swordfish" not in text


@pytest.mark.parametrize("width", [50, 80, 200])
def test_the_collectives_are_one_table_that_keeps_its_main_figures_at_any_width(job, width):
    job.finish()
    text = printed(job.path, width)
    assert max(map(cell_len, text.splitlines())) <= width
    assert text.count("per step") == 1 and all(fact in text for fact in ("FINISHED", "34 ms"))
    if width == 200:
        assert all(fact in text for fact in ("float32[1024,512]", "2 MiB", "p99", "MiB/s", "worker:2 100%"))


def test_says_which_replicas_really_ran_each_function(job):
    t, here = job.now, (frame(10, "<module>"),)
    job.engine.add(
        ev.Site(t=t, id=50, kind="call", name="predict", frames=here, devices=("CPU:0",)),
        ev.Site(t=t, id=51, kind="call", name="serve", frames=here),
    )
    job.engine.add_spans(
        [
            (job.track(1), 50, 0, 1, ev.STEP | ev.INFERRED, t, 0, t + 5, ev.DONE),
            (job.host_track(0), 51, 0, 1, 0, t, 0, t + 5, ev.DONE),
        ]
    )
    job.finish()
    text = printed(job.path)
    assert row(text, "train_step") == "train.py:11 train_step 20 all 3 replicas observed"
    assert row(text, "predict") == "train.py:10 predict 1 only worker:1 inferred"
    assert row(text, "serve ") == "train.py:10 serve 1 worker:0, outside strategy.run –"
    assert row(text, "worker:1 CPU:0").split()[3] == "~21"


def test_an_unfinished_recording_is_running_or_cut_short(job):
    running, abandoned = printed(job.path, running=True), printed(job.path)
    assert "HEALTHY" in running and "still running" in running and "cut short" not in running
    assert "HEALTHY" not in abandoned and "cut short" in abandoned


def test_damage_and_lost_events_are_told(job):
    job.engine.add(ev.Gap(t=job.now, process=job.process(0), lost=1234))
    job.finish()
    with job.path.open("r+b") as file:
        file.seek(Recording(job.path).index[BlockKind.SPANS][5].offset + HEADER_SIZE + 12)
        file.write(b"oops")
    text = printed(job.path)
    assert "damaged in 1 place" in text and "1,234 events lost" in text


def note(job, kind, summary):
    return ev.Finding(t=job.now, id=77, kind=kind, severity=Severity.NOTE, summary=summary, advice="", began=job.now)


def test_a_rule_that_failed_is_told(job):
    job.engine.add(note(job, FindingKind.RULE_FAILED, "The rule for deaths failed"))
    job.flush()
    text = printed(job.path, running=True)
    assert "! One of tracetui's own checks failed" in text and "rule for deaths" in text and "HEALTHY" not in text


@pytest.mark.parametrize("noted", [False, True])
def test_a_limitation_is_told_once(job, noted):
    job.engine.add(ev.Limitation(t=job.now, text="The log is off"))
    if noted:
        job.engine.add(note(job, FindingKind.NOT_TRACED, "The log is off"))
    job.engine.flush(job.now)
    assert printed(job.path).count("The log is off") == 1


def test_totals_outlive_trimming(tmp_path):
    job = SyntheticJob(tmp_path / "small.ttrace", period=4 * ev.SECOND, size_limit=30_000)
    job.train(80)
    job.finish()
    text = printed(job.path)
    assert "was trimmed" in text and "80 steps" in text


def test_nobody_is_called_last_within_the_clocks_uncertainty(job):
    job.engine.add(ev.Clock(t=job.now, host="node-2", offset=0, uncertainty=ev.SECOND))
    job.finish()
    text = printed(job.path)
    assert "too close to call" in text and "±1.0 s" in text and "worker:2 100%" not in text


def test_of_many_replicas_the_straggler_is_kept(tmp_path):
    job = SyntheticJob(tmp_path / "many.ttrace", 100, device="GPU:0")
    job.train(6, slow=77)
    job.finish()
    text = printed(job.path)
    assert row(text, " GPU:0").startswith("worker:77") and f"and {100 - MOST_ROWS} more" in text
    assert "worker:77 100%" in text


def test_the_views_do_not_load_textual():
    check = "import sys, tracetui.views.text_report, tracetui.views.perfetto.trace; print('textual' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", check], text=True) == "False\n"


def test_a_verdict_gives_no_count_of_the_waiting_where_it_lists_only_some(tmp_path):
    job = SyntheticJob(tmp_path / "crowd.ttrace", 80)
    job.train(3)
    job.hang(1, 7)
    job.close()
    told = verdict_text(Recording(job.path).roster.findings()[0])
    assert "worker:2 CPU:0 and others: waits" in row(told, "Affected")
