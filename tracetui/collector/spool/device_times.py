"""Move a GPU's arrivals from when its host queued a collective to when the GPU had finished its earlier work."""

from tracetui.collector.spool.site_ids import SiteIds
from tracetui.events import types as ev
from tracetui_probes import protocol

_FRESH = round(4 * protocol.STREAMS_HEARTBEAT_S * ev.SECOND)
_LASTING = ev.SECOND


class DeviceTimes:
    """What the probe last said of each compute stream of one process."""

    def __init__(self, ids: SiteIds) -> None:
        self.streams: dict[str, int] = {}
        """Handles by device, in the order of the probe's lines."""
        self._ids = ids
        self._heard = 0
        self._states: dict[str, tuple[bool, int]] = {}
        """By device: whether it is busy, and since when."""
        self._reported: tuple[list[str], dict[str, int]] = [], {}

    def read(self, t: int, states: bytes) -> None:
        earlier = self._states
        if t - self._heard >= _FRESH:  # as when the process was paused, which must not make an old wait look new
            earlier = {device: (busy, since) for device, (busy, since) in earlier.items() if not busy}
        self._states, self._heard = {}, t
        for device, state in zip(self.streams, states):
            if state != protocol.STREAM_UNKNOWN[0]:
                busy, (was_busy, since) = state == protocol.STREAM_BUSY[0], earlier.get(device, (None, t))
                self._states[device] = busy, since if busy == was_busy else t

    @property
    def is_busy(self) -> bool:
        """Whether any of the GPUs is at work."""
        return any(busy for busy, _ in self._states.values())

    def timed(self, row: ev.Row, t: int) -> ev.Row:
        """A collective's span, ended or as it stands at `t`. It stays the host's if its GPU cannot be asked."""
        track, site, group, instance, repeat, queued, start, end, status = row
        state = self._states.get(self._ids.device_of[track])
        if state is None or not start or t - self._heard > _FRESH:
            return row
        busy, since = state
        if not busy:
            begin = max(queued, min(since, end or since))
        elif end:
            begin = end
        else:
            begin, status = queued, status | ev.GPU_BEHIND
        return track, site, group, instance, repeat, begin, min(queued, begin - 2), end, status

    def report(self, now: int) -> None:
        """Tell the model of lasting work, which it needs also where no collective is open."""
        states = self._states if now - self._heard < _FRESH + _LASTING else {}
        lasting = {device: since for device, (busy, since) in states.items() if busy and now - since > _LASTING}
        if (list(states), lasting) != self._reported:
            self._reported = list(states), lasting
            self._ids.emit(ev.GpuWork(t=now, process=self._ids.process, answering=list(states), busy_since=lasting))
