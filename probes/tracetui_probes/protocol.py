"""What the probes and the collector agree on. Every Python child pays for this module, so it imports little."""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Callable

EXPLICIT_NCCL_GROUP = -(2**31)  # stands in for the group key that an NcclAllReduce op lacks
EXACT_REPEATS = 32  # an action is sent each time, this many times
FOLDER_VARIABLE = "TRACETUI_FOLDER"
LOG_MODULES_FILE = "log-modules.json"  # in that folder: the VLOG level to set for each of TensorFlow's modules

# The first byte of a message on the socket.
TASK = b"T"  # then TF_CONFIG
HELLO = b"H"  # then JSON, with the descriptors of the file for stacks and of the spool's files
NEW_STDERR = b"E"  # then the header's count of changes, with an O_PATH descriptor of it
WANT_STACKS = b"S"
END_OF_STACKS = b"\0"  # follows the answer, in the file for stacks
WATCH_STREAMS = b"G"  # then the handles of the GPUs' compute streams
START_PROFILE = b"F"  # then the folder to save it in
SAVE_PROFILE, DROP_PROFILE = b"V", b"X"
LONGEST_PROFILE_S = 600
SAMPLE_STACKS = b"P"  # then the thread that runs steps, and 1 if it runs them eagerly
SAMPLING_S = 1.0
MOST_REQUEST_BYTES = 4096  # of a message to the probes

# How each of the probes' lines in the spool begins. docs/architecture.md gives their fields.
MARK = b"\x1e"
ENTER = MARK + b"E"
LEAVE = MARK + b"L"
LEAVE_ALL = MARK + b"R"
EAGER_KEY = MARK + b"K"
GRAPH_KEY = MARK + b"S"
JSON = MARK + b"J"
STREAMS = MARK + b"G"

# What a STREAMS line says of each compute stream. One comes on every change, and at least this often.
STREAM_IDLE, STREAM_BUSY, STREAM_UNKNOWN = b"0", b"1", b"?"
STREAMS_HEARTBEAT_S = 0.25


def say_not_traced(reason: str) -> None:
    """On descriptor 2, if that was open at the start: otherwise it may be any file of the job's by now."""
    if sys.__stderr__ is not None:
        try:  # noqa: SIM105
            os.write(2, f"tracetui: process {os.getpid()} is not traced, because {reason}\n".encode(errors="replace"))
        except OSError:
            pass


def at_socket(folder: str, action: "Callable[[str], None]") -> None:
    """A socket's path holds 107 bytes; going through the folder's descriptor lifts that limit."""
    descriptor = os.open(folder, os.O_PATH)
    try:
        action(f"/proc/self/fd/{descriptor}/probes")
    finally:
        os.close(descriptor)


def connect(folder: str) -> int:
    """Return a descriptor connected to the collector, without ever waiting for it."""
    import _socket

    connection = _socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
    try:
        connection.setblocking(False)
        at_socket(folder, connection.connect)
        return connection.detach()
    finally:
        connection.close()
