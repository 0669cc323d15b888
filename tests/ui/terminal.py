"""A real terminal to run the UI in: a tmux server of its own."""

import os
import shlex
import subprocess
import time
import uuid


def wait_for(condition, describe, patience=60):
    deadline = time.monotonic() + patience
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(describe())
        time.sleep(0.05)
    return result


class Terminal:
    def __init__(self, command, size=(80, 24), cwd=None, **environment):
        """The terminal stays open after the command, and shows its exit code."""
        self._tmux = ["tmux", "-u", "-f", os.devnull, "-L", f"tracetui-{uuid.uuid4().hex[:12]}"]
        settings = [f"{name}={value}" for name, value in {"COLORTERM": "truecolor", **environment}.items()]
        script = f'{shlex.join(["env", *settings, *map(str, command)])}; echo "exit code $?"; exec cat'
        self.tmux("new-session", "-d", "-x", size[0], "-y", size[1], "-c", cwd or os.getcwd(), "sh", "-c", script)
        self._socket = self.tmux("display-message", "-p", "#{socket_path}").strip()

    def tmux(self, *arguments):
        command = [*self._tmux, *map(str, arguments)]
        return subprocess.run(command, check=True, capture_output=True, encoding="utf-8").stdout

    def screen(self, colours=False):
        return self.tmux("capture-pane", "-p", *["-e", "-N"] * colours)

    def shows(self, *texts, patience=60):
        def found():
            screen = self.screen()
            return all(text in screen for text in texts) and screen

        return wait_for(found, lambda: f"{texts} never showed on:\n{self.screen()}", patience)

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def resize(self, width, height):
        self.tmux("resize-window", "-x", width, "-y", height)

    def close(self):
        """Like a dropped connection: what runs in it gets SIGHUP."""
        if os.path.exists(self._socket):
            self.tmux("kill-server")
            os.unlink(self._socket)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()
