"""Divert TensorFlow's logger to the spool, and turn on its verbose log there.

This happens after the import, and leaves the environment alone. So the import's messages and the job's children are
untouched, and nothing is turned on until a trial message has been seen in the spool.
"""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import ExitStack, closing

from tracetui_probes import unpatched
from tracetui_probes.elf import LoadedLibrary, loaded_path
from tracetui_probes.loggers import TRIAL_MODULE, Absl, NotDiverted, Tsl
from tracetui_probes.messages import MessageFilter
from tracetui_probes.relay import Relay
from tracetui_probes.spool import Spool, Stream


def _find_logger(just_imported: bool) -> Absl | Tsl:
    paths = [loaded_path(name) for name in ("libtensorflow_framework.so", "libtensorflow_cc.so")]
    if not paths[0]:
        raise NotDiverted("it has no libtensorflow_framework")
    with ExitStack() as stack:
        libraries = [stack.enter_context(closing(LoadedLibrary(path))) for path in paths if path]
        if not hasattr(libraries[0].exports, Tsl.IS_VERBOSE):
            return Absl(libraries)
        if not just_imported:
            raise NotDiverted("before 2.21 it cannot be turned on late")
        return Tsl(libraries)


class NativeLog:
    """TensorFlow's logger, while it is diverted. Until then, and afterwards, the methods do nothing."""

    def __init__(self) -> None:
        self._logger: Absl | Tsl | None = None
        self._relay: Relay | None = None
        self._messages = MessageFilter(hidden_modules=[TRIAL_MODULE])
        self._modules: dict[str, int] = {}

    def divert(self, spool: Spool, stream: Stream, modules: dict[str, int], just_imported: bool) -> None:
        """Raises if that cannot be done, and the logger is then as it was."""
        logger = self._logger = _find_logger(just_imported)
        self._messages.hide([module for module in modules if not logger.user_level(module)])
        self.use(spool)
        try:
            start = spool.lines.end
            trials = logger.divert(stream.pointer)
            if (spool.lines.read(start) or b"").count(f"{TRIAL_MODULE}.cc:0]".encode()) != trials:
                raise NotDiverted("its logger cannot be diverted")
            self._modules = modules
            logger.set_levels(modules)
        except Exception:
            self.use(None)
            raise

    def use(self, spool: Spool | None) -> None:
        """A forked child has a spool of its own. With none, the logger is given back."""
        logger, self._relay = self._logger, None
        if logger and spool:
            self._relay = Relay(spool, self._messages, logger.destination, logger.user_severity)
        else:
            self._restore()

    @property
    def is_diverted(self) -> bool:
        return self._logger is not None

    @property
    def destination(self) -> int | None:
        """The descriptor that the user's messages go to."""
        return self._logger.destination if self._logger else None

    def pause(self) -> None:
        """The logger prints for itself until `resume`, which has to come before any collective.

        The verbose levels stay: setting them takes a lock, which in a forked child may be held for ever.
        """
        if self._logger:
            self._logger.pause()

    def resume(self, stream: Stream) -> None:
        if self._logger:
            self._logger.resume(stream.pointer)

    def _restore(self) -> None:
        if logger := self._logger:
            self._turn_off()
            self._logger = None
            logger.restore()

    def _turn_off(self) -> None:
        if isinstance(self._logger, Absl):
            self._logger.set_levels(dict.fromkeys([*self._modules, *self._messages.marked_modules], 0))

    def give_back(self) -> None:
        """The collector is gone, so nobody would print a crash's last words. Before 2.21 the relay has to go on."""
        if isinstance(self._logger, Absl):
            self._turn_off()
            unpatched.sleep(0.5)  # for verbose messages that are on their way
            self._restore()

    def raise_levels(self, modules: dict[str, int]) -> bool:
        """Turn on more modules, until `lower_levels`. Their ordinary messages still reach the user.

        False if the logger cannot do that, as before TensorFlow 2.21.
        """
        logger = self._logger
        if not isinstance(logger, Absl) or self._relay is None:
            return False
        if os.getpid() <= max(modules.values()) or not logger.mark_verbose_messages():  # a mark must be no thread's id
            return False
        marks = {module: list(range(logger.user_level(module) + 1, level + 1)) for module, level in modules.items()}
        self._messages.marked_modules = {**self._messages.marked_modules, **marks}
        self._relay.publish_filter()
        logger.set_levels(modules)
        return True

    def lower_levels(self, modules: dict[str, int]) -> None:
        if isinstance(self._logger, Absl):
            self._logger.set_levels({module: self._modules.get(module, 0) for module in modules})
            self._logger.stop_marking()

    def may_skip_lines_of(self, modules: Iterable[str]) -> bool:
        """Whether single lines can be turned off, and the user has asked for none of them."""
        logger = self._logger
        return isinstance(logger, Absl) and not any(map(logger.user_level, modules))

    def hide_profiler(self, thread: int) -> None:
        """From now on, hide its messages and those of the thread that runs it. 0 ends that."""
        if self._relay:
            self._relay.flush()
            self._messages.profiler_thread = thread
            self._relay.publish_filter()

    def poll(self) -> None:
        if self._relay:
            self._relay.poll()

    def flush(self) -> None:
        """Get TensorFlow's messages to the user now, unless stderr is stuck."""
        if self._relay:
            self._relay.flush()

    def finish(self) -> None:
        if self._relay:
            self._relay.finish()


native_log = NativeLog()
