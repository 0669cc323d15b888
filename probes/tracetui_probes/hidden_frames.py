"""Keep the wrappers' frames out of what TensorFlow makes of a stack: ops' stacks, error messages and log lines."""

from __future__ import annotations

import sys
from types import CodeType, FrameType
from typing import Any

from tracetui_probes.frames import WRAPPER_FILE
from tracetui_probes.patching import find


def _get_caller(offset: int = 3) -> tuple[CodeType, FrameType] | tuple[None, None]:
    """As TensorFlow's own. `log_first_n` counts by its result, so a wrapper would make all callers one."""
    first = sys._getframe(offset)
    frame = first.f_back
    while frame and frame.f_code.co_filename in (first.f_code.co_filename, WRAPPER_FILE):
        frame = frame.f_back
    return (frame.f_code, frame) if frame else (None, None)


def _filter_stacks_of_ops(tf_stack: Any) -> None:
    """Each thread has a stack of filters. The lowest is empty, and the others add to it."""

    def updated(filters: list[Any]) -> list[Any]:
        filters[0].update()
        return filters

    tf_stack.EMPTY_SET = frozenset([WRAPPER_FILE])
    stacks = tf_stack._source_filter_stacks
    new_stack = stacks.default_factory
    stacks.default_factory = lambda: updated(new_stack())
    for filters in list(stacks.values()):
        updated(filters)


def install() -> None:
    _filter_stacks_of_ops(find("util.tf_stack"))
    find("util.traceback_utils")._EXCLUDED_PATHS += (WRAPPER_FILE, "/tracetui_probes/")
    find("platform.tf_logging")._get_caller = _get_caller
