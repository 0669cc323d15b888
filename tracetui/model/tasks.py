"""What a task's name says: its place in order, and its part in the cluster."""

import re
from functools import lru_cache


@lru_cache(1 << 16)
def natural(name: str) -> tuple[bool, tuple[str, ...]]:
    """Sorts the chief first, and worker:2 before worker:10."""
    parts = re.split(r"(\d+)", name)
    return not name.startswith("chief"), tuple(part.zfill(12) if part.isdigit() else part for part in parts)


def is_evaluator(worker: str) -> bool:
    return worker.startswith("evaluator")


def trains(worker: str) -> bool:
    """Parameter servers and evaluators are in the cluster, but in none of its groups."""
    return not (worker.startswith("ps:") or is_evaluator(worker))
