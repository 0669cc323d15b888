"""While every worker keeps stepping there is little to find, so a collector or a merge looks less often."""

from tracetui.analysis.engine import Engine
from tracetui.events import types as ev
from tracetui.events.types import SECOND

CALM_REVIEW_PERIOD = 1_900_000
_MOVING = 600_000
"""A worker that has finished nothing for this long ends the calm, well before any verdict is due."""
_CALM_AFTER = 10 * SECOND
_AFTER_NEWS = SECOND // 2


class Pacing:
    """Whether the job is calm: it has been stepping for a while, still is, and nothing else has happened."""

    def __init__(self, engine: Engine, lag: int = 0) -> None:
        """`lag` is how far a worker's spans may be behind."""
        self._moving = _MOVING + lag
        self.is_calm = False
        self._engine = engine
        self._calm_from = 0

    def update(self, now: int) -> None:
        """Call it before the engine writes its events."""
        model = self._engine.model
        workers = [member for member in model.roster.layout.workers.values() if not member.exit]
        if not self._calm_from and model.repeats:
            self._calm_from = now + _CALM_AFTER
        if self._calm_from and self._engine.has_urgent_events:
            self._calm_from = max(self._calm_from, now + _AFTER_NEWS)
        self.is_calm = (
            0 < self._calm_from < now
            and all(now - model.last_work(member) < self._moving for member in workers)
            and not any(map(ev.stands, model.roster.findings()))
        )

    def is_review_due(self, now: int) -> bool:
        is_put_off = self.is_calm and 0 <= now - self._engine.reviewed_at < CALM_REVIEW_PERIOD
        return self._engine.is_review_due(now) and not is_put_off
