"""Install the probes around the import of TensorFlow."""

from __future__ import annotations

import atexit
import json
import os
import re
import sys
from contextlib import suppress
from typing import Any

from tracetui_probes import job_errors, native_log, spans
from tracetui_probes.connection import collector, limitation
from tracetui_probes.hooks import cluster, collectives, functions, replicas
from tracetui_probes.kinds import MilestoneKind, SiteKind
from tracetui_probes.patching import observed, probe_failed
from tracetui_probes.protocol import FOLDER_VARIABLE, LOG_MODULES_FILE

OLDEST = (2, 14)
_FIRST_WITH_ABSL = (2, 21)
"""Its logger reads the environment once, as it loads."""
_started = False


def around_import(loader: Any) -> None:
    execute = loader.exec_module

    def exec_module(module: Any) -> None:
        del loader.exec_module
        log_modules = _connect()
        if log_modules:
            native_log.turn_on(log_modules)
            spans.enter_here(SiteKind.IMPORT)
        try:
            execute(module)
        except BaseException as error:
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
            if log_modules:
                spans.leave()
            raise
        if log_modules:
            observed(lambda: None, lambda: _after_import, "the import of TensorFlow")()

    loader.exec_module = exec_module


def _connect() -> dict[str, int] | None:
    """The log modules that the collector wants. None if it cannot be reached, or has been tried before."""
    global _started
    if _started:
        return None
    _started = True
    try:
        folder = os.environ[FOLDER_VARIABLE]
        with open(os.path.join(folder, LOG_MODULES_FILE), "rb") as file:
            log_modules: dict[str, int] = json.load(file)
        collector.open(folder, native_log.user_filter(log_modules))
    except Exception as error:
        text = f"process {os.getpid()} is not traced, because the collector cannot be reached: {error}"
        print(f"tracetui: {text}", file=sys.stderr)
        return None
    job_errors.install()
    atexit.register(_at_exit)
    return log_modules


def _after_import(result: object, error: BaseException | None) -> None:
    spans.leave()
    if _install_hooks() >= _FIRST_WITH_ABSL:
        native_log.restore_environment()


def start_after_import() -> None:
    """TensorFlow is already loaded, and has read its log settings."""
    if not (log_modules := _connect()):
        return
    missing = "the strategies that it made and the functions that it traced before that"
    if _install_hooks() < _FIRST_WITH_ABSL or not native_log.turn_on_after_import(log_modules):
        missing += ", and who has arrived in a collective"
        collector.declare("Milestone", name=MilestoneKind.NO_LOG)
    limitation(f"TensorFlow was imported before tracetui.install(). Missing: {missing}")


def _install_hooks() -> tuple[int, ...]:
    text = str(getattr(sys.modules["tensorflow"], "__version__", "unknown"))
    version = tuple(int(part) for part in re.findall(r"\d+", text)[:2])
    collector.declare("Milestone", name=MilestoneKind.IMPORTED, detail=text)
    if version < OLDEST:
        limitation(f"TensorFlow {text} is older than 2.14: its steps and collectives are not traced, only its stacks")
        return version
    for hooks in (functions, replicas, collectives, cluster):
        try:
            hooks.install()
        except Exception as fault:
            probe_failed(hooks.__name__.rpartition(".")[2], fault)
    return version


def _at_exit() -> None:
    with suppress(Exception):
        job_errors.report_uncaught(getattr(sys, "last_value", None))  # the script replaced sys.excepthook
        collector.send("Milestone", name=MilestoneKind.EXITING)
        collector.flush()
