"""Threads and blocking calls as Python has them. gevent and eventlet replace these with ones that switch greenlets.

Every Python child imports this at start-up, before the job can replace anything, so it imports little.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _original(module: str, name: str) -> "Any":
    """`tracetui.install()` may come after the replacing."""
    if "gevent.monkey" in sys.modules:
        return sys.modules["gevent.monkey"].get_original(module, name)
    if "eventlet.patcher" in sys.modules:
        return getattr(sys.modules["eventlet.patcher"].original(module), name)
    return getattr(__import__(module), name)


allocate_lock = _original("_thread", "allocate_lock")
get_ident = _original("_thread", "get_ident")
start_new_thread = _original("_thread", "start_new_thread")
Local = _original("_thread", "_local")
close = _original("os", "close")
read = _original("os", "read")
write = _original("os", "write")
sleep = _original("time", "sleep")
if sys.platform != "win32":  # the viewers run there too
    poll = _original("select", "poll")
