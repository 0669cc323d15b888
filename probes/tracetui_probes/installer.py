"""Install the probes around the import of TensorFlow."""

from __future__ import annotations

import atexit
import json
import os
import re
import sys
from contextlib import suppress
from typing import Any

from tracetui_probes import hidden_frames, job_errors, sampling, spans
from tracetui_probes.connection import collector, limitation
from tracetui_probes.hooks import (
    actions,
    batch_size,
    cluster,
    collectives,
    cross_device,
    functions,
    gpus,
    interludes,
    profiler,
    raw_collectives,
    replicas,
    steps,
    training,
)
from tracetui_probes.kinds import MilestoneKind, SiteKind
from tracetui_probes.loggers import NotDiverted
from tracetui_probes.native_log import native_log
from tracetui_probes.patching import After, Before, observed, patch, probe_failed
from tracetui_probes.protocol import FOLDER_VARIABLE, LOG_MODULES_FILE, say_not_traced
from tracetui_probes.silent import batches, gradients, variables

OLDEST = (2, 14)
_started = False


def around_import(loader: Any) -> None:
    def before(module: Any) -> After | None:
        del loader.exec_module
        log_modules = _connect()
        if log_modules is None:
            return None
        spans.enter_here(SiteKind.IMPORT)

        def after(result: object, error: BaseException | None) -> None:
            spans.leave()
            if error is None:
                _install(log_modules, just_imported=True)

        return after

    loader.exec_module = observed(loader.exec_module, before, "the import of TensorFlow", always=True)


def start_after_import() -> None:
    """TensorFlow is already loaded, and may have run."""
    if (log_modules := _connect()) is not None:
        _install(log_modules, just_imported=False)
        missing = "the strategies that it made and the functions that it traced before that"
        limitation(f"TensorFlow was imported before tracetui.install(). Missing: {missing}")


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
        collector.open(folder)
    except Exception as error:
        say_not_traced(f"it cannot connect to the collector: {error}")
        return None
    job_errors.install()
    profiler.listen()
    _patch_os("_exit", _before_immediate_exit)
    atexit.register(_at_exit)
    return log_modules


def _install(log_modules: dict[str, int], just_imported: bool) -> None:
    text = str(getattr(sys.modules["tensorflow"], "__version__", "unknown"))
    version = tuple(int(part) for part in re.findall(r"\d+", text)[:2])
    collector.declare("Milestone", name=MilestoneKind.IMPORTED, detail=text)
    if version < OLDEST:
        limitation(f"TensorFlow {text} is older than 2.14: its steps and collectives are not traced, only its stacks")
        return
    try:
        native_log.divert(collector.spool, collector.stream, log_modules, just_imported)
    except Exception as error:
        reason = error if isinstance(error, NotDiverted) else "its logger cannot be diverted"
        collector.declare("Milestone", inherited=True, name=MilestoneKind.NO_LOG)
        limitation(f"TensorFlow's verbose log is off, as {reason}. Missing: who has arrived in a collective", error)
    else:
        _patch_os("dup2", _before_dup2)
        # A forked child may run collectives in a graph that its parent built.
        patch("client.session:BaseSession", "__init__", lambda *args, **kwargs: collector.expect_collectives())
    for hooks in (
        hidden_frames,
        functions,
        replicas,
        collectives,
        cross_device,
        raw_collectives,
        cluster,
        gpus,
        profiler,
        training,
        batch_size,
        interludes,
        actions,
        variables,
        gradients,
        batches,
        steps,
        sampling,
    ):
        try:
            hooks.install()
        except Exception as fault:
            probe_failed(hooks.__name__.rpartition(".")[2], fault)


def _patch_os(name: str, before: Before) -> None:
    patch(os, name, before, always=True)
    getattr(os, name).__module__ = "os"  # where pickle is to look for it


def _before_dup2(fd: object = None, fd2: object = None, *args: object, **kwargs: object) -> After | None:
    stderr = native_log.destination
    if stderr is None or fd2 != stderr:
        return None
    native_log.flush()  # what has been logged belongs to the file that is being replaced
    return lambda result, error: collector.name_stderr(stderr)


def _before_immediate_exit(*args: object, **kwargs: object) -> None:
    job_errors.report_last_error()
    native_log.flush()


def _at_exit() -> None:
    with suppress(Exception):
        job_errors.report_last_error()
        collector.send("Milestone", name=MilestoneKind.EXITING)
    with suppress(Exception, KeyboardInterrupt):
        native_log.finish()
