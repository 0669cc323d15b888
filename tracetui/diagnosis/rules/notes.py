"""Things worth knowing that are no fault."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from tracetui.diagnosis import wording
from tracetui.diagnosis.rules import standstill, transport
from tracetui.diagnosis.snapshot import BEFORE_LEARNING, Snapshot, cited
from tracetui.events.types import SECOND, Finding

RETRACES = 5
_STRAGGLER_SHARE = 0.8
_STRAGGLER_COST = 0.1
_CALLS_WITHOUT_RUN = 50
_TIME_TO_PREPARE = 60 * SECOND
Note = tuple[str, Finding]


def notes(job: Snapshot) -> dict[str, Finding]:
    rules = (_limitations, _straggler, _retracing, _idle_replicas, _gpus, _long_pause)
    return {key: finding for rule in rules for key, finding in rule(job)}


def _limitations(job: Snapshot) -> Iterator[Note]:
    for text, t in job.roster.limitations.items():
        yield text, job.finding("not-traced", "note", text, "", t)
    if job.roster.dropped:
        summary = f"{wording.plural(job.roster.dropped, 'event')} lost, because the collector fell behind"
        began = min(member.gap_at for member in job.roster.members.values() if member.gap_at)
        yield (
            "lost",
            job.finding("lost-events", "note", summary, "Counts are too low. No verdict rests on the gap.", began),
        )


def _straggler(job: Snapshot) -> Iterator[Note]:
    window = job.model.lateness
    last, cost = Counter[str](), Counter[str]()
    several = len(job.layout.workers) > 1
    for track, count in window.last.items():
        lane = job.roster.lane(track)
        if lane.device.startswith("GPU"):  # the host only queues the op there, so its arrival proves nothing
            return
        name = lane.worker if several else job.name(lane)
        last[name] += count
        cost[name] += window.cost[track]
    for name, count in last.most_common(1):
        share = cost[name] / (window.ended - window.began)
        doubt = 2 * max((clock.uncertainty for clock in job.roster.clocks.values()), default=0)
        if (
            count >= _STRAGGLER_SHARE * window.collectives
            and share >= _STRAGGLER_COST
            and cost[name] / count > max(doubt, 1000)
        ):
            latest = max(window.last, key=window.last.__getitem__)
            yield "straggler", job.finding(
                "straggler",
                "note",
                f"{name} is a straggler: it arrives last in {count / window.collectives:.0%} of collectives, "
                f"which costs the others {share:.0%} of their time",
                "Compare its input and compute time with the others', and check its host's load.",
                window.began,
                culprits=[job.party(job.roster.lane(latest), "arrives last")],
            )  # fmt: skip


def _retracing(job: Snapshot) -> Iterator[Note]:
    for site_id, count in job.model.calls.items():
        if count < RETRACES or (site := job.roster.site(site_id)).kind != "trace" or not site.name:
            continue
        tracks = [track for track, history in job.model.histories.items() if site_id in history.first_done]
        if count >= RETRACES * len(tracks):
            yield f"retracing {site_id}", job.finding(
                "retracing",
                "note",
                f"{site.name} was traced {count // len(tracks):,} times{wording.at(site.frames)}, which took "
                f"{wording.duration(job.model.call_time[site_id] / len(tracks))}",
                "Pass tensors and not Python numbers, keep shapes fixed, or give the function an input_signature.",
                site.t,
                culprits=[job.party(job.roster.lane(tracks[0]), "retraces", cited(site))],
            )  # fmt: skip


def _idle_replicas(job: Snapshot) -> Iterator[Note]:
    for member in job.layout.workers.values():
        if not member.strategy or len(member.strategy.replicas) < 2:
            continue
        steps = {track.device: job.model.histories[track.id].steps for track in member.tracks}
        idle = [device for device in member.strategy.replicas if not steps.get(device)]
        if not idle:
            continue
        total = len(member.strategy.replicas)
        if len(idle) == total:
            own = {site for track in member.tracks for site in job.model.histories[track.id].first_done}
            calls = (job.model.calls[site] for site in own if job.roster.site(site).kind == "call")
            preparing = not member.exit and job.now - member.strategy.t < _TIME_TO_PREPARE
            if preparing or max(calls, default=0) < _CALLS_WITHOUT_RUN:
                continue
            summary = f"{member.worker} has {total} replicas, but its functions never call strategy.run"
            advice = "They run once, on one device. Call the step through strategy.run."
        else:
            summary = f"{member.worker} runs its steps on {total - len(idle)} of its {total} replicas"
            advice = (
                f"No op of the step is placed on {wording.listed(idle)}. "
                f"Look for a tf.device scope or a test of the replica id."
            )
        yield "idle", job.finding("idle-replicas", "note", summary, advice, member.strategy.t)
        return


def _gpus(job: Snapshot) -> Iterator[Note]:
    for lane in job.layout.replicas if job.model.gpus else ():
        samples = transport.gpu_samples(job, lane)
        if samples and (transport.faults(samples[-1]) or (len(samples) > 2 and all(s.throttles for s in samples))):
            summary = transport.gpu_trouble(job, [lane])[0].removesuffix(".")
            advice = "Check its cooling and power, and that host's kernel log."
            yield f"gpu {lane}", job.finding("gpu-trouble", "note", summary, advice, samples[0].t)


def _long_pause(job: Snapshot) -> Iterator[Note]:
    """Busy outside TensorFlow may be work or an endless loop. It is shown, but is no ground for --kill-after."""
    if job.now - job.model.progress < BEFORE_LEARNING or job.pending or not job.model.repeats:
        return
    members = standstill.trainers(job)
    quiet = standstill.quiet_for(job, members)
    if quiet > max(BEFORE_LEARNING, 2 * job.model.longest(-job.model.progress_site, job.now)):
        busy = [member.worker for member in members if member.busy and not job.activities(member)]
        if busy:
            summary = f"no step for {wording.duration(quiet)}; {wording.has(busy, 'is', 'are')} busy outside TensorFlow"
            yield "pause", job.finding("long-pause", "note", summary, "Take stacks to see where.", job.now - quiet)
