"""What each worker uses, and where its step goes."""

from functools import cached_property
from statistics import fmean

from rich.text import Text

from tracetui.analysis.timing import Use
from tracetui.events import types as ev
from tracetui.events.kinds import FindingKind
from tracetui.model.layout import Lane
from tracetui.views.moment import Moment
from tracetui.views.shares import Shares, mean_shares, share_bar
from tracetui.views.table import BLANK, Cell, Column, FittedTable, Table, sized
from tracetui.views.tables import gpu_trouble
from tracetui.views.text import MUTED, joined, plain

_NARROWEST_BAR = 12


def leaks(moment: Moment) -> list[ev.Finding]:
    return [f for f in moment.findings if f.kind == FindingKind.MEMORY_GROWTH and not ev.is_over(f)]


class Workers:
    """The Overview's table of workers."""

    def __init__(self, moment: Moment, shares: dict[Lane, Shares], has_step_time: bool, margin: int) -> None:
        """`margin` is where the other parts of the Overview start, after their labels."""
        self._moment, self._margin = moment, margin
        self._has_steps = bool(shares) and has_step_time
        self._shares: dict[str, Shares] = {}
        for worker in moment.layout.names:
            own = [shares[lane] for lane in moment.layout.lanes_of(worker) if lane in shares]
            self._shares[worker] = own[0] if len(own) == 1 else mean_shares(own)

    def table(self, most: int) -> tuple[Table, list[list[str]]]:
        """At most this many rows, and the workers of each. If some share a row, the notable ones keep their own."""
        moment, workers = self._moment, self._moment.layout.names
        blamed = {party.worker for note in moment.findings if note.cleared is None for party in note.culprits}
        shown, rest = workers, []
        if len(workers) > most:
            waits = {worker: shares.get(Use.WAIT, 1) for worker, shares in self._shares.items()}
            ranked = sorted(workers, key=lambda worker: (worker not in blamed, round(waits[worker], 1)))
            shown, rest = ranked[: most - 1], ranked[most - 1 :]
        groups = {worker: [worker] for worker in shown}
        if rest:
            groups[f"{len(rest):,} others"] = rest
        rows = [
            [Cell(name, style="bold yellow" if name in blamed else ""), *self._usage_cells(group)]
            for name, group in groups.items()
        ]
        columns = [Column("worker".ljust(self._margin - 2), least=22)]
        columns += [Column(title, numeric=True) for title in ("CPU", "memory", "GPU", "GPU memory")]
        kept = [n for n in range(len(columns)) if any(row[n] != BLANK for row in rows)]
        return Table([columns[n] for n in kept], [[row[n] for n in kept] for row in rows]), list(groups.values())

    def lines(self, width: int, most: int) -> list[Text]:
        """A heading, and at most this many more lines."""
        workers = self._moment.layout.names
        if not workers:
            return []
        table, groups = self.table(most)
        heading, *lines = FittedTable(table, width).lines()
        room = width - heading.cell_len - 2
        if len(workers) < 2 or room < _NARROWEST_BAR or not self._has_steps:
            return [heading, *lines] if len(table.columns) > 1 else []
        bars = (share_bar(mean_shares(self._shares[worker] for worker in group), room) for group in groups)
        heading = joined(heading, plain("  its step", f"bold {MUTED}"))
        return [heading, *(joined(line, bar, between="  ") for line, bar in zip(lines, bars))]

    @cached_property
    def _at_work(self) -> Moment:
        """What a job that has ended used as it exited says nothing."""
        moment = self._moment
        if moment.has_happened(moment.roster.finished) and not moment.verdict:
            at_last_step = Moment(moment.recording, moment.leader.last_step)
            return at_last_step if at_last_step.usage else moment
        return moment

    def _usage_cells(self, workers: list[str]) -> list[Cell]:
        """Means, over these workers and over their GPUs."""
        moment = self._at_work
        usage = [moment.usage[worker] for worker in workers if worker in moment.usage]
        lanes = (number for worker in workers for number in moment.layout.lanes_of_worker.get(worker, ()))
        gpus = [moment.lane_gpus[number] for number in lanes if number in moment.lane_gpus]
        cpu = Cell(f"{fmean(reading.cpu for reading in usage):,.0f}%") if usage else BLANK
        memory = sized(fmean(reading.memory for reading in usage)) if usage else BLANK
        if usage and any(party.worker in workers for leak in leaks(self._moment) for party in leak.culprits):
            memory = Cell(f"↑ {memory.text}", style="yellow")
        return [cpu, memory, *_gpu_cells(gpus)]


def _gpu_cells(gpus: list[ev.GpuSample]) -> list[Cell]:
    busy = [gpu.utilisation for gpu in gpus if gpu.utilisation is not None]
    used = [gpu.memory_used for gpu in gpus if gpu.memory_used is not None]
    figure = f"{fmean(busy):.0f}%" if busy else ""
    utilisation = Cell(figure) if figure else BLANK
    if any(map(gpu_trouble, gpus)):
        utilisation = Cell(f"{figure}!", style="red")
    return [utilisation, sized(fmean(used) if used else None)]
