"""What the UI's tests share."""

import asyncio
from contextlib import asynccontextmanager
from pathlib import Path

from tracetui.recording.reader import Recording
from tracetui.ui.app import Viewer
from tracetui.ui.session import Session

SAMPLES = Path(__file__).parents[2] / "recordings"


class FakeCollector:
    """Takes the place of the socket to a collector, and of the clock."""

    def __init__(self):
        self.alive, self.requests, self.seconds = True, [], 0

    def watch(self, closely=True):
        return self.alive

    def take_stacks(self, native=False):
        self.requests.append("native stacks" if native else "stacks")

    def profile(self, steps):
        self.requests.append(f"profile {steps}")

    def stop(self):
        self.requests.append("stop")


def viewer(path, collector=None):
    clock = collector or FakeCollector()
    return Viewer(Session(Recording(path), collector, lambda: clock.seconds))


class User:
    def __init__(self, pilot):
        self.pilot, self.app, self.session = pilot, pilot.app, pilot.app.session

    async def press(self, *keys):
        """Returns the screen."""
        for key in keys:
            self.app.simulate_key(key)
            await self.pilot.pause(0)
        return await self.look()

    async def press_at_once(self, *keys):
        """As on a slow link, where nothing is drawn in between."""
        for key in keys:
            self.app.simulate_key(key)
        await self.pilot.pause()
        return await self.look()

    async def type(self, text):
        await self.pilot.press(*text)
        return await self.look()

    async def look(self):
        self.app.tick()
        self.session.catch_up()  # as it does a moment after the last key
        self.app.main.redraw()
        for _ in range(3):  # a draw, a layout, and a paint
            await self.pilot.pause(0)
        return "\n".join(strip.text for strip in self.app.screen._compositor.render_strips())

    async def until(self, condition):
        async with asyncio.timeout(20):
            while not condition(await self.look()):
                await self.pilot.pause()

    @property
    def told(self):
        return " ".join(notification.message for notification in self.app._notifications)


@asynccontextmanager
async def using(path, collector=None, size=(100, 30)):
    async with viewer(path, collector).run_test(size=size) as pilot:
        yield User(pilot)


def line_with(screen, text):
    return next(line for line in screen.splitlines() if text in line)
