"""GPUs, and the work on them."""

from tracetui.events.types.base import Count, Event, Id, ProcessEvent, Time


class GpuBinding(ProcessEvent, kw_only=True):
    device: str
    address: str
    """A PCI address, or a MIG instance's UUID."""


class NcclError(ProcessEvent, kw_only=True):
    """One replica's call into NCCL returned an error."""

    track: Id
    group: Id
    instance: int
    result: Count
    """An ncclResult_t."""


class GpuWork(ProcessEvent, kw_only=True):
    """What a process's compute streams are doing, whenever that changes for over a second."""

    answering: list[str]
    busy_since: dict[str, Time]


class GpuSample(Event, kw_only=True):
    """None stands for a query that this GPU does not support."""

    host: str
    address: str
    name: str = ""
    uuid: str = ""
    instances: list[str] = []
    """The UUIDs of its MIG instances."""
    fault: str = ""
    """lost, or not answering."""
    utilisation: Count | None = None
    memory_used: Count | None = None
    memory_total: Count | None = None
    watts: Count | None = None
    celsius: Count | None = None
    throttles: list[str] = []
    xids: list[int] = []
    """The latest few, oldest first."""
    xid_count: Count = 0
    """How many there have been since sampling began. What it has grown by is the new end of `xids`."""
    ecc_errors: Count | None = None
    """Uncorrected ones since the driver was loaded, so the first sample's are from before the job."""
    pcie_rate: Count | None = None
    nvlink_rate: Count | None = None
    no_peer_access: list[str] = []
