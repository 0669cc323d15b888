"""Turn on TensorFlow's verbose log, and tell its lines from those that the user would have seen."""

from __future__ import annotations

import ctypes
import mmap
import os
import re
from fnmatch import fnmatchcase

from tracetui_probes.protocol import LOG_VARIABLES, MARK, USER_LOG_SETTINGS

# absl's prefix (TensorFlow 2.21 and later), then TSL's.
PREFIX = re.compile(
    rb"(?:(?P<absl>[IWEF])\d{4} [\d:.]+ +\d+|\d{4}-\d\d-\d\d [\d:.]+: (?P<tsl>[IWEF])(?: +\d+)?)"
    rb" (?:\S*/)?(?P<module>[\w.-]+?)\.\w+:\d+\] "
)
_SET_MODULE = "12log_internal14PrependVModuleESt17basic_string_viewIcSt11char_traitsIcEEi"
_SET_LEVEL = "14SetMinLogLevelENS0_18LogSeverityAtLeastE"
_MOST_WITHHELD = 64 << 10
_BANNER = b"WARNING: All log messages before absl::InitializeLog()"


def _number(text: str) -> int:
    digits = re.match(r"\s*\d+", text)
    return int(digits[0]) if digits else 0


def _user_verbosity(module: str) -> int:
    level = _number(os.environ.get("TF_CPP_MAX_VLOG_LEVEL", ""))
    for entry in os.environ.get("TF_CPP_VMODULE", "").split(","):
        pattern, _, value = entry.partition("=")
        if fnmatchcase(module, pattern):
            level = _number(value)
    return level


def beyond_users(modules: dict[str, int]) -> dict[str, int]:
    """Of these modules and levels, those that the user has not turned on."""
    return {module: level for module, level in modules.items() if _user_verbosity(module) < level}


def user_filter(modules: dict[str, int]) -> MessageFilter:
    return MessageFilter(_number(os.environ.get("TF_CPP_MIN_LOG_LEVEL", "")), list(beyond_users(modules)))


def turn_on(modules: dict[str, int]) -> None:
    """Change the C environment alone, so `os.environ` stays as the script left it."""
    ours = [f"{module}={level}" for module, level in beyond_users(modules).items()]
    values = "0", ",".join(filter(None, [os.environ.get("TF_CPP_VMODULE"), *ours]))
    saved = []
    for variable, value in zip(LOG_VARIABLES, values):
        saved += [os.environ.get(variable, ""), value]
        os.putenv(variable, value)
    os.putenv(USER_LOG_SETTINGS, "\n".join(saved))


def turn_on_after_import(modules: dict[str, int]) -> bool:
    """absl, the logger from TensorFlow 2.21 on, can be set while it runs. False if its setters are not found."""
    try:
        with open("/proc/self/maps", "rb") as maps:
            path = next(line[line.index(b"/") :].rstrip() for line in maps if b"libtensorflow_framework" in line)
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as symbols:
            found = re.search(rb"(_ZN4absl\d+lts_\d{8})" + _SET_MODULE.encode(), symbols)
            namespace = found[1].decode() if found else ""
        library = ctypes.CDLL(os.fsdecode(path))
        set_module, set_level = library[namespace + _SET_MODULE], library[namespace + _SET_LEVEL]
    except (OSError, AttributeError, StopIteration):
        return False
    for module, level in modules.items():
        set_module(ctypes.c_size_t(len(module)), module.encode(), max(level, _user_verbosity(module)))
    set_level(0)
    return True


def restore_environment() -> None:
    for variable in (*LOG_VARIABLES, USER_LOG_SETTINGS):
        if variable in os.environ:
            os.putenv(variable, os.environ[variable])
        else:
            os.unsetenv(variable)


class MessageFilter:
    """Applies the user's own log settings to the spool's lines."""

    def __init__(self, level: int, hidden_modules: list[str]) -> None:
        self.level = level
        self.hidden_modules = hidden_modules
        self.hiding = False
        """The last line was a hidden message that may run on over more lines."""
        self.withheld = b""
        """The lines since then. They may be another library's last words."""
        self._banner = b""

    def shown(self, line: bytes) -> bytes:
        """The part of a line, with its newline, that belongs on the user's stderr."""
        if MARK in line:
            self.hiding = False
            return line.partition(MARK)[0]
        if line.startswith(_BANNER):
            self._banner = line  # absl prints it before the first message that it shows
            return b""
        prefix = PREFIX.match(line)
        if not prefix:
            self.withheld = (self.withheld + line)[-_MOST_WITHHELD:] if self.hiding else b""
            return b"" if self.hiding else line
        self.withheld = b""
        severity = b"IWEF".index(prefix["absl"] or prefix["tsl"])
        if severity == 0 and prefix["module"].decode() in self.hidden_modules:
            self.hiding = b" status " in line and not line.rstrip().endswith(b" OK")
            return b""
        self.hiding = severity < min(self.level, 3)
        if self.hiding:
            return b""
        if prefix["absl"]:
            line, self._banner = self._banner + line, b""
        return line
