"""What the probes and the collector agree on. Every Python child pays for this module, so it imports little."""

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Callable

EXPLICIT_NCCL_GROUP = -(2**31)  # stands in for the group key that an NcclAllReduce op lacks
FOLDER_VARIABLE = "TRACETUI_FOLDER"
LOG_MODULES_FILE = "log-modules.json"  # in that folder: the VLOG level to set for each of TensorFlow's modules
USER_LOG_SETTINGS = "TRACETUI_USER_LOG_SETTINGS"  # for each variable below, the user's value and then ours
LOG_VARIABLES = ("TF_CPP_MIN_LOG_LEVEL", "TF_CPP_VMODULE")

# The first byte of a message on the socket.
TASK = b"T"  # then TF_CONFIG
HELLO = b"H"  # then JSON, with the descriptors of the spool, the file for stacks, and stderr
FLUSH = b"F"  # only wakes the collector
WANT_STACKS = b"S"
WANT_STDERR = b"2"  # the answer is the same byte, with the descriptor

# How each of the probes' lines in the spool begins. docs/architecture.md gives their fields.
MARK = b"\x1e"
ENTER = MARK + b"E"
LEAVE = MARK + b"L"
LEAVE_ALL = MARK + b"R"
EAGER_KEY = MARK + b"K"
GRAPH_KEY = MARK + b"S"
JSON = MARK + b"J"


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
