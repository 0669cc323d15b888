"""Why the steps are slow. Each cause is told once, and takes in the wait and the slowdown that it leads to."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from tracetui.diagnosis import thresholds
from tracetui.diagnosis.frames import cited
from tracetui.diagnosis.gpu_state import gpu_troubles
from tracetui.diagnosis.inquiry import Found, Inquiry
from tracetui.diagnosis.samples import bursts
from tracetui.diagnosis.snapshot import Snapshot
from tracetui.diagnosis.speed_facts import (
    Culprit,
    EagerSteps,
    Interludes,
    Slow,
    Slowdown,
    SlowInput,
    SlowPython,
    SmallCollectives,
    Straggler,
)
from tracetui.diagnosis.stretches import Stretch
from tracetui.events import types as ev
from tracetui.events.kinds import FindingKind, Phase, SiteKind
from tracetui.model.layout import Lane
from tracetui.model.pace import Floats
from tracetui.model.timeline import State

_WITHIN_STEPS = {
    State.COMPUTE: [State.COMPUTE, State.INFERRED],
    State.WAIT: [State.WAIT],
    State.TRANSFER: [State.TRANSFER],
    State.UNKNOWN: [State.UNKNOWN],
}


def _slow_input(ask: Inquiry) -> Slow | None:
    found = ask.find(FindingKind.SLOW_INPUT, ask.on_the_host(State.INPUT, Phase.INPUT))
    if not found:
        return None
    workers, site = ask.workers_in(State.INPUT, found.stretch), ask.site_in(State.INPUT, found.stretch)
    hot = ask.hot_lines(workers, Phase.INPUT, found.stretch, thresholds.PYTHON_IN_INPUT)
    is_sampled = any(hot.values())
    if ask.is_overhead(found, thresholds.OWN_OVERHEAD if is_sampled else thresholds.FRAMEWORK_OVERHEAD):
        return None
    fetch = cited(site)[:2] if site else ()
    return SlowInput(
        **found.figures,
        culprits=ask.culprits({worker: (*lines, *fetch) for worker, lines in hot.items()}),
        count=len(workers),
        others_wait=ask.others_wait(workers, found),
        is_sampled=is_sampled,
        awaits_samples=not bursts(ask.job, workers, Phase.INPUT, found.stretch.began),
    )


def _slow_python(ask: Inquiry) -> Slow | None:
    found = ask.find(FindingKind.SLOW_PYTHON, ask.on_the_host(State.PYTHON, Phase.PYTHON))
    if not found:
        return None
    workers, step_lines = ask.workers_in(State.PYTHON, found.stretch), ask.step_lines(found.stretch)
    hot = ask.hot_lines(workers, Phase.PYTHON, found.stretch, 0)
    is_sampled, in_framework = any(hot.values()), _is_frameworks(hot, step_lines)
    if in_framework and ask.small[found.stretch.windows].any():
        return None  # it draws the collectives' keys
    is_own = is_sampled and not in_framework
    if ask.is_overhead(found, thresholds.OWN_OVERHEAD if is_own else thresholds.FRAMEWORK_OVERHEAD):
        return None
    return SlowPython(
        **found.figures,
        culprits=ask.culprits({worker: lines or step_lines for worker, lines in hot.items()}),
        count=len(workers),
        others_wait=ask.others_wait(workers, found),
        is_sampled=is_sampled,
        awaits_samples=not is_sampled,
        in_framework=in_framework,
    )


def _is_frameworks(hot: dict[str, ev.Frames], step_lines: ev.Frames) -> bool:
    return bool(step_lines) and {lines[0] for lines in hot.values() if lines} == {step_lines[0]}


def _interludes(ask: Inquiry, kind: FindingKind, state: State) -> Slow | None:
    found = ask.find(kind, ask.outside(state))
    if not found:
        return None
    workers, site = ask.workers_in(state, found.stretch), ask.site_in(state, found.stretch)
    windows = ask.windows[found.stretch.windows]
    times = sum(window.site_counts[site.id] for window in windows) / len(workers) if site else 0
    return Interludes(
        **found.figures,
        culprits=ask.all_at(workers, cited(site) if site else _evaluating_call(ask, found.stretch)),
        count=len(workers),
        others_wait=ask.others_wait(workers, found),
        each=found.stretch.cost / times if times else 0,
    )


def _evaluating_call(ask: Inquiry, stretch: Stretch) -> ev.Frames:
    """A custom loop's evaluation has no span of its own, only calls that learn nothing."""
    evaluating = ask.job.model.evaluating_sites
    return next((cited(site) for site in ask.sites(stretch) if site.id in evaluating), ())


