"""Whether the job is well, in a word, and what limits the evidence for saying so."""

from collections.abc import Iterable, Iterator
from enum import Enum
from typing import NamedTuple

from rich.text import Text

from tracetui.diagnosis import wording
from tracetui.events import types as ev
from tracetui.events.kinds import FindingKind, Severity, SiteKind
from tracetui.job.paths import script_name
from tracetui.model.roster import Roster
from tracetui.model.timeline import State
from tracetui.views.finding import is_wait, up_to_date, waited
from tracetui.views.losses import Loss, heavy_loss
from tracetui.views.moment import Moment, Unseen
from tracetui.views.text import clock_time, percent, plain, wrapped

_LONG_PAUSE = 2 * ev.SECOND
_NEARLY_FULL = 0.8
_UNKNOWN_SHARE = 0.01
_MOST_LIMITATIONS = 10


class Condition(Enum):
    """How a job is, as the word and the colour of its badge."""

    HEALTHY = "HEALTHY", "green"
    SLOW = "SLOW", "yellow"
    RUNNING = "RUNNING", "blue"
    WAITING = "WAITING", "yellow"
    BETWEEN_STEPS = "NO STEP FOR", "yellow"
    STALLED = "STALLED", "yellow"
    DEADLOCK = "DEADLOCK", "red"
    FAILED = "FAILED", "red"
    MISMATCH = "MISMATCH", "magenta"
    STARTING = "STARTING", "blue"
    NO_STRATEGY = "NO STRATEGY", "blue"
    NO_STEPS = "NO STEPS", "blue"
    NO_TENSORFLOW = "NO TENSORFLOW", "yellow"
    FINISHED = "FINISHED", "green"
    EXITED = "EXITED", "red"
    STOPPED = "STOPPED", "yellow"
    NOT_TRACED = "NOT TRACED", "yellow"
    NO_SIGNAL = "NO SIGNAL", "red"
    CUT_SHORT = "CUT SHORT", "yellow"

    def __init__(self, word: str, colour: str) -> None:
        self.word, self.colour = word, colour


_CONDITIONS = {
    Severity.DEADLOCK: Condition.DEADLOCK,
    Severity.FAILURE: Condition.FAILED,
    Severity.MISMATCH: Condition.MISMATCH,
    Severity.STALL: Condition.STALLED,
}
_LOST_TO = {
    State.WAIT: "replicas waiting for each other",
    State.TRANSFER: "transfers between replicas",
    State.INPUT: "waiting for input",
    State.PYTHON: "Python between steps",
    State.TRACING: "tracing",
    State.SAVING: "saving",
}


class Health(NamedTuple):
    """A job's condition, a sentence about it, and how long it has lasted if it is a wait."""

    condition: Condition
    sentence: str
    lasted: int | None = None

    @property
    def badge(self) -> str:
        word = self.condition.word
        return word if self.lasted is None else f"{word} {wording.duration(self.lasted)}"


class Caveat(NamedTuple):
    """Something that is missing from the evidence, in a few words and in a sentence."""

    label: str
    sentence: str
    implied_by: Condition | None = None


def program(moment: Moment) -> str:
    command = moment.roster.jobs[0].command if moment.roster.jobs else []
    return script_name(command or [moment.recording.path.name])


def strategy(moment: Moment) -> str:
    strategies = (member.strategy for member in moment.roster.members.values())
    return wording.listed(found.name for found in strategies if found and moment.has_happened(found))


def extent(moment: Moment) -> str:
    workers, replicas = len(moment.layout.names), len(moment.layout.stepping)
    if workers == 1 and replicas > 1:
        return wording.plural(replicas, "replica")
    if replicas > 1 and replicas != workers:
        return f"{wording.plural(workers, 'worker')}, {wording.plural(replicas, 'replica')}"
    return wording.plural(workers, "worker") if workers else ""


def _unobserved(moment: Moment) -> list[str]:
    lanes = zip(moment.layout.lanes, moment.statuses)
    return list(dict.fromkeys(lane.worker for lane, status in lanes if status.state is Unseen.NOT_OBSERVED))


