"""What hosts did before their hub was there, put in order of time so that the hub's timeline is whole."""

import heapq
import time
from collections import Counter

from tracetui.analysis.engine import FLUSH_PERIOD, Engine
from tracetui.analysis.multi_host import MultiHost
from tracetui.hub.block_feed import BATCH_BYTES
from tracetui.recording.blocks import Block


class Backlog:
    """Blocks that wait until every host has sent all that came before them."""

    def __init__(self, engine: Engine, hosts: MultiHost) -> None:
        self._engine = engine
        self._hosts = hosts
        self._queue: list[tuple[int, int, int, Block, bytes, int]] = []
        self._sizes: Counter[int] = Counter()
        self._flushed = 0

    def has_room_for(self, collector: int) -> bool:
        return self._sizes[collector] < 2 * BATCH_BYTES

    def take(self, collector: int, block: Block, stored: bytes, offset: int) -> None:
        heapq.heappush(self._queue, (max(block.last + offset, 0), block.number, collector, block, stored, offset))
        self._sizes[collector] += len(stored)

    def record(self, until: int, most_seconds: float) -> bool:
        """Write what came up to that time, each under its own time. False if that takes too long."""
        deadline = time.monotonic() + most_seconds
        while self._queue and self._queue[0][0] <= until:
            if time.monotonic() > deadline:
                return False
            t, _, collector, block, stored, offset = heapq.heappop(self._queue)
            self._sizes[collector] -= len(stored)
            if collector in self._hosts.collectors:  # or it has moved to another attempt
                self._hosts.take(collector, block, stored, offset)
            if t - self._flushed >= FLUSH_PERIOD:
                self._flushed = t
                self._hosts.fold()
                self._engine.flush(t)
        return True
