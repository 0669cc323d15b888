"""What one collector's own recording says of its job and attempt, and the ids that follow from that.

A job is a cluster, or else a single command. An attempt is one life of it.
"""

from functools import lru_cache

from msgspec import Struct
from msgspec.structs import replace

from tracetui.analysis.addresses import short_name, split_address
from tracetui.events import types as ev
from tracetui.model.roster import Roster
from tracetui.model.tasks import is_evaluator, natural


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


def first_task(cluster: dict[str, str]) -> str:
    """The one that every task's spec has, a sparse one too."""
    return _first_of(tuple(cluster))


@lru_cache(4)
def _first_of(tasks: tuple[str, ...]) -> str:
    """A collector asks at every tick, and its cluster may have thousands."""
    servers = [task for task in tasks if task.startswith("ps:")]
    trainers = [task for task in tasks if not is_evaluator(task)]
    return min(servers or trainers or tasks, key=natural)


def _first_address(cluster: dict[str, str]) -> tuple[str, str]:
    return split_address(cluster[first_task(cluster)])


def collective_scope(cluster: dict[str, str]) -> int:
    """What a cluster's hosts are sure to agree on, however they spell names. It need only be unique within a job."""
    return ev.stable_id(_first_address(cluster)[1] if cluster else "")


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
        host, port = _first_address(cluster)
        job_id = ev.stable_id(short_name(host or job.host.lower()), port)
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
