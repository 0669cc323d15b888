"""A collective that does not finish: a member is absent, members are in different ones, or the transport is stuck."""

from __future__ import annotations

from tracetui.diagnosis import wording
from tracetui.diagnosis.activity import doing, left_the_loop, observations
from tracetui.diagnosis.rules import transport
from tracetui.diagnosis.snapshot import MOST_PARTIES, Scene, cited, describe, label
from tracetui.events import types as ev
from tracetui.events.types import SECOND, Finding, Span
from tracetui.model.live import Meeting
from tracetui.model.roster import Lane

SETTLED = SECOND
"""Arrivals reach us a little apart; after this long, what is missing is really missing."""
_MOST_MEETINGS = 200
SAME_STEPS = (
    "Make every worker take the same number of steps: fix the count in advance, repeat the dataset, or "
    "iterate over strategy.experimental_distribute_dataset, which pads the shorter workers."
)


def stuck_collective(scene: Scene) -> Finding | None:
    meetings = [meeting for meeting in scene.pending[:_MOST_MEETINGS] if meeting.spans]
    if not meetings or scene.now - meetings[0].began < min(SETTLED, scene.stall_after or SETTLED):
        return None
    absences = [(meeting, missing) for meeting in meetings if (missing := scene.missing(meeting))]
    if not absences or (_overdue(scene, meetings[0], []) and meetings[0] is not absences[0][0]):
        return _no_leader(scene, meetings[0]) or (
            transport.stuck(scene, meetings[0]) if _overdue(scene, meetings[0], []) else None
        )
    elsewhere = {scene.lane(s): s for meeting, _ in reversed(absences) for s in meeting.spans if s.status >= ev.OPEN}
    for meeting, missing in absences:
        # Whoever is itself waiting in another collective is a victim.
        if roots := [lane for lane in missing if lane not in elsewhere]:
            if not _overdue(scene, meeting, roots):
                return None
            return _skipped(scene, meeting, roots, "stall") or absent(scene, meeting, roots, "stall")
    meeting, missing = absences[0]
    others = [elsewhere[lane] for lane in missing]
    if scene.now - max(span.begin for span in others) > SETTLED:
        for waited_in, lanes in absences:
            if proven := _skipped(scene, waited_in, lanes, "deadlock", [elsewhere[lane] for lane in lanes]):
                return proven
        # In one function, collectives run side by side, and the other may yet be reached.
        if not any(scene.site(span).traced for span in (*others, *meeting.spans)):
            return _different(scene, meeting, others, "deadlock")
    return _different(scene, meeting, others, "stall") if _overdue(scene, meeting, missing) else None


def _overdue(scene: Scene, meeting: Meeting, missing: list[Lane]) -> bool:
    first = min(meeting.spans, key=lambda span: span.begin)
    # With all present, the time that others took to come is not the transport's.
    since = first.begin if missing else max(span.begin for span in meeting.spans)
    if scene.now - since < scene.threshold(first.site, first.track):
        return False
    members = filter(None, (scene.layout.workers.get(lane.worker) for lane in missing))
    return scene.now - since >= min(map(scene.preparing, members), default=0)


def _arrived(scene: Scene, meeting: Meeting) -> str:
    spans = meeting.spans
    return (
        f"{len(spans)} of {meeting.size or '?'} members entered {label(scene, meeting)}: "
        f"{describe(scene.site(spans[0]))}."
    )


def _who_waits(scene: Scene, meeting: Meeting, severity: ev.Severity) -> str:
    names = scene.names(map(scene.lane, meeting.spans))
    where = wording.at(cited(scene.site(meeting.spans[0])))
    if severity == "failure":
        return f"{wording.listed(names)} gave up waiting{where}"
    return f"{wording.has(names)} waited {scene.waited(meeting.began)}{where}"


