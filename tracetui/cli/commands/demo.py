"""`tracetui demo`."""

from tracetui.cli import demos
from tracetui.cli.commands.run import run
from tracetui.cli.terminal import can_show_job
from tracetui.errors import UserError, say

_UNATTENDED_S = 3.0


def demo(chosen: demos.Demo, headless: bool, record: str | None, kill_after: float | None) -> int:
    """Returns an exit code only if it showed a sample; a job's own ends the process."""
    headless |= not can_show_job()
    if headless and kill_after is None:
        kill_after = _UNATTENDED_S  # nobody is there to end it
    try:
        python = demos.python_with_tensorflow()
        variables = demos.stand_in_variables(chosen, python)
    except UserError as error:
        if not chosen.gpus:
            raise
        say(f"cannot simulate GPUs here: {error}. Showing a sample recording of this demo instead.")
        if record:
            say(f"nothing is recorded to {record}")
        return _show_sample(chosen, headless)
    if chosen.gpus:
        say(f"this demo's {chosen.gpus} GPUs are simulated. It runs the real TensorFlow, and uses no real GPU.")
    workers = chosen.workers if chosen.workers > 1 else None
    command = [python, str(chosen.script)]
    run(command, headless, record, workers, kill_after=kill_after, variables=variables, simulated=chosen.gpus > 0)
    return 0


def _show_sample(chosen: demos.Demo, headless: bool) -> int:
    from tracetui.cli.commands.report import report
    from tracetui.cli.commands.view import replay

    if headless:
        return report([chosen.sample], as_json=False)
    replay([chosen.sample])
    return 0
