import asyncio
from contextlib import asynccontextmanager

import pytest
from textual import events
from textual.keys import _character_to_key

import dptui
from dptui.tui.app import DptuiApp
from dptui.tui.dialogs.choice import ChoiceDialog
from dptui.tui.type_ahead import SAVE_WORKER_GROUP
from dptui.tui.workspace import Workspace
from tests.support import write_session


class AppDriver:
    """Drives the app: sends input, and reads the screen and the session file."""

    def __init__(self, pilot, path):
        self.pilot, self.app, self.path = pilot, pilot.app, path

    async def press(self, *keys):
        """Send `keys` in one burst, as over a slow connection. A quoted string is typed."""
        for key in keys:
            for key_name in key[1:-1] if key.startswith("'") else [key]:
                self.app.post_message(_create_key_event(key_name))
        await self.wait_until_idle()

    async def click(self, text):
        y, line = next((y, line) for y, line in enumerate(self.lines) if text in line)
        await self.pilot.click(offset=(line.index(text), y))
        await self.wait_until_idle()

    async def wait_until_idle(self):
        async with asyncio.timeout(60):
            for _ in range(2):
                await self.pilot.pause(0)
                while self._is_busy():
                    await asyncio.sleep(0.005)
            await self.pilot.pause(0)

    def _is_busy(self):
        awaits_choice = isinstance(self.app.screen, ChoiceDialog)
        running = (worker for worker in self.app.workers if not worker.is_finished)
        return any(not (awaits_choice and worker.group == SAVE_WORKER_GROUP) for worker in running)

    @property
    def lines(self):
        screen = self.app.screen
        header_screen = self.app.screen_stack[-2 if screen.is_modal else -1]
        header, content = (
            [strip.text for strip in layer._compositor.render_strips()]
            for layer in (header_screen, screen)
        )
        return header[:3] + content[3:]

    @property
    def text(self):
        """The screen text, with consecutive spaces collapsed."""
        return "\n".join(" ".join(line.split()) for line in self.lines)

    async def wait_for_text(self, *texts):
        """Wait until all `texts` are displayed. Reloads and slow results are asynchronous."""
        for _ in range(300):
            if all(text in self.text for text in texts):
                return
            await self.pilot.pause(0.01)
        pytest.fail(f"{[text for text in texts if text not in self.text]} not on:\n{self.text}")

    @property
    def saved_session(self):
        return dptui.load(self.path)

    @property
    def saved_rows(self):
        return [(row.name, row.status, row.count) for row in self.saved_session.releases]


def _create_key_event(key):
    if len(key) == 1:
        return events.Key(_character_to_key(key) if not key.isalnum() else key, key)
    return events.Key(key, None)


@pytest.fixture(autouse=True)
def isolate_directories(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))


@pytest.fixture
def open_app(tmp_path):
    """Return a context manager that runs the app on the session TOML `text`.

    If `text` is None, the existing file is reopened. If it is False, no file is opened.
    """

    @asynccontextmanager
    async def run_app(text=None, size=(80, 24)):
        path = write_session(tmp_path, text) if text else tmp_path / "session.toml"
        app = DptuiApp(None if text is False else Workspace(path))
        try:
            async with app.run_test(size=size) as pilot:
                driver = AppDriver(pilot, path)
                await driver.wait_until_idle()
                yield driver
        finally:
            if app.workspace:
                app.workspace.close()

    return run_app