def absent(scene: Scene, meeting: Meeting, missing: list[Lane], severity: ev.Severity) -> Finding:
    seen = [lane for lane in missing if scene.observed(lane.worker)]
    if not seen:
        return _unobserved(scene, meeting, missing, severity)
    site = scene.site(meeting.spans[0])
    members = {lane.worker: scene.layout.workers[lane.worker] for lane in seen[:MOST_PARTIES]}
    doings = {worker: doing(scene, member) for worker, member in members.items()}
    worker, first = next(iter(doings.items()))
    advice = f"{scene.names(seen)[0]} {first}. {first.advice}"
    if left_the_loop(first.frames, site.frames):
        steps = max(scene.model.histories[track.id].steps for track in members[worker].tracks)
        after = f" after {wording.plural(steps, 'step')}" if steps else ""
        advice = f"{worker} left the loop early{after}, and is at a later line: it {first}. {SAME_STEPS}"
    unseen = scene.names(lane for lane in missing if lane not in seen)
    return scene.finding(
        "absent-member",
        severity,
        f"{wording.has(scene.names(seen))} not entered {label(scene, meeting)}; {_who_waits(scene, meeting, severity)}",
        advice,
        meeting.began,
        evidence=[
            _arrived(scene, meeting),
            *observations(scene, members[worker]),
            *transport.gpu_trouble(scene, seen),
            *([f"{wording.has(unseen, 'is', 'are')} not observed."] if unseen else []),
        ],
        culprits=[
            scene.party(lane, doings[lane.worker].text, doings[lane.worker].frames) for lane in seen[:MOST_PARTIES]
        ],
        waiting=scene.in_collective(meeting.spans),
        meeting=meeting.key,
    )


def _unobserved(scene: Scene, meeting: Meeting, missing: list[Lane], severity: ev.Severity) -> Finding:
    names = scene.names(missing)
    lost = {m.process.host for lane in missing if (m := scene.layout.workers.get(lane.worker)) and m.out_of_contact}
    advice = (
        f"The hub has lost contact with {wording.listed(sorted(lost))}: check that host and its network link. "
        "Its own recording says what it was doing."
        if lost
        else "Trace every task, with a shared key or --hub, or give all the hosts' recordings to `tracetui report`."
    )
    return scene.finding(
        "unobserved-member",
        severity,
        f"{_who_waits(scene, meeting, severity)} in {label(scene, meeting)}; "
        f"{wording.has(names, 'is', 'are')} not observed",
        advice,
        meeting.began,
        evidence=[_arrived(scene, meeting).replace(" entered ", " were seen to enter ")],
        culprits=[scene.party(lane, "is not observed, and only suspected") for lane in missing[:MOST_PARTIES] if lost],
        waiting=scene.in_collective(meeting.spans),
        meeting=meeting.key,
    )


def _skipped(
    scene: Scene, meeting: Meeting, missing: list[Lane], severity: ev.Severity, now_in: list[Span] | None = None
) -> Finding | None:
    skips = [Span(*row) for row in meeting.rows.values() if row[ev.STATUS] == ev.SKIPPED]
    skips = [span for span in skips if scene.lane(span) in missing]
    if not skips:
        return None
    names = scene.names(map(scene.lane, skips))
    moved_on = f" and went on to {scene.site(now_in[0]).kind} {now_in[0].instance}" if now_in else ""
    return scene.finding(
        "skipped-collective",
        severity,
        f"{wording.listed(names)} skipped {label(scene, meeting)}{moved_on}; {_who_waits(scene, meeting, severity)}",
        "The collective is inside a branch or loop whose condition differs between workers. Move it out of the "
        "branch, or all-reduce the condition first, so that all workers decide alike.",
        meeting.began,
        evidence=[_arrived(scene, meeting), f"On {names[0]}, the function that holds it returned without running it."],
        culprits=scene.in_collective(skips, "skipped"),
        waiting=scene.in_collective(meeting.spans),
        meeting=meeting.key,
    )


