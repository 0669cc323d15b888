"""Ordinary programs with real faults, and healthy ones that look suspicious. Their labels are model-labelled."""

import json
import re
import sys

import pytest
from harness import ROOT, counts, free_ports, lines_of, write_script

from tracetui.events import types as ev

pytestmark = pytest.mark.tensorflow
FOLDER = ROOT / "tests/cases"
CASES = json.loads((FOLDER / "cases.json").read_text())
SEVERITIES = {
    "hangs": {"deadlock", "failure", "stall"},
    "fails": {"deadlock", "failure", "mismatch"},
    "finishes": {"mismatch"},
}
LAUNCHER = """
    import json, os, subprocess, sys
    workers = [subprocess.Popen([sys.executable, "train.py"], env=os.environ | more) for more in json.loads(sys.argv[1])]
    sys.exit(any([worker.wait() for worker in workers]))
"""


def start(jobs, name, record="run", **env):
    case, cluster, tasks = CASES[name], {}, []
    write_script(jobs.folder, (FOLDER / f"{name}.py").read_text())
    roles = case.get("tasks", [])
    for role, port in zip(roles, free_ports(len(roles))):
        tasks.append({"type": role, "index": len(cluster.setdefault(role, []))})
        cluster[role].append(f"127.0.0.1:{port}")
    configs = [
        {"TF_CONFIG": json.dumps({"cluster": cluster, "task": tasks[n]})} for n in case.get("start", range(len(tasks)))
    ]
    command = [sys.executable, write_script(jobs.folder, LAUNCHER, "launch.py"), json.dumps(configs or [{}])]
    (jobs.folder / record).mkdir()
    flags = ["--kill-after", 1.5] if "blame" in case and not env else []
    return jobs.run(command, *flags, name=record, env=case.get("env", {}) | {"TMPDIR": jobs.folder / record} | env)


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if "blame" in case])
def test_a_fault_gets_one_right_verdict_whose_advice_works(jobs, name):
    case, run = CASES[name], start(jobs, name)
    assert run.finish() in {"hangs": [124], "fails": [1, 124], "finishes": [0]}[case["untraced"]]
    (finding,) = filter(ev.stands, run.recording().roster.findings())
    assert finding.severity in SEVERITIES[case["untraced"]]
    assert sorted({party.worker for party in finding.culprits}) in case["blame"]
    marked = {n for n, line in enumerate(jobs.script.read_text().splitlines(), 1) if line.endswith("# cite")}
    assert marked <= lines_of(finding.culprits + finding.waiting)
    assert re.search(case["says"], f"{finding.summary} {finding.advice}", re.I)
    if "remedy" in case:
        assert re.search(case["remedy"], finding.advice, re.I)
        cured = start(jobs, name, "cured", REMEDY=1)
        assert cured.finish() == 0
        assert not any(map(ev.stands, cured.recording().roster.findings()))


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if "blame" not in case])
def test_a_healthy_job_gets_no_alarm(jobs, name):
    run = start(jobs, name)
    assert run.finish() == 0
    facts = run.report()
    assert [f["summary"] for f in facts["findings"] if f["severity"] != "note"] == []
    steps = [steps for steps, collectives in counts(facts) if steps or collectives]
    assert steps == steps[:1] * (CASES[name].get("replicas") or len(CASES[name]["tasks"]))
