"""The handle of each GPU's compute stream, which the probe needs in order to ask the driver about it.

The probes turn these lines on themselves, for as long as TensorFlow makes its devices.
"""

import re

from tracetui.collector.spool.log_source import LogSource, Message

_DEVICE = re.compile(rb"Created device \S*?(GPU:\d+) ")
_STREAM = re.compile(rb"Successfully created stream (0x[0-9a-f]{1,16}) ")


class GpuStreamLog(LogSource):
    """The compute stream is the first that a new device makes. A wrong handle could crash the job, so on any other
    order of lines the device goes unasked."""

    _device = ""
    _handles: tuple[int, ...] = ()

    def read(self, message: Message) -> None:
        if match := _DEVICE.match(message.text):
            self._device, self._handles = match[1].decode(), ()
        elif self._device and (match := _STREAM.match(message.text)):
            self._handles += (int(match[1], 16),)
        elif self._device and message.text.startswith(b"Created stream[0] = "):
            if len(self._handles) == 1:
                self.spans.device_times.streams.setdefault(self._device, self._handles[0])
            self._device = ""
