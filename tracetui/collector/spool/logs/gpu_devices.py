"""Which physical GPU each of TensorFlow's devices is."""

import re

from tracetui.collector.spool.log_source import LogSource, Message
from tracetui.events.types import GpuBinding

_CREATED = re.compile(rb"Created device \S*?(GPU:\d+) .*-> device: (\d{1,9}),.* pci bus id: ([\w:.]+)")


class GpuDeviceLog(LogSource):
    def read(self, message: Message) -> None:
        if match := _CREATED.match(message.text):
            listed = dict(enumerate(self.visible_gpus.split(","))).get(int(match[2]), "").strip()
            address = listed if listed.startswith("MIG-") else match[3].decode().lower()
            self.ids.emit(GpuBinding(t=message.t, process=self.ids.process, device=match[1].decode(), address=address))
