"""Set this process up for reading recordings quickly."""

import gc
import os


def tune_for_reading() -> None:
    """Call it before NumPy is imported, and after any job has started, which would inherit the variable."""
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # or NumPy starts a spinning thread for every core
    gc.set_threshold(50_000)  # imports and notes make many objects, and hardly any garbage
    # Once glibc has freed a block this large, it keeps smaller ones instead of faulting them in again and again.
    bytes(30 << 20)
