"""The command line. Each command imports what it needs only once it is called."""

import os
import signal
import sys
from pathlib import Path

from tracetui import __version__
from tracetui.cli.parsing import Argument, Commands, Parser, flag, program, whole_number
from tracetui.cli.terminal import guard_streams
from tracetui.cli.tuning import tune_for_reading
from tracetui.errors import DEBUG_VARIABLE, CannotTrace, UserError, log, say, start_debug_log
from tracetui.job import paths, units
from tracetui.job.settings import DEFAULT_SIZE_LIMIT, MOST_PROFILE_STEPS, PROFILE_STEPS
from tracetui.job.streams import closed_streams_reserved

_START_A_PROGRAM = ("run", "demo", "doctor")
_LEAST_STALL_S = 0.1
_MOST_WORKERS = 256

HEADLESS = flag("--headless", "No UI; findings go to stderr. The default without a terminal.")
RECORD = Argument("--record", metavar="FILE", help="Default: recordings/<script>-<time>.ttrace.")
STALL_AFTER = Argument("--stall-after", metavar="TIME", help="Call this long a wait a stall. Default: learnt.")
KILL_AFTER = Argument("--kill-after", metavar="TIME", help="End a job that stays blocked this long; exit 124.")
SIZE_LIMIT = Argument(
    "--size-limit",
    metavar="SIZE",
    default=f"{DEFAULT_SIZE_LIMIT >> 20}M",
    help="Past this, old detail gives way to summaries. Default: %(default)s.",
)
METRICS = Argument(
    "--metrics", metavar="FILE|HOST:PORT", help="Write or serve Prometheus metrics. :9100 means loopback."
)
RUNNING_JOB = Argument("job", nargs="?", metavar="JOB", help="Its number, a part of its command, or a hub's HOST:PORT.")
AT_HUB = Argument(
    "--job", dest="at_hub", metavar="JOB", help="Which of a hub's jobs: its id, or a part of its command."
)
FILES = Argument("files", nargs="+", type=Path, metavar="FILE", help="Several hosts' recordings are merged.")
FILES_OR_NEWEST = Argument("files", nargs="*", type=Path, metavar="FILE", help="Default: the newest run.")
AS_JSON = flag("--json", "For scripts.", dest="as_json")
TARGET = Argument("-o", "--output", dest="target", type=Path, required=True, metavar="FILE", help="A new file.")
KEEP_TEXT = flag("--keep-text", "Keep strings, comments, option values and error messages, which may be secret.")

commands = Commands("tracetui")


def _stall_after(text: str | None) -> float | None:
    return None if text is None else units.seconds(text, "--stall-after", _LEAST_STALL_S)


def _kill_after(text: str | None) -> float | None:
    return None if text is None else units.seconds(text, "--kill-after")


def _metrics(text: str | None) -> str | None:
    if text is None:
        return None
    from tracetui.job.metrics_target import check_metrics

    return check_metrics(text)


def _need_linux() -> None:
    if sys.platform != "linux":
        raise UserError("this command needs Linux; `replay`, `report` and `export` work here")


@commands.add(
    "run",
    "Trace a command and every Python process below it.",
    HEADLESS,
    RECORD,
    Argument(
        "--workers",
        type=whole_number(1, _MOST_WORKERS),
        metavar="N",
        help="Start N local copies, each with its TF_CONFIG.",
    ),
    STALL_AFTER,
    KILL_AFTER,
    Argument("--on-finding", metavar="COMMAND", help="Run it for each finding, with JSON on stdin."),
    Argument("--hub", metavar="HOST:PORT", help="Also report to this hub."),
    METRICS,
    SIZE_LIMIT,
    program("command", "-- COMMAND...", "For example: python train.py"),
)
def _run(
    command: list[str],
    headless: bool,
    record: str | None,
    workers: int | None,
    stall_after: str | None,
    kill_after: str | None,
    on_finding: str | None,
    hub: str | None,
    metrics: str | None,
    size_limit: str,
) -> None:
    if not command:
        raise UserError("name the command to trace: tracetui run -- python train.py")
    _need_linux()
    from tracetui.cli.commands.run import run

    run(
        command,
        headless,
        record,
        workers,
        hub,
        stall_after=_stall_after(stall_after),
        kill_after=_kill_after(kill_after),
        on_finding=on_finding,
        metrics=_metrics(metrics),
        size_limit=units.size(size_limit, "--size-limit"),
    )


