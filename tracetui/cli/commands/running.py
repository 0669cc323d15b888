"""Reach a running job, on this host or at a hub."""

import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from tracetui.cli.terminal import progress_bar
from tracetui.job import hub_address, hub_key, paths
from tracetui.job.control import Control, LocalControl, find_job
from tracetui.recording.reader import Recording


@contextmanager
def open_running(name: str | None, at_hub: str | None) -> Iterator[tuple[Recording, Control]]:
    if name and hub_address.is_address(name):
        with open_at_hub(hub_address.check_hub(name), at_hub) as opened:
            yield opened
    else:
        job = find_job(name or at_hub)
        yield Recording(Path(job.settings.record)), LocalControl(job.folder)


@contextmanager
def open_at_hub(address: str, job: str | None) -> Iterator[tuple[Recording, Control]]:
    """The recording is a temporary copy of the hub's."""
    from tracetui.hub.viewer_client import HubControl

    with tempfile.TemporaryDirectory(prefix="tracetui-mirror-") as folder:
        path = Path(folder) / f"hub{paths.SUFFIX}"
        with closing(HubControl(address, hub_key.require_key(address), path, job)) as control:
            with progress_bar("Copying the hub's recording") as advance:
                control.copy_so_far(lambda: advance(None))
            yield Recording(path), control
