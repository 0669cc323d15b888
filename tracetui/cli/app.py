"""The command line."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from tracetui import __version__
from tracetui.cli.terminal import guard_streams
from tracetui.cli.tuning import tune_for_reading
from tracetui.errors import DEBUG_VARIABLE, CannotTrace, UserError, log, say, start_debug_log
from tracetui.job import paths, units
from tracetui.job.settings import DEFAULT_SIZE_LIMIT, MOST_PROFILE_STEPS, PROFILE_STEPS
from tracetui.job.streams import closed_streams_reserved

app = typer.Typer(
    help="Find out why a tf.distribute job hangs: who, at which line, and what to do.",
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
_TAKES_A_COMMAND = {"allow_interspersed_args": False}
_START_A_PROGRAM = ("run", "demo", "doctor")
_LEAST_STALL_S = 0.1

Headless = Annotated[bool, Option("--headless", help="No UI; findings go to stderr. The default without a terminal.")]
Record = Annotated[str | None, Option(metavar="FILE", help="Default: recordings/<script>-<time>.ttrace.")]
StallAfter = Annotated[str | None, Option(metavar="TIME", help="Call this long a wait a stall. Default: learnt.")]
KillAfter = Annotated[str | None, Option(metavar="TIME", help="End a job that stays blocked this long; exit 124.")]
SizeLimit = Annotated[str, Option(metavar="SIZE", help="Past this, old detail gives way to summaries.")]
Metrics = Annotated[
    str | None, Option(metavar="FILE|HOST:PORT", help="Write or serve Prometheus metrics. :9100 means loopback.")
]
RunningJob = Annotated[
    str | None, Argument(metavar="[JOB]", help="Its number, a part of its command, or a hub's HOST:PORT.")
]
AtHub = Annotated[
    str | None, Option("--job", metavar="JOB", help="Which of a hub's jobs: its id, or a part of its command.")
]
Files = Annotated[list[Path], Argument(metavar="FILE...", help="Several hosts' recordings are merged.")]
AsJson = Annotated[bool, Option("--json", help="For scripts.")]
Target = Annotated[Path, Option("--output", "-o", metavar="FILE", help="A new file.")]
KeepText = Annotated[
    bool, Option("--keep-text", help="Keep strings, comments, option values and error messages, which may be secret.")
]
_DEFAULT_SIZE = f"{DEFAULT_SIZE_LIMIT >> 20}M"


def _stall_after(text: str | None) -> float | None:
    return None if text is None else units.seconds(text, "--stall-after", _LEAST_STALL_S)


def _metrics(text: str | None) -> str | None:
    if text is None:
        return None
    from tracetui.job.metrics_target import check_metrics

    return check_metrics(text)


def _need_linux() -> None:
    if sys.platform != "linux":
        raise UserError("this command needs Linux; `replay`, `report` and `export` work here")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"tracetui {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    context: typer.Context,
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
    debug: Annotated[
        str | None, Option(metavar="FILE", help=f"Log tracetui's own errors there. Also {DEBUG_VARIABLE}.")
    ] = None,
) -> None:
    if context.invoked_subcommand not in _START_A_PROGRAM:
        tune_for_reading()
    if debug:
        os.environ[DEBUG_VARIABLE] = debug
    try:
        start_debug_log()
    except CannotTrace as error:
        if not paths.is_scheduled():
            raise
        del os.environ[DEBUG_VARIABLE]
        say(str(error))


@app.command(context_settings=_TAKES_A_COMMAND)
def run(
    command: Annotated[list[str], Argument(metavar="-- COMMAND...", help="For example: python train.py")],
    headless: Headless = False,
    record: Record = None,
    workers: Annotated[
        int | None, Option(min=1, max=256, metavar="N", help="Start N local copies, each with its TF_CONFIG.")
    ] = None,
    stall_after: StallAfter = None,
    kill_after: KillAfter = None,
    on_finding: Annotated[
        str | None, Option(metavar="COMMAND", help="Run it for each finding, with JSON on stdin.")
    ] = None,
    hub: Annotated[str | None, Option(metavar="HOST:PORT", help="Also report to this hub.")] = None,
    metrics: Metrics = None,
    size_limit: SizeLimit = _DEFAULT_SIZE,
) -> None:
    """Trace a command and every Python process below it."""
    _need_linux()
    from tracetui.cli.commands.run import run

    run(
        command,
        headless,
        record,
        workers,
        hub,
        stall_after=_stall_after(stall_after),
        kill_after=None if kill_after is None else units.seconds(kill_after, "--kill-after"),
        on_finding=on_finding,
        metrics=_metrics(metrics),
        size_limit=units.size(size_limit, "--size-limit"),
    )


@app.command()
def demo(
    scenario: Annotated[str | None, Argument(metavar="[SCENARIO]", help="Default: stuck-input.")] = None,
    list_all: Annotated[bool, Option("--list", help="Show the scenarios.")] = False,
    headless: Headless = False,
    record: Record = None,
    kill_after: KillAfter = None,
) -> None:
    """Run a small real job with a fault, on the CPU or on simulated GPUs."""
    from tracetui.cli import demos

    if list_all:
        print(demos.catalogue())
        return
    chosen = demos.find_demo(scenario or demos.DEFAULT)
    patience = None if kill_after is None else units.seconds(kill_after, "--kill-after")
    _need_linux()
    from tracetui.cli.commands.demo import demo

    raise typer.Exit(demo(chosen, headless, record, patience))


@app.command()
def attach(job: RunningJob = None, at_hub: AtHub = None) -> None:
    """Open the UI on a running job."""
    from tracetui.cli.commands.view import attach

    attach(job, at_hub)


@app.command()
def profile(
    job: RunningJob = None,
    at_hub: AtHub = None,
    steps: Annotated[
        int, Option(min=1, max=MOST_PROFILE_STEPS, metavar="N", help="At least this many training steps.")
    ] = PROFILE_STEPS,
) -> None:
    """Have TensorFlow's profiler capture a few steps on every worker, for XProf."""
    from tracetui.cli.commands.profile import profile

    raise typer.Exit(profile(job, at_hub, steps))


