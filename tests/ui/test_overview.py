"""The screen of a job that does not hang."""

import asyncio
import re

import pytest
from training import TrainingJob
from viewing import FakeCollector, line_with, using

from tracetui.events import types as ev
from tracetui.events.kinds import FindingKind
from tracetui.events.types import SECOND
from tracetui.recording.reader import Recording
from tracetui.ui import screen as main_screen
from tracetui.views import overview, tables, text_report
from tracetui.views.health import Condition, health
from tracetui.views.moment import Moment
from tracetui.views.text import clock_time, console


@pytest.fixture
def job(tmp_path):
    job = TrainingJob(tmp_path / "job.ttrace")
    yield job
    job.close()


def at_the_end(job):
    recording = Recording(job.path)
    return Moment(recording, recording.end, running=True)


def slow_down(job, worker=1):
    """From step 60 on. Returns when that was."""
    job.train(60)
    began, job.period = job.now, SECOND // 2
    job.train(40, slow=worker)
    job.say(0, "loss 0.25")
    job.read_usage()
    job.note("Its input is slow", began, (job.now - began) * 3 // 4, worker=worker)
    return began


@pytest.mark.parametrize("workers, size", [(1, (80, 24)), (3, (80, 24)), (3, (200, 60)), (256, (120, 40))])
async def test_it_opens_on_step_time_its_parts_what_to_fix_and_the_workers(tmp_path, workers, size):
    job, culprit = TrainingJob(tmp_path / "job.ttrace", workers, collectives=1), workers // 2
    began = slow_down(job, culprit)
    async with using(job.path, FakeCollector(), size) as user:
        screen = await user.look()
    job.close()
    header, pane = screen.splitlines()[0], screen.partition("Output")[2]
    assert re.search(rf"step 100 · 47\d ms · 135 ex/s · {clock_time(job.now)} +SLOW", header)
    assert re.search(rf"1\d\d ms, then 47\d ms from about step 60 \({clock_time(began)}\)", pane)
    assert re.search(r"compute 37\d ms", pane) and "99╷" in screen
    assert (f"on worker:{culprit}, which the others wait for" in pane) == (workers > 1)
    assert re.findall(r"(worker:\d+).*◀", screen) == ([f"worker:{culprit}"] if workers > 1 else [])
    assert "Slowed by  Its input is slow" in pane and "yield ready.get()" in pane and "Read ahead." in pane
    assert re.search(rf"worker:{culprit} +{140 + culprit}% +6 GiB", pane)
    blank = [line for line in pane.splitlines() if not line.strip()]
    assert len(blank) < size[1] / 4


async def test_a_steady_job_is_healthy_and_has_no_change_of_pace(job):
    job.say(0, "oneDNN custom operations are on")
    job.train(100)
    job.say(0, "loss 0.25")
    job.flush()
    async with using(job.path, FakeCollector(), (120, 50)) as user:
        screen = await user.look()
    assert "HEALTHY" in screen and "on average" in screen and "then" not in screen and "others wait" not in screen
    assert "loss 0.25" in screen and "oneDNN" not in screen


async def test_the_numbers_choose_the_panes_that_they_always_did(hung):
    titles = ["Verdict", "Collectives", "Replicas", "Functions", "Sequence", "Stacks", "Output", "Overview"]
    async with using(hung) as user:
        for key, title in zip("1234567v", titles):
            screen = await user.press(key)
            assert user.app.main.pane.title == title
    assert "has not entered" in screen and "Press 1 for the verdict" in screen


@pytest.mark.parametrize("period", [SECOND // 500, SECOND // 5, 20 * SECOND])
@pytest.mark.parametrize("live", [True, False])
async def test_the_timeline_opens_on_single_steps(tmp_path, period, live):
    job = TrainingJob(tmp_path / "job.ttrace", 2, period=period)
    job.train(40)
    job.flush() if live else job.finish()
    async with using(job.path, FakeCollector() if live else None, (80, 24)) as user:
        steps = (await user.look()).splitlines()[2]
        assert 3 <= steps.count("╷") <= 10 and "38╷" in steps
        assert "36╷" in (await user.press("shift+left", "right", "right")) + steps
    job.close()


def test_a_job_that_loses_half_its_time_is_slow_without_any_note(tmp_path):
    job = TrainingJob(tmp_path / "job.ttrace", 16)
    job.train(60, slow=3)
    job.flush()
    found = health(at_the_end(job))
    assert found.condition is Condition.SLOW and "mostly to replicas waiting for each other" in found.sentence
    job.finish()
    assert re.search(r"but lost 5\d% of its time", health(at_the_end(job)).sentence)


@pytest.mark.parametrize("share, condition", [(0.3, Condition.HEALTHY), (0.6, Condition.SLOW)])
def test_a_notes_cost_counts_against_the_time_since_it_began(job, share, condition):
    job.train(200)
    began = job.now
    job.train(20)
    job.note("Slow", began, int((job.now - began) * share))
    job.train(40)
    assert health(at_the_end(job)).condition is condition


async def test_a_note_that_is_over_is_still_a_note_and_no_longer_slows_the_job(job):
    began = slow_down(job)
    job.note("Its input is slow", began, 12 * SECOND, cleared=job.now)
    async with using(job.path, FakeCollector()) as user:
        screen = await user.look()
        assert "HEALTHY" in screen and f"That ended at {clock_time(job.now)}" in screen
        screen = await user.press("1", "c")
        assert f"from {clock_time(began)} to {clock_time(job.now)} · cost 12.0 s" in screen
        assert "cleared" not in screen + user.app.clipboard and "Next  Read ahead." in screen


async def test_memory_that_would_run_out_comes_before_speed(job):
    began = slow_down(job)
    job.note("Memory grows", began, None, FindingKind.MEMORY_GROWTH, worker=2)
    async with using(job.path, FakeCollector(), (120, 40)) as user:
        screen = await user.look()
    assert screen.index("Fix first  Memory grows") < screen.index("Its input is slow")
    assert "worker:2" in line_with(screen, "↑ 6 GiB")


async def test_the_header_and_the_verdict_give_the_same_wait(job):
    job.train(10)
    job.hang(1, 7)
    async with using(job.path, FakeCollector(), (160, 30)) as user:
        for _ in range(4):
            job.wait(1, culprit=1)
            screen = await user.look()
            [waited] = re.findall(r"STALLED ([\d.]+ s)", screen)
            assert f"have waited {waited}" in screen
    assert float(waited.split()[0]) > 10


def broadcast(job, number):
    """As when a variable is created. It takes longer than all the steps' collectives together."""
    site, began = 500 + number, job.now
    details = {"dtype": "float32", "shapes": ((number + 1,),), "size": job.workers}
    job.engine.add(ev.Site(t=began, id=site, kind="broadcast", **details))
    job.now += 3 * SECOND
    rows = [(job.track(w), site, 7, site, 0, began, began, job.now, ev.DONE) for w in range(job.workers)]
    job.engine.add_spans(rows)
    job.flush()


async def test_one_off_collectives_fold_below_those_of_the_steps(job):
    for number in range(5):
        broadcast(job, number)
    job.train(20)
    job.finish()
    table, _ = tables.collectives(at_the_end(job))
    per_step = [row[2].value for row in table.rows]
    assert per_step[0] >= per_step[1] == pytest.approx(15_000, rel=0.1)
    assert [cell.text for cell in table.rows[2][:2]] == ["5 others", "one-off, 15.0 s in all"]
    lines = console().render_lines(text_report.page(at_the_end(job)))
    report = "\n".join("".join(segment.text for segment in line) for line in lines)
    assert report.partition("Collectives ─")[2].count("where") == 1
    async with using(job.path) as user:
        assert "broadcast" not in await user.press("2")
        assert (await user.press("down", "down", "enter")).count("broadcast") >= 5


def test_replicas_count_training_steps_and_leave_start_up_out(tmp_path):
    job = TrainingJob(tmp_path / "job.ttrace", calls_per_step=2)
    job.now += 60 * SECOND
    job.train(40)
    job.finish()
    table = tables.replicas(at_the_end(job))
    row = {column.title: cell for column, cell in zip(table.columns, table.rows[0])}
    assert row["steps"].text == "20" and "start-up" not in row
    assert row["compute"].value == pytest.approx(672, abs=10)


def test_one_step_is_of_the_stretch_that_the_note_tells_of_though_the_pace_hardly_moved(job):
    job.period = SECOND // 4
    job.train(100)
    began, job.period = job.now, SECOND // 5
    job.train(10, slow=1)
    job.note("Slow", began, SECOND // 2)
    figures = overview.Overview(at_the_end(job))
    assert (figures.change.step, figures.lately.steps) == (100, 10)
    assert "on worker:1" in figures.one_step_lines(100)[0].plain


def test_a_step_time_that_stayed_is_said_once(job):
    job.period = 2 * SECOND
    job.train(100)
    began = job.now
    job.train(100)
    job.note("Slow", began, SECOND // 2)
    words = overview.Overview(at_the_end(job)).step_time_words(100).plain
    assert "from about step 100" in words and "then" not in words


def test_one_long_stall_is_no_change_of_pace_and_flattens_no_chart(job):
    job.train(100)
    job.hang(1, 8, recover=True)
    job.train(100)
    job.finish()
    figures = overview.Overview(at_the_end(job))
    _, *chart = figures.step_time_lines(100, 6, axis=False)
    assert figures.change is None and " " not in chart[-2].plain[overview.MARGIN :]


async def test_the_figures_catch_up_with_the_playhead_once_keys_rest(job, monkeypatch):
    job.train(60)
    job.finish()
    monkeypatch.setattr(main_screen, "_REST_S", 600)
    async with using(job.path) as user, asyncio.timeout(20):
        session = user.session
        await user.press("plus", "plus")
        before = session.lagging_moment
        await user.pilot.press("left", "left")
        await user.pilot.pause()
        user.app.tick()
        assert session.lagging_moment is before and session.moment.t < before.t

        monkeypatch.setattr(main_screen, "_REST_S", 0.01)
        monkeypatch.setattr(user.app.main, "tick", lambda: None)
        await user.pilot.press("left")
        while session.lagging_moment is not session.moment:
            await user.pilot.pause()
