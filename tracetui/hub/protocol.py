"""What collectors, viewers and a hub say to each other.

Every message states all that its sender wants, so one that is lost or repeated does no harm.
"""

from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from tracetui.analysis.identity import Claim
from tracetui.analysis.profiles import Part, Wish
from tracetui.events import types as ev

SILENCE = 3 * ev.SECOND
"""A peer that says nothing for this long is out of contact."""
Offset = Annotated[int, Meta(ge=-(2**56), le=2**56)]


class Message(Struct, tag=True, omit_defaults=True, kw_only=True):
    """Each names the job and the attempt that it is about, or 0 while they are not known."""

    job: ev.Id = 0
    attempt: ev.Id = 0


class End(Struct, frozen=True):
    reason: str
    code: int | None


class Upload(Message):
    """From a collector: the blocks of its recording that follow number `after`."""

    collector: ev.Id
    host: str
    sent: ev.Time
    offset: Offset = 0
    uncertainty: ev.Count = 0
    after: ev.Count = 0
    blocks: bytes = b""
    caught_up: bool = False
    """With these blocks, the hub knows what the job was doing there when this was sent."""
    claim: Claim | None = None
    """Left out once the hub has the one with this number."""
    spec: bytes = b""
    """The claim's cluster, which the claim then lacks, from `clusters.pack_spec`."""
    claim_number: ev.Count = 0
    alerting: bool = False
    revision: ev.Id = 0
    """Of the findings that it has."""
    part: Part | None = None


class Request(Message):
    """From a collector or a viewer. It reaches the attempt that it names, and no other."""

    stacks: bool = False
    native: bool = False
    end: End | None = None
    profile_steps: ev.Count = 0


class Watch(Message):
    """From a viewer. It is answered with blocks, or with the hub's jobs if it names none of them."""

    after: ev.Count


class Reply(Message):
    """To a collector: in answer to an upload, whose `sent` it echoes, or because something changed."""

    now: ev.Time
    echo: ev.Time = 0
    claim_number: ev.Count = 0
    acknowledged: ev.Count = 0
    refusal: str = ""
    judging: bool = False
    contested: bool = False
    """Another job may have the same cluster spec, so the hub keeps out of it."""
    is_restart: bool = False
    """This collector's task had another before it, in the same attempt."""
    revision: ev.Id = 0
    findings: bytes = b""
    """Encoded once for all; empty if the collector has this revision."""
    blocked_for: int | None = None
    dump: ev.Id = 0
    """A new value asks for stacks."""
    native: bool = False
    ending: End | None = None
    watched: bool = False
    flush_period: ev.Count = 0
    """A large job's collectors are to write, and so upload, no more often, unless something happens."""
    alerts: bool = False
    """This collector is the one that runs --on-finding."""
    concluded: bool = False
    wish: Wish | None = None
    profile: ev.Profile | None = None
    """While it is under way, and briefly after."""
    took_part: bool = False
    """Of the upload that this echoes."""


class Blocks(Message):
    """To a viewer."""

    recording: ev.Id
    after: ev.Count
    last: ev.Count
    blocks: bytes
    caught_up: bool


class Listing(Struct):
    """One of a hub's jobs, for the user to choose from."""

    job: ev.Id
    attempt: ev.Id
    began: ev.Time
    command: str
    hosts: list[str]


class Jobs(Message):
    """To a viewer: those that are running, or else the latest."""

    listings: list[Listing]


_decoder = msgspec.msgpack.Decoder(Upload | Request | Watch | Reply | Blocks | Jobs)
encode = msgspec.msgpack.encode


def decode(data: bytes) -> Message | None:
    try:
        message: Message = _decoder.decode(data)
    except msgspec.DecodeError, UnicodeError, RecursionError:
        return None
    return message
