"""Which runs some files hold, and how each went, without merging any."""

import os
import socket
import tempfile
from collections.abc import Callable, Collection, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import Struct
from platformdirs import user_cache_path

from tracetui import __version__
from tracetui.analysis import identity
from tracetui.analysis.attempts import LATE_START, Attempt, Claimant, find_attempt, start_attempt
from tracetui.analysis.identity import Claim
from tracetui.analysis.opening import open_recording
from tracetui.errors import UserError, log, tolerating
from tracetui.events import types as ev
from tracetui.events.kinds import FindingKind, Severity
from tracetui.job import paths
from tracetui.recording.reader import Outline
from tracetui.views import health
from tracetui.views.moment import Moment

_STILL_WRITTEN = 15 * ev.SECOND
"""A collector writes at least every few seconds, and another host's clock may be a little out."""
_MOST_REMEMBERED = 20_000


class Headline(Struct):
    """A run's most important finding."""

    kind: FindingKind
    severity: Severity
    culprits: list[str]


class Digest(Struct):
    """What one file says of its run. Times are in microseconds."""

    claim: Claim
    command: list[str]
    began: int
    ended: int
    collectors: int
    redacted: bool
    running: bool
    finished: ev.Finished | None
    steps: int
    are_training_steps: bool
    step_mean: float | None
    condition: str
    headline: Headline | None
    damaged: bool


class ListedRun(NamedTuple):
    """The files of one run. The first is the one that knows most, and the digest is of that."""

    files: list[Path]
    digest: Digest
    began: int
    ended: int


class Unreadable(NamedTuple):
    """A file that is no recording, or too damaged to say anything."""

    file: Path
    problem: str


class _Remembered(Struct, array_like=True):
    version: str
    size: int
    modified: int
    digest: Digest


class Digests:
    """Digests of files. A finding may be anywhere in one, so each is read once, and remembered until it changes."""

    def __init__(self, being_written: Collection[Path] = ()) -> None:
        self._being_written = {path.resolve() for path in being_written}
        self._cache = user_cache_path("tracetui") / "digests"
        self._known: dict[bytes, _Remembered] = {}
        self._has_news = False
        with suppress(OSError, msgspec.DecodeError, UnicodeError):
            self._known = msgspec.msgpack.decode(self._cache.read_bytes(), type=dict[bytes, _Remembered])

    def of(self, path: Path) -> Digest | Unreadable:
        try:
            return self._read(path)
        except UserError as error:
            return Unreadable(path, str(error))
        except OSError as error:
            return Unreadable(path, f"cannot read {path}: {error.strerror}")
        except Exception as error:  # whatever is wrong with one file, the others are listed
            log.exception("cannot sum up %s", path)
            return Unreadable(path, f"cannot read {path}: {error!r}")

    def _read(self, path: Path) -> Digest:
        status, key = path.stat(), os.fsencode(path.absolute())
        known, stamp = self._known.get(key), (__version__, status.st_size, status.st_mtime_ns)
        running = bool(self._being_written) and path.resolve() in self._being_written
        if known and (known.version, known.size, known.modified) == stamp and not running:
            return known.digest
        digest = _digest(path, running)
        if not digest.running:
            self._known[key], self._has_news = _Remembered(*stamp, digest), True
        return digest

    def close(self) -> None:
        if not self._has_news:
            return
        latest = dict(list(self._known.items())[-_MOST_REMEMBERED:])
        with tolerating(OSError):
            self._cache.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            with tempfile.TemporaryDirectory(dir=self._cache.parent) as folder:
                written = paths.create_private(Path(folder) / self._cache.name)
                written.write_bytes(msgspec.msgpack.encode(latest))
                written.replace(self._cache)


def _digest(path: Path, is_written_here: bool) -> Digest:
    with closing(Outline(path)) as outline:
        moment = Moment(outline, outline.end)
        is_summed_up = outline.roster.finished and outline.stored_totals(outline.end)[1] == outline.end
        if is_summed_up and (moment.leader.first_step or not moment.leader.steps):
            return _digest_of(moment)
    with closing(open_recording(path)) as recording:
        roster = recording.roster
        is_elsewhere = len(roster.jobs) > 1 or any(job.host != socket.gethostname() for job in roster.jobs)
        is_written = is_written_here or (is_elsewhere and abs(ev.now() - recording.end) < _STILL_WRITTEN)
        return _digest_of(Moment(recording, recording.end, is_written and not roster.finished))


