"""A worker raised, was killed, or left while others needed it."""

from __future__ import annotations

import re
import signal

from tracetui.diagnosis import wording
from tracetui.diagnosis.rules import known_errors
from tracetui.diagnosis.rules.waiting import SAME_STEPS
from tracetui.diagnosis.snapshot import MOST_PARTIES, Snapshot, cited, label, nearest
from tracetui.events import types as ev
from tracetui.events.types import SECOND, Finding, Party
from tracetui.model.live import Collective
from tracetui.model.roster import Lane, Member

_LOST_A_PEER = re.compile(r"^(Unavailable|DeadlineExceeded|Cancelled|Aborted)Error|Collective ops is aborted by")
_SURVIVED = 3 * SECOND
CRASHES = (signal.SIGSEGV, signal.SIGABRT, signal.SIGILL, signal.SIGFPE, 7)  # SIGBUS


def _fatal_error(member: Member) -> ev.Raised | None:
    """The exception that ended it, even where the script or multiprocessing caught it and then exited."""
    error, exit_ = member.error("uncaught"), member.exit
    if not error and exit_ and exit_.code and exit_.code > 0:
        error = member.error("escaped")
        # Its message is recorded only if no work came after it.
        return error if error and error.message and exit_.t - error.t < 30 * SECOND else None
    return error


def _is_victim(member: Member) -> bool:
    if error := _fatal_error(member):
        return bool(member.task and _LOST_A_PEER.search(f"{error.exception} {error.message}"))
    # TensorFlow aborts a process whose coordination service has gone.
    return bool(member.exit and member.exit.code == -signal.SIGABRT and "lost-peer" in member.milestones)


def _left_at(member: Member) -> int | None:
    return min(
        (sign.t for sign in (_fatal_error(member), member.milestones.get("exiting"), member.exit) if sign), default=None
    )


def _survived(job: Snapshot, member: Member) -> bool:
    """Training has gone on, without it or with its successor."""
    successor = job.layout.workers.get(member.worker, member)
    since = successor.task or successor.strategy
    stepped, left = job.model.step_progress, _left_at(member) or job.now
    if stepped > left + _SURVIVED:
        return True
    return (
        successor is not member and since is not None and left < since.t < max(stepped, job.model.collective_progress)
    )


def _needs(job: Snapshot, member: Member, left: int) -> Collective | None:
    """A collective that others entered, and that this member never finished."""
    for collective in (*job.model.failed_collectives, *job.pending):
        unfinished = [
            span for span in collective.spans if span.status != ev.DONE and (span.end or job.now) > left - SECOND
        ]
        # A last collective that it finished may still be finishing elsewhere.
        absent = any(lane.worker == member.worker for lane in job.missing(collective))
        cut = any(span.status == ev.CUT and job.roster.owner(span.track) is member for span in unfinished)
        if unfinished and (cut or (absent and job.observed(member.worker))):
            return collective
    return None


def _held_up(job: Snapshot, member: Member, left: int) -> list[Party]:
    collective = _needs(job, member, left)
    spans = [span for span in collective.spans if job.roster.owner(span.track) is not member] if collective else []
    parties = job.in_collective(spans)
    listed = {party.worker for party in parties}
    for other in job.roster.members.values():
        if other is member or other.helper or other.worker in listed or len(parties) >= MOST_PARTIES:
            continue
        span = job.inside(other, "startup", "coordinator") or next(iter(job.activities(other)), None)
        if error := _is_victim(other) and _fatal_error(other):
            parties.append(
                job.party(job.whole(other.worker), f"then failed with {error.exception}", nearest(error.frames))
            )
        elif span and other.task and job.now - span.begin > SECOND // 2:
            parties.append(job.at_call(other, span))
    return parties


def worker_gone(job: Snapshot) -> Finding | None:
    job_failed = bool(job.roster.finished and job.roster.finished.code)
    gone = [
        (left, member)
        for member in job.roster.members.values()
        if (member.exit or member.errors or "exiting" in member.milestones)
        and not member.helper
        and (member.task or member.strategy or (job_failed and member.error("uncaught")))
        and (left := _left_at(member))
        and not job.told_to_end(left)
        and not _survived(job, member)
        and not (member.exit and job.told_to_end(member.exit.t) and not _fatal_error(member))
    ]
    gone.sort(key=lambda pair: (_is_victim(pair[1]), pair[0]))
    victims = [left for left, member in gone if _is_victim(member)]
    for left, member in gone:
        if _is_victim(member) and job.model.failed_collectives:
            return None  # the failed collective says more
        if error := _fatal_error(member):
            if error.exception != "KeyboardInterrupt":
                return _raised(job, member, error)
            continue
        code = member.exit.code if member.exit else None
        only_serves = not member.strategy and not any(job.model.histories[t.id].collectives for t in member.tracks)
        if only_serves and code != 0 and member.exit:
            # Launchers end their servers with a signal when training is over.
            needed = job.model.progress > left + SECOND // 5 or bool(victims)
            needed |= job.now - left > SECOND // 2 and bool(_held_up(job, member, left))
        else:
            needed = bool(code) or _needs(job, member, left) is not None or any(t > left for t in victims)
            needed |= only_serves and any(job.inside(other, "startup") for other in job.living)
        if needed:
            return _ended(job, member, left)
    return None


