"""How a profile went, in words."""

import shlex
import socket
from collections import defaultdict

from tracetui.diagnosis import wording
from tracetui.errors import printable
from tracetui.events import types as ev
from tracetui.events.kinds import CaptureOutcome
from tracetui.job import paths
from tracetui.model.tasks import natural

_WHY_NOT = {
    CaptureOutcome.OWN_PROFILER: "the job is profiling itself or runs a profiler server, and only one can run",
    CaptureOutcome.NOT_TRACED: "it is not traced here, or has not imported TensorFlow yet",
    CaptureOutcome.NO_ANSWER: "it does not answer",
    CaptureOutcome.ENDED: "it ended first",
    CaptureOutcome.NOT_WRITTEN: "its file cannot be written",
    CaptureOutcome.FAILED: "TensorFlow's profiler failed, perhaps for lack of room in the temporary folder",
}


def saved(profile: ev.Profile) -> list[ev.Capture]:
    return [capture for capture in profile.captures or () if capture.outcome == CaptureOutcome.SAVED]


def captured_steps(profile: ev.Profile) -> int:
    """The fewest, of the workers that ran any."""
    return min((capture.steps for capture in saved(profile) if capture.steps), default=0)


def _names(captures: list[ev.Capture]) -> str:
    return wording.listed(sorted((capture.worker for capture in captures), key=natural))


def profile_text(profile: ev.Profile) -> str:
    if profile.captures is None:
        return f"Profiling {wording.plural(profile.steps, 'step')} on every worker."
    missing = defaultdict(list)
    for capture in profile.captures:
        if capture.outcome != CaptureOutcome.SAVED:
            missing[_WHY_NOT[capture.outcome] + (f": {capture.problem}" if capture.problem else "")].append(capture)
    lines = [f"No profile of {_names(captures)}: {why}." for why, captures in missing.items()]
    if saved(profile):
        lines += _whereabouts(profile)
    return printable("\n".join(lines) or "No profile: no worker is running TensorFlow yet.")


def _whereabouts(profile: ev.Profile) -> list[str]:
    is_here, steps = profile.host == socket.gethostname(), captured_steps(profile)
    folder = shlex.quote(paths.shown(profile.folder) if is_here else profile.folder)
    held = f"at least {wording.plural(steps, 'step')}" if steps else "no whole step"
    lines = [f"Saved {held} of {_names(saved(profile))} in {folder}{'' if is_here else f' on {profile.host}'}"]
    if steps < profile.steps:
        lines.append("It stopped early, as the job is blocked, its steps took too long, or memory ran short.")
    return [*lines, f"To open it: pip install xprof, then: xprof --logdir {folder}"]
