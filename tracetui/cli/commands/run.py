"""`tracetui run`."""

import sys
import time
from pathlib import Path
from typing import Any

from tracetui.cli.terminal import can_show_job
from tracetui.cli.tuning import tune_for_reading
from tracetui.errors import CannotTrace, UserError, say
from tracetui.job import paths
from tracetui.job.settings import Settings
from tracetui.job.supervisor import Supervisor, check_command, leave_as, start_detached
from tracetui_probes.masking import mask_command

_COLLECTOR_START_S = 30


def run(
    command: list[str], headless: bool, record: str | None, workers: int | None, hub: str | None = None, **options: Any
) -> None:
    check_command(command)
    if hub:
        from tracetui.job.hub_address import check_hub

        hub = check_hub(hub)
    try:
        path = paths.claim(record, command, shared=bool(hub))
    except CannotTrace as error:
        if not paths.is_scheduled():
            raise
        say(f"{error}. The job runs untraced.")
        leave_as(Supervisor(command, None, workers).wait())
    settings = Settings(mask_command(command), str(path), hub=hub, **options)
    headless |= not can_show_job()
    try:
        if headless:
            say(f"recording to {paths.shown(path)}")
            supervisor = Supervisor(command, settings, workers)
        else:
            logs = {f"worker:{n}": f".worker-{n}.log" for n in range(workers or 0)} or {"": ".log"}
            settings.logs = {w: str(paths.create_beside(path.with_suffix(suffix))) for w, suffix in logs.items()}
            start_detached(command, settings, workers)
    except UserError:
        for unused in (settings.record, *settings.logs.values()):
            Path(unused).unlink(missing_ok=True)
        raise
    if headless:
        leave_as(supervisor.wait())
    tune_for_reading()
    _watch(path, settings)


def _watch(path: Path, settings: Settings) -> None:
    from tracetui.cli.commands.view import watch_local
    from tracetui.job.control import running_jobs

    deadline = time.monotonic() + _COLLECTOR_START_S
    while not path.stat().st_size:
        if time.monotonic() > deadline:
            raise UserError(
                f"the collector did not start; the job runs on, and writes to {', '.join(settings.logs.values())}"
            )
        time.sleep(0.02)
    job = next((job for job in running_jobs() if job.settings.record == settings.record), None)
    code = watch_local(job.settings if job else settings, job.folder if job else None)
    sys.exit(code if code >= 0 else 128 - code)