def _different(scene: Scene, meeting: Meeting, others: list[Span], severity: ev.Severity) -> Finding:
    ours, theirs = meeting.spans, others
    if ours[0].group == theirs[0].group and ours[0][ev.INSTANCE : ev.TURN + 1] > theirs[0][ev.INSTANCE : ev.TURN + 1]:
        ours, theirs = theirs, ours
    ahead = ours[0].group == theirs[0].group
    if not ahead and len(ours) < len(theirs):
        ours, theirs = theirs, ours
    if not ahead and len(ours) == len(theirs):
        ours, theirs = [], ours + theirs

    def side(spans: list[Span]) -> str:
        site = scene.site(spans[0])
        alike = [span for span in spans if span[ev.GROUP : ev.TURN + 1] == spans[0][ev.GROUP : ev.TURN + 1]]
        who = wording.has(scene.names(map(scene.lane, alike)), "waits", "wait")
        return f"{who} in {site.kind} {spans[0].instance}{wording.at(cited(site))}"

    return scene.finding(
        "different-collectives",
        severity,
        f"members wait in different collectives: {side(others)}, but {side(meeting.spans)}",
        "The member that is ahead has probably skipped a collective in a branch or a shorter loop. " * ahead
        + "Every member must run the same collectives in the same order.",
        meeting.began,
        evidence=[_arrived(scene, meeting)],
        culprits=scene.in_collective(theirs),
        waiting=scene.in_collective(ours),
        meeting=meeting.key,
    )


def _no_leader(scene: Scene, meeting: Meeting) -> Finding | None:
    spans = meeting.spans
    members = list(dict.fromkeys(scene.roster.owner(span.track) for span in spans))
    leaderless = {m.id: m.task for m in members if m.task and not m.task.leader}
    if len(members) < 2 or not leaderless or all(span.start for span in spans):
        return None
    if scene.now - max(span.begin for span in spans) < SETTLED:
        return None
    culprits = [(span, task) for span in spans if (task := leaderless.get(scene.roster.owner(span.track).id))]
    return scene.finding(
        "no-group-leader",
        "deadlock",
        f"all members are in {label(scene, meeting)}, but its group never forms: "
        f"{wording.has(task.name for task in leaderless.values())} no collective_group_leader",
        "Each worker leads its own half-empty group. Give every server and session a config with "
        'config.experimental.collective_group_leader = "/job:worker/replica:0/task:0".',
        meeting.began,
        evidence=[_arrived(scene, meeting), "None of them got past resolving the group."],
        culprits=[
            scene.party(scene.lane(span), "has no group leader", task.frames[:1], cited(scene.site(span)))
            for span, task in culprits[:MOST_PARTIES]
        ],
        waiting=scene.in_collective(span for span in spans if scene.roster.owner(span.track).id not in leaderless),
        meeting=meeting.key,
    )


def failed_collective(scene: Scene) -> Finding | None:
    """A collective ended in an error, such as a timeout, and no worker's death explains it."""
    for meeting in scene.model.failed_meetings:
        failed = [span for span in meeting.spans if span.status == ev.FAILED]
        if not failed or scene.told_to_end(failed[0].end) or scene.model.collective_progress > failed[0].end + SECOND:
            continue
        abort = scene.roster.owner(failed[0].track).milestones.get("aborted")
        if abort is None or abort.detail.startswith(("OUT_OF_RANGE", "CANCELLED")):
            continue
        on_time = Meeting(meeting.key, meeting.site, meeting.size)
        on_time.rows = {t: row for t, row in meeting.rows.items() if row[ev.BEGIN] <= failed[0].end}
        missing = scene.missing(on_time)
        if missing and abort.detail.startswith(("DEADLINE_EXCEEDED", "UNAVAILABLE")):
            finding = _skipped(scene, on_time, missing, "failure") or absent(scene, on_time, missing, "failure")
        elif abort.detail.startswith(("DEADLINE_EXCEEDED", "UNAVAILABLE")):
            finding = transport.stuck(scene, meeting, "failure")
        else:
            finding = scene.finding(
                "collective-failed",
                "failure",
                f"{label(scene, meeting)} failed on {wording.listed(scene.names(map(scene.lane, failed)))}",
                "The cause is unknown beyond TensorFlow's error. No collective works after it: restart the job.",
                meeting.began,
                culprits=scene.in_collective(failed, "failed in"),
                meeting=meeting.key,
            )
        finding.evidence.append(f"TensorFlow: {abort.detail[:300]}")
        return finding
    return None
