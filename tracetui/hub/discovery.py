"""Where a cluster's own hub is. Looking up a name may take long, so collectors call these on a thread."""

import os
import socket
import zlib
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path

from tracetui.analysis.addresses import split_address
from tracetui.analysis.identity import first_task
from tracetui.errors import UserError
from tracetui.events import types as ev
from tracetui.job.hub_address import is_address

HUB_PORTS = range(20_000, 30_000)
"""Below those that the kernel and Kubernetes hand out."""
_MOST_LOOKUPS = 64


def resolve(host: str) -> str:
    """IPv4 if the name has both kinds, so that a hub and its clients choose alike."""
    try:
        found = socket.getaddrinfo(host.strip("[]") or "127.0.0.1", None, type=socket.SOCK_STREAM)
    except UnicodeError as error:
        raise socket.gaierror(socket.EAI_NONAME, "Not a host name") from error
    return str(min(found, key=lambda entry: entry[0] != socket.AF_INET)[4][0])


def with_port(host: str, port: int | str) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _datagram_socket(ip: str) -> socket.socket:
    return socket.socket(socket.AF_INET6 if ":" in ip else socket.AF_INET, socket.SOCK_DGRAM)


def _is_own(ip: str) -> bool:
    with suppress(OSError), _datagram_socket(ip) as trial:
        trial.bind((ip, 0))
        return True
    return False


def is_on_this_host(address: str) -> bool:
    return _is_own(resolve(split_address(address)[0]))


def _address_towards_others(cluster: dict[str, str]) -> str | None:
    """Ours on the route to the cluster's other hosts. None if it has none, and OSError while that is unknown."""
    failure = None
    for host in list(dict.fromkeys(split_address(address)[0] for address in cluster.values()))[:_MOST_LOOKUPS]:
        try:
            if not _is_own(ip := resolve(host)):
                with _datagram_socket(ip) as trial:
                    trial.connect((ip, 9))  # this chooses a route, and sends nothing
                    return str(trial.getsockname()[0])
        except OSError as error:
            failure = error
    if failure:
        raise failure
    return None


def locate_hub(cluster: dict[str, str], tasks: list[str]) -> str:
    """As a collector of these tasks reaches it. The first task's collector has it listen there, and nowhere else."""
    first = first_task(cluster)
    host, task_port = split_address(cluster[first])
    port = HUB_PORTS[zlib.crc32(task_port.encode()) % len(HUB_PORTS)]
    if not task_port.isdigit() or not is_address(with_port(host or "localhost", port)):
        raise UserError(f"{first} is not at HOST:PORT, so name a hub with --hub")
    ip = resolve(host)
    # Debian gives a host's own name 127.0.1.1, and a Kubernetes service has an address that no host owns.
    if ip_address(ip).is_loopback or (first in tasks and not _is_own(ip)):
        others = {task: address for task, address in cluster.items() if task != first}
        return with_port(_address_towards_others(others) or ip, port)
    return with_port(host, port)


def network_id() -> int:
    """The same for processes that share their ports: one kernel, and one network name space. 0 if unknown."""
    with suppress(OSError):
        return ev.stable_id(Path("/proc/sys/kernel/random/boot_id").read_text(), os.stat("/proc/self/ns/net").st_ino)
    return 0