def _eager_steps(ask: Inquiry) -> Slow | None:
    loss = np.array([losses.eager for losses in ask.losses])
    if not loss.any():
        return None
    eager, calls = (bursts(ask.job, ask.workers, phase) for phase in (Phase.EAGER, Phase.CALL))
    in_python = sum(burst.time - burst.computing for burst in eager) / max(sum(b.time for b in eager + calls), 1)
    found = ask.find(FindingKind.EAGER_STEPS, loss * in_python * thresholds.GRAPH_SAVES)
    if not found or ask.is_overhead(found, thresholds.OWN_OVERHEAD):
        return None
    culprits = ask.all_at(ask.workers, ask.step_lines(found.stretch, [SiteKind.RUN]))
    return EagerSteps(**found.figures, culprits=culprits, count=len(ask.workers))


def _small_collectives(ask: Inquiry) -> Slow | None:
    loss = ask.small
    if not loss.any():
        return None
    latest = Stretch(slice(-1, None), ask.windows[0].began, ask.windows[-1].ended, 0)
    if _is_frameworks(ask.hot_lines(ask.workers, Phase.PYTHON, latest, 0), ask.step_lines(latest)):
        loss = loss + ask.on_the_host(State.PYTHON, Phase.PYTHON) * (loss > 0)
    found = ask.find(FindingKind.SMALL_COLLECTIVES, loss)
    if not found:
        return None
    by_lines = Counter[ev.Frames]()
    for site, count in ask.losses[found.stretch.windows][loss[found.stretch.windows].argmax()].small_sites.items():
        by_lines[cited(ask.job.roster.site(site))] += count
    count = sum(losses.small_sites.total() for losses in ask.losses[found.stretch.windows])
    return SmallCollectives(
        **found.figures,
        culprits=ask.all_at(ask.workers, by_lines.most_common(1)[0][0]),
        count=len(ask.workers),
        per_step=count / ask.series.steps[found.stretch.windows].sum(),
    )


def _straggler(ask: Inquiry) -> Slow | None:
    bar = thresholds.GPU_STRAGGLER if ask.on_gpus else thresholds.CPU_STRAGGLER
    lateness = np.array([losses.lateness for losses in ask.losses])
    told = ask.told.get(FindingKind.STRAGGLER)
    first = ask.series.window_at(told.cleared or told.began) if told else 0
    excess = (lateness - bar.share * ask.series.durations[:, None])[first:][::-1].cumsum(axis=0)
    if not len(excess):
        return None
    worst = int((excess[-1] if ask.stands(FindingKind.STRAGGLER) else excess.max(axis=0)).argmax())
    found = ask.find(FindingKind.STRAGGLER, lateness[:, worst], bar)
    if not found or _is_chance(ask, worst, found):
        return None
    windows, late = ask.windows[found.stretch.windows], ask.most(lateness[found.stretch.windows].sum(axis=0))
    gpu_is_slow = 2 * sum(w.gpu_behind[worst] for w in windows) > sum(w.late[worst] for w in windows)
    lanes = late if gpu_is_slow else _whole_workers(ask, late)
    hot = ask.hot_lines([lane.worker for lane in lanes], Phase.CALL, found.stretch, thresholds.PYTHON_IN_STEP)
    step_lines = ask.step_lines(found.stretch)
    return Straggler(
        **found.figures,
        culprits=[Culprit(lane, (*hot[lane.worker], *step_lines)) for lane in lanes[: thresholds.MOST_PARTIES]],
        count=len(lanes),
        others_wait=True,
        is_sampled=any(hot.values()),
        gpu_is_slow=bool(gpu_is_slow),
        gpus=gpu_troubles(ask.job, late),
    )


def _is_chance(ask: Inquiry, lane: int, found: Found) -> bool:
    """On a busy host each is late in turn, and hosts' clocks differ a little."""
    if ask.stands(FindingKind.STRAGGLER):
        return False
    windows, roster = ask.windows[found.stretch.windows], ask.job.roster
    rows = sum(count for window in windows for site, count in window.site_counts.items() if roster.site(site).size)
    doubt = 2 * max((clock.uncertainty for clock in roster.clocks.values()), default=0) * rows / len(ask.lanes)
    own_wait = ask.spent(found.stretch.windows, State.WAIT)[lane]
    by_chance = max(doubt, thresholds.BEYOND_CHANCE * own_wait)
    return found.stretch.cost < by_chance or ask.is_overhead(found, thresholds.STRAGGLER_DELAY)


