"""A user watching a recording that grows."""

import pytest
from viewing import FakeCollector, line_with, using, viewer

from benchmarks.synthetic import START, SyntheticJob
from tracetui.analysis.engine import Engine
from tracetui.events import types as ev
from tracetui.events.kinds import FindingKind, OccupationKind, Severity


@pytest.fixture
def collector():
    return FakeCollector()


async def test_follows_the_job_and_the_verdict_comes_forward_by_itself(job, collector):
    async with using(job.path, collector) as user:
        screen = await user.press("2")
        assert "step 10 " in screen and "HEALTHY" in screen and "● live" in screen
        job.hang(1, 3)
        assert "WAITING 3.0 s" in await user.look()
        job.wait(4, culprit=1)
        screen = await user.look()
        assert "STALLED" in screen and "worker:1 has not entered" in screen


async def test_pausing_holds_the_moment_but_does_not_hide_a_hang(job, collector):
    async with using(job.path, collector) as user:
        await user.press("space")
        job.train(10)
        job.hang(1, 7)
        screen = await user.look()
        assert "step 10 " in screen and "NOW: STALL" in screen and "behind" in screen
        assert "Press f" in user.told
        assert "STALLED" in await user.press("space")


def test_output_stacks_and_faults_are_news_and_steps_are_not(job, collector):
    session = viewer(job.path, collector).session

    def is_news(happen):
        before = session.latest_news()
        happen()
        job.flush()
        session.tick()
        return session.latest_news() != before

    assert not is_news(lambda: job.train(5))
    assert not is_news(lambda: job.engine.add(finding(job, FindingKind.STRAGGLER, Severity.NOTE)))
    assert is_news(lambda: job.say(0, "epoch 2")) and is_news(job.take_stacks)
    assert is_news(lambda: job.engine.add(finding(job, FindingKind.NO_PROGRESS, Severity.STALL)))


async def test_a_stall_that_ends_clears_and_stays_marked(job, collector):
    async with using(job.path, collector) as user:
        job.hang(1, 7, recover=True)
        job.train(3)
        screen = await user.press("0")
    assert "HEALTHY" in screen and "cleared after" in screen
    assert "▼━ stall" in screen


async def test_a_lost_or_silent_collector_is_never_healthy(job, collector):
    async with using(job.path, collector) as user:
        collector.seconds = 6
        assert "NO SIGNAL" in await user.look()
        job.train(2)
        assert "HEALTHY" in await user.look()
        collector.alive = False
        screen = await user.look()
        assert "NO SIGNAL" in screen and "collector has gone" in screen


async def test_when_the_job_ends_it_becomes_a_replay(job, collector):
    async with using(job.path, collector) as user:
        job.finish()
        collector.alive = False
        screen = await user.look()
        assert "FINISHED" in screen and "replay" in screen
        await user.press("q")
        assert user.app.return_code == 0


async def test_quitting_asks_and_detaching_leaves_the_job_alone(job, collector):
    async with using(job.path, collector) as user:
        assert "Detach" in await user.press("ctrl+c")
        assert "Detach" not in await user.press("escape")
        await user.press("q")
        await user.pilot.click("#choice-esc", offset=(2, 0))
        assert "Detach" not in await user.look()
        await user.press("q", "d")
        assert user.app.return_code == 0
    assert collector.requests == []


@pytest.mark.parametrize(
    "opening, keys, requests",
    [("q", ["escape", "s"], []), ("p", ["y", "y"], ["profile 5"])],
)
async def test_a_dialog_is_answered_once_when_its_keys_arrive_together(job, collector, opening, keys, requests):
    async with using(job.path, collector) as user:
        await user.press(opening)
        await user.press_at_once(*keys)
        assert (user.app.screen, collector.requests) == (user.app.main, requests)


async def test_stopping_waits_for_the_evidence(job, collector):
    async with using(job.path, collector) as user:
        assert "STOPPING" in await user.press("q", "s")
        assert collector.requests == ["stop"] and user.app.return_code is None
        job.finish(-9)
        user.app.tick()
        assert user.app.return_code == 0


async def test_stacks_on_demand_and_native_ones_only_when_confirmed(job, collector):
    async with using(job.path, collector) as user:
        assert "Taking stacks" in await user.press("s")
        job.take_stacks()
        job.train(1)
        screen = await user.look()
        assert "Dump 1 of 1" in screen and "Taking stacks" not in screen
        await user.press("S", "escape", "S", "y")
    assert collector.requests == ["stacks", "native stacks"]


async def test_a_profile_is_asked_for_when_confirmed_and_its_folder_is_said(job, collector):
    async with using(job.path, collector) as user:
        await user.press("p", "escape", "p", "y")
        assert collector.requests == ["profile 5"]
        captures = [ev.Capture("worker:0", "saved", 5)]
        job.engine.add(ev.Profile(t=job.now, id=1, steps=5, host="node", folder="/runs/a-profile", captures=captures))
        job.train(1)
        await user.look()
        assert [notice.message for notice in user.app._notifications] == [
            "Saved at least 5 steps of worker:0 in /runs/a-profile on node\n"
            "To open it: pip install xprof, then: xprof --logdir /runs/a-profile"
        ]


