"""The words for what a worker is doing instead."""

from collections.abc import Callable

from tracetui.diagnosis import wording
from tracetui.diagnosis.occupation import Occupation, Symptoms
from tracetui.diagnosis.sentences.phrases import PHRASES, native_name
from tracetui.events.kinds import Fate
from tracetui.events.kinds import OccupationKind as Kind

_BUSY_PIPELINE = (
    "No Python is running in it, and tf.data is computing. A shuffle buffer or a cache that is filling ends by itself; "
    "a filter that rejects everything, before a repeat, does not."
)
_JOINS_THREAD = (
    "Its script has ended, and Python waits for every thread that is no daemon. Have such a thread stop once its work "
    "is done, or if it has none to finish, start it with daemon=True."
)
_EXIT_HANDLERS = {
    Kind.CHILD: "Its script has ended, and Python waits for its children. Have them stop once their work is done.",
    Kind.QUEUE: "Its script has ended, and a multiprocessing.Queue still has items to send. Have them read before it "
    "ends, or if they may be lost, call the queue's cancel_join_thread().",
}


def _is(kind: Kind) -> str:
    return f"is {PHRASES[kind].verb} {PHRASES[kind].detail}".rstrip()


def doing(occupation: Occupation) -> str:
    """Follows the worker's name."""
    text = _is(occupation.kind)
    if child := occupation.child:
        return f"{text} (pid {child.member.process.pid}) that is stuck in TensorFlow{wording.at(child.frames)}, started"
    if occupation.blocker and occupation.kind in (Kind.INPUT, Kind.NATIVE_INPUT):
        return f"{text}, which {'is busy' if occupation.blocker == Kind.COMPUTING else _is(occupation.blocker)}"
    if occupation.kind == Kind.EXITING and occupation.blocker and occupation.blocker != Kind.IDLE:
        return f"{text}, but {'a thread ' if occupation.joins else ''}{_is(occupation.blocker)}"
    if occupation.blocker and occupation.kind == Kind.TRACING:
        return f"{text}, and {_is(occupation.blocker)}"
    return text


def remedy(occupation: Occupation) -> str:
    kind, process = occupation.kind, occupation.member.process
    if error := occupation.dead_thread:
        return (
            f"One of its threads died with {error.exception}{wording.at(error.frames)}, and may be what it waits for. "
            "Fix that error, and have the thread pass its errors on to whoever waits."
        )
    if kind == Kind.NATIVE_INPUT and occupation.blocker == Kind.COMPUTING:
        return _BUSY_PIPELINE
    if kind == Kind.EXITING and occupation.joins:
        return _JOINS_THREAD
    if kind == Kind.EXITING and occupation.blocker in _EXIT_HANDLERS and not occupation.frames:
        return _EXIT_HANDLERS[occupation.blocker]
    return PHRASES[kind].advice.format(pid=process.pid, host=process.host)


def advice(name: str, occupation: Occupation, quote: Callable[[str], str] | None = None) -> str:
    """Without `quote`, it does not name the file that is waited on."""
    on = f" It waits on {quote(occupation.waits_on)}." if quote and occupation.waits_on else ""
    return f"{name} {doing(occupation)}{wording.at(occupation.frames)}.{on} {remedy(occupation)}"


def evidence(symptoms: Symptoms, quote: Callable[[str], str]) -> list[str]:
    lines = []
    if symptoms.moved is not None:
        moved = "moved" if symptoms.moved else "did not move"
        cpu = "uses the CPU" if symptoms.busy else "uses almost no CPU"
        lines.append(f"{symptoms.member.worker} {moved} between two stack samples, and {cpu}.")
    if symptoms.waits_in:
        on = f", on {quote(symptoms.waits_on)}" if symptoms.waits_on else ""
        lines.append(f"By the kernel's account, the thread that holds it up waits in {symptoms.waits_in}{on}.")
    if symptoms.native_frames:
        lines.append(f"Native frames, innermost first: {', '.join(map(native_name, symptoms.native_frames))}.")
    if symptoms.stacks_problem:
        lines.append(quote(symptoms.stacks_problem))
    for error in symptoms.errors:
        what = "One of its threads died" if error.fate == Fate.THREAD else "Earlier, a TensorFlow call failed"
        message = quote(error.message[:200])
        lines.append(f"{what} with {error.exception}{wording.at(error.frames)}: {message}".removesuffix(": "))
    return lines
