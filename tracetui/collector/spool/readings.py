"""Turn the probes' samples of variables into `Reading` events. The values go no further than this."""

import secrets
from concurrent.futures import Future
from typing import Any

import msgspec
import numpy as np

from tracetui.collector.spool import digests
from tracetui.collector.spool.site_ids import SiteIds
from tracetui.events import types as ev
from tracetui.job import hub_key
from tracetui.job.background import in_background, signals_blocked
from tracetui_probes import protocol
from tracetui_probes.silent import FIRST_LOCAL

VALUES_LINE = protocol.JSON + b'{"type": "Values"'
_MANY_VALUES = 32
"""Distinct ones. A digest of fewer could be undone by trying values, so it needs a secret."""
_MOST_BEGUN = 16


class _Secret:
    """The user's key, which hosts share. A job on one host needs none, so this collector's own serves until then."""

    def __init__(self) -> None:
        self._own = secrets.token_bytes(32)
        self._search: Future[bytes | None] | None = None

    def _found(self) -> bytes | None:
        search = self._search
        return search.result() if search and search.done() and not search.exception() else None

    def look(self) -> None:
        """A home folder may hang, and the key is made only once a hub is needed."""
        if not self._found() and (self._search is None or self._search.done()):
            with signals_blocked():
                self._search = in_background(hub_key.find_key)

    def get(self) -> bytes:
        return self._found() or self._own


_secret = _Secret()


class _Sampled(msgspec.Struct):
    """One variable."""

    number: ev.Count
    dtype: str
    samples: list[bytes]
    replicas: list[int]
    """Which of the samples each has."""
    weight: bool
    scalar: bool
    reduced: bool
    averaged: bool
    unshared: bool


class _Batch(msgspec.Struct):
    hash: str
    variety: int = 0
    """How many distinct values its arguments have."""
    frames: list[tuple[str, int, str]] = []
    by_metrics: bool = False


class _Values(msgspec.Struct):
    serial: int
    variables: list[_Sampled]
    batch: _Batch | None


class Readings:
    """One process's. A reading begins at its step, and its values come later if they are on a GPU."""

    def __init__(self, ids: SiteIds) -> None:
        self._ids = ids
        self._begun: dict[int, ev.Reading] = {}

    def expect(self) -> None:
        if self._ids.in_cluster:
            _secret.look()

    def begin(self, fields: dict[str, Any], step: int) -> None:
        step = step if fields["count"] else 0  # until a job trains, other calls count as its steps
        own = {"type": "Reading", "process": self._ids.process, "moment": (fields["count"], fields["key"])}
        reading = msgspec.convert({**fields, **own, "step": step, "frames": ()}, ev.Reading)
        reading.frames = tuple(self._ids.frame(*frame) for frame in fields.get("frames", ()))
        self._begun = {**dict(list(self._begun.items())[-_MOST_BEGUN:]), fields["serial"]: reading}

    def complete(self, fields: dict[str, Any]) -> None:
        values = msgspec.convert(fields, _Values)
        reading = self._begun.pop(values.serial, None)
        if reading is None:
            return  # it began before a gap
        if any(variable.number < FIRST_LOCAL for variable in values.variables):
            reading.cluster = self._ids.cluster_scope
        key = b"%b %d" % (_secret.get(), self._ids.cluster_scope)
        reading.secret = digests.short_hash(b"name", key)
        seed = b"%b %d %d" % (key, *reading.moment)  # so that no digest can be compared with an earlier one
        reading.digests = [_digest_of(one, seed) for one in values.variables if digests.is_readable(one.dtype)]
        if batch := values.batch:
            reading.batch = ev.BatchDigest(
                keyed=digests.short_hash(b"batch", key, batch.hash.encode()),
                plain=digests.short_hash(batch.hash.encode()) if batch.variety >= _MANY_VALUES else None,
                frames=tuple(self._ids.frame(*frame) for frame in batch.frames),
                by_metrics=batch.by_metrics,
            )
        self._ids.emit(reading)
        self.expect()


def _digest_of(variable: _Sampled, seed: bytes) -> ev.Digest:
    copies = [digests.values_of(sample, variable.dtype) for sample in variable.samples]
    rounding, first, name = digests.tolerance(variable.dtype), copies[0], b" variable %d" % variable.number
    is_shared = variable.number < FIRST_LOCAL
    is_varied = is_shared and len(np.unique(first)) >= _MANY_VALUES
    side_of = [next(n for n, other in enumerate(copies) if digests.are_close(copy, other, rounding)) for copy in copies]
    return ev.Digest(
        number=variable.number,
        keyed=digests.digest(first, rounding, seed + name) if is_shared else 0,
        plain=digests.digest(first, rounding, name, with_scale=False) if is_varied else None,
        weight=variable.weight,
        scalar=variable.scalar,
        reduced=variable.reduced,
        averaged=variable.averaged,
        unshared=variable.unshared,
        nan=any(bool(np.isnan(copy).any()) for copy in copies),
        infinite=max(int(np.isinf(copy).sum()) for copy in copies),
        sides=tuple(side_of[sample] for sample in variable.replicas) if any(side_of) else (),
    )
