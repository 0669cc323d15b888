"""A real hub process, with simulated collectors that speak the real protocol."""

import os
import signal
import sys
from contextlib import closing

import msgspec
import numpy as np
import pytest
import zmq
from harness import STRONG_KEY, TRACETUI, counts, free_ports, report, tracetui, wait_until
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from simulated import Simulated, blamed

from tracetui.analysis import identity
from tracetui.analysis.engine import FLUSH_PERIOD
from tracetui.analysis.opening import open_recordings
from tracetui.diagnosis import thresholds
from tracetui.errors import UserError
from tracetui.events import types as ev
from tracetui.events.types import SECOND
from tracetui.hub import endpoint, protocol
from tracetui.hub.client import HubClient
from tracetui.hub.viewer_client import HubControl
from tracetui.model.timeline import State
from tracetui.recording import recent_blocks
from tracetui.recording.reader import Recording
from tracetui.views.moment import Moment, Unseen

KEY = STRONG_KEY.encode()


class Host(Simulated):
    """A collector of one task, which has not stated it yet if `index` is None."""

    def __init__(self, folder, index, address, key=KEY, name="host", cluster=None, **job):
        host = job.pop("host", f"node-{index}")
        job.setdefault("start", ev.now())
        super().__init__(folder / f"{name}-{index}.ttrace", local=[], host=host, **job)
        self.current, self.claims = True, {}
        self.cluster = cluster or self.cluster
        self.said, self.dumps = [], []
        self.hub_client = HubClient(address, key, self.engine, False, self.said.append, self.dumps.append)
        if index is not None:
            self.local = [index]
            self.join(index, index + 1)

    def pump(self):
        self.engine.flush(ev.now(), heartbeat=SECOND)
        self.hub_client.state_claim(replace(identity.claim_of(self.engine.roster), **self.claims))
        self.hub_client.exchange(ev.now(), current=self.current)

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
    viewer.copy_so_far(lambda: None)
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
    done = tracetui("attach", address, env={"TRACETUI_KEY": STRONG_KEY[::-1]})
    assert (done.returncode, "refuses this key" in done.stderr) == (2, True)


def test_a_client_that_knows_only_the_hubs_public_key_is_refused(jobs, address):
    hub = start_hub(jobs, address)
    with zmq.Context.instance().socket(zmq.DEALER) as client:
        client.curve_publickey, client.curve_secretkey = zmq.curve_keypair()
        client.curve_serverkey, client.linger = zmq.curve_public(endpoint._secrets(KEY)[0]), 0
        client.connect(f"tcp://{address}")
        client.send(protocol.encode(protocol.Watch(0)))
        hub.wait(lambda: "wrong key" in hub.stderr)
        assert not client.poll(0)


def test_a_hub_needs_a_key_and_a_free_port(jobs, address):
    assert "TRACETUI_KEY" in tracetui("hub", "--listen", address, cwd=jobs.folder).stderr
    start_hub(jobs, address).recording()
    second = tracetui("hub", "--listen", address, cwd=jobs.folder, env={"TRACETUI_KEY": STRONG_KEY})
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
        HubControl(address, KEY, jobs.folder / "mirror").copy_so_far(pumping(hosts, bool))
    assert all(identity.shown(host.reply.job) in str(listed.value) for host in hosts)
    viewer = HubControl(address, KEY, jobs.folder / "mirror", identity.shown(theirs[0].reply.job)[:6])
    viewer.copy_so_far(pumping(hosts, bool))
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


def test_uploads_that_waited_for_the_hub_do_not_make_a_killed_job_the_twin_of_its_restart(jobs, address):
    hub, old = start_hub(jobs, address), [Host(jobs.folder, index, address) for index in range(2)]
    placed(hub, *old)
    hub.process.send_signal(signal.SIGSTOP)
    hub.wait(pumping(old, lambda: not any(host.hub_client.answers(ev.now()) for host in old)))
    new = [Host(jobs.folder, index, address, name="again") for index in range(2)]
    hub.process.send_signal(signal.SIGCONT)
    hub.wait(pumping(new, lambda: all(host.reply.judging or host.reply.contested for host in new)))
    assert not any(host.reply.contested for host in new)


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


def judged(hub, hosts, seconds=0):
    """Wait until the hub has diagnosed for this much longer. No host may be told of blocked time meanwhile."""
    until = ev.now() + seconds * SECOND

    def is_over():
        assert [host.hub_client.blocked_for(ev.now()) for host in hosts] == [None] * len(hosts)
        return all(host.reply.now > until and (host.reply.judging or host.reply.contested) for host in hosts)

    hub.wait(pumping(hosts, is_over))


def standing(host):
    return [finding.kind for finding in host.hub_client.findings if ev.stands(finding)]


