"""The figures of a moment: by collective, by replica, by function and by GPU."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import lru_cache

from tracetui.analysis.timing import Use
from tracetui.diagnosis import wording
from tracetui.events import types as ev
from tracetui.events.kinds import Implementation, SiteKind
from tracetui.model.layout import Lane
from tracetui.model.tasks import natural
from tracetui.model.timeline import State
from tracetui.recording.totals import SiteTotals
from tracetui.views.moment import Moment, Unseen, site_place, user_frames
from tracetui.views.states import LOOKS
from tracetui.views.table import BLANK, Cell, Column, Table, count, lasting, sized, worded
from tracetui.views.text import BLAME, MUTED, PLACE, percent

_ENOUGH_TO_TELL = 5
_ONE_OFF = 2
"""A call site with at most this many collectives is not part of the steps."""
_COLLECTIVE_COLUMNS = [
    Column("where", least=16),
    Column("collective", least=28),
    Column("per step", numeric=True),
    Column("count", numeric=True),
    Column("bytes", numeric=True, spare=2),
    Column("p50", numeric=True, spare=1),
    Column("p99", numeric=True, spare=3),
    Column("wait", numeric=True),
    Column("transfer", numeric=True, spare=5),
    Column("bandwidth", numeric=True, spare=4),
    Column("usually last", least=17),
]
_GPU_COLUMNS = [
    Column("GPU"),
    Column("replica"),
    Column("model", spare=5),
    Column("busy", numeric=True),
    Column("memory", numeric=True),
    Column("power", numeric=True, spare=2),
    Column("temp", numeric=True, spare=1),
    Column("PCIe", numeric=True, spare=3),
    Column("NVLink", numeric=True, spare=4),
    Column("trouble", least=18),
]


def signature(site: ev.Site) -> tuple[object, ...]:
    """Equal for sites that a reader would call the same, though their hosts or devices differ."""
    places = tuple(map(wording.place, user_frames(site)))
    return places, site.name, described(site), site.part


def described(site: ev.Site) -> str:
    asides = [wording.purpose(site), "by copies between devices" if site.copy else "", site.part]
    if site.implementation == Implementation.XLA:
        asides.append("compiled by XLA")
    return wording.operation(site) + "".join(f" ({aside})" for aside in asides if aside)


def _share(part: float, whole: float, style: str = "") -> Cell:
    return _thousandths(max(round(1000 * part / whole), part > 0), style) if whole else BLANK


@lru_cache(8192)
def _thousandths(number: int, style: str) -> Cell:
    return Cell(percent(number / 1000), number, style)


def _collective_count(alike: list[SiteTotals], members: int) -> int:
    """Sites that look alike may be hosts' parts of the same collectives, or different collectives of one line."""
    most_at_one_site = max(totals.collectives for totals in alike)
    if len(alike) == 1 or not members:
        return most_at_one_site
    return max(most_at_one_site, sum(totals.parts for totals in alike) // members)


def _merged(alike: list[tuple[ev.Site, SiteTotals]]) -> SiteTotals:
    parts, members = [totals for _, totals in alike], max(site.size for site, _ in alike)
    merged = SiteTotals(collectives=_collective_count(parts, members), durations=Counter(), last=Counter())
    for part in parts:
        merged.count += part.count
        merged.wait += part.wait
        merged.transfer += part.transfer
        merged.unknown += part.unknown
        merged.durations.update(part.durations)
        merged.last.update(part.last)
    return merged


def _time_per_replica(totals: SiteTotals) -> float:
    return (totals.wait + totals.transfer + totals.unknown) * totals.collectives / max(totals.count, 1)


def collectives(moment: Moment, folded: bool = True) -> tuple[Table, list[ev.Site]]:
    """One row for each call site, by its time per step, and the site of each row.

    One-off collectives come last. If they are folded into one row, that has no site.
    """
    alike = defaultdict(list)
    for site_id, totals in moment.totals.sites.items():
        site = moment.roster.site(site_id)
        alike[signature(site)].append((site, totals))
    merged = [(group[0][0], _merged(group)) for group in alike.values()]
    merged.sort(key=lambda pair: (_is_one_off(moment, pair[1]), -_time_per_replica(pair[1]), site_place(pair[0])))
    one_offs = [totals for _, totals in merged if _is_one_off(moment, totals)]
    summed = []
    if folded and len(one_offs) > 1:
        merged, summed = merged[: -len(one_offs)], [_one_off_row(one_offs)]
    rows = [_collective_row(moment, *pair) for pair in merged]
    return Table(_COLLECTIVE_COLUMNS, rows + summed), [site for site, _ in merged]


def _is_one_off(moment: Moment, totals: SiteTotals) -> bool:
    return totals.collectives <= _ONE_OFF and moment.step_count >= _ENOUGH_TO_TELL


def _one_off_row(sites: list[SiteTotals]) -> list[Cell]:
    took = wording.duration(sum(map(_time_per_replica, sites)))
    row = [Cell(f"{len(sites):,} others", style=MUTED), Cell(f"one-off, {took} in all", style=MUTED), BLANK]
    row.append(count(sum(totals.collectives for totals in sites)))
    return row + [BLANK] * (len(_COLLECTIVE_COLUMNS) - len(row))


def _collective_row(moment: Moment, site: ev.Site, totals: SiteTotals) -> list[Cell]:
    payload, took = wording.payload(site), totals.wait + totals.transfer
    unknown = totals.unknown > took
    rate = payload * totals.count * ev.SECOND / totals.transfer if payload and totals.transfer else None
    recurs = totals.count and moment.step_count and not _is_one_off(moment, totals)
    return [
        worded(site_place(site), PLACE),
        Cell(described(site)),
        lasting(_time_per_replica(totals) / moment.step_count if recurs else None),
        count(totals.collectives),
        sized(payload or None),
        lasting(totals.percentile(0.5)),
        lasting(totals.percentile(0.99)),
        Cell("unknown", style=MUTED) if unknown else _share(totals.wait, took, "yellow"),
        BLANK if unknown else _share(totals.transfer, took, "magenta"),
        BLANK if unknown else sized(rate, "/s"),
        BLANK if site.copy else _usually_last(moment, totals),
    ]


def _usually_last(moment: Moment, totals: SiteTotals) -> Cell:
    times = sum(totals.last.values())
    if times < _ENOUGH_TO_TELL:
        return BLANK
    by_lane = Counter[Lane]()
    for track, its_times in totals.last.items():  # a restart gives a lane another track
        by_lane[moment.roster.lane(track)] += its_times
    [(lane, most)] = by_lane.most_common(1)
    share = most / times
    if totals.wait / max(totals.count, 1) < moment.clock_doubt:
        return Cell("too close to call", style=MUTED)
    if share < (0.65 if len(moment.layout.stepping) == 2 else 0.5):
        return Cell("varies", style=MUTED)
    return Cell(f"{moment.name(lane)} {percent(share)}")


def _steps_by_replica(moment: Moment, counted: Counter[Lane]) -> Counter[Lane]:
    """A replica's track counts calls, and its worker's own track counts training steps."""
    steps = Counter[Lane]()
    for lane in moment.layout.replicas:
        trained = counted[Lane(lane.worker, "")]
        steps[lane] = trained if trained and counted[lane] else counted[lane]
    return steps


def replicas(moment: Moment) -> Table:
    """The shares leave start-up and teardown out."""
    steady = moment.timing.steady
    steps, inferred, done = Counter[Lane](), Counter[Lane](), Counter[Lane]()
    for track, totals in moment.tracks.items():
        lane = moment.roster.lane(track)
        steps[lane] += totals.steps
        inferred[lane] += totals.inferred_steps
        done[lane] += totals.collectives
    steps = _steps_by_replica(moment, steps)
    most = max((steps[lane] for lane in moment.layout.replicas), default=0)
    uses = [use for use in Use if use.state <= State.INPUT or any(spent[use] for spent in steady.values())]
    columns = [Column("replica"), Column("host", spare=9), Column("steps", True), Column("collectives", True, 3)]
    columns += [Column(use, True, 0 if use.state <= State.INPUT else 2) for use in uses]
    rows, colours = [], [(use, LOOKS[use.state].colour) for use in uses]
    for number, (lane, spent) in enumerate(steady.items()):
        member, status, whole = moment.workers.get(lane.worker), moment.statuses[number], sum(spent.values())
        figure = f"~{steps[lane]:,}" if inferred[lane] else f"{steps[lane]:,}"
        counted = Cell(figure, steps[lane], "yellow" if steps[lane] < most - 1 else "")
        name = Cell(str(lane), style=BLAME if number in moment.culprits else "")
        host = Cell(member.process.host, style=MUTED) if member else BLANK
        counts = (counted, count(done[lane])) if lane.device else (BLANK, BLANK)
        shares = (_share(spent[use], whole, colour if spent[use] else MUTED) for use, colour in colours)
        rows.append([name, host, *counts, *shares, Cell(status.verb if isinstance(status.state, Unseen) else "")])
    # A host or a state that all share says nothing of any one.
    dull = {n for n in (1, len(columns)) if len({row[n].text for row in rows}) < 2}
    columns.append(Column("state"))
    kept = [n for n in range(len(columns)) if n not in dull]
    return Table([columns[n] for n in kept], [[row[n] for n in kept] for row in rows])


def replica_remarks(moment: Moment) -> list[str]:
    if not any(totals.inferred_steps for totals in moment.tracks.values()):
        return []
    return ["~ Steps with no collective are not seen on each replica. They count for every device that the graph uses."]


def functions(moment: Moment) -> Table:
    """Which replicas ran each function."""
    alike = defaultdict(list)
    for site_id, totals in moment.totals.calls.items():
        site = moment.roster.site(site_id)
        unnamed = "strategy.run" if site.kind == SiteKind.RUN else site.kind
        alike[site_place(site), site.name or unnamed].append(totals)
    rows = []
    for (place, name), group in alike.items():
        runs = Counter[Lane]()
        for track, times in (item for totals in group for item in totals.tracks.items()):
            runs[moment.roster.lane(track)] += times
        stepped = Counter({lane: times for lane, times in runs.items() if lane.device})
        guessed = sum(totals.inferred for totals in group)
        seen = "observed" if not guessed else "inferred" if guessed == stepped.total() else "partly inferred"
        calls, known = count(max((stepped or runs).values(), default=0)), worded(seen if stepped else "", MUTED)
        rows.append([worded(place, PLACE), Cell(name), calls, _who_ran(moment, stepped, runs), known])
    rows.sort(key=lambda row: (row[4] == BLANK, -(row[2].value or 0), row[0].text))
    columns = [
        Column("where"),
        Column("function"),
        Column("calls", True),
        Column("ran on", least=30),
        Column("each replica was", spare=1),
    ]
    return Table(columns, rows)


def _who_ran(moment: Moment, stepped: Counter[Lane], runs: Counter[Lane]) -> Cell:
    def names(lanes: Iterable[Lane]) -> str:
        return wording.listed(sorted(map(moment.name, lanes), key=natural))

    everyone = moment.layout.stepping
    if not stepped:
        return Cell(f"{names(runs)}, outside strategy.run", style=MUTED)
    if absent := [lane for lane in everyone if lane not in stepped]:
        return Cell(f"only {names(stepped)}" if len(stepped) <= len(absent) else f"not {names(absent)}", style="yellow")
    most = max(stepped.values())
    if behind := [lane for lane in everyone if stepped[lane] < most - moment.count_doubt]:
        return Cell(f"all, but less often on {names(behind)}", style="yellow")
    told = f"all {len(everyone):,} replicas" if len(everyone) > 1 else "the one replica"
    return Cell(told if all(name in moment.workers for name in moment.layout.names) else f"{told} seen", style="green")


def gpu_trouble(sample: ev.GpuSample) -> str:
    troubles = [
        sample.fault,
        *(f"Xid {xid}" for xid in sample.xids),
        wording.plural(sample.ecc_errors, "ECC error") if sample.ecc_errors else "",
        *(f"throttled: {reason}" for reason in sample.throttles),
    ]
    return ", ".join(filter(None, troubles))


def gpus(moment: Moment) -> Table:
    users = defaultdict(list)
    for number, sample in moment.lane_gpus.items():
        users[sample.host, sample.address].append(moment.name(moment.layout.lanes[number]))
    several_hosts = len({host for host, _ in moment.gpus}) > 1
    return Table(_GPU_COLUMNS, [_gpu_row(sample, users[gpu], several_hosts) for gpu, sample in moment.gpus.items()])


def _gpu_row(sample: ev.GpuSample, users: list[str], with_host: bool) -> list[Cell]:
    def reading(value: int | None, unit: str) -> Cell:
        return BLANK if value is None else Cell(f"{value}{unit}", value)

    address, used, total = sample.address.lstrip("0").removeprefix(":"), sample.memory_used, sample.memory_total
    peers = f"no peer access to {wording.listed(sample.no_peer_access)}" if sample.no_peer_access else ""
    trouble = ", ".join(filter(None, [gpu_trouble(sample), peers]))
    return [
        Cell(f"{sample.host} {address}" if with_host else address),
        worded(wording.listed(users)),
        Cell(sample.name, style=MUTED),
        reading(sample.utilisation, "%"),
        Cell(f"{used / 2**30:.1f}/{total / 2**30:.0f} GiB", used) if used is not None and total else BLANK,
        reading(sample.watts, " W"),
        reading(sample.celsius, " °C"),
        sized(sample.pcie_rate, "/s"),
        sized(sample.nvlink_rate, "/s"),
        Cell(trouble, style="red") if trouble else Cell("none", style=MUTED),
    ]