async def test_empty_states_say_what_is_happening(tmp_path, collector):
    path = tmp_path / "starting.ttrace"
    path.touch()
    engine = Engine(path, 1 << 30, 0, print)

    async def after(second, *events, in_flight=()):
        engine.add(*events)
        engine.model.set_open(0, list(in_flight))
        engine.flush(START + second * ev.SECOND)
        return await user.look()

    engine.add(ev.Job(t=START, command=["python", "train.py"], host="node", version="0"))
    engine.flush(START)
    async with using(path, collector) as user:
        assert "No replicas yet" in await user.press(*"234567", "right_square_bracket", "n", "1")
        assert "No process has imported TensorFlow" in await after(
            1, ev.Process(t=START, process=1, host="node", pid=9)
        )
        importing = ev.Process(t=START, process=1, host="node", pid=9, traced=True), ev.Track(t=START, process=1, id=2)
        site, row = ev.Site(t=START, id=3, kind="import"), (2, 3, 0, 1, 0, START, 0, 0, ev.OPEN)
        assert "Importing TensorFlow" in await after(2, *importing, site, in_flight=[row])
        assert "No strategy yet" in await after(3)
        task = ev.Task(
            t=START, process=1, name="worker:0", cluster={"worker:0": "a:1", "worker:1": "b:1"}, role="member"
        )
        assert "not observed" in line_with(await after(4, task), " worker:1 ")
    engine.close()


async def test_output_is_searchable_by_worker_and_nothing_in_it_breaks_the_screen(job, collector):
    job.say(0, "Epoch 1", *(f"{n}/500 ━━━━━━ {n}ms/step - loss: 0.{n}" for n in range(501)))
    job.say(1, "\x1b[2J\x1b[H\x1b]0;title\x07wiped [bold]nothing[/bold]\x00", "old\rnew", "wide " + "漢" * 60)
    job.flush()
    async with using(job.path, collector) as user:
        screen = await user.press("7")
        assert "Epoch 1" in screen and screen.count("/500") == 1 and "500/500" in screen
        assert "worker:1 wiped [bold]nothing[/bold]\\x00" in screen and "worker:1 new" in screen
        assert "\x1b" not in screen and screen.count("漢") == 60
        assert "wiped" not in await user.press("w")
        await user.press("slash")
        screen = await user.type(["2", "5", "0", "/", "enter"])
        assert "250/500" in screen and "Epoch" not in screen


async def test_scrolled_back_output_holds_still_and_reaches_the_first_line(job, collector):
    job.say(0, *(f"line {n}." for n in range(300)))
    job.flush()
    async with using(job.path, collector, size=(80, 60)) as user:
        reading = line_with(await user.press("7", "pageup"), "line ")
        job.say(0, "newer")
        job.train(1)
        assert line_with(await user.look(), "line ") == reading
        assert "line 0." in await user.press(*["pageup"] * 7)
        assert "newer" in await user.press(*["pagedown"] * 8)


async def test_odd_names_are_shown_as_text(tmp_path, collector):
    job = SyntheticJob(tmp_path / "names.ttrace", task="[b]漢\x1b[2J")
    job.train(5)
    async with using(job.path, collector, size=(160, 30)) as user:
        await user.press("space")
        job.hang(1, 7)
        await user.look()
        assert "[b]漢\\x1b[2J:1" in user.told
        for key in "f356":
            upper, _, lower = (await user.press(key)).partition("Verdict")
            assert "[b]漢\\x1b[2J:1" in upper and "[b]漢\\x1b[2J:1" in lower and "\x1b" not in upper + lower
    job.close()


async def test_what_is_missing_from_the_evidence_is_shown(tmp_path):
    job = SyntheticJob(tmp_path / "poor.ttrace", period=ev.SECOND * 4, size_limit=30_000)
    job.train(90)
    job.engine.add(ev.Gap(t=job.now, process=job.process(0), lost=12))
    job.engine.add(ev.Clock(t=job.now, host="node-1", offset=0, uncertainty=3000))
    job.flush()
    job.close()
    async with using(job.path, size=(140, 30)) as user:
        screen = await user.press("0")
    assert all(word in screen.splitlines()[0] for word in ("CUT SHORT", "12 events lost", "trimmed"))
    assert "~ detail trimmed" in screen and "clocks ±3 ms" in screen
    assert "~~" in line_with(screen, " step  ")


def finding(job, kind, severity, **more):
    times = {"t": job.now, "began": job.now, "raised": job.now}
    return ev.Finding(id=77, kind=kind, severity=severity, summary="Summary", advice="", **times, **more)


async def test_a_rule_that_failed_is_a_gap_in_the_evidence(job, collector):
    job.engine.add(finding(job, FindingKind.RULE_FAILED, Severity.NOTE))
    job.train(1)
    job.flush()
    async with using(job.path, collector) as user:
        screen = await user.look()
    assert "! a check failed" in screen.splitlines()[0] and "RUNNING" in screen and "HEALTHY" not in screen
    assert "a fault may go unreported" in screen


@pytest.mark.parametrize(
    ("occupation", "caption"), [(OccupationKind.QUEUE, "◀ blocked on a queue"), (None, "◀ in Python")]
)
async def test_a_culprits_caption_comes_from_its_occupation_and_never_from_its_sentence(
    job, collector, occupation, caption
):
    culprit = ev.Party("worker:1", doing="is sleeping soundly", occupation=occupation)
    job.engine.add(finding(job, FindingKind.NO_PROGRESS, Severity.STALL, culprits=[culprit]))
    job.flush()
    async with using(job.path, collector) as user:
        assert caption in line_with(await user.look(), " worker:1 ")
