"""When a GPU's errors appeared. NVML only counts them, and from before the job."""

from collections import deque

from tracetui.events.types import GpuSample

_MOST_XIDS = 32


class GpuErrors:
    """The times of the samples that first showed one GPU's errors. 0 stands for before the job."""

    def __init__(self) -> None:
        self.xids: deque[tuple[int, int]] = deque(maxlen=_MOST_XIDS)
        """Each with its time."""
        self.ecc_errors: int | None = None
        self.last_ecc_error = 0
        self.faulty_since = 0
        self._xid_count: int | None = None

    def note(self, sample: GpuSample) -> None:
        xid_count = max(sample.xid_count, len(sample.xids))
        if self._xid_count is None:
            self.xids.extend((xid, 0) for xid in sample.xids)
        elif xid_count > self._xid_count:
            self.xids.extend((xid, sample.t) for xid in sample.xids[self._xid_count - xid_count :])
        self._xid_count = xid_count
        if sample.ecc_errors is not None:
            if self.ecc_errors is not None and sample.ecc_errors > self.ecc_errors:
                self.last_ecc_error = sample.t
            self.ecc_errors = sample.ecc_errors
        self.faulty_since = (self.faulty_since or sample.t) if sample.fault else 0
