"""SIGKILL the job, the collector or both at random moments."""

import json
import sys

import pytest
from harness import report_facts, thorough, write_script

from tracetui.recording.reader import Recording

pytestmark = pytest.mark.tensorflow

# TensorFlow is imported once, and each trial is a fork of that process with a collector of its own.
KILLER = """
    import json, multiprocessing, random, signal, sys
    from pathlib import Path
    from setups import *
    import psutil, tensorflow, tracetui
    from tracetui.collector.processes import procfs
    from tracetui.job.control import running_jobs

    multiprocessing.set_start_method("fork")

    def train(name, done):
        tracetui.install(name)
        step = all_reduce_step(two_replicas())
        while True:
            step()
            done.append(time.time())
            time.sleep(0.01)

    def trial(number):
        chance, name, done = random.Random(number), f"{number}.ttrace", Steps()
        job = multiprocessing.Process(target=train, args=[name, done])
        job.start()
        while not (done.count.value and Path(name).stat().st_size):
            time.sleep(0.01)
        folder = next(j.folder for j in running_jobs() if j.settings.root == job.pid)
        collector = next(p for p in psutil.process_iter(["cmdline"]) if str(folder) in (p.info["cmdline"] or ()))
        time.sleep(chance.uniform(0, 1.5))
        victims = [["job"], ["collector"], ["job", "collector"]][number % 3]
        # On a crowded host, the collector is behind by as much as it has had to wait for a CPU.
        now = time.time() - sum(thread.delay_seconds for thread in procfs.scheduling(collector.pid).values())
        for victim in victims:
            {"job": job, "collector": collector}[victim].kill()
        job.kill()
        while collector.is_running() and collector.status() != "zombie":
            time.sleep(0.01)
        due = sum(t < now - 1 for t in done.times[: done.count.value])
        os.write(1, json.dumps([name, victims, due]).encode() + b"\\n")

    class Steps:
        def __init__(self):
            self.times, self.count = multiprocessing.RawArray("d", 10_000), multiprocessing.RawValue("i")

        def append(self, t):
            self.times[self.count.value] = t
            self.count.value += 1

    def some(first):
        for number in range(first, int(sys.argv[1]), 3):
            trial(number)

    for first in range(3):
        multiprocessing.Process(target=some, args=[first]).start()
"""


@pytest.mark.parametrize("trials", [9, thorough(100)])
def test_the_recording_opens_every_time_with_at_most_the_last_second_missing(jobs, trials):
    script = write_script(jobs.folder, KILLER)
    killer = jobs.start([sys.executable, script, trials], env={"TF_CPP_MIN_LOG_LEVEL": 3, "TMPDIR": jobs.folder})
    for done in range(trials):
        killer.wait(lambda: killer.stdout.count("\n") > done)
    for name, victims, due in map(json.loads, killer.stdout.splitlines()):
        recording = Recording(jobs.folder / name)
        recording.verify()
        facts = report_facts(recording)
        assert max((r["steps"] for worker in facts["workers"] for r in worker["replicas"]), default=0) >= due, name
        assert facts["damage"] == []
        if "collector" in victims:
            assert facts["state"] == "cut short"
        else:
            assert [finding["kind"] for finding in facts["findings"] if finding["severity"] != "note"] == [
                "worker-killed"
            ]
