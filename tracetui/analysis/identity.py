"""Which collectors belong to one attempt of one job. Hubs, merges and reports all ask here.

A job is a cluster, or else a single command. An attempt is one life of it. Where the evidence leaves a doubt,
collectors are kept apart: that costs a verdict across hosts, while joining them could end somebody else's job.
docs/clusters.md has the rules.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import combinations

from msgspec import Struct
from msgspec.structs import replace

from tracetui.events import types as ev
from tracetui.model.roster import Roster
from tracetui.model.tasks import is_evaluator, natural

OUTLIVES = 3 * ev.SECOND
"""A peer that ends this soon after a task's restart was on its way out already."""
LATE_START = 60 * ev.SECOND
"""A task that failed before its cluster formed is still joined by peers that start this much later."""
_MOST_RIVALS = 16
_THIS_HOST = re.compile(r"|localhost|127\.[\d.]+|0\.0\.0\.0|::1?")
_IP_ADDRESS = re.compile(r"[\d.]+|.*:.*")


class Claim(Struct, frozen=True):
    """What one collector's own recording says about where it belongs. Times are on its clock, and 0 is "not yet"."""

    job: ev.Id
    attempt: ev.Id
    """The id that a hub gave, or else the one that an attempt gets if this collector is its first."""
    host: str
    addresses: list[str]
    scheduler_job: str
    cluster: dict[str, str]
    tasks: list[str]
    declared: bool
    """TensorFlow was given the cluster, so it is more than a variable in the environment."""
    began: ev.Time
    formed: ev.Time
    """When its strategy was ready, which takes every member."""
    ended: ev.Time
    failed: bool
    """By itself, not because it was told to end."""
    network: ev.Id = 0
    """Equal for collectors that share their ports. Only a hub is told this, and the next."""
    owns_address: bool | None = None
    """Whether its task's address leads to its own host."""


def shown(job_or_attempt: int) -> str:
    return f"{job_or_attempt:012x}"


@lru_cache(1 << 14)
def split_address(address: str) -> tuple[str, str]:
    """The host, which is empty for "this host", and the port."""
    host, _, port = address.rpartition(":")
    host = host.rpartition("//")[2].strip("[].").lower()
    return "" if _THIS_HOST.fullmatch(host) else host, port


def _short(host: str) -> str:
    return host if _IP_ADDRESS.fullmatch(host) else host.partition(".")[0]


def first_task(cluster: dict[str, str]) -> str:
    """The one that every task's spec has, a sparse one too."""
    return _first_of(tuple(cluster))


@lru_cache(4)
def _first_of(tasks: tuple[str, ...]) -> str:
    """A collector asks at every tick, and its cluster may have thousands."""
    servers = [task for task in tasks if task.startswith("ps:")]
    trainers = [task for task in tasks if not is_evaluator(task)]
    return min(servers or trainers or tasks, key=natural)


def _anchor(cluster: dict[str, str]) -> tuple[str, str]:
    return split_address(cluster[first_task(cluster)])


def collective_scope(cluster: dict[str, str]) -> int:
    """What a cluster's hosts are sure to agree on, however they spell names. It need only be unique within a job."""
    return ev.stable_id(_anchor(cluster)[1] if cluster else "")


def claim_of(roster: Roster) -> Claim:
    """With the ids that were recorded. Version 1 has none, so they are derived as a collector would."""
    claim, recorded = own_claim(roster), roster.identity
    return replace(claim, job=recorded.job, attempt=recorded.attempt) if recorded else claim


def own_claim(roster: Roster, configured: dict[str, str] | None = None) -> Claim:
    """`configured` is a cluster from a TF_CONFIG that the job set for itself."""
    job = roster.jobs[0] if roster.jobs else ev.Job(t=0, command=[], host="", version="")
    members = roster.members.values()
    declared = {member.task.name for member in members if member.task}
    cluster = roster.layout.cluster or configured or job.cluster
    attempt = ev.stable_id(job.host, job.t)  # not the command, which could be guessed back from a shared copy
    job_id = ev.stable_id(attempt)
    if cluster:
        host, port = _anchor(cluster)
        job_id = ev.stable_id(_short(host or job.host.lower()), port)
    ending = roster.ending if roster.ending and not roster.ending.by_signal else None
    end = ending or roster.finished
    return Claim(
        job=job_id,
        attempt=attempt,
        host=job.host.lower(),
        addresses=job.addresses,
        scheduler_job=job.scheduler_job,
        cluster=cluster,
        tasks=sorted(declared or {member.process.task for member in members if member.process.task}),
        declared=bool(declared),
        began=job.t,
        formed=min((member.strategy.t for member in members if member.strategy), default=0),
        ended=end.t if end else 0,
        failed=bool(roster.finished and roster.finished.code and not roster.ending),
    )


class Addresses:
    """Hosts and ports. `node` is the same host as `node.example`, but `node.one` is not `node.two`."""

    def __init__(self) -> None:
        self._names: dict[tuple[str, str], set[str]] = {}

    def add(self, host: str, port: str) -> None:
        self._names.setdefault((_short(host), port), set()).add(f"{host}.")

    def has(self, host: str, port: str) -> bool:
        name = f"{host}."
        known = self._names.get((_short(host), port), ())
        return any(name.startswith(other) or other.startswith(name) for other in known)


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

    def may_be_twin_of(self, other: Claimant, since: int) -> bool:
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


def contested(attempts: list[Attempt], since: int) -> set[Attempt]:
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
            if one.may_be_twin_of(other, 0 if its_attempt is their_attempt else since):  # what is mixed stays so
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
