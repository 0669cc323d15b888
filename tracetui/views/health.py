"""Whether the job is well, in a word, and what limits the evidence for saying so."""

from __future__ import annotations

from typing import NamedTuple

from rich.text import Text

from tracetui.diagnosis import wording
from tracetui.events import types as ev
from tracetui.job.paths import script_name
from tracetui.model.timeline import State
from tracetui.views.moment import NOT_OBSERVED, Moment, on_gpu
from tracetui.views.text import SEVERITY_COLOURS, clock, plain, wrapped

_WORDS = {"deadlock": "DEADLOCK", "failure": "FAILED", "mismatch": "MISMATCH", "stall": "STALLED"}
_LONG_PAUSE = 2 * ev.SECOND


class Health(NamedTuple):
    word: str
    colour: str
    sentence: str


def program(moment: Moment) -> str:
    command = moment.roster.jobs[0].command if moment.roster.jobs else []
    return script_name(command or [moment.recording.path.name])


def strategy(moment: Moment) -> str:
    strategies = (member.strategy for member in moment.roster.members.values())
    return wording.listed(found.name for found in strategies if found and moment.has_happened(found))


def extent(moment: Moment) -> str:
    workers, replicas = len(moment.layout.names), len(moment.layout.replicas)
    parts = [wording.plural(workers, "worker")] * (workers > 1 or replicas < 2) * bool(workers)
    return ", ".join(parts + [wording.plural(replicas, "replica")] * (replicas > 1 and replicas != workers))


def unobserved(moment: Moment) -> list[str]:
    lanes = zip(moment.layout.lanes, moment.activities)
    return list(dict.fromkeys(lane.worker for lane, activity in lanes if activity.verb == NOT_OBSERVED))


def health(moment: Moment) -> Health:
    roster = moment.roster
    if verdict := moment.verdict:
        until = min(moment.t, roster.ending.t) if roster.ending and roster.ending.t > verdict.raised else moment.t
        lasted = f" {wording.duration(max(until - verdict.began, 0))}" * (verdict.severity in ("stall", "deadlock"))
        return Health(_WORDS[verdict.severity] + lasted, SEVERITY_COLOURS[verdict.severity], verdict.summary)
    traced = any(member.process.traced for member in roster.members.values())
    if roster.finished and moment.has_happened(roster.finished):
        ended = f"The job {wording.exit_status(roster.finished.code)}"
        if not traced:
            return Health("NOT TRACED", "yellow", f"{ended}. None of its processes was seen to import TensorFlow.")
        if roster.ending:
            return Health("STOPPED", "yellow", f"{ended} after it was told to end: {roster.ending.reason}.")
        if roster.finished.code:
            return Health("EXITED", "red", f"{ended}. No fault was found in its collectives: look at its output.")
        return Health("FINISHED", "green", f"{ended}, and no fault stands.")
    if moment.is_latest and not moment.running:
        return Health("CUT SHORT", "yellow", "No fault had been found when the recording broke off.")
    return _progress(moment, traced)


def _progress(moment: Moment, traced: bool) -> Health:
    activities, leader = moment.activities, moment.leader
    verbs = {activity.verb for activity in activities}
    if not leader.steps:
        if "imports TensorFlow" in verbs:
            return Health("STARTING", "blue", "Importing TensorFlow.")
        if not traced:
            return Health("NO TENSORFLOW", "yellow", "No process has imported TensorFlow yet, so nothing is traced.")
        if "joins the cluster" in verbs:
            return Health("STARTING", "blue", "Waiting for the cluster to start.")
        if "tracing" in verbs:
            return Health("STARTING", "blue", "Tracing a tf.function.")
        if not strategy(moment):
            return Health("NO STRATEGY", "blue", "No strategy yet. Function calls and stacks are traced all the same.")
        return Health("NO STEPS", "blue", "The strategy has not finished a step yet.")
    pause = moment.t - leader.last_step
    if pause > max(_LONG_PAUSE, 3 * leader.period) and moment.recording.has_detail(moment.t, moment.t):
        word = "WAITING" if any(activity.state == State.WAIT for activity in activities) else "NO STEP FOR"
        took = wording.duration(pause)
        return Health(f"{word} {took}", "yellow", f"No step has finished for {took}. That is no fault so far.")
    if missing := unobserved(moment):
        return Health("RUNNING", "blue", f"Steps are finishing, but {wording.has(missing, 'is', 'are')} not observed.")
    return Health("HEALTHY", "green", "Steps are finishing, and no fault stands.")


def warnings(moment: Moment) -> dict[str, str]:
    """What is missing from the evidence: a few words, and then a sentence unless a finding has said it."""
    recording, roster = moment.recording, moment.roster
    found = {}
    if roster.finished is None and not moment.running:
        at = clock(recording.end - recording.begin)
        found["cut short"] = f"The recording is unfinished: it was cut short at {at}, or its job is still running."
    if damage := recording.damage:
        found["damaged"] = (
            f"The recording is damaged in {wording.plural(len(damage), 'place')}, so counts may be too low. "
            f"At byte {min(damage):,}, {damage[min(damage)]}."
        )
    if roster.dropped:
        found[f"{roster.dropped:,} lost"] = f"{wording.plural(roster.dropped, 'event')} lost, so counts may be too low."
    if roster.trimmed:
        found["trimmed"] = (
            f"Detail from before {clock(roster.trimmed.t - recording.begin)} was trimmed to keep the file small. "
            "Totals, findings, stacks and the events around findings remain."
        )
    if missing := unobserved(moment):
        found[f"{len(missing)} not observed"] = f"{wording.has(missing, 'is', 'are')} not observed."
    if limitations := [text for text, t in roster.limitations.items() if moment.is_latest or t <= moment.t]:
        told = " ".join(text for finding in moment.findings for text in (finding.summary, *finding.evidence))
        found["partly traced"] = " ".join(f"{text.rstrip('.')}." for text in limitations[:10] if text not in told)
    return found


def warning_lines(found: dict[str, str], width: int) -> list[Text]:
    sentences = filter(None, found.values())
    return [line for text in sentences for line in wrapped(plain(text), width, plain("! ", "bold yellow"))]


def timing_remarks(moment: Moment) -> list[str]:
    """What to bear in mind when comparing arrivals."""
    remarks = []
    if moment.clock_doubt:
        remarks.append(f"Hosts' clocks agree to within ±{wording.duration(moment.clock_doubt)}.")
    if any(map(on_gpu, moment.layout.lanes)):
        remarks.append("On a GPU, arrival is a host-side time: the device may get there later.")
    return remarks
