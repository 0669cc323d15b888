"""Errors that the user can fix, errors that we go on after, and our own lines on stderr."""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

DEBUG_VARIABLE = "TRACETUI_DEBUG"
log = logging.getLogger("tracetui")
log.propagate = False  # under install() we share a process with the job, whose own log must not change
log.addHandler(logging.NullHandler())
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class UserError(Exception):
    """Its text names the cause. The command line prints it on one line."""

    def __init__(self, message: str, exit_code: int = 2) -> None:
        super().__init__(message)
        self.exit_code = exit_code


class CannotTrace(UserError):
    """The machine is at fault, and no option, so under a scheduler the job starts all the same."""


def start_debug_log() -> None:
    """Each of our processes appends to the file that the variable names, if any."""
    if path := os.environ.get(DEBUG_VARIABLE):
        path = os.environ[DEBUG_VARIABLE] = os.path.abspath(os.path.expanduser(path))
        try:
            os.close(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600))
        except OSError as error:
            raise CannotTrace(f"cannot write the debug log {path}: {error.strerror}") from error
        handler = logging.FileHandler(path, encoding="utf-8", errors="backslashreplace")
        handler.setFormatter(logging.Formatter("%(asctime)s pid %(process)d %(message)s"))
        log.addHandler(handler)
        log.setLevel(logging.DEBUG)
        logging.raiseExceptions = False  # a full disk must not print into the job's stderr


@contextmanager
def tolerating(*errors: type[BaseException]) -> Iterator[None]:
    """Go on after these errors, and leave them in the debug log."""
    try:
        yield
    except errors:
        log.debug("went on after an error", exc_info=True)


def say(text: str) -> None:
    """One of our own lines on stderr. A closed or full stderr must not end the job."""
    with tolerating(OSError):
        os.write(2, f"tracetui: {printable(text)}\n".encode(errors="backslashreplace"))


def printable(text: str) -> str:
    """Users' text must not steer the terminal."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)
