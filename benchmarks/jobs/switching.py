"""Switch tracing on and off inside a traced job, and time blocks of steps in each state."""

import random
import sys
import time

from tracetui_probes.connection import collector
from tracetui_probes.frames import is_probe_file
from tracetui_probes.spare_lines import levels_of_lines_that_are_on, spare_lines

STATES = {"off": (False, False), "log": (True, False), "on": (True, True)}
"""Whether the log is on, and whether the probes are."""


def _outermost(frame):
    while frame.f_back:
        frame = frame.f_back
    return frame


def own_threads_seconds():
    """The CPU time of the probes' threads."""
    frames = sys._current_frames().items()
    ours = [thread for thread, frame in frames if is_probe_file(_outermost(frame).f_code.co_filename)]
    return sum(time.clock_gettime(time.pthread_getcpuclockid(thread)) for thread in ours)


def take_turns(run_block, steps, rounds):
    """For each state, the CPU and wall time of a step in each round."""
    spare_lines.calls_to_go = -1  # they stay as they are
    levels = [(level, level.value) for level in levels_of_lines_that_are_on().values()]
    times, chance = {state: {"cpu": [], "wall": []} for state in STATES}, random.Random(1)
    for _ in range(rounds):
        for state in chance.sample(list(STATES), len(STATES)):
            logs, collector.connected = STATES[state]
            for level, value in levels:
                level.value = value if logs else 0
            own = own_threads_seconds()
            cpu, wall = time.process_time(), time.perf_counter()
            run_block(steps)
            cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
            times[state]["cpu"].append((cpu - (own_threads_seconds() - own)) / steps)
            times[state]["wall"].append(wall / steps)
    return times
