"""`tracetui profile`, on real jobs and simulated ones."""

import sys

import pytest
from harness import STRONG_KEY, TRACETUI, free_ports, tf_config, tracetui, wait_until, write_script
from simulated import Simulated

from tracetui.analysis import profiles
from tracetui.analysis.profiles import Part, ProfileGatherer
from tracetui.collector.processes.captures import Captures
from tracetui.events import types as ev
from tracetui.events.kinds import CaptureOutcome, MilestoneKind
from tracetui.views.profile import profile_text
from tracetui_probes import protocol

COUNT_OPS = """
import sys
from tensorflow.tsl.profiler.protobuf.xplane_pb2 import XSpace
for path in sys.argv[1:]:
    planes = XSpace.FromString(open(path, "rb").read()).planes
    names = [p.event_metadata[e.metadata_id].name for p in planes for line in p.lines for e in line.events]
    print(sum(name.startswith("marked_op") for name in names))
"""
TRAINS = """
    import threading, time
    from setups import *
    import tensorflow as tf
    strategy = two_replicas()

    def replica_step(stop):
        noise = tf.random.uniform([4], name="marked_op")
        return tf.distribute.get_replica_context().all_reduce("SUM", stop + 0 * noise)[0]

    step = tf.function(lambda stop: strategy.experimental_local_results(strategy.run(replica_step, [stop]))[0])

    def train_until(name):
        print("until", name, flush=True)
        while not step(tf.constant(float(os.path.exists(name)))):
            time.sleep(0.1)
"""


def profile(jobs, job, *flags, **options):
    return jobs.start([*TRACETUI, "profile", job, *flags], "profile", **options)


def ops_in(jobs, files):
    counting = jobs.start([sys.executable, "-c", COUNT_OPS, *files], "count")
    assert counting.finish() == 0, counting.stderr
    return list(map(int, counting.stdout.split()))


def start_long_profile(jobs, run):
    asked, client = ev.now(), profile(jobs, run.path, "--steps", 1000)
    began = MilestoneKind.PROFILE_BEGAN
    run.wait_on(lambda r: all(member.reached(began) > asked for member in r.roster.layout.workers.values()))
    return client


@pytest.mark.tensorflow
def test_every_worker_is_profiled_and_the_job_always_comes_first(jobs):
    source = (
        TRAINS
        + """
    train_until("own")
    print("its own", file=__import__("sys").stderr, flush=True)
    with tf.profiler.experimental.Profile(f"own-{strategy.cluster_resolver.task_id}"):
        train_until("own-done")
    train_until("hang")
    if strategy.cluster_resolver.task_id:
        wait_for("go-on")
    train_until("finish")
    """
    )
    run = jobs.trace(source, "--workers", 2, "--stall-after", 2, env={"TF_CPP_MIN_LOG_LEVEL": 0})
    run.wait_for_steps()
    client = profile(jobs, run.path, "--steps", 7)
    assert client.finish() == 0 and "of worker:0 and worker:1 in run-profile\n" in client.stdout
    files = sorted(jobs.folder.glob("run-profile/plugins/profile/*/*"))
    assert [file.name for file in files] == ["worker-0.xplane.pb", "worker-1.xplane.pb"]

    client = start_long_profile(jobs, run)
    run.tell("own")
    assert client.finish() == 1 and "the job is profiling itself" in client.stdout
    run.wait(lambda: run.stdout.count("until own-done") == 2)
    client = profile(jobs, run.path)
    assert client.finish() == 1 and "No profile of worker:0 and worker:1: the job is profiling itself" in client.stdout
    run.tell("own-done")
    run.wait(lambda: run.stdout.count("until hang") == 2)

    client = start_long_profile(jobs, run)
    run.tell("hang")
    client.finish()
    assert "It stopped early, as the job is blocked" in client.stdout
    run.tell("go-on")
    run.wait(lambda: "cleared after" in run.stderr)

    client = start_long_profile(jobs, run)
    run.tell("finish")
    assert (run.finish(), client.finish()) == (0, 1) and "it ended first" in client.stdout
    workers = run.recording().roster.layout.workers.values()
    assert not any(MilestoneKind.PROFILE_FAILED in worker.milestones for worker in workers)
    assert run.stderr.count("Profiler session started") == run.stderr.count("Profiler session tear down") == 2
    assert "rofiler" not in run.stderr.partition("its own")[0]
    counts = ops_in(jobs, [*files, *jobs.folder.glob("own-?/plugins/profile/*/*.xplane.pb")])
    assert len(counts) == 4 and min(counts[:2]) >= 7 and min(counts) > 0


