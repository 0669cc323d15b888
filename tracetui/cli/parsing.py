"""Declare commands, and parse a command line into a call of one. Every start waits for this, so it is argparse."""

import argparse
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

from tracetui.errors import UserError

Handler = Callable[..., int | None]
"""Takes the arguments by name, and may return an exit code."""


class Argument:
    """What `ArgumentParser.add_argument` takes."""

    def __init__(self, *names: str, **details: Any) -> None:
        self.names, self.details = names, details


def flag(name: str, help: str, **details: Any) -> Argument:
    return Argument(name, action="store_true", help=help, **details)


def program(name: str, metavar: str, help: str) -> Argument:
    """All the words from the first that is no option of ours, or after `--`."""
    return Argument(name, nargs=argparse.REMAINDER, metavar=metavar, help=help)


def whole_number(least: int, most: int) -> Callable[[str], int]:
    def convert(text: str) -> int:
        if text.isascii() and text.isdigit() and len(text) < 20 and least <= int(text) <= most:
            return int(text)
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from {least:,} to {most:,}")

    return convert


class Parser(argparse.ArgumentParser):
    """A parser whose errors take one line, as all others do."""

    def __init__(self, name: str, summary: str, arguments: Sequence[Argument], epilog: str | None = None) -> None:
        layout = argparse.RawDescriptionHelpFormatter
        super().__init__(name, None, summary, epilog, formatter_class=layout, allow_abbrev=False, color=False)
        for argument in arguments:
            self.add_argument(*argument.names, **argument.details)
        self._programs = [a for a in arguments if a.details.get("nargs") == argparse.REMAINDER]
        for taken in self._programs:  # which argparse would show as three dots
            self.usage = f"%(prog)s [options] {taken.details['metavar']}"

    def parse(self, words: Sequence[str]) -> dict[str, Any]:
        values = vars(self.parse_args(words) if self._programs else self.parse_intermixed_args(words))
        for taken in self._programs:
            if (rest := values[taken.names[0]])[:1] == ["--"]:
                del rest[0]
        return values

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}; see `{self.prog} --help`")


class Command(NamedTuple):
    summary: str
    arguments: Sequence[Argument]
    handler: Handler


class Commands:
    """A program's commands, in the order that its help lists them."""

    def __init__(self, program_name: str) -> None:
        self._program = program_name
        self._commands: dict[str, Command] = {}

    def add(self, name: str, summary: str, *arguments: Argument) -> Callable[[Handler], Handler]:
        def register(handler: Handler) -> Handler:
            self._commands[name] = Command(summary, arguments, handler)
            return handler

        return register

    def listing(self) -> str:
        return "\n".join(["commands:", *(f"  {name:8} {command.summary}" for name, command in self._commands.items())])

    def call(self, name: str, words: Sequence[str]) -> int:
        if name not in self._commands:
            from difflib import get_close_matches

            guesses = "".join(f"did you mean `{guess}`? " for guess in get_close_matches(name, self._commands, 1))
            raise UserError(f"there is no command {name!r}: {guesses}`{self._program} --help` lists them")
        summary, arguments, handler = self._commands[name]
        return handler(**Parser(f"{self._program} {name}", summary, arguments).parse(words)) or 0
