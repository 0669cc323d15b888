"""The words for a cluster that never forms."""

from tracetui.diagnosis import wording
from tracetui.diagnosis.frames import nearest
from tracetui.diagnosis.rules.startup import DeviceCountsDiffer, DuplicateTask, SlowStart, SpecsDiffer
from tracetui.diagnosis.sentences import occupations
from tracetui.diagnosis.sentences.narrator import Narrator, Words, words_for
from tracetui.events import types as ev
from tracetui.events.kinds import Fate, FindingKind
from tracetui.model.tasks import is_evaluator

_CHECK_THE_LAUNCH = "Check the launcher and that task's own log, and that the cluster lists only tasks that you start."
_START_A_SERVER = "Have every worker and ps task call tf.distribute.Server(...).join(), before anything slow."
_LEAVE_EVALUATOR_OUT = "An evaluator needs no server: take it out of the cluster spec that the coordinator is given."


@words_for.register
def _duplicate(fact: DuplicateTask, say: Narrator) -> Words:
    pids = " and ".join(f"pid {member.process.pid} on {member.process.host}" for member in fact.claims)
    culprits = [say.party(task.name, "is a duplicate", nearest(task.frames)) for task in fact.claims.values()]
    advice = "Give each process its own task index in TF_CONFIG."
    if fact.unclaimed:
        advice += f" No process seen here is {wording.listed(fact.unclaimed)}."
    return Words(f"two processes have the same task index: {pids} are both {culprits[0].worker}", advice, culprits)


@words_for.register
def _specs_differ(fact: SpecsDiffer, say: Narrator) -> Words:
    odd, usual = fact.odd[0], fact.usual[0]
    differences = [
        f"{name} is {odd.cluster.get(name, 'missing')} for {odd.name}, "
        f"and {usual.cluster.get(name, 'missing')} for {usual.name}."
        for name in usual.cluster | odd.cluster
        if usual.cluster.get(name) != odd.cluster.get(name)
    ]
    blamed, innocent = (fact.odd, fact.usual) if fact.outvoted else (fact.usual + fact.odd, [])
    return Words(
        f"{wording.has(task.name for task in fact.odd)} a different cluster spec from {usual.name}",
        f"{differences[0]} Give every task the same cluster in TF_CONFIG, in the same order.",
        [say.party(task.name, "has its own cluster spec", nearest(task.frames)) for task in blamed],
        [say.party(task.name, "waits for the cluster", nearest(task.frames)) for task in innocent],
        differences[1:8],
    )


@words_for.register
def _device_counts_differ(fact: DeviceCountsDiffer, say: Narrator) -> Words:
    sides, parties = [], []
    for count, members in fact.workers.items():
        devices = wording.plural(count, "device")
        sides.append(f"{wording.has(member.worker for member in members)} {devices}")
        parties.append(
            [say.party(m.worker, f"has {devices}", nearest(m.task.frames if m.task else ())) for m in members]
        )
    usual = parties.pop(0) if len(parties[0]) > len(parties[1]) else []
    return Words(
        f"the workers have different numbers of devices, so their groups never form: {', and '.join(sides)}",
        "Each worker takes its own number for everybody's. If one has lost a GPU, check `nvidia-smi` there. Otherwise "
        "give all the same number of GPUs, with CUDA_VISIBLE_DEVICES.",
        [party for side in parties for party in side],
        usual,
    )


@words_for.register
def _slow_start(fact: SlowStart, say: Narrator) -> Words:
    waiting = {span: say.in_call(span) for span in fact.waits}
    names = [party.worker for party in waiting.values()]
    who = f"{wording.has(names)} waited {say.since(fact.began)}{say.at(fact.waits[0])}"
    summary, advice, culprits = _missing_task(fact, say, who) or _no_connection(fact, say, who)
    blamed = {culprit.worker for culprit in culprits}
    return Words(summary, advice, culprits, [party for party in waiting.values() if party.worker not in blamed])


def _missing_task(fact: SlowStart, say: Narrator, who: str) -> tuple[str, str, list[ev.Party]] | None:
    if dead := fact.dead:
        error = dead.error(Fate.UNCAUGHT)
        how = wording.exit_status(dead.exit.code if dead.exit else None)
        if error:
            how = f"raised {error.exception}: {say.quote(error.message[:200])}"
        culprit = say.party(dead.worker, how, nearest(error.frames) if error else ())
        return f"{dead.worker} {how} before it joined; {who}", _CHECK_THE_LAUNCH, [culprit]
    if fact.kind == FindingKind.TASK_NEVER_STARTED:
        return (
            f"{wording.listed(fact.addresses)} never started; {who}",
            f"Nothing listens at {wording.listed(fact.addresses.values())}. {_CHECK_THE_LAUNCH}",
            [say.party(name, "never started") for name in fact.addresses],
        )
    late = [say.occupied(name, occupation) for name, occupation in fact.late.items()]
    if fact.kind == FindingKind.NO_SERVER:
        remedy = _LEAVE_EVALUATOR_OUT if all(map(is_evaluator, fact.late)) else _START_A_SERVER
        summary = f"{wording.has(fact.late, 'is', 'are')} in the cluster spec, and started no server; {who}"
        return summary, f"A coordinator connects to every task in its spec. {remedy}", late
    if late:
        advice = occupations.advice(*next(iter(fact.late.items())))
        return f"{wording.has(fact.late)} not joined the cluster; {who}", advice, late
    return None


def _no_connection(fact: SlowStart, say: Narrator, who: str) -> tuple[str, str, list[ev.Party]]:
    if fact.proxies:
        variable, value = next(iter(fact.proxies.values()))
        return (
            f"the tasks cannot reach each other, probably because gRPC obeys {variable}={say.quote(value)}; {who}",
            "Unset http_proxy, https_proxy and grpc_proxy for the job, or list every task's host in no_proxy.",
            [say.party(p.worker, "sends its traffic to a proxy", p.frames) for p in map(say.in_call, fact.proxies)],
        )
    if fact.kind == FindingKind.UNOBSERVED_MEMBER:
        advice = "Check that those tasks are running. To see them, trace every task, with a shared key or --hub."
        return f"{who} for the cluster; {wording.has(fact.addresses, 'is', 'are')} not observed", advice, []
    advice = "Check that each address in the cluster spec names the right host, and that no firewall blocks its port."
    return f"every task has started, but they have not connected; {who}", advice, []
