"""Which worker and team each process belongs to, and which lanes each worker has."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from tracetui.model.member import Member
from tracetui.model.tasks import is_evaluator, natural

_DEFAULT_WORKER = "worker:0"


class Lane(NamedTuple):
    """A replica, or with no device, a whole worker."""

    worker: str
    device: str

    def __str__(self) -> str:
        return f"{self.worker} {self.device}".strip()

    @property
    def on_gpu(self) -> bool:
        return self.device.startswith("GPU")


def in_order(lanes: Iterable[Lane]) -> list[Lane]:
    return sorted(lanes, key=lambda lane: natural(str(lane)))


class Layout:
    """Workers, their processes and their replicas, as far as they are known."""

    def __init__(self, members: dict[int, Member]) -> None:
        self._members = members
        self.cluster: dict[str, str] = {}
        for cluster in {id(m.task.cluster): m.task.cluster for m in members.values() if m.task}.values():
            self.cluster = cluster | self.cluster
        self.worker_of: dict[int, str] = {}
        self.helpers: set[int] = set()
        for member in members.values():
            self._name(member, members.get(member.process.parent))
        self.workers = self.main_processes(members.values())
        for member in members.values():
            main = self.workers.get(self.worker_of[member.id], member)
            if not (member.task or member.strategy) and _precedence(member)[:2] < _precedence(main)[:2]:
                self.helpers.add(member.id)
        self.teams = self._teams()

        self.lane_of: dict[int, Lane] = {}
        self.replica_ids: dict[Lane, int] = {}
        host_lanes: set[Lane] = set()
        for member in members.values():
            for track in member.tracks:
                if track.device:
                    lane = self.lane_of[track.id] = Lane(track.worker or self.worker_of[member.id], track.device)
                    if member.strategy and track.device in member.strategy.replicas:
                        self.replica_ids[lane] = member.strategy.replicas[track.device]
                    elif _trains_on_gpus(member) and not (lane.on_gpu or track.worker):
                        host_lanes.add(lane)
        self.gpu_tracks = {track for track, lane in self.lane_of.items() if lane.on_gpu}
        self.replicas = in_order(set(self.lane_of.values()))
        self.stepping = [lane for lane in self.replicas if lane in self.replica_ids or lane not in host_lanes]
        """Without the CPU of a worker that trains on GPUs, which takes part only in some collectives."""
        for index, lane in enumerate(self.stepping):
            self.replica_ids.setdefault(lane, index)
        with_replicas = {lane.worker for lane in self.replicas}
        self.names = sorted({*self.workers, *self.cluster, *with_replicas}, key=natural)
        bare = [Lane(name, "") for name in self.names if name not in with_replicas]
        self.lanes = in_order(self.replicas + bare)
        self.lanes_of_worker: dict[str, list[int]] = {}
        for index, lane in enumerate(self.lanes):
            self.lanes_of_worker.setdefault(lane.worker, []).append(index)

    def lanes_of(self, worker: str) -> list[Lane]:
        return [self.lanes[index] for index in self.lanes_of_worker.get(worker, ())]

    def whole(self, worker: str) -> Lane:
        """The worker's replica if it has just one."""
        own = self.lanes_of(worker)
        return own[0] if len(own) == 1 else Lane(worker, "")

    def main_processes(self, members: Iterable[Member]) -> dict[str, Member]:
        """Each worker's main process among these: the latest, if it was restarted."""
        return {self.worker_of[m.id]: m for m in sorted(members, key=_precedence) if m.id not in self.helpers}

    def _name(self, member: Member, parent: Member | None) -> None:
        declared = member.process.task
        inherited = self.worker_of.get(member.process.parent, _DEFAULT_WORKER)
        if member.task:
            worker, helper = member.task.name, False
        elif parent and declared in ("", parent.process.task, inherited):
            # A worker's child is no worker, whatever it makes. A launcher's is, if it has more to show.
            outranks = member.strategy or (member.process.traced and not parent.process.traced)
            worker, helper = inherited, self._is_within_worker(parent) or not outranks
        else:
            worker, helper = declared or _DEFAULT_WORKER, not declared and not member.strategy and bool(self.cluster)
        self.worker_of[member.id] = worker
        if helper:
            self.helpers.add(member.id)

    def _is_within_worker(self, member: Member | None) -> bool:
        seen = set()  # in a damaged recording, a process may be its own ancestor
        while member and not (member.task or member.strategy):
            if member.id in seen:
                return False
            seen.add(member.id)
            member = self._members.get(member.process.parent) if member.id in self.helpers else None
        return member is not None

    def _teams(self) -> list[list[Member]]:
        """Processes that may need each other. An evaluator needs nobody, nor does a strategy outside the cluster."""
        team_of: dict[int, int | str | None] = {}
        teams = defaultdict(list)
        for member in self._members.values():
            parent = self._members.get(member.process.parent)
            if is_evaluator(self.worker_of[member.id]):
                team_of[member.id] = self.worker_of[member.id]
            elif member.task:
                team_of[member.id] = None
            elif self._is_within_worker(parent):
                team_of[member.id] = team_of.get(member.process.parent)
            else:
                team_of[member.id] = member.id if member.strategy else None
            teams[team_of[member.id]].append(member)
        return list(teams.values())


def _trains_on_gpus(member: Member) -> bool:
    return member.strategy is not None and any(device.startswith("GPU") for device in member.strategy.replicas)


def _precedence(member: Member) -> tuple[bool, bool, int]:
    """Of a worker's processes, the highest is its main one."""
    return bool(member.task or member.strategy), member.process.traced, member.started
