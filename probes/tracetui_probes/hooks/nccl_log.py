"""Have NCCL write its start-up log, which says how the GPUs are linked, to a file for the collector.

NCCL reads its NCCL_DEBUG variables once, at its first message. They are set for one empty group of calls, which makes
it do that, and are gone again at once. Without them it prints nothing, warnings included, so the user loses nothing.
"""

from __future__ import annotations

import ctypes
import itertools
import os
from contextlib import suppress
from functools import cache

from tracetui_probes.connection import collector
from tracetui_probes.kinds import MilestoneKind
from tracetui_probes.protocol import FOLDER_VARIABLE

_OLDEST = 22200
"""Before 2.22, NCCL prints its version to stdout even if its log goes to a file."""
_USERS_CHOICES = {"NCCL_DEBUG", "NCCL_DEBUG_SUBSYS", "NCCL_DEBUG_FILE", "NCCL_ENV_PLUGIN"}
_FRAMEWORK = "libtensorflow_framework.so.2"
_libc = ctypes.PyDLL(None)  # its calls keep the GIL, so other threads are unlikely to start a child meanwhile
_libc.malloc.restype = _libc.strdup.restype = ctypes.c_void_p
_environ = ctypes.POINTER(ctypes.c_void_p).in_dll(_libc, "environ")


def _environment() -> list[int]:
    """The addresses of C's variables, which os.environ does not always know."""
    entries = (_environ[index] for index in itertools.count())
    return list(itertools.takewhile(bool, entries)) if _environ else []


def _settings() -> dict[str, str]:
    """As NCCL will see them: the first to set a variable wins."""
    lines = [os.fsdecode(ctypes.string_at(entry)) for entry in _environment()]
    for path in (os.environ.get("NCCL_CONF_FILE") or os.path.expanduser("~/.nccl.conf"), "/etc/nccl.conf"):
        with suppress(OSError), open(path, errors="replace") as file:
            lines += file.read().splitlines()
    return {name: value for name, _, value in (line.partition("=") for line in reversed(lines))}


def _add_variables(variables: dict[str, str]) -> None:
    """setenv may free the list while another thread reads it. This puts a longer one in its place."""
    added = [_libc.strdup(os.fsencode(f"{name}={value}")) for name, value in variables.items()]
    entries = [*_environment(), *added, None]
    address = _libc.malloc(ctypes.c_size_t(len(entries) * ctypes.sizeof(ctypes.c_void_p)))
    (ctypes.c_void_p * len(entries)).from_address(address)[:] = entries
    ctypes.c_void_p.in_dll(_libc, "environ").value = address


def _open_log() -> None:
    """The calls go through TensorFlow, so that it loads the NCCL that it would have."""
    version = ctypes.c_int()
    if ctypes.CDLL(_FRAMEWORK, os.RTLD_NOLOAD).ncclGetVersion(ctypes.byref(version)) or version.value < _OLDEST:
        return
    framework = ctypes.PyDLL(_FRAMEWORK, os.RTLD_NOLOAD)
    start, end = framework.ncclGroupStart, framework.ncclGroupEnd
    name = f"nccl-{os.urandom(8).hex()}.log"
    path = os.path.join(os.environ[FOLDER_VARIABLE], name)
    open(path, "x").close()  # if NCCL cannot open it, it logs to stdout
    variables = {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": "INIT", "NCCL_DEBUG_FILE": path.replace("%", "%%")}
    try:
        _add_variables(variables)
        start()
        end()
    finally:
        for variable in variables:
            os.unsetenv(variable)
    collector.declare("Milestone", name=MilestoneKind.NCCL_LOGS, detail=name)


@cache
def before_first_use() -> None:
    """As late as can be, since a script may choose its settings until then."""
    settings = _settings()
    if settings.get("NCCL_P2P_DISABLE") == "1" or settings.get("NCCL_P2P_LEVEL", "").upper() in ("0", "LOC"):
        collector.declare("Milestone", name=MilestoneKind.NCCL_P2P_OFF)
    if settings.get("NCCL_DEBUG", "").upper() in ("INFO", "TRACE"):
        collector.declare("Milestone", name=MilestoneKind.NCCL_DEBUG_ON)
    if _USERS_CHOICES.isdisjoint(settings):
        with suppress(OSError, AttributeError, KeyError):  # a build with no NCCL to call, or a folder that is gone
            _open_log()
