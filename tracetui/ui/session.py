"""The UI's state, with no widget in it."""

import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from tracetui.events import types as ev
from tracetui.events.kinds import Severity
from tracetui.recording.blocks import BlockKind
from tracetui.recording.reader import Recording
from tracetui.ui.playhead import Mode, Playhead
from tracetui.views import collective_search, health
from tracetui.views.collective_search import RecordedCollective
from tracetui.views.health import Caveat, Condition, Health
from tracetui.views.moment import Moment
from tracetui.views.time_marks import round_intervals

if TYPE_CHECKING:
    from tracetui.job.control import Control

SILENCE = 5
"""Seconds without a heartbeat, after which the job's state is unknown."""
SETTLED = 2 * ev.SECOND
"""What lies this far back no longer changes as the recording grows."""
_FULL_DISK_BYTES = 1 << 16
_CELLS_PER_STEP = 14
"""At most; rounding the window up can leave 6."""
_MOST_STEPS = 20.0
_SMOOTH_WINDOW = 4 * ev.SECOND
"""A shorter one moves too far from one frame to the next to be followed."""
_SHORTEST_LAG, _LONGEST_LAG = 2 * ev.SECOND, 10 * ev.SECOND
"""Figures of the whole run move less, the longer it has been."""


def _rounded_up(microseconds: float) -> int:
    return next(interval for interval in round_intervals() if interval >= microseconds)


