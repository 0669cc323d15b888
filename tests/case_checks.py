"""Run a program of tests/cases/, and check it against its labels in cases.json.

untraced       what the job does on its own: hangs, fails or finishes
tasks, start   the roles in its cluster, and which of them are started
env, gpus      its variables, with {free_port} filled in, and how many stand-in GPUs it gets
blame          the lists of workers that may be blamed; a case without it is healthy
blame_replica  the one replica that must be blamed
says, never    patterns that the summary and advice must, and must not, match
slow           the finding is a note
only_a_note    a known shortfall: the hang gets only a note, and counts as wrong
remedy         a pattern for the advice; with REMEDY=1 the job follows it, and must finish
servers_stay   with the remedy it prints done, and its servers run on
replicas       how many replicas of a healthy job take steps; by default, one for each task
stall_after    for --stall-after, where the default would take long
training_steps how many the report must count
mostly         the use that takes the most time
tuned          a healthy job gets no note either
stalls         a healthy job may get stalls that clear
looks_busy     another: it computes for ever, and so is not ended

The finding must cite each line that ends in `# cite`, among at most 8.
"""

import json
import re
import sys

from harness import ROOT, counts, free_ports, lines_of, write_script

from tracetui.events import types as ev
from tracetui.events.kinds import Severity

SEVERITIES = {
    "hangs": {"deadlock", "failure", "stall"},
    "fails": {"deadlock", "failure", "mismatch"},
    "finishes": {"mismatch"},
}
EXIT_CODES = {"hangs": [124], "fails": [1, 124], "finishes": [0]}
MOST_LINES = 8
LAUNCHER = """
    import json, os, subprocess, sys
    tasks = json.loads(sys.argv[1])
    workers = [subprocess.Popen([sys.executable, "train.py"], env=os.environ | more) for more in tasks]
    sys.exit(any([worker.wait() for worker in workers]))
"""


class KnownShortfall(AssertionError):
    """The case goes as its labels say, and that counts as wrong."""


class Case:
    """A script, and its labels. Each assertion has a message, since the scorecard runs without pytest."""

    def __init__(self, script, labels):
        self.set = script.parent.name
        self.name = f"{self.set}/{script.stem}"
        self.labels = labels
        self._script = script

    @property
    def is_about_speed(self):
        return "slow" in self.set or bool(self.labels.keys() & {"slow", "tuned", "mostly"})

    def check(self, jobs, gpus):
        """Returns the finding, or None for a healthy job."""
        if "blame" not in self.labels:
            return self._check_healthy(jobs, gpus)
        if self.labels.get("slow"):
            return self._check_note(jobs, gpus)
        return self._check_fault(jobs, gpus)

    def check_remedy(self, jobs, gpus):
        cured = self._start(jobs, gpus, record="cured", REMEDY=1)
        if self.labels.get("servers_stay"):
            cured.wait(lambda: "done" in cured.stdout)
        else:
            _check_exit(cured, [0])
        standing = _summaries(filter(ev.stands, cured.recording().roster.findings()))
        assert not standing, f"with the remedy: {standing}"

    def _check_fault(self, jobs, gpus):
        case = self.labels
        flags = [] if case["untraced"] == "finishes" else ["--kill-after", 1.5]
        run = self._start(jobs, gpus, *flags)
        if case.get("only_a_note"):
            (note,) = run.wait_on(lambda recording: [f for f in recording.roster.findings() if lines_of(f.culprits)])
            assert note.severity == Severity.NOTE, f"more than a note: {note.summary}"
            _check_content(case, note, jobs.script)
            raise KnownShortfall("it hangs, and gets only a note")
        if case.get("looks_busy"):
            (finding,) = run.wait_on(lambda r: [f for f in r.roster.findings() if re.search(case["says"], _words(f))])
            _check_content(case, finding, jobs.script)
            raise KnownShortfall("its verdict is right, but --kill-after does not end it")
        _check_exit(run, EXIT_CODES[case["untraced"]])
        standing = list(filter(ev.stands, run.recording().roster.findings()))
        assert len(standing) == 1, f"{len(standing)} verdicts: {_summaries(standing)}"
        (finding,) = standing
        assert finding.severity in SEVERITIES[case["untraced"]], f"a {finding.severity}: {finding.summary}"
        _check_content(case, finding, jobs.script)
        assert re.search(case.get("remedy", ""), finding.advice, re.I), f"other advice: {finding.advice}"
        return finding

    def _check_note(self, jobs, gpus):
        case, run = self.labels, self._start(jobs, gpus)
        _check_exit(run, [0])
        findings = run.recording().roster.findings()
        alarms = _summaries(finding for finding in findings if finding.severity != Severity.NOTE)
        assert not alarms, f"a false alarm: {alarms}"
        notes = [note for note in findings[:2] if re.search(case.get("says", ""), _words(note), re.I)]
        assert notes, f"the first two notes do not say /{case.get('says', '')}/: {_summaries(findings)}"
        _check_content(case, notes[0], jobs.script)
        _check_timing(case, run.report()["timing"])
        return notes[0]

    def _check_healthy(self, jobs, gpus):
        case, run = self.labels, self._start(jobs, gpus)
        _check_exit(run, [0])
        facts = run.report()
        alarms = [finding for finding in facts["findings"] if finding["severity"] != "note" or case.get("tuned")]
        if case.get("stalls"):
            alarms = [alarm for alarm in alarms if alarm["severity"] != "stall" or alarm["cleared"] is None]
        assert not alarms, f"a false alarm: {[alarm['summary'] for alarm in alarms]}"
        _check_timing(case, facts["timing"])
        steps = [steps for steps, collectives in counts(facts) if steps or collectives]
        replicas = case.get("replicas") or len(case["tasks"])
        assert steps and steps == steps[:1] * replicas, f"the steps of {replicas} replicas are {steps}"

    def _start(self, jobs, gpus, *flags, record="run", **more):
        case = self.labels
        write_script(jobs.folder, self._script.read_text())
        command = [sys.executable, write_script(jobs.folder, LAUNCHER, "launch.py"), json.dumps(_task_variables(case))]
        (jobs.folder / record).mkdir()
        env = gpus.machine(case["gpus"]) if "gpus" in case else {}
        own = {name: value.replace("{free_port}", str(free_ports(1)[0])) for name, value in case.get("env", {}).items()}
        env = env | own | {"TMPDIR": jobs.folder / record} | more
        if "stall_after" in case:
            flags += "--stall-after", case["stall_after"]
        return jobs.run(command, *flags, name=record, env=env)


