"""The export, against the rules of the Trace Event format. Perfetto's own loader is in no package registry."""

import io
import json
import os
import tracemalloc
from collections import Counter, defaultdict
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.synthetic import CALL, FIRST_COLLECTIVE, GROUP, SyntheticJob
from tracetui.events import types as ev
from tracetui.model import thinned
from tracetui.recording.reader import Recording
from tracetui.views.perfetto import flows, threads
from tracetui.views.perfetto import trace as perfetto
from tracetui.views.perfetto.lines import digits

SAMPLES = sorted((Path(__file__).parents[1] / "recordings").glob("sample-*.ttrace"))
REQUIRED = {"M": {"args"}, "X": {"ts", "dur", "tid"}, "i": {"ts", "s"}}
REQUIRED |= {phase: {"ts", "tid", "id", "cat"} for phase in "stf"}


def exported(path):
    """Slices by thread name, and flows, once every rule has been checked."""
    out, progress = io.BytesIO(), []
    perfetto.export(Recording(path), out, progress.append)
    assert progress == sorted(progress) and progress[-1] == 1
    events = json.loads(out.getvalue())["traceEvents"]
    names = {(e["pid"], e["tid"]): e["args"]["name"] for e in events if e["name"] == "thread_name"}
    slices, flows = defaultdict(list), defaultdict(list)
    for event in events:
        assert event.keys() >= REQUIRED[event["ph"]] | {"name", "pid"}
        assert event.get("ts", 0) >= 0 and event.get("dur", 0) >= 0
        if event["ph"] == "X":
            slices[names[event["pid"], event["tid"]]].append(event)
        elif event["ph"] in "stf":
            flows[event["id"]].append(event)
    for own in slices.values():
        ends = []
        for event in sorted(own, key=lambda event: (event["ts"], -event["dur"])):
            ends = [end for end in ends if end > event["ts"]]
            assert not ends or event["ts"] + event["dur"] <= ends[-1], "slices on one thread must nest"
            ends.append(event["ts"] + event["dur"])
    begins = {(name, event["ts"]) for name, own in slices.items() for event in own}
    for flow in flows.values():
        assert [event["ph"] for event in flow] == ["s", *"t" * (len(flow) - 2), "f"] and flow[-1]["bp"] == "e"
        assert [event["ts"] for event in flow] == sorted(event["ts"] for event in flow)
        assert all((names[event["pid"], event["tid"]], event["ts"]) in begins for event in flow)
    return SimpleNamespace(slices=slices, flows=list(flows.values()), events=events, names=names)


def test_a_track_for_each_replica_and_a_flow_to_whoever_came_last(tmp_path, monkeypatch):
    monkeypatch.setattr(perfetto, "_BATCH_ROWS", 50)
    job = SyntheticJob(tmp_path / "job.ttrace", task='"odd\\')
    job.train(30, slow=2)
    job.finish()
    trace = exported(job.path)
    counts = [Counter(event["name"] for event in trace.slices[f"{name} CPU:0"]) for name in job.names]
    assert counts == [{"train_step": 30, "all-reduce": 60, "wait": 60}] * 2 + [{"train_step": 30, "all-reduce": 60}]
    assert len(trace.flows) == 60 and {len(flow) for flow in trace.flows} == {3}
    assert {trace.names[flow[-1]["pid"], flow[-1]["tid"]] for flow in trace.flows} == {f"{job.names[2]} CPU:0"}


def test_a_collective_that_never_ended_is_there_with_its_finding(tmp_path):
    job = SyntheticJob(tmp_path / "job.ttrace")
    job.train(3)
    job.hang(1, 7)
    job.close()
    trace = exported(job.path)
    longest = max((e for e in trace.slices["worker:0 CPU:0"] if e["name"] == "all-reduce"), key=lambda e: e["dur"])
    assert longest["dur"] > 6 * ev.SECOND
    assert longest["args"]["status"] == "unfinished" and longest["args"]["where"] == "train.py:8"
    assert [event["name"] for event in trace.events if event["ph"] == "i"] == ["stall: absent-member"]


