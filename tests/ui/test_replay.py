"""A user at the keys and the mouse, on a finished recording."""

import pytest
from textual import events
from viewing import SAMPLES, FakeCollector, line_with, using

from benchmarks.synthetic import START
from tracetui.events.types import SECOND
from tracetui.ui import keys
from tracetui.ui.panes.all_panes import PANES
from tracetui.ui.playhead import NARROWEST, Mode


async def test_opens_on_the_verdict_with_the_culprits_line_in_view_at_80_by_24(hung):
    async with using(hung, size=(80, 24)) as user:
        screen = await user.look()
    assert "STALLED 8.0 s" in screen.splitlines()[0]
    assert line_with(screen, "◀ input").split()[0] == "worker:1"
    assert "worker:1 has not entered all-reduce" in screen
    assert "▶ 3" in line_with(screen, "yield ready.get()")


async def test_every_pane_shows_the_chosen_moment(hung):
    async with using(hung) as user:
        await user.press("g")
        screen = await user.type(["1", "0", "enter"])
        assert "step 10 " in screen and "HEALTHY" in screen
        assert "press n" in screen
        assert " 10  2 MiB" in await user.press("2")
        assert "press . to go there" in await user.press("6")
        output = await user.press("7")
        assert "loading the data" in output and "falling" not in output
        assert "STALLED" in await user.press("n")
        assert "loss is falling" in await user.press("7")


async def test_a_place_that_does_not_exist_is_refused_in_words(hung):
    async with using(hung) as user:
        before = user.session.playhead.t
        await user.press("g")
        await user.type(["9", "9", "enter"])
        assert user.told == "The steps go from 1 to 40."
        assert user.session.playhead.t == before


async def test_plays_at_the_chosen_speed_and_brings_the_verdict_forward(hung):
    clock = FakeCollector()
    async with using(hung) as user:
        user.session.clock = lambda: clock.seconds
        await user.press("2", "home", "greater_than_sign", "space")
        clock.seconds = 2
        assert "playing 2×" in await user.look()
        assert user.session.playhead.t == START + 4 * SECOND
        clock.seconds = 8
        assert "has not entered" in await user.look()
        clock.seconds = 60
        assert "paused" in await user.look()


async def test_zooms_from_the_whole_run_to_microseconds_around_the_moment(hung):
    async with using(hung) as user:
        playhead = user.session.playhead
        await user.press("left", "left")
        moment = playhead.t
        assert f"Timeline · {NARROWEST} µs" in await user.press(*["plus"] * 20)
        assert playhead.t0 <= playhead.t == moment <= playhead.t0 + NARROWEST
        assert "Timeline · 16.7 s" in await user.press("0")


async def test_stepping_to_a_collective_lights_it_up_and_names_who_came_last(hung):
    async with using(hung) as user:
        screen = await user.press("home", "right_square_bracket")
        assert line_with(screen, "◀ last").split()[0] == "worker:2"
        assert all("◆" in line_with(screen, f" worker:{n} ") for n in range(3))
        assert "worker:2 came last" in screen and "strategy.reduce" in screen
        assert "Selected" not in await user.press("escape")


async def test_the_mouse_selects_pans_zooms_and_chooses_panes(hung):
    async with using(hung) as user:
        playhead, timeline = user.session.playhead, user.app.main.timeline
        lane = line_with(await user.look(), " worker:0 ")
        await user.pilot.click(timeline, offset=(lane.rindex("░") - 2, 2))
        assert "Only 2 of 3 members" in await user.look()
        span = playhead.window
        timeline.post_message(events.MouseScrollUp(timeline, 40, 2, 0, 0, 0, False, False, False))
        await user.look()
        assert playhead.window < span
        t0 = playhead.t0
        await user.pilot.mouse_down(timeline, offset=(30, 2))
        await user.pilot.hover(timeline, offset=(35, 2))
        await user.pilot.mouse_up(timeline, offset=(35, 2))
        assert playhead.t0 < t0 and playhead.mode is Mode.PAUSED
        await user.pilot.click("PaneTabs", offset=(line_with(await user.look(), "Verdict").index("Stacks"), 0))
        assert user.app.main.pane.title == "Stacks"


async def test_the_footers_hints_can_be_clicked(hung):
    async with using(hung, size=(200, 30)) as user:
        footer = (await user.look()).splitlines()[-1]
        window = user.session.playhead.window
        await user.pilot.click("#footer", offset=(footer.index("zoom"), 0))
        assert user.session.playhead.window == window // 2
        await user.pilot.click("#footer", offset=(footer.index("help"), 0))
        assert "Play or pause" in await user.look()


def test_the_panes_hint_only_at_keys_that_exist():
    hinted = {key for pane in PANES for shown, _ in pane.hints for key in shown.split()}
    assert hinted and hinted <= {command.shown for command in keys.COMMANDS}


async def test_the_wheel_and_the_scrollbar_scroll_a_pane_which_keeps_its_place(crowded):
    async with using(crowded) as user:
        view = user.app.main.pane_view
        await user.press("3")
        view.post_message(events.MouseScrollDown(view, 5, 3, 0, 0, 0, False, False, False))
        await user.until(lambda _: view.pane.top > 0)
        wheeled = view.pane.top
        await user.pilot.click(view.vertical_scrollbar, offset=(0, view.size.height - 1))
        await user.until(lambda _: view.pane.top > wheeled)
        before = line_with(await user.look(), "▌")
        await user.press("1", "m", "m", "m", "2")
        assert line_with(await user.press("3"), "▌") == before
        await user.pilot.click(view, offset=(5, 3))
        assert line_with(await user.look(), "▌").split()[0] == f"▌worker:{view.pane.top + 2}"


