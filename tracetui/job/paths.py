"""Choose and claim the recording's path."""

from __future__ import annotations

import itertools
import os
import re
import socket
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from tracetui.errors import UserError

SUFFIX = ".ttrace"
DEFAULT_FOLDER = Path("recordings")
_ONE_OF_MANY = ("TF_CONFIG", "SLURM_PROCID", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK")


def state_folder() -> Path:
    from platformdirs import user_state_path

    return user_state_path("tracetui") / "recordings"


def script_name(command: Sequence[str]) -> str:
    module = [after for before, after in itertools.pairwise(command) if before == "-m"]
    scripts = [word for word in command if word.endswith((".py", ".sh"))]
    return Path((scripts or module or command)[0]).name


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
    """Create the empty file. Where every task runs the same command, each gets a name of its own."""
    try:
        if asked is None:
            return _claim_default(command)
        path = Path(asked).expanduser()
        if path.is_dir() or os.fspath(asked).endswith("/"):
            raise UserError(f"cannot record to {asked}: it is a folder; name a file, such as {path / 'run'}{SUFFIX}")
        many = shared or any(variable in os.environ for variable in _ONE_OF_MANY)
        return create_beside(path) if many else create_private(path)
    except FileExistsError as error:
        raise UserError(f"{asked} exists, and a recording is never overwritten: choose another name") from error
    except OSError as error:
        raise UserError(f"cannot record to {asked or error.filename}: {error.strerror}") from error


def _claim_default(command: Sequence[str]) -> Path:
    stem = re.sub(r"[^\w.-]+", "_", re.sub(r"\.(py|sh)$", "", script_name(command)))[:50].lstrip(".-")
    name = f"{stem}-{time.strftime('%Y%m%d-%H%M%S')}{SUFFIX}"
    try:
        DEFAULT_FOLDER.mkdir(exist_ok=True)
        return create_beside(DEFAULT_FOLDER / name)
    except OSError:
        state_folder().mkdir(parents=True, exist_ok=True, mode=0o700)
        return create_beside(state_folder() / name)


def newest() -> Path:
    found = [path for folder in (Path(), DEFAULT_FOLDER, state_folder()) for path in folder.glob(f"*{SUFFIX}")]
    if not found:
        raise UserError(f"there is no recording here or in {DEFAULT_FOLDER}/: name one, or try `tracetui demo`")
    return max(found, key=lambda path: path.lstat().st_mtime)


def shown(path: str | Path) -> str:
    """As short as it can be typed."""
    return str(Path(path).relative_to(Path.cwd()) if Path(path).is_relative_to(Path.cwd()) else path)
