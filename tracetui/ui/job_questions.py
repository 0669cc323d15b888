"""What the UI asks before it does anything to a running job."""

from collections.abc import Callable

from tracetui.job.settings import PROFILE_STEPS
from tracetui.ui.dialogs import Choice, Question
from tracetui.ui.panes.stacks import StacksPane
from tracetui.ui.screen import MainScreen


def _confirm(ui: MainScreen, question: str, yes: Choice, act: Callable[[], None]) -> None:
    ui.app.push_screen(Question(question, [yes]), lambda key: act() if key == yes.key else None)


def take_native_stacks(ui: MainScreen) -> None:
    if not ui.session.controls_job:
        ui.say("Stacks can be taken only from a running job.")
        return
    take = Choice("y", "Take", "Each process is paused briefly while it is read.")
    _confirm(ui, "Take native stacks?", take, lambda: ui.show(StacksPane).take(native=True))


def take_profile(ui: MainScreen) -> None:
    job = ui.session.job
    if not (job and ui.session.controls_job):
        ui.say("Only a running job can be profiled.")
        return
    take = Choice("y", "Profile", "TensorFlow's profiler runs on every worker, and slows those steps.")
    _confirm(ui, f"Profile {PROFILE_STEPS} steps?", take, lambda: job.profile(PROFILE_STEPS))


def leave(ui: MainScreen) -> None:
    session = ui.session

    def answered(key: str | None) -> None:
        if key == "d":
            ui.app.exit()
        elif key == "s" and session.job:
            session.job.stop()
            session.stopping = True
            ui.redraw()

    if session.controls_job and not session.stopping:
        detach = Choice("d", "Detach", "The job runs on; `tracetui attach` comes back.")
        stop = Choice("s", "Stop", "Save the evidence, and end the job.", "red")
        ui.app.push_screen(Question("The job is still running", [detach, stop]), answered)
    else:
        ui.app.exit()
