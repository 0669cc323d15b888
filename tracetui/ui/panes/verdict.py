"""The Verdict pane."""

from __future__ import annotations

from rich.text import Text

from tracetui.events import types as ev
from tracetui.events.kinds import Severity
from tracetui.ui.panes.output import labelled, latest_lines, margin_for, styled
from tracetui.ui.panes.pane import Pane, Sheet
from tracetui.views.finding import finding_lines
from tracetui.views.health import caveat_lines
from tracetui.views.text import MUTED, clock, plain, wrapped

_MOST_FINDINGS = 30


class VerdictPane(Pane):
    """The findings that stand; or, while there are none, how the job is doing."""

    title = "Verdict"
    hints = (("c", "copy"), ("n", "next finding"))
    _findings: tuple[object, list[Text]] = (None, [])

    def sheet(self, width: int, height: int) -> Sheet:
        session, moment = self.session, self.session.moment
        lines = [Text()] if height > 16 or not moment.verdict else []
        caveats = caveat_lines(session.caveats(), width)
        if moment.verdict:
            return Sheet.of([*lines, *self._finding_lines(width, height), *caveats])
        health = session.health()
        lines += wrapped(plain(health.sentence, "bold"), width, plain("● ", health.condition.colour))
        ahead = [f for f in moment.roster.findings() if f.raised > moment.t and f.severity != Severity.NOTE]
        if ahead and not moment.is_latest:
            first = min(ahead, key=lambda finding: finding.raised)
            at = clock(first.raised - session.recording.begin)
            lines.append(plain(f"  A {first.severity} is found at {at}: press n to go there.", "yellow"))
        lines += [*caveats, Text(), *self._finding_lines(width, height)]
        if output := latest_lines(session.moment, height - len(lines) - 1):
            margin = margin_for(output, moment)
            lines.append(plain("Latest output", f"bold {MUTED}"))
            lines += [labelled(line.worker, margin, styled(line.text)) for line in output]
        return Sheet.of(lines)

    def _finding_lines(self, width: int, height: int) -> list[Text]:
        moment, context = self.session.moment, min(max(height // 8, 1), 3)
        findings = sorted(moment.findings, key=lambda f: (not ev.stands(f), 0 if ev.stands(f) else -f.raised))
        source_lines = sum(map(len, moment.roster.sources.values()))
        inputs = width, context, moment.layout, list(map(id, findings)), source_lines
        if inputs != self._findings[0]:
            lines = []
            for finding in findings[:_MOST_FINDINGS]:
                lines += [*finding_lines(moment, finding, width, context), Text()]
            self._findings = inputs, lines
        return self._findings[1]