async def test_the_prompt_takes_every_key_as_text_until_it_is_cancelled(hung):
    async with using(hung) as user:
        await user.press("2", "slash")
        screen = await user.type([*"q[b]x", "backspace", "tab", "1"])
        assert "Filter q[b]1" in screen and "quit" not in screen and "No row holds “q[b]1”" in screen
        screen = await user.type(["ctrl+c"])
        assert "2 MiB" in screen and "quit" in screen and user.app.return_code is None


async def test_copies_the_verdict_as_text(hung):
    async with using(hung) as user:
        await user.press("c")
        assert user.app.clipboard.startswith("STALL: worker:1 has not entered")
        assert "yield ready.get()" in user.app.clipboard


async def test_collectives_sort_filter_and_lead_to_the_timeline(hung):
    async with using(hung, size=(140, 30)) as user:
        screen = await user.press("2", "o", "o", "o", "o", "o")
        assert screen.index("2 MiB") < screen.index("1 MiB")
        assert "worker:2 100%" in screen
        screen = await user.press("O")
        assert screen.index("1 MiB") < screen.index("2 MiB")
        await user.press("slash")
        screen = await user.type(["[", "5", "enter"])
        assert "1 of 2 rows" in screen and "2 MiB" not in screen
        assert "float32[512,512] · instance 101" in await user.press("enter")


async def test_the_sequence_ends_where_the_members_part(hung):
    async with using(hung) as user:
        parted = line_with(await user.press("5"), "▶ 100")
    assert parted.index("not entered") < parted.index("waits all-reduce")


async def test_earlier_dumps_are_kept_and_framework_frames_unfold(hung):
    async with using(hung) as user:
        assert "Dump 2 of 2" in await user.press("6")
        screen = await user.press("comma")
        assert "Dump 1 of 2" in screen and "2 frames in tensorflow" in screen
        assert "call (execute.py:100)" in await user.press("x")


async def test_alike_lanes_fold_under_the_culprit_and_the_straggler(crowded):
    async with using(crowded) as user:
        lines = (await user.look()).splitlines()
        assert [line.split()[0] for line in lines[3:5]] == ["worker:40", "worker:17"]
        assert "0%  60G" in lines[3] and "60G!" in lines[4]
        assert any(" alike " in line for line in lines)
        assert "lanes 2–9 of 64" in await user.press("u", "shift+down")
        await user.press("8", "slash")
        assert "worker:17" in line_with(await user.type("thr"), "throttled: thermal")


async def test_help_and_the_palette(hung):
    async with using(hung, size=(120, 50)) as user:
        screen = await user.press("question_mark")
        assert "Reading the lanes" in screen and "Copy the verdict" in screen
        await user.press("escape", "ctrl+p")
        await user.type("dark")
        await user.until(lambda screen: "Light or dark theme" in screen and "Key: esc" not in screen)
        await user.type(["enter"])
        await user.until(lambda _: user.app.theme == "tracetui-light")
        assert "Search for commands" not in await user.look()


async def test_no_color_leaves_the_states_apart_by_glyph(hung, monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    async with using(hung) as user:
        screen = await user.look()
        tabs = next(s for s in user.app.screen._compositor.render_strips() if "Verdict" in s.text)
        styles = [segment.style for strip in user.app.screen._compositor.render_strips() for segment in strip]
    assert "░░░" in line_with(screen, " worker:0 ") and "┄┄┄" in line_with(screen, " worker:1 ")
    assert any(s.style.reverse for s in tabs if "Verdict" in s.text)
    assert all(colour is None or colour.is_default for s in styles if s for colour in (s.color, s.bgcolor))


async def test_survives_any_size(crowded):
    async with using(crowded) as user:
        for size in (20, 5), (1, 1), (250, 70):
            await user.pilot.resize_terminal(*size)
            await user.press(*"2345678", "left_square_bracket", "escape")
        await user.pilot.resize_terminal(80, 24)
        lines = (await user.press("f")).splitlines()
    assert "STALLED" in lines[0] and "quit" in lines[23]


@pytest.mark.parametrize("sample", sorted(SAMPLES.glob("sample-*.ttrace")), ids=lambda path: path.stem)
async def test_a_real_recording_shows_its_verdict_and_its_steps(sample):
    async with using(sample, size=(200, 50)) as user:
        moment = user.session.moment
        screen = await user.look()
        assert (moment.verdict.summary[:60] if moment.verdict else "step time") in screen
        screen = await user.press("2", "5", "6", "7", "4", "3")
        assert all(str(lane) in screen.partition("Verdict")[2] for lane in moment.layout.lanes)
        assert "step " not in (await user.press("home")).splitlines()[0]


@pytest.mark.parametrize("key", ["pagedown", "pageup"])
async def test_a_row_is_opened_right_after_a_move_past_the_tables_end(hung, key):
    async with using(hung) as user:
        await user.press("2")
        await user.press_at_once(key, "enter")
        assert user.session.selection
