"""The evidence survives, and a stranger's file does no harm."""

import json
import os
import resource
import signal
import struct
import subprocess
import sys
from contextlib import suppress

import msgspec
import numpy as np
import pytest
from harness import ROOT, counts, report, report_facts, tracetui
from hypothesis import given, settings
from hypothesis import strategies as st
from simulated import Simulated

from tracetui.analysis.opening import open_recordings
from tracetui.diagnosis.tracker import FindingTracker
from tracetui.errors import UserError
from tracetui.events import types as ev
from tracetui.events.signals import LinuxSignal
from tracetui.model import timeline
from tracetui.model.timeline import State
from tracetui.recording import blocks, span_cache, totals
from tracetui.recording.blocks import BlockKind
from tracetui.recording.reader import Recording
from tracetui.recording.summary import BINS, Summary, summary_decoder


def train(job, flushes, steps=10):
    for _ in range(flushes):
        job.steps(steps)
        job.flush()


@pytest.fixture(scope="module")
def hang(tmp_path_factory):
    job = Simulated(tmp_path_factory.mktemp("hang") / "hang.ttrace")
    job.add(ev.Output(t=job.now, worker="", lines=["private words"]))
    train(job, 8)
    job.wait_in(0)
    job.after(7)
    return job.finish(124)


def facts_of(path):
    recording = open_recordings([path], lambda share: None)
    recording.verify()
    return report_facts(recording)


def without_paths(facts):
    return facts | {"job": facts["job"] | {"recordings": []}}


TIMES = st.integers(1, 2**56)
IDS = st.integers(0, 2**62)


@given(
    st.lists(
        st.tuples(IDS, IDS, IDS, st.integers(-(2**40), 2**62), st.integers(0, 99), TIMES, TIMES, st.integers(0, 6))
    )
)
def test_spans_come_back_as_they_went_in(drawn):
    rows = [(*head, begin, 0, begin + length, status) for *head, begin, length, status in drawn]
    decoded = blocks.decode_rows(blocks.encode_rows(timeline.as_array(rows)))
    assert sorted(map(tuple, decoded.tolist())) == sorted(rows)


