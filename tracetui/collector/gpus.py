"""Sample the job's GPUs through NVML, each on its own thread, since a call to a sick GPU can block for ever."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from types import ModuleType
from typing import Any, TypeVar

from msgspec.structs import replace

from tracetui.errors import log, tolerating
from tracetui.events import types as ev
from tracetui.model.roster import Roster

PERIOD_S = 1.0
SILENT_AFTER = 5 * ev.SECOND
_THROTTLES = {0x08: "hardware slowdown", 0x20: "thermal", 0x40: "hardware thermal", 0x80: "power brake"}
"""A busy GPU normally sits at its software power cap, so that is left out."""
_ALL_LINKS = 0xFFFFFFFF
T = TypeVar("T")


def pci_address(bus_id: str) -> str:
    """NVML writes the domain with eight digits, and TensorFlow with four."""
    domain, _, rest = bus_id.lower().partition(":")
    return f"{int(domain, 16):04x}:{rest}"


class Gpu:
    """One physical GPU, and its latest sample."""

    def __init__(self, nvml: ModuleType, handle: Any, host: str) -> None:
        self._nvml = nvml
        self.handle = handle
        self._failed: set[object] = set()
        self._xids: list[int] = []
        self._traffic: tuple[float, int] | None = None
        self._events = self._ask(nvml.nvmlEventSetCreate)
        self._ask(nvml.nvmlDeviceRegisterEvents, handle, nvml.nvmlEventTypeXidCriticalError, self._events)
        self.latest = ev.GpuSample(
            t=ev.now(),
            host=host,
            address=pci_address(nvml.nvmlDeviceGetPciInfo(handle).busId),
            name=self._ask(nvml.nvmlDeviceGetName, handle) or "",
            uuid=self._ask(nvml.nvmlDeviceGetUUID, handle) or "",
        )
        for index in range(self._ask(nvml.nvmlDeviceGetMaxMigDeviceCount, handle) or 0):
            if instance := self._ask(nvml.nvmlDeviceGetMigDeviceHandleByIndex, handle, index):
                self.latest.instances.append(nvml.nvmlDeviceGetUUID(instance))

    def _ask(self, query: Callable[..., T], *arguments: object) -> T | None:
        """None if this GPU or driver does not support the query."""
        try:
            return query(*arguments)
        except self._nvml.NVMLError as error:
            if error.value == self._nvml.NVML_ERROR_GPU_IS_LOST:
                raise
            if query not in self._failed:
                self._failed.add(query)
                log.debug("NVML's %s failed: %s", query.__name__, error)
            return None

    def lacks_access_to(self, other: Gpu) -> bool:
        nvml = self._nvml
        status = self._ask(nvml.nvmlDeviceGetP2PStatus, self.handle, other.handle, 0)  # NVML_P2P_CAPS_INDEX_READ
        return status not in (None, nvml.NVML_P2P_STATUS_OK)

    def sample(self) -> ev.GpuSample:
        try:
            self.latest = self._measure()
        except self._nvml.NVMLError:
            self.latest = self.silent("lost", ev.now())
        return self.latest

    def silent(self, fault: str, now: int) -> ev.GpuSample:
        known = {name: getattr(self.latest, name) for name in ("host", "address", "name", "uuid", "instances")}
        return ev.GpuSample(t=now, fault=fault, xids=self._xids[-8:], **known)

    def _measure(self) -> ev.GpuSample:
        nvml, ask, handle = self._nvml, self._ask, self.handle
        for _ in range(16):
            if not (event := self._events and ask(nvml.nvmlEventSetWait_v2, self._events, 0)):
                break
            self._xids = [*self._xids[-7:], event.eventData]
        rates, memory = ask(nvml.nvmlDeviceGetUtilizationRates, handle), ask(nvml.nvmlDeviceGetMemoryInfo, handle)
        uncorrected = nvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED
        milliwatts = ask(nvml.nvmlDeviceGetPowerUsage, handle)
        reasons = ask(nvml.nvmlDeviceGetCurrentClocksThrottleReasons, handle) or 0
        ways = (nvml.NVML_PCIE_UTIL_TX_BYTES, nvml.NVML_PCIE_UTIL_RX_BYTES)
        sent, received = (ask(nvml.nvmlDeviceGetPcieThroughput, handle, way) for way in ways)
        return replace(
            self.latest,
            fault="",
            utilisation=rates.gpu if rates else None,
            memory_used=memory.used if memory else None,
            memory_total=memory.total if memory else None,
            watts=None if milliwatts is None else milliwatts // 1000,
            celsius=ask(nvml.nvmlDeviceGetTemperature, handle, nvml.NVML_TEMPERATURE_GPU),
            throttles=[name for bit, name in _THROTTLES.items() if reasons & bit],
            xids=self._xids,
            ecc_errors=ask(nvml.nvmlDeviceGetTotalEccErrors, handle, uncorrected, nvml.NVML_VOLATILE_ECC),
            pcie_rate=None if sent is None or received is None else (sent + received) * 1024,
            nvlink_rate=self._nvlink_rate(),
            t=ev.now(),
        )

    def _nvlink_rate(self) -> int | None:
        nvml = self._nvml
        fields = (nvml.NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX, nvml.NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX)
        values = self._ask(nvml.nvmlDeviceGetFieldValues, self.handle, [(field, _ALL_LINKS) for field in fields])
        if not values or any(value.nvmlReturn != nvml.NVML_SUCCESS for value in values):
            return None
        before, self._traffic = self._traffic, (time.monotonic(), sum(value.value.ullVal for value in values) * 1024)
        return max(int((self._traffic[1] - before[1]) / (self._traffic[0] - before[0])), 0) if before else None


def find_gpus(host: str) -> list[Gpu]:
    """Raises NVMLError if there is no driver."""
    import pynvml

    pynvml.nvmlInit()
    gpus = []
    for index in range(pynvml.nvmlDeviceGetCount()):
        with tolerating(pynvml.NVMLError):  # another job's GPU may be lost or closed to us
            gpus.append(Gpu(pynvml, pynvml.nvmlDeviceGetHandleByIndex(index), host))
    return gpus


class GpuMonitor:
    """The samples of the GPUs that the job uses. NVML is not touched until it has created a GPU device."""

    def __init__(self, host: str) -> None:
        self._host = host
        self._began = 0
        self._found: Future[list[Gpu]] | None = None
        self._reported: dict[Gpu, int] = {}

    def samples(self, roster: Roster, now: int) -> list[ev.Event]:
        wanted = {address for member in roster.members.values() for address in member.gpus.values()}
        if not wanted:
            return []
        if self._found is None:
            self._began, self._found = now, ThreadPoolExecutor(1).submit(find_gpus, self._host)
        if not self._found.done() and now - self._began <= 4 * SILENT_AFTER:
            return []
        if problem := self._found.exception() if self._found.done() else "NVML does not answer":
            text = f"GPUs are not monitored: {problem}"
            return [] if text in roster.limitations else [ev.Limitation(t=now, text=text)]
        used = [gpu for gpu in self._found.result() if wanted & {gpu.latest.address, *gpu.latest.instances}]
        events: list[ev.Event] = []
        for gpu in used:
            if gpu not in self._reported:
                gpu.latest = replace(gpu.latest, t=now)
                self._reported[gpu] = now
                threading.Thread(target=self._follow, args=[gpu, used], daemon=True).start()
            sample = gpu.latest if now - gpu.latest.t < SILENT_AFTER else gpu.silent("not answering", now)
            if sample.t > self._reported[gpu]:
                self._reported[gpu] = sample.t
                events.append(sample)
        return events

    def _follow(self, gpu: Gpu, used: list[Gpu]) -> None:
        with tolerating(Exception):
            cut_off = [other.latest.address for other in used if other is not gpu and gpu.lacks_access_to(other)]
            gpu.latest = replace(gpu.latest, no_peer_access=cut_off)
        while True:
            gpu.sample()
            time.sleep(PERIOD_S)
