"""Which collectors belong to one attempt of one job. Hubs, merges and the list of runs all ask here.

Where the evidence leaves a doubt, collectors are kept apart: that costs a verdict across hosts, while joining them
could end somebody else's job. docs/clusters.md has the rules.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import combinations

from tracetui.analysis.addresses import Addresses, split_address
from tracetui.analysis.identity import Claim
from tracetui.events import types as ev

OUTLIVES = 3 * ev.SECOND
"""A peer that ends this soon after a task's restart was on its way out already."""
LATE_START = 60 * ev.SECOND
"""A task that failed before its cluster formed is still joined by peers that start this much later."""
_MOST_RIVALS = 16


@dataclass(eq=False)
class Claimant:
    """A collector, with its claim put on the clock that all are compared by."""

    claim: Claim
    offset: int = 0
    heard: int = 0
    """When it was last known to be there."""
    doubt: int = 0
    """How far off its clock may still be."""
    is_restart: bool = False

    @property
    def began(self) -> int:
        return self.claim.began + self.offset

    @property
    def until(self) -> int:
        return self.claim.ended + self.offset if self.claim.ended else self.heard

    def address(self, task: str) -> tuple[str, str]:
        host, port = split_address(self.claim.cluster.get(task, ""))
        return host or self.claim.host, port

    def listed(self) -> Iterator[tuple[str, str]]:
        return map(self.address, self.claim.cluster)

    def own(self) -> list[tuple[str, str]]:
        """Each way in which a peer might spell the addresses of its tasks."""
        ports = [self.address(task)[1] for task in self.claim.tasks if task in self.claim.cluster]
        return [(host, port) for host in (self.claim.host, *self.claim.addresses) for port in ports]

    def is_scheduled_apart(self, other: Claimant) -> bool:
        ours, theirs = self.claim.scheduler_job, other.claim.scheduler_job
        return bool(ours and theirs and ours != theirs)

    def overlaps(self, other: Claimant, by: int = 0) -> bool:
        doubt = 0
        if self.claim.host != other.claim.host and not self.is_scheduled_apart(other):
            doubt = max(self.doubt, other.doubt)
        return min(self.until, other.until) - max(self.began, other.began) + doubt >= by

    def shares_a_task(self, other: Claimant) -> bool:
        return any(task in other.claim.tasks for task in self.claim.tasks)

    def duplicates(self, other: Claimant) -> bool:
        """Whether the two were given one task of one cluster by mistake, which keeps it from forming."""
        if self.claim.formed or other.claim.formed or self.is_scheduled_apart(other):
            return False
        same_address = all(self.address(task) == other.address(task) for task in self.claim.tasks)
        return same_address and self.claim.declared and other.claim.declared

    def may_be_of_another_job(self, other: Claimant, since: int) -> bool:
        """Whether these two, with one task and address, may be of two jobs in name spaces of their own."""
        if not self.overlaps(other):
            return False
        ours, theirs = self.claim, other.claim
        if ours.formed and theirs.formed:
            return max(ours.formed + self.offset, theirs.formed + other.offset) < min(self.until, other.until)
        same_ports = ours.network and ours.network == theirs.network
        if same_ports or {ours.owns_address, theirs.owns_address} == {True, False}:
            return False  # they really clash
        return min(self.until, other.until) > since


