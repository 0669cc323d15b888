"""Find out why a tf.distribute job hangs."""

from __future__ import annotations

import os

__version__ = "0.1.0"


def install(
    record: str | os.PathLike[str] | None = None,
    *,
    stall_after: float | None = None,
    on_finding: str | None = None,
    hub: str | None = None,
) -> str:
    """Trace this process and its children, and return the recording's path. Call it before importing TensorFlow.

    The options are those of `tracetui run`. A second call, or a call under `tracetui run`, changes nothing.
    """
    from tracetui.job.in_process import install

    return install(record, stall_after, on_finding, hub)
