"""The state of a running job: what is in flight, what has just happened, and what is usual."""

import statistics
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import itemgetter

from tracetui.events import types as ev
from tracetui.events.kinds import FindingKind, Phase
from tracetui.events.types import Row, Span
from tracetui.model.agreement import Agreement
from tracetui.model.collectives import Collective, Collectives
from tracetui.model.gpu_errors import GpuErrors
from tracetui.model.histories import Histories
from tracetui.model.member import Member
from tracetui.model.memory import MemoryHistory
from tracetui.model.pace import Pace
from tracetui.model.roster import Roster

_KEPT_BURSTS = 3
_KEPT_SUMS = 256
_ONE_SUM = 2 * ev.SECOND
_USAGES_A_SECOND = 400
_arrival = itemgetter(ev.BEGIN)


@dataclass(slots=True)
class SampledTime:
    """The sums of the bursts of samples that ended at about one time."""

    t: int
    time: int = 0
    computing: int = 0


class Model:
    """All that diagnosis knows. Reading it changes nothing."""

    def __init__(self) -> None:
        self.roster = Roster()
        self._histories = histories = Histories()
        self.histories, self.progress_of = histories.by_track, histories.progress_of
        self.calls, self.reruns, self.evaluating_sites = histories.calls, histories.reruns, histories.evaluating_sites
        self._collectives = collectives = Collectives(self.roster, histories)
        self.collectives, self.groups = collectives.by_key, collectives.groups
        self.odd_collectives, self.failed_collectives = collectives.odd, collectives.failed
        self.completed_despite_skips = collectives.completed_despite_skips
        self.stacks: dict[int, deque[ev.Stacks]] = {}
        self.gpus: dict[tuple[str, str], deque[ev.GpuSample]] = {}
        self.gpu_errors: dict[tuple[str, str], GpuErrors] = {}
        self.usage: dict[int, ev.Usage] = {}
        self.memory: dict[int, MemoryHistory] = {}
        self._followed_usage: dict[int, tuple[int, int]] = {}
        """By process: when its history last got a reading, and the most memory in any."""
        self._most_steps = 0
        self.pace = Pace(self.roster)
        self.agreement = Agreement(self.roster)
        self.samples: dict[tuple[int, Phase], deque[ev.Samples]] = {}
        """The latest, by process and phase."""
        self.sampled_time: dict[Phase, deque[SampledTime]] = {}
        """Of all processes together, and further back."""
        self.costly_notes: dict[FindingKind, ev.Finding] = {}
        """The last word on each kind of note that has a cost."""
        self.notes_cleared: dict[FindingKind, int] = {}
        """When one of each kind was last over."""
        self._open: dict[int, Sequence[Row]] = {}
        """By host."""
        self._unsettled: set[int] = set()
        """The hosts whose open spans may not be in their collectives."""

    @property
    def progress(self) -> int:
        """When anything last finished."""
        return self._histories.latest

    @property
    def repeats(self) -> bool:
        return any(progress.repeats for progress in self.progress_of.values())

    def apply(self, event: ev.Event) -> None:
        if isinstance(event, ev.Stacks):
            self.stacks.setdefault(event.process, deque(maxlen=2)).append(event)
        elif isinstance(event, ev.Samples):
            self._note_samples(event)
        elif isinstance(event, ev.GpuSample):
            self.gpus.setdefault((event.host, event.address), deque(maxlen=5)).append(event)
            self.gpu_errors.setdefault((event.host, event.address), GpuErrors()).note(event)
        elif isinstance(event, ev.Usage):
            self._note_usage(event)
        elif isinstance(event, ev.Reading | ev.Variable | ev.EmptyBatch):
            self.agreement.apply(event)
        else:
            self.roster.apply(event)
            if isinstance(event, ev.Process):
                self._histories.add_process(event)
            elif isinstance(event, ev.Track):
                self._histories.add_track(event)
            elif isinstance(event, ev.Task):
                self._forget_the_dead()
            elif isinstance(event, ev.Vitals) and event.stopped:
                self._histories.long_waits.stopped_at = event.t
            elif isinstance(event, ev.Finding) and event.cost is not None:
                self.costly_notes[event.kind] = event
                if event.cleared:
                    self.notes_cleared[event.kind] = event.cleared
            elif isinstance(event, ev.Finding):
                self.costly_notes.pop(event.kind, None)

    def fold(self, spans: Iterable[Row]) -> None:
        """Spans that have ended. `pace` takes them too, as an array."""
        self._histories.fold(spans, self._collectives.join)
        if self._collectives.forget_the_oldest():
            self._unsettled.update(self._open)

    def set_open(self, source: int, spans: Sequence[Row]) -> None:
        """Replace what is in flight on one host."""
        self._open[source] = spans
        self._unsettled.add(source)

    def advance_pace(self) -> None:
        """What is in flight must be up to date."""
        self.pace.advance(self.open_rows, self.progress_of)

    def settle(self) -> None:
        """Put the spans in flight into their collectives. Most end before anyone asks, so this is left until then."""
        for source in self._unsettled:
            for row in self._open[source]:
                if row[ev.GROUP] and row[ev.TRACK] in self.histories:
                    self._collectives.join(row)
        self._unsettled.clear()

    def open_rows(self) -> list[Row]:
        return [row for rows in self._open.values() for row in rows]

    def activities(self) -> Iterator[Span]:
        return (Span(*row) for row in self.open_rows() if not (row[ev.GROUP] or row[ev.FLAGS] & ev.TIMING))

    def pending(self) -> list[Collective]:
        """The collectives that someone is in, oldest first."""
        rows = sorted((row for row in self.open_rows() if row[ev.GROUP]), key=_arrival)
        keys = dict.fromkeys(row[ev.GROUP : ev.REPEAT + 1] for row in rows)
        return [self.collectives[key] for key in keys if key in self.collectives]

    def longest(self, site: int, group: int, now: int) -> int:
        """How long this site is known to take in this group, if over a second. For `-site`, the pause after it."""
        return self._histories.long_waits.longest(site, group, now)

    def last_work(self, member: Member) -> int:
        """When it last finished a step or a collective."""
        progress = self.progress_of[member.id]
        return max(progress.step, progress.collective)

    def steps(self, member: Member) -> int:
        return max((self.histories[track.id].steps for track in member.tracks), default=0)

    def logged_steps(self, member: Member) -> int:
        """As the user's own log counts them."""
        return self.progress_of[member.id].training_steps or self.steps(member)

    def steps_beside(self, member: Member) -> int:
        """Its own steps, or the job's if it is a server, which runs none."""
        return self.logged_steps(member) or self._most_steps

    def usual_silence(self, track: int) -> float:
        silences = self.histories[track].silences
        return statistics.median_high(silences) if silences else 0

    def _note_usage(self, usage: ev.Usage) -> None:
        if member := self.roster.members.get(usage.process):
            self.usage[member.id] = usage
            self._most_steps = max(self._most_steps, self.logged_steps(member))
            if self._is_worth_following(usage):
                history = self.memory.get(member.id) or self.memory.setdefault(member.id, MemoryHistory())
                history.note(usage, self.steps_beside(member), self.last_work(member) or self.progress)

    def _is_worth_following(self, usage: ev.Usage) -> bool:
        """In a very large job, only some readings are. A new peak always is, so a leak shows as soon."""
        followed, peak = self._followed_usage.get(usage.process, (0, 0))
        spacing = len(self.roster.members) * ev.SECOND // _USAGES_A_SECOND
        if spacing > ev.SECOND and usage.anonymous <= peak and 0 <= usage.t - followed < spacing:
            return False
        self._followed_usage[usage.process] = usage.t, max(peak, usage.anonymous)
        return True

    def _note_samples(self, burst: ev.Samples) -> None:
        self.samples.setdefault((burst.process, burst.phase), deque(maxlen=_KEPT_BURSTS)).append(burst)
        sums = self.sampled_time.setdefault(burst.phase, deque(maxlen=_KEPT_SUMS))
        if not sums or burst.t - sums[-1].t > _ONE_SUM:
            sums.append(SampledTime(burst.t))
        sums[-1].time += burst.time
        sums[-1].computing += burst.computing

    def _forget_the_dead(self) -> None:
        """A restarted worker counts its instance keys from the start again."""
        if dead := {track.id for member in self.roster.exited.values() for track in member.tracks}:
            self._collectives.forget_tracks(dead)
            self._unsettled.update(self._open)
