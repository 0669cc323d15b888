"""Find processes that run TensorFlow without the probes."""

from collections.abc import Iterable
from contextlib import suppress

import psutil

from tracetui.collector.processes import procfs
from tracetui_probes.protocol import FOLDER_VARIABLE

_NOT_LOADED = "the probes did not load, as under python -I, -E or -S, or a replaced PYTHONPATH"


def is_python(process: psutil.Process) -> bool:
    try:
        return "python" in process.exe().rpartition("/")[2]
    except psutil.Error:
        return False


def without_probes(processes: Iterable[psutil.Process], folder: str) -> dict[int, str]:
    """Of these unconnected processes, those that run TensorFlow, each with the reason."""
    found = {}
    for process in processes:
        with suppress(psutil.Error):
            if procfs.has_loaded_tensorflow(process.pid):
                told = process.environ().get(FOLDER_VARIABLE)
                if told is None:
                    found[process.pid] = "it was started with a cleared environment"
                elif told != folder:
                    found[process.pid] = "another tracetui records it"
                else:
                    found[process.pid] = _NOT_LOADED
    return found
