"""Where in NCCL a job is stuck, how its GPUs are linked, and which experiments it has yet to make."""

from collections import Counter
from enum import Enum, auto
from typing import NamedTuple

from tracetui.diagnosis.snapshot import Snapshot
from tracetui.events import types as ev
from tracetui.events.kinds import Implementation, MilestoneKind, SiteKind
from tracetui.model.member import Member

_LINKS = (MilestoneKind.NCCL_VIA_P2P, MilestoneKind.NCCL_VIA_SHM, MilestoneKind.NCCL_VIA_NET)


class NcclStage(Enum):
    """How far a collective has got in NCCL."""

    SET_UP = auto()
    LAUNCH = auto()
    TRANSFER = auto()


class Experiment(Enum):
    """A change that would narrow a fault in NCCL down."""

    DISABLE_P2P = auto()
    DEBUG_LOG = auto()
    PLAIN_ALL_REDUCE = auto()
    WITHOUT_XLA = auto()
    RING = auto()
    ONE_DEVICE = auto()


class NcclUse(NamedTuple):
    """What is known of a job's NCCL."""

    has_worked: bool
    links: list[MilestoneKind]
    """Empty if not known."""
    p2p_disabled: bool
    logs_for_user: bool
    warnings: dict[str, str]
    """By worker: the latest, if it came after the last step."""
    untried: list[Experiment]


def nccl_stage(job: Snapshot, members: list[Member], unfinished: list[ev.Span]) -> NcclStage | None:
    if any(map(job.sets_up_nccl, members)):
        return NcclStage.SET_UP
    if unfinished and all(span.status == ev.NCCL_LAUNCHED for span in unfinished):
        return NcclStage.TRANSFER
    return NcclStage.LAUNCH if any(span.status > ev.OPEN for span in unfinished) else None


def _finished_in_nccl(job: Snapshot, members: list[Member]) -> list[ev.Site]:
    done = {site for member in members for site in job.sites_done(member)}
    sites = list(map(job.roster.site, done))
    inside_calls = (job.roster.site(inner) for site in sites for inner in site.copies)
    return [s for s in (*sites, *inside_calls) if s.implementation in (Implementation.NCCL, Implementation.XLA)]


def _way_around_nccl(members: list[Member], site: ev.Site) -> list[Experiment]:
    if site.implementation == Implementation.XLA:  # it ignores the strategy's choice
        return [Experiment.WITHOUT_XLA]
    if any(member.task for member in members):
        return [Experiment.RING]
    if any(member.strategy and not member.strategy.reduces_to_one_device for member in members):
        return [Experiment.ONE_DEVICE]
    return []


def nccl_use(job: Snapshot, members: list[Member], site: ev.Site) -> NcclUse:
    """`site` is the collective that is in trouble."""
    reached = {kind for member in members for kind in member.milestones}
    links = [kind for kind in _LINKS if kind in reached]
    p2p_disabled = all(MilestoneKind.NCCL_P2P_OFF in member.milestones for member in members)
    logs_for_user = MilestoneKind.NCCL_DEBUG_ON in reached
    finished = _finished_in_nccl(job, members)
    gpus_by_host = Counter(member.process.host for member in members for track in member.tracks if track.device)
    may_use_p2p = MilestoneKind.NCCL_VIA_P2P in links if links else max(gpus_by_host.values(), default=0) > 1

    untried = []
    if may_use_p2p and not p2p_disabled:
        untried.append(Experiment.DISABLE_P2P)
    if not links and not logs_for_user:
        untried.append(Experiment.DEBUG_LOG)
    if not any(known.kind == SiteKind.ALL_REDUCE for known in (site, *finished)):
        untried.append(Experiment.PLAIN_ALL_REDUCE)
    warned = (member for member in members if member.reached(MilestoneKind.NCCL_WARNED) > job.progress.step)
    return NcclUse(
        has_worked=bool(finished) or MilestoneKind.NCCL_DONE in reached,
        links=links,
        p2p_disabled=p2p_disabled,
        logs_for_user=logs_for_user,
        warnings={member.worker: member.milestones[MilestoneKind.NCCL_WARNED].detail for member in warned},
        untried=untried + _way_around_nccl(members, site),
    )
