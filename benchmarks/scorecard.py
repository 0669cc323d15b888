"""Run the programs of tests/cases/ and their remedies, and score each set. A name picks a set, or one SET/PROGRAM."""

import os
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from pathlib import Path

import harness
from case_checks import KnownShortfall, all_cases
from stand_in import StandInGpus

from benchmarks.running import show
from tracetui.cli.demos import stand_in_gpus


def main(names):
    harness.PATIENCE_S = 180  # a case may train for a minute, and TensorFlow then sleep for another in its teardown
    cases = list(all_cases())
    sets = sorted({case.set for case in cases})
    if unknown := set(names) - {*sets, *(case.name for case in cases)}:
        sys.exit(f"unknown: {', '.join(sorted(unknown))}. The sets are {', '.join(sets)}")
    chosen = [case for case in cases if not names or {case.set, case.name} & set(names)]
    libraries = stand_in_gpus.build(sys.executable)
    for name, members in groupby(chosen, key=lambda case: case.set):
        misses = _run(list(members), libraries)
        show(f"scorecard: {name}", f"{sum(miss is None for miss in misses.values())} of {len(misses)} right")
        for case, miss in misses.items():
            if miss:
                print(f"  {case.name}: {miss}".replace("\n", "\n    "), flush=True)


def _run(cases, libraries):
    """A hang mostly waits, so several run at once. One that is about speed has the machine to itself."""
    together = [case for case in cases if not case.is_about_speed]
    with ThreadPoolExecutor(os.process_cpu_count()) as pool:
        misses = dict(zip(together, pool.map(lambda case: _miss(case, libraries), together)))
    return misses | {case: _miss(case, libraries) for case in cases if case.is_about_speed}


def _miss(case, libraries):
    """Why the case counts as wrong, or None. The files of an unexpected miss are kept."""
    folder, miss = Path(tempfile.mkdtemp(prefix="scorecard-")), None
    try:
        with harness.Jobs(folder) as jobs:
            gpus = StandInGpus(libraries, folder)
            case.check(jobs, gpus)
            if "remedy" in case.labels:
                case.check_remedy(jobs, gpus)
    except KnownShortfall as shortfall:
        miss = f"as known, {shortfall}"
    except AssertionError as error:
        return f"{error}\nIts files are in {folder}"
    shutil.rmtree(folder)
    return miss
