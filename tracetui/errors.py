"""Errors that the user can fix, and our own lines on stderr."""

import os
import re
from contextlib import suppress

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class UserError(Exception):
    """Its text names the cause. The command line prints it on one line."""

    def __init__(self, message: str, exit_code: int = 2) -> None:
        super().__init__(message)
        self.exit_code = exit_code


def say(text: str) -> None:
    """One of our own lines on stderr. A closed or full stderr must not end the job."""
    with suppress(OSError):
        os.write(2, f"tracetui: {printable(text)}\n".encode(errors="backslashreplace"))


def printable(text: str) -> str:
    """Users' text must not steer the terminal."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)
