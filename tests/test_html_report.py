"""The HTML page, as the standard library parses it."""

import base64
import hashlib
import re
from html.parser import HTMLParser
from itertools import pairwise
from xml.etree.ElementTree import TreeBuilder

import numpy as np
import pytest
from harness import ROOT, tracetui

from benchmarks.synthetic import SyntheticJob
from tracetui.analysis import sharing
from tracetui.events import types as ev
from tracetui.events.kinds import FindingKind, Severity
from tracetui.model.timeline import State
from tracetui.recording.blocks import HEADER_SIZE, BlockKind
from tracetui.recording.reader import Recording
from tracetui.views.finding import up_to_date
from tracetui.views.html_report import charts
from tracetui.views.html_report.page import MOST_FINDINGS, MOST_ROWS, needed_blocks, page
from tracetui.views.moment import Moment

SAMPLES = [
    *sorted(ROOT.glob("recordings/sample-*.ttrace")),
    *sorted(ROOT.glob("tracetui/cli/demos/samples/*.ttrace")),
    *sorted(ROOT.glob("tests/formats/*.ttrace")),
]
VOID_TAGS = {"meta", "br"}
INERT_TAGS = """
    html head meta title style body header main footer article section h1 h2 h3 small p b span br ul li div pre code
    details summary figure figcaption table thead tr th td svg g line text rect path
"""
INERT_ATTRIBUTES = """
    lang charset http-equiv name content class id role aria-label aria-hidden
    viewbox preserveaspectratio d x y x1 x2 y1 y2 dx dy rx width height text-anchor
"""
MARKUP = "<script>&amp;\"'{{7}}[red]<!--"


class _Parser(HTMLParser):
    def __init__(self):
        super().__init__()
        self.builder, self.open = TreeBuilder(), []

    def handle_starttag(self, tag, attrs):
        assert tag in INERT_TAGS.split() and set(dict(attrs)) <= set(INERT_ATTRIBUTES.split())
        self.builder.start(tag, dict(attrs))
        self.open.append(tag)
        if tag in VOID_TAGS:
            self.handle_endtag(tag)

    def handle_endtag(self, tag):
        assert self.open.pop() == tag
        self.builder.end(tag)

    def handle_data(self, data):
        self.builder.data(data)


def parsed(html):
    """Once it is seen to be well formed, with nothing that runs or loads."""
    parser = _Parser()
    parser.feed(html)
    parser.close()
    assert not parser.open
    return parser.builder.close()


def page_of(path, **options):
    return parsed(page(Recording(path), **options))


def text(element):
    return " ".join("".join(element.itertext()).split())


def section(root, name):
    return root.find(f".//section[@id='{name}']")


def heights(path):
    """Of each cell under an outline, as a share of the chart's."""
    runs = re.findall(r"V(\d+)h(\d+)", path.get("d"))
    return np.array([1 - int(y) / charts.HEIGHT for y, cells in runs for _ in range(int(cells))])


def lanes(figure):
    """For each row, by its name, the state that took most of each cell."""
    cells, rows = list(figure.find("div")), {}
    for name, lane in pairwise(cells):
        if lane.get("class") == "lane":
            paths = list(reversed(lane))
            shares = np.diff([heights(path) for path in paths], axis=0, prepend=0)
            rows[text(name)] = [State[paths[most].get("class")] for most in shares.argmax(axis=0)]
    return rows


@pytest.fixture
def job(tmp_path):
    job = SyntheticJob(tmp_path / "job.ttrace")
    job.train(20)
    return job


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: path.stem)
def test_every_sample_gives_its_findings_timeline_and_tables(path):
    root = page_of(path)
    recording = Recording(path)
    moment = Moment(recording, recording.end)
    findings = moment.findings
    assert len(root.findall(".//article")) == len(findings)
    assert all(up_to_date(moment, finding).summary in text(root) for finding in findings)
    assert lanes(section(root, "timeline").find("figure")) and section(root, "replicas").findall(".//td")


