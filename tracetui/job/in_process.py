"""`tracetui.install()`: trace the calling process, where there is no command to wrap."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from pathlib import Path

from tracetui.errors import UserError, say
from tracetui.job import launch, paths
from tracetui.job.settings import Settings
from tracetui_probes import import_hook, protocol
from tracetui_probes.masking import mask_command

_collector: launch.CollectorProcess | None = None


def install(
    record: str | os.PathLike[str] | None, stall_after: float | None, on_finding: str | None, hub: str | None
) -> str:
    global _collector
    with suppress(KeyError, OSError):
        return Settings.load(Path(os.environ[protocol.FOLDER_VARIABLE])).record
    if stall_after is not None and not 0 < stall_after < float("inf"):
        raise UserError(f"stall_after must be a positive number of seconds, not {stall_after}")
    if hub:
        from tracetui.job.hub_address import check_hub

        hub = check_hub(hub)
    command = mask_command(sys.orig_argv)
    path = str(paths.claim(record, command, shared=True))
    settings = Settings(command, path, stall_after=stall_after, on_finding=on_finding, hub=hub, installed=True)
    _collector = launch.CollectorProcess(settings)
    _collector.process.wait()  # it forks away, so that the job's own wait() calls never see it
    _collector.hear(patience=5)
    os.environ.update(launch.probe_variables(_collector.folder, os.environ))
    say(f"recording to {path}; `tracetui attach {os.getpid()}` shows it live")
    if "tensorflow" in sys.modules:
        from tracetui_probes.installer import start_after_import

        start_after_import()
    else:
        import_hook.arm()
    return path