@app.command()
def replay(
    files: Annotated[list[Path] | None, Argument(metavar="[FILE]...", help="Default: the newest.")] = None,
) -> None:
    """Open the UI on recordings."""
    from tracetui.cli.commands.view import replay

    replay(files or [])


@app.command("list")
def list_jobs(
    places: Annotated[
        list[Path] | None, Argument(metavar="[FOLDER]...", help="Or files. Default: where `run` records.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show past and running jobs."""
    from tracetui.cli.commands.listing import list_jobs

    list_jobs(places or [], as_json)


@app.command()
def report(
    files: Annotated[list[Path] | None, Argument(metavar="[FILE]...", help="Default: the newest run.")] = None,
    as_json: AsJson = False,
    start: Annotated[
        str | None,
        Option("--from", metavar="T", help="A step (412), offset (90s, -10m) or clock time (14:30:24)."),
    ] = None,
    end: Annotated[str | None, Option("--to", metavar="T", help="The same. Both steps are included.")] = None,
) -> None:
    """Print findings and timings; exit 1 if a fault has not cleared."""
    from tracetui.cli.commands.files import report

    raise typer.Exit(report(files or [], as_json, start, end))


@app.command()
def compare(
    before: Annotated[Path, Argument(metavar="BEFORE", help="A recording, or a folder with those of one run.")],
    after: Annotated[Path, Argument(metavar="AFTER")],
    as_json: AsJson = False,
    fail_above: Annotated[
        str | None, Option(metavar="PERCENT", help="Exit 1 if the step is slower by more than this, such as 10%.")
    ] = None,
) -> None:
    """Say what got slower or faster, and where; exit 2 if it cannot tell."""
    limit = None if fail_above is None else units.share(fail_above, "--fail-above")
    from tracetui.cli.commands.compare import compare

    raise typer.Exit(compare(before, after, as_json, limit))


@app.command()
def dump(
    pids: Annotated[list[int], Argument(metavar="PID...", help="Workers, or the launcher above them.")],
    as_json: AsJson = False,
    stall_after: Annotated[str | None, Option(metavar="TIME", help="A wait this long is a hang. Default: 5s.")] = None,
    native: Annotated[
        bool, Option("--native", help="Also the C++ frames of running threads. Pauses each process for up to 4 s.")
    ] = False,
) -> None:
    """Say why a job started without tracetui hangs; exit 1 if it does."""
    _need_linux()
    from tracetui.cli.commands.dump import dump

    raise typer.Exit(dump(pids, native, as_json, _stall_after(stall_after)))


@app.command()
def export(files: Files, target: Target, keep_text: KeepText = False) -> None:
    """Write one page that opens offline (-o PAGE.html), or else a trace that Perfetto opens."""
    from tracetui.cli.commands.files import export

    export(files, target, keep_text)


@app.command()
def share(files: Files, target: Target, keep_text: KeepText = False) -> None:
    """Copy a recording, with only what is safe to post."""
    from tracetui.cli.commands.files import share

    share(files, target, keep_text)


@app.command()
def hub(
    listen: Annotated[str, Option(metavar="HOST:PORT", help="* as the host means every interface.")],
    record: Record = None,
    stall_after: StallAfter = None,
    size_limit: SizeLimit = _DEFAULT_SIZE,
    one_job: Annotated[bool, Option("--one-job", help="End when the job has ended.")] = False,
    metrics: Metrics = None,
) -> None:
    """Join the hosts of each job that reports here."""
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


@app.command(context_settings=_TAKES_A_COMMAND)
def doctor(
    python: Annotated[
        list[str] | None, Argument(metavar="[-- PYTHON...]", help="How the job's Python is started.")
    ] = None,
) -> None:
    """Check TensorFlow, ptrace, NVML and the terminal."""
    from tracetui.cli.commands.doctor import doctor

    code = doctor(python or [])
    os._exit(code)  # a thread may be stuck in NVML


def main() -> None:
    with closed_streams_reserved():
        guard_streams()
        try:
            app(prog_name="tracetui")
        except UserError as error:
            say(str(error))
            sys.exit(error.exit_code)
        except OSError as error:  # such as a full temporary folder
            log.exception("the command failed")
            say(str(error))
            sys.exit(2)
