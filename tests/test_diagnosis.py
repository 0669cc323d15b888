"""The rules, on jobs made of events."""

from itertools import permutations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from simulated import CALL, GROUP, REDUCE, Simulated, blamed

from tracetui.events import types as ev
from tracetui.events.types import SECOND


@pytest.fixture
def job(tmp_path):
    simulated = Simulated(tmp_path / "job.ttrace", workers=3)
    simulated.steps(10)
    return simulated


def test_a_stall_is_raised_within_six_seconds_and_clears(job):
    job.wait_in(0, 2)
    assert job.after(4.9) == []
    (finding,) = job.after(1.1)
    assert (finding.kind, finding.severity, blamed(finding)) == ("absent-member", "stall", ["worker:1"])
    job.wait_in(1)
    job.release()
    assert job.after(0.5) == []
    assert len(job.engine.roster.findings()) == 1


def test_a_skipped_collective_is_a_deadlock_within_two_seconds(job):
    job.engine.add_spans([(2, REDUCE, GROUP, job.instance, 0, job.now, 0, job.now, ev.SKIPPED)])
    job.wait_in(1, ahead=1)
    job.now += 1000
    job.wait_in(0, 2)
    (finding,) = job.after(2)
    assert (finding.kind, finding.severity, blamed(finding)) == ("skipped-collective", "deadlock", ["worker:1"])


def test_thresholds_are_learnt_for_each_site(job):
    job.site(9, 25)
    job.step(sites=dict.fromkeys(range(3), 9))
    job.step(late={0: 60 * SECOND}, sites=dict.fromkeys(range(3), 9))
    job.wait_in(1, 2, site=9)
    assert job.after(100) == []
    assert blamed(job.after(25)[0]) == ["worker:0"]


def test_minute_long_steps_do_not_cry_wolf(tmp_path):
    job = Simulated(tmp_path / "job.ttrace")
    job.steps(3, compute=60 * SECOND)
    job.wait_in(0)
    assert job.after(60) == []


def test_all_arrived_and_nothing_finished_is_the_transport(job):
    job.wait_in(0, 1, 2)
    (finding,) = job.after(6)
    assert (finding.kind, blamed(finding)) == ("transport", [])


@pytest.mark.parametrize(
    "details, says",
    [({"dtype": "float64"}, "dtype"), ({"op": "MEAN"}, "reduce op"), ({"wire": (5,), "shapes": ((5,),)}, "shape")],
)
def test_the_member_that_leaves_the_majority_is_blamed(job, details, says):
    job.site(9, 20, **details)
    job.step(sites={2: 9})
    (finding,) = job.after(1)
    assert (finding.severity, blamed(finding)) == ("mismatch", ["worker:2"])
    assert f"one collective was given different {says}s" in finding.summary


def test_one_reduction_written_in_two_branches_is_no_fault(job):
    for identity, line, side in ((8, 22, True), (9, 24, False)):
        job.site(identity, line, arms=((21, side),))
    job.step(sites={0: 8, 1: 9, 2: 9})
    job.step(sites={0: 9, 1: 8, 2: 9})
    assert job.after(1) == []


@pytest.mark.parametrize(
    "ending, kind, says",
    [
        ({"code": -9, "out_of_memory": True, "memory": 3 << 30}, "out-of-memory", "out-of-memory killer"),
        ({"code": -11}, "worker-crashed", "SIGSEGV"),
        ({"code": 3}, "worker-exited", "code 3"),
        ({"code": 0}, "early-exit", "code 0"),
        ({"code": None}, "worker-killed", "ended abruptly"),
    ],
)
def test_a_worker_that_is_gone_is_named_at_once(job, ending, kind, says):
    job.wait_in(0, 2)
    job.add(ev.Exited(t=job.now, process=2, **ending))
    (finding,) = job.after(1)
    assert (finding.kind, finding.severity, blamed(finding)) == (kind, "failure", ["worker:1"])
    assert says in finding.summary


def test_a_restarted_worker_is_no_duplicate_but_a_second_one_is(tmp_path):
    restarted, doubled = (Simulated(tmp_path / name) for name in ("restarted", "doubled"))
    restarted.add(ev.Exited(t=restarted.now, process=2, code=1))
    for job in (restarted, doubled):
        job.now += SECOND
        job.join(1, process=50)
    assert "duplicate-task" not in [finding.kind for finding in restarted.after(2)]
    assert [finding.kind for finding in doubled.after(2)] == ["duplicate-task"]
    assert restarted.engine.roster.layout.names == ["worker:0", "worker:1"]


