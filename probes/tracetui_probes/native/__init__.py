"""The little that Python cannot do: run on TensorFlow's threads without the GIL, and call without leaving a frame.

The libraries are built from the C files here by build.sh, and are committed so that installing needs no compiler.
"""

import ctypes
import os

MACHINE = os.uname().machine
_PATH = os.path.join(os.path.dirname(__file__), f"{MACHINE}.so")
if not os.path.exists(_PATH):
    raise ImportError(f"tracing needs an x86_64 or aarch64 machine, and this is {MACHINE}")

# Calls keep the GIL; winning it back from a busy thread would take 5 ms.
library = ctypes.PyDLL(_PATH)
library.tracetui_observed_call.argtypes = [ctypes.py_object]
library.tracetui_observed_call.restype = ctypes.py_object

libc = ctypes.CDLL(None, use_errno=True)


def integer(name: str) -> ctypes.c_int:
    """One of the library's variables."""
    return ctypes.c_int.in_dll(library, name)
