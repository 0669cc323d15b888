"""A module for each source of log lines: a `LogSource`, and a literal `VLOG = {module: level}` if it needs one."""

import importlib
import pkgutil
from functools import cache

from tracetui.collector.spool.log_source import LogSource


@cache
def sources() -> list[type[LogSource]]:
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
    return LogSource.__subclasses__()