@pytest.mark.parametrize("disk", ["full", "hung"])
def test_blocks_reach_the_hub_whatever_the_disk_does(jobs, address, disk):
    hub, hosts = start_hub(jobs, address), [Host(jobs.folder, index, address) for index in range(2)]
    hosts[1].pump()
    hosts[1].path.unlink()  # so what is written from now on cannot be read back
    if disk == "hung":
        os.mkfifo(hosts[1].path)
    for host in hosts:
        host.now -= SECOND
        host.steps(20)
    hub.wait_on(pumping(hosts, lambda r: [track.steps for track in r.totals(r.end).tracks.values()] == [20, 20]))


def test_a_host_whose_past_is_lost_is_not_observed_and_ends_nobody(jobs, address, monkeypatch):
    hub, hosts = start_hub(jobs, address), [Host(jobs.folder, index, address) for index in range(2)]
    placed(hub, *hosts)
    monkeypatch.setattr(recent_blocks, "_MOST_BYTES", 0)
    os.truncate(hosts[1].path, 0)
    hosts[1].path.unlink()
    hosts[1].hang()
    hosts[1].flush()
    hosts[1].wait_in(1, ahead=1)
    hosts[0].hang()
    hub.wait(pumping(hosts, lambda: standing(hosts[0])))
    judged(hub, hosts, 2)
    assert standing(hosts[0]) == ["unobserved-member"]


def test_a_host_that_lags_starts_no_clock_until_it_has_caught_up(jobs, address):
    hub, hosts = start_hub(jobs, address), [Host(jobs.folder, index, address) for index in range(2)]
    hosts[1].current = False
    hosts[0].hang()
    hub.wait(pumping(hosts, lambda: standing(hosts[0])))
    judged(hub, hosts, 1)
    assert standing(hosts[0]) == ["unobserved-member"]
    hosts[1].current = True
    hub.wait(pumping(hosts, lambda: hosts[0].hub_client.blocked_for(ev.now())))
    hub.wait(pumping(hosts, lambda: standing(hosts[0]) == ["absent-member"]))


def test_a_stopped_hubs_blocked_time_is_dropped_and_does_not_grow_while_the_job_recovers(jobs, address):
    hub, hosts = start_hub(jobs, address), [Host(jobs.folder, index, address) for index in range(2)]
    hosts[0].hang()
    hub.wait(pumping(hosts, lambda: hosts[0].hub_client.blocked_for(ev.now())))
    hub.process.send_signal(signal.SIGSTOP)
    hub.wait(pumping(hosts, lambda: not any(host.hub_client.answers(ev.now()) for host in hosts)))
    assert hosts[0].reply.blocked_for and hosts[0].hub_client.blocked_for(ev.now()) is None
    hosts[0].now = ev.now()
    hosts[0].release()
    hub.process.send_signal(signal.SIGCONT)

    def recovered():
        assert not any((host.hub_client.blocked_for(ev.now()) or 0) >= protocol.SILENCE for host in hosts)
        return "absent-member" not in standing(hosts[0])

    hub.wait(pumping(hosts, recovered))


def test_a_hub_that_is_behind_gets_no_second_copy_of_an_upload_and_one_that_lost_it_does(jobs, address):
    hub, host, uploads = endpoint.Endpoint(address, KEY, serve=True), Host(jobs.folder, 0, address), []

    def serve(answers):
        host.pump()
        while received := hub.receive():
            route, upload = received
            uploads.append(upload)
            if answers(upload):
                hub.send(protocol.Reply(ev.now(), upload.sent, upload.claim_number, job=1, attempt=1), route)

    with closing(hub):
        wait_until(lambda: (serve(lambda upload: not upload.blocks), any(upload.blocks for upload in uploads))[1])
        uploads.clear()
        wait_until(lambda: (serve(lambda upload: False), uploads)[1])
        assert [(upload.blocks, upload.caught_up) for upload in uploads] == [(b"", False)]
        wait_until(lambda: (serve(lambda upload: True), uploads[-1].blocks)[1])
        assert uploads[-1].after == 0


def test_the_hosts_of_a_large_job_are_asked_to_write_less_often_and_still_get_the_verdict(jobs, address):
    large = "import tracetui.hub.periods as p, tracetui.cli.app as a; p._FOR_EACH_COLLECTOR = 10**6; a.main()"
    command = [sys.executable, "-c", large, "hub", "--listen", address, "--stall-after", 1]
    hub = jobs.start(command, env={"TRACETUI_KEY": KEY.decode()})
    hosts = [Host(jobs.folder, index, address) for index in range(2)]
    hosts[0].hang()
    hub.wait(pumping(hosts, lambda: hosts[1].hub_client.findings))
    assert blamed(hosts[1].hub_client.findings[0]) == ["worker:1"]
    assert all(FLUSH_PERIOD < host.engine.flush_period < thresholds.SETTLED for host in hosts)


def test_a_hub_that_reads_nothing_outlives_a_host_that_fills_its_queue_and_leaves(jobs, address):
    stalled = f"""
import os, time
from tracetui.hub import endpoint
hub = endpoint.Endpoint({address!r}, {KEY!r}, serve=True)
while not os.path.exists("read"):
    time.sleep(0.05)
while hub.receive():
    pass
hub.close()
"""
    hub, host = jobs.start([sys.executable, "-c", stalled]), endpoint.Endpoint(address, KEY)
    upload = protocol.Upload(1, "node", 1, blocks=bytes(1 << 20))
    hub.wait(lambda: host.send(upload))
    hub.wait(lambda: not host.socket.poll(500, zmq.POLLOUT) or not host.send(upload))
    assert host.socket.heartbeat_ivl == 0
    host.close()
    (jobs.folder / "read").touch()
    assert hub.finish() == 0


