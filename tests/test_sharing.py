"""A shared copy holds only what is known to be harmless, and still gives the verdict."""

import io
import json
import random
import re
import sys

import msgspec
import pytest
from harness import ROOT, counts, report, report_facts, tracetui, write_script
from msgspec import inspect
from msgspec.structs import replace
from simulated import Simulated
from test_finding_kinds import SCENARIOS

from tracetui.analysis import harmless, sharing
from tracetui.events import types as ev
from tracetui.events.kinds import FindingKind
from tracetui.model.roster import Roster
from tracetui.recording import blocks, totals
from tracetui.recording.blocks import BlockKind
from tracetui.recording.reader import Recording
from tracetui.recording.summary import Summary
from tracetui.views.html_report.page import page as html_page

NAMES_AND_OUR_OWN_WORDS = """
    Frame.file Frame.function Frame.harmless Source.file Source.harmless Party.worker Party.device
    Job.host Job.version Job.cluster Process.host Process.task Track.device Track.worker Task.name Task.cluster
    Site.name Site.op Site.dtype Site.part Site.implementation Site.devices Strategy.name Strategy.replicas
    Limitation.text Ending.reason Raised.exception Raised.inside UnevenCalls.finished UnevenCalls.calling
    Raised.op Thread.state Thread.waits_in
    Stacks.method Ports.tasks Clock.host Memory.host GpuWork.answering GpuWork.busy_since
    GpuBinding.device GpuBinding.address GpuSample.host GpuSample.address
    GpuSample.name GpuSample.uuid GpuSample.instances GpuSample.fault GpuSample.throttles GpuSample.no_peer_access
    HarmlessWords.summary HarmlessWords.advice HarmlessWords.evidence HarmlessWords.doing
"""


def unpacked(path):
    recording = Recording(path)
    return b"".join(blocks.unpack(recording.stored(block)) for block in recording.in_order()).decode("latin-1")


def shared(path):
    with path.with_name("copy").open("wb") as out:
        sharing.write_copy(Recording(path), out, False, lambda share: None)
    return path.with_name("copy")


def without_text(facts):
    def places(parties):
        return [(p["worker"], p["replica"], [(f["line"], f["function"]) for f in p["frames"]]) for p in parties]

    findings = [
        (f["kind"], f["severity"], f["began"], f["cleared"], f["advice"], places(f["culprits"]), places(f["waiting"]))
        for f in facts["findings"]
    ]
    return facts | {"job": (facts["job"]["id"], facts["job"]["attempt"]), "findings": findings}


def planted(kind, marker, chance):
    """A value of this type. Each string in it names its field."""
    match kind:
        case inspect.StrType():
            return marker
        case inspect.StructType():
            name = kind.cls.__name__
            return kind.cls(**{f.name: planted(f.type, f"<{name}.{f.name}>", chance) for f in kind.fields})
        case inspect.ListType() | inspect.VarTupleType():
            items = [planted(kind.item_type, marker, chance) for _ in range(chance.randint(1, 2))]
            return items if isinstance(kind, inspect.ListType) else tuple(items)
        case inspect.TupleType():
            return tuple(planted(item, marker, chance) for item in kind.item_types)
        case inspect.DictType():
            return {planted(kind.key_type, marker, chance): planted(kind.value_type, marker, chance)}
        case inspect.UnionType():
            return planted(chance.choice(kind.types), marker, chance)
        case inspect.EnumType():
            return chance.choice(list(kind.cls))
        case inspect.IntType():
            return chance.randint(1, 9)
        case inspect.BoolType():
            return chance.random() < 0.5
    assert isinstance(kind, inspect.NoneType), kind
    return None


def test_every_field_is_kept_reduced_or_dropped_on_purpose():
    reduced = harmless.Redactor(Roster()).reduced
    for kind in (*ev.EVENT_TYPES, ev.Frame, ev.Thread, ev.Party):
        decided = [
            *harmless.KEPT.get(kind, "").split(),
            *harmless.DROPPED.get(kind, "").split(),
            *reduced.get(kind, ()),
        ]
        assert sorted(decided) == sorted(kind.__struct_fields__), f"decide in {harmless.__file__} on {kind.__name__}"
    for whole, names in (totals.Totals, []), (Summary, ["lanes", "states"]):
        assert [field.name for field in inspect.type_info(whole).fields if "StrType" in repr(field.type)] == names


