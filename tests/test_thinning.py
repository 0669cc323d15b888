"""A busy job's usual calls lose their detail, and nothing else: counts stay exact, and every fault has its evidence."""

import json
from collections import Counter

import numpy as np
import pytest
from harness import counts, lines_of, tracetui
from hypothesis import given, settings
from hypothesis import strategies as st
from simulated import T0
from test_parser import absl, declare, stage

from tracetui.collector.source_code import Sources
from tracetui.collector.spool import thinning
from tracetui.collector.spool.parser import SpoolParser
from tracetui.collector.spool.site_ids import SiteIds
from tracetui.events import types as ev
from tracetui.events.kinds import FindingKind as Kind
from tracetui.model import thinned, timeline
from tracetui.model.roster import Roster
from tracetui.model.timeline import State
from tracetui.recording.totals import Totals

DEVICES, COLLECTIVES, PART = ("CPU:0", "CPU:1"), 20, 100
CALL = COLLECTIVES * PART
WARM_UP = 400


def call(number, t, quirk=None):
    """Its lines, and when it ends. CPU:1 comes 30 µs late to each collective, which then takes 20 µs."""
    keys = range(number * COLLECTIVES, (number + 1) * COLLECTIVES)
    planned = " ".join(f"{device} 1 {key} {2 + key % 2}" for key in keys for device in DEVICES)
    lines = [f"\x1eE {t} 7 1 {planned}\n".encode()]
    lines += [absl(t, f"IteratorGetNextOp {word}", "iterator_ops") for word in ("enter", "exit")]
    for key in keys[: -1 if quirk == "skip" else None]:
        t += PART * (5 if quirk == "slow" else 1)
        lines += [
            absl(t - (450 if quirk == "slow" else 50), stage("arrive", "CPU:0", key)),
            absl(t - 20, stage("arrive", "CPU:1", key)),
        ]
        if quirk == "hang" and key == keys[3]:
            return b"".join(lines[:-1]), t
        lines += [absl(t, stage("done", device, key)) for device in DEVICES]
    if quirk == "message":
        lines.append(absl(t, "heartbeat timeout", "coordination_service", "E"))
    return b"".join([*lines, f"\x1eL {t} 7 {int(quirk == 'fail')}\n".encode()]), t


class Collected:
    def __init__(self, thins, in_cluster=False):
        self.roster, self.events, self.rows = Roster(), [], []
        self.emit(ev.Process(t=T0, process=1, host="", pid=1, traced=True))
        self.parser = SpoolParser(SiteIds(1, self.emit, Sources(self.emit, "/")))
        self.reader = thinning.Thinner(self.parser, self.roster) if thins else self.parser
        lines = [declare("Strategy", name="MirroredStrategy", replicas={"CPU:0": 0, "CPU:1": 1})]
        if in_cluster:
            lines.append(declare("Task", name="worker:0", cluster={"worker:0": "a:1"}, role="member"))
        for number in (2, 3):
            lines.append(declare("Site", id=number, kind="all-reduce", op=str(number), size=2, traced=True, frames=[]))
        lines.append(declare("Site", id=4, kind="graph-input", traced=True, frames=[]))
        lines.append(declare("Site", id=1, kind="call", devices=DEVICES, plan=[0, [], 1, 0, 4], parts=40, frames=[]))
        self.feed(b"".join(lines), T0)

    def emit(self, event):
        self.events.append(event)
        self.roster.apply(event)

    def feed(self, data, now):
        self.reader.feed(data, now)
        self.rows += self.parser.spans.take_rows()

    def run(self, quirks, lines_at_a_time=997, pause=100):
        lines, t = [], T0
        for number, quirk in enumerate([None] * WARM_UP + quirks):
            own, t = call(number, t + pause, quirk)
            lines += [(line, t) for line in own.splitlines(keepends=True)]
        for start in range(0, len(lines), lines_at_a_time):
            some = lines[start : start + lines_at_a_time]
            self.feed(b"".join(line for line, _ in some), some[-1][1])
        self.end = t
        self.feed(b"", t + thinning.LONGEST_CALL)
        return self

    def totals(self):
        totals, rows = Totals(), timeline.as_array(self.rows)
        totals.add(rows, rows[:0], self.roster, self.end)
        return totals

    def counts(self):
        totals = self.totals()
        by_site = {site: (own.collectives, own.parts) for site, own in totals.sites.items()}
        return by_site, {
            track: (own.steps, own.inferred_steps, own.collectives) for track, own in totals.tracks.items()
        }

    def spent(self, t0=T0, cells=1, **options):
        edges = timeline.cell_edges(t0, self.end, cells)
        return timeline.mix(timeline.as_array(self.rows), self.roster, edges, self.end, **options).sum(axis=1)

    @property
    def thinned_calls(self):
        return int(thinned.is_thinned(timeline.as_array(self.rows)).sum()) // len(DEVICES)

    def oddities(self):
        odd = [row for row in self.rows if row[ev.STATUS] != ev.DONE or (row[ev.END] - row[ev.BEGIN] > 2 * CALL)]
        unfinished = [row[: ev.START] for row in self.parser.spans.open_rows()]
        return odd, unfinished, [event.t for event in self.events if isinstance(event, ev.Milestone)]