def _where_it_was(job: Snapshot, member: Member) -> ev.Frames:
    samples = job.model.stacks.get(member.id)
    recent = samples and member.exit and member.exit.t - samples[-1].t < 30 * SECOND
    main = [thread for thread in samples[-1].threads if thread.name == "MainThread"] if samples and recent else []
    return nearest(main[0].frames) if main else ()


def _ended(job: Snapshot, member: Member, left: int) -> Finding:
    exit_, name = member.exit, member.worker
    code = exit_.code if exit_ else None
    orderly = "exiting" in member.milestones
    how = wording.exit_status(code) if code is not None else "exited" if orderly else "ended abruptly"
    steps = max((job.model.histories[track.id].steps for track in member.tracks), default=0)
    summary = f"{name} {how}" + f" after {wording.plural(steps, 'step')}" * bool(steps)
    collective, waiting = _needs(job, member, left), _held_up(job, member, left)
    evidence = [f"It was pid {member.process.pid} on {member.process.host}."]
    if exit_ and exit_.memory:
        evidence.append(f"It last held {wording.size(exit_.memory)} of memory.")
    if collective:
        others = job.names(job.lane(s) for s in collective.spans if job.roster.owner(s.track) is not member)
        where = wording.at(cited(job.site(collective.spans[0])))
        summary += f"; {wording.has(others, 'needs', 'need')} it in {label(job, collective)}{where}" * bool(others)
    elif waiting:
        summary += f"; {waiting[0].worker} {waiting[0].doing}{wording.at(waiting[0].frames)}"
    kind = "worker-killed"
    if exit_ and exit_.out_of_memory:
        kind, summary = "out-of-memory", summary.replace(how, f"{how}, by the out-of-memory killer,", 1)
        advice = "Give it more memory, or cut its batch size, shuffle buffer, cache or prefetching."
    elif code is not None and -code in CRASHES:
        kind, advice = (
            "worker-crashed",
            "Native code crashed. Read its last output, or run it with `python -X faulthandler`.",
        )
    elif code is not None and code < 0:
        advice = f"Find what sent {wording.signal_name(-code)}: a scheduler's limit, a pre-emption or a person."
        if code == -signal.SIGKILL:
            unknown = exit_ is None or exit_.out_of_memory is None
            advice += (
                " Check `dmesg` for the out-of-memory killer."
                if unknown
                else " The kernel counted no out-of-memory kill."
            )
    elif code:
        kind, advice = "worker-exited", "Read its last output for the reason."
    elif orderly or code == 0:
        kind, advice = "early-exit", f"It reached its end while the others had work left. {SAME_STEPS}"
    else:
        advice = (
            "Python's exit handlers did not run, so a signal, a crash or os._exit ended it. "
            "Its launcher has the status."
        )
    if "fatal" in member.milestones:
        evidence.append(f"TensorFlow: {member.milestones['fatal'].detail}")
    culprit = job.party(job.whole(name), how, _where_it_was(job, member))
    return job.finding(
        kind, "failure", summary, advice, left, evidence=evidence, culprits=[culprit], waiting=waiting,
        collective=collective.key if collective else None,
    )  # fmt: skip


def _raised(job: Snapshot, member: Member, error: ev.Raised) -> Finding:
    if member.uneven and "different number" in error.message:
        return _uneven_calls(job, member, member.uneven, error)
    alike = {
        other.worker: own
        for other in job.roster.members.values()
        if not other.helper and (own := _fatal_error(other)) and own.exception == error.exception
        and [frame.line for frame in own.frames] == [frame.line for frame in error.frames]
    }  # fmt: skip
    who = f"{wording.listed(alike)} raised {error.exception}{wording.at(error.frames)}"
    known = known_errors.explain(error, member)
    waiting = [party for party in _held_up(job, member, error.t) if party.worker not in alike]
    advice = "Fix that error first." + " The other workers' errors and waits follow from it." * bool(waiting)
    return job.finding(
        known.kind if known else "worker-raised",
        "failure",
        f"{who}: {known.cause if known else error.message[:200]}".removesuffix(": "),
        known.advice if known else advice,
        error.t,
        evidence=[f"{error.exception}: {error.message[:600]}"] if known or len(error.message) > 200 else [],
        culprits=[
            job.party(job.whole(worker), f"raised {own.exception}", nearest(own.frames))
            for worker, own in list(alike.items())[:MOST_PARTIES]
        ],
        waiting=waiting,
    )


def _uneven_calls(job: Snapshot, member: Member, uneven: ev.UnevenCalls, error: ev.Raised) -> Finding:
    finished, calling = ([Lane(member.worker, device) for device in side] for side in (uneven.finished, uneven.calling))
    returned = [job.party(lane, "returned without it", nearest(error.frames)) for lane in finished]
    called = [job.party(lane, "made the call", nearest(uneven.frames)) for lane in calling]
    culprits, waiting = (called, returned) if len(called) < len(returned) else (returned, called)
    return job.finding(
        "uneven-calls",
        "failure",
        f"{wording.listed(map(job.name, finished))} skipped the all-reduce or merge_call that "
        f"{wording.listed(map(job.name, calling))} made{wording.at(uneven.frames)}",
        "Every replica must make the same calls, even with an empty batch. Let it contribute zeros, "
        "and not return early.",
        error.t,
        evidence=[f"{error.exception}: {error.message[:300]}"],
        culprits=culprits,
        waiting=waiting,
    )
