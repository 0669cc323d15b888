"""What lets one engine take thousands of hosts: spans in batches, each spec read once, and bounded memory."""

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from simulated import CALL, GROUP, REDUCE, Simulated

from tracetui.analysis import clusters, multi_host
from tracetui.analysis.engine import Review
from tracetui.analysis.multi_host import MultiHost
from tracetui.events import types as ev
from tracetui.model import collectives, timeline
from tracetui.recording import blocks
from tracetui.recording.blocks import decode_batch

IDS, TIMES = st.integers(0, 2**62), st.integers(1, 2**56)
ROWS = st.builds(
    lambda ids, begin, took, status: (*ids, 0, begin, begin, begin + took, status),
    st.tuples(IDS, IDS, IDS, IDS),
    TIMES,
    TIMES,
    st.integers(ev.DONE, ev.OPEN),
)


@given(st.lists(st.lists(ROWS, max_size=5), min_size=1, max_size=6))
def test_a_batch_decodes_as_its_blocks_do(spans):
    contents = [blocks.encode_rows(timeline.as_array(own)) for own in spans]
    rows, block_of = decode_batch(contents)
    for index, content in enumerate(contents):
        assert np.array_equal(rows[block_of == index], blocks.decode_rows(content))


@pytest.mark.parametrize("damage", [b"partial", b"\xff" * 72])
def test_a_damaged_block_in_a_batch_costs_that_block_alone(tmp_path, damage):
    job = Simulated(tmp_path / "hub.ttrace", 5)
    hosts = MultiHost(job.engine)
    for n in range(1, 6):
        hosts.collectors[n].processes.add(n)
        content = blocks.encode_rows(timeline.as_array([(n, CALL, 0, 1, ev.STEP, job.now, 0, job.now + 1, ev.DONE)]))
        stored = blocks.pack(blocks.BlockKind.SPANS, 1, damage if n == 4 else content, 1, job.now, job.now)
        hosts.take(n, blocks.parse_header(stored), stored, 0)
    hosts.tick(job.now, Review.SKIP)
    assert [history.steps for history in job.engine.model.histories.values()] == [1, 1, 1, 0, 1]
    assert [member.id for member in job.engine.roster.members.values() if member.gap_at] == [4]


@pytest.mark.parametrize("unknown", [[], [{"type": "Later", "t": 1}]])
def test_hosts_that_state_one_large_spec_share_it(unknown):
    spec = {f"worker:{n}": f"node-{n}:2222" for n in range(500)}
    stated = [
        [
            ev.Job(t=n, command=["train"], host=f"node-{n}", version="", cluster=spec),
            ev.Task(t=n, process=n, name=f"worker:{n}", cluster=spec, role="member"),
            ev.Reading(t=n, process=n, moment=(0, 0), cluster=7),
        ]
        for n in range(2)
    ]
    read = [clusters.decode_events(msgspec.msgpack.encode([*unknown, *events])) for events in stated]
    assert read == stated
    assert unknown or read[0][0].cluster is read[1][1].cluster


def test_collectives_that_never_get_all_their_members_are_forgotten_without_any_review(tmp_path, monkeypatch):
    """As on every host of a cluster while its hub judges."""
    monkeypatch.setattr(collectives, "_HELD_ROWS", 500)
    job = Simulated(tmp_path / "host.ttrace", 2, local=[0])
    job.wait_in(0, ahead=-1)
    job.engine.model.settle()
    job.steps(5000)
    model = job.engine.model
    assert len(model.collectives) <= 500 and model.histories[1].collectives == 5000
    model.settle()
    assert [(collective.key, collective.site) for collective in model.pending()] == [((GROUP, 99, 0), REDUCE)]


def test_a_very_large_job_follows_every_reading_of_a_leak_and_few_of_steady_memory(tmp_path):
    job = Simulated(tmp_path / "hub.ttrace", 4096, local=[0, 1])
    job.add(*(ev.Process(t=job.now, process=n, host=f"node-{n}", pid=1) for n in range(3, 4097)))
    model, followed = job.engine.model, {1: set(), 2: set()}
    for number in range(30):
        job.steps(10, compute=199_000)
        for process, memory in {1: 1 << 30, 2: (1 << 30) + (number << 26)}.items():
            job.add(ev.Usage(t=job.now, process=process, cpu=100, memory=memory, anonymous=memory))
            if latest := model.memory[process].latest:
                followed[process].add(latest.t)
    assert (len(followed[1]), len(followed[2])) == (4, 29)
    assert (model.memory[1].growth, model.memory[2].growth.per_step) == (None, (1 << 26) / 10)


def test_a_host_that_is_out_of_contact_has_no_time_in_python_for_what_it_has_yet_to_report(tmp_path):
    job = Simulated(tmp_path / "hub.ttrace", 3)
    job.train(50)
    job.add(ev.Contact(t=job.now, processes=[3], lost=True))
    lost_at, job.local = job.now, [0, 1]
    job.train(200)
    windows = [window for window in job.engine.model.pace.windows if window.ended > lost_at]
    assert windows[0].began < lost_at
    assert [window.spent.any(axis=1).tolist() for window in windows] == [[True, True, False]] * len(windows)


@pytest.mark.parametrize("most, recorded", [(2, [1, 2]), (1, [])])
def test_readings_of_very_many_hosts_are_judged_and_not_recorded(tmp_path, monkeypatch, most, recorded):
    monkeypatch.setattr(multi_host, "_MOST_RECORDED_READERS", most)
    job = Simulated(tmp_path / "hub.ttrace")
    hosts = MultiHost(job.engine)
    for n in (1, 2):
        hosts.set_contact(n, False, job.now)
    for n, keyed in {1: 0, 2: 2**60 - 1}.items():
        reading = ev.Reading(t=job.now, process=n, moment=(1, 1), cluster=7, digests=[ev.Digest(1, keyed)])
        stored = blocks.pack(blocks.BlockKind.NOTES, 1, msgspec.msgpack.encode([reading]), 1, job.now, job.now)
        hosts.take(n, blocks.parse_header(stored), stored, 0)
    assert [mirror.ever_apart for mirror in job.engine.model.agreement.mirrors] == [{1}]
    job.flush()
    notes = (
        stored
        for stored in job.engine.recent_blocks.after(0)
        if blocks.parse_header(stored).kind == blocks.BlockKind.NOTES
    )
    events = [event for stored in notes for event in clusters.decode_events(blocks.unpack(stored))]
    assert [event.process for event in events if isinstance(event, ev.Reading)] == recorded