@dataclass(eq=False)
class Attempt:
    """The collectors of one life of a job."""

    job: int
    id: int
    claimants: list[Claimant] = field(default_factory=list)
    _by_task: dict[str, list[Claimant]] = field(default_factory=dict)
    """Whoever has claimed it at some time."""
    _listed: Addresses = field(default_factory=Addresses)
    _own: Addresses = field(default_factory=Addresses)
    _listed_spec: dict[str, str] | None = None
    """The latest that means the same on every host, so that listing it again would add nothing."""

    def add(self, claimant: Claimant) -> None:
        """Again whenever its claim changes."""
        if claimant not in self.claimants:
            claimant.is_restart = bool(self.rivals_of(claimant))
            self.claimants.append(claimant)
        for task in claimant.claim.tasks:
            if claimant not in self._by_task.setdefault(task, []):
                self._by_task[task].append(claimant)
        if (spec := claimant.claim.cluster) is not self._listed_spec:
            for address in claimant.listed():
                self._listed.add(*address)
            if all(split_address(address)[0] for address in spec.values()):
                self._listed_spec = spec
        for address in claimant.own():
            self._own.add(*address)

    def remove(self, claimant: Claimant) -> None:
        for claimants in (self.claimants, *self._by_task.values()):
            if claimant in claimants:
                claimants.remove(claimant)

    def rivals_of(self, new: Claimant) -> list[Claimant]:
        """Those that have one of its tasks."""
        candidates = dict.fromkeys(other for task in new.claim.tasks for other in self._by_task.get(task, ()))
        return list(filter(new.shares_a_task, candidates))

    def is_cluster_of(self, new: Claimant) -> bool:
        """One address in common is enough, since specs may be sparse, or differ by mistake."""
        if any(self._listed.has(*address) or self._own.has(*address) for address in new.listed()):
            return True
        return any(self._listed.has(*address) for address in new.own())

    def is_one_scheduler_job(self) -> bool:
        ids = {claimant.claim.scheduler_job for claimant in self.claimants}
        return len(ids) == 1 and "" not in ids

    def unclaimed_tasks(self) -> set[str]:
        claimed = {task for claimant in self.claimants for task in claimant.claim.tasks}
        return self.claimants[0].claim.cluster.keys() - claimed if self.claimants else set()

    def admits(self, new: Claimant) -> bool:
        if not self.is_cluster_of(new):
            return False
        if new.claim.attempt == self.id:
            return True
        rivals = self.rivals_of(new)
        if living := [rival for rival in rivals if min(new.until, rival.until) > max(new.began, rival.began)]:
            return all(map(new.duplicates, living))
        if rivals:
            peers = (other for other in self.claimants if other not in rivals and not self._is_waiting(other, new))
            return any(new.overlaps(peer, by=OUTLIVES) for peer in peers)
        return any(map(new.overlaps, self.claimants)) or all(
            self._failed_before(other, new) for other in self.claimants
        )

    def _is_waiting(self, peer: Claimant, new: Claimant) -> bool:
        """Whether it was restarted too, and had found no peers yet when the new one began."""
        return peer.is_restart and not (peer.claim.formed and peer.claim.formed + peer.offset < new.began)

    def _failed_before(self, peer: Claimant, new: Claimant) -> bool:
        if peer.claim.formed or new.claim.formed or new.is_scheduled_apart(peer):
            return False
        return peer.claim.failed and new.overlaps(peer, by=-LATE_START)

    def release_waiting(self, new: Claimant) -> list[Claimant]:
        """When a whole job is restarted task by task, the first to come back belong with the last."""
        waiting = [c for c in self.claimants if self._is_waiting(c, new) and new.overlaps(c)]
        waiting = [claimant for claimant in waiting if not new.shares_a_task(claimant)]
        for claimant in waiting:
            self.remove(claimant)
        return waiting


def find_attempt(new: Claimant, attempts: list[Attempt]) -> Attempt | None:
    def distance(attempt: Attempt) -> tuple[bool, bool, int]:
        first = attempt.claimants[0]
        return attempt.id != new.claim.attempt, new.is_scheduled_apart(first), abs(first.began - new.began)

    return min((attempt for attempt in attempts if attempt.admits(new)), key=distance, default=None)


def find_contested(attempts: list[Attempt], since: int) -> set[Attempt]:
    """Those that may hold hosts of two jobs with the same spec. A collector last heard before `since` is gone."""
    claims, counts = defaultdict(list), Counter(task for a in attempts for c in a.claimants for task in c.claim.tasks)
    for attempt in attempts:
        for claimant in attempt.claimants:
            for task in claimant.claim.tasks:
                if counts[task] > 1 and task in claimant.claim.cluster:
                    claims[task, claimant.address(task)].append((claimant, attempt))
    found = set()
    for rivals in claims.values():
        for (one, its_attempt), (other, their_attempt) in combinations(rivals[-_MOST_RIVALS:], 2):
            if one.may_be_of_another_job(other, 0 if its_attempt is their_attempt else since):  # what is mixed stays so
                found |= {its_attempt, their_attempt}
    return {attempt for attempt in found if not attempt.is_one_scheduler_job()}


def start_attempt(new: Claimant, attempts: list[Attempt]) -> Attempt:
    """For a collector that none of these admits."""
    started = Attempt(new.claim.job, new.claim.attempt)
    started.add(new)
    for earlier in attempts:
        if earlier.is_cluster_of(new):
            for claimant in earlier.release_waiting(new):
                started.add(claimant)
    return started
