"""No member is making progress, although no collective is pending."""

from __future__ import annotations

from tracetui.diagnosis import wording
from tracetui.diagnosis.occupation import doing, observations
from tracetui.diagnosis.rules import transport
from tracetui.diagnosis.snapshot import MOST_PARTIES, WHILE_PREPARING, Snapshot
from tracetui.events import types as ev
from tracetui.model.roster import Member

_TIME_TO_EXIT = 60 * ev.SECOND


def _has_stepped(job: Snapshot, member: Member) -> bool:
    return any(job.model.histories[track.id].steps for track in member.tracks)


def trainers(job: Snapshot) -> list[Member]:
    """Servers only serve, and an evaluator may idle for as long as it likes."""
    members = [m for m in job.living if (m.strategy or job.inside(m, "session")) and not m.out_of_contact]
    stepping = [member for member in members if _has_stepped(job, member) and not member.worker.startswith("evaluator")]
    return stepping or members


def quiet_for(job: Snapshot, members: list[Member]) -> int:
    spans, model = [span for member in members for span in job.activities(member)], job.model
    # What other threads do is no progress of an open step's.
    steps = [span for span in spans if span.flags & ev.STEP]
    progress = max(model.step_progress, model.collective_progress) if steps else model.progress
    return job.now - max([progress, *(span.begin for span in steps or spans), *(m.gap_at for m in members)])


def _patience(job: Snapshot, member: Member) -> float:
    activities = job.activities(member)
    if job.inside(member, "startup"):
        return float("inf")
    if exiting := member.milestones.get("exiting"):
        return float("inf") if member.busy or job.now - exiting.t < _TIME_TO_EXIT else 0
    tracks = [track.id for track in member.tracks] or [0]
    sites = [span.site for span in activities] or [-job.model.progress_site]
    usual = max(job.threshold(site, track) for site in sites for track in tracks)
    if activities:
        # A call that keeps the CPU busy may just be long, unless it has been seen to be short.
        unknown = member.busy and job.model.calls[activities[0].site] < 2
        return max(usual, job.preparing(member), WHILE_PREPARING * unknown)
    # Outside TensorFlow, computing is progress, and so is idling in a notebook or before training.
    interactive = any(job.interactive for job in job.roster.jobs) and not any(job.model.activities())
    return (
        usual if member.stopped or (_has_stepped(job, member) and not member.busy and not interactive) else float("inf")
    )


def no_progress(job: Snapshot) -> ev.Finding | None:
    if job.pending or job.now - job.model.step_progress < min(ev.SECOND, job.stall_after or ev.SECOND):
        return None
    members = trainers(job)
    quiet = quiet_for(job, members)
    working = any(member.vitals and member.vitals.children_busy for member in members)
    if not members or any(quiet < _patience(job, member) for member in members):
        return None
    if working and quiet < WHILE_PREPARING and not any(map(job.activities, members)):
        return None
    summary = f"no member has made progress for {wording.duration(quiet)}, and no collective is pending"
    began = job.now - quiet
    if served := _waiting_for_servers(job, members, began):
        return served
    members = members[:MOST_PARTIES]
    doings = [doing(job, member) for member in members]
    kind, advice = "no-progress", f"{members[0].worker} {doings[0]}. {doings[0].advice}"
    evidence = observations(job, members[0])
    if warning := next(filter(None, map(transport.xla_warning, members)), None):
        kind, summary = "xla-hang", f"an XLA collective has been stuck for {wording.duration(quiet)}"
        advice = "Not every device reached it. Run once with jit_compile=False, which shows who is missing."
        evidence.insert(0, f"XLA: {warning}")
    elif stage := transport.nccl_stage(members, []):
        kind, advice = "nccl-hang", transport.nccl_advice(members)
        summary = f"the step has been stuck in NCCL's {stage} for {wording.duration(quiet)}"
    turns = [job.inside(member, "turn") for member in members]
    lanes = [job.lane(turn) if turn else job.whole(member.worker) for member, turn in zip(members, turns)]
    if len(members) == 1 and turns[0]:
        summary = f"{job.name(lanes[0])} has held up strategy.run for {wording.duration(quiet)}"
    return job.finding(
        kind,
        "stall",
        summary,
        advice,
        began,
        evidence=evidence + transport.gpu_trouble(job, job.layout.replicas),
        culprits=[job.party(lane, what.text, what.frames) for lane, what in zip(lanes, doings)],
    )


def _waiting_for_servers(job: Snapshot, members: list[Member], began: int) -> ev.Finding | None:
    for member in members:
        if not (member.task and member.task.role == "coordinator" and job.activities(member)):
            continue
        busy = [job.site(span).name for span in job.activities(member) if job.site(span).kind == "closure"]
        workers = [server.worker for server in job.living if server.stopped and server is not member] or busy
        if not workers:
            continue
        seen = {w: doing(job, server) for w in workers if (server := job.layout.workers.get(w))}
        worker = workers[0]
        wait = job.inside(member, "coordinator") or job.activities(member)[0]
        return job.finding(
            "stuck-server",
            "stall",
            f"{member.worker} has waited {job.waited(began)} for {wording.listed(workers)}",
            f"{worker} {seen[worker]}. {seen[worker].advice}" if worker in seen else f"{worker} is not observed.",
            began,
            culprits=[
                job.party(job.whole(w), *((seen[w].text, seen[w].frames) if w in seen else ("has not answered",)))
                for w in workers[:MOST_PARTIES]
            ],
            waiting=[job.at_call(member, wait)],
        )
    return None