def _is_noted(moment: Moment, kind: FindingKind) -> bool:
    return any(finding.kind == kind and finding.cleared is None for finding in moment.findings)


def health(moment: Moment) -> Health:
    roster = moment.roster
    if verdict := moment.verdict:
        lasted = waited(moment, verdict) if is_wait(verdict) else None
        return Health(_CONDITIONS[verdict.severity], up_to_date(moment, verdict).summary, lasted)
    if roster.finished and moment.has_happened(roster.finished):
        ended = f"The job {wording.exit_status(roster.finished.code)}"
        if unwell := _bad_end(roster, ended):
            return unwell
        if loss := heavy_loss(moment):
            return Health(Condition.FINISHED, f"{ended}, but lost {_lost(loss)}.")
        return Health(Condition.FINISHED, f"{ended}. {_no_fault(moment)}")
    if moment.is_latest and not moment.running:
        return Health(Condition.CUT_SHORT, "No fault had been found when the recording broke off.")
    return _while_stepping(moment) if moment.leader.steps else _before_any_step(moment, roster.is_traced)


def condition(moment: Moment) -> Condition:
    """The same as `health(moment).condition`, without working out what a finished job lost."""
    if moment.has_happened(moment.roster.finished) and not (moment.verdict or _bad_end(moment.roster, "")):
        return Condition.FINISHED
    return health(moment).condition


def _bad_end(roster: Roster, ended: str) -> Health | None:
    if not roster.is_traced:
        return Health(Condition.NOT_TRACED, f"{ended}. None of its processes was seen to import TensorFlow.")
    if roster.ending:
        return Health(Condition.STOPPED, f"{ended} after it was told to end: {roster.ending.reason}.")
    if roster.finished and roster.finished.code:
        return Health(Condition.EXITED, f"{ended}. No fault was found in its collectives: look at its output.")
    return None


def _before_any_step(moment: Moment, traced: bool) -> Health:
    inside = {status.site_kind for status in moment.statuses}
    if SiteKind.IMPORT in inside:
        return Health(Condition.STARTING, "Importing TensorFlow.")
    if not traced:
        return Health(Condition.NO_TENSORFLOW, "No process has imported TensorFlow yet, so nothing is traced.")
    if SiteKind.STARTUP in inside:
        return Health(Condition.STARTING, "Waiting for the cluster to start.")
    if SiteKind.TRACE in inside:
        return Health(Condition.STARTING, "Tracing a tf.function.")
    if not strategy(moment):
        return Health(Condition.NO_STRATEGY, "No strategy yet. Function calls and stacks are traced all the same.")
    return Health(Condition.NO_STEPS, "The strategy has not finished a step yet.")


def _while_stepping(moment: Moment) -> Health:
    pause = moment.t - moment.leader.last_step
    if pause > max(_LONG_PAUSE, 3 * moment.leader.period) and moment.recording.has_detail(moment.t, moment.t):
        waiting = any(status.state is State.WAIT for status in moment.statuses)
        sentence = f"No step has finished for {wording.duration(pause)}. It is too soon to call that a hang."
        return Health(Condition.WAITING if waiting else Condition.BETWEEN_STEPS, sentence, pause)
    if loss := heavy_loss(moment):
        return Health(Condition.SLOW, f"Steps are finishing, but the job loses {_lost(loss)}.")
    if missing := _unobserved(moment):
        return Health(Condition.RUNNING, f"Steps are finishing, but {wording.has(missing, 'is', 'are')} not observed.")
    if _is_noted(moment, FindingKind.RULE_FAILED):
        return Health(Condition.RUNNING, "Steps are finishing, but one of tracetui's checks is not working.")
    return Health(Condition.HEALTHY, f"Steps are finishing. {_no_fault(moment)}")


def _no_fault(moment: Moment) -> str:
    if cleared := [finding for finding in moment.findings if finding.severity != Severity.NOTE]:
        return f"It recovered from {wording.plural(len(cleared), 'fault')}."
    return "No hang, failure or mismatch was found."


