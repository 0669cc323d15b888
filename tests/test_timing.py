"""Steps and time for any stretch of a made-up run, and the counting of steps inside a call."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from planted import MS, Planted
from simulated import T0
from test_parser import absl, declare, parser_for, stage

from tracetui.analysis.timing import Use, timing
from tracetui.events import types as ev
from tracetui.events.kinds import FindingKind, Severity
from tracetui.model import timeline
from tracetui.recording import writer
from tracetui.recording.reader import Recording
from tracetui.recording.steps import each_step, step_bins, step_ends, time_of_step
from tracetui_probes.call_plan import CallPlan


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """300 steps of 20 ms and then 300 of 40, in many chapters."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(writer, "CHAPTER_ROWS", 400)
        job = Planted(tmp_path_factory.mktemp("timing") / "run.ttrace").train(300).train(300, labels={1: 21 * MS})
        return Recording(job.finish())


@given(st.lists(st.integers(1, 600), min_size=2, max_size=2, unique=True).map(sorted))
def test_any_stretch_has_its_own_steps_and_time(run, bounds):
    first, last = bounds
    slow = max(last - max(first, 300), 0)
    steps, took = last - first, (last - first + slow) * 20 * MS
    figures = timing(run, time_of_step(run, first), time_of_step(run, last))
    assert (figures.steps, figures.ended - figures.began) == (steps, took)
    assert figures.step_mean == pytest.approx(took / steps)
    assert figures.step_p99 == pytest.approx(40 * MS if slow > steps / 100 else 20 * MS, rel=0.005)
    assert figures.examples_per_second == pytest.approx(64 * steps * ev.SECOND / took)
    planted = {Use.COMPUTE: 13 * steps, Use.INPUT: 5 * steps + 10 * slow, Use.WAIT: 10 * slow}
    assert {use: figures.mean_spent[use] / MS for use in planted} == pytest.approx(planted, abs=0.1)


def test_the_whole_run_adds_up_and_its_shares_leave_start_up_out(run):
    figures = timing(run)
    assert sum(figures.mean_spent.values()) == pytest.approx(run.end - run.begin)
    assert figures.mean_spent[Use.STARTUP] == time_of_step(run, 1) - run.begin
    assert figures.shares[Use.COMPUTE] == pytest.approx(13 / 30, abs=0.001)


def test_every_way_to_the_steps_agrees(run):
    steps = list(each_step(run))
    assert [step.took for step in steps] == [None] + [20 * MS] * 299 + [40 * MS] * 300
    assert step_ends(run, run.begin, run.end) == [(step.ended, step.number) for step in steps]


@pytest.mark.parametrize("cells", [6, 60], ids=["by chapter", "by summary"])
def test_a_run_that_is_too_long_to_read_has_the_same_step_times(run, cells, monkeypatch):
    edges = timeline.cell_edges(run.begin, run.end, cells)
    exact = step_bins(run, edges).mean
    monkeypatch.setattr(run, "is_exact", lambda t0, t1: False)
    coarse = step_bins(run, edges).mean
    assert np.count_nonzero(np.abs(coarse - exact) > MS) <= 2  # the cells in which the first step and the change lie


@pytest.mark.parametrize("severity, use", [(Severity.NOTE, Use.TEARDOWN), (Severity.STALL, Use.PYTHON)])
def test_python_after_the_last_step_is_teardown_unless_it_is_a_hang(tmp_path, severity, use):
    job = Planted(tmp_path / "run.ttrace").train(10)
    job.finding(FindingKind.NO_PROGRESS, job.now, severity)
    job.now += 3 * ev.SECOND
    assert timing(Recording(job.finish())).mean_spent[use] >= 3 * ev.SECOND


def test_a_job_that_never_trains_counts_its_calls(tmp_path):
    figures = timing(Recording(Planted(tmp_path / "run.ttrace", training=False).train(10).finish()))
    assert (figures.steps, figures.are_training_steps, figures.goodput, figures.step_p50) == (10, False, None, None)


def one_call(plan, lines, failed=False, killed=False):
    """The rows of a call from T0 to T0 + 1000, in which TensorFlow logs these lines."""
    parser = parser_for(lambda event: None)
    sites = declare("Site", id=1, kind="all-reduce", size=2, traced=True, frames=[])
    sites += declare("Site", id=2, kind="graph-input", traced=True, frames=[])
    sites += declare("Site", id=3, kind="call", devices=["CPU:0", "CPU:1"], frames=[], plan=plan)
    enter = b"\x1eE %d 1 3 CPU:0 1 100 1 CPU:1 1 100 1\n" % T0
    parser.feed(sites + enter + b"".join(lines), T0)
    if killed:
        parser.spans.cut(T0 + 1000)
    else:
        parser.feed(b"\x1eL %d 1 %d\n" % (T0 + 1000, failed), T0)
    assert parser.unreadable == 0
    return [ev.Span(*row) for row in parser.spans.rows if not row[ev.GROUP] and row[ev.FLAGS] & ev.TIMING]


def fetch(begin, end):
    words = ((begin, "enter"), (end, "exit"))
    return [absl(T0 + t, f"IteratorGetNextOp {word}. iter_id=0", "iterator_ops") for t, word in words]


@given(st.integers(0, 30), st.booleans())
def test_each_turn_of_a_loop_is_a_step_when_its_collective_ends(turns, failed):
    stages = [(name, device) for name in ("arrive", "start", "done") for device in ("CPU:0", "CPU:1")]
    lines = [absl(T0 + 10 * turn + n, stage(*part, 100)) for turn in range(turns) for n, part in enumerate(stages)]
    steps = one_call(CallPlan(turn_collectives=(1, 1)), lines, failed)
    assert [span.end for span in steps] == [T0 + 10 * turn + 5 for turn in range(turns)]


@given(st.integers(0, 30), st.integers(1, 4), st.booleans())
def test_a_loop_with_no_collective_is_counted_by_the_fetches_that_found_data(turns, fetches, ran_out):
    lines = [line for n in range((turns + ran_out) * fetches) for line in fetch(2 * n, 2 * n + 1)]
    rows = one_call(CallPlan(turn_fetches=fetches, vain_fetches=fetches, input_site=2), lines, ran_out)
    assert sum(1 for span in rows if span.flags & ev.TRAINED) == turns


@given(st.lists(st.lists(st.integers(0, 999), min_size=2, max_size=2, unique=True).map(sorted), max_size=6))
def test_fetches_that_overlap_are_one_wait(fetches):
    lines = sorted(line for begin, end in fetches for line in fetch(begin, end))
    waits = one_call(CallPlan(input_site=2), lines)
    assert sum(span.end - span.begin for span in waits) == len({t for bounds in fetches for t in range(*bounds)})


def test_a_wait_for_input_lasts_until_its_process_is_killed():
    (wait,) = one_call(CallPlan(input_site=2), fetch(10, 2000)[:1], killed=True)
    assert (wait.begin, wait.end, wait.status) == (T0 + 10, T0 + 1000, ev.CUT)