def _whole_workers(ask: Inquiry, lanes: list[Lane]) -> list[Lane]:
    """A worker stands for its replicas, if all are among these."""
    late, own = Counter(lane.worker for lane in lanes), Counter(lane.worker for lane in ask.lanes)
    whole = ask.job.layout.whole
    return list(dict.fromkeys(whole(lane.worker) if late[lane.worker] == own[lane.worker] else lane for lane in lanes))


def _slowdown(ask: Inquiry, causes: list[Slow]) -> Slow | None:
    """One that no other note tells of."""
    series, kind = ask.series, FindingKind.SLOWDOWN
    free, stop = series.first_free(ask.told.get(kind)), len(ask.windows)
    within = series.durations - np.array([sum(losses.outside.values()) for losses in ask.losses])
    stands = ask.stands(kind)
    onset = series.onset_at(ask.told[kind].began, 0, stop) if stands else series.onset(within, free, stop)
    if onset is None or any(cause.onset and abs(cause.onset.t - onset.t) < thresholds.OVER_AFTER for cause in causes):
        return None
    split = max(series.window_at(onset.t), 1)
    earlier = slice(min(free, split - 1), split)
    loss = within - within[earlier].sum() / series.steps[earlier].sum() * series.steps
    stretch = series.since(loss, onset.t)
    if stretch is None or not (stands or _is_lasting(ask, loss, stretch)):
        return None
    found = ask.found(kind, stretch, series.onset_at(onset.t, free, stretch.windows.stop))
    growth = {
        name: _per_step(ask, stretch.windows, states) - _per_step(ask, earlier, states)
        for name, states in _WITHIN_STEPS.items()
    }
    grew = max(growth, key=lambda name: growth[name].mean())
    workers = list(dict.fromkeys(lane.worker for lane in ask.most(growth[grew].clip(0))))
    hot = ask.hot_lines(workers, Phase.CALL, stretch, thresholds.PYTHON_IN_STEP)
    lines = ask.step_lines(stretch) if grew == State.COMPUTE else _collective_lines(ask, stretch)
    return Slowdown(
        **found.figures,
        culprits=ask.culprits({worker: (*own, *lines) for worker, own in hot.items()}),
        count=len(workers),
        is_sampled=any(hot.values()),
        grew=grew,
        by=float(growth[grew].mean()),
        gpus=gpu_troubles(ask.job, ask.lanes),
    )


def _is_lasting(ask: Inquiry, loss: Floats, stretch: Stretch) -> bool:
    """A function that was traced again is also slow in its next call, which is for the note on retracing."""
    if ask.outside(State.TRACING)[stretch.windows].sum() > thresholds.STILL_COSTLY * stretch.cost:
        return False
    return any(ask.series.is_costly_enough(loss, stretch, bar) for bar in thresholds.SLOWDOWNS)


def _per_step(ask: Inquiry, windows: slice, states: list[State]) -> Floats:
    return np.asarray(sum(ask.spent(windows, state) for state in states) / ask.series.steps[windows].sum())


def _collective_lines(ask: Inquiry, stretch: Stretch) -> ev.Frames:
    return next((cited(site) for site in ask.sites(stretch) if site.size), ask.step_lines(stretch))


def slow_steps(job: Snapshot) -> Iterator[Slow]:
    """A coordinator's workers take their steps each on its own, so nothing that one does is lost to all."""
    pace = job.model.pace
    if len(pace.windows) < thresholds.COSTLY_WINDOWS or not pace.lanes or job.coordinators:
        return
    ask = Inquiry(job)
    answers = [
        _slow_input(ask),
        _slow_python(ask),
        _interludes(ask, FindingKind.FREQUENT_SAVING, State.SAVING),
        _interludes(ask, FindingKind.FREQUENT_EVALUATING, State.EVALUATING),
        _eager_steps(ask),
        _small_collectives(ask),
        _straggler(ask),
    ]
    causes = [cause for cause in answers if cause]
    yield from causes
    if slowdown := _slowdown(ask, causes):
        yield slowdown
