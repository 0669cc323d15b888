"""A time in a recording as people type it: a step, an offset or a clock time."""

import math
import re
import time
import unicodedata
from contextlib import suppress
from datetime import UTC, datetime, tzinfo

from tracetui.errors import UserError
from tracetui.events.types import SECOND
from tracetui.job import units
from tracetui.recording.reader import Recording
from tracetui.recording.steps import time_of_step
from tracetui.recording.totals import leader
from tracetui.views.text import clock

_FORMS = "Give a step such as 412, an offset such as 90s, +1:05 or 50%, or a clock time such as 14:30:24."
_NUMBER = r"\d{1,12}(?:\.\d*)?"
_STEP = re.compile(r"(?:steps?|#)?[ :=]*(?P<number>\d{1,9}|\d{1,3}(?:[, _'’]\d{3}){1,3}|\d{1,6}k)")
_STEP_OR_SECONDS = re.compile(r"(?P<grouped>[1-9]\d{0,2}\.\d{3})|\d{1,9}\.0*|\d(?:\.\d+)?e\+?0?\d")
_UNIX_TIME = re.compile(r"@?(\d{10}(?:\.\d+)?)")
_FIELDS = re.compile(r"(?:(\d{1,6}):(?=[0-5]?\d:))?(\d{1,6}):([0-5]?\d(?:[.,]\d+)?)")
_SHARE = re.compile(rf"({_NUMBER}) *%")
_HOUR = re.compile(r"\d:\d\d|\d *[ap]\.?m\b|\dt\d")
_ZONE_BEFORE_OFFSET = re.compile(r"(utc|gmt)(?=[+-])")
_DAY = 86400 * SECOND


def local_time(t: int, form: str = "%Y-%m-%d %H:%M:%S") -> str:
    return time.strftime(form, time.localtime(t // SECOND))


def time_of(recording: Recording, typed: str, start_of_step: bool = False) -> int:
    """A step stands for its end, unless told otherwise."""
    text = " ".join(unicodedata.normalize("NFKC", typed).lower().split()).replace("μ", "u").replace("−", "-")
    if match := _STEP.fullmatch(text):
        step = int(re.sub(r"\D", "", match["number"].replace("k", "000")))
        return _start_of(recording, step) if start_of_step else _end_of(recording, step)
    if match := _STEP_OR_SECONDS.fullmatch(text):
        whole = text.replace(".", "") if match["grouped"] else f"{float(text):.0f}"
        raise UserError(f"That may be a step or seconds: write {whole} or {text}s.")
    meanings = _offsets(recording, text) | _clock_times(recording, text)
    if not meanings:
        raise UserError(_FORMS)
    inside = {t: spelling for t, spelling in sorted(meanings.items()) if recording.begin <= t <= recording.end}
    if not inside:
        whole = f"{local_time(recording.begin)} to {local_time(recording.end)}"
        raise UserError(f"The recording ends at +{clock(recording.end - recording.begin)}. It runs from {whole}.")
    if len(inside) > 1:
        spellings = list(inside.values())
        raise UserError(f"That is in the recording more than once: write '{spellings[0]}' or '{spellings[-1]}'.")
    return next(iter(inside))


def _end_of(recording: Recording, step: int) -> int:
    found = time_of_step(recording, step) if step else None
    if found is None:
        last = leader(recording.track_totals(recording.end), recording.roster).steps
        raise UserError(f"The steps go from 1 to {last:,}." if last else "No step has finished.")
    return found


def _start_of(recording: Recording, step: int) -> int:
    if step <= 1:
        return recording.begin
    _end_of(recording, step)
    return _end_of(recording, step - 1)


def _offsets(recording: Recording, text: str) -> dict[int, str]:
    """The time that this is from the start, or with a minus from the end, and a spelling that means nothing else."""
    amount = text[1:].strip() if text.startswith(("+", "-")) else text
    if match := _FIELDS.fullmatch(amount):
        seconds: float | None = int(match[1] or 0) * 3600 + int(match[2]) * 60 + float(match[3].replace(",", "."))
    elif match := _SHARE.fullmatch(amount):
        seconds = float(match[1]) / 100 * (recording.end - recording.begin) / SECOND
    elif amount.isdigit() or _UNIX_TIME.fullmatch(amount):
        seconds = None  # a signed whole number may as well be steps
    else:
        seconds = units.with_units(amount)
    if seconds is None or not math.isfinite(seconds):
        return {}
    offset = round(seconds * SECOND)
    return {recording.end - offset if text.startswith("-") else recording.begin + offset: f"+{amount}"}


def _clock_times(recording: Recording, text: str) -> dict[int, str]:
    """Each time that this may be on a clock, on any day of the run, with a spelling that means nothing else."""
    if match := _UNIX_TIME.fullmatch(text):
        return {round(float(match[1]) * SECOND): text}
    if text.startswith(("+", "-")) or not _HOUR.search(text):
        return {}
    from dateutil import parser

    # dateutil reads UTC+2 as POSIX does, which is two hours behind.
    text = _ZONE_BEFORE_OFFSET.sub("", text.removeprefix("@")).upper()
    found = {}
    for day in range(recording.begin - _DAY, recording.end + 2 * _DAY, _DAY // 2):
        midnight = datetime.fromtimestamp(day / SECOND).replace(hour=0, minute=0, second=0, microsecond=0)
        for day_first in [False] if re.match(r"\d{4}", text) else [False, True]:
            with suppress(ValueError, ArithmeticError):  # dateutil also accepts years and offsets that no clock has
                parsed = parser.parse(text, default=midnight, dayfirst=day_first, tzinfos=_zone)
                for fold in (0, 1):  # an hour comes twice when summer time ends
                    t = _into_run(recording, parsed.replace(fold=fold))
                    found[t] = local_time(t, "%Y-%m-%d %H:%M:%S%z" if _is_twice(parsed) else "%Y-%m-%d %H:%M:%S")
    return found


def _is_twice(parsed: datetime) -> bool:
    return parsed.replace(fold=0).timestamp() != parsed.replace(fold=1).timestamp()


def _into_run(recording: Recording, parsed: datetime) -> int:
    """The second or the minute in which the run began stands for its start."""
    t = round(parsed.timestamp() * SECOND)
    lasts = SECOND if parsed.second else 60 * SECOND
    return recording.begin if t < recording.begin < t + lasts else t


def _zone(name: str | None, offset: int | None) -> tzinfo | int | None:
    """Names of zones are not unique, so only this host's own and UTC are known."""
    if offset is not None:
        return offset or UTC
    if name is None or name in time.tzname:
        return None
    raise UserError(f"{name} is no time zone that is known here: write it as an offset, such as +02:00.")