def _lost(loss: Loss) -> str:
    share = f"{percent(loss.share)} of its time"
    return f"at least {share}" if loss.state is None else f"{share}, mostly to {_LOST_TO[loss.state]}"


def _memory_remark(memory: ev.Memory) -> str:
    used, limit = wording.size(memory.used), wording.size(memory.limit)
    sentence = f"The job last used {used} of its memory limit of {limit} on {memory.host}."
    if memory.kills_all:
        sentence += " An out-of-memory kill there ends tracetui too, and leaves a recording like this one."
    return f"{sentence} The scheduler or `dmesg` says whether memory ran out."


def caveats(moment: Moment) -> Iterator[Caveat]:
    recording, roster = moment.recording, moment.roster
    if any(job.simulated for job in roster.jobs):
        yield Caveat("simulated GPUs", "The GPUs are simulated: TensorFlow is real, but the driver and NCCL are not.")
    if roster.finished is None and not moment.running:
        at = clock_time(recording.end)
        sentence = f"The recording is unfinished: it was cut short at {at}, or its job is still running."
        yield Caveat("cut short", sentence, Condition.CUT_SHORT)
        for memory in roster.memory.values():
            if memory.kills_all or memory.used > _NEARLY_FULL * memory.limit:
                yield Caveat("memory limit", _memory_remark(memory))
    if _is_noted(moment, FindingKind.RULE_FAILED):
        yield Caveat("a check failed", "One of tracetui's own checks failed, so a fault may go unreported.")
    if damage := recording.damage:
        sentence = f"The recording is damaged in {wording.plural(len(damage), 'place')}, so counts may be too low."
        yield Caveat("damaged", f"{sentence} At byte {min(damage):,}, {damage[min(damage)]}.")
    if len(recording.files) > 1 and any(job.redacted for job in roster.jobs):
        sentence = "Shared copies lack text that diagnosis reads, so this merged verdict may be wrong."
        yield Caveat("merged from copies", f"{sentence} Give the originals to one `tracetui share`.")
    if lost := roster.dropped:
        yield Caveat(
            f"{wording.plural(lost, 'event')} lost", f"{wording.plural(lost, 'event')} lost, so counts may be too low."
        )
    if roster.trimmed:
        until = clock_time(roster.trimmed.t, today=moment.t)
        sentence = f"Detail from before {until} was trimmed to keep the file small."
        yield Caveat(
            "old detail trimmed", f"{sentence} Totals, findings, stacks and the events around findings remain."
        )
    if 0 < roster.thinned_from <= moment.t:
        sentence = "The job runs so many collectives that only a sample of its usual calls is kept in detail."
        yield Caveat("detail thinned", f"{sentence} Counts are exact, and times in collectives are estimates.")
    if missing := _unobserved(moment):
        yield Caveat(
            f"{wording.plural(len(missing), 'worker')} not observed",
            f"{wording.has(missing, 'is', 'are')} not observed.",
        )
    if limitations := [text for text, t in roster.limitations.items() if moment.is_latest or t <= moment.t]:
        sentence = " ".join(f"{text.rstrip('.')}." for text in limitations[:_MOST_LIMITATIONS])
        yield Caveat("partly traced", "" if _is_noted(moment, FindingKind.NOT_TRACED) else sentence)  # said once


def caveat_lines(found: Iterable[Caveat], width: int) -> list[Text]:
    sentences = (caveat.sentence for caveat in found if caveat.sentence)
    return [line for text in sentences for line in wrapped(plain(text), width, plain("! ", "bold yellow"))]


def timing_remarks(moment: Moment) -> list[str]:
    """What to bear in mind when comparing arrivals."""
    remarks = []
    if moment.clock_doubt:
        remarks.append(f"Hosts' clocks agree to within ±{wording.duration(moment.clock_doubt)}.")
    if moment.layout.gpu_tracks and moment.spent[:, State.UNKNOWN].sum() > _UNKNOWN_SHARE * moment.spent.sum():
        remarks.append("Where a GPU could not be asked, only its host's times are known, and its own are unknown.")
    return remarks
