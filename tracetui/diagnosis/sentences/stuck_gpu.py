"""The words for a GPU that has not finished its earlier work."""

from tracetui.diagnosis import wording
from tracetui.diagnosis.frames import cited
from tracetui.diagnosis.rules.stuck_gpu import StuckGpu
from tracetui.diagnosis.sentences import gpus
from tracetui.diagnosis.sentences.narrator import Narrator, Words, words_for


@words_for.register
def _stuck_gpu(fact: StuckGpu, say: Narrator) -> Words:
    frames = cited(fact.site)
    held_up = say.label(fact.spans[0]) if fact.spans else "the step"
    who = wording.has(map(str, fact.stuck))
    advice = (
        "Its host queued the work in time, and the GPU has not finished it, so the transport is not at fault. "
        "To find the kernel, attach cuda-gdb and run `info cuda kernels`. Suspect custom ops and loops that depend on "
        "the data. If other jobs hang on the same GPU, look for Xid lines in its host's kernel log."
    )
    seen = "The compute stream has had work left at every query"
    if fact.idle:
        seen += f", while {wording.has(map(str, fact.idle), 'is', 'are')} idle"
    else:
        advice = f"No GPU is known to be idle, so this may only be long work. {advice}"
    return Words(
        f"{who} been in a kernel or other earlier work for {say.since(fact.began)}, "
        f"which holds up {held_up}{wording.at(frames)}",
        advice,
        [say.party(lane, "has not finished the work before this line", frames) for lane in fact.stuck],
        [say.party(lane, "has finished its own work, and waits", frames) for lane in fact.idle],
        [f"{seen}.", *gpus.evidence(fact.gpus)],
    )
