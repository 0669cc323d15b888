"""Decide whether a job needs a hub, start it on the first task's host, and connect to it."""

import os
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

from tracetui.analysis.engine import Engine
from tracetui.analysis.identity import Claim, first_task
from tracetui.errors import UserError
from tracetui.events import types as ev
from tracetui.events.kinds import PortState
from tracetui.hub import discovery
from tracetui.job import hub_key
from tracetui.job.settings import Settings
from tracetui.model.tasks import is_evaluator

if TYPE_CHECKING:
    from tracetui.hub.client import HubClient

_RETRY = ev.SECOND
_RESTART = 5 * ev.SECOND
_UNREACHED = 30 * ev.SECOND


class HubFinder:
    """The search for a hub. It runs on a thread, since a name server or a home folder may hang."""

    def __init__(
        self, settings: Settings, engine: Engine, say: Callable[[str], None], dump: Callable[[bool], None]
    ) -> None:
        self.client: HubClient | None = None
        self._settings = settings
        self._engine = engine
        self._say = say
        self._dump = dump
        self._thread = ThreadPoolExecutor(1)
        self._search: Future[HubClient | None] | None = None
        self._searched_for: tuple[str, bool] | None = None
        self._searched_at = self._needed_since = self._started_at = 0
        self._hub: subprocess.Popen[bytes] | None = None
        self._problem = ""

    @property
    def is_looking(self) -> bool:
        return self._search is not None

    def advance(self, claim: Claim, now: int) -> None:
        if self._search and self._search.done():
            self._take_result(self._search, now)
        if self._search or not (self._settings.hub or (claim.tasks and claim.cluster.keys() - claim.tasks)):
            return
        # A script may replace the cluster that TF_CONFIG gave, and the user may mend a key.
        is_shared = bool(self._settings.hub) or self._has_other_runs(claim)
        goal = self._settings.hub or claim.cluster[first_task(claim.cluster)], is_shared
        unanswered = not self.client or not self.client.answers(now)
        if goal != self._searched_for or (unanswered and not 0 <= now - self._searched_at < _RETRY):
            self._searched_for, self._searched_at = goal, now
            self._search = self._thread.submit(self._connect, claim, is_shared, unanswered)
        heard = self.client and (self.client.reply or self.client.is_turned_away)
        if self._problem and not heard and now - self._needed_since > _UNREACHED:
            self._say(f"{self._problem}, so other hosts are not observed. Still trying.")

    def _has_other_runs(self, claim: Claim) -> bool:
        """Whether a task that we lack is surely another collector's, even if it is on this host."""
        roster = self._engine.roster
        if roster.jobs[0].cluster and len(claim.tasks) == 1:  # this whole command was given one task
            return True
        lacking = claim.cluster.keys() - claim.tasks
        if any(roster.ports.get(task) == PortState.OPEN for task in lacking):
            return True
        return len(claim.tasks) == 1 and self._engine.model.repeats and not any(map(is_evaluator, lacking))

    def _take_result(self, search: Future[HubClient | None], now: int) -> None:
        self._search = None
        try:
            if found := search.result():
                if self.client:
                    self.client.close()
                self.client, self._problem = found, f"no hub answers at {found.address}"
        except UserError as error:
            self._say(f"no hub is used, so other hosts are not observed: {error}")
        except OSError as error:
            self._problem = f"cannot find or start the hub: {error.strerror}"
        if self._problem and not self._needed_since:
            self._needed_since = now

    def _connect(self, claim: Claim, is_shared: bool, unanswered: bool) -> HubClient | None:
        """A new client, unless the one that we have is right or none is needed."""
        lacking = (address for task, address in claim.cluster.items() if task not in claim.tasks)
        if not (is_shared or self.client) and all(map(discovery.is_on_this_host, lacking)):
            return None
        key = hub_key.find_or_make_key()
        address = self._settings.hub or discovery.locate_hub(claim.cluster, claim.tasks)
        is_same = self.client and (self.client.address, self.client.key) == (address, key)
        is_ours = not self._settings.hub and first_task(claim.cluster) in claim.tasks
        if is_ours and (not is_same or (unanswered and self._may_start_again())):
            self._start_hub(address, key)
        if is_same:
            return None
        from tracetui.hub.client import HubClient

        return HubClient(address, key, self._engine, bool(self._settings.on_finding), self._say, self._dump)

    def _may_start_again(self) -> bool:
        """Ours may have been killed, or have found an earlier attempt's hub on the port."""
        return not (self._hub and self._hub.poll() is None) and ev.now() - self._started_at > _RESTART

    def _start_hub(self, listen: str, key: bytes) -> None:
        """In a process of its own, since other hosts may need it after this one's tasks have ended."""
        record = Path(self._settings.record)
        command = [sys.executable, "-P", "-m", "tracetui", "hub", "--one-job", "--listen", listen]
        command += ["--record", str(record.with_stem(f"{record.stem}-hub"))]
        command += ["--size-limit", str(self._settings.size_limit)]
        variables, quiet = os.environ | {hub_key.KEY_VARIABLE: os.fsdecode(key)}, subprocess.DEVNULL
        self._started_at = ev.now()
        self._hub = subprocess.Popen(
            command, stdin=quiet, stdout=quiet, stderr=quiet, env=variables, start_new_session=True
        )