@settings(max_examples=12, deadline=None)
@given(
    st.lists(st.sampled_from([None, None, "skip", "slow", "message", "fail"]), max_size=30),
    st.sampled_from([None, "hang"]),
    st.integers(30, 3000),
)
def test_thinning_changes_no_count_and_hides_nothing_unusual(quirks, last, lines_at_a_time):
    whole, thin = (Collected(thins).run([*quirks, last], lines_at_a_time) for thins in (False, True))
    assert thin.thinned_calls > 50
    assert thin.counts() == whole.counts()
    assert thin.oddities() == whole.oddities()


def test_a_call_that_is_read_late_and_in_two_parts_is_thinned():
    thin = Collected(thins=True).run([])
    before, (lines, end) = thin.thinned_calls, call(WARM_UP, thin.end + 100)
    middle, late = lines.index(b"\n", len(lines) // 2) + 1, end + thinning.LONGEST_CALL
    thin.reader.feed(lines[:middle], late, more_waits=True)
    thin.feed(lines[middle:], late)
    assert thin.thinned_calls == before + 1


def test_sums_have_estimates_and_a_close_look_has_none():
    whole, thin = (Collected(thins).run([]) for thins in (False, True))
    assert whole.spent()[0, State.WAIT] == WARM_UP * COLLECTIVES * 30
    assert np.allclose(thin.spent(), whole.spent(), rtol=0.01)
    assert np.allclose(thin.spent(cells=10, to_draw=True), whole.spent(), rtol=0.01)
    close = thin.spent(thin.end - CALL, cells=50, to_draw=True)
    assert close[:, State.THINNED].tolist() == [CALL, CALL]


def test_a_call_that_is_much_slower_than_usual_keeps_its_collectives():
    thin = Collected(thins=True).run(["slow"])
    assert sum(row[ev.BEGIN] > thin.end - 5 * CALL for row in thin.rows if row[ev.GROUP]) == 2 * COLLECTIVES


def test_a_call_that_is_kept_for_being_slow_does_not_stand_for_others():
    whole, thin = (Collected(thins).run([None, "slow"] * 5 + [None] * 300).totals().sites for thins in (False, True))
    for site, own in whole.items():
        assert (thin[site].time, thin[site].wait) == pytest.approx((own.time, own.wait), rel=0.01)


@pytest.mark.parametrize(("in_cluster", "pause"), [(True, 100), (False, 50_000)])
def test_a_cluster_and_a_job_with_few_collectives_are_never_thinned(in_cluster, pause):
    assert Collected(True, in_cluster).run([], pause=pause).thinned_calls == 0


def test_an_arrival_in_one_process_has_started_although_no_line_says_so():
    assert all(row[ev.START] == row[ev.BEGIN] for row in Collected(thins=False).run([]).rows if row[ev.GROUP])


@pytest.mark.tensorflow
def test_counts_are_exact_where_one_line_calls_several_traces_and_loops(jobs):
    run = jobs.complete("""
        import collections, json, random
        from setups import *
        import tensorflow as tf

        strategy, ran = two_replicas(), collections.Counter()

        def reduce(x, times):
            for _ in range(times):
                x = tf.distribute.get_replica_context().all_reduce("MEAN", tf.tanh(x))
            return x

        @tf.function
        def straight(x, times):
            return strategy.run(reduce, [x, times])

        @tf.function
        def two_loops(first):
            for _ in tf.range(first):
                strategy.run(reduce, [tf.ones(1), 3])
            for _ in tf.range(4 - first):
                strategy.run(reduce, [tf.ones(2), 3])

        random.seed(0)
        while sum(ran.values()) < 12_000:
            size, times, first = random.choice([8, 512]), random.choice([10, 30]), random.choice([2, 3])
            straight(tf.ones(size), times)
            two_loops(tf.constant(first))
            ran.update({size: times, 1: 3 * first, 2: 3 * (4 - first)})
        print(json.dumps(ran))
    """)
    recording, counted = run.recording(), Counter()
    for site, totals in recording.totals(recording.end).sites.items():
        counted[str(recording.roster.site(site).wire[0])] += totals.collectives
    assert counted == json.loads(run.stdout)


BUSY_JOB = """
    from setups import *
    import numpy
    import tensorflow as tf
    from tracetui_probes.connection import collector
    from tracetui_probes.native_log import native_log

    strategy = tf.distribute.MirroredStrategy() if tf.config.list_physical_devices("GPU") else two_replicas()

    def load(replica):
        while replica == 1 and os.path.exists("stick"):
            time.sleep(0.02)  # stuck
        return 1.0

    def replica_step():
        context = tf.distribute.get_replica_context()
        x = tf.ones([4, 4])
        for _ in range(15):
            x = context.all_reduce("SUM", tf.tanh(x))  # early
        if os.environ.get("LOADS"):
            with tf.control_dependencies([x]):
                x *= tf.numpy_function(lambda r: numpy.float32(load(r)), [context.replica_id_in_sync_group], tf.float32)
        return context.all_reduce("SUM", tf.reshape(x, [4, 4]))  # late

    step = tf.function(lambda: strategy.run(replica_step))

    def counted_step():
        global lines
        with native_log._relay._reading:  # once the relay has read the lines, the collector may free them
            start = collector.spool.lines.end
            step().values[0].numpy()
            lines = collector.spool.lines.read(start).count(b".cc:")

    steps = run_until("finish", counted_step, pause=0)
    repeated = lines
    counted_step()
    print(steps + 1, repeated, lines)
"""


def wait_until_thinned(run):
    since = ev.now()
    run.wait_on(lambda recording: thinned.is_thinned(recording.spans(max(since, recording.end - 10**6), 2**56)).any())


def finish(run, replicas):
    """Returns the lines that each replica's part in a collective logs: when repeated, and from a new line."""
    run.tell("finish")
    assert run.finish() == 0, run.stderr
    steps, *lines = map(int, run.stdout.split()[-3:])
    assert counts(run.report()) == [(steps, 16 * steps)] * replicas
    return [count / 16 / replicas for count in lines]


@pytest.mark.tensorflow
def test_a_replica_that_sticks_in_a_busy_job_is_found_at_its_collective(jobs):
    run = jobs.trace(BUSY_JOB, "--stall-after", 2, env={"LOADS": 1})
    wait_until_thinned(run)
    run.tell("stick")
    finding = run.verdict()
    assert [party.replica for party in finding.culprits] == [1]
    assert jobs.line("stuck") in lines_of(finding.culprits)
    assert jobs.line("late") in lines_of(finding.waiting)
    (jobs.folder / "stick").unlink()
    wait_until_thinned(run)
    assert finish(run, replicas=2) == [2, 4]
    assert tracetui("share", run.path, "-o", jobs.folder / "shared.ttrace").returncode == 0
    shared = tracetui("report", jobs.folder / "shared.ttrace").stdout
    assert "Counts are exact" in " ".join(shared.split())
    assert f"{15 * (int(run.stdout.split()[-3]) - 1):,}" in shared


@pytest.mark.tensorflow
def test_a_busy_job_on_gpus_loses_no_verdict(jobs, gpus):
    run = jobs.trace(BUSY_JOB, "--stall-after", 2, env=gpus.machine(4))
    for fault, kind, culprits, words in [
        ("transfer", Kind.NCCL_HANG, [], "transfer"),
        ("tail:3", Kind.NCCL_HANG, [3], "GPU:3"),
        ("kernel:2", Kind.STUCK_GPU, [2], "GPU:2"),
    ]:
        wait_until_thinned(run)
        gpus.fault(fault)
        finding = run.verdict()
        assert (finding.kind, [party.replica for party in finding.culprits]) == (kind, culprits), finding.summary
        assert words in " ".join([finding.summary, *finding.evidence])
        assert lines_of(finding.culprits + finding.waiting) & {jobs.line("early"), jobs.line("late")}
        gpus.fault("")
        run.wait_on(lambda recording: not any(map(ev.stands, recording.roster.findings())))
    assert finish(run, replicas=4) == [4, 8.75]
