"""A real hub process, with simulated collectors that speak the real protocol."""

import signal
import sys

import msgspec
import pytest
from harness import TRACETUI, counts, free_ports, report, tracetui
from hypothesis import given
from hypothesis import strategies as st
from simulated import Simulated, blamed

from tracetui.analysis import identity
from tracetui.errors import UserError
from tracetui.events import types as ev
from tracetui.events.types import SECOND
from tracetui.hub import protocol
from tracetui.hub.client import HubClient
from tracetui.hub.viewer_client import HubControl
from tracetui.job import hub_address
from tracetui.recording.reader import Recording

KEY = b"a secret"


class Host(Simulated):
    """A collector of one task, which has not stated it yet if `index` is None."""

    def __init__(self, folder, index, address, key=KEY, name="host", cluster=None, **job):
        host = job.pop("host", f"node-{index}")
        super().__init__(folder / f"{name}-{index}.ttrace", local=[], start=ev.now(), host=host, **job)
        self.cluster = cluster or self.cluster
        self.said, self.dumps = [], []
        self.hub_client = HubClient(address, key, self.path, False, self.said.append, self.dumps.append)
        if index is not None:
            self.local = [index]
            self.join(index, index + 1)

    def pump(self):
        self.engine.flush(ev.now(), heartbeat=SECOND)
        self.hub_client.state_claim(identity.claim_of(self.engine.roster))
        self.hub_client.exchange(ev.now())

    @property
    def reply(self):
        return self.hub_client.reply or protocol.Reply(0)

    def hang(self):
        self.now = ev.now() - SECOND
        self.steps(20)
        self.wait_in(*self.local)


def pumping(hosts, condition):
    return lambda *arguments: ([host.pump() for host in hosts], condition(*arguments))[1]


def placed(hub, *hosts):
    """Their attempts, once the hub has all that they wrote."""
    hub.wait(pumping(hosts, lambda: all(host.reply.acknowledged for host in hosts)))
    return [host.reply.attempt for host in hosts]


@pytest.fixture
def address():
    return f"127.0.0.1:{free_ports(1)[0]}"


def start_hub(jobs, address, name="hub"):
    command = [*TRACETUI, "hub", "--listen", address, "--record", f"{name}.ttrace", "--stall-after", 1]
    return jobs.recorded(command, name, env={"TRACETUI_KEY": KEY.decode()})


def test_hosts_that_start_first_are_diagnosed_together_and_a_viewer_can_watch_and_stop(jobs, address):
    hosts = [Host(jobs.folder, index, address) for index in range(2)]
    for host in hosts:
        host.now -= SECOND
        host.steps(20)
        host.pump()
    hosts[0].wait_in(0)
    hub = start_hub(jobs, address)
    hub.wait(pumping(hosts, lambda: all(host.hub_client.findings and host.dumps for host in hosts)))
    assert [blamed(finding) for finding in hosts[0].hub_client.findings] == [["worker:1"]]

    viewer = HubControl(address, KEY, jobs.folder / "mirror.ttrace")
    viewer.copy_so_far(lambda copied: None)
    mirror = Recording(jobs.folder / "mirror.ttrace")
    hub.wait(pumping(hosts, lambda: (viewer.watch(), mirror.refresh(), mirror.roster.findings())[2]))
    viewer.stop()
    hub.wait(pumping(hosts, lambda: all(host.reply.ending for host in hosts)))
    hub.process.send_signal(signal.SIGTERM)
    assert hub.finish() == 0
    assert counts(hub.report()) == [(20, 20)] * 2


def test_a_wrong_key_can_neither_send_nor_read_and_is_told_so(jobs, address):
    hub, stranger = start_hub(jobs, address), Host(jobs.folder, 0, address, b"another")
    hub.wait(pumping([stranger], lambda: stranger.said and "wrong key" in hub.stderr))
    assert "refuses this key" in stranger.said[0]
    assert (stranger.hub_client.reply, hub.recording().roster.members) == (None, {})
    done = tracetui("attach", address, env={"TRACETUI_KEY": "another"})
    assert (done.returncode, "refuses this key" in done.stderr) == (2, True)


def test_a_hub_needs_a_key_and_a_free_port(jobs, address):
    assert "TRACETUI_KEY" in tracetui("hub", "--listen", address, cwd=jobs.folder).stderr
    start_hub(jobs, address).recording()
    second = tracetui("hub", "--listen", address, cwd=jobs.folder, env={"TRACETUI_KEY": "k"})
    assert (second.returncode, second.stderr) == (2, f"tracetui: cannot listen on {address}: Address already in use\n")


OTHER_HOSTS = {"worker:0": "far-0:2222", "worker:1": "far-1:2222"}