def all_cases():
    for labels in sorted(ROOT.glob("tests/cases/*/cases.json")):
        for name, case in json.loads(labels.read_text()).items():
            yield Case(labels.with_name(f"{name}.py"), case)


def _task_variables(case):
    roles, cluster, tasks = case.get("tasks", []), {}, []
    for role, port in zip(roles, free_ports(len(roles))):
        tasks.append({"type": role, "index": len(cluster.setdefault(role, []))})
        cluster[role].append(f"127.0.0.1:{port}")
    started = case.get("start", range(len(tasks)))
    return [{"TF_CONFIG": json.dumps({"cluster": cluster, "task": tasks[n]})} for n in started] or [{}]


def _check_exit(run, codes):
    assert (code := run.finish()) in codes, f"exit code {code}; stderr ends:\n{run.stderr[-3000:]}"


def _check_timing(case, timing):
    if "training_steps" in case:
        assert timing["training_steps"] == case["training_steps"], f"{timing['training_steps']} training steps"
    if "mostly" in case:
        assert max(timing["shares"], key=timing["shares"].get) == case["mostly"], f"shares of {timing['shares']}"


def _summaries(findings):
    return [finding.summary for finding in findings]


def _words(finding):
    return f"{finding.summary} {finding.advice}"


def _check_content(case, finding, script):
    blamed = sorted({party.worker for party in finding.culprits})
    assert blamed in case["blame"], f"it blames {blamed}: {finding.summary}"
    if "blame_replica" in case:
        replicas = [party.replica for party in finding.culprits]
        assert replicas == [case["blame_replica"]], f"it blames replicas {replicas}: {finding.summary}"
    marked = {n for n, line in enumerate(script.read_text().splitlines(), 1) if line.endswith("# cite")}
    cited = lines_of(finding.culprits + finding.waiting)
    assert marked <= cited and len(cited) <= MOST_LINES, f"it cites {sorted(cited)}, for {sorted(marked)}"
    words = _words(finding)
    assert re.search(case.get("says", ""), words, re.I), f"it does not say /{case['says']}/: {words}"
    if "never" in case:
        assert not re.search(case["never"], words, re.I), f"it says /{case['never']}/: {words}"
