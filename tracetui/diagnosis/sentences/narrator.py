"""What the sentences of every finding share: names, parties, and the function that each kind of fact registers with."""

from collections.abc import Iterable, Sequence
from functools import singledispatch
from itertools import groupby
from typing import NamedTuple

from msgspec.structs import replace

from tracetui.diagnosis import wording
from tracetui.diagnosis.facts import Fact
from tracetui.diagnosis.frames import cited
from tracetui.diagnosis.occupation import Occupation
from tracetui.diagnosis.sentences import occupations
from tracetui.diagnosis.thresholds import MOST_PARTIES
from tracetui.events.kinds import SiteKind
from tracetui.events.types import LEFT_OUT, SECOND, Frame, Frames, Party, Site, Span
from tracetui.model.layout import Lane, in_order
from tracetui.model.roster import Roster

SAME_STEPS = (
    "Make every worker take the same number of steps: fix the count in advance, repeat the dataset, or "
    "iterate over strategy.experimental_distribute_dataset, which pads the shorter workers."
)
SAME_BRANCH = (
    "The collective is inside a branch or loop whose condition differs between workers. Move it out of the "
    "branch, or all-reduce the condition first, so that all workers decide alike."
)
ONE_THREAD = (
    "Collectives pair up by order alone, and threads take their turns in another order on each worker. Issue them all "
    "from the thread that trains, at fixed steps, and hand the other thread the results."
)
_WAITS_IN = {
    SiteKind.STARTUP: "waits for the cluster to start",
    SiteKind.COORDINATOR: "waits for its workers",
    SiteKind.CLOSURE: "waits for a worker's step",
    SiteKind.SESSION: "waits in Session.run",
    SiteKind.INPUT: "waits for input",
}


class Words(NamedTuple):
    """All that is said of one fact."""

    summary: str
    advice: str
    culprits: Sequence[Party] = ()
    waiting: Sequence[Party] = ()
    evidence: Sequence[str] = ()


class Narrator:
    """Names the members and places of a job, at one time."""

    def __init__(self, roster: Roster, now: int, quoting: bool = True) -> None:
        """Without `quoting`, the words are fit for a shared copy."""
        self.roster = roster
        self.layout = roster.layout
        self._now = now
        self._quoting = quoting

    def quote(self, text: str) -> str:
        """Any text that is not ours must pass through here: messages, and the values of variables."""
        return text if self._quoting or not text else LEFT_OUT

    def site(self, span: Span) -> Site:
        return self.roster.site(span.site)

    def lane(self, span: Span) -> Lane:
        return self.roster.lane(span.track)

    def since(self, t: int) -> str:
        return wording.duration(max(self._now - t, 0))

    def clock(self, t: int) -> str:
        """The time of day on the job's first host."""
        offset = self.roster.jobs[0].utc_offset if self.roster.jobs else 0
        minutes, seconds = divmod(t // SECOND + offset, 60)
        return f"{minutes // 60 % 24:02}:{minutes % 60:02}:{seconds:02}"

    def name(self, lane: Lane) -> str:
        """A worker with one replica goes by its own name."""
        if not lane.device or len(self.layout.lanes_of(lane.worker)) < 2:
            return lane.worker
        return f"{self._replica(lane)} ({lane})" if lane in self.layout.replica_ids else str(lane)

    def _replica(self, lane: Lane) -> str:
        """The CPU of a worker that trains on GPUs takes part in some collectives, and has no number."""
        return f"replica {self.layout.replica_ids[lane]}" if lane in self.layout.replica_ids else str(lane)

    def names(self, lanes: Iterable[Lane]) -> list[str]:
        """Where several replicas of one worker are meant, their devices would only lengthen the sentence."""
        names = []
        for worker, group in groupby(in_order(set(lanes)), lambda lane: lane.worker):
            own = list(group)
            if len(own) == len(self.layout.lanes_of(worker)):
                names.append(worker)
            elif len(own) == 1:
                names.append(self.name(own[0]))
            else:
                names += map(self._replica, own)
        return names

    def members(self, spans: Iterable[Span]) -> list[str]:
        return self.names(map(self.lane, spans))

    def label(self, span: Span) -> str:
        """For example `all-reduce 925`."""
        return f"{wording.operation_name(self.site(span))} {span.instance}"

    def describe(self, span: Span) -> str:
        site = self.site(span)
        purpose = wording.purpose(site) if self._quoting else site.purpose  # a variable's name is the job's text
        return f"{wording.operation(site)} ({purpose})" if site.purpose else wording.operation(site)

    def at(self, span: Span) -> str:
        return wording.at(cited(self.site(span)))

    def on_thread(self, site: Site) -> str:
        return f" on thread '{self.quote(site.thread)}'" if site.thread else " on the main thread"

    def after_branch(self, parties: list[Party], branch: Frame | None) -> list[Party]:
        """Cites the `if` that they alone went into."""
        if branch is None:
            return parties
        line = replace(branch, text=self.roster.sources.get(branch.file, {}).get(branch.line, "").strip())
        return [replace(party, frames=(*party.frames, line)) for party in parties]

    def party(self, who: Lane | str, doing: str, frames: Frames = ()) -> Party:
        lane = who if isinstance(who, Lane) else self.layout.whole(who)
        distinct = tuple({(frame.file, frame.line): frame for frame in frames}.values())
        return Party(lane.worker, self.layout.replica_ids.get(lane), lane.device, doing, distinct)

    def occupied(self, who: Lane | str, occupation: Occupation) -> Party:
        party = self.party(who, occupations.doing(occupation), occupation.frames)
        party.occupation = occupation.kind
        return party

    def in_collective(self, spans: Iterable[Span], verb: str = "waits in") -> list[Party]:
        by_lane = {self.lane(span): span for span in spans}
        listed = [(lane, by_lane[lane]) for lane in in_order(by_lane)[:MOST_PARTIES]]
        return [self.party(lane, f"{verb} {self.describe(span)}", cited(self.site(span))) for lane, span in listed]

    def in_call(self, span: Span) -> Party:
        site = self.site(span)
        doing = _WAITS_IN.get(site.kind, f"is in {site.name or 'a call'}")
        return self.party(self.roster.owner(span.track).worker, doing, cited(site))


@singledispatch
def words_for(fact: Fact, say: Narrator) -> Words:
    raise NotImplementedError(type(fact).__name__)