def test_the_policy_allows_only_its_own_style_sheet_which_colours_every_state(job):
    job.finish()
    root = page_of(job.path)
    (style,) = (element.text for element in root.iter("style"))
    digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    policy = root.find("head/meta[@http-equiv='Content-Security-Policy']").get("content")
    assert policy == f"default-src 'none'; style-src 'sha256-{digest}'; base-uri 'none'; form-action 'none'"
    assert "url(" not in style and "@import" not in style
    assert all(re.search(rf"\.{state.name}\b", style) for state in State)


def test_a_hang_shows_who_where_and_the_steps_that_led_to_it(job):
    job.say(0, "the password is swordfish")
    job.hang(1, 7)
    job.finish(-9)
    root = page_of(job.path)
    verdict = text(root.find(".//article"))
    assert "worker:1 has not entered" in verdict and "▶ 3 │ yield ready.get()" in verdict
    assert "not entered" in text(section(root, "last-collectives"))
    assert "worker:1 ◀ MainThread" in text(section(root, "stacks"))
    whole, close = map(lanes, section(root, "timeline").findall("figure"))
    assert whole["worker:0"][0] == State.STARTUP and State.TRANSFER in close["worker:0"]
    for rows in whole, close:
        ending = {name: states[-10] for name, states in rows.items()}
        assert ending == {"worker:0": State.WAIT, "worker:1 ◀": State.INPUT, "worker:2": State.WAIT}
    assert "input 10 ms" in text(section(root, "one-step").find(".//figcaption")), "the hang is no part of a step"
    assert "swordfish" not in text(root)


def test_the_chart_has_each_step_at_its_height_and_one_stall_does_not_flatten_it(job):
    job.train(20)
    job.wait(3)
    job.period *= 2
    job.train(60)
    job.finish()
    chart = section(page_of(job.path), "step-time")
    top = chart.findall(".//svg[@class='axis levels']/text")[-1].text
    drawn = heights(chart.find(".//path[@class='mean']")) * float(top.removesuffix(" ms"))
    usual = 0.65 * job.period / 1000
    assert drawn[:80] == pytest.approx(usual / 2, abs=25) and drawn[-150:-10] == pytest.approx(usual, abs=25)
    assert "slowest, up to 3.2 s" in text(chart) and "from about step 40" in text(chart)


def test_the_jobs_text_stays_text(tmp_path):
    job = SyntheticJob(tmp_path / "job.ttrace", task=f"task{MARKUP}")
    job.train(5)
    t, frames = job.now, (ev.Frame(f"/job/file{MARKUP}", 1, f"function{MARKUP}", f"source{MARKUP}"),)
    words = {"summary": f"summary{MARKUP}\x1b\u202e", "advice": f"advice{MARKUP}", "evidence": [f"evidence{MARKUP}"]}
    culprit = ev.Party(job.names[0], doing=f"doing{MARKUP}", frames=frames)
    job.engine.add(
        ev.Finding(t=t, id=9, kind="no-progress", severity=Severity.STALL, began=t, culprits=[culprit], **words),
        ev.Stacks(t=t, process=job.process(0), threads=[ev.Thread(1, f"thread{MARKUP}", frames)]),
        ev.Site(t=t, id=50, kind="call", name=f"name{MARKUP}", frames=frames),
        ev.GpuSample(t=t, host="node-0", address="0000:2a:00.0", name=f"gpu{MARKUP}"),
        ev.Limitation(t=t, text=f"limit{MARKUP}"),
    )
    job.engine.add_spans([(job.host_track(0), 50, 0, 1, 0, t, 0, t + 5, ev.DONE)])
    job.finish()
    recording = Recording(job.path)
    recording.roster.jobs[0].command = ["python", f"script{MARKUP}.py", f"argument{MARKUP}"]
    shown = text(parsed(page(recording)))
    places = "task file function source summary advice evidence doing thread name gpu limit script argument"
    for place in places.split():
        assert place + MARKUP in shown
    assert "\x1b" not in shown and "\u202e" not in shown


