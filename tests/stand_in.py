"""Give jobs stand-in GPUs. docs/stand-in-gpus.md lists the settings and faults."""

import subprocess
import sys

from harness import environment

from tracetui.cli.demos import stand_in_gpus


class StandInGpus:
    """Makes machines with stand-in GPUs, and breaks the latest one while a job runs on it."""

    def __init__(self, libraries, folder):
        self._libraries = libraries
        self._folder = folder
        self._machines = []

    def machine(self, count=4, fault="", **more):
        """The `env` for a job on a new machine. Jobs that are given the same one share its GPUs and faults."""
        state_file = self._folder / f"machine-{len(self._machines)}.state"
        variables = stand_in_gpus.environment(self._libraries, state_file, count)
        variables |= {"FAKEGPU_FAULT": fault, "CUDA_CACHE_DISABLE": "1"} | more
        self._machines.append(variables)
        return variables

    def fault(self, faults):
        """Replaces the faults; "" ends them, and releases the work that they hold up."""
        command = [sys.executable, "-c", f"from setups import gpu_fault; gpu_fault({faults!r})"]
        subprocess.run(command, env=environment(**self._machines[-1]), check=True)
