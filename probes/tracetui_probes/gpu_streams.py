"""Ask the CUDA driver whether each GPU's compute stream has work left, from a thread that nothing waits for.

The queries add no op, kernel or allocation. They hold no lock of ours, and not the GIL, so one that never returns
costs only these readings.
"""

from __future__ import annotations

import atexit
import ctypes
import os
import time
from contextlib import suppress
from typing import Callable

from tracetui_probes import protocol, unpatched
from tracetui_probes.own_threads import start_without_signals

DRIVER = "libcuda.so.1"
SHORTEST_PERIOD_S, LONGEST_PERIOD_S = 0.005, 0.1
_CAPTURE_MODE_RELAXED = 2
_STATES = {0: protocol.STREAM_IDLE, 600: protocol.STREAM_BUSY}  # CUDA_SUCCESS and CUDA_ERROR_NOT_READY


class StreamWatcher:
    """The compute streams of one process. TensorFlow never destroys them."""

    def __init__(self, handles: list[int], write: Callable[[bytes], None]) -> None:
        self._driver = ctypes.CDLL(DRIVER, mode=os.RTLD_NOLOAD)
        self._streams: list[ctypes.c_void_p | None] = [ctypes.c_void_p(handle) for handle in handles]
        self._contexts = [ctypes.c_void_p() for _ in handles]
        self._write = write
        self._capture_status = ctypes.c_int()
        self._running = True

    def start(self) -> None:
        atexit.register(self.stop)  # before the driver shuts down
        start_without_signals(self._watch)

    def stop(self) -> None:
        self._running = False

    def _state(self, index: int) -> bytes:
        stream = self._streams[index]
        if stream is None or self._driver.cuCtxSetCurrent(self._contexts[index]):
            return protocol.STREAM_UNKNOWN
        # A query would ruin a capture of this stream. XLA captures on another, and no op can safely capture on this
        # one, since TensorFlow's threads share it. If it happens all the same, the stream is left alone for good.
        if self._driver.cuStreamIsCapturing(stream, ctypes.byref(self._capture_status)) or self._capture_status.value:
            self._streams[index] = None
            return protocol.STREAM_UNKNOWN
        return _STATES.get(self._driver.cuStreamQuery(stream), protocol.STREAM_UNKNOWN)

    def _watch(self) -> None:
        with suppress(Exception):
            # In the default mode, a query would count as unsafe while any other thread captures any stream.
            if self._driver.cuThreadExchangeStreamCaptureMode(ctypes.byref(ctypes.c_int(_CAPTURE_MODE_RELAXED))):
                return
            for stream, context in zip(self._streams, self._contexts):
                self._driver.cuStreamGetCtx(stream, ctypes.byref(context))
            last, changed, written = b"", 0.0, 0.0
            while self._running and any(self._streams):
                states = b"".join(map(self._state, range(len(self._streams))))
                now = time.monotonic()
                if states != last:
                    last, changed = states, now
                if changed == now or now - written > protocol.STREAMS_HEARTBEAT_S:
                    written = now
                    self._write(b"%b %d %b\n" % (protocol.STREAMS, time.time_ns() // 1000, states))
                # A state that has lasted needs no more than a twentieth of that as its resolution.
                unpatched.sleep(min(max((now - changed) / 20, SHORTEST_PERIOD_S), LONGEST_PERIOD_S))
