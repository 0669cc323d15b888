"""Compare the addresses in cluster specs, which hosts may spell differently."""

import re
from functools import lru_cache

_THIS_HOST = re.compile(r"|localhost|127\.[\d.]+|0\.0\.0\.0|::1?")
_IP_ADDRESS = re.compile(r"[\d.]+|.*:.*")


@lru_cache(1 << 14)
def split_address(address: str) -> tuple[str, str]:
    """The host, which is empty for "this host", and the port."""
    host, _, port = address.rpartition(":")
    host = host.rpartition("//")[2].strip("[].").lower()
    return "" if _THIS_HOST.fullmatch(host) else host, port


def short_name(host: str) -> str:
    return host if _IP_ADDRESS.fullmatch(host) else host.partition(".")[0]


class Addresses:
    """Hosts and ports. `node` is the same host as `node.example`, but `node.one` is not `node.two`."""

    def __init__(self) -> None:
        self._names: dict[tuple[str, str], set[str]] = {}

    def add(self, host: str, port: str) -> None:
        self._names.setdefault((short_name(host), port), set()).add(f"{host}.")

    def has(self, host: str, port: str) -> bool:
        name = f"{host}."
        known = self._names.get((short_name(host), port), ())
        return any(name.startswith(other) or other.startswith(name) for other in known)
