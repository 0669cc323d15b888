"""What a copy for others keeps of each event: only what is listed here, and so is known to be harmless."""

import re
from collections.abc import Callable, Collection, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from tracetui.diagnosis import wording
from tracetui.events import types as ev
from tracetui.events.kinds import FindingKind, MilestoneKind
from tracetui.events.types import LEFT_OUT
from tracetui.model.roster import Roster

KEPT: dict[type, str] = {
    ev.Frame: "line function harmless arms loop_end user endless",
    ev.Thread: "id frames native state cpu waits_in wait timed wakings",
    ev.Party: "worker replica device frames occupation",
    ev.Job: "t host version interactive simulated stall_after booted cluster utc_offset",
    ev.Identity: "t job attempt",
    ev.Process: "t process host pid parent task traced forked",
    ev.Track: "t process id device worker",
    ev.Site: "t id kind frames inner name purpose op dtype shapes tensors wire axis part size implementation copy "
    "traced devices copies leads examples gradients",
    ev.Task: "t process name cluster role leader frames",
    ev.Strategy: "t process name replicas reduces_to_one_device frames",
    ev.Milestone: "t process name",
    ev.Limitation: "t process text",
    ev.Raised: "t process exception frames fate inside op step",
    ev.Action: "t process kind frames number count step",
    ev.Variable: "t process number frames",
    ev.Digest: "number keyed weight scalar reduced averaged unshared nan infinite sides",
    ev.BatchDigest: "keyed frames by_metrics",
    ev.Reading: "t process moment step cluster secret digests batch frames altered last",
    ev.EmptyBatch: "t process frames step",
    ev.UnevenCalls: "t process finished calling frames",
    ev.Exited: "t process code memory out_of_memory",
    ev.Vitals: "t process stopped busy children_busy starved dormant asleep computing",
    ev.Usage: "t process cpu memory memory_left anonymous cgroup_limit spare_heap",
    ev.Memory: "t host used limit kills_all",
    ev.Gap: "t process lost",
    ev.Stacks: "t process threads method",
    ev.SampledStack: "frames time",
    ev.Samples: "t process phase time computing stacks",
    ev.Source: "t harmless",
    ev.Ports: "t tasks",
    ev.Ending: "t reason by_signal",
    ev.Finished: "t code",
    ev.Clock: "t host offset uncertainty",
    ev.Contact: "t processes lost",
    ev.Trimmed: "t kept",
    ev.NcclError: "t process track group instance result",
    ev.GpuBinding: "t process device address",
    ev.GpuWork: "t process answering busy_since",
    ev.GpuSample: "t host address name uuid instances fault utilisation memory_used memory_total watts celsius "
    "throttles xids xid_count ecc_errors pcie_rate nvlink_rate no_peer_access",
    ev.Finding: "t id kind severity began raised cleared ended collective cost",
}
"""Numbers, kinds, names and our own words. A type or field that is not named in this module is left out."""

DROPPED: dict[type, str] = {
    ev.Frame: "call",  # a short hash of source with its literals, which could be guessed back
    ev.Party: "doing",  # it is taken from the finding's harmless words
    ev.Job: "addresses scheduler_job",
    ev.Site: "variable",
    ev.Action: "subject",
    ev.Variable: "name",
    ev.Digest: "plain",  # whoever has the same weights or data could confirm that
    ev.BatchDigest: "plain",
    ev.Thread: "waits_on",
    ev.Task: "proxies",
    ev.Output: "t worker lines",
    ev.Profile: "t id steps host folder captures",
}
"""Left out on purpose. A test fails for a field that nobody has decided on."""

_HOME = re.compile(r"(/(?:home\w*|[Uu]sers?|u)/)[^/]+(?=/)")
_DEFAULT_THREAD_NAME = re.compile(r"MainThread|(?:Thread|Dummy)-\d+(?: \(\w+\))?|ThreadPoolExecutor-\d+_\d+")

_PYTHON = re.compile(r"i?python[\d.]*")
_LAUNCHER = re.compile(
    rf"{_PYTHON.pattern}|env|(?:ba|z|da)?sh|srun|mpirun|mpiexec|horovodrun|uv|poetry|conda|run|exec|nice|nohup|numactl"
)
_PYTHON_FLAG = re.compile(r"-[uOBEISsqd]+")
_OPTION_NAME = re.compile(r"--[A-Za-z]{1,24}\d{0,2}(?:[-_.][A-Za-z]{1,24}\d{0,2}){0,8}|-[A-Za-z]|--")
_ASSIGNMENT = re.compile(r"([+~]{0,2}[A-Za-z_][\w.]{0,60})=[^=].*", re.S)
_PATH = re.compile(r"[\w./+-]+")

_NEVER_QUOTED_IN_SUMMARY = {
    FindingKind.ABSENT_MEMBER,
    FindingKind.SKIPPED_COLLECTIVE,
    FindingKind.DIFFERENT_COLLECTIVES,
    FindingKind.UNOBSERVED_MEMBER,
    FindingKind.TRANSPORT,
    FindingKind.STOPPED_MEMBER,
    FindingKind.NCCL_HANG,
    FindingKind.GPU_FAULT,
    FindingKind.XLA_HANG,
    FindingKind.NO_PROGRESS,
    FindingKind.STUCK_SERVER,
    FindingKind.WORKER_EXITED,
    FindingKind.WORKER_CRASHED,
    FindingKind.WORKER_KILLED,
    FindingKind.OUT_OF_MEMORY,
    FindingKind.EARLY_EXIT,
    FindingKind.TASK_NEVER_STARTED,
    FindingKind.LATE_TASK,
    FindingKind.DUPLICATE_TASK,
    FindingKind.CLUSTER_SPECS_DIFFER,
    FindingKind.NO_GROUP_LEADER,
    FindingKind.UNREACHABLE,
    FindingKind.STRAGGLER,
    FindingKind.RETRACING,
    FindingKind.IDLE_REPLICAS,
    FindingKind.LONG_PAUSE,
    FindingKind.GPU_TROUBLE,
    FindingKind.LOST_EVENTS,
    FindingKind.NOT_TRACED,
}
"""As format version 1 worded them. Its advice never quotes the job; its evidence and parties may."""


