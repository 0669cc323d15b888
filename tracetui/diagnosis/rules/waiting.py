"""A collective that does not finish: a member is absent, members are in different ones, or the transport is stuck."""

from __future__ import annotations

from tracetui.diagnosis import wording
from tracetui.diagnosis.occupation import doing, left_the_loop, observations
from tracetui.diagnosis.rules import transport
from tracetui.diagnosis.snapshot import MOST_PARTIES, Snapshot, cited, describe, label
from tracetui.events import types as ev
from tracetui.events.types import SECOND, Finding, Span
from tracetui.model.live import Collective
from tracetui.model.roster import Lane

SETTLED = SECOND
"""Arrivals reach us a little apart; after this long, what is missing is really missing."""
_MOST_COLLECTIVES = 200
SAME_STEPS = (
    "Make every worker take the same number of steps: fix the count in advance, repeat the dataset, or "
    "iterate over strategy.experimental_distribute_dataset, which pads the shorter workers."
)


def stuck_collective(job: Snapshot) -> Finding | None:
    collectives = [collective for collective in job.pending[:_MOST_COLLECTIVES] if collective.spans]
    if not collectives or job.now - collectives[0].began < min(SETTLED, job.stall_after or SETTLED):
        return None
    absences = [(collective, missing) for collective in collectives if (missing := job.missing(collective))]
    if not absences or (_overdue(job, collectives[0], []) and collectives[0] is not absences[0][0]):
        return _no_leader(job, collectives[0]) or (
            transport.stuck(job, collectives[0]) if _overdue(job, collectives[0], []) else None
        )
    elsewhere = {
        job.lane(s): s for collective, _ in reversed(absences) for s in collective.spans if s.status >= ev.OPEN
    }
    for collective, missing in absences:
        # Whoever is itself waiting in another collective is a victim.
        if roots := [lane for lane in missing if lane not in elsewhere]:
            if not _overdue(job, collective, roots):
                return None
            return _skipped(job, collective, roots, "stall") or absent(job, collective, roots, "stall")
    collective, missing = absences[0]
    others = [elsewhere[lane] for lane in missing]
    if job.now - max(span.begin for span in others) > SETTLED:
        for waited_in, lanes in absences:
            if proven := _skipped(job, waited_in, lanes, "deadlock", [elsewhere[lane] for lane in lanes]):
                return proven
        # In one function, collectives run side by side, and the other may yet be reached.
        if not any(job.site(span).traced for span in (*others, *collective.spans)):
            return _different(job, collective, others, "deadlock")
    return _different(job, collective, others, "stall") if _overdue(job, collective, missing) else None


def _overdue(job: Snapshot, collective: Collective, missing: list[Lane]) -> bool:
    first = min(collective.spans, key=lambda span: span.begin)
    # With all present, the time that others took to come is not the transport's.
    since = first.begin if missing else max(span.begin for span in collective.spans)
    if job.now - since < job.threshold(first.site, first.track):
        return False
    members = filter(None, (job.layout.workers.get(lane.worker) for lane in missing))
    return job.now - since >= min(map(job.preparing, members), default=0)


def _arrived(job: Snapshot, collective: Collective) -> str:
    spans = collective.spans
    return (
        f"{len(spans)} of {collective.size or '?'} members entered {label(job, collective)}: "
        f"{describe(job.site(spans[0]))}."
    )


def _who_waits(job: Snapshot, collective: Collective, severity: ev.Severity) -> str:
    names = job.names(map(job.lane, collective.spans))
    where = wording.at(cited(job.site(collective.spans[0])))
    if severity == "failure":
        return f"{wording.listed(names)} gave up waiting{where}"
    return f"{wording.has(names)} waited {job.waited(collective.began)}{where}"