def test_of_a_marker_in_every_string_only_the_allowed_ones_reach_the_copy(tmp_path):
    chance, stored = random.Random(11), []
    kinds = [inspect.type_info(kind) for kind in sorted(ev.EVENT_TYPES, key=lambda kind: kind.__name__)]
    for number in range(200):
        events = [planted(kind, "", chance) for kind in kinds]
        for event in events:
            if isinstance(event, ev.Milestone) and event.name == "imported":
                event.detail = "2.21.0"
            if isinstance(event, ev.Finding):
                doing = ["<HarmlessWords.doing>"] * (len(event.culprits) + len(event.waiting))
                event.harmless = replace(planted(inspect.type_info(ev.HarmlessWords), "", chance), doing=doing)
        # Any kind of block may hold any event.
        content = msgspec.msgpack.encode([*events, {"type": "Later", "t": 1, "text": "<Later.text>"}])
        stored.append(blocks.pack(chance.choice([*blocks.EVENT_KINDS, 99]), number, content, len(events), 1, 1))
    (tmp_path / "run").write_bytes(blocks.FILE_HEADER + b"".join(stored))
    assert "<Raised.message>" in unpacked(tmp_path / "run")
    assert set(re.findall(r"<(\w+\.\w+)>", unpacked(shared(tmp_path / "run")))) == set(NAMES_AND_OUR_OWN_WORDS.split())


class Marked(Simulated):
    """A job whose own text all ends in a marker."""

    def add(self, *events):
        for event in events:
            for name in ("message", "detail", "problem", "subject", *["name"] * isinstance(event, ev.Variable)):
                if hasattr(event, name) and getattr(event, "name", "") != "imported":  # a version is kept
                    setattr(event, name, f"{getattr(event, name)} LEAK")
            if isinstance(event, ev.Site):
                event.variable, event.purpose = f"{event.variable}LEAK", event.purpose or "reading a variable"
            if isinstance(event, ev.Task):
                event.proxies = {name: f"{value}/LEAK" for name, value in event.proxies.items()}
        super().add(*events)


@pytest.mark.parametrize("has_harmless_words", [True, False])
@pytest.mark.parametrize("kind", SCENARIOS, ids=str)
def test_each_kind_of_verdict_survives_without_the_jobs_text(tmp_path, monkeypatch, kind, has_harmless_words):
    if not has_harmless_words:
        monkeypatch.setattr("tracetui.diagnosis.sentences.findings._harmless_words", lambda *arguments: None)
    stage, severity, _, started = SCENARIOS[kind]
    job = Marked(tmp_path / "job.ttrace", workers=3, local=None if started else [])
    job.steps(10)
    job.now += ev.SECOND // 100
    for n in job.local:
        own = {"t": job.now, "process": n + 1}
        job.add(ev.Stacks(**own), ev.Raised(**own, exception="KeyError", message="", frames=(), fate="thread"))
        job.add(ev.Milestone(**own, name="fatal"))
    stage(job)
    assert kind in [finding.kind for finding in job.after(1 if severity == "note" else 22) or job.notes()]
    copy = shared(job.finish())
    assert "LEAK" in unpacked(job.path) and "LEAK" not in unpacked(copy)
    if has_harmless_words:
        assert kind.replace("-", " ") in html_page(Recording(copy))
    original, facts = (report_facts(Recording(path)) for path in (job.path, copy))
    assert without_text(facts) == without_text(original)
    for full, kept in zip(original["findings"], facts["findings"]):
        if has_harmless_words and "LEAK" not in full["summary"]:
            assert kept["summary"] == full["summary"]


@pytest.mark.parametrize(
    "command, expected",
    [
        (
            "python -u train.py --lr 1 --data=S3 -pS3 S3 a.b=S3 +c=S3",
            "python -u train.py --lr … --data=… -p… … a.b=… +c=…",
        ),
        ("env A=S3 /home/S3/bin/python3.11 -m pkg.train S3.py", "env A=… /home/…/bin/python3.11 -m pkg.train …"),
        ("python -c print(S3)", "python -c …"),
        ("sh -c S3=1;train", "sh -c …"),
        ("./go.sh -m S3 --to S3/python --key S3=x S3== -- -----S3", "./go.sh -m … --to python --key … … -- …"),
        ("srun -n 2 python -X dev S3/ran.py --a1S3b2c3", "srun -n … python -X … ran.py …"),
    ],
)
def test_a_command_keeps_its_programs_and_names(command, expected):
    assert " ".join(harmless.command(command.split(), {"ran.py"})) == expected


def test_a_copy_of_version_1_has_its_verdict_and_no_source_text(tmp_path):
    sample, copy, full = ROOT / "tests/formats/version-1.ttrace", tmp_path / "copy", tmp_path / "full"
    assert tracetui("share", sample, "-o", copy).returncode == 0
    assert tracetui("share", sample, "-o", full, "--keep-text").returncode == 0
    assert Recording(copy).header == Recording(sample).header
    assert without_text(report(copy)) == without_text(report(sample))
    assert report(full)["findings"] == report(sample)["findings"]
    assert "strategy.run" in unpacked(full) and not any(Recording(copy).roster.sources.values())
    assert tracetui("report", copy).stderr == ""


