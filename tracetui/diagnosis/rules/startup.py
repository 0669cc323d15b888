"""A cluster that never forms."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from ipaddress import ip_address, ip_network
from itertools import pairwise

from tracetui.diagnosis import thresholds
from tracetui.diagnosis.facts import Fact
from tracetui.diagnosis.occupation import Occupation, occupation_of
from tracetui.diagnosis.snapshot import Snapshot
from tracetui.events.kinds import Fate, FindingKind, MilestoneKind, PortState, Role, Severity, SiteKind
from tracetui.events.types import Span, Task
from tracetui.model.member import Member
from tracetui.model.tasks import is_evaluator


@dataclass(kw_only=True)
class DuplicateTask(Fact):
    """Two processes that had one task index at the same time."""

    claims: dict[Member, Task]
    unclaimed: list[str]


@dataclass(kw_only=True)
class SpecsDiffer(Fact):
    """Tasks whose cluster spec is not the usual one."""

    odd: list[Task]
    usual: list[Task]
    outvoted: bool


@dataclass(kw_only=True)
class DeviceCountsDiffer(Fact):
    """Workers of one strategy that each compute another size for its groups."""

    workers: dict[int, list[Member]]
    """By their number of devices, the commonest first."""


@dataclass(kw_only=True)
class SlowStart(Fact):
    """Tasks that wait for their cluster. The kind says which of the other fields holds the reason."""

    waits: list[Span]
    dead: Member | None = None
    addresses: dict[str, str] = field(default_factory=dict)
    """Of the tasks that never started, or that are not observed."""
    late: dict[str, Occupation] = field(default_factory=dict)
    proxies: dict[Span, tuple[str, str]] = field(default_factory=dict)
    """A variable, and its value."""


def _tasks(job: Snapshot) -> dict[Member, Task]:
    """Once training is under way, the cluster was configured well enough."""
    return {} if job.progress.repeats else {member: member.task for member in job.members if member.task}


def duplicate_task(job: Snapshot) -> Iterator[DuplicateTask]:
    claims = defaultdict(list)
    for member, task in sorted(_tasks(job).items(), key=lambda pair: pair[1].t):
        claims[task.name, task.cluster.get(task.name)].append((member, task))
    for claimants in claims.values():
        for (first, task), (second, again) in pairwise(claimants):
            signs = (first.exit, first.error(Fate.UNCAUGHT), first.milestones.get(MilestoneKind.EXITING))
            if min((sign.t for sign in signs if sign), default=job.now) > again.t + thresholds.OVERLAP:
                yield DuplicateTask(
                    kind=FindingKind.DUPLICATE_TASK,
                    severity=Severity.DEADLOCK,
                    began=again.t,
                    scope=job.attempt_at(task.t) | job.everyone | {second.id},
                    claims={first: task, second: again},
                    unclaimed=[name for name in task.cluster if name not in job.workers],
                )


def specs_differ(job: Snapshot) -> Iterator[SpecsDiffer]:
    # Servers may have sparse specs, and a restarted cluster a new one.
    tasks = {m: task for m, task in _tasks(job).items() if task.role == Role.MEMBER and job.workers.get(m.worker) is m}
    if all(member.strategy for member in tasks) and len({len(task.cluster) for task in tasks.values()}) < 2:
        return  # they have connected, so their addresses are only spelt differently
    if len({id(task.cluster) for task in tasks.values()}) < 2:
        return  # they share one, and comparing thousands of copies would take seconds
    specs = Counter(tuple(task.cluster.items()) for task in tasks.values())
    if len(specs) < 2:
        return
    (common, votes), (_, runner_up) = specs.most_common(2)
    usual = dict(common)
    odd = [t for t in tasks.values() if t.cluster != usual and set(usual.values()) & set(t.cluster.values())]
    if not odd:
        return
    began, proven = max(task.t for task in tasks.values()), odd[0].cluster.keys() != usual.keys()
    settled = job.now - began >= (thresholds.SETTLED if proven else thresholds.STALL_FLOOR)
    if settled or any(member.error(Fate.UNCAUGHT) for member in tasks):
        yield SpecsDiffer(
            kind=FindingKind.CLUSTER_SPECS_DIFFER,
            severity=Severity.DEADLOCK if proven else Severity.STALL,
            began=began,
            scope=job.everyone | {member.id for member in tasks},
            odd=odd,
            usual=[task for task in tasks.values() if task.cluster == usual],
            outvoted=votes > runner_up,
        )


def device_counts_differ(job: Snapshot) -> Iterator[DeviceCountsDiffer]:
    by_count = defaultdict(list)
    for member, task in _tasks(job).items():
        strategy = member.strategy
        is_current = task.role == Role.MEMBER and job.workers.get(member.worker) is member
        if is_current and strategy and strategy.name.startswith("MultiWorker"):
            by_count[len(strategy.replicas)].append(member)
    if len(by_count) < 2:
        return
    began = min((collective.began for collective in job.pending + job.failed), default=job.now)
    if job.failed or job.now - began > thresholds.SETTLED:
        yield DeviceCountsDiffer(
            kind=FindingKind.DEVICE_COUNTS_DIFFER,
            severity=Severity.FAILURE if job.failed else Severity.DEADLOCK,
            began=began,
            scope=job.attempt_at(began) | job.everyone,
            workers=dict(sorted(by_count.items(), key=lambda pair: (-len(pair[1]), -pair[0]))),
        )


def _is_exempt(host: str, entry: str) -> bool:
    """gRPC takes a range of addresses, or the end of a name."""
    try:
        return ip_address(host.strip("[]")) in ip_network(entry, strict=False) if "/" in entry else host.endswith(entry)
    except ValueError:
        return False


def _proxy(task: Task) -> tuple[str, str] | None:
    """The variable that sends this task's gRPC traffic to a proxy, if any."""
    name = next((name for name in ("grpc_proxy", "https_proxy", "http_proxy") if name in task.proxies), "")
    exempt = [e.strip().lower() for e in task.proxies.get("no_grpc_proxy", task.proxies.get("no_proxy", "")).split(",")]
    hosts = {address.rpartition(":")[0].lower() for address in task.cluster.values()}
    covered = all(any(entry and _is_exempt(host, entry) for entry in exempt) for host in hosts)
    return (name, task.proxies[name]) if name and not covered else None


