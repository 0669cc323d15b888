"""Tell the user about findings as they come: on stderr, and through --on-finding."""

from __future__ import annotations

import json
import os
import subprocess
from collections.abc import Iterable
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial

from tracetui.diagnosis import wording
from tracetui.events import types as ev
from tracetui.events.kinds import Severity
from tracetui.job.background import in_background
from tracetui.job.background_writer import BackgroundWriter
from tracetui.job.streams import CallerStderr
from tracetui.views.json_report import finding_facts
from tracetui.views.verdict import verdict_text
from tracetui_probes.libc import memory_file

_FOLDER_PATIENCE_S = 1.0
_MOST_COMMAND_OUTPUT = 1 << 20


class Alerts:
    """What has been told about one job."""

    def __init__(
        self, on_finding: str | None, cwd: str, print_findings: bool = True, stderr: CallerStderr | None = None
    ) -> None:
        self.prefix = ""
        self._command = on_finding
        self._cwd = cwd
        self._print_findings = print_findings
        self._stderr = stderr or BackgroundWriter(os.dup(2))
        self._commands: list[Future[None]] = []
        self._told: dict[int, tuple[str, str]] = {}
        self._said: set[str] = set()

    def say(self, text: str) -> None:
        """Each thing is said once."""
        if text not in self._said:
            self._said = {text} if len(self._said) > 1000 else self._said | {text}
            self._write(text)

    def _write(self, text: str) -> None:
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
                    self._commands = [command for command in self._commands if not command.done()]
                    self._commands.append(in_background(partial(self._run, self._command, finding)))

    def _print(self, text: str) -> None:
        if self._print_findings:
            self._write(text)

    def _run(self, command: str, finding: ev.Finding) -> None:
        """Its streams are files, so it may outlive us, never read the finding, and holds nobody's pipe."""
        with open(memory_file("tracetui-finding"), "w+") as stdin, open(memory_file("tracetui-alert"), "rb") as output:
            print(json.dumps(finding_facts(finding)), file=stdin)
            stdin.seek(0)
            try:
                done = subprocess.run(
                    command, shell=True, stdin=stdin, stdout=output, stderr=output, cwd=self._folder()
                )
            except OSError as error:
                self.say(f"the --on-finding command cannot start: {error}")
                return
            self._stderr.write(os.pread(output.fileno(), _MOST_COMMAND_OUTPUT, 0))
        if done.returncode:
            self.say(f"the --on-finding command {wording.exit_status(done.returncode)}")

    def _folder(self) -> str:
        """The job's, unless that is gone or its mount hangs."""
        with suppress(OSError):
            in_background(partial(os.statvfs, self._cwd)).result(_FOLDER_PATIENCE_S)
            return self._cwd
        return "/"

    def close(self) -> None:
        wait(self._commands, 2 * _FOLDER_PATIENCE_S)
        self._stderr.close(patience=1)
