"""The spool's grammar. The NCCL, XLA and GPU lines are synthetic: built from TensorFlow's format strings."""

import json
from datetime import datetime, timedelta, timezone

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from simulated import CALL, T0, Simulated

from tracetui.collector.output import OutputFile
from tracetui.collector.processes.stacks import parse_dump
from tracetui.collector.source_code import Sources
from tracetui.collector.spool.log_source import line_time
from tracetui.collector.spool.logs.gpu_devices import GpuDeviceLog
from tracetui.collector.spool.parser import SpoolParser
from tracetui.collector.spool.site_ids import SiteIds
from tracetui.events import types as ev
from tracetui.job.log_modules import wanted_log_modules
from tracetui_probes.messages import BANNER, MessageFilter

HIDDEN_MODULES = list(wanted_log_modules())


def absl(t, message, module="collective_ops", severity="I"):
    return f"{severity}0000 00:00:{t // 10**6}.{t % 10**6:06}    4028 {module}.cc:831] {message}\n".encode()


def tsl(t, message, module="collective_ops", severity="I", minutes=345):
    local = datetime.fromtimestamp(t // 10**6, timezone(timedelta(minutes=minutes)))
    return (
        f"{local:%Y-%m-%d %H:%M:%S}.{t % 10**6:06}: {severity} tensorflow/core/kernels/{module}.cc:762] {message}\n"
    ).encode()


def stage(name, device, instance, op="ReduceV2(Add,Id)"):
    words = {"arrive": "CompleteParams", "start": "ExecuteAsync start", "done": "ExecuteAsync done"}[name]
    where = f"device /job:localhost/replica:0/task:0/device:{device} group 1 instance {instance}"
    return f"Collective {words} for Node: {op} {where}" + " status OK" * (name == "done")


def declare(kind, /, **fields):
    return b"\x1eJ" + json.dumps({"type": kind, "t": T0, **fields}).encode() + b"\n"


def parser_for(emit, visible_gpus=""):
    ids = SiteIds(1, emit, Sources(emit, "/"))
    return SpoolParser(ids, visible_gpus)


@given(
    st.sampled_from([absl, tsl]),
    st.lists(st.tuples(st.integers(0, 3), st.integers(100, 103)), max_size=20),
    st.randoms(),
)
def test_interleaved_ops_pair_up_however_the_spool_is_cut(style, ops, random):
    queues = {key: [name for _ in range(ops.count(key)) for name in ("arrive", "start", "done")] for key in ops}
    events, lines = [], []
    while queues:
        device, instance = key = random.choice(sorted(queues))
        lines.append(style(T0 + len(lines), stage(queues[key].pop(0), f"CPU:{device}", instance)))
        queues = {key: rest for key, rest in queues.items() if rest}
    parser, cut = parser_for(events.append), random.randint(0, len(lines))
    parser.feed(b"".join(lines[:cut]), T0)
    parser.feed(b"".join(lines[cut:]), T0)
    devices = {event.id: event.device for event in events if isinstance(event, ev.Track)}
    spans = [ev.Span(*row) for row in parser.spans.rows]
    expected = {
        (f"CPU:{device}", instance, repeat)
        for device, instance in ops
        for repeat in range(ops.count((device, instance)))
    }
    assert sorted((devices[span.track], span.instance, span.repeat) for span in spans) == sorted(expected)
    assert all(T0 <= span.begin < span.start < span.end for span in spans)
    assert (parser.spans.open_rows(), parser.unreadable) == ([], 0)


@given(st.integers(-48, 56), st.integers(0, 10**12), st.integers(-400 * 10**6, 400 * 10**6))
def test_local_times_are_right_in_any_zone(quarters, t, lag):
    assert line_time(tsl(T0 + t, "", minutes=15 * quarters), T0 + t + lag) == T0 + t


PIECES = [
    *(absl(T0, stage(name, "CPU:0", 100))[:-1] for name in ("arrive", "start", "done")),
    *(declare("Site", id=1, kind="call", frames=[["a.py", 1, "f"]])[:-1], b'\x1eJ{"type":"Task"}', b"\x1eJ["),
    *(b"\x1eE 1 1 1", b"\x1eE 1 1 1 CPU:0 1 100 1", b"\x1eL 2 1 1", b"\x1eL 2 1 0", b"\x1eS *", b"\x1eK CPU:0 1 100 9"),
    *(b"\n", b"\n", b"\n", b"] ", b" instance ", b"9" * 30, b"-", b"\xff"),
]


@given(st.lists(st.sampled_from(PIECES) | st.binary(max_size=8), max_size=40))
@example([PIECES[0], b"9" * 30, b"\n"])
def test_nothing_in_a_spool_stops_the_collector(tmp_path_factory, pieces):
    job = Simulated(tmp_path_factory.mktemp("job") / "job.ttrace", workers=1)
    parser = parser_for(job.add)
    parser.feed(b"".join(pieces), T0)
    parser.spans.cut(T0)
    job.engine.add_spans(parser.spans.rows)
    job.after(1)
    assert job.finish().stat().st_size


@pytest.mark.parametrize("level, shown", [(0, "IWE"), (1, "WE"), (2, "E"), (3, "")])
@pytest.mark.parametrize("style", [absl, tsl])
def test_the_user_sees_what_their_level_would_show_however_the_spool_is_cut(style, level, shown):
    messages = {severity: style(T0, "first\n\nthird", "other", severity) for severity in "IWE"}
    failed = style(T0, stage("done", "CPU:0", 1).replace("OK", "INTERNAL: it\nruns on"))
    routine = style(T0, stage("done", "CPU:0", 1))
    others = routine + b"no message\n\x1eL 2 1 0\nunfinished" + routine
    lines = (b"".join(message + failed for message in messages.values()) + others).splitlines(keepends=True)
    for cut in range(len(lines)):
        user = MessageFilter(level, HIDDEN_MODULES)
        seen = user.shown(b"".join(lines[:cut])) + user.shown(b"".join(lines[cut:]))
        assert seen == b"".join(messages[severity] for severity in shown) + b"no message\nunfinished"


def test_a_log_source_gets_a_message_with_all_its_lines(monkeypatch):
    texts = []
    monkeypatch.setattr(GpuDeviceLog, "read", lambda source, message: texts.append(message.text))
    parser_for(print).feed(absl(T0, "one\ntwo", "gpu_device") + b"\x1eL 2 1 0\n" + tsl(T0, "three"), T0)
    assert texts == [b"one\ntwo", b"three"]


def test_absls_banner_waits_for_a_message_that_is_shown():
    user, warning = MessageFilter(0, HIDDEN_MODULES), absl(T0, "careful", severity="W")
    assert user.shown(BANNER + absl(T0, "verbose")) == b""
    assert MessageFilter.decode(user.encode()).shown(warning * 2) == BANNER + warning * 2


CREATED = "Created nccl Communicator with num_global_devices = 4 num_local_devices = 4 communicator_key ="
RUN = [f"RunCollective rank {n} global_rank {n} root_rank -1" for n in range(4)]
DONE = [f"done Nccl kernel collective_key 1:100:0:0:0 participant {n} ncclResult 0" for n in range(4)]


def test_a_synthetic_stuck_xla_rendezvous_is_recognised(tmp_path):
    job = Simulated(tmp_path / "job.ttrace", workers=1)
    job.steps(3)
    job.enter(1, CALL, ev.STEP)
    warning = (
        "[id=0] This thread has been waiting for `first call to collective operation` for 20 seconds and may be stuck."
    )
    line = absl(job.now, warning, "rendezvous", "E")
    parser_for(job.add).feed(line, job.now)
    assert [finding.kind for finding in job.after(7)] == ["xla-hang"]


@pytest.mark.parametrize("visible, address", [("3,1", "0000:4e:00.0"), ("MIG-aaaa,MIG-bbbb", "MIG-bbbb")])
def test_a_replica_is_matched_to_the_gpu_that_the_job_sees(visible, address):
    events = []
    created = (
        "Created device /job:localhost/replica:0/task:0/device:GPU:2 with 9 MB memory:  -> device: 1, name: "
        "A100, pci bus id: 0000:4E:00.0, compute capability: 8.0"
    )
    parser_for(events.append, visible).feed(absl(T0, created, "gpu_device"), T0)
    assert [(event.device, event.address) for event in events] == [("GPU:2", address)]


def test_an_in_process_dump_is_read():
    text = (
        'Current thread 0x0a (most recent call first):\n  File "/caf\\xe9.py", '
        "line 3 in f\n\nThread 0x0b (most recent call first):\n  <no Python frame>\n"
    )
    assert parse_dump(text) == [(10, "", [("/café.py", 3, "f")]), (11, "MainThread", [])]


def test_progress_bars_do_not_flood_the_recording(tmp_path):
    (tmp_path / "log").write_bytes(b"start\r\n" + b"".join(b"\r%d/500" % n for n in range(501)) + b"\nbad \xff byte")
    (output,) = OutputFile("worker:0", str(tmp_path / "log")).read(T0, last=True)
    assert output.lines == ["start", "500/500", "bad \ufffd byte"]


@pytest.mark.parametrize(
    "texts, severity, expected",
    [
        (
            [CREATED, *RUN, *DONE, *RUN, *DONE, CREATED, *RUN],
            "I",
            "nccl-init nccl-ready nccl-done nccl-init nccl-ready",
        ),
        (["BaseCollectiveExecutor::StartAbort UNAVAILABLE: heartbeat timeout"], "E", "aborted"),
        (["Terminating process because the coordinator detected missing heartbeats"], "F", "lost-peer fatal"),
        (["This thread is unstuck"], "E", "xla-unstuck"),
    ],
)
def test_messages_become_milestones(texts, severity, expected):
    events = []
    parser_for(events.append).feed(b"".join(absl(T0, text, "other", severity) for text in texts), T0)
    assert [event.name for event in events] == expected.split()