def test_many_workers_and_findings_give_a_small_page_that_keeps_the_odd_ones(tmp_path):
    job = SyntheticJob(tmp_path / "many.ttrace", 200)
    job.train(12, slow=77)
    for number in range(1000, 1200):
        words = {"summary": "Slow", "advice": "", "kind": FindingKind.RETRACING, "severity": Severity.NOTE}
        job.engine.add(ev.Finding(t=job.now, id=number, began=job.now, **words))
    job.hang(150, 7)
    job.finish(-9)
    html = page(Recording(job.path))
    root = parsed(html)
    assert len(html) < 150_000 and len(root.findall(".//article")) == MOST_FINDINGS
    names = list(lanes(section(root, "timeline").findall("figure")[1]))
    assert names[:2] == ["worker:150 ◀", "worker:77"] and names[-1] == f"{200 - len(names) + 1} alike"
    whole = section(root, "timeline").find("figure/div/svg[@class='axis above']")
    assert all(float(label.get("x")[:-1]) < 35 for label in whole.iter("text")), "no step ended during the hang"
    assert f"and {200 - MOST_ROWS} more" in text(section(root, "replicas"))


def test_a_job_without_steps_and_a_trimmed_one_show_what_there_is(tmp_path):
    idle = SyntheticJob(tmp_path / "idle.ttrace")
    root = page_of(idle.path, running=True)
    assert "still running" in text(root.find("body/header")) and section(root, "step-time") is None
    long = SyntheticJob(tmp_path / "long.ttrace", period=4 * ev.SECOND, size_limit=30_000)
    long.train(80)
    long.finish()
    root = page_of(long.path)
    assert "was trimmed" in text(root.find("body/header")) and "2.5 s on average" in text(section(root, "step-time"))


def test_the_blocks_that_are_left_out_change_nothing(job):
    for number in range(5):
        job.train(100)
        job.take_stacks(number % 3)
        job.engine.add(
            ev.GpuSample(t=job.now, host="node-0", address="0000:2a:00.0", utilisation=number),
            ev.Usage(t=job.now - ev.SECOND, process=job.process(0), cpu=number, memory=1 << 30),
        )
        job.wait(30)
    job.engine.add(ev.Usage(t=job.now, process=job.process(0), cpu=0, memory=1 << 20))  # as it exits
    job.finish()
    recording = Recording(job.path)
    copy, _ = sharing.temporary_copy(recording, needed_blocks(recording), True, lambda share: None)
    for kind in BlockKind.STACKS, BlockKind.GPUS, BlockKind.USAGE:
        assert 0 < len(copy.index[kind]) < len(recording.index[kind])
    assert page(copy) == page(recording)
    assert "worker:04%1 GiB" in text(section(parsed(page(copy)), "workers"))


def test_the_command_leaves_out_text_unless_told_and_says_what_the_page_holds(job, tmp_path):
    job.hang(1, 7)
    thread = ev.Thread(
        1, "PRIVATE", (ev.Frame("/job/train.py", 3, "batches", "open('PRIVATE')", harmless="open('…')"),)
    )
    job.engine.add(ev.Stacks(t=job.now, process=job.process(1), threads=[thread]))
    job.finish(-9)
    with job.path.open("r+b") as file:
        file.seek(Recording(job.path).index[BlockKind.SPANS][5].offset + HEADER_SIZE + 12)
        file.write(b"oops")
    done = tracetui("export", job.path, "-o", tmp_path / "plain.html")
    plain = text(parsed((tmp_path / "plain.html").read_text("utf-8")))
    assert "PRIVATE" not in plain and "open('…')" in plain and "Left out" in plain and "is damaged" in plain
    assert done.returncode == 0 and "/job/train.py" in done.stderr and "Left out" in done.stderr

    done = tracetui("export", job.path, "-o", tmp_path / "full.HTM", "--keep-text")
    full = text(parsed((tmp_path / "full.HTM").read_text("utf-8")))
    assert "open('PRIVATE')" in full and "may be secret" in full and "May be secret" in done.stderr
    assert tracetui("export", job.path, "-o", tmp_path / "plain.html").returncode == 2
