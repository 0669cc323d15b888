"""Everything that is known about a job: frequent spans as plain rows, and rarer events as structs.

Times are Unix microseconds. Frames are listed innermost first. Ids are hashes of what they name, so
those from different hosts mix without translation.
"""

# ruff: noqa: F403, F405
from tracetui.events.types.base import *
from tracetui.events.types.findings import *
from tracetui.events.types.gpus import *
from tracetui.events.types.processes import *
from tracetui.events.types.program import *
from tracetui.events.types.run import *
from tracetui.events.types.spans import *
from tracetui.events.types.variables import *

EVENT_TYPES = {kind for kind in (*Event.__subclasses__(), *ProcessEvent.__subclasses__()) if kind is not ProcessEvent}
"""Recordings store an event under the name of its class, so those names never change."""
