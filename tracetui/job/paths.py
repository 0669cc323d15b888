"""Choose and claim the recording's path."""

import itertools
import os
import re
import socket
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from tracetui.errors import CannotTrace, UserError, say
from tracetui.job.background import in_background, signals_blocked

SUFFIX = ".ttrace"
DEFAULT_FOLDER = Path("recordings")
_HUNG_AFTER_S = 5
_ONE_OF_MANY = ("TF_CONFIG", "SLURM_PROCID", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK")
_SCHEDULED = (
    "SLURM_JOB_ID",
    "PBS_JOBID",
    "LSB_JOBID",
    "SGE_TASK_ID",
    "_CONDOR_JOB_AD",
    "KUBERNETES_SERVICE_HOST",
    "AWS_BATCH_JOB_ID",
    "NOMAD_ALLOC_ID",
)


def is_scheduled() -> bool:
    """Whether something other than a person started this command, and may start it again."""
    return any(variable in os.environ for variable in (*_ONE_OF_MANY, *_SCHEDULED))


def state_folder() -> Path:
    from platformdirs import user_state_path

    return user_state_path("tracetui") / "recordings"


def script_name(command: Sequence[str]) -> str:
    module = [after for before, after in itertools.pairwise(command) if before == "-m"]
    scripts = [word for word in command if word.endswith((".py", ".sh"))]
    return Path((scripts or module or command)[0]).name


def expand_home(path: str | os.PathLike[str]) -> Path:
    """Unlike `Path.expanduser`, it takes a name such as `~old.ttrace`, which is no user's, as it is."""
    return Path(os.path.expanduser(path))


def create_private(path: Path) -> Path:
    os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
    return path.absolute()


def create_beside(path: Path) -> Path:
    """This path, or one like it that no other task has taken."""

    def candidates() -> Iterator[Path]:
        yield path
        yield from (path.with_stem(f"{path.stem}-{socket.gethostname()}-{n}") for n in itertools.count(1))

    for candidate in candidates():
        try:
            return create_private(candidate)
        except FileExistsError:
            continue
    raise AssertionError


def claim(asked: str | os.PathLike[str] | None, command: Sequence[str], shared: bool = False) -> Path:
    """Create the empty file. Where the same command runs many times, each gets a name of its own."""
    if not (shared or is_scheduled()):
        return _claim(asked, command, shared)
    with signals_blocked():
        claiming = in_background(partial(_claim, asked, command, shared))
    try:
        return claiming.result(_HUNG_AFTER_S)
    except TimeoutError:
        say(f"cannot record to {asked or DEFAULT_FOLDER}: its file system does not answer")
        return _claim_temporary(command)


def _claim(asked: str | os.PathLike[str] | None, command: Sequence[str], shared: bool) -> Path:
    if asked is None:
        return _claim_default(command)
    path = expand_home(asked)
    if os.path.isdir(path) or os.fspath(asked).endswith("/"):
        raise UserError(f"cannot record to {asked}: it is a folder; name a file, such as {path / 'run'}{SUFFIX}")
    try:
        return _with_room(create_beside(path) if shared or is_scheduled() else create_private(path))
    except FileExistsError as error:
        raise UserError(f"{asked} exists, and a recording is never overwritten: choose another name") from error
    except OSError as error:
        problem = f"cannot record to {asked}: {error.strerror}"
        if not is_scheduled():
            raise UserError(problem) from error
        say(problem)
        return _claim_default(command)


def _with_room(path: Path) -> Path:
    """A full disk may still take an empty file."""
    try:
        path.write_bytes(bytes(8192))
        os.truncate(path, 0)
    except OSError:
        path.unlink()
        raise
    return path


def _default_name(command: Sequence[str]) -> str:
    stem = re.sub(r"[^\w.-]+", "_", re.sub(r"\.(py|sh)$", "", script_name(command)))[:50].lstrip(".-")
    return f"{stem}-{time.strftime('%Y%m%d-%H%M%S')}{SUFFIX}"


def _claim_default(command: Sequence[str]) -> Path:
    name = _default_name(command)
    with suppress(OSError):
        DEFAULT_FOLDER.mkdir(exist_ok=True)
        return _with_room(create_beside(DEFAULT_FOLDER / name))
    with suppress(OSError):
        state_folder().mkdir(parents=True, exist_ok=True, mode=0o700)
        return _with_room(create_beside(state_folder() / name))
    return _claim_temporary(command)


def _claim_temporary(command: Sequence[str]) -> Path:
    with suppress(OSError):
        return _with_room(create_beside(Path(tempfile.gettempdir()) / _default_name(command)))
    raise CannotTrace(f"cannot record to {DEFAULT_FOLDER}/, {state_folder()} or a temporary folder; use --record")


def usual_folders() -> list[Path]:
    return [folder for folder in (Path(), DEFAULT_FOLDER, state_folder()) if os.path.isdir(folder)]


def recordings_in(places: Sequence[Path]) -> list[Path]:
    """Each file once. A folder stands for the recordings in it."""
    found: dict[str, Path] = {}
    for place in places:
        for path in sorted(place.glob(f"*{SUFFIX}")) if os.path.isdir(place) else [place]:
            found.setdefault(os.path.realpath(path), path)
    return list(found.values())


def modified(path: Path) -> float:
    """0 for a file that has gone."""
    try:
        return path.stat().st_mtime
    except OSError:
        return 0


def shown(path: str | Path) -> str:
    """As short as it can be typed."""
    try:
        return str(Path(path).relative_to(Path.cwd()))
    except ValueError, OSError:
        return str(path)
