"""Turn off the verbose lines that say nothing new once a job repeats itself, and on again when it does something new.

From TensorFlow 2.21 on, each VLOG statement has a static variable with its own level. A symbol names it after the
function that it is in.
"""

from __future__ import annotations

import ctypes
import re
from contextlib import closing, suppress

from tracetui_probes.elf import LoadedLibrary, loaded_path
from tracetui_probes.native_log import native_log

REPEATS = 32
"""This many calls with nothing new."""
_SITE_BYTES, _LEVEL_OFFSET = 24, 8  # of absl's VLogSite
_OUR_LEVELS = (1, 2)
_MODULES = ("collective_ops", "collective_communicator", "nccl_manager")
_SPARE = (
    r"_ZZZN10tensorflow\w+V2OpKernel12ComputeAsync",  # the group's size
    r"_ZZZN10tensorflow11NcclManager20SignalMultiNodeReady",
    r"_ZZZN10tensorflow11NcclManager13RunCollective",  # the launch follows
)
_SPARE_IN_ONE_PROCESS = (  # they follow the arrival at once, unless a cluster's leader has to be asked
    r"_ZZZZZN10tensorflow\w+CollectiveOpV2Kernel3Run",  # ExecuteAsync start
    r"_ZZZN10tensorflow16NcclCommunicator7Enqueue",
)


def _is_on(address: int) -> bool:
    return ctypes.c_int.from_address(address + _LEVEL_OFFSET).value in _OUR_LEVELS


def levels_of_lines_that_are_on() -> dict[str, ctypes.c_int]:
    """By symbol. A statement has no level until it first runs. Empty if the library has been stripped or replaced."""
    with suppress(OSError), closing(LoadedLibrary(loaded_path("libtensorflow_cc.so") or "")) as library:
        variables = library.private_variables(_SITE_BYTES, _is_on).items()
        return {name: ctypes.c_int.from_address(at + _LEVEL_OFFSET) for name, at in variables if name.endswith("4site")}
    return {}


class SpareLines:
    """Those of this process."""

    def __init__(self) -> None:
        self.calls_to_go = REPEATS
        """Whoever counts it down to 0 calls `turn_off`."""
        self.in_cluster = False
        self._levels: dict[str, ctypes.c_int] = {}
        self._off: list[tuple[ctypes.c_int, int]] = []
        self._kinds: set[object] = set()
        self._kinds_searched = 0

    def turn_off(self) -> None:
        if not native_log.may_skip_lines_of(_MODULES):
            return
        if len(self._kinds) > self._kinds_searched:  # the search takes a moment
            self._kinds_searched, self._levels = len(self._kinds), levels_of_lines_that_are_on()
        spare = re.compile("|".join(_SPARE if self.in_cluster else _SPARE + _SPARE_IN_ONE_PROCESS))
        for name, level in self._levels.items():
            if spare.match(name) and level.value in _OUR_LEVELS:
                self._off.append((level, level.value))
                level.value = 0

    def note_news(self, kind: str, implementation: str | None) -> None:
        """There is a new site. One with an implementation is a collective, which may have lines of its own."""
        if implementation:
            self._kinds.add((kind, implementation))
        self.calls_to_go = REPEATS
        off, self._off = self._off, []
        if off and native_log.may_skip_lines_of(_MODULES):
            for level, value in off:
                level.value = value


spare_lines = SpareLines()
