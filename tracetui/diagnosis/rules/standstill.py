"""No member is making progress, although no collective is pending."""

from __future__ import annotations

from tracetui.diagnosis import wording
from tracetui.diagnosis.activity import doing, observations
from tracetui.diagnosis.rules import transport
from tracetui.diagnosis.snapshot import MOST_PARTIES, WHILE_PREPARING, Scene
from tracetui.events import types as ev
from tracetui.model.roster import Member

_TIME_TO_EXIT = 60 * ev.SECOND


def _has_stepped(scene: Scene, member: Member) -> bool:
    return any(scene.model.histories[track.id].steps for track in member.tracks)


def trainers(scene: Scene) -> list[Member]:
    """Servers only serve, and an evaluator may idle for as long as it likes."""
    members = [m for m in scene.living if (m.strategy or scene.inside(m, "session")) and not m.out_of_contact]
    stepping = [
        member for member in members if _has_stepped(scene, member) and not member.worker.startswith("evaluator")
    ]
    return stepping or members


def quiet_for(scene: Scene, members: list[Member]) -> int:
    spans, model = [span for member in members for span in scene.activities(member)], scene.model
    # What other threads do is no progress of an open step's.
    steps = [span for span in spans if span.turn & ev.STEP]
    progress = max(model.step_progress, model.collective_progress) if steps else model.progress
    return scene.now - max([progress, *(span.begin for span in steps or spans), *(m.gap_at for m in members)])


def _patience(scene: Scene, member: Member) -> float:
    activities = scene.activities(member)
    if scene.inside(member, "startup"):
        return float("inf")
    if exiting := member.milestones.get("exiting"):
        return float("inf") if member.busy or scene.now - exiting.t < _TIME_TO_EXIT else 0
    tracks = [track.id for track in member.tracks] or [0]
    sites = [span.site for span in activities] or [-scene.model.progress_site]
    usual = max(scene.threshold(site, track) for site in sites for track in tracks)
    if activities:
        # A call that keeps the CPU busy may just be long, unless it has been seen to be short.
        unknown = member.busy and scene.model.calls[activities[0].site] < 2
        return max(usual, scene.preparing(member), WHILE_PREPARING * unknown)
    # Outside TensorFlow, computing is progress, and so is idling in a notebook or before training.
    interactive = any(job.interactive for job in scene.roster.jobs) and not any(scene.model.activities())
    return (
        usual
        if member.stopped or (_has_stepped(scene, member) and not member.busy and not interactive)
        else float("inf")
    )


def no_progress(scene: Scene) -> ev.Finding | None:
    if scene.pending or scene.now - scene.model.step_progress < min(ev.SECOND, scene.stall_after or ev.SECOND):
        return None
    members = trainers(scene)
    quiet = quiet_for(scene, members)
    working = any(member.vitals and member.vitals.children_busy for member in members)
    if not members or any(quiet < _patience(scene, member) for member in members):
        return None
    if working and quiet < WHILE_PREPARING and not any(map(scene.activities, members)):
        return None
    summary = f"no member has made progress for {wording.duration(quiet)}, and no collective is pending"
    began = scene.now - quiet
    if served := _waiting_for_servers(scene, members, began):
        return served
    members = members[:MOST_PARTIES]
    doings = [doing(scene, member) for member in members]
    kind, advice = "no-progress", f"{members[0].worker} {doings[0]}. {doings[0].advice}"
    evidence = observations(scene, members[0])
    if warning := next(filter(None, map(transport.xla_warning, members)), None):
        kind, summary = "xla-hang", f"an XLA collective has been stuck for {wording.duration(quiet)}"
        advice = "Not every device reached it. Run once with jit_compile=False, which shows who is missing."
        evidence.insert(0, f"XLA: {warning}")
    elif stage := transport.nccl_stage(members, []):
        kind, advice = "nccl-hang", transport.nccl_advice(members)
        summary = f"the step has been stuck in NCCL's {stage} for {wording.duration(quiet)}"
    turns = [scene.inside(member, "turn") for member in members]
    lanes = [scene.lane(turn) if turn else scene.whole(member.worker) for member, turn in zip(members, turns)]
    if len(members) == 1 and turns[0]:
        summary = f"{scene.name(lanes[0])} has held up strategy.run for {wording.duration(quiet)}"
    return scene.finding(
        kind,
        "stall",
        summary,
        advice,
        began,
        evidence=evidence + transport.gpu_trouble(scene, scene.layout.replicas),
        culprits=[scene.party(lane, what.text, what.frames) for lane, what in zip(lanes, doings)],
    )


def _waiting_for_servers(scene: Scene, members: list[Member], began: int) -> ev.Finding | None:
    for member in members:
        if not (member.task and member.task.role == "coordinator" and scene.activities(member)):
            continue
        busy = [scene.site(span).name for span in scene.activities(member) if scene.site(span).kind == "closure"]
        workers = [server.worker for server in scene.living if server.stopped and server is not member] or busy
        if not workers:
            continue
        seen = {w: doing(scene, server) for w in workers if (server := scene.layout.workers.get(w))}
        worker = workers[0]
        wait = scene.inside(member, "coordinator") or scene.activities(member)[0]
        return scene.finding(
            "stuck-server",
            "stall",
            f"{member.worker} has waited {scene.waited(began)} for {wording.listed(workers)}",
            f"{worker} {seen[worker]}. {seen[worker].advice}" if worker in seen else f"{worker} is not observed.",
            began,
            culprits=[
                scene.party(scene.whole(w), *((seen[w].text, seen[w].frames) if w in seen else ("has not answered",)))
                for w in workers[:MOST_PARTIES]
            ],
            waiting=[scene.at_call(member, wait)],
        )
    return None
