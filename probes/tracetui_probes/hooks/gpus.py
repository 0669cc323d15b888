"""Learn TensorFlow's compute streams as it makes its GPU devices, and start asking the driver about them."""

from __future__ import annotations

import ctypes
import os
from typing import Any

from tracetui_probes import protocol
from tracetui_probes.connection import collector
from tracetui_probes.gpu_streams import DRIVER, StreamWatcher
from tracetui_probes.native_log import native_log
from tracetui_probes.patching import After, patch

_MODULES = {"cuda_stream": 2, "gpu_device": 2}
"""They log each stream's handle as it is made, and afterwards every op, so they are on only for that moment."""
_watchers: list[StreamWatcher] = []


def _before_making_devices(*args: Any, **kwargs: Any) -> After | None:
    if not native_log.raise_levels(_MODULES):
        return None
    return lambda result, error: native_log.lower_levels(_MODULES)


def _before_runtime(*args: Any, **kwargs: Any) -> After | None:
    try:
        ctypes.CDLL(DRIVER, mode=os.RTLD_NOLOAD)  # TensorFlow has looked for GPUs by now
    except OSError:
        return None
    return _before_making_devices()


def _watch(handles: bytes) -> None:
    """The collector has read them from this process's log. A later request lists them all again."""
    while _watchers:
        _watchers.pop().stop()
    _watchers.append(StreamWatcher(list(map(int, handles.split())), collector.write))
    _watchers[0].start()


def install() -> None:
    collector.on_request(protocol.WATCH_STREAMS, _watch)
    patch("pywrap_tfe", "TFE_NewContext", _before_runtime)
    patch("client.session:BaseSession", "__init__", _before_making_devices)
    patch("training.server_lib:Server", "__init__", _before_making_devices)
    patch("client.device_lib", "list_local_devices", _before_making_devices)