def _digest_of(moment: Moment) -> Digest:
    recording, roster, steps = moment.recording, moment.roster, moment.leader
    return Digest(
        claim=identity.claim_of(roster),
        command=roster.jobs[0].command if roster.jobs else [],
        began=recording.begin,
        ended=recording.end,
        collectors=len(roster.jobs),
        redacted=any(job.redacted for job in roster.jobs),
        running=moment.running,
        finished=roster.finished,
        steps=steps.steps,
        are_training_steps=roster.counts_training,
        step_mean=(steps.last_step - moment.first_step) / (steps.steps - 1) if steps.steps > 1 else None,
        condition=health.condition(moment).word,
        headline=_headline(moment),
        damaged=bool(recording.damage),
    )


def _headline(moment: Moment) -> Headline | None:
    found = moment.verdict or next((finding for finding in moment.findings if finding.cost), None)
    if found is None:
        return None
    return Headline(found.kind, found.severity, list(dict.fromkeys(party.worker for party in found.culprits)))


def list_runs(
    files: Sequence[Path], being_written: Collection[Path], progress: Callable[[float], None]
) -> tuple[list[ListedRun], list[Unreadable]]:
    """The runs are in the order that they began in."""
    readable, unreadable = {}, []
    with closing(Digests(being_written)) as digests:
        for number, path in enumerate(files):
            found = digests.of(path)
            if isinstance(found, Unreadable):
                unreadable.append(found)
            else:
                readable[path] = found
            progress(number / len(files))
    return sorted(_grouped(readable), key=lambda run: run.began), unreadable


def files_of_run(path: Path, candidates: Sequence[Path]) -> list[Path]:
    """This file, and those of the candidates that are of its run. It reads none that ended long before the run."""
    unread = sorted({*candidates} - {path}, key=paths.modified)
    if not unread:
        return [path]
    with closing(Digests()) as digests:
        own = digests.of(path)
        if isinstance(own, Unreadable):
            raise UserError(own.problem)
        if not _has_peers(own.claim):
            return [path]
        known = {path: own}
        behind = max(own.ended - paths.modified(path) * ev.SECOND, 0)  # a file server has a clock of its own
        while True:
            run = next(run for run in _grouped(known) if path in run.files)
            since = (run.began - behind - LATE_START) / ev.SECOND
            recent = [file for file in unread if paths.modified(file) > since]
            if not recent:
                return sorted(run.files)
            del unread[-len(recent) :]
            known |= {file: found for file in recent if isinstance(found := digests.of(file), Digest)}


def newest_run() -> list[Path]:
    """The files of the run that was last written to."""
    files = paths.recordings_in(paths.usual_folders())
    if not files:
        raise UserError(f"there is no recording here or in {paths.DEFAULT_FOLDER}/: name one, or try `tracetui demo`")
    return files_of_run(max(files, key=paths.modified), files)


def _grouped(digests: dict[Path, Digest]) -> list[ListedRun]:
    """A shared copy is never joined with originals."""
    copies = {path: digest for path, digest in digests.items() if digest.redacted}
    originals = {path: digest for path, digest in digests.items() if not digest.redacted}
    runs = []
    for files in (*_attempts(originals), *_attempts(copies)):
        files.sort(key=lambda path: _knowledge(digests[path]), reverse=True)
        began, ended = min(digests[path].began for path in files), max(digests[path].ended for path in files)
        runs.append(ListedRun(files, digests[files[0]], began, ended))
    return runs


def _knowledge(digest: Digest) -> tuple[int, int, bool, int]:
    """A hub's file knows most, and after it the file of the host that fared worst."""
    severity = list(Severity).index(digest.headline.severity) if digest.headline else len(Severity)
    return digest.collectors, -severity, not digest.finished or bool(digest.finished.code), digest.steps


def _has_peers(claim: Claim) -> bool:
    return bool(claim.cluster.keys() - claim.tasks)


def _attempts(digests: dict[Path, Digest]) -> list[list[Path]]:
    files = {Claimant(digest.claim, heard=digest.ended): path for path, digest in digests.items()}
    attempts: dict[int, Attempt] = {}
    joinable: list[Attempt] = []
    for claimant in sorted(files, key=lambda claimant: claimant.began):
        claim, since = claimant.claim, claimant.began - LATE_START
        has_peers = _has_peers(claim)
        if has_peers:
            joinable = [attempt for attempt in joinable if any(other.until > since for other in attempt.claimants)]
        candidates = joinable if has_peers else []
        if attempt := attempts.get(claim.attempt) or find_attempt(claimant, candidates):
            attempt.add(claimant)
        else:
            attempt = attempts[claim.attempt] = start_attempt(claimant, candidates)
            joinable += [attempt] if has_peers else []
    return [[files[claimant] for claimant in attempt.claimants] for attempt in attempts.values() if attempt.claimants]
