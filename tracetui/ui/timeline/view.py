"""The timeline widget: it lays out the lanes and rulers, and turns the mouse into pans, zooms and selections."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from rich.segment import Segment
from rich.text import Text
from textual import events

from tracetui.diagnosis import wording
from tracetui.events import types as ev
from tracetui.model import timeline
from tracetui.model.timeline import Ints, Mix, State
from tracetui.ui.canvas import Canvas, Line, segments
from tracetui.ui.playhead import Mode
from tracetui.ui.session import SETTLED, Session
from tracetui.ui.theme import Palette
from tracetui.ui.timeline import captions, cells, rulers
from tracetui.ui.timeline.folding import Row, fold
from tracetui.views import collective_search
from tracetui.views.states import LOOKS
from tracetui.views.text import MUTED, clock, dotted, fitted, joined, plain

CHROME = 5
"""Rows that are no lane."""
_WIDE = 110
_MOST_FOLDED_ROWS = 8
_LONGEST_NAME = 22
_WHEEL_ZOOM = 1.5


class TimelineView(Canvas):
    def __init__(self, session: Session, changed: Callable[[], None]) -> None:
        super().__init__("timeline")
        self._session, self._changed = session, changed
        self.unfolded = False
        self.first_lane = 0
        self._rows: list[Row | None] = []
        """None for a gap between lanes."""
        self._edges = self._run_edges = np.arange(2)
        self._left = self._names = self._right = 0
        self._window: tuple[object, Mix, Line] | None = None
        self._slowest: tuple[object, Ints] | None = None
        self._dragged_from: int | None = None
        self._dragged = self._on_strip = False

    def draw(self, width: int, room: int, palette: Palette | None, fill: bool) -> int:
        """Returns its height. `room` is for lanes; with `fill`, all of it is taken."""
        session, moment = self._session, self._session.moment
        self._lay_out(width)
        mix, marks = self._read_window()
        spent = np.einsum("lcs->ls", mix)
        rows = self._choose_rows(spent, room, fill)
        lanes = dict(zip(map(id, rows), self._lanes(rows, mix, spent, palette, width >= _WIDE)))
        gaps = 2 * len(rows) - 1 <= room and (len(rows) == 2 or room >= _MOST_FOLDED_ROWS)
        self._rows = [entry for row in rows for entry in ((None, row) if gaps else (row,))][gaps:]
        body = [lanes[id(row)] if row else self._gap() for row in self._rows]
        body = body or [self._row(Text(), segments(plain("No replicas yet.", MUTED)))]
        body += [[]] * (room - len(body)) * fill
        each = int(self._edges[1] - self._edges[0])
        now = plain(clock(moment.t - session.recording.begin, min(each, ev.SECOND // 10)), "bold")
        self.show([
            self._title(width, rows),
            self._row(plain("step", MUTED), marks, gpu=plain(" GPU  mem" * bool(moment.lane_gpus), MUTED)),
            *body,
            self._row(plain("time", MUTED), rulers.axis(session.recording, self._edges, moment.t), now),
            self._strip(),
            self._legend(width, spent, palette),
        ])  # fmt: skip
        return len(body) + CHROME

    def _lay_out(self, width: int) -> None:
        moment, wide = self._session.moment, width >= _WIDE
        lanes = moment.layout.lanes
        longest = max((len(str(lane) if wide else moment.name(lane)) for lane in lanes), default=0)
        self._names = min(max(longest, len("whole run")), _LONGEST_NAME)
        self._left = self._names + 2 + (captions.GPU_WIDTH + 1) * bool(moment.lane_gpus)
        self._right = min(max(width * 3 // 10, 12), 38)
        count = max(width - self._left - self._right - 3, 2)
        recording, playhead = self._session.recording, self._session.playhead
        self._edges = playhead.edges(count)
        self._run_edges = timeline.cell_edges(recording.begin, recording.begin + playhead.length, count)

    def _read_window(self) -> tuple[Mix, Line]:
        recording, edges = self._session.recording, self._edges
        seen_until = min(recording.end, int(edges[-1]) + SETTLED)
        key = edges.tobytes(), seen_until, recording.roster.layout, len(recording.roster.finding_versions)
        if self._window is None or self._window[0] != key:
            self._window = key, recording.mix(edges), rulers.marks(recording, edges)
        return self._window[1:]

    def _choose_rows(self, spent: Mix, room: int, fill: bool) -> list[Row]:
        moment, selection = self._session.moment, self._session.selection
        if self.unfolded or len(spent) <= room:
            self.first_lane = max(min(self.first_lane, len(spent) - room), 0)
            return [Row([lane]) for lane in range(len(spent))[self.first_lane : self.first_lane + room]]
        situations = [(a.verb, a.place) if captions.is_lasting(a, moment.t) else None for a in moment.activities]
        pinned = set(moment.culprits)
        if selection and selection.complete and selection.spans:
            last = moment.roster.lane(selection.spans[-1].track)
            pinned.update(number for number, lane in enumerate(moment.layout.lanes) if lane == last)
        return fold(spent, situations, pinned, room if fill else min(max(room * 2 // 3, 3), _MOST_FOLDED_ROWS))

    def _lanes(self, rows: list[Row], mix: Mix, spent: Mix, palette: Palette | None, wide: bool) -> list[Line]:
        if not rows:
            return []
        session, moment, ruler = self._session, self._session.moment, rulers.Ruler(self._edges)
        urgent = np.zeros(len(ruler.cells), np.bool_)
        for _, begin, end in rulers.extents(session.recording):
            if 0 < end - begin < self._edges[1] - self._edges[0]:
                urgent[ruler.between(begin, end)] = True
        codes = cells.codes(np.stack([mix[row.lanes].sum(axis=0) for row in rows]), urgent)
        if (x := self._playhead_cell()) is not None:
            codes[:, x] |= cells.PLAYHEAD
        lines = []
        for row, own in zip(rows, codes):
            if session.selection:
                self._light_up(row, own, session.selection)
            caption = self._caption(row, spent[row.lanes].sum(axis=0))
            drawn = cells.drawn(own.tolist(), palette)
            lines.append(self._row(captions.name(moment, row, wide), drawn, caption, captions.gpu(moment, row)))
        return lines

    def _playhead_cell(self) -> int | None:
        session = self._session
        ruler = rulers.Ruler(self._edges)
        x, last = ruler.cell(session.playhead.t), min(ruler.cell(session.recording.end) - 1, len(ruler.cells))
        return x if 0 <= x < last and not session.selection else None

    def _light_up(self, row: Row, codes: Ints, selection: collective_search.RecordedCollective) -> None:
        ruler, lanes = rulers.Ruler(self._edges), self._session.moment.layout.lanes
        arrivals = [span.begin for lane in row.lanes if (span := selection.by_lane.get(lanes[lane]))]
        codes |= cells.FADED
        if arrivals:
            codes[ruler.between(min(arrivals), selection.end)] &= ~cells.FADED
            codes[ruler.between(max(arrivals), max(arrivals))] |= cells.ARRIVAL
        elif not selection.complete:
            codes[ruler.between(selection.first, selection.end)] &= ~cells.FADED

    def _caption(self, row: Row, spent: Mix) -> Text:
        session, moment, lane = self._session, self._session.moment, row.lanes[0]
        if session.selection:
            return captions.arrival(moment, session.selection, row)
        still = session.playhead.mode is Mode.PAUSED and len(row.lanes) == 1 and not moment.is_latest
        if row.alike and (still or lane in moment.culprits or captions.is_lasting(moment.activities[lane], moment.t)):
            return captions.doing(moment, lane, self._right)
        return captions.shares(spent, self._right)

    def _row(self, name: Text, middle: Line, caption: Text | None = None, gpu: Text | None = None) -> Line:
        left = fitted(joined(" ", fitted(name, self._names), " ", gpu or ""), self._left)
        return [*segments(left), *middle, Segment("  "), *segments(fitted(caption or Text(), self._right))]

    def _gap(self) -> Line:
        x = self._playhead_cell()
        return [] if x is None else [Segment(" " * (self._left + x) + "│")]

    def _title(self, width: int, rows: list[Row]) -> Text:
        session, playhead, recording = self._session, self._session.playhead, self._session.recording
        lanes, t0, t1 = len(session.moment.layout.lanes), int(self._edges[0]), int(self._edges[-1])
        facts = [wording.duration(playhead.span)]
        if not recording.has_detail(t0, t1):
            facts.append("~ detail trimmed")
        if len(rows) < lanes:
            shown = f"{self.first_lane + 1}–{self.first_lane + len(rows)} of {lanes:,}"
            facts.append(f"lanes {shown}" if self.unfolded else f"{lanes:,} lanes folded")
        if session.moment.clock_doubt:
            facts.append(f"clocks ±{wording.duration(session.moment.clock_doubt)}")
        left = joined(plain("─ ", MUTED), dotted(plain("Timeline", "bold"), *(plain(f, MUTED) for f in facts)), " ")
        right = joined(" ", self._mode(), plain(" ─", MUTED))
        line = joined(left, plain("─" * (width - left.cell_len - right.cell_len), MUTED))
        return joined(fitted(line, width - right.cell_len), right)

    def _mode(self) -> Text:
        session, playhead = self._session, self._session.playhead
        speed = f" {playhead.speed:g}×" * (playhead.speed != 1 or playhead.mode is Mode.PLAYING)
        if playhead.mode is Mode.FOLLOWING:
            return plain("○ no signal", "red") if session.no_signal else plain("● live", "bold green")
        mode = plain(("▶ playing" if playhead.mode is Mode.PLAYING else "‖ paused") + speed, "bold blue")
        behind = f"{wording.duration(session.recording.end - playhead.t)} behind"
        return dotted(mode, plain(behind, "yellow") if session.live else plain("replay", MUTED))

    def _strip(self) -> Line:
        recording, playhead = self._session.recording, self._session.playhead
        # It is redrawn as the run grows by a part of a cell.
        grown = playhead.length * 4 * len(self._run_edges) >> playhead.length.bit_length()
        key = len(self._run_edges), playhead.length.bit_length(), grown, self._session.live
        if self._slowest is None or self._slowest[0] != key:
            self._slowest = key, recording.slowest_steps(self._run_edges)
        slowest = self._slowest[1]
        window = (playhead.t0, playhead.t0 + playhead.span) if playhead.span < playhead.length else None
        caption = f"slowest step {wording.duration(slowest.max())}" if slowest.any() else "no step yet"
        strip = rulers.step_strip(recording, self._run_edges, slowest, window)
        return self._row(plain("whole run", MUTED), strip, plain(caption, MUTED))

    def _legend(self, width: int, spent: Mix, palette: Palette | None) -> Line:
        line = [*segments(plain("─ ", MUTED))]
        present = [state for state in State if spent[:, state].any()]
        for state in sorted({*present, State.COMPUTE, State.WAIT}):
            line += [cells.sample(state, palette), *segments(plain(f" {LOOKS[state].name}  ", MUTED))]
        if self._session.selection:
            line += segments(joined("◆", plain(" arrival  ", MUTED)))
        return [*line, *segments(plain("─" * (width - Segment.get_line_length(line)), MUTED))]

    def toggle_folding(self) -> None:
        self.unfolded = not self.unfolded

    def scroll_lanes(self, lanes: int) -> None:
        self.unfolded, self.first_lane = True, self.first_lane + lanes

    def _cell_at(self, x: int) -> int:
        return min(max(x - self._left, 0), len(self._edges) - 2)

    def _wheel(self, event: events.MouseEvent, direction: int) -> None:
        if event.x < self._left and self.unfolded:
            self.scroll_lanes(3 * direction)
        elif event.shift:
            self._session.playhead.pan(direction / 10)
        else:
            self._session.playhead.zoom(_WHEEL_ZOOM**direction, int(self._edges[self._cell_at(event.x)]))
        self._changed()

    def on_mouse_scroll_up(self, event: events.MouseScrollUp) -> None:
        self._wheel(event, -1)

    def on_mouse_scroll_down(self, event: events.MouseScrollDown) -> None:
        self._wheel(event, 1)

    def on_mouse_down(self, event: events.MouseDown) -> None:
        self._dragged_from, self._dragged = event.x, False
        self._on_strip = event.y == self.size.height - 2
        self.capture_mouse()

    def on_mouse_move(self, event: events.MouseMove) -> None:
        if self._dragged_from is None or event.x == self._dragged_from:
            return
        if self._on_strip:
            self._session.playhead.seek(int(self._run_edges[self._cell_at(event.x)]))
        else:
            self._session.playhead.pan((self._dragged_from - event.x) / (len(self._edges) - 1))
        self._dragged_from, self._dragged = event.x, True
        self._changed()

    def on_mouse_up(self, event: events.MouseUp) -> None:
        clicked, self._dragged_from = self._dragged_from is not None and not self._dragged, None
        self.release_mouse()
        if clicked and self._left <= event.x < self._left + len(self._edges) - 1:
            self._choose(event.x - self._left, event.y)
            self._changed()

    def _choose(self, x: int, y: int) -> None:
        session, layout = self._session, self._session.moment.layout
        t0, t1 = (self._run_edges if self._on_strip else self._edges)[x : x + 2].tolist()
        row = self._rows[y - 2] if 0 <= y - 2 < len(self._rows) else None
        lanes = {layout.lanes[number] for number in row.lanes} if row else set()
        tracks = [track for track, lane in layout.lane_of.items() if lane in lanes]
        session.selection = collective_search.under(session.recording, tracks, t0, t1)
        session.playhead.seek((t0 + t1) // 2)