def path(name: str) -> str:
    return _HOME.sub(rf"\1{LEFT_OUT}", name)


def _argument(word: str, previous: str) -> str:
    """At most the name of an option or variable."""
    name, equals, _ = word.partition("=")
    if _OPTION_NAME.fullmatch(name):
        return f"{name}={LEFT_OUT}" if equals else name
    if _OPTION_NAME.fullmatch(previous) and previous != "--":
        return LEFT_OUT
    if _OPTION_NAME.fullmatch(word[:2]) and word[:2] != "--":
        return word[:2] + LEFT_OUT
    assignment = _ASSIGNMENT.fullmatch(word)
    return f"{assignment[1]}={LEFT_OUT}" if assignment else LEFT_OUT


def command(words: Sequence[str], scripts: Collection[str]) -> list[str]:
    """Programs, and the names of options and variables. `scripts` are base names of files that were seen to run."""
    kept: list[str] = []
    launcher = ""
    """The program that the next word would be started by, if any."""
    for previous, word in zip(["", *words], words):
        base, in_python = wording.base_name(word), _PYTHON.fullmatch(launcher)
        if _PATH.fullmatch(word) and _LAUNCHER.fullmatch(base):
            kept.append(path(word) if launcher or not kept else base)
            launcher = base
        elif in_python and (word == "-m" or _PYTHON_FLAG.fullmatch(word)):
            kept.append(word)
        elif _ASSIGNMENT.fullmatch(word):
            kept.append(_argument(word, previous))
        else:
            is_started = launcher and (previous == "-m" or word.endswith((".py", ".sh")))
            if (is_started or not kept) and _PATH.fullmatch(word) and not word.startswith("-"):
                kept.append(path(word))
            else:
                kept.append(base if base in scripts else _argument(word, previous))
            launcher = ""
    return kept


def _words(finding: ev.Finding) -> ev.HarmlessWords:
    """Where a finding's harmless words were not recorded, only what cannot quote the job is kept."""
    parties = len(finding.culprits) + len(finding.waiting)
    if finding.harmless and len(finding.harmless.doing) == parties:
        return finding.harmless
    summary = finding.summary
    if finding.kind not in _NEVER_QUOTED_IN_SUMMARY:
        culprits = wording.listed(party.worker + wording.at(party.frames) for party in finding.culprits)
        summary = f"{finding.kind}: {culprits}".removesuffix(": ")
    doing = ["is to blame"] * len(finding.culprits) + ["is affected"] * len(finding.waiting)
    return ev.HarmlessWords(summary, finding.advice, [], doing)


class Redactor:
    """Makes the harmless form of one recording's events."""

    def __init__(self, roster: Roster) -> None:
        self._kept = {kind: names.split() for kind, names in KEPT.items()}
        self._scripts = set(map(wording.base_name, roster.sources))
        self.reduced: dict[type, dict[str, Callable[[Any], object]]] = {
            ev.Frame: {"file": lambda frame: path(frame.file), "text": lambda frame: frame.harmless},
            ev.Thread: {"name": lambda thread: thread.name if _DEFAULT_THREAD_NAME.fullmatch(thread.name) else ""},
            ev.Site: {"thread": lambda site: LEFT_OUT if site.thread else ""},
            ev.Job: {"command": lambda job: command(job.command, self._scripts), "redacted": lambda job: True},
            ev.Milestone: {"detail": lambda event: event.detail if event.name == MilestoneKind.IMPORTED else ""},
            ev.Raised: {"message": lambda error: LEFT_OUT if error.message else ""},
            ev.Stacks: {"problem": lambda stacks: "py-spy had a problem." if stacks.problem else ""},
            ev.Source: {"file": lambda source: path(source.file), "lines": lambda source: source.harmless},
            ev.Finding: {
                "summary": lambda finding: _words(finding).summary,
                "advice": lambda finding: _words(finding).advice,
                "evidence": lambda finding: _words(finding).evidence,
                "culprits": lambda finding: self._parties(finding)[: len(finding.culprits)],
                "waiting": lambda finding: self._parties(finding)[len(finding.culprits) :],
                "harmless": _words,
            },
        }
        """Fields of which a part is kept, each with the function that finds that part."""

    def events(self, events: Sequence[ev.Event]) -> list[ev.Event]:
        return [self._struct(event) for event in events if type(event) in KEPT]

    def _parties(self, finding: ev.Finding) -> list[ev.Party]:
        parties = map(self._struct, [*finding.culprits, *finding.waiting])
        return [replace(party, doing=doing) for party, doing in zip(parties, _words(finding).doing)]

    def _struct[AnyStruct: Struct](self, original: AnyStruct) -> AnyStruct:
        kind = type(original)
        fields = {name: self._value(getattr(original, name)) for name in self._kept[kind]}
        return kind(**fields, **{name: reduce(original) for name, reduce in self.reduced.get(kind, {}).items()})

    def _value(self, value: object) -> object:
        if isinstance(value, Struct):
            return self._struct(value)
        if isinstance(value, list | tuple):
            return type(value)(map(self._value, value))
        return value