def absent(job: Snapshot, collective: Collective, missing: list[Lane], severity: ev.Severity) -> Finding:
    seen = [lane for lane in missing if job.observed(lane.worker)]
    if not seen:
        return _unobserved(job, collective, missing, severity)
    site = job.site(collective.spans[0])
    members = {lane.worker: job.layout.workers[lane.worker] for lane in seen[:MOST_PARTIES]}
    doings = {worker: doing(job, member) for worker, member in members.items()}
    worker, first = next(iter(doings.items()))
    advice = f"{job.names(seen)[0]} {first}. {first.advice}"
    if left_the_loop(first.frames, site.frames):
        steps = max(job.model.histories[track.id].steps for track in members[worker].tracks)
        after = f" after {wording.plural(steps, 'step')}" if steps else ""
        advice = f"{worker} left the loop early{after}, and is at a later line: it {first}. {SAME_STEPS}"
    unseen = job.names(lane for lane in missing if lane not in seen)
    return job.finding(
        "absent-member",
        severity,
        f"{wording.has(job.names(seen))} not entered {label(job, collective)}; {_who_waits(job, collective, severity)}",
        advice,
        collective.began,
        evidence=[
            _arrived(job, collective),
            *observations(job, members[worker]),
            *transport.gpu_trouble(job, seen),
            *([f"{wording.has(unseen, 'is', 'are')} not observed."] if unseen else []),
        ],
        culprits=[
            job.party(lane, doings[lane.worker].text, doings[lane.worker].frames) for lane in seen[:MOST_PARTIES]
        ],
        waiting=job.in_collective(collective.spans),
        collective=collective.key,
    )


def _unobserved(job: Snapshot, collective: Collective, missing: list[Lane], severity: ev.Severity) -> Finding:
    names = job.names(missing)
    lost = {m.process.host for lane in missing if (m := job.layout.workers.get(lane.worker)) and m.out_of_contact}
    advice = (
        f"The hub has lost contact with {wording.listed(sorted(lost))}: check that host and its network link. "
        "Its own recording says what it was doing."
        if lost
        else "Trace every task, with a shared key or --hub, or give all the hosts' recordings to `tracetui report`."
    )
    return job.finding(
        "unobserved-member",
        severity,
        f"{_who_waits(job, collective, severity)} in {label(job, collective)}; "
        f"{wording.has(names, 'is', 'are')} not observed",
        advice,
        collective.began,
        evidence=[_arrived(job, collective).replace(" entered ", " were seen to enter ")],
        culprits=[job.party(lane, "is not observed, and only suspected") for lane in missing[:MOST_PARTIES] if lost],
        waiting=job.in_collective(collective.spans),
        collective=collective.key,
    )


def _skipped(
    job: Snapshot, collective: Collective, missing: list[Lane], severity: ev.Severity, now_in: list[Span] | None = None
) -> Finding | None:
    skips = [Span(*row) for row in collective.rows.values() if row[ev.STATUS] == ev.SKIPPED]
    skips = [span for span in skips if job.lane(span) in missing]
    if not skips:
        return None
    names = job.names(map(job.lane, skips))
    moved_on = f" and went on to {job.site(now_in[0]).kind} {now_in[0].instance}" if now_in else ""
    return job.finding(
        "skipped-collective",
        severity,
        f"{wording.listed(names)} skipped {label(job, collective)}{moved_on}; {_who_waits(job, collective, severity)}",
        "The collective is inside a branch or loop whose condition differs between workers. Move it out of the "
        "branch, or all-reduce the condition first, so that all workers decide alike.",
        collective.began,
        evidence=[_arrived(job, collective), f"On {names[0]}, the function that holds it returned without running it."],
        culprits=job.in_collective(skips, "skipped"),
        waiting=job.in_collective(collective.spans),
        collective=collective.key,
    )


