"""Which recordings are one run. test_hub.py puts the same rules to a running hub."""

import random
import re
import time

import pytest
from harness import ROOT, counts, report, tracetui
from simulated import T0, Simulated

from tracetui.analysis import identity
from tracetui.analysis.opening import open_recordings
from tracetui.errors import UserError
from tracetui.events import types as ev
from tracetui.events.types import SECOND
from tracetui.recording import blocks
from tracetui.recording.reader import Recording

NODES = {"worker:0": "node-0:2222", "worker:1": "node-1:2222"}


@pytest.fixture
def task(tmp_path):
    def record(name, index, cluster=NODES, began=0, ended=20, formed=0, run=1, code=0, killed=False, **job):
        """Times are seconds on its own clock. Tasks of one `run` keep step, once they have `formed`."""
        host, steps = job.pop("host", f"node-{index}"), job.pop("steps", 20)
        quickest, slowest = job.pop("compute", (1000, 400_000))
        simulated = Simulated(tmp_path / name, local=[], start=T0 + int(began * SECOND), host=host, **job)
        own = {"t": simulated.now, "process": ev.stable_id(name)}
        simulated.add(
            ev.Process(**own, host=host, pid=1, traced=True, task=f"worker:{index}" if cluster is None else ""),
            ev.Track(**own, id=index + 1, device="CPU:0"),
        )
        if cluster:
            simulated.add(ev.Task(**own, name=f"worker:{index}", cluster=cluster, role="member"))
        if formed is not None:
            simulated.now += int(formed * SECOND)
            simulated.add(ev.Strategy(t=simulated.now, process=own["process"], name="", replicas={"CPU:0": index}))
            simulated.local, pace = [index], random.Random(run)
            for _ in range(steps if run else 0):
                simulated.step(compute=pace.randrange(quickest, slowest))
        simulated.now = T0 + int(ended * SECOND)
        if killed:
            simulated.add(ev.Ending(t=simulated.now, reason="it hung"))
        return simulated.finish(code)

    return record


def runs(*paths):
    """The files' names, as they are sorted into runs."""
    try:
        merged = open_recordings(paths, lambda share: None)
    except UserError as error:
        return sorted(" ".join(re.findall(r"/(\w+)(?: |$)", line)) for line in str(error).splitlines()[1:])
    return [" ".join(path.name for path in merged.files)]


def job_of(path):
    return identity.claim_of(Recording(path).roster).job


def spec(*hosts):
    return {f"worker:{index}": f"{host}:2222" for index, host in enumerate(hosts)}


@pytest.mark.parametrize(
    "ours, theirs",
    [
        (spec("localhost", "node-1"), spec("node-0", "0.0.0.0")),
        (spec("Node-0.example.org", "node-1.example.org"), NODES),
        ({"ps:0": "server:1", "worker:0": "node-0:2"}, {"ps:0": "server:1", "worker:1": "node-1:3"}),
        (NODES | {"evaluator:0": "node-2:1"}, NODES),
    ],
)
def test_hosts_arrive_at_one_job_however_their_specs_are_written(task, ours, theirs):
    a, b = task("a", 0, ours), task("b", 1, theirs)
    assert (job_of(a), identity.collective_scope(ours)) == (job_of(b), identity.collective_scope(theirs))
    assert runs(a, b) == ["a b"]


def test_a_name_and_an_ip_address_meet_through_a_hosts_own_addresses(task):
    a = task("a", 0, spec("first", "second"), addresses=["192.0.2.1"])
    assert runs(a, task("b", 1, spec("192.0.2.1", "192.0.2.2"))) == ["a b"]
    assert runs(a, task("c", 1, spec("192.0.2.3", "192.0.2.4"))) == ["a", "c"]


@pytest.mark.parametrize(
    "ours, theirs",
    [(NODES, spec("far-0", "far-1")), (spec("w0.one", "w1.one"), spec("w0.two", "w1.two")), ({}, {}), (NODES, {})],
)
def test_clusters_on_one_port_and_jobs_without_a_cluster_are_apart(task, ours, theirs):
    assert runs(task("a", 0, ours), task("b", 1, theirs, host="far-1")) == ["a", "b"]


def test_local_clusters_of_two_hosts_are_two_jobs(task):
    local = {"worker:0": "localhost:2222", "worker:1": "127.0.0.1:2223"}
    a, b = task("a", 0, local), task("b", 1, local)
    assert (runs(a, b), job_of(a) != job_of(b)) == (["a", "b"], True)


@pytest.mark.parametrize("skew", [0, 20.5, -20.5, 300])
def test_two_runs_half_a_second_apart_are_told_apart_whatever_the_clocks(task, skew):
    paths = [
        task(f"{name}{run}", index, began=start + skew * index, ended=start + 20 + skew * index, run=run)
        for run, start in ((1, 0), (2, 20.5))
        for index, name in enumerate("ab")
    ]
    assert runs(*paths) == ["a1 b1", "a2 b2"]
    assert runs(paths[0], paths[3]) == ["a1", "b2"] or skew == -20.5  # those two claim the very same time
    assert runs(paths[0], paths[1]) == ["a1 b1"]
    assert len(set(map(job_of, paths))) == 1


