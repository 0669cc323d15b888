"""Tell the user about findings as they come: on stderr, and through --on-finding."""

from __future__ import annotations

import json
import os
import subprocess
import threading
from collections.abc import Iterable

from tracetui.diagnosis import wording
from tracetui.events import types as ev
from tracetui.events.kinds import Severity
from tracetui.job.background_writer import BackgroundWriter
from tracetui.views.json_report import finding_facts
from tracetui.views.verdict import verdict_text
from tracetui_probes.spool import memory_file


class Alerts:
    """What has been told about one job."""

    def __init__(self, on_finding: str | None, cwd: str, print_findings: bool = True) -> None:
        self.prefix = ""
        self._command = on_finding
        self._cwd = cwd
        self._print_findings = print_findings
        self._stderr = BackgroundWriter(os.dup(2))
        self._told: dict[int, tuple[str, str]] = {}
        self._said: set[str] = set()

    def say(self, text: str) -> None:
        """Each thing is said once."""
        if text not in self._said:
            self._said = {text} if len(self._said) > 1000 else self._said | {text}
            lines = "".join(f"tracetui: {self.prefix}{line}\n" for line in wording.printable(text).split("\n"))
            self._stderr.write(lines.encode(errors="backslashreplace"))

    def announce(self, findings: Iterable[ev.Finding], run_command: bool = True) -> None:
        for finding in findings:
            told = self._told.get(finding.id)
            if finding.cleared is not None:
                if self._told.pop(finding.id, None) and finding.severity != Severity.NOTE:
                    self._print(f"cleared after {wording.duration(finding.cleared - finding.began)}: {finding.summary}")
            elif told != (finding.kind, finding.severity):
                self._told[finding.id] = finding.kind, finding.severity
                if finding.severity == Severity.NOTE:
                    self._print(f"{finding.summary}. {finding.advice}".strip())
                    continue
                self._print(verdict_text(finding))
                if self._command and run_command and (not told or told[1] != finding.severity):
                    self._run(self._command, finding)

    def _print(self, text: str) -> None:
        if self._print_findings:
            self.say(text)

    def _run(self, command: str, finding: ev.Finding) -> None:
        """The finding is in a file, so the command may outlive us, or never read it."""
        with open(memory_file("tracetui-finding"), "w+") as stdin:
            print(json.dumps(finding_facts(finding)), file=stdin)
            stdin.seek(0)
            try:
                process = subprocess.Popen(command, shell=True, stdin=stdin, stdout=2, cwd=self._cwd)
            except OSError as error:
                self.say(f"the --on-finding command cannot start: {error}")
                return
        threading.Thread(target=self._report_failure, args=[process], daemon=True).start()

    def _report_failure(self, process: subprocess.Popen[bytes]) -> None:
        if process.wait():
            self.say(f"the --on-finding command {wording.exit_status(process.returncode)}")

    def close(self) -> None:
        self._stderr.close(patience=1)
