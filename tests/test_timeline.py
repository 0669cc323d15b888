"""What each replica was doing: the fast sweep against a slow count, and summaries against detail."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.synthetic import CALL, FIRST_COLLECTIVE, GROUP, INPUT, START, SyntheticJob
from tracetui.events import types as ev
from tracetui.model import timeline
from tracetui.model.timeline import State
from tracetui.recording import writer
from tracetui.recording.blocks import BlockKind
from tracetui.recording.reader import Recording
from tracetui.recording.steps import time_of_step

LENGTH = 60
NOW = START + LENGTH
times = st.integers(0, LENGTH)
stretches = st.lists(times, min_size=2, max_size=2).map(sorted)


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    job = SyntheticJob(tmp_path_factory.mktemp("timeline") / "job.ttrace", 2)
    job.close()
    return job


def work(track, site, begin, end, flags=0):
    return track, site, 0, 1, flags, START + begin, 0, START + end, ev.DONE


def part(track, instance, arrived, end=None):
    ending = (0, ev.OPEN) if end is None else (START + end, ev.DONE)
    return track, FIRST_COLLECTIVE, GROUP, instance, 0, START + arrived, START + arrived, *ending


def spent(job, rows, edges=(0, LENGTH)):
    return timeline.mix(timeline.as_array(rows), job.engine.roster, START + np.array(edges), NOW)


def by_state(cell):
    return {state.name.lower(): cell[state] for state in State if cell[state]}


def test_a_late_members_compute_is_the_others_wait(job):
    early, late = job.track(0), job.track(1)
    rows = [work(early, CALL, 0, 50), work(late, CALL, 0, 50), part(early, 1, 10, 45), part(late, 1, 40, 45)]
    [[first], [second]] = spent(job, rows)
    assert by_state(first) == {"compute": 15, "wait": 30, "transfer": 5, "python": 10}
    assert by_state(second) == {"compute": 45, "transfer": 5, "python": 10}


def test_a_collective_that_lacks_a_member_is_waited_in_until_now(job):
    assert by_state(spent(job, [part(job.track(0), 1, 20)])[0, 0]) == {"python": 20, "wait": 40}


def test_nothing_is_transferred_once_a_member_has_failed_and_left(job):
    failed = (*part(job.track(1), 1, 25, 30)[:-1], ev.FAILED)
    assert by_state(spent(job, [part(job.track(0), 1, 20), failed])[0, 0]) == {"python": 20, "wait": 40}


def test_where_collectives_overlap_a_replica_computes_until_its_last_arrival(job):
    ours, theirs = job.track(0), job.track(1)
    rows = [work(ours, CALL, 0, 60), part(ours, 1, 10, 55), part(ours, 2, 30, 60)]
    rows += [part(theirs, 1, 45, 55), part(theirs, 2, 50, 60)]
    assert by_state(spent(job, rows)[0, 0]) == {"compute": 30, "wait": 20, "transfer": 10}


def test_a_step_with_no_collective_is_inferred(job):
    rows = [work(job.track(0), CALL, 0, 60, ev.STEP | ev.INFERRED)]
    assert [by_state(lane[0]) for lane in spent(job, rows)] == [{"inferred": 60}, {"python": 60}]


@st.composite
def happenings(draw, overlapping):
    """Calls and input for each of two workers, and collectives as two arrivals and an end."""
    calls, inputs = (draw(st.lists(st.tuples(st.integers(0, 1), stretches), max_size=4)) for _ in range(2))
    if overlapping:
        meetings = draw(st.lists(st.lists(times, min_size=3, max_size=3).map(sorted), max_size=5))
    else:
        moments = sorted(draw(st.lists(times, max_size=15, unique=True)))
        meetings = list(zip(moments[::3], moments[1::3], moments[2::3]))
    return calls, inputs, [(draw(st.permutations([first, last])), end) for first, last, end in meetings]


def rows_of(job, calls, inputs, meetings):
    rows = [work(job.track(worker), CALL, *stretch) for worker, stretch in calls]
    rows += [work(job.host_track(worker), INPUT, *stretch) for worker, stretch in inputs]
    return rows + [
        part(job.track(w), n, arrivals[w], end) for n, (arrivals, end) in enumerate(meetings) for w in (0, 1)
    ]


@given(happenings(overlapping=False))
def test_the_sweep_agrees_with_asking_at_every_microsecond(job, happened):
    calls, inputs, meetings = happened

    def state(worker, t):
        for arrivals, end in meetings:
            if arrivals[worker] <= t < end:
                return State.WAIT if t < max(arrivals) else State.TRANSFER
        for spans, found in (inputs, State.INPUT), (calls, State.COMPUTE):
            if any(who == worker and begin <= t < end for who, (begin, end) in spans):
                return found
        return State.PYTHON

    mix = spent(job, rows_of(job, *happened), range(LENGTH + 1))
    assert mix.argmax(axis=2).tolist() == [[state(worker, t) for t in range(LENGTH)] for worker in (0, 1)]
    assert (mix.sum(axis=2) == 1).all()


@given(happenings(overlapping=True), st.lists(times, min_size=2, max_size=8).map(sorted))
def test_any_window_at_any_zoom_shows_the_same_time(job, happened, edges):
    rows = rows_of(job, *happened)
    fine = spent(job, rows, range(LENGTH + 1))
    expected = np.stack([fine[:, begin:end].sum(axis=1) for begin, end in pairwise(edges)], axis=1)
    assert (spent(job, rows, edges) == expected).all()


@pytest.fixture(scope="module")
def long(tmp_path_factory):
    """In many chapters, the last of them still open."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(writer, "CHAPTER_ROWS", 500)
        job = SyntheticJob(tmp_path_factory.mktemp("timeline") / "long.ttrace", period=ev.SECOND // 20)
        job.train(400, slow=1)
        job.flush()
        job.close()
    return Recording(job.path)


def test_summaries_keep_the_mix_of_the_detail(long):
    edges = timeline.cell_edges(long.begin, long.end, 12)
    assert long.is_exact(long.begin, long.end) and len(long.index[BlockKind.SUMMARY]) > 5
    exact, summed = long.mix(edges), np.diff(long.spent(edges), axis=1)
    assert np.abs(exact - summed).max() < 0.02 * (edges[1] - edges[0])
    assert np.allclose(exact.sum(axis=1), summed.sum(axis=1), rtol=0.002)


def test_totals_count_each_collective_once_across_chapters(long):
    totals = long.totals(long.end)
    assert [(site.collectives, site.count) for site in totals.sites.values()] == [(400, 1200)] * 2
    assert [(track.steps, track.collectives) for track in totals.tracks.values()] == [(400, 800)] * 3
    assert list(totals.calls[CALL].tracks.values()) == [400] * 3


@given(st.integers(1, 400))
def test_a_step_is_found_at_the_microsecond_that_it_ended(long, step):
    t = time_of_step(long, step)
    before, after = (max((track.steps for track in long.track_totals(t - d).values()), default=0) for d in (1, 0))
    assert (before, after) == (step - 1, step)
    assert long.track_totals(t) == long.totals(t).tracks
