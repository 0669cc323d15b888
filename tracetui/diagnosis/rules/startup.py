"""A cluster that never forms."""

from __future__ import annotations

from collections import Counter, defaultdict
from itertools import pairwise

from tracetui.diagnosis import wording
from tracetui.diagnosis.occupation import doing
from tracetui.diagnosis.snapshot import BEFORE_LEARNING, MOST_PARTIES, STALL_FLOOR, Snapshot, nearest
from tracetui.events import types as ev
from tracetui.events.types import SECOND, Finding, Span, Task
from tracetui.model.roster import Member

_CHECK_THE_LAUNCH = "Check the launcher and that task's own log, and that the cluster lists only tasks that you start."


def _with_tasks(job: Snapshot) -> list[tuple[Member, Task]]:
    return [(member, member.task) for member in job.roster.members.values() if member.task]


def _left_at(member: Member, now: int) -> int:
    signs = (member.exit, member.error("uncaught"), member.milestones.get("exiting"))
    return min((sign.t for sign in signs if sign), default=now)


def _party(job: Snapshot, task: Task, text: str) -> ev.Party:
    return job.party(job.whole(task.name), text, nearest(task.frames))


def misconfigured(job: Snapshot) -> Finding | None:
    if job.model.repeats:
        return None
    return _duplicate(job) or _specs_differ(job)


def _duplicate(job: Snapshot) -> Finding | None:
    claims = defaultdict(list)
    for member, task in sorted(_with_tasks(job), key=lambda pair: pair[1].t):
        claims[task.name, task.cluster.get(task.name)].append((member, task))
    for claimants in claims.values():
        for (first, task), (second, again) in pairwise(claimants):
            if _left_at(first, job.now) > again.t + SECOND // 2:
                pids = " and ".join(f"pid {m.process.pid} on {m.process.host}" for m in (first, second))
                unclaimed = [name for name in task.cluster if name not in job.layout.workers]
                return job.finding(
                    "duplicate-task",
                    "deadlock",
                    f"two processes have the same task index: {pids} are both {task.name}",
                    "Give each process its own task index in TF_CONFIG."
                    + f" No process seen here is {wording.listed(unclaimed)}." * bool(unclaimed),
                    again.t,
                    culprits=[_party(job, t, "is a duplicate") for t in (task, again)],
                )
    return None


def _specs_differ(job: Snapshot) -> Finding | None:
    # Servers may have sparse specs, and a restarted cluster a new one.
    pairs = [
        (m, task) for m, task in _with_tasks(job) if task.role == "member" and job.layout.workers.get(m.worker) is m
    ]
    if all(member.strategy for member, _ in pairs) and len({len(task.cluster) for _, task in pairs}) < 2:
        return None  # they have connected, so their addresses are only spelt differently
    specs = Counter(tuple(task.cluster.items()) for _, task in pairs)
    if len(specs) < 2:
        return None
    (common, votes), (_, runner_up) = specs.most_common(2)
    usual = dict(common)
    odd = [
        task for _, task in pairs if task.cluster != usual and not set(usual.values()).isdisjoint(task.cluster.values())
    ]
    began = max(task.t for _, task in pairs)
    if not odd:
        return None
    proven = odd[0].cluster.keys() != usual.keys()
    if job.now - began < (SECOND if proven else STALL_FLOOR) and not any(m.error("uncaught") for m, _ in pairs):
        return None
    other = next(task for _, task in pairs if task.cluster == usual)
    differences = [
        f"{name} is {odd[0].cluster.get(name, 'missing')} for {odd[0].name}, "
        f"and {usual.get(name, 'missing')} for {other.name}."
        for name in {**usual, **odd[0].cluster}
        if usual.get(name) != odd[0].cluster.get(name)
    ]
    blamed = odd if votes > runner_up else [task for _, task in pairs]
    return job.finding(
        "cluster-specs-differ",
        "deadlock" if proven else "stall",
        f"{wording.has(task.name for task in odd)} a different cluster spec from {other.name}",
        f"{differences[0]} Give every task the same cluster in TF_CONFIG, in the same order.",
        began,
        evidence=differences[1:8],
        culprits=[_party(job, task, "has its own cluster spec") for task in blamed[:MOST_PARTIES]],
        waiting=[_party(job, task, "waits for the cluster") for _, task in pairs[:MOST_PARTIES] if task not in blamed],
    )


def _proxy(task: Task) -> str:
    """The variable that sends this task's gRPC traffic to a proxy, if any."""
    name = next((name for name in ("grpc_proxy", "https_proxy", "http_proxy") if name in task.proxies), "")
    exempt = [e.strip().lower() for e in task.proxies.get("no_grpc_proxy", task.proxies.get("no_proxy", "")).split(",")]
    hosts = {address.rpartition(":")[0].lower() for address in task.cluster.values()}
    covered = all(any(entry and host.endswith(entry) for entry in exempt) for host in hosts)
    return f"{name}={task.proxies[name]}" if name and not covered else ""


