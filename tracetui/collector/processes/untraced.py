"""Look for what the probes cannot report: tasks that never started, and processes that they are not in."""

from __future__ import annotations

import socket
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache

import psutil

from tracetui.collector.processes import procfs
from tracetui_probes.protocol import FOLDER_VARIABLE

MOST_TASKS = 256


@lru_cache(maxsize=4 * MOST_TASKS)
def _is_this_host(name: str) -> bool:
    with suppress(OSError, UnicodeError):
        family, kind, _, _, address = socket.getaddrinfo(name.strip("[]"), 0, type=socket.SOCK_DGRAM)[0]
        with socket.socket(family, kind) as trial:
            trial.bind(address)
        return True
    return False


def port_states(addresses: dict[str, str]) -> dict[str, str]:
    """Nothing is sent to any task. Looking up names may take long, so call this on a thread."""
    places = {task: address.rpartition(":") for task, address in list(addresses.items())[:MOST_TASKS]}
    local = {task: port for task, (host, _, port) in places.items() if _is_this_host(host)}
    sockets = psutil.net_connections("tcp") if local else []
    listening = {str(entry.laddr[1]) for entry in sockets if entry.status == psutil.CONN_LISTEN and entry.laddr}
    return {
        task: "remote" if task not in local else "open" if local[task] in listening else "closed" for task in places
    }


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
                    found[process.pid] = (
                        "the probes did not load, as under python -I, -E or -S, or a replaced PYTHONPATH"
                    )
    return found
