"""A real hub process, with simulated collectors that speak the real protocol."""

import signal

import msgspec
import pytest
from harness import TRACETUI, counts, free_ports, report, tracetui
from hypothesis import given
from hypothesis import strategies as st
from simulated import Simulated, blamed

from tracetui.analysis.opening import open_recordings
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
    def __init__(self, folder, index, address, key=KEY):
        super().__init__(folder / f"host-{index}.ttrace", local=[index], start=ev.now() - SECOND, host=f"node-{index}")
        self.said, self.dumps = [], []
        self.hub_client = HubClient(address, key, self.path, False, self.said.append, self.dumps.append)

    def pump(self):
        self.engine.flush(ev.now(), heartbeat=SECOND)
        self.hub_client.exchange(ev.now())


def pumping(hosts, condition):
    return lambda *arguments: ([host.pump() for host in hosts], condition(*arguments))[1]


@pytest.fixture
def address():
    return f"127.0.0.1:{free_ports(1)[0]}"


def start_hub(jobs, address, name="hub"):
    command = [*TRACETUI, "hub", "--listen", address, "--record", f"{name}.ttrace", "--stall-after", 1]
    return jobs.recorded(command, name, env={"TRACETUI_KEY": KEY.decode()})


def test_hosts_that_start_first_are_diagnosed_together_and_a_viewer_can_watch_and_stop(jobs, address):
    hosts = [Host(jobs.folder, index, address) for index in range(2)]
    for host in hosts:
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
    hub.wait(pumping(hosts, lambda: all(host.hub_client.state.ending for host in hosts)))
    hub.process.send_signal(signal.SIGTERM)
    assert hub.finish() == 0
    assert counts(hub.report()) == [(20, 20)] * 2


def test_a_wrong_key_can_neither_send_nor_read_and_is_told_so(jobs, address):
    hub, stranger = start_hub(jobs, address), Host(jobs.folder, 0, address, b"another")
    hub.wait(pumping([stranger], lambda: stranger.said and "wrong key" in hub.stderr))
    assert "refuses this key" in stranger.said[0]
    assert (stranger.hub_client.state, hub.recording().roster.members) == (None, {})
    done = tracetui("attach", address, env={"TRACETUI_KEY": "another"})
    assert (done.returncode, "refuses this key" in done.stderr) == (2, True)


def test_a_hub_needs_a_key_and_a_free_port(jobs, address):
    assert "TRACETUI_KEY" in tracetui("hub", "--listen", address, cwd=jobs.folder).stderr
    start_hub(jobs, address).recording()
    second = tracetui("hub", "--listen", address, cwd=jobs.folder, env={"TRACETUI_KEY": "k"})
    assert (second.returncode, second.stderr) == (2, f"tracetui: cannot listen on {address}: Address already in use\n")


def test_another_job_is_turned_away(jobs, address):
    hub, (ours, theirs) = start_hub(jobs, address), (Host(jobs.folder, index, address) for index in range(2))
    hub.wait_on(pumping([ours], lambda recording: recording.roster.members))
    theirs.hub_client.cluster = ["elsewhere:2222"]
    hub.wait(pumping([ours, theirs], lambda: theirs.said))
    assert "serves another job" in theirs.said[0]


@pytest.mark.parametrize("saved", [b"k3y", b"k3y\n", b"\xef\xbb\xbfk3y\r\n", b"  k3y \n\n"])
def test_a_key_file_as_people_save_it(tmp_path, monkeypatch, saved):
    monkeypatch.delenv("TRACETUI_KEY", raising=False)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    (tmp_path / "tracetui").mkdir()
    (tmp_path / "tracetui/key").write_bytes(saved)
    assert hub_address.find_key() == b"k3y"
    assert (tmp_path / "tracetui/key").stat().st_mode & 0o777 == 0o600


VALUES = st.recursive(st.none() | st.integers(-(2**63), 2**63) | st.text() | st.binary(), st.lists, max_leaves=4)
FIELDS = st.dictionaries(st.sampled_from(protocol.Report.__struct_fields__ + protocol.State.__struct_fields__), VALUES)


@given(st.sampled_from(["Report", "State", "Watch", "Request", "Blocks"]), FIELDS, st.binary(max_size=4))
def test_the_wire_decoder_gives_a_message_or_nothing(kind, fields, noise):
    sound = msgspec.msgpack.encode({"type": kind, **fields})
    for data in (sound, sound[:9] + noise + sound[9:], noise):
        message = protocol.decode(data)
        assert message is None or protocol.decode(protocol.encode(message)) == message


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


@pytest.mark.parametrize("skew", [0, 5 * SECOND, -5 * SECOND])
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


def test_recordings_of_different_jobs_are_not_merged(tmp_path):
    ours, theirs = Simulated(tmp_path / "ours", local=[0]), Simulated(tmp_path / "theirs", local=[])
    theirs.cluster = {"worker:0": "other:1"}
    theirs.join(0, 77)
    with pytest.raises(UserError, match="not parts of one cluster"):
        open_recordings([ours.finish(), theirs.finish()], lambda share: None)
