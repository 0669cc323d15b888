"""A collector, as the hub knows it."""

from dataclasses import dataclass

from tracetui.analysis.attempts import Claimant
from tracetui.events.types import SECOND
from tracetui.hub import protocol

UP_TO_DATE = 2 * SECOND
"""A collector reports every second, so a longer silence may hide anything."""


@dataclass(eq=False, slots=True)
class Peer:
    """Its times are on the hub's clock."""

    id: int
    route: bytes
    heard: int
    claimant: Claimant | None = None
    claim_number: int = 0
    joined: int = 0
    acknowledged: int = 0
    revision: int = 0
    caught_up: bool = False
    known_until: int = 0
    """The hub has all that happened on its host up to this time."""
    received_until: int = 0
    """The time of its last block that has come."""
    sent_blocks_at: int = 0
    alerting: bool = False
    ending: protocol.End | None = None
    concluded_at: int | None = None

    def is_present(self, now: int) -> bool:
        return now - self.heard < protocol.SILENCE

    def is_observed(self, now: int) -> bool:
        """A living link is not enough: what it brings must be new."""
        return now - max(self.known_until, self.joined) < protocol.SILENCE

    def is_up_to_date(self, now: int) -> bool:
        return self.caught_up and now - self.known_until < UP_TO_DATE

    def is_sending_its_past(self, now: int) -> bool:
        return not self.caught_up and now - max(self.sent_blocks_at, self.joined) < protocol.SILENCE