@commands.add(
    "demo",
    "Run a small real job with a fault, on the CPU or on simulated GPUs.",
    Argument("scenario", nargs="?", metavar="SCENARIO", help="Default: stuck-input."),
    flag("--list", "Show the scenarios.", dest="list_all"),
    HEADLESS,
    RECORD,
    KILL_AFTER,
)
def _demo(scenario: str | None, list_all: bool, headless: bool, record: str | None, kill_after: str | None) -> int:
    from tracetui.cli import demos

    if list_all:
        print(demos.catalogue())
        return 0
    chosen, patience = demos.find_demo(scenario or demos.DEFAULT), _kill_after(kill_after)
    _need_linux()
    from tracetui.cli.commands.demo import demo

    return demo(chosen, headless, record, patience)


@commands.add("attach", "Open the UI on a running job.", RUNNING_JOB, AT_HUB)
def _attach(job: str | None, at_hub: str | None) -> None:
    from tracetui.cli.commands.view import attach

    attach(job, at_hub)


@commands.add(
    "profile",
    "Have TensorFlow's profiler capture a few steps, for XProf.",
    RUNNING_JOB,
    AT_HUB,
    Argument(
        "--steps",
        type=whole_number(1, MOST_PROFILE_STEPS),
        default=PROFILE_STEPS,
        metavar="N",
        help="At least this many training steps, on every worker. Default: %(default)s.",
    ),
)
def _profile(job: str | None, at_hub: str | None, steps: int) -> int:
    from tracetui.cli.commands.profile import profile

    return profile(job, at_hub, steps)


@commands.add("replay", "Open the UI on recordings.", FILES_OR_NEWEST)
def _replay(files: list[Path]) -> None:
    from tracetui.cli.commands.view import replay

    replay(files)


@commands.add(
    "list",
    "Show past and running jobs.",
    Argument("places", nargs="*", type=Path, metavar="FOLDER", help="Or files. Default: where `run` records."),
    AS_JSON,
)
def _list(places: list[Path], as_json: bool) -> None:
    from tracetui.cli.commands.listing import list_jobs

    list_jobs(places, as_json)


@commands.add(
    "report",
    "Print findings and timings; exit 1 if a fault has not cleared.",
    FILES_OR_NEWEST,
    AS_JSON,
    Argument("--from", dest="start", metavar="T", help="A step (412), offset (90s, -10m) or clock time (14:30:24)."),
    Argument("--to", dest="end", metavar="T", help="The same. Both steps are included."),
)
def _report(files: list[Path], as_json: bool, start: str | None, end: str | None) -> int:
    from tracetui.cli.commands.report import report

    return report(files, as_json, start, end)


@commands.add(
    "compare",
    "Say what got slower or faster, and where; exit 2 if it cannot tell.",
    Argument("before", type=Path, metavar="BEFORE", help="A recording, or a folder with those of one run."),
    Argument("after", type=Path, metavar="AFTER", help="The same."),
    AS_JSON,
    Argument("--fail-above", metavar="PERCENT", help="Exit 1 if the step is slower by more than this, such as 10%%."),
)
def _compare(before: Path, after: Path, as_json: bool, fail_above: str | None) -> int:
    limit = None if fail_above is None else units.share(fail_above, "--fail-above")
    from tracetui.cli.commands.compare import compare

    return compare(before, after, as_json, limit)