def test_overlapping_collectives_get_tracks_of_their_own(tmp_path):
    job = SyntheticJob(tmp_path / "job.ttrace", 2)
    for n in range(3):
        t = job.now + 10 * n
        job.engine.add_spans([(job.track(w), FIRST_COLLECTIVE, GROUP, n, 0, t + w, t, t + 50, ev.DONE) for w in (0, 1)])
    job.finish()
    trace = exported(job.path)
    assert sum(name.startswith("worker:0 CPU:0") for name in trace.slices) == len(trace.flows) == 3


@given(
    st.lists(st.tuples(st.integers(0, 1), st.integers(0, 30), st.integers(0, 12), st.booleans()), max_size=60),
    st.integers(1, 20),
)
def test_slices_nest_in_whatever_order_they_come(spans, batch):
    placer, placed = threads.Threads(2), defaultdict(list)
    for first in range(0, len(spans), batch):
        lanes, begins, lengths, may_enclose = map(np.array, zip(*spans[first : first + batch]))
        numbers = placer.place(lanes, begins, begins + lengths, may_enclose)
        for lane, number, begin, length in zip(lanes, numbers, begins, lengths):
            placed[lane, number].append((begin, begin + length))
    assert not any(a < c < b < d for own in placed.values() for a, b in own for c, d in own)


def test_a_call_that_outlasts_many_batches_stays_above_its_collectives(tmp_path, monkeypatch):
    monkeypatch.setattr(perfetto, "_BATCH_ROWS", 10)
    job = SyntheticJob(tmp_path / "job.ttrace", 2, period=2 * ev.SECOND, collectives=11)
    job.train(6)
    job.finish()
    assert not any("overlapping" in name for name in exported(job.path).slices)


def test_a_thinned_call_is_marked(tmp_path):
    job = SyntheticJob(tmp_path / "job.ttrace", 1)
    for n, flags in enumerate([ev.STEP, ev.STEP | thinned.flags_with(0, [0.5, 0.2])]):
        job.engine.add_spans([(job.track(0), CALL, 0, 1, flags, job.now + 10 * n, 0, job.now + 10 * n + 5, ev.DONE)])
    job.finish()
    assert [event["args"].get("detail") for event in exported(job.path).slices["worker:0 CPU:0"]] == [None, "thinned"]


def test_members_are_joined_though_others_are_not_observed(tmp_path, monkeypatch):
    monkeypatch.setattr(perfetto, "_BATCH_ROWS", 7)
    monkeypatch.setattr(flows, "_MOST_WAITING", 4)
    job = SyntheticJob(tmp_path / "job.ttrace", 3)
    for n in range(30):
        t = job.now
        job.engine.add_spans([(job.track(w), FIRST_COLLECTIVE, GROUP, 1, n, t + w, t, t + 50, ev.DONE) for w in (0, 1)])
        job.now += 100
        job.flush()
    job.finish()
    assert list(map(len, exported(job.path).flows)) == [2] * 30


@given(st.lists(st.integers(-5, 10**5) | st.integers(0, 2**63 - 1), min_size=1))
def test_numbers_are_written_exactly(numbers):
    assert list(map(json.loads, digits(np.array(numbers)).tolist())) == numbers


def test_memory_does_not_grow_with_the_recording(tmp_path, monkeypatch):
    monkeypatch.setattr(perfetto, "_BATCH_ROWS", 200)
    monkeypatch.setattr(threads, "_BATCHES_KEPT", 2)
    peaks = []
    for steps in 50, 400:
        job = SyntheticJob(tmp_path / f"{steps}.ttrace", period=ev.SECOND // 20)
        job.train(steps)
        job.close()
        recording = Recording(job.path)
        recording.totals(recording.end)  # fills the reader's own cache, which has a limit of its own
        tracemalloc.start()
        with open(os.devnull, "wb") as nowhere:
            perfetto.export(recording, nowhere, lambda share: None)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0]


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.stem)
def test_a_real_recording_keeps_every_step_and_collective(sample):
    recording = Recording(sample)
    totals = recording.totals(recording.end).tracks
    done = [e["args"] for e in exported(sample).events if e["ph"] == "X" and "args" in e and "status" not in e["args"]]
    replicas = recording.roster.layout.lane_of  # the other tracks count training steps
    assert sum("step" in args for args in done) == sum(own.steps for track, own in totals.items() if track in replicas)
    assert sum("instance" in args for args in done) == sum(own.collectives for own in totals.values())
