"""Readings of mirrored variables, folded: which copies agreed at which moments, and which are no longer finite."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from tracetui.events import types as ev
from tracetui.model.member import Member
from tracetui.model.roster import Roster
from tracetui_probes.silent import FIRST_LOCAL

BITS_APART = 15
"""Of a digest's 60. Unrelated values differ in about half, and those within a tenth of the tolerance in one or two."""
_MOST_MOMENTS, _LATEST_MOMENTS = 100, 16
_MOST_EMPTY_BATCHES = 32


class Side(NamedTuple):
    """The processes whose copies of a variable agree with one digest."""

    digest: ev.Digest
    secret: int
    processes: list[int]

    def is_apart(self, digest: ev.Digest, secret: int) -> bool | None:
        """None if the two cannot be compared."""
        if secret == self.secret:
            return (digest.keyed ^ self.digest.keyed).bit_count() >= BITS_APART
        if digest.plain is None or self.digest.plain is None:
            return None
        return (digest.plain ^ self.digest.plain).bit_count() >= BITS_APART


@dataclass(eq=False)
class Moment:
    """The readings that workers took at one place in the program."""

    first: ev.Reading
    t: int = 0
    """Of the latest."""
    altered: bool = False
    sides: dict[int, list[Side]] = field(default_factory=dict)
    """By variable."""
    split: dict[int, dict[int, tuple[int, ...]]] = field(default_factory=dict)
    """By variable and process, the side of each replica, where those of one process differ."""
    apart: set[int] = field(default_factory=set)
    batches: dict[int, ev.BatchDigest] = field(default_factory=dict)
    secrets: set[int] = field(default_factory=set)
    _processes: set[int] = field(default_factory=set)

    def add(self, reading: ev.Reading) -> None:
        self.t = max(self.t, reading.t)
        self.altered |= reading.altered
        self.secrets.add(reading.secret)
        if reading.batch:
            self.batches[reading.process] = reading.batch
        is_repeated = reading.process in self._processes
        self._processes.add(reading.process)
        for digest in reading.digests:
            if digest.sides:
                self.split.setdefault(digest.number, {})[reading.process] = digest.sides
                self.apart.add(digest.number)
            if not (is_repeated and any(reading.process in s.processes for s in self.sides.get(digest.number, ()))):
                self._place(digest, reading)

    def _place(self, digest: ev.Digest, reading: ev.Reading) -> None:
        sides = self.sides.setdefault(digest.number, [])
        for side in sides:
            is_apart = digest.number < FIRST_LOCAL and side.is_apart(digest, reading.secret)
            if not is_apart:
                if is_apart is not None:
                    side.processes.append(reading.process)
                return
        sides.append(Side(digest, reading.secret, [reading.process]))
        if len(sides) > 1:
            self.apart.add(digest.number)

    def readers(self, number: int) -> int:
        """How many processes' copies were compared."""
        return sum(len(side.processes) for side in self.sides.get(number, ()))


@dataclass(eq=False)
class Mirror:
    """The processes that mirror the same variables: one attempt's workers, or a process outside any cluster."""

    members: list[Member] = field(default_factory=list)
    moments: dict[tuple[int, int, bool], Moment] = field(default_factory=dict)
    ever_apart: set[int] = field(default_factory=set)
    _workers: set[str] = field(default_factory=set)

    def in_order(self) -> list[Moment]:
        def place(moment: Moment) -> tuple[int, bool, int]:
            return moment.first.moment[0], moment.first.last, moment.first.t

        return sorted(self.moments.values(), key=place)

    def admits(self, member: Member, exited: Iterable[Member]) -> bool:
        """A restart begins afresh."""
        ended = (other for other in exited if other.exit and other.exit.t < member.started)
        return member.worker not in self._workers and not any(other in self.members for other in ended)

    def join(self, member: Member) -> None:
        self.members.append(member)
        self._workers.add(member.worker)

    def add(self, reading: ev.Reading) -> None:
        key = *reading.moment, reading.last
        moment = self.moments.get(key) or self.moments.setdefault(key, Moment(reading))
        moment.add(reading)
        self.ever_apart |= moment.apart
        if len(self.moments) > _MOST_MOMENTS:
            self._forget_one()

    def _forget_one(self) -> None:
        """One that says no more than its neighbours, if there is one."""
        old = self.in_order()[:-_LATEST_MOMENTS]
        threes = zip(old, old[1:], old[2:])
        redundant = next(
            (b for a, b, c in threes if a.apart == b.apart == c.apart and not b.batches), old[len(old) // 2]
        )
        del self.moments[*redundant.first.moment, redundant.first.last]


class NonFinite(NamedTuple):
    """A weight that is no longer finite."""

    finite: ev.Reading | None
    """The last in which it was."""
    found: ev.Reading
    nan: bool


@dataclass(eq=False)
class Copies:
    """What is known of one process's variables."""

    variables: dict[int, ev.Variable] = field(default_factory=dict)
    latest: ev.Reading | None = None
    non_finite: dict[int, NonFinite] = field(default_factory=dict)
    empty_batches: deque[ev.EmptyBatch] = field(default_factory=lambda: deque(maxlen=_MOST_EMPTY_BATCHES))
    _sound: dict[int, tuple[ev.Reading, int]] = field(default_factory=dict)
    """By variable, its last sound reading, and how many infinities it held on purpose then."""

    def add(self, reading: ev.Reading) -> None:
        self.latest = reading
        for digest in reading.digests:
            before, masked = self._sound.get(digest.number, (None, digest.infinite))
            # A mask is made with its infinities, or is assigned them. Only a step's own are an overflow.
            overflowed = digest.infinite > masked and (digest.number in self.non_finite or not reading.altered)
            if not (digest.nan or overflowed):
                self._sound[digest.number] = reading, digest.infinite
                self.non_finite.pop(digest.number, None)
            elif digest.weight and (before or reading.altered):  # what begins as NaN may be a placeholder
                self.non_finite.setdefault(digest.number, NonFinite(before, reading, digest.nan))


class Agreement:
    """Of the whole job."""

    def __init__(self, roster: Roster) -> None:
        self.mirrors: list[Mirror] = []
        self.copies: dict[int, Copies] = {}
        """By process."""
        self._roster = roster
        self._mirror_of: dict[tuple[int, int], Mirror] = {}
        self._newest: dict[int, Mirror] = {}
        """By cluster."""

    def apply(self, event: ev.Reading | ev.Variable | ev.EmptyBatch) -> None:
        member = self._roster.members.get(event.process)
        if member is None:
            return
        copies = self.copies.get(member.id) or self.copies.setdefault(member.id, Copies())
        if isinstance(event, ev.Variable):
            copies.variables[event.number] = event
        elif isinstance(event, ev.EmptyBatch):
            if not copies.non_finite:  # later ones would push out the one that matters
                copies.empty_batches.append(event)
        else:
            copies.add(event)
            if event.digests:
                self._mirror(member, event.cluster).add(event)

    def variable(self, process: int, number: int) -> ev.Variable:
        known = self.copies.get(process, Copies()).variables.get(number)
        return known or ev.Variable(t=0, process=process, number=number)

    def _mirror(self, member: Member, cluster: int) -> Mirror:
        mirror = self._mirror_of.get((member.id, cluster))
        if mirror is None:
            mirror = self._newest.get(cluster) if cluster else None
            if mirror is None or not mirror.admits(member, self._roster.exited.values()):
                mirror = self._newest[cluster] = Mirror()
                self.mirrors.append(mirror)
            mirror.join(member)
            self._mirror_of[member.id, cluster] = mirror
        return mirror
