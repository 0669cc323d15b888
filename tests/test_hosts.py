"""Real workers on separate hosts, each a network namespace with a name of its own."""

import os
import shutil
import subprocess
import sys
from contextlib import suppress

import pytest
from harness import HANG, TRACETUI, counts, lines_of, report, tf_config, write_script

from tracetui.recording.blocks import BlockKind

pytestmark = pytest.mark.tensorflow
KEY = {"TRACETUI_KEY": "a secret"}
WORKERS = ["198.18.0.1:2222", "198.18.0.2:2222"]
HUB = "198.18.1.1:7070"
"""Reached over a second link, as a login node would be."""

# Clocks can't differ between namespaces, so a preloaded library shifts one host's.
SHIFTED_CLOCK = """
#define _GNU_SOURCE
#include <sys/syscall.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>
int clock_gettime(clockid_t clock, struct timespec *t) {
    int result = syscall(SYS_clock_gettime, clock, t);
    if (clock == CLOCK_REALTIME) t->tv_sec += 5;
    return result;
}
"""


class Hosts:
    def __init__(self, jobs):
        self.jobs = jobs
        self.names = [f"tracetui-{os.getpid()}-{letter}" for letter in "ab"]

    def ip(self, host, *words):
        subprocess.run(["ip", "-n", self.names[host], *words], check=True)

    def connect(self):
        for network, link in enumerate(("data", "control")):
            self.ip(0, "link", "add", link, "type", "veth", "peer", "name", link, "netns", self.names[1])
            for host in (0, 1):
                self.ip(host, "address", "add", f"198.18.{network}.{host + 1}/24", "dev", link)
                self.ip(host, "link", "set", link, "up")
                self.ip(host, "link", "set", "lo", "up")

    def on(self, host):
        named = ["unshare", "--uts", "sh", "-c", f'hostname node-{"ab"[host]}; exec "$@"', "sh"]
        return ["ip", "netns", "exec", self.names[host], *named]

    def worker(self, host, *flags, **env):
        variables = {"TF_CONFIG": tf_config(WORKERS, host), **env}
        return self.jobs.run(
            [sys.executable, "train.py"], *flags, name=f"host-{host}", prefix=self.on(host), env=variables
        )

    def hub(self, name="hub"):
        command = [*self.on(0), *TRACETUI, "hub", "--listen", HUB, "--record", f"{name}.ttrace"]
        return self.jobs.recorded(command, name, env=KEY)


@pytest.fixture
def hosts(jobs):
    made = Hosts(jobs)
    try:
        for name in made.names:
            if not shutil.which("ip") or subprocess.run(["ip", "netns", "add", name], capture_output=True).returncode:
                pytest.skip("making network namespaces needs root and iproute2")
        made.connect()
        yield made
    finally:
        jobs.close()
        for name in made.names:
            with suppress(OSError):
                subprocess.run(["ip", "netns", "delete", name], capture_output=True)


def assert_worker_1_is_stuck(facts, jobs):
    (finding,) = [finding for finding in facts["findings"] if finding["cleared"] is None]
    assert (finding["kind"], [party["worker"] for party in finding["culprits"]]) == ("absent-member", ["worker:1"])
    assert [frame["line"] for frame in finding["culprits"][0]["frames"]] == [jobs.line("stuck")]


def test_with_a_key_hosts_find_each_other_name_the_culprit_and_all_end(jobs, hosts):
    write_script(jobs.folder, HANG)
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-o", "late.so", "-xc", "-"],
        input=SHIFTED_CLOCK,
        text=True,
        cwd=jobs.folder,
        check=True,
    )
    runs = [hosts.worker(1, **KEY, LD_PRELOAD=jobs.folder / "late.so"), hosts.worker(0, "--kill-after", 2, **KEY)]
    assert [run.finish() for run in runs] == [124, 124]
    assert all(run.wait(lambda: not run.processes()) for run in runs)
    at_hub = report(jobs.folder / "host-0-hub.ttrace")
    for facts in (at_hub, runs[0].report(), runs[1].report(), report(*jobs.folder.glob("*.ttrace"))):
        assert_worker_1_is_stuck(facts, jobs)
    assert [worker["host"] for worker in at_hub["workers"]] == ["node-a", "node-b"]
    assert at_hub["clocks"]["node-b"]["offset"] == pytest.approx(
        -5, abs=at_hub["clocks"]["node-b"]["uncertainty"] + 1e-3
    )


def test_without_a_key_nothing_listens_and_the_recordings_merge_to_the_verdict(jobs, hosts):
    write_script(jobs.folder, HANG)
    runs = [hosts.worker(0), hosts.worker(1)]
    alone = runs[0].verdict()
    assert (alone.kind, alone.culprits, lines_of(alone.waiting)) == ("unobserved-member", [], {jobs.line("waits")})
    assert [run.collector().net_connections("inet") for run in runs] == [[], []]
    runs[1].wait_on(lambda recording: len(recording.index[BlockKind.STACKS]) > 1)
    assert_worker_1_is_stuck(report(runs[0].path, runs[1].path), jobs)


LONG_RUN = """
    from setups import *
    step = all_reduce_step(two_replicas())
    while True:
        step()
        time.sleep(0.02)
"""


def test_the_hub_is_killed_and_restarted_and_then_a_link_is_cut(jobs, hosts):
    write_script(jobs.folder, LONG_RUN)
    first = hosts.hub()
    runs = [hosts.worker(host, "--hub", HUB, **KEY) for host in (0, 1)]
    first.wait_for_steps(20)
    first.kill()
    runs[0].wait_for_steps(counts(runs[0].report())[0][0] + 50)
    second = hosts.hub("second")
    second.wait_for_steps(counts(runs[0].report())[0][0] + 50)
    assert second.report()["findings"] == []

    hosts.ip(0, "link", "set", "data", "down")
    finding = second.verdict()
    assert finding.summary.endswith("a transport fault between node-a and node-b")
    assert finding.culprits == []
    assert counts(second.report()) == counts(runs[0].report()) + counts(runs[1].report())
    assert runs[1].verdict().kind == "transport"
