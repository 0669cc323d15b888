"""Aborted collectives, a peer that the coordination service has lost, and any fatal message."""

import re

from tracetui.collector.spool.log_source import LogSource, Message
from tracetui.events.kinds import MilestoneKind
from tracetui.events.types import FAILED

_ABORTED = re.compile(rb"BaseCollectiveExecutor::StartAbort:? (.*)")
_LOST_PEER = re.compile(rb"Polled an error from coordination|Terminating process because the|heartbeat timeout")


class FailureLog(LogSource):
    def read(self, message: Message) -> None:
        if match := _ABORTED.search(message.text):
            self.milestone(message.t, MilestoneKind.ABORTED, match[1])
            self.spans.close_ops(message.t, FAILED)
        elif _LOST_PEER.search(message.text):
            self.milestone(message.t, MilestoneKind.LOST_PEER)
        if message.fatal:
            self.milestone(message.t, MilestoneKind.FATAL, message.text.partition(b"\n")[0])