def starting(job: Snapshot) -> list[tuple[Member, Task, Span]]:
    """The members that are held up before their first collective or step."""
    found = []
    for member in job.living:
        task = member.task
        if task and not (member.strategy and task.role == "member"):
            stepped = any(
                job.model.histories[t.id].steps or job.model.histories[t.id].collectives for t in member.tracks
            )
            span = None if stepped else job.inside(member, "startup", "session", "coordinator")
            found += [(member, task, span)] if span else []
    return found


def never_completes(job: Snapshot) -> Finding | None:
    held = starting(job)
    if not held:
        return None
    began = min(span.begin for _, _, span in held)
    waited, patience = job.now - began, job.stall_after or BEFORE_LEARNING
    who = f"{wording.has(member.worker for member, _, _ in held)} waited {job.waited(began)}"
    who += wording.at(nearest(job.site(held[0][2]).frames))
    waiting = [job.at_call(member, span) for member, _, span in held[:MOST_PARTIES]]
    declared = [name for name in held[0][1].cluster if not name.startswith("evaluator")]
    if held[0][1].role != "member":  # a chief is no server, and nobody waits for it
        declared = [name for name in declared if not name.startswith("chief")]
    members = {name: job.layout.workers.get(name) for name in declared}
    late = {name: member for name, member in members.items() if member and not member.task}
    unseen = [name for name, member in members.items() if not member]
    absent = [name for name in unseen if job.roster.ports.get(name) == "closed"]

    def finding(kind: str, severity: ev.Severity, summary: str, advice: str, culprits: list[ev.Party]) -> Finding:
        innocent = [party for party in waiting if party.worker not in {culprit.worker for culprit in culprits}]
        return job.finding(kind, severity, summary, advice, began, culprits=culprits[:MOST_PARTIES], waiting=innocent)

    for name, member in late.items():
        # A launch script may run other Python with the task's TF_CONFIG, and then the task.
        if member.exit and (member.exit.code or waited > patience) and job.now - member.exit.t > SECOND:
            error = member.error("uncaught")
            how = f"raised {error.exception}: {error.message[:200]}" if error else wording.exit_status(member.exit.code)
            culprit = job.party(job.whole(name), how, nearest(error.frames) if error else ())
            return finding(
                "died-at-start", "failure", f"{name} {how} before it joined; {who}", _CHECK_THE_LAUNCH, [culprit]
            )
    if absent and waited > patience:
        addresses = wording.listed(held[0][1].cluster[name] for name in absent)
        return finding(
            "task-never-started",
            "stall",
            f"{wording.listed(absent)} never started; {who}",
            f"Nothing listens at {addresses}. {_CHECK_THE_LAUNCH}",
            [job.party(job.whole(name), "never started") for name in absent],
        )
    if late:
        if waited < max(patience, min(map(job.preparing, late.values()))):
            return None
        doings = {name: doing(job, member) for name, member in list(late.items())[:MOST_PARTIES]}
        name, first = next(iter(doings.items()))
        culprits = [job.party(job.whole(name), what.text, what.frames) for name, what in doings.items()]
        return finding(
            "late-task",
            "stall",
            f"{wording.has(late)} not joined the cluster; {who}",
            f"{name} {first}. {first.advice}",
            culprits,
        )
    proxied = [(member, task, span) for member, task, span in held if _proxy(task)]
    all_here = job.now - max(m.task.t for m in members.values() if m and m.task) if declared and not unseen else 0
    if proxied and not absent and (all_here > min(patience, STALL_FLOOR) or waited > patience):
        return finding(
            "proxy",
            "stall",
            f"the tasks cannot reach each other, probably because gRPC obeys {_proxy(proxied[0][1])}; {who}",
            "Unset http_proxy, https_proxy and grpc_proxy for the job, or list every task's host in no_proxy.",
            [
                job.party(job.whole(m.worker), "sends its traffic to a proxy", nearest(job.site(s).frames))
                for m, _, s in proxied
            ],
        )
    if waited < patience or job.pending or any(job.site(span).kind != "startup" for _, _, span in held):
        return None
    if unseen:
        advice = "Check that those tasks are running. To see them, trace every task, with a shared key or --hub."
        return finding(
            "unobserved-member",
            "stall",
            f"{who} for the cluster; {wording.has(unseen, 'is', 'are')} not observed",
            advice,
            [],
        )
    if all_here < patience:
        return None
    advice = "Check that each address in the cluster spec names the right host, and that no firewall blocks its port."
    return finding("unreachable", "stall", f"every task has started, but they have not connected; {who}", advice, [])