def test_two_jobs_on_one_port_have_their_own_recordings_findings_and_requests(jobs, address):
    hub = start_hub(jobs, address)
    ours = [Host(jobs.folder, index, address) for index in range(2)]
    theirs = [Host(jobs.folder, n, address, name="far", cluster=OTHER_HOSTS, host=f"far-{n}") for n in range(2)]
    hosts = ours + theirs
    first, same, second, also = placed(hub, *hosts)
    assert first == same != second == also and ours[0].reply.job != theirs[0].reply.job
    ours[0].hang()
    hub.wait(pumping(hosts, lambda: all(host.hub_client.findings and host.dumps for host in ours)))
    ours[0].hub_client.ask_to_end("it hung", 124)
    hub.wait(pumping(hosts, lambda: all(host.reply.ending for host in ours)))
    ended = ev.now()
    hub.wait(pumping(hosts, lambda: all(host.reply.now > ended for host in theirs)))
    for host in theirs:
        assert (host.reply.ending, host.reply.blocked_for, host.hub_client.findings, host.dumps) == (None, None, [], [])
    recorded = {report(path)["job"]["attempt"]: report(path)["workers"] for path in jobs.folder.glob("hub*.ttrace")}
    assert [worker["host"] for worker in recorded.pop(identity.shown(first))] == ["node-0", "node-1"]
    assert [worker["host"] for worker in recorded.pop(identity.shown(second))] == ["far-0", "far-1"]
    assert recorded == {}

    with pytest.raises(UserError, match="several jobs") as listed:
        HubControl(address, KEY, jobs.folder / "mirror").copy_so_far(pumping(hosts, id))
    assert all(identity.shown(host.reply.job) in str(listed.value) for host in hosts)
    viewer = HubControl(address, KEY, jobs.folder / "mirror", identity.shown(theirs[0].reply.job)[:6])
    viewer.copy_so_far(pumping(hosts, id))
    assert Recording(jobs.folder / "mirror").roster.identity.attempt == second
    viewer.stop()
    hub.wait(pumping(hosts, lambda: all(host.reply.ending for host in theirs)))


def test_a_job_that_is_killed_and_started_again_at_once_inherits_nothing(jobs, address):
    hub = start_hub(jobs, address)
    old = [Host(jobs.folder, index, address) for index in range(2)]
    old[0].hang()
    hub.wait(pumping(old, lambda: old[0].reply.blocked_for))
    new = [Host(jobs.folder, index, address, name="again") for index in range(2)]
    first, second = placed(hub, *new)
    hub.wait(pumping(new, lambda: all(host.reply.judging for host in new)))
    assert first == second != old[0].reply.attempt
    for host in new:
        assert (host.reply.job, host.reply.blocked_for, host.hub_client.findings) == (old[0].reply.job, None, [])


def test_one_task_that_is_restarted_stays_with_its_living_peers(jobs, address):
    hub = start_hub(jobs, address)
    peer, old = (Host(jobs.folder, index, address) for index in range(2))
    attempt, _ = placed(hub, peer, old)
    assert placed(hub, peer, Host(jobs.folder, 1, address, name="again")) == [attempt, attempt]


def test_a_host_that_connects_before_it_knows_its_cluster_joins_it_then(jobs, address):
    hub = start_hub(jobs, address)
    peer, late = Host(jobs.folder, 0, address), Host(jobs.folder, None, address, host="node-1")
    late.add(ev.Process(t=late.now, process=9, host="node-1", pid=9, traced=True))
    late.add(ev.Strategy(t=late.now, process=9, name="MirroredStrategy", replicas={}))
    placed(hub, peer)
    attempt, alone = placed(hub, peer, late)
    assert alone != attempt
    late.join(1, 2)
    hub.wait(pumping([peer, late], lambda: late.reply.attempt == attempt))
    hub.wait_on(pumping([peer, late], lambda recording: len(recording.roster.layout.workers) == 2))
    assert list(jobs.folder.glob("hub*.ttrace")) == [hub.path]


def test_a_jobs_own_stall_after_holds_at_the_hub(jobs, address):
    command = [*TRACETUI, "hub", "--listen", address, "--stall-after", "1h"]
    hub = jobs.start(command, env={"TRACETUI_KEY": KEY.decode()})
    hosts = [Host(jobs.folder, 0, address, stall_after=SECOND), Host(jobs.folder, 1, address)]
    hosts[0].hang()
    hub.wait(pumping(hosts, lambda: hosts[1].hub_client.findings))
    assert blamed(hosts[1].hub_client.findings[0]) == ["worker:1"]


def test_a_full_hub_refuses_a_job_and_says_why(jobs, address):
    limited = "import tracetui.hub.server as s, tracetui.cli.app as a; s.MOST_JOBS = 1; a.main()"
    hub = jobs.start([sys.executable, "-c", limited, "hub", "--listen", address], env={"TRACETUI_KEY": KEY.decode()})
    ours = Host(jobs.folder, 0, address)
    placed(hub, ours)
    theirs = Host(jobs.folder, 1, address, name="far", cluster=OTHER_HOSTS, host="far-1")
    hub.wait(pumping([ours, theirs], lambda: theirs.said))
    assert "the limit" in theirs.said[0] and not theirs.hub_client.in_contact(ev.now())


