"""The shared key, and where a hub is."""

from __future__ import annotations

import codecs
import os
import re
import zlib
from pathlib import Path

from platformdirs import user_config_path

from tracetui.errors import UserError

KEY_VARIABLE = "TRACETUI_KEY"
HUB_PORTS = range(20_000, 30_000)
"""Below those that the kernel and Kubernetes hand out."""
_ADDRESS = re.compile(r"(?:tcp://)?(\[[0-9a-fA-F:.]+\]|[A-Za-z0-9_][A-Za-z0-9_.-]*|\*):(\d{1,5})/?", re.A)
_LOOPBACK = re.compile(r"localhost|127\.[\d.]+")


def key_file() -> Path:
    return user_config_path("tracetui") / "key"


def find_key() -> bytes | None:
    if key := os.fsencode(os.environ.get(KEY_VARIABLE, "")).strip():
        return key
    path = key_file()
    try:
        if path.stat().st_mode & 0o077 and path.stat().st_uid == os.getuid():
            path.chmod(0o600)  # whoever reads it can watch and end the job
        return path.read_bytes().removeprefix(codecs.BOM_UTF8).strip() or None
    except OSError:
        return None


def require_key() -> bytes:
    key = find_key()
    if key is None:
        raise UserError(f"a hub needs a shared secret: set {KEY_VARIABLE}, or write one to {key_file()}")
    return key


def is_address(text: str) -> bool:
    return bool(_ADDRESS.fullmatch(text.strip()))


def check_hub(text: str, listening: bool = False) -> str:
    match = _ADDRESS.fullmatch(text.strip())
    if not match or not 0 < int(match[2]) < 65_536 or (match[1] == "*" and not listening):
        raise UserError(f"{text} is not HOST:PORT, such as login1:7070")
    require_key()
    return f"{match[1]}:{int(match[2])}"


def hub_of(cluster: dict[str, str]) -> tuple[str, str, str]:
    """The task whose collector starts the hub, the hub's address, and what it listens on."""
    first = min(
        cluster, key=lambda task: (not task.startswith("chief"), not task.startswith("worker"), len(task), task)
    )
    host, _, own_port = cluster[first].rpartition(":")
    port = HUB_PORTS[zlib.crc32(own_port.encode()) % len(HUB_PORTS)]
    return first, f"{host}:{port}", f"{host if _LOOPBACK.fullmatch(host) else '[::]' if '[' in host else '*'}:{port}"
