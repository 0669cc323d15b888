"""Start the probes around the import of TensorFlow."""

from __future__ import annotations

import atexit
import os
import re
import sys
from contextlib import suppress
from typing import Any

from tracetui_probes import job_errors, native_log, spans
from tracetui_probes.connection import limitation, link, say
from tracetui_probes.patching import After, observed, probe_failed
from tracetui_probes.thread_state import origin

OLDEST = (2, 14)
_FIRST_WITH_ABSL = (2, 21)
"""Its logger reads the environment once, as it loads."""
_started = False


def around_import(loader: Any) -> None:
    execute = loader.exec_module

    def exec_module(module: Any) -> None:
        del loader.exec_module
        after = _before_import()
        try:
            execute(module)
        except BaseException as error:
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
            if after:
                spans.leave()
            raise
        if after:
            observed(lambda: None, lambda: after, "the import of TensorFlow")()

    loader.exec_module = exec_module


def _connect() -> bool:
    global _started
    if _started:
        return False
    _started = True
    try:
        link.open(native_log.user_filter())
    except Exception as error:
        say(f"process {os.getpid()} is not traced, because the collector cannot be reached: {error}")
        return False
    job_errors.install()
    atexit.register(_at_exit)
    return True


def _before_import() -> After | None:
    if not _connect():
        return None
    native_log.turn_on()
    spans.enter(spans.site("import", origin()))
    return _after_import


def _after_import(result: object, error: BaseException | None) -> None:
    spans.leave()
    if _install_hooks() >= _FIRST_WITH_ABSL:
        native_log.restore_environment()


def start_after_import() -> None:
    """TensorFlow is already loaded, and has read its log settings."""
    if not _connect():
        return
    missing = "the strategies that it made and the functions that it traced before that"
    if _install_hooks() < _FIRST_WITH_ABSL or not native_log.turn_on_after_import():
        missing += ", and who has arrived in a collective"
        link.declare("Milestone", False, name="no-log")
    limitation(f"TensorFlow was imported before tracetui.install(). Missing: {missing}")


def _install_hooks() -> tuple[int, ...]:
    from tracetui_probes.hooks import cluster, collectives, functions, replicas

    text = str(getattr(sys.modules["tensorflow"], "__version__", "unknown"))
    version = tuple(int(part) for part in re.findall(r"\d+", text)[:2])
    link.declare("Milestone", False, name="imported", detail=text)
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
        link.send("Milestone", name="exiting")
        link.flush()