@pytest.mark.parametrize(
    "other",
    [{"run": 2}, {"steps": 19}, {"steps": 21}, {"run": 0}, {"cluster": None, "formed": None, "code": 1}],
    ids=["another pace", "fewer steps", "more steps", "no step", "never reached its strategy"],
)
def test_lone_files_of_two_runs_do_not_pass_for_one_with_a_wrong_clock(task, other):
    quick = {"compute": (10_000, 14_000)}
    a, later = task("a", 0, **quick), {"began": 300, "ended": 320, **quick}
    assert runs(a, task("b", 1, **later)) == ["a b"]
    assert runs(a, task("c", 1, **later | other)) == ["a", "c"]


def test_on_one_host_a_gap_in_time_tells_two_runs_apart(task):
    assert runs(task("a", 0, host="node"), task("b", 1, host="node", began=21, ended=40)) == ["a", "b"]


def test_a_schedulers_ids_tell_two_runs_from_a_wrong_clock(task):
    a, later = task("a", 0, scheduler_job="7"), {"began": 100, "ended": 120}
    assert runs(a, task("b", 1, scheduler_job="7", **later)) == ["a b"]
    assert runs(a, task("c", 1, scheduler_job="8", **later)) == ["a", "c"]
    assert runs(a, task("d", 1, scheduler_job="8")) == ["a d"]


def test_tasks_that_are_restarted_while_their_peers_live_stay_with_them(task):
    a, b = task("a", 0, ended=60), task("b", 1, ended=20)
    b2, a2 = task("b2", 1, began=30, ended=90, run=0), task("a2", 0, began=70, ended=90, run=0)
    assert runs(a, b, b2, a2) == ["a b b2 a2"]


@pytest.mark.parametrize("outlives", [1, 30])
def test_a_job_that_is_restarted_task_by_task_is_a_new_attempt(task, outlives):
    a, b = task("a", 0, ended=20), task("b", 1, ended=21 + outlives)
    a2 = task("a2", 0, began=21, formed=outlives + 2, ended=90, run=2)
    b2 = task("b2", 1, began=22 + outlives, formed=1, ended=90, run=2)
    assert runs(a, b, a2, b2) == ["a b", "a2 b2"]


def test_a_task_claimed_twice_is_a_mistake_before_the_cluster_forms_and_another_run_after(task):
    twice = task("twice", 0, host="node-1", began=1, formed=None)
    assert runs(task("a", 0, formed=None), twice) == ["a twice"]
    assert runs(task("b", 0), twice) == ["b", "twice"]


def test_a_task_that_failed_at_once_is_joined_by_late_peers_unless_it_was_ended(task):
    late = task("late", 1, host="node", began=10, formed=None)
    assert runs(task("a", 0, host="node", ended=2, formed=None, code=1), late) == ["a late"]
    assert runs(task("b", 0, host="node", ended=2, formed=None, code=124, killed=True), late) == ["b", "late"]


@pytest.mark.parametrize("command", [["report"], ["replay"], ["export", "-o", "out"], ["share", "-o", "out"]])
def test_no_command_blends_runs(task, tmp_path, command):
    task("a", 0), task("b", 1), task("c", 0, began=3600, ended=3620)
    done = tracetui(*command, "a", "b", "c", cwd=tmp_path)
    heading, first, second = done.stderr.splitlines()
    assert (done.returncode, "these are 2 runs" in heading, (tmp_path / "out").exists()) == (2, True, False)
    assert first.endswith(time.strftime("%H:%M:%S: a b", time.localtime(T0 / SECOND))) and second.endswith(": c")


def test_the_report_names_the_job_its_attempt_and_its_files(task):
    a, b, again = task("a", 0), task("b", 1, began=0.1), task("again", 0, began=30, ended=50)
    merged, later = report(b, a)["job"], report(again)["job"]
    assert (merged["command"], merged["recordings"]) == (["python", "train.py"], [str(b), str(a)])
    assert merged["id"] == later["id"] and merged["attempt"] != later["attempt"]


def test_version_1_files_merge(task):
    paths = task("a", 0), task("b", 1, began=200, ended=220)  # these hold none of the later fields
    for path in paths:
        path.write_bytes(blocks.SIGNATURE + b"\x01" + path.read_bytes()[len(blocks.SIGNATURE) + 1 :])
    assert counts(report(*paths)) == [(20, 20)] * 2


def test_version_1_has_ids_and_is_not_blended_with_another_run(task):
    sample = ROOT / "tests/formats/version-1.ttrace"
    assert report(sample)["job"]["id"] == report(sample, sample)["job"]["id"] == identity.shown(job_of(sample))
    assert len(runs(sample, task("a", 0))) == 2
