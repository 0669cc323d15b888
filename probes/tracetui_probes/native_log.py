"""Turn on TensorFlow's verbose log for the spool alone. native/log_filter.c keeps it from the user.

This happens after the import, and leaves the environment alone. So the import's messages and the job's children are
untouched, and nothing is turned on until the filter has been seen to work.
"""

from __future__ import annotations

import ctypes
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from fnmatch import fnmatchcase

from tracetui_probes.elf import LoadedLibrary, loaded_path
from tracetui_probes.native import integer, library

_TRIAL_MODULE = b"tracetui"
_awaits_trial = integer("tracetui_awaits_trial")


class NotDiverted(Exception):
    """Why the verbose log stays off."""


class _Absl:
    """The logger from TensorFlow 2.21 on. A few earlier files use it too."""

    def __init__(self, framework: LoadedLibrary) -> None:
        self._exports = framework.exports
        self._namespace = framework.search_names(rb"_ZN4absl\d+lts_\d{8}") or "_ZN4absl"

    def _call(self, name: str, *arguments: object) -> int:
        return int(self._exports[self._namespace + name](*arguments))

    def divert(self) -> None:
        text = "St17basic_string_viewIcSt11char_traitsIcEE"
        trial = b"I0000 00:00:00.000000 0 %b.cc:0] trying TensorFlow's logger\n" % _TRIAL_MODULE
        with _expecting_a_hidden_message():
            self._call(f"12log_internal13WriteToStderrE{text}NS0_11LogSeverityE", ctypes.c_size_t(len(trial)), trial, 0)
        integer("tracetui_absl_severity").value = self._call("11MinLogLevelEv")
        self._call("14SetMinLogLevelENS0_18LogSeverityAtLeastE", 0)

    def set_level(self, module: str, level: int) -> None:
        name = "12log_internal14PrependVModuleESt17basic_string_viewIcSt11char_traitsIcEEi"
        self._call(name, ctypes.c_size_t(len(module)), module.encode(), level)

    @staticmethod
    def user_level(module: str) -> int:
        levels = [level for pattern, level in _user_modules() if fnmatchcase(module, pattern)]
        return levels[-1] if levels else _number(os.environ.get("TF_CPP_MAX_VLOG_LEVEL", ""))


class _Tsl:
    """The logger up to TensorFlow 2.20. It has no setters, and each VLOG decides once whether it is on."""

    IS_VERBOSE = "_ZN3tsl8internal10LogMessage16VmoduleActivatedEPKci"
    _SEVERITY = "ZN3tsl8internal10LogMessageD1EvE13min_log_level"

    def __init__(self, libraries: list[LoadedLibrary]) -> None:
        self._libraries = libraries

    def divert(self) -> None:
        framework = self._libraries[0]
        for loaded in self._libraries:
            loaded.redirect("fprintf", library.tracetui_fprintf)
            loaded.redirect("__fprintf_chk", library.tracetui_fprintf_chk)
        with ExitStack() as undo:
            for loaded in self._copies():
                self._lower_severity(loaded, undo)
            for loaded in self._copies():
                with _expecting_a_hidden_message():
                    self._log_a_trial(loaded)
            original = ctypes.cast(framework.exports[self.IS_VERBOSE], ctypes.c_void_p)
            ctypes.c_void_p.in_dll(library, "tracetui_tsl_original_is_verbose").value = original.value
            for loaded in self._libraries:
                if not loaded.redirect(self.IS_VERBOSE, library.tracetui_tsl_is_verbose):
                    raise NotDiverted("its verbose log cannot be turned on")
            undo.pop_all()

    def _copies(self) -> list[LoadedLibrary]:
        """Before 2.20 each library has a copy of the logger."""
        found: dict[int | None, LoadedLibrary] = {}
        for loaded in self._libraries:
            found.setdefault(ctypes.cast(loaded.exports[self.IS_VERBOSE], ctypes.c_void_p).value, loaded)
        return list(found.values())

    def _lower_severity(self, loaded: LoadedLibrary, undo: ExitStack) -> None:
        """It is a static variable, with a guard that says whether TF_CPP_MIN_LOG_LEVEL has been read into it."""
        addresses = [loaded.private_variable(prefix + self._SEVERITY) for prefix in ("_Z", "_ZGV")]
        if addresses[0] is None or addresses[1] is None:
            return  # it is needed only if the user has raised it, and then the trial fails
        severity, guard = ctypes.c_int.from_address(addresses[0]), ctypes.c_bool.from_address(addresses[1])
        if guard.value:
            integer("tracetui_tsl_severity").value = severity.value
        undo.callback(setattr, severity, "value", severity.value)
        undo.callback(setattr, guard, "value", guard.value)
        severity.value, guard.value = 0, True

    @staticmethod
    def _log_a_trial(loaded: LoadedLibrary) -> None:
        if constructor := loaded.search_names(rb"_ZN3tsl8internal10LogMessageC1EPKci\w+"):
            message, path = ctypes.create_string_buffer(4096), _TRIAL_MODULE + b".cc"
            loaded.exports[constructor](message, path, 0, 0)
            loaded.exports["_ZN3tsl8internal10LogMessageD1Ev"](message)

    def set_level(self, module: str, level: int) -> None:
        """The filter's own table answers TSL."""

    @staticmethod
    def user_level(module: str) -> int:
        return max(dict(_user_modules()).get(module, 0), _number(os.environ.get("TF_CPP_MAX_VLOG_LEVEL", "")))


def _number(text: str) -> int:
    digits = re.match(r"\s*\d+", text)
    return int(digits[0]) if digits else 0


def _user_modules() -> list[tuple[str, int]]:
    entries = (entry.partition("=") for entry in os.environ.get("TF_CPP_VMODULE", "").split(","))
    return [(pattern, _number(level)) for pattern, _, level in entries]


@contextmanager
def _expecting_a_hidden_message() -> Iterator[None]:
    library.tracetui_set_module(_TRIAL_MODULE, 0, True)
    _awaits_trial.value = True
    try:
        yield
        if _awaits_trial.value:
            raise NotDiverted("its logger cannot be diverted")
    finally:
        _awaits_trial.value = False


class VerboseLog:
    """TensorFlow's logger, diverted. Making one raises if that cannot be done."""

    def __init__(self, just_imported: bool) -> None:
        paths = [loaded_path(name) for name in ("libtensorflow_framework.so", "libtensorflow_cc.so")]
        if not paths[0]:
            raise NotDiverted("it has no libtensorflow_framework")
        with ExitStack() as stack:
            libraries = [stack.enter_context(closing(LoadedLibrary(path))) for path in paths if path]
            has_tsl = hasattr(libraries[0].exports, _Tsl.IS_VERBOSE)
            if has_tsl and not just_imported:
                raise NotDiverted("before 2.21 it cannot be turned on late")
            for loaded in libraries:
                if not has_tsl or loaded.redirect("fflush", library.tracetui_fflush):
                    loaded.redirect("fwrite", library.tracetui_fwrite)
            self._logger = _Tsl(libraries) if has_tsl else _Absl(libraries[0])
            self._logger.divert()

    def set_levels(self, modules: dict[str, int]) -> None:
        """At any time, though before 2.21 a VLOG that has run stays as it was. The user's own levels are kept."""
        for module, level in modules.items():
            user_level = self._logger.user_level(module)
            if library.tracetui_set_module(module.encode(), level, not user_level):
                self._logger.set_level(module, max(level, user_level))