@pytest.mark.tensorflow
def test_a_hub_gathers_the_captures_of_separate_runs(jobs):
    *ports, hub_port = free_ports(3)
    hub, addresses, key = f"127.0.0.1:{hub_port}", [f"127.0.0.1:{port}" for port in ports], {"TRACETUI_KEY": STRONG_KEY}
    served = jobs.recorded([*TRACETUI, "hub", "--listen", hub, "--record", "hub.ttrace"], "hub", env=key)
    write_script(jobs.folder, TRAINS + '    train_until("finish")')
    runs = [
        jobs.run(
            [sys.executable, "train.py"], "--hub", hub, name=f"run{n}", env=key | {"TF_CONFIG": tf_config(addresses, n)}
        )
        for n in range(2)
    ]
    served.wait_for_steps()
    for job in (runs[1].path, hub):
        done = tracetui("profile", job, cwd=jobs.folder, env=key)
        assert done.returncode == 0 and "of worker:0 and worker:1 in hub-profile\n" in done.stdout, done
    runs[0].tell("finish")
    counts = ops_in(jobs, jobs.folder.glob("hub-profile/plugins/profile/*/*"))
    assert len(counts) == 4 and min(counts) >= 5 and [run.finish() for run in runs] == [0, 0]


def gather(job, gatherer, parts):
    for worker, offset, data, is_last in parts:
        assert gatherer.take(
            Part(gatherer.wish.id, ev.Capture(worker, CaptureOutcome.SAVED, 5), offset, data, is_last), job.now
        )

    def is_over():
        job.now += ev.SECOND // 10
        gatherer.tick(job.engine, job.now)
        return job.engine.roster.profile.captures is not None

    wait_until(is_over)
    return profile_text(job.engine.roster.profile)


def test_a_repeated_part_does_no_harm_and_a_file_cut_short_is_left_out(tmp_path, monkeypatch):
    monkeypatch.setattr(profiles, "_GONE_AFTER", 0)
    job, gatherer = Simulated(tmp_path / "job.ttrace", workers=3, local=[0, 1]), ProfileGatherer()
    gatherer.begin(job.engine, 5, job.now)
    job.add(ev.Contact(t=job.now, processes=[2], lost=True))
    whole = [("worker:0", 0, b"ab", False), ("worker:0", 0, b"ab", False), ("worker:0", 2, b"c", True)]
    text = gather(job, gatherer, [("worker:1", 0, b"half", False), ("stranger", 0, b"x", True), *whole])
    assert {file.name: file.read_bytes() for file in tmp_path.glob("job-profile/*/*/*/*")} == {
        "worker-0.xplane.pb": b"abc"
    }
    assert "worker:1: it does not answer" in text and "worker:2: it is not traced" in text


def test_a_folder_that_cannot_be_written_is_said(tmp_path):
    job, gatherer = Simulated(tmp_path / "job.ttrace", workers=1), ProfileGatherer()
    (tmp_path / "job-profile").touch()
    gatherer.begin(job.engine, 5, job.now)
    text = gather(job, gatherer, [("worker:0", 0, b"ab", True)])
    assert text == "No profile of worker:0: its file cannot be written: Not a directory."


class FakeProbe:
    pid = 1001

    def __init__(self):
        self.asked = []

    def ask(self, request):
        self.asked.append(request[:1])


@pytest.mark.parametrize(
    "began, grown, waited, expected",
    [
        (True, 1 << 20, 30, []),
        (True, 200 << 20, 1, [protocol.SAVE_PROFILE]),
        (True, 0, 121, [protocol.SAVE_PROFILE]),
        (False, 0, 21, [protocol.DROP_PROFILE]),
    ],
)
def test_a_capture_ends_before_it_fills_memory_or_waits_for_ever(tmp_path, began, grown, waited, expected):
    job, probe, wish = Simulated(tmp_path / "job.ttrace", workers=1), FakeProbe(), profiles.Wish(1, 5)
    own = {"t": job.now, "process": 1}
    job.add(ev.Milestone(**own, name=MilestoneKind.IMPORTED), ev.Usage(**own, cpu=0, memory=0, memory_left=1 << 30))
    captures = Captures(job.engine.model, {probe.pid: probe}, tmp_path)
    captures.follow(wish, False, job.now)
    if began:
        job.add(ev.Milestone(**own, name=MilestoneKind.PROFILE_BEGAN))
    job.add(ev.Usage(**own, cpu=0, memory=grown, anonymous=grown))
    captures.follow(wish, False, job.now + waited * ev.SECOND)
    assert probe.asked == [protocol.START_PROFILE, *expected]
