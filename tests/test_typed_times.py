"""Steps, offsets and clock times, as people type them."""

import time

import pytest
from hypothesis import given
from hypothesis import strategies as st
from simulated import Simulated

from tracetui.errors import UserError
from tracetui.events.types import SECOND
from tracetui.recording.reader import Recording
from tracetui.views.text import clock_time
from tracetui.views.time_marks import round_times
from tracetui.views.typed_times import time_of

AFTERNOON = 1_799_068_820  # 2027-01-04 14:20:20 CET
AUTUMN_NIGHT = 1_824_940_800  # 2027-10-31 02:00 CEST, an hour before the clocks go back


@pytest.fixture(autouse=True, scope="module")
def central_europe():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


def recorded(folder, start, steps, seconds_each):
    job = Simulated(folder / "job.ttrace", start=start * SECOND)
    job.flush()
    job.steps(steps, compute=seconds_each * SECOND - 1000)
    return Recording(job.finish())


@pytest.fixture(scope="module")
def half_hour(tmp_path_factory):
    return recorded(tmp_path_factory.mktemp("times"), AFTERNOON, 1800, 1)


@pytest.mark.parametrize(
    "seconds, texts",
    [
        (1000, ["1000", "1,000", "1_000", "1 000", "1\N{NO-BREAK SPACE}000", "1k", "Step 1000", "#1000", " 1000\r"]),
        (90, ["90s", "+90s", "1:30", "+1:30", "0:01:30", "1m30s", "1.5 min", "90.0s", "5%", "5 %", "９０s", "-28:30"]),
        (1200, ["-10m", "\N{MINUS SIGN}10m", "+20:00", "1799070020", "@1799070020.0"]),
        (580, ["@14:30", "14:30:00", "2:30pm", "2:30 PM", "2027-01-04 14:30", "2027-01-04T13:30:00Z", "Jan 4 14:30"]),
        (580, ["13:30 UTC", "15:30 UTC+2", "08:30-05:00", "14:30:00 CET", "04/01/2027 14:30", "1/4/27 2:30 pm"]),
        (580.25, ["2027-01-04 14:30:00,250", "14:30:00.25"]),
        (0, ["0s", "0%", "@14:20", "14:20:20"]),
    ],
)
def test_spellings(half_hour, seconds, texts):
    assert {text: time_of(half_hour, text) / SECOND - AFTERNOON for text in texts} == dict.fromkeys(texts, seconds)


@pytest.mark.parametrize(
    "text, said",
    [
        ("14:30", r"write '2027-01-04 14:30:00' or '\+14:30'"),
        ("1.000", "write 1000 or 1.000s"),
        ("412.0", "write 412 or 412.0s"),
        ("1e3", "write 1000 or 1e3s"),
        ("1801", "from 1 to 1,800"),
        ("0", "from 1 to 1,800"),
        ("31m", r"ends at \+30:00.0. It runs from 2027-01-04 14:20:20 to 2027-01-04 14:50:20"),
        ("3am", "It runs from"),
        ("2027-01-05 14:30", "It runs from"),
        ("8:30 EST", "EST is no time zone"),
        *((text, "Give a step") for text in ["14:30+24:00", "0001-01-01 00:00", "9999-12-31 23:59"]),
        *((text, "Give a step") for text in ["", "1,5", "1,5s", "-100", "1:75", "soon", "01-04", "nan", "9" * 400]),
    ],
)
def test_what_is_unclear_or_outside_the_run_is_refused(half_hour, text, said):
    with pytest.raises(UserError, match=said):
        time_of(half_hour, text)


def test_a_stretch_begins_with_the_whole_of_its_first_step(half_hour):
    starts = [time_of(half_hour, step, start_of_step=True) / SECOND - AFTERNOON for step in ("0", "1", "2", "1800")]
    assert starts == [0, 0, 1, 1799]


def test_a_clock_time_is_on_whichever_day_has_it(tmp_path):
    recording = recorded(tmp_path, AFTERNOON, 30, 3600)
    assert time_of(recording, "3am") / SECOND - AFTERNOON == 12 * 3600 + 39 * 60 + 40
    with pytest.raises(UserError, match="write '2027-01-04 15:00:00' or '2027-01-05 15:00:00'"):
        time_of(recording, "3pm")


def test_an_hour_that_came_twice_needs_its_zone(tmp_path):
    recording = recorded(tmp_path, AUTUMN_NIGHT, 3, 3600)
    with pytest.raises(UserError, match=r"02:30:00\+0200' or '2027-10-31 02:30:00\+0100"):
        time_of(recording, "@2:30")
    assert time_of(recording, "2027-10-31 02:30:00+0100") / SECOND - AUTUMN_NIGHT == 5400


@given(st.lists(st.sampled_from([*"019:.,-+@/ %tzks", "14:30", "pm", "utc", "0001", "9999", "e9", "²"])).map("".join))
def test_any_text_is_a_time_in_the_run_or_is_refused(half_hour, text):
    try:
        assert half_hour.begin <= time_of(half_hour, text) <= half_hour.end
    except UserError as error:
        assert "\n" not in str(error)


def test_an_axis_is_marked_at_round_times_of_the_local_clock():
    hour = 3600 * SECOND
    marks = round_times(AFTERNOON * SECOND, AFTERNOON * SECOND + 12 * hour, 6 * hour)
    assert list(map(clock_time, marks)) == ["18:00:00", "00:00:00"]