def test_damaged_and_unknown_parts_are_not_copied_and_the_copy_says_so(tmp_path):
    job = Simulated(tmp_path / "run.ttrace")
    job.steps(5)
    end = Recording(job.finish()).end
    torn = blocks.pack(BlockKind.SPANS, 99, random.Random(1).randbytes(72), 1, end, end)[:-8] + b"LEAKLEAK"
    later = msgspec.msgpack.encode([{"type": "Limitation", "t": end, "text": "known", "later": "LEAK"}])
    job.path.write_bytes(job.path.read_bytes() + torn + blocks.pack(BlockKind.NOTES, 100, later, 1, end, end))
    for keep_text in (True, False):
        out = io.BytesIO()
        inventory = sharing.write_copy(Recording(job.path), out, keep_text, lambda share: None)
        (tmp_path / "copy").write_bytes(out.getvalue())
        assert "LEAK" not in unpacked(tmp_path / "copy") and inventory.unreadable == {"a block fails its checksum"}
        assert "could not be read" in tracetui("report", tmp_path / "copy").stdout


def test_a_verdict_merged_from_copies_says_that_it_may_be_wrong(tmp_path):
    originals = []
    for n in range(2):
        (tmp_path / str(n)).mkdir()
        job = Simulated(tmp_path / str(n) / "run", local=[n], host=f"node-{n}")
        job.steps(5)
        originals.append(job.finish())
    assert "Shared copies" in tracetui("report", *map(shared, originals)).stdout
    assert tracetui("share", *originals, "-o", tmp_path / "both").returncode == 0
    assert "Shared copies" not in tracetui("report", tmp_path / "both").stdout
    assert counts(report(tmp_path / "both")) == [(5, 5)] * 2


@pytest.mark.tensorflow
def test_a_real_jobs_labelled_secrets_are_not_recorded_and_its_other_text_is_not_shared(jobs, tmp_path):
    source = '''
        import os, subprocess, threading
        from setups import *
        import tensorflow as tf
        step = all_reduce_step(two_replicas())
        password = (
            "MASKED_next_line")
        step()  # PRIVATE_comment
        config = """
        PRIVATE_string
        api_key: MASKED_yaml
        """
        step()
        def check(): tf.debugging.Assert(False, [tf.constant([os.environ["ROW"]] * 2)])
        def header(): raise RuntimeError("Authorization: Token " + os.environ["ROW"])
        def child(): subprocess.run(["false", "--password", os.environ["ROW"]], check=True)
        for target in check, tf.function(check, autograph=False), header, child:
            thread = threading.Thread(target=target); thread.start(); thread.join()
        raise ValueError(os.environ["WHY"])  # raises
    '''
    write_script(tmp_path, source)
    command = ["env", "WANDB_KEY=MASKED_env", sys.executable, "train.py", "--db-pass", "MASKED_option", "PRIVATE_word"]
    run = jobs.run(command, env={"ROW": "MASKED_value", "WHY": "PRIVATE_message"})
    assert run.finish() == 1
    found = set(re.findall(r"(?:MASKED|PRIVATE)_[a-z_]+", unpacked(run.path)))
    assert found == {"PRIVATE_comment", "PRIVATE_string", "PRIVATE_word", "PRIVATE_message"}
    assert sum(len(member.errors) for member in run.recording().roster.members.values()) >= 5

    done = tracetui("share", run.path, "-o", tmp_path / "copy")
    assert "train.py --db-pass … …" in done.stderr and str(jobs.script) in done.stderr
    assert not re.search("MASKED|PRIVATE", unpacked(tmp_path / "copy") + done.stderr)
    facts = report(tmp_path / "copy")
    assert without_text(facts) == without_text(run.report())
    (finding,) = [finding for finding in facts["findings"] if finding["kind"] == FindingKind.WORKER_RAISED]
    assert finding["summary"] == f"worker:0 raised ValueError at train.py:{jobs.line('raises')}: …"
    assert finding["culprits"][0]["frames"][0]["text"] == 'raise ValueError(os.environ["…"])'

    assert tracetui("export", run.path, "-o", tmp_path / "page.html").returncode == 0
    page = (tmp_path / "page.html").read_text()
    assert finding["summary"] in page and not re.search("MASKED|PRIVATE", page)

    for name, flags in ("plain", []), ("full", ["--keep-text"]):
        assert tracetui("export", run.path, "-o", tmp_path / name, *flags).returncode == 0
    plain, full = ((tmp_path / name).read_text() for name in ("plain", "full"))
    assert "PRIVATE" not in plain and "PRIVATE_message" in full
    assert len(json.loads(plain)["traceEvents"]) == len(json.loads(full)["traceEvents"])