class Session:
    """A recording as one user sees it: the moment, the selection, and the link to a live job."""

    def __init__(self, recording: Recording, job: Control | None, clock: Callable[[], float] = time.monotonic) -> None:
        self.recording = recording
        self.job = job
        self.clock = clock
        self.playhead = Playhead(recording)
        self.selection: RecordedCollective | None = None
        self.collector_gone = False
        self.stopping = False
        self._heard = self._ticked = clock()
        self._silent = False
        self._period, self._most_steps = 0, _MOST_STEPS
        self._paused_live_at: int | None = None
        self._fit_at: int | None = None
        """While the playhead rests here, the window is still ours to choose."""
        self._moment = Moment(recording, recording.end, self.live)
        self._moment_for: object = None
        self._announced = {finding.id for finding in recording.roster.findings()}
        self._announced_profile = recording.roster.profile
        if self.live:
            self.follow()
        else:
            self._open_at_verdict()
        self._lagging = self.moment

    @property
    def live(self) -> bool:
        return self.job is not None and self.recording.roster.finished is None

    @property
    def controls_job(self) -> bool:
        return self.live and not self.collector_gone

    @property
    def moment(self) -> Moment:
        recording, t = self.recording, self.playhead.t
        now = t, min(recording.end, t + SETTLED), recording.roster.layout, self.live
        if now != self._moment_for:
            self._moment, self._moment_for = Moment(recording, t, self.live), now
        return self._moment

    @property
    def lagging_moment(self) -> Moment:
        """For figures that are too dear to work out for every frame. While paused, it waits for `catch_up`."""
        if self.playhead.mode is not Mode.PAUSED and self._is_outdated(self._lagging):
            self._lagging = self.moment
        return self._lagging

    def _is_outdated(self, old: Moment) -> bool:
        moment = self.moment
        lag = min(max((moment.t - self.recording.begin) // 5, _SHORTEST_LAG), _LONGEST_LAG)
        is_alike = (old.layout, old.running, old.findings) == (moment.layout, moment.running, moment.findings)
        has_begun = old.leader.steps < min(moment.leader.steps, 2)
        return abs(moment.t - old.t) > lag * max(self.playhead.speed, 1) or has_begun or not is_alike

    @property
    def no_signal(self) -> str:
        if self.live and self.collector_gone:
            return "The collector has gone, so nothing more is recorded. The job may be running, hung or over."
        if not (self.live and self._silent):
            return ""
        with suppress(OSError):
            if shutil.disk_usage(self.recording.path).free < _FULL_DISK_BYTES:
                return "The recording's disk is full, so the job's state is unknown here until there is room."
        return "The collector has fallen silent, so the job's state is unknown."

    def health(self) -> Health:
        if self.no_signal and self.moment.is_latest and not self.moment.verdict:
            return Health(Condition.NO_SIGNAL, self.no_signal)
        return health.health(self.moment)

    def caveats(self) -> Iterator[Caveat]:
        if self.no_signal and self.health().condition is not Condition.NO_SIGNAL:
            yield Caveat("no signal", self.no_signal)
        yield from health.caveats(self.moment)

    def tick(self, attended: bool = True, is_at_rest: bool = True) -> bool:
        """Take in what is new, and move on. True if the screen is out of date."""
        now, playhead = self.clock(), self.playhead
        elapsed, self._ticked = now - self._ticked, now
        changed = self._listen(now, attended) or playhead.mode is Mode.PLAYING
        if changed:
            playhead.advance(elapsed)
            if playhead.mode is Mode.FOLLOWING and not self.live:
                self._fit_at = playhead.t
            if playhead.t >= self.recording.end and playhead.mode is not Mode.PAUSED:
                playhead.mode = Mode.FOLLOWING if self.live else Mode.PAUSED
            if self.selection and not self.selection.ended:
                self.selection = RecordedCollective(self.recording, self.selection.key, self.selection.around)
        return (is_at_rest and self.catch_up()) or changed

    def catch_up(self) -> bool:
        """While paused, move the lagging moment to the playhead. True if it was elsewhere."""
        if self.playhead.mode is not Mode.PAUSED or self._lagging is self.moment:
            return False
        self._lagging = self.moment
        return True

    def _listen(self, now: float, attended: bool) -> bool:
        # The last output and findings may follow the job's end.
        if self.job is None or (self.collector_gone and not self.live):
            return False
        before = self.no_signal
        self.collector_gone = not self.job.watch(closely=attended)
        grew = self.recording.refresh()
        self._heard = now if grew else self._heard
        self._silent = now - self._heard > SILENCE
        return grew or self.no_signal != before

    def latest_news(self) -> object:
        """Changes with the job's output, its stacks and its faults, and not with its steps."""
        index, findings = self.recording.index, self.recording.roster.finding_versions
        fault = next((finding for finding in reversed(findings) if finding.severity != Severity.NOTE), None)
        return len(index[BlockKind.OUTPUT]), len(index[BlockKind.STACKS]), fault

    def new_faults(self) -> list[ev.Finding]:
        """Findings above a note that were raised since the last call."""
        fresh = [f for f in self.recording.roster.finding_versions if f.id not in self._announced and ev.stands(f)]
        self._announced.update(finding.id for finding in fresh)
        return list({finding.id: finding for finding in fresh}.values())

    def profile_news(self) -> ev.Profile | None:
        """One that has begun or ended since the last call."""
        known, self._announced_profile = self._announced_profile, self.recording.roster.profile
        return self._announced_profile if self._announced_profile != known else None

    def fit(self, cells: int) -> None:
        """Show the latest few steps, or all of a standing fault, until the user moves or zooms."""
        moment, playhead = self.moment, self.playhead
        if playhead.zoomed or not (playhead.mode is Mode.FOLLOWING or self._fit_at == playhead.t):
            return
        leader, until = moment.leader, moment.t
        if not self._period / 1.5 <= leader.period <= self._period * 1.5:  # so that the zoom seldom changes
            self._period, self._most_steps = leader.period, _MOST_STEPS
        steps = min(cells / _CELLS_PER_STEP, self._most_steps)
        while steps > 1 and not self._is_sharp(self._window_of(steps)):
            steps = self._most_steps = steps * 0.7  # with many replicas, more would be blurred
        wanted = self._window_of(steps) if self._period else 0
        if moment.verdict:
            wanted = max(wanted, _SMOOTH_WINDOW, (moment.t - moment.verdict.began) * 5 // 4)
        elif not wanted:
            wanted = max(playhead.length, _SMOOTH_WINDOW)
        elif not self.live:
            until = leader.last_step
        elif (pause := moment.t - leader.last_step) > max(2 * self._period, ev.SECOND):
            wanted = max(wanted, pause * 5 // 4)
        elif wanted < _SMOOTH_WINDOW:
            until = leader.last_step  # each frame then has its steps where the last one had them
        window = _rounded_up(wanted)
        playhead.frame(until - window, window if self.live or window < playhead.length else None)

    def _is_sharp(self, window: int) -> bool:
        last_step = self.moment.leader.last_step
        return self.recording.is_exact(last_step - window * 5 // 4, last_step)  # cells overhang the window

    def _window_of(self, steps: float) -> int:
        return _rounded_up(self._period * steps)

    def _open_at_verdict(self) -> None:
        """A job that was killed is best seen just before that."""
        verdict, ending = self.moment.verdict, self.recording.roster.ending
        if verdict and ending:
            self.playhead.seek(max(ending.t, verdict.t))
        self._fit_at = self.playhead.t

    def follow(self) -> None:
        self.selection = None
        if self.live:
            self.playhead.follow()
        else:
            self.playhead.seek(self.recording.end)
            self._fit_at = self.playhead.t

    def toggle_playing(self) -> None:
        playhead = self.playhead
        if playhead.mode is not Mode.PAUSED:
            self._paused_live_at = playhead.t if playhead.mode is Mode.FOLLOWING else None
            playhead.mode = Mode.PAUSED
        elif self.live and playhead.t in (self._paused_live_at, self.recording.end):
            self.follow()  # playing on from a mere pause would leave the user behind for good
        else:
            self.selection = None
            playhead.play()

    def jump_to_finding(self, direction: int) -> bool:
        """Findings are visited in order, and round again. False if there is none."""
        findings = sorted(self.recording.roster.findings(), key=lambda finding: finding.raised)
        if not findings:
            return False
        findings, t = findings[::direction], self.playhead.t
        finding = next((f for f in findings if (f.raised - t) * direction > 0), findings[0])
        self.selection = self._fit_at = None
        self.playhead.seek(finding.raised)
        lasted = max(finding.raised - finding.began, ev.SECOND)
        self.playhead.frame(finding.began - lasted // 2, min(2 * lasted, self.playhead.length))
        return True

    def step_collective(self, direction: int) -> bool:
        find = collective_search.following if direction > 0 else collective_search.preceding
        t, current = self.playhead.t, self.selection
        if current and not current.first <= t <= max(current.end, current.last):
            current = None
        found = find(self.recording, t, current)
        if found is None and current is None:
            found = collective_search.preceding(self.recording, t) or collective_search.following(self.recording, t)
        return self.select(found)

    def select(self, found: RecordedCollective | None) -> bool:
        """Move to its last arrival, and zoom so that its parts can be told apart."""
        if found is None or not found.spans:
            return False
        self.selection, self._fit_at, playhead = found, None, self.playhead
        playhead.seek(found.last)
        lasted = max(found.end - found.first, 1)
        if not 1.2 * lasted <= playhead.window <= 12 * lasted:
            window = min(3 * lasted, playhead.length)
            playhead.frame(found.first - (window - lasted) // 2, window)
        elif not playhead.t0 <= found.first <= found.end <= playhead.t0 + playhead.window:
            playhead.frame(found.first - (playhead.window - lasted) // 2, playhead.window)
        return True
