"""Send the collector samples of a few variables, which it turns into digests. The job never waits for a GPU here."""

from __future__ import annotations

import binascii
import itertools
import time
from collections import deque
from collections.abc import Sequence
from typing import Any, Callable

from tracetui_probes import unpatched
from tracetui_probes.connection import collector
from tracetui_probes.own_threads import start_without_signals
from tracetui_probes.patching import probe_failed
from tracetui_probes.silent import tensors
from tracetui_probes.silent.batches import Batch
from tracetui_probes.silent.variables import Chosen, Job, Mirrored

_MOST_PENDING = 4
"""Of readings that wait for a GPU. Each may hold a MiB of its memory."""
_EXIT_WAIT_S = 0.5
_serials = itertools.count(1)


class _Copies:
    """One variable's value on each replica."""

    def __init__(self, chosen: Chosen) -> None:
        self._fields = _facts_of(chosen.mirrored)
        self._samples: list[tensors.Value | bytes | None] = []
        for resource in chosen.resources():
            value = tensors.value_of_variable(resource, chosen.mirrored.dtype)
            self._samples.append(value.take_sample() if value and value.on_cpu else value)
        self.on_gpu = any(isinstance(sample, tensors.Value) for sample in self._samples)

    def describe(self) -> dict[str, object] | None:
        samples: list[Any] = [one.take_sample() if isinstance(one, tensors.Value) else one for one in self._samples]
        if not samples or not all(samples):
            return None
        distinct = list(dict.fromkeys(samples))
        texts = [binascii.b2a_base64(sample, newline=False).decode() for sample in distinct]
        return {**self._fields, "samples": texts, "replicas": list(map(distinct.index, samples))}


def _facts_of(mirrored: Mirrored) -> dict[str, object]:
    mirrored.declare()
    return {
        "number": mirrored.number,
        "dtype": mirrored.dtype.name,
        "weight": mirrored.is_weight,
        "scalar": mirrored.elements == 1,
        "reduced": mirrored.reduced,
        "averaged": mirrored.averaged,
        "unshared": Job.largest_exchange < mirrored.elements,
    }


class _Reading:
    def __init__(self, chosen: Sequence[Chosen], batch: Batch | None) -> None:
        self.serial = next(_serials)
        self._copies = [_Copies(one) for one in chosen]
        self._batch = batch
        self.on_gpu = any(copies.on_gpu for copies in self._copies)
        self.on_gpu |= batch is not None and batch.on_gpu

    def send(self) -> None:
        variables = list(filter(None, (copies.describe() for copies in self._copies)))
        collector.send("Values", serial=self.serial, variables=variables, batch=self._batch and self._batch.describe())


class _GpuReader:
    """A thread that lives while there are readings to finish. One that a stuck GPU holds costs only those."""

    def __init__(self) -> None:
        self.pending: deque[_Reading] = deque()
        self._running = unpatched.allocate_lock()

    def add(self, reading: _Reading) -> None:
        self.pending.append(reading)
        if self._running.acquire(False):
            start_without_signals(self._read)

    def _read(self) -> None:
        while True:
            while self.pending:
                try:
                    self.pending[0].send()
                except Exception as fault:
                    probe_failed("reading variables from a GPU", fault)
                self.pending.popleft()
            self._running.release()
            if not (self.pending and self._running.acquire(False)):
                return


_gpu_reader = _GpuReader()


def take(chosen: Sequence[Chosen], batch_of: Callable[[], Batch | None] | None, **moment: object) -> None:
    """`batch_of` gives the step's batch, if that is wanted."""
    if len(_gpu_reader.pending) >= _MOST_PENDING:
        return
    reading = _Reading(chosen, batch_of() if batch_of else None)
    collector.send("Moment", serial=reading.serial, **moment)  # the collector knows which step this line is at
    if reading.on_gpu:
        _gpu_reader.add(reading)
    else:
        reading.send()


def finish() -> None:
    """At the exit, before the driver shuts down."""
    deadline = time.monotonic() + _EXIT_WAIT_S
    while _gpu_reader.pending and time.monotonic() < deadline:
        unpatched.sleep(0.001)


def forget() -> None:
    """In a forked child, which lacks the thread."""
    _gpu_reader.pending = deque()