def twins(jobs, address, **claims):
    hosts = [Host(jobs.folder, index, address, name=name) for name in "ab" for index in range(2)]
    for number, host in enumerate(hosts):
        host.claims = {"network": number + 1, "owns_address": True, **claims}
    return hosts


@pytest.mark.parametrize("claims", [{}, {"formed": 0}], ids=["training", "starting"])
def test_two_jobs_with_one_spec_do_not_end_each_other(jobs, address, claims):
    hub, hosts = start_hub(jobs, address), twins(jobs, address, **claims)
    hub.wait(pumping(hosts, lambda: all(host.reply.contested for host in hosts)))
    hosts[0].hub_client.ask_to_end("it hung", 124)
    hub.wait(pumping(hosts, lambda: "not passed on" in hub.stderr))
    judged(hub, hosts, 1)
    assert [(host.reply.ending, host.reply.judging) for host in hosts] == [(None, False)] * 4


@pytest.mark.parametrize("proof", [{"network": 1}, {"network": 2, "owns_address": False}])
def test_two_tasks_that_really_clash_are_blocked(jobs, address, proof):
    hub, first, second = start_hub(jobs, address), Host(jobs.folder, 0, address), Host(jobs.folder, None, address)
    second.join(0, 7)
    first.claims, second.claims = {"formed": 0, "network": 1, "owns_address": True}, {"formed": 0, **proof}
    hub.wait(pumping([first, second], lambda: first.hub_client.blocked_for(ev.now())))
    assert standing(first) == ["duplicate-task"]


@pytest.mark.parametrize("in_memory", [1 << 20, 2000])
def test_a_hub_that_starts_late_has_the_whole_timeline(jobs, address, monkeypatch, in_memory):
    monkeypatch.setattr(recent_blocks, "_MOST_BYTES", in_memory)
    hub, began = start_hub(jobs, address), ev.now() - 300 * SECOND
    hub.wait_on(lambda recording: recording.end)
    hosts = [Host(jobs.folder, index, address, start=began) for index in range(2)]
    for host in hosts:
        for _ in range(590):
            host.steps(5, compute=79_000, late={1: 20_000})
            host.flush()
    hub.wait_on(pumping(hosts, lambda recording: recording.roster.members and recording.end > began + 300 * SECOND))
    recording = hub.recording()
    for second in (10, 150, 280):
        edges = began + np.array([second, second + 1]) * SECOND
        waited = recording.mix(edges)[:, 0, State.WAIT] / SECOND
        assert waited.tolist() == pytest.approx([0.2, 0], abs=0.02)
    assert [track.steps for track in recording.track_totals(began + 100 * SECOND + 50_000).values()] == [1000, 1000]


def test_replay_shows_each_stretch_of_being_stopped_or_out_of_contact(tmp_path):
    job, expected = Simulated(tmp_path / "run.ttrace"), {}
    for _ in range(2):
        for holds in (True, False):
            job.add(ev.Vitals(t=job.now, process=1, stopped=holds), ev.Contact(t=job.now, processes=[2], lost=holds))
            expected[job.now + SECOND] = [Unseen.STOPPED, Unseen.NOT_OBSERVED] if holds else [State.PYTHON] * 2
            job.now += 2 * SECOND
            job.flush()
    recording = Recording(job.finish())
    assert {t: [status.state for status in Moment(recording, t).statuses] for t in expected} == expected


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


@pytest.mark.parametrize("drift, step", [(200e-6, 0), (-200e-6, 0), (0, 4 * SECOND)])
def test_merging_follows_a_clock_that_drifts_or_is_set(tmp_path, drift, step):
    hosts = [Simulated(tmp_path / f"{n}.ttrace", 2, [n], host=f"node-{n}") for n in range(2)]
    began, period, rounds = hosts[0].now, 10 * SECOND, 270
    for number in range(rounds):
        error = round(drift * number * period) + (step if number > rounds // 3 else 0)
        for host, own_error in zip(hosts, (0, error)):
            host.now = began + number * period + own_error
            host.steps(5, compute=50_000)
            host.flush()
    merged = open_recordings([host.finish() for host in hosts], lambda share: None)
    assert [finding.kind for finding in merged.roster.findings()] == ["slow-python"]  # the pauses, and no straggler
    for number in (10, rounds // 2, rounds - 10):
        rows = merged.spans(began + number * period - SECOND, began + number * period + 2 * SECOND)
        ends = rows[(rows[:, ev.GROUP] != 0) & (rows[:, ev.INSTANCE] == 100 + 5 * number), ev.END]
        assert len(ends) == 2 and abs(ends[0] - ends[1]) < 10_000
