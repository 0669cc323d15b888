"""Run TensorFlow's profiler when the collector asks. A process has room for one, so ours yields to the job's."""

from __future__ import annotations

import atexit
import os
import time
from threading import get_native_id
from typing import Any, Callable

from tracetui_probes import own_threads, protocol, unpatched
from tracetui_probes.connection import collector
from tracetui_probes.kinds import MilestoneKind
from tracetui_probes.native_log import native_log
from tracetui_probes.patching import find, patch

_POLL_S = 0.005
_PATIENCE_S = 30.0
"""For the job, if it has to wait for our profiler to stop."""


class _Capture:
    """One run of the profiler. Only its own thread touches the session, and others set flags, so there is no lock."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.pid = os.getpid()
        self.ending: MilestoneKind | None = None
        """How it has been asked to end."""
        self.is_over = False


class Profiler:
    """This process's captures, one at a time."""

    def __init__(self) -> None:
        self._native_start: Callable[..., None] | None = None
        self._capture: _Capture | None = None
        self._is_left_to_the_job = False
        self._is_exiting = False

    def listen(self) -> None:
        collector.on_request(protocol.START_PROFILE, self._start)
        collector.on_request(protocol.SAVE_PROFILE, lambda _: self._end(MilestoneKind.PROFILE_SAVED))
        collector.on_request(protocol.DROP_PROFILE, lambda _: self._end(MilestoneKind.PROFILE_FAILED))

    def install(self) -> None:
        native = find("profiler.internal._pywrap_profiler")
        if native is None or find("profiler.profiler_v2") is None:
            return
        start = native.ProfilerSession.start
        patch(native.ProfilerSession, "start", self._yield, always=True)
        # A server starts the profiler at any time, without Python, and a client may ask this very process.
        patch(native, "start_server", self._yield_for_good, always=True)
        for module in (native, find("profiler.internal._pywrap_profiler_plugin")):
            if hasattr(module, "trace"):
                patch(module, "trace", self._yield_for_good, always=True)
        atexit.register(self._at_exit)
        self._native_start = start

    def _running(self) -> _Capture | None:
        capture = self._capture
        return capture if capture and not capture.is_over and capture.pid == os.getpid() else None

    def _end(self, how: MilestoneKind) -> None:
        if capture := self._running():
            capture.ending = how

    def _end_and_wait(self, how: MilestoneKind) -> None:
        deadline = time.monotonic() + _PATIENCE_S
        while self._running() and time.monotonic() < deadline:
            self._end(how)
            unpatched.sleep(_POLL_S)

    def _yield(self, *args: Any, **kwargs: Any) -> None:
        self._end_and_wait(MilestoneKind.PROFILE_YIELDED)

    def _yield_for_good(self, *args: Any, **kwargs: Any) -> None:
        self._is_left_to_the_job = True
        self._yield()

    def _at_exit(self) -> None:
        """A thread that came back from TensorFlow while Python shuts down would abort the process."""
        self._is_exiting = True
        self._end_and_wait(MilestoneKind.PROFILE_FAILED)

    def _start(self, folder: bytes) -> None:
        if self._running():
            self._report(MilestoneKind.PROFILE_FAILED)
            return
        capture = self._capture = _Capture(os.fsdecode(folder))
        try:
            own_threads.start(self._run, capture)
        except RuntimeError:  # the job has used up its threads
            capture.is_over = True
            self._report(MilestoneKind.PROFILE_FAILED)

    def _run(self, capture: _Capture) -> None:
        outcome = MilestoneKind.PROFILE_FAILED
        try:
            outcome = self._profile_unless_the_job_does(capture)
        except Exception as error:
            if type(error).__name__ == "AlreadyExistsError":  # someone captures through the cluster's port
                outcome = MilestoneKind.PROFILE_YIELDED
        self._report(outcome)  # first, as the exit waits only until it is over
        capture.is_over = True

    def _report(self, outcome: MilestoneKind) -> None:
        """A capture that the exit cuts short has not failed. The collector hears of the exit later, and says that."""
        if not (self._is_exiting and outcome == MilestoneKind.PROFILE_FAILED):
            collector.send("Milestone", name=outcome)

    def _profile_unless_the_job_does(self, capture: _Capture) -> MilestoneKind:
        """The job sets `_profiler` and then looks for our capture. We do the reverse, so one sees the other."""
        start = self._native_start
        if start is None or self._is_exiting:
            return MilestoneKind.PROFILE_FAILED
        if self._is_left_to_the_job or find("profiler.profiler_v2:_profiler") is not None:
            return MilestoneKind.PROFILE_YIELDED
        native_log.hide_profiler(get_native_id())
        session = find("profiler.internal._pywrap_profiler").ProfilerSession()
        try:
            start(session, capture.folder, {})
            collector.send("Milestone", name=MilestoneKind.PROFILE_BEGAN)
            deadline = time.monotonic() + 2 * protocol.LONGEST_PROFILE_S  # the collector may have been stopped
            while not capture.ending and collector.connected and time.monotonic() < deadline:
                unpatched.sleep(_POLL_S)
            ending = capture.ending or MilestoneKind.PROFILE_FAILED
            if ending == MilestoneKind.PROFILE_SAVED:
                session.export_to_tb()
            return ending
        finally:
            del session  # which stops it
            native_log.hide_profiler(0)


_profiler = Profiler()
listen, install = _profiler.listen, _profiler.install