def test_real_commands_are_jobs_of_their_own_and_attach_lists_them(jobs, address):
    key = {"TRACETUI_KEY": KEY.decode()}
    hub = jobs.start([*TRACETUI, "hub", "--one-job", "--listen", address], env=key)
    runs = [jobs.run(["sleep", 600 + n], "--hub", address, name=f"run-{n}", env=key) for n in range(2)]
    hub.wait(lambda: all("joined the hub" in run.stderr for run in runs))
    listed = tracetui("attach", address, env=key)
    assert listed.returncode == 2
    assert all(run.report()["job"]["id"] in listed.stderr for run in runs)
    assert "needs a terminal" in tracetui("attach", address, "--job", "601", env=key).stderr
    runs[0].control().stop()
    runs[0].finish()
    assert runs[1].report()["state"] == "running"
    runs[1].control().stop()
    assert hub.finish() == 0


@pytest.mark.parametrize("saved", [b"k3y", b"k3y\n", b"\xef\xbb\xbfk3y\r\n", b"  k3y \n\n"])
def test_a_key_file_as_people_save_it(tmp_path, monkeypatch, saved):
    monkeypatch.delenv("TRACETUI_KEY", raising=False)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    (tmp_path / "tracetui").mkdir()
    (tmp_path / "tracetui/key").write_bytes(saved)
    assert hub_address.find_key() == b"k3y"
    assert (tmp_path / "tracetui/key").stat().st_mode & 0o777 == 0o600


VALUES = st.recursive(st.none() | st.integers(-(2**63), 2**63) | st.text() | st.binary(), st.lists, max_leaves=4)
CLAIM = identity.Claim(1, 2, "node", ["192.0.2.1"], "7", {"worker:0": "node:1"}, ["worker:0"], True, 3, 4, 5, True)
MESSAGES = [
    protocol.Upload(1, "node", 2, offset=-3, blocks=b"\xff", claim=CLAIM, job=4, attempt=5),
    protocol.Reply(1, blocked_for=0, ending=protocol.End("it hung", 124), job=4, attempt=5),
    protocol.Request(stacks=True, end=protocol.End("stopped", None), job=4, attempt=5),
    protocol.Watch(1, job=4, attempt=5),
    protocol.Blocks(1, 2, 3, b"\x00", True, job=4, attempt=5),
    protocol.Jobs([protocol.Listing(4, 5, 6, "python train.py", ["node"])]),
]


@pytest.mark.parametrize("message", MESSAGES, ids=lambda message: type(message).__name__)
def test_a_message_decodes_unless_it_is_cut_or_has_an_impossible_field(message):
    sound = protocol.encode(message)
    fields = msgspec.msgpack.decode(sound)
    assert protocol.decode(sound) == protocol.decode(protocol.encode(fields | {"later": 1})) == message
    for broken in (sound[:-1], protocol.encode(fields | {"attempt": -1}), protocol.encode(fields | {"type": "Later"})):
        assert protocol.decode(broken) is None


@given(st.sampled_from(MESSAGES), VALUES, st.binary(min_size=1, max_size=4), st.data())
def test_the_wire_decoder_never_raises(message, value, noise, data):
    fields = msgspec.msgpack.decode(protocol.encode(message))
    changed = protocol.encode(fields | {data.draw(st.sampled_from(sorted(fields))): value})
    for wire in (changed, changed[:9] + noise + changed[9:], noise):
        assert isinstance(protocol.decode(wire), protocol.Message | None)


def merged_hang(folder, skew):
    paths = []
    for index in range(3):
        host = Simulated(
            folder / f"{skew}-{index}.ttrace", 3, [index], 1_800_000_000 * SECOND + skew * index, f"node-{index}"
        )
        for _ in range(40):
            host.steps(10, compute=50_000)
            host.flush()
        if index != 1:
            host.wait_in(index)
        for _ in range(16):
            host.after(0.5)
            host.flush()
        paths.append(host.finish())
    return paths


@pytest.mark.parametrize("skew", [0, 5 * SECOND, -200 * SECOND])
def test_merged_recordings_give_one_verdict_whatever_their_clocks(tmp_path, skew):
    paths = merged_hang(tmp_path, skew)
    assert report(paths[0])["findings"][0]["kind"] == "unobserved-member"
    facts = report(*paths, paths[1])
    assert [(f["kind"], [party["worker"] for party in f["culprits"]]) for f in facts["findings"]] == [
        ("absent-member", ["worker:1"])
    ]
    assert counts(facts) == [(400, 400)] * 3
    assert [facts["clocks"][f"node-{index}"]["offset"] for index in range(3)] == [
        -skew * index / SECOND for index in range(3)
    ]