def test_a_host_that_is_not_seen_is_not_absent(tmp_path):
    job = Simulated(tmp_path / "job.ttrace", local=[0])
    job.steps(5)
    job.wait_in(0)
    (finding,) = job.after(6)
    assert (finding.kind, blamed(finding)) == ("unobserved-member", [])
    assert "worker:1 is not observed" in finding.summary


def test_no_verdict_rests_on_a_gap(job):
    job.add(ev.Gap(t=job.now + 1, process=2, lost=40))
    job.wait_in(0, 2)
    assert [blamed(finding) for finding in job.after(6)] == [[]]
    assert "40 events lost" in job.notes()[0].summary


def test_a_schedulers_signal_makes_no_failure(job):
    job.add(ev.Ending(t=job.now, reason="SIGTERM", by_signal=True))
    job.add(*(ev.Exited(t=job.now + 1000, process=process, code=-15) for process in (1, 2, 3)))
    assert job.after(3) == []


@pytest.mark.parametrize("device, named", [("CPU:0", [["worker:1"]]), ("GPU:0", [])])
def test_a_straggler_is_a_note_but_not_from_a_gpus_arrival_alone(tmp_path, device, named):
    job = Simulated(tmp_path / "job.ttrace", workers=3, device=device)
    job.steps(300, compute=30_000, late={1: 30_000})
    assert job.after(0.25) == []
    assert [blamed(note) for note in job.notes()] == named
    assert all("costs 30 ms a step" in note.summary for note in job.notes())


@settings(max_examples=40)
@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 4 * SECOND)), min_size=1, max_size=12))
def test_a_job_whose_members_all_come_in_time_gets_no_finding(tmp_path_factory, delays):
    job = Simulated(tmp_path_factory.mktemp("job") / "job.ttrace", workers=3)
    for late, delay in delays:
        job.wait_in(*{0, 1, 2} - {late})
        assert job.after(delay / SECOND) == []
        job.wait_in(late)
        job.release()
    model = job.engine.model
    assert [history.collectives for history in model.histories.values()] == [len(delays)] * 3
    assert (model.collectives, job.engine.roster.findings()) == ({}, [])


@settings(max_examples=40)
@given(st.integers(2, 9), st.data())
def test_exactly_those_who_are_absent_are_blamed(tmp_path_factory, workers, data):
    absent = data.draw(st.sets(st.integers(0, workers - 1), min_size=1, max_size=workers - 1))
    job = Simulated(tmp_path_factory.mktemp("job") / "job.ttrace", workers=workers)
    job.steps(3)
    job.wait_in(*data.draw(st.permutations(sorted(set(range(workers)) - absent))))
    assert [blamed(finding) for finding in job.after(6)] == [[f"worker:{n}" for n in sorted(absent)]]


def test_a_failure_that_training_survives_clears_and_hides_no_later_hang(job):
    job.add(ev.Exited(t=job.now, process=3, code=-9))
    assert blamed(job.after(1)[0]) == ["worker:2"]
    for _ in range(16):
        job.engine.add_spans([(n, CALL, 0, 1, ev.STEP, job.now, 0, job.now + 1, ev.DONE) for n in (1, 2)])
        job.after(0.25)
    assert (job.standing(), job.engine.tick(job.now + SECOND).blocked_for) == ([], None)
    job.enter(1, CALL, ev.STEP)
    assert [finding.kind for finding in job.after(6)] == ["no-progress"]


def test_neither_an_idle_evaluator_nor_another_threads_input_hides_a_hung_step(job):
    job.add(ev.Process(t=job.now, process=9, host="node", pid=9, task="evaluator:0", traced=True))
    job.add(ev.Strategy(t=job.now, process=9, name="MirroredStrategy", replicas={}))
    job.add(ev.Site(t=job.now, id=7, kind="input"))
    job.engine.model.set_open(0, [(1, CALL, 0, 1, ev.STEP, job.now, 0, 0, ev.OPEN)])
    for _ in range(12):
        job.engine.add_spans([(1, 7, 0, 2, 0, job.now, 0, job.now + 1, ev.DONE)])
        job.after(0.5)
    assert [finding.kind for finding in job.standing()] == ["no-progress"]


