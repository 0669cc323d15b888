"""Tell the user about findings as they come: on stderr, and through --on-finding."""

import json
import os
import subprocess
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from functools import partial
from typing import Any

from tracetui.diagnosis import wording
from tracetui.errors import printable
from tracetui.events import types as ev
from tracetui.events.kinds import Severity
from tracetui.job.background import in_background
from tracetui.job.background_writer import BackgroundWriter
from tracetui.job.streams import CallerStderr
from tracetui.views.json_report import finding_facts
from tracetui.views.verdict import verdict_text
from tracetui_probes.libc import memory_file

_FOLDER_PATIENCE_S = 1.0
_COMMAND_PATIENCE_S = 60
_MOST_COMMAND_OUTPUT = 1 << 20


class Alerts:
    """What has been told about one job."""

    def __init__(
        self,
        on_finding: str | None,
        cwd: str,
        print_findings: bool = True,
        stderr: CallerStderr | None = None,
        describe_job: Callable[[], object] = dict,
    ) -> None:
        self.prefix = ""
        self._command = on_finding
        self._cwd = cwd
        self._print_findings = print_findings
        self._stderr = stderr or BackgroundWriter(os.dup(2))
        self._describe_job = describe_job
        self._commands: dict[int, Future[None]] = {}
        """The latest for each finding."""
        self._alerted: set[int] = set()
        self._closing: Future[None] = Future()
        self._told: dict[int, tuple[str, str]] = {}
        self._said: set[str] = set()

    def say(self, text: str) -> None:
        """Each thing is said once."""
        if text not in self._said:
            self._said = {text} if len(self._said) > 1000 else self._said | {text}
            self._write(text)

    def _write(self, text: str) -> None:
        lines = "".join(f"tracetui: {self.prefix}{line}\n" for line in printable(text).split("\n"))
        self._stderr.write(lines.encode(errors="backslashreplace"))

    def announce(self, findings: Iterable[ev.Finding], run_command: bool = True) -> None:
        """Whoever ran the command for a finding runs it for its clearing too, whatever `run_command` says."""
        for finding in findings:
            if finding.cleared is None:
                self._announce_standing(finding, run_command)
            elif self._told.pop(finding.id, None):
                self._announce_cleared(finding, run_command)

    def _announce_standing(self, finding: ev.Finding, run_command: bool) -> None:
        told = self._told.get(finding.id)
        if told == (finding.kind, finding.severity):
            return
        self._told[finding.id] = finding.kind, finding.severity
        if finding.severity == Severity.NOTE:
            self._print(f"{finding.summary}. {finding.advice}".strip())
            return
        self._print(verdict_text(finding))
        if run_command and (not told or told[1] != finding.severity):
            self._alerted.add(finding.id)
            self._start_command(finding)

    def _announce_cleared(self, finding: ev.Finding, run_command: bool) -> None:
        if ev.is_withdrawn(finding):
            self._print(f"no longer holds: {finding.summary}")
        elif finding.severity != Severity.NOTE:
            self._print(f"cleared after {wording.duration((finding.cleared or 0) - finding.began)}: {finding.summary}")
            if run_command or finding.id in self._alerted:
                self._alerted.discard(finding.id)
                self._start_command(finding)

    def _start_command(self, finding: ev.Finding) -> None:
        if self._command:
            self._commands = {number: run for number, run in self._commands.items() if not run.done()}
            facts = {"job": self._describe_job(), **finding_facts(finding)}
            earlier = self._commands.get(finding.id)
            self._commands[finding.id] = in_background(partial(self._run, self._command, facts, earlier))

    def _print(self, text: str) -> None:
        if self._print_findings:
            self._write(text)

    def _run(self, command: str, facts: dict[str, Any], earlier: Future[None] | None) -> None:
        """Its streams are files, so it may outlive us, never read the finding, and holds nobody's pipe."""
        if earlier:  # an all-clear must not overtake its alarm
            wait([earlier, self._closing], _COMMAND_PATIENCE_S, FIRST_COMPLETED)
        with open(memory_file("tracetui-finding"), "w+") as stdin, open(memory_file("tracetui-alert"), "rb") as output:
            print(json.dumps(facts), file=stdin)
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
        wait(self._commands.values(), _FOLDER_PATIENCE_S)
        self._closing.set_result(None)
        wait(self._commands.values(), 2 * _FOLDER_PATIENCE_S)
        self._stderr.close(patience=1)