def _different(job: Snapshot, collective: Collective, others: list[Span], severity: ev.Severity) -> Finding:
    ours, theirs = collective.spans, others
    if (
        ours[0].group == theirs[0].group
        and ours[0][ev.INSTANCE : ev.REPEAT + 1] > theirs[0][ev.INSTANCE : ev.REPEAT + 1]
    ):
        ours, theirs = theirs, ours
    ahead = ours[0].group == theirs[0].group
    if not ahead and len(ours) < len(theirs):
        ours, theirs = theirs, ours
    if not ahead and len(ours) == len(theirs):
        ours, theirs = [], ours + theirs

    def side(spans: list[Span]) -> str:
        site = job.site(spans[0])
        alike = [span for span in spans if span[ev.GROUP : ev.REPEAT + 1] == spans[0][ev.GROUP : ev.REPEAT + 1]]
        who = wording.has(job.names(map(job.lane, alike)), "waits", "wait")
        return f"{who} in {site.kind} {spans[0].instance}{wording.at(cited(site))}"

    return job.finding(
        "different-collectives",
        severity,
        f"members wait in different collectives: {side(others)}, but {side(collective.spans)}",
        "The member that is ahead has probably skipped a collective in a branch or a shorter loop. " * ahead
        + "Every member must run the same collectives in the same order.",
        collective.began,
        evidence=[_arrived(job, collective)],
        culprits=job.in_collective(theirs),
        waiting=job.in_collective(ours),
        collective=collective.key,
    )


def _no_leader(job: Snapshot, collective: Collective) -> Finding | None:
    spans = collective.spans
    members = list(dict.fromkeys(job.roster.owner(span.track) for span in spans))
    leaderless = {m.id: m.task for m in members if m.task and not m.task.leader}
    if len(members) < 2 or not leaderless or all(span.start for span in spans):
        return None
    if job.now - max(span.begin for span in spans) < SETTLED:
        return None
    culprits = [(span, task) for span in spans if (task := leaderless.get(job.roster.owner(span.track).id))]
    return job.finding(
        "no-group-leader",
        "deadlock",
        f"all members are in {label(job, collective)}, but its group never forms: "
        f"{wording.has(task.name for task in leaderless.values())} no collective_group_leader",
        "Each worker leads its own half-empty group. Give every server and session a config with "
        'config.experimental.collective_group_leader = "/job:worker/replica:0/task:0".',
        collective.began,
        evidence=[_arrived(job, collective), "None of them got past resolving the group."],
        culprits=[
            job.party(job.lane(span), "has no group leader", task.frames[:1], cited(job.site(span)))
            for span, task in culprits[:MOST_PARTIES]
        ],
        waiting=job.in_collective(span for span in spans if job.roster.owner(span.track).id not in leaderless),
        collective=collective.key,
    )


def failed_collective(job: Snapshot) -> Finding | None:
    """A collective ended in an error, such as a timeout, and no worker's death explains it."""
    for collective in job.model.failed_collectives:
        failed = [span for span in collective.spans if span.status == ev.FAILED]
        if not failed or job.told_to_end(failed[0].end) or job.model.collective_progress > failed[0].end + SECOND:
            continue
        abort = job.roster.owner(failed[0].track).milestones.get("aborted")
        if abort is None or abort.detail.startswith(("OUT_OF_RANGE", "CANCELLED")):
            continue
        on_time = Collective(collective.key, collective.site, collective.size)
        on_time.rows = {t: row for t, row in collective.rows.items() if row[ev.BEGIN] <= failed[0].end}
        missing = job.missing(on_time)
        if missing and abort.detail.startswith(("DEADLINE_EXCEEDED", "UNAVAILABLE")):
            finding = _skipped(job, on_time, missing, "failure") or absent(job, on_time, missing, "failure")
        elif abort.detail.startswith(("DEADLINE_EXCEEDED", "UNAVAILABLE")):
            finding = transport.stuck(job, collective, "failure")
        else:
            finding = job.finding(
                "collective-failed",
                "failure",
                f"{label(job, collective)} failed on {wording.listed(job.names(map(job.lane, failed)))}",
                "The cause is unknown beyond TensorFlow's error. No collective works after it: restart the job.",
                collective.began,
                culprits=job.in_collective(failed, "failed in"),
                collective=collective.key,
            )
        finding.evidence.append(f"TensorFlow: {abort.detail[:300]}")
        return finding
    return None
