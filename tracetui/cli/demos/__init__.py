"""Small real jobs with real faults. They run in a Python that has TensorFlow, so they are read, not imported."""

from __future__ import annotations

import ast
import importlib.util
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from tracetui.errors import UserError

DEFAULT = "stuck-input"


class Demo(NamedTuple):
    script: Path
    about: str
    workers: int


def demos() -> dict[str, Demo]:
    found = {}
    for script in sorted((Path(__file__).parent / "jobs").glob("*.py")):
        source = script.read_text(encoding="utf-8")
        about = (ast.get_docstring(ast.parse(source)) or "").partition("\n")[0]
        workers = re.search(r"^WORKERS = (\d+)", source, re.M)
        found[script.stem.replace("_", "-")] = Demo(script, about, int(workers[1]) if workers else 1)
    return found


def catalogue() -> str:
    return "\n".join(f"  {name:18} {demo.about}" for name, demo in demos().items())


def find_demo(name: str) -> Demo:
    demo = demos().get(name.strip().lower().removesuffix(".py").replace("_", "-"))
    if demo is None:
        raise UserError(f"there is no demo named {name}. These are:\n{catalogue()}")
    return demo


def python_with_tensorflow() -> str:
    """Ours, or else the one on PATH: tracetui may be installed in an environment of its own."""
    if importlib.util.find_spec("tensorflow"):
        return sys.executable
    check = "import importlib.util as u; raise SystemExit(not u.find_spec('tensorflow'))"
    for python in filter(None, map(shutil.which, ("python", "python3"))):
        if subprocess.run([python, "-c", check], capture_output=True).returncode == 0:
            return python
    raise UserError("no Python here has TensorFlow: activate an environment that does, or install tracetui[tensorflow]")
