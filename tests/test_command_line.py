"""How the words of a command line are read."""

import pytest
from harness import ROOT, tracetui

from tracetui.cli.parsing import Argument, Parser, flag, program

SAMPLE = ROOT / "recordings/sample-healthy.ttrace"


@pytest.mark.parametrize("dashes", [[], ["--"]])
@pytest.mark.parametrize("job", [["python", "a.py", "--headless", "-h", "--", "x", "", "--"], ["sh", "--", "-c", "@x"]])
def test_a_jobs_words_are_left_as_they_are(dashes, job):
    outer = Parser("tracetui", "", [Argument("--debug"), program("command", "", "")])
    inner = Parser("tracetui run", "", [flag("--headless", ""), Argument("--record"), program("command", "", "")])
    name, *rest = outer.parse(["--debug", "log", "run", "--record", "file", *dashes, *job])["command"]
    assert (name, inner.parse(rest)) == ("run", {"headless": False, "record": "file", "command": job})


def test_options_may_stand_between_files_and_take_negative_times():
    done = tracetui("report", SAMPLE, "--json", SAMPLE, "--from", "-1s")
    assert done.returncode == 0 and '"timing"' in done.stdout


@pytest.mark.parametrize(
    "words, said",
    [
        ("repor", "did you mean `report`?"),
        ("report --jso", "--jso; see `tracetui report --help`"),
        ("run", "name the command"),
        ("run --nonsense -- true", "--nonsense"),
        ("run --workers 0 -- true", "from 1 to 256"),
        ("export a", "--output"),
        ("dump x", "PID"),
        ("report ~no-such-user.ttrace", "cannot read ~no-such-user.ttrace"),
    ],
)
def test_a_mistake_gets_one_line(words, said):
    done = tracetui(*words.split())
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1) and said in done.stderr


def test_every_command_has_its_help():
    names = [line.split()[0] for line in tracetui("--help").stdout.partition("commands:\n")[2].splitlines()]
    assert {"run", "doctor"} < {*names}
    for name in names:
        assert tracetui(name, "-h").stdout.startswith(f"usage: tracetui {name} ")