def test_a_hang_at_exit_is_a_stall(job):
    job.add(*(ev.Milestone(t=job.now, process=process, name="exiting") for process in (1, 2, 3)))
    assert job.after(55) == []
    assert [finding.kind for finding in job.after(7)] == ["no-progress"]


def test_time_spent_suspended_is_not_learnt(job):
    job.add(ev.Vitals(t=job.now + SECOND, process=1, stopped=True), ev.Vitals(t=job.now + 2 * SECOND, process=1))
    job.step(late={0: 3600 * SECOND})
    job.steps(3)
    job.wait_in(0, 2)
    assert blamed(job.after(6)[0]) == ["worker:1"]


def test_one_reduction_in_two_branches_of_a_large_job_hides_no_later_mismatch(tmp_path):
    job = Simulated(tmp_path / "job.ttrace", workers=40)
    job.site(5, 21, arms=((19, True),)), job.site(6, 23, arms=((19, False),)), job.site(7, 23, dtype="int32")
    for first, second in permutations(range(40), 2):
        job.local = [first, second, *set(range(40)) - {first, second}]
        job.step(sites={n: 5 if n == first else 6 for n in range(40)})
    assert job.after(1) == []
    job.step(sites={n: 7 if n == 3 else 6 for n in range(40)})
    assert [blamed(finding) for finding in job.after(1)] == [["worker:3"]]


@pytest.mark.parametrize("gpus", [1, 3])
def test_the_cpu_of_a_worker_that_trains_on_gpus_has_no_replica_number(tmp_path, gpus):
    job = Simulated(tmp_path / "job.ttrace", device="GPU:0")
    job.steps(10)
    job.site(9, 25, size=2 * gpus + 2)
    tracks = {0: [1], 1: [2]}
    for worker, own in tracks.items():
        of_worker = {"t": job.now, "process": worker + 1}
        replicas = {f"GPU:{n}": worker * gpus + n for n in range(gpus)}
        job.add(ev.Strategy(**of_worker, name="MultiWorkerMirroredStrategy", replicas=replicas))
        for track, device in enumerate([*list(replicas)[1:], "CPU:0"], 10 * (worker + 1)):
            job.add(ev.Track(**of_worker, id=track, device=device))
            own.append(track)
    absent = tracks[1][1:]
    present = [track for track in tracks[0] + tracks[1] if track not in absent]
    job.engine.model.set_open(0, [(track, 9, GROUP + 1, 1, 0, job.now, job.now, 0, ev.OPEN) for track in present])
    (finding,) = job.after(6)
    named = "worker:1 CPU:0 has" if gpus == 1 else "worker:1 CPU:0, replica 4 and replica 5 have"
    assert finding.summary.startswith(f"{named} not entered all-reduce 1")


@pytest.mark.parametrize("status", [ev.OPEN, ev.FAILED])
def test_a_timeout_is_that_of_the_member_that_waited_longest(job, status):
    """Each host reports in its own time, so the first to be heard of need not be the first to give up."""
    began, later = job.now, job.now + 2 * SECOND
    job.now = later
    job.wait_in(0)
    job.after(1)
    ended = [(3, REDUCE, GROUP, job.instance, 0, began, began, job.now, ev.FAILED)]
    if status == ev.FAILED:
        ended.append((1, REDUCE, GROUP, job.instance, 0, later, later, job.now, ev.FAILED))
        job.engine.model.set_open(0, [])
    job.engine.add_spans(ended)
    job.add(*(ev.Milestone(t=job.now, process=n, name="aborted", detail="DEADLINE_EXCEEDED: late") for n in (1, 3)))
    (finding,) = job.after(3)
    assert blamed(finding) == ["worker:1"]
    assert "timed out after 3.0 s" in finding.advice


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_one_that_came_after_a_timeout_is_blamed_whichever_host_reports_first(job, order):
    began, job.now = job.now, job.now + 10 * SECOND
    for worker in order:
        arrival = began + 7 * SECOND if worker == 1 else began
        end = arrival + 3 * SECOND
        job.engine.add_spans([(worker + 1, REDUCE, GROUP, job.instance, 0, arrival, arrival, end, ev.FAILED)])
        detail = "UNAVAILABLE: its peers have gone" if worker == 1 else "DEADLINE_EXCEEDED: late"
        job.add(ev.Milestone(t=end, process=worker + 1, name="aborted", detail=detail))
    (finding,) = job.after(3)
    assert (finding.kind, blamed(finding)) == ("absent-member", ["worker:1"])