@given(st.data())
def test_a_file_cut_anywhere_gives_its_whole_blocks(hang, data):
    whole = hang.read_bytes()
    length = data.draw(st.integers(len(whole) // 3, len(whole) - 1))
    (cut := hang.with_name("cut.ttrace")).write_bytes(whole[:length])
    written = [block for block in Recording(hang).index[BlockKind.SPANS] if block.offset + block.stored_size <= length]
    facts = facts_of(cut)
    assert counts(facts) == [(10 * min(len(written), 8),) * 2] * 2
    assert facts["damage"] == []


@given(st.data())
def test_damage_is_reported_and_the_rest_is_read(hang, data):
    damaged, spans = bytearray(hang.read_bytes()), Recording(hang).index[BlockKind.SPANS]
    damaged[data.draw(st.integers(spans[0].offset, spans[7].offset))] ^= 0xFF
    (path := hang.with_name("damaged.ttrace")).write_bytes(damaged)
    facts = facts_of(path)
    assert facts["findings"] == facts_of(hang)["findings"]
    assert facts["damage"]


@settings(max_examples=300)
@given(st.data())
def test_nonsense_with_sound_checksums_is_read_or_refused(hang, data):
    recording, parts = Recording(hang), [blocks.FILE_HEADER]
    stored = recording.in_order()
    victim = data.draw(st.sampled_from(stored))
    for block in stored:
        content = bytearray(blocks.unpack(recording.stored(block)))
        for _ in range(data.draw(st.integers(1, 4)) if block is victim and content else 0):
            content[data.draw(st.integers(0, len(content) - 1))] = data.draw(st.integers(0, 255))
        parts.append(blocks.pack(block.kind, block.number, bytes(content), block.items, block.first, block.last))
    (path := hang.with_name("fuzzed.ttrace")).write_bytes(b"".join(parts))
    with suppress(UserError):
        assert json.dumps(facts_of(path))
        fuzzed = Recording(path)
        assert fuzzed.mix(np.linspace(fuzzed.begin, fuzzed.end, 9).astype(np.int64)).shape[1] == 8


@pytest.mark.parametrize("command", [["report"], ["replay"], ["export", "-o", "out.json"]])
@pytest.mark.parametrize(
    "content, says",
    [
        (b"", "is empty"),
        (b"loss 0.3\n" * 9, "is not a tracetui recording"),
        (blocks.SIGNATURE + struct.pack("<I", 99), "upgrade"),
    ],
)
def test_a_bad_file_gets_one_line_and_exit_code_2(tmp_path, command, content, says):
    (tmp_path / "bad").write_bytes(content)
    done = tracetui(*command, "bad", cwd=tmp_path)
    assert (done.returncode, done.stderr.count("\n"), says in done.stderr) == (2, 1, True)
    assert os.listdir(tmp_path) == ["bad"]


def test_a_recording_that_is_followed_answers_as_one_that_is_opened_afresh(tmp_path, monkeypatch):
    job = Simulated(tmp_path / "growing.ttrace")
    train(job, 1)
    followed = Recording(job.path)
    for round_number in range(12):
        train(job, 20, steps=3 + 40 * (round_number % 2))
        followed.refresh()
        with monkeypatch.context() as patch:
            patch.setattr(span_cache, "_MANY_BLOCKS", 10**9)
            fresh = Recording(job.path)
            times = [fresh.begin + (fresh.end - fresh.begin) * part // 4 for part in (4, 1, 3, 4)]
            expected = [answers(fresh, t) for t in times]
        assert [answers(followed, t) for t in times] == expected


def answers(recording, t):
    steps = recording.steps_since((recording.begin + t) // 2, t)
    return recording.track_totals(t), recording.totals(t), recording.spent_exactly(t).tolist(), steps.tolist()


def test_a_folder_a_pipe_and_a_missing_file_are_refused(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name, says in ((".", "a folder"), ("pipe", "not a plain file"), ("missing", "No such file")):
        with pytest.raises(UserError, match=says):
            Recording(tmp_path / name)


def test_bombs_are_refused_within_a_cap_on_memory(hang, tmp_path):
    end = Recording(hang).end
    nested = b"\x91" * 1_000_000
    huge = bytes(blocks.MOST_BLOCK_BYTES + 1)
    many = msgspec.msgpack.encode([ev.Limitation(t=1, text="x" * 30_000_000)])

    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (2 << 30,) * 2)

    for contents, code, says in (([nested, huge], 1, "32 MiB"), ([many] * 50, 2, "the limit")):
        stored = [blocks.pack(BlockKind.NOTES, 999, content, 1, end, end) for content in set(contents)]
        (tmp_path / "bomb").write_bytes(hang.read_bytes() + b"".join(stored * (len(contents) // len(stored))))
        done = tracetui("report", "--json", tmp_path / "bomb", preexec_fn=cap, env={"OPENBLAS_NUM_THREADS": 1})
        assert (done.returncode, says in done.stdout + done.stderr) == (code, True)


def test_opening_changes_nothing_and_the_report_and_a_shared_copy_hold_no_output(hang, tmp_path):
    before = hang.read_bytes(), hang.stat().st_mtime_ns
    assert "private words" not in tracetui("report", hang).stdout + tracetui("report", "--json", hang).stdout
    assert tracetui("share", hang, "--keep-text", "-o", tmp_path / "shared").returncode == 0
    assert tracetui("share", hang, "-o", hang).returncode == 2
    assert (hang.read_bytes(), hang.stat().st_mtime_ns) == before
    assert Recording(hang).index[BlockKind.OUTPUT] and not Recording(tmp_path / "shared").index[BlockKind.OUTPUT]
    assert without_paths(report(tmp_path / "shared")) == without_paths(report(hang))


def test_past_its_size_limit_a_recording_keeps_findings_totals_and_the_detail_around_them(tmp_path):
    job, random = Simulated(tmp_path / "long.ttrace", size_limit=150_000), np.random.default_rng(1)

    def noisy(seconds):
        for _ in range(seconds):
            for compute in random.integers(10_000, 30_000, 50).tolist():
                job.step(compute, late={1: compute % 977})
            job.flush()
            assert job.path.stat().st_size <= 150_000

    noisy(30)
    job.wait_in(0)
    (stall,) = job.after(7)
    job.wait_in(1)
    job.release()
    job.after(0.25)
    noisy(900)
    recording = Recording(job.finish())
    assert counts(report_facts(recording)) == [(46_500, 46_501)] * 2
    assert [finding.id for finding in recording.roster.findings()] == [stall.id]
    assert recording.has_detail(stall.began - ev.SECOND, stall.raised)
    assert len(recording.spans(stall.began - ev.SECOND, stall.began)) > 100
    assert not recording.has_detail(stall.raised + 60 * ev.SECOND, stall.raised + 61 * ev.SECOND)
    assert os.listdir(tmp_path) == ["long.ttrace"]


def restricted(found, expected):
    """Without the fields that have been added since."""
    if isinstance(expected, dict) and expected:
        return {name: restricted(found[name], inner) for name, inner in expected.items()}
    if isinstance(expected, list) and len(found) == len(expected):
        return list(map(restricted, found, expected))
    return found


def test_a_sample_of_each_format_version_opens_whole():
    for version in range(1, blocks.VERSION + 1):
        sample = ROOT / f"tests/formats/version-{version}.ttrace"
        assert sample.read_bytes()[len(blocks.SIGNATURE)] == version
        expected, facts = json.loads(sample.with_suffix(".json").read_text()), facts_of(sample)
        assert restricted(facts, expected) == expected
        recording = Recording(sample)
        assert recording.spent(np.array([recording.end])).sum() > recording.end - recording.begin


def test_what_a_later_release_adds_is_skipped_alone_and_said(hang, tmp_path):
    end = Recording(hang).end
    longer_frame = [*msgspec.structs.astuple(ev.Frame("a.py", 1, "f")), "later"]
    events = [
        {"type": "Limitation", "t": end, "text": "before", "later": 1},
        {"type": "Later", "t": end},
        {"type": "Site", "t": end, "id": 77, "kind": "later", "frames": [longer_frame]},
    ]
    added = [blocks.pack(kind, 999, msgspec.msgpack.encode(events), 3, end, end) for kind in (99, 99, BlockKind.NOTES)]
    (tmp_path / "later").write_bytes(hang.read_bytes() + b"".join(added))
    roster, facts = Recording(tmp_path / "later").roster, facts_of(tmp_path / "later")
    assert ("before" in roster.limitations, roster.site(77).frames[0].file) == (True, "a.py")
    assert facts["findings"] == facts_of(hang)["findings"]
    block, event = facts["damage"]
    assert "kind 99" in block and "Later" in event


def test_summaries_and_totals_of_another_release_are_read(hang):
    roster, spent = Recording(hang).roster, np.array([[1.0, 2.0, 3.0]] * 2)
    lanes, bins = [tuple(lane) for lane in roster.layout.lanes], bytes([1] * 6 * BINS)
    summary = Summary(lanes, bytes(48), spent.tobytes(), bins, [0] * BINS, ("wait", "later", "compute"))
    read = summary_decoder.decode(msgspec.msgpack.encode(summary)).spent(np.ones(1), roster)[0, 0]
    assert (read[State.WAIT], read[State.COMPUTE], read.sum()) == (1, 3, 4)
    longer = {"tracks": {1: [5, 0, 0, 0, 0, *[9] * 20], 2: [6]}, "later": 1}
    tracks = totals.totals_decoder.decode(msgspec.msgpack.encode(longer)).tracks
    assert [track.steps for track in tracks.values()] == [5, 6]


def test_recording_goes_on_after_a_fault_in_diagnosis(tmp_path, monkeypatch, capsys):
    job = Simulated(tmp_path / "run.ttrace")
    monkeypatch.setattr(FindingTracker, "review", lambda *arguments: 1 / 0)
    job.steps(5)
    assert job.engine.tick(job.now) == ([], False, None)
    assert counts(facts_of(job.path)) == [(5, 5)] * 2
    assert "ZeroDivisionError" in capsys.readouterr().out


def test_reading_uses_nothing_that_is_particular_to_linux(hang):
    source = """
import os, signal, socket, sys
sys.modules.update(dict.fromkeys(["resource", "psutil", "zmq", "tracetui.collector", "tracetui_probes.libc"]))
del os.O_PATH, os.pread, os.pwrite, socket.SO_PEERCRED, signal.Signals
for name in "RTMAX USR1 HUP KILL CHLD WINCH PROF IO BUS".split():
    delattr(signal, f"SIG{name}")
import tracetui.cli.commands.view, tracetui.analysis.merge, tracetui.cli.app
tracetui.cli.app.main()
"""
    done = subprocess.run([sys.executable, "-c", source, "report", hang], capture_output=True, text=True)
    assert (done.returncode, done.stderr, "STALL" in done.stdout) == (1, "", True)


def test_recorded_signals_have_the_numbers_that_linux_gives_them():
    assert {known.name: known.value for known in LinuxSignal} == {signal.Signals(n).name: n for n in range(1, 32)}


def test_a_reader_goes_on_once_a_file_that_took_its_recordings_place_is_gone(tmp_path):
    job = Simulated(tmp_path / "run.ttrace")
    train(job, 3)
    job.flush()
    recording = Recording(job.path)
    aside = job.path.rename(tmp_path / "aside")
    job.path.write_text("something else")
    with pytest.raises(UserError, match="not a tracetui recording"):
        recording.refresh()
    aside.rename(job.path)
    train(job, 2)
    job.finish()
    assert recording.refresh() and counts(report_facts(recording)) == [(50, 50)] * 2


def test_a_merge_names_each_file_that_is_damaged_at_the_same_byte(tmp_path):
    paths = []
    for worker in range(2):
        job = Simulated(tmp_path / f"{worker}.ttrace", local=[worker], host=f"node-{worker}")
        train(job, 3)
        content = job.finish().read_bytes()
        job.path.write_bytes(content.replace(blocks.FILE_HEADER, blocks.FILE_HEADER + b"junk", 1))
        paths.append(job.path)
    assert report(*paths)["damage"] == [
        "at byte 12: 0.ttrace: 4 bytes are unreadable; 1.ttrace: 4 bytes are unreadable"
    ]


def test_large_stacks_of_many_processes_fill_several_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "MOST_BLOCK_BYTES", 20_000)
    job = Simulated(tmp_path / "run.ttrace")
    threads = [ev.Thread(1, "loader", (ev.Frame("x" * 100, 1, "load"),) * 30)]
    job.add(*(ev.Stacks(t=job.now, process=process, threads=threads) for process in range(20)))
    recording = Recording(job.finish())
    assert (len(recording.stacks(recording.dumps()[-1])), recording.damage) == (20, {})
