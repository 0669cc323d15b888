"""Real workers on separate hosts, each a network namespace with a name of its own."""

import os
import shutil
import subprocess
import sys
from contextlib import suppress

import pytest
from harness import HANG, STRONG_KEY, TRACETUI, counts, lines_of, report, tf_config, thorough, write_script

from tracetui.recording.blocks import BlockKind

pytestmark = pytest.mark.tensorflow
KEY = {"TRACETUI_KEY": STRONG_KEY}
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
        self.hosts_files = ["", ""]
        self.workers = WORKERS

    def ip(self, host, *words):
        subprocess.run(["ip", "-n", self.names[host], *words], check=True)

    def connect(self):
        for network, link in enumerate(("data", "control")):
            self.ip(0, "link", "add", link, "type", "veth", "peer", "name", link, "netns", self.names[1])
            for host in (0, 1):
                self.ip(host, "address", "add", f"198.18.{network}.{host + 1}/24", "dev", link)
                self.ip(host, "address", "add", f"2001:db8:{network}::{host + 1}/64", "dev", link, "nodad")
                self.ip(host, "link", "set", link, "up")
                self.ip(host, "link", "set", "lo", "up")

    def on(self, host):
        own_names = self.jobs.folder / f"hosts-{host}"
        own_names.write_text(f"127.0.0.1 localhost\n{self.hosts_files[host]}\n")
        set_up = f'hostname node-{"ab"[host]}; mount --bind {own_names} /etc/hosts; exec "$@"'
        named = ["unshare", "--uts", "--mount", "sh", "-c", set_up, "sh"]
        return ["ip", "netns", "exec", self.names[host], *named]

    def worker(self, host, *flags, command=(sys.executable, "train.py"), **env):
        variables = {"TF_CONFIG": tf_config(self.workers, host), **env}
        return self.jobs.run(command, *flags, name=f"host-{host}", prefix=self.on(host), env=variables)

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


def test_with_a_shared_home_hosts_find_each_other_name_the_culprit_and_all_end(jobs, hosts):
    write_script(jobs.folder, HANG)
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-o", "late.so", "-xc", "-"],
        input=SHIFTED_CLOCK,
        text=True,
        cwd=jobs.folder,
        check=True,
    )
    home = {"XDG_CONFIG_HOME": jobs.folder}
    runs = [hosts.worker(1, **home, LD_PRELOAD=jobs.folder / "late.so"), hosts.worker(0, "--kill-after", 2, **home)]
    assert [run.finish() for run in runs] == [124, 124]
    assert all(run.wait(lambda: not run.processes()) for run in runs)
    at_hub = report(jobs.folder / "host-0-hub.ttrace")
    for facts in (at_hub, runs[0].report(), runs[1].report(), report(*jobs.folder.glob("*.ttrace"))):
        assert_worker_1_is_stuck(facts, jobs)
    assert [worker["host"] for worker in at_hub["workers"]] == ["node-a", "node-b"]
    assert at_hub["clocks"]["node-b"]["offset"] == pytest.approx(
        -5, abs=at_hub["clocks"]["node-b"]["uncertainty"] + 1e-3
    )


def test_with_an_unwritable_home_nothing_listens_and_the_recordings_merge_to_the_verdict(jobs, hosts):
    write_script(jobs.folder, HANG)
    runs = [hosts.worker(0), hosts.worker(1)]
    alone = runs[0].verdict()
    assert "cannot make a key" in runs[0].stderr
    assert (alone.kind, alone.culprits, lines_of(alone.waiting)) == ("unobserved-member", [], {jobs.line("waits")})
    assert [run.collector().net_connections("inet") for run in runs] == [[], []]
    runs[1].wait_on(lambda recording: len(recording.index[BlockKind.STACKS]) > 1)
    assert_worker_1_is_stuck(report(runs[0].path, runs[1].path), jobs)


WAITS = ["sleep", "600"]


def listening(run):
    """The addresses that listen in the network name space of this run."""
    table = subprocess.run(["nsenter", "-t", str(run.process.pid), "-n", "ss", "-Hltn"], capture_output=True, text=True)
    return [line.split()[3].rpartition(":")[0] for line in table.stdout.splitlines()]


@pytest.mark.parametrize(
    "own, first, second",
    [("127.0.1.1", "198.18.0.1", "198.18.0.2"), ("2001:db8::1", "2001:db8::1", "2001:db8::2")],
    ids=["own name is loopback", "only IPv6"],
)
def test_the_hub_listens_on_its_tasks_address_alone_before_any_python_starts(hosts, own, first, second):
    hosts.hosts_files = [f"{own} node-a\n{second} node-b", f"{first} node-a\n{second} node-b"]
    hosts.workers = ["node-a:2222", "node-b:2222"]
    runs = [hosts.worker(host, command=WAITS, **KEY) for host in (0, 1)]
    assert all(run.wait(lambda: "joined the hub" in run.stderr) for run in runs)
    assert ([name.strip("[]") for name in listening(runs[0])], listening(runs[1])) == ([first], [])


def test_hosts_without_a_shared_home_are_told_the_fix_and_join_once_it_is_made(jobs, hosts):
    runs = [hosts.worker(host, command=WAITS, XDG_CONFIG_HOME=jobs.folder / f"home-{host}") for host in (0, 1)]
    runs[1].wait(lambda: "ssh 198.18.0.1 cat " in runs[1].stderr)
    shutil.copy(jobs.folder / "home-0/tracetui/key", jobs.folder / "home-1/tracetui/key")
    runs[1].wait(lambda: "joined the hub" in runs[1].stderr)


@pytest.mark.parametrize(
    "culprit, command, kind",
    [
        (0, [sys.executable, "-c", "1 / 0"], "died-at-start"),
        thorough(1, ["false"], "died-at-start"),
        (1, WAITS, "late-task"),
    ],
    ids=["first task dies", "launch script fails", "launch script is slow"],
)
def test_a_task_that_never_reaches_its_strategy_is_named_on_other_hosts(jobs, hosts, culprit, command, kind):
    write_script(jobs.folder, HANG)
    hosts.worker(culprit, command=command, **KEY)
    finding = hosts.worker(1 - culprit, "--stall-after", 2, **KEY).verdict(lambda finding: finding.culprits)
    assert (finding.kind, [party.worker for party in finding.culprits]) == (kind, [f"worker:{culprit}"])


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
    assert [finding for finding in second.report()["findings"] if finding["cost_seconds"] is None] == []

    hosts.ip(0, "link", "set", "data", "down")
    finding = second.verdict()
    assert finding.summary.endswith("a transport fault between node-a and node-b")
    assert finding.culprits == []
    assert counts(second.report()) == counts(runs[0].report()) + counts(runs[1].report())
    assert runs[1].verdict().kind == "transport"