@commands.add(
    "dump",
    "Say why a job started without tracetui hangs; exit 1 if it does.",
    Argument("pids", nargs="+", type=int, metavar="PID", help="Workers, or the launcher above them."),
    AS_JSON,
    Argument("--stall-after", metavar="TIME", help="A wait this long is a hang. Default: 5s."),
    flag("--native", "Also the C++ frames of running threads. Pauses each process for up to 4 s."),
)
def _dump(pids: list[int], as_json: bool, stall_after: str | None, native: bool) -> int:
    _need_linux()
    from tracetui.cli.commands.dump import dump

    return dump(pids, native, as_json, _stall_after(stall_after))


@commands.add(
    "export", "Write a page that opens offline (-o PAGE.html), or a Perfetto trace.", FILES, TARGET, KEEP_TEXT
)
def _export(files: list[Path], target: Path, keep_text: bool) -> None:
    from tracetui.cli.commands.sending import export

    export(files, target, keep_text)


@commands.add("share", "Copy a recording, with only what is safe to post.", FILES, TARGET, KEEP_TEXT)
def _share(files: list[Path], target: Path, keep_text: bool) -> None:
    from tracetui.cli.commands.sending import share

    share(files, target, keep_text)


@commands.add(
    "hub",
    "Join the hosts of each job that reports here.",
    Argument("--listen", required=True, metavar="HOST:PORT", help="* as the host means every interface."),
    RECORD,
    STALL_AFTER,
    SIZE_LIMIT,
    flag("--one-job", "End when the job has ended."),
    METRICS,
)
def _hub(
    listen: str, record: str | None, stall_after: str | None, size_limit: str, one_job: bool, metrics: str | None
) -> None:
    from tracetui.hub.server import serve
    from tracetui.job import hub_address, hub_key

    serve(
        hub_address.check_hub(listen, listening=True),
        hub_key.find_or_make_key(),
        lambda: paths.claim(record, ["hub"], shared=True),  # a restarted hub has the same command
        _stall_after(stall_after),
        units.size(size_limit, "--size-limit"),
        one_job,
        _metrics(metrics),
    )


@commands.add(
    "doctor",
    "Check TensorFlow, ptrace, NVML and the terminal.",
    program("python", "[-- PYTHON...]", "How the job's Python is started."),
)
def _doctor(python: list[str]) -> None:
    from tracetui.cli.commands.doctor import doctor

    os._exit(doctor(python))  # a thread may be stuck in NVML


def _start_debug_log(path: str | None) -> None:
    if path:
        os.environ[DEBUG_VARIABLE] = path
    try:
        start_debug_log()
    except CannotTrace as error:
        if not paths.is_scheduled():
            raise
        del os.environ[DEBUG_VARIABLE]
        say(str(error))


def _call(words: list[str]) -> int:
    options = [
        Argument("--version", action="version", version=f"tracetui {__version__}", help="Show the version."),
        Argument("--debug", metavar="FILE", help=f"Log tracetui's own errors there. Also {DEBUG_VARIABLE}."),
        program("command", "COMMAND...", "One of those below. Each has a --help of its own."),
    ]
    summary = "Find out why a tf.distribute job hangs: who, at which line, and what to do."
    parser = Parser("tracetui", summary, options, commands.listing())
    given = parser.parse(words)
    if not given["command"]:
        parser.print_help(sys.stderr)
        return 2
    name, *rest = given["command"]
    _start_debug_log(given["debug"])
    if name not in _START_A_PROGRAM:
        tune_for_reading()
    return commands.call(name, rest)


def main() -> None:
    with closed_streams_reserved():
        guard_streams()
        try:
            sys.exit(_call(sys.argv[1:]))
        except UserError as error:
            say(str(error))
            sys.exit(error.exit_code)
        except OSError as error:  # such as a full temporary folder
            log.exception("the command failed")
            say(str(error))
            sys.exit(2)
        except KeyboardInterrupt:
            sys.exit(128 + signal.SIGINT)
