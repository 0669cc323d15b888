"""Start a collector, and give a job the environment that wakes the probes."""

import json
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import tracetui_probes
from tracetui.errors import CannotTrace, UserError
from tracetui.job import streams
from tracetui.job.settings import Settings, open_folder, remove_folder
from tracetui_probes.protocol import FOLDER_VARIABLE

COLLECTOR_MODULE = "tracetui.collector"
BOOT_FOLDER = str(Path(tracetui_probes.__path__[0]) / "boot")


class CollectorProcess:
    """Messages both ways are a word and some numbers; docs/architecture.md lists them."""

    def __init__(self, settings: Settings) -> None:
        if sys.platform != "linux":
            raise UserError("tracing needs Linux; `replay`, `report` and `export` work here")
        settings.root, settings.stderr = os.getpid(), streams.stderr_name()
        try:
            self.folder, listener = open_folder(settings)
        except OSError as error:
            raise CannotTrace(f"cannot make a temporary folder: {error.strerror}; set TMPDIR") from error
        self._channel, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._stderr, stderr = os.pipe()
        descriptors = listener.fileno(), theirs.fileno()
        try:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", COLLECTOR_MODULE, self.folder, *map(str, descriptors)],
                env={name: value for name, value in os.environ.items() if name != FOLDER_VARIABLE} | settings.variables,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=stderr,
                pass_fds=descriptors,
                start_new_session=True,  # signals meant for the job must not reach it
            )
        except OSError as error:
            remove_folder(self.folder)
            raise CannotTrace(f"the collector cannot start: {error.strerror}") from error
        finally:
            listener.close()
            theirs.close()
            os.close(stderr)

    def relay_stderr(self) -> streams.StderrRelay:
        from tracetui_probes.libc import out_of_the_way  # Linux only

        return streams.StderrRelay(out_of_the_way(self._stderr))

    def hang_up(self) -> None:
        self._channel.close()

    def tell(self, word: str, *numbers: int) -> None:
        with suppress(OSError):
            self._channel.send(" ".join(map(str, (word, *numbers))).encode(), socket.MSG_DONTWAIT)

    def hear(self, patience: float) -> list[str]:
        """Nothing, if it has gone or is silent for this long."""
        self._channel.settimeout(patience)
        try:
            return self._channel.recv(256).decode().split()
        except ConnectionResetError:  # it is reported once, and before what was last sent
            return self.hear(patience)
        except OSError:
            return []

    def wake(self) -> None:
        """In case someone stopped it."""
        if self.process.returncode is None:
            os.kill(self.process.pid, signal.SIGCONT)


def probe_variables(folder: Path, environment: Mapping[str, str]) -> dict[str, str]:
    inherited = environment.get("PYTHONPATH")
    others = [entry for entry in inherited.split(os.pathsep) if entry != BOOT_FOLDER] if inherited else []
    return {FOLDER_VARIABLE: str(folder), "PYTHONPATH": os.pathsep.join([BOOT_FOLDER, *others])}


def original_environment() -> dict[str, str]:
    """Python adds LC_CTYPE to its own when the locale is C; the job should not get that."""
    entries = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
    return {name: value for name, _, value in (entry.partition("=") for entry in entries) if name}


def reserve_port() -> int:
    """While this process lives, the kernel hands it to nobody else, and a server may still ask for it by number."""
    with socket.socket() as reservation:
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reservation.bind(("127.0.0.1", 0))
        port: int = reservation.getsockname()[1]
        reservation.detach()
        return port


def local_cluster(workers: int) -> dict[str, dict[str, str]]:
    """The variables of each local worker, which binds its port only once it has imported TensorFlow."""
    cluster = {"worker": [f"127.0.0.1:{reserve_port()}" for _ in range(workers)]}
    return {
        f"worker:{index}": {"TF_CONFIG": json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})}
        for index in range(workers)
    }
