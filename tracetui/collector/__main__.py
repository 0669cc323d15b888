"""Started by `tracetui run` or `tracetui.install()`, with the job's folder, its socket and a channel."""

import os
import resource
import signal
import socket
import sys
from contextlib import suppress
from pathlib import Path

from tracetui.errors import CannotTrace, start_debug_log
from tracetui.job.settings import Settings, remove_folder

_FAULTS = {signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGSYS, signal.SIGTRAP}
_LEFT_ALONE = {signal.SIGKILL, signal.SIGSTOP, signal.SIGCHLD, signal.SIGPIPE, signal.SIGXFSZ, *_FAULTS}


def main() -> None:
    with suppress(CannotTrace):
        start_debug_log()
    folder = Path(sys.argv[1])
    listener, channel = (socket.socket(fileno=int(word)) for word in sys.argv[2:4])
    settings = Settings.load(folder)
    if settings.installed and os.fork():
        os._exit(0)
    # A scheduler signals every process of a job. We stay to record what that does.
    for number in signal.valid_signals() - _LEFT_ALONE:
        signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    most_descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[1]  # each process of the job takes six
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_descriptors, most_descriptors))
    listener.listen(socket.SOMAXCONN)
    with suppress(OSError):
        channel.send(b"ready")

    inherited = os.environ.copy()
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # or NumPy starts a spinning thread for every core
    from tracetui.collector.main_loop import Collector
    from tracetui.collector.processes.last_messages import wait_for_last_messages

    os.environ.clear()
    os.environ.update(inherited)
    os.chdir("/")
    try:
        Collector(settings, folder, listener, channel).run()
    finally:
        remove_folder(folder)
    wait_for_last_messages()
    os.close(2)
    with suppress(OSError):
        channel.send(b"done")  # our exit may wait for a thread that a hung mount holds
    os._exit(0)  # a thread may be stuck in NVML or a name look-up


main()