def _starting(job: Snapshot) -> dict[Span, Task]:
    """The waits of members that are held up before their first collective or step."""
    found = {}
    for member in job.living:
        task = member.task
        if not task or (member.strategy and task.role == Role.MEMBER) or job.model.last_work(member):
            continue
        if span := job.inside(member, SiteKind.STARTUP, SiteKind.SESSION, SiteKind.COORDINATOR):
            found[span] = task
    return found


def never_completes(job: Snapshot) -> Iterator[SlowStart]:
    if (held := _starting(job)) and (fact := _why_held(job, held)):
        yield fact


def _why_held(job: Snapshot, held: dict[Span, Task]) -> SlowStart | None:
    began, task = min(span.begin for span in held), next(iter(held.values()))
    waited, patience = job.now - began, job.stall_after or thresholds.BEFORE_LEARNING
    # A coordinator connects to every task in its spec.
    declared = [name for name in task.cluster if task.role == Role.COORDINATOR or not is_evaluator(name)]
    if task.role != Role.MEMBER:  # a chief is no server, and nobody waits for it
        declared = [name for name in declared if not name.startswith("chief")]
    members = {name: job.successor(job.workers[name]) or job.workers[name] for name in declared if name in job.workers}
    late = {name: member for name, member in members.items() if not member.task}
    unseen = {name: task.cluster[name] for name in declared if name not in members}
    absent = {name: address for name, address in unseen.items() if job.roster.ports.get(name) == PortState.CLOSED}
    scope = job.everyone | job.scope(workers=declared)
    fact = SlowStart(kind=FindingKind.UNREACHABLE, began=began, scope=scope, waits=list(held))

    for member in late.values():
        # A launch script may run other Python with the task's TF_CONFIG, and then the task.
        if member.exit and (member.exit.code or waited > patience) and job.now - member.exit.t > thresholds.SETTLED:
            return replace(fact, kind=FindingKind.DIED_AT_START, severity=Severity.FAILURE, dead=member)
    if absent and waited > patience:
        return replace(fact, kind=FindingKind.TASK_NEVER_STARTED, addresses=absent)
    if late:
        if waited < max(patience, min(map(job.preparing, late.values()))):
            return None
        only_evaluators = all(map(is_evaluator, late))
        has_imported = all(member.reached(MilestoneKind.IMPORTED) for member in late.values())
        lacks_server = task.role == Role.COORDINATOR and (only_evaluators or has_imported)
        kind = FindingKind.NO_SERVER if lacks_server else FindingKind.LATE_TASK
        return replace(fact, kind=kind, late={name: occupation_of(job, member) for name, member in late.items()})
    all_here_for = 0 if unseen else job.now - max((m.task.t for m in members.values() if m.task), default=job.now)
    proxies = {span: proxy for span, own in held.items() if (proxy := _proxy(own))}
    if proxies and not absent and (all_here_for > min(patience, thresholds.STALL_FLOOR) or waited > patience):
        return replace(fact, kind=FindingKind.PROXY, proxies=proxies)
    if waited < patience or job.pending or any(job.site(span).kind != SiteKind.STARTUP for span in held):
        return None
    if unseen:
        return replace(fact, kind=FindingKind.UNOBSERVED_MEMBER, addresses=unseen)
    return fact if all_here_for >= patience else None
