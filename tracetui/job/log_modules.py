"""Which of TensorFlow's verbose logs the collector's log sources ask for."""

import ast
from pathlib import Path

_SOURCES = Path(__file__).parent.parent / "collector/spool/logs"


def wanted_log_modules() -> dict[str, int]:
    """Each source's `VLOG` is read, not imported: the job must not wait for the collector's libraries to load."""
    wanted: dict[str, int] = {}
    for path in sorted(_SOURCES.glob("[a-z]*.py")):
        for statement in ast.parse(path.read_bytes()).body:
            if isinstance(statement, ast.Assign) and ast.unparse(statement.targets[0]) == "VLOG":
                for module, level in ast.literal_eval(statement.value).items():
                    wanted[module] = max(level, wanted.get(module, 0))
    return wanted
