"""Draw the README's screenshot from the clinic example."""

import asyncio
import os
import re
import shutil
import tempfile
from pathlib import Path

from dptui.storage.discovery import get_example_paths
from dptui.tui.app import DptuiApp
from dptui.tui.themes import DARK_THEME
from dptui.tui.workspace import Workspace

OUTPUT_PATH = Path(__file__).parents[1] / "docs" / "screenshot.svg"


async def capture_screenshot(directory: str) -> str:
    os.environ["XDG_STATE_HOME"] = directory  # keeps the copy out of the list of recent sessions
    os.environ.pop("NO_COLOR", None)
    app = DptuiApp(Workspace(Path(shutil.copy(get_example_paths()["clinic"], directory))))
    app.theme = DARK_THEME.name  # independent of the current terminal
    async with app.run_test(size=(88, 24)) as pilot:
        await pilot.pause()  # the chart is requested after the first frame
        await app.workers.wait_for_complete()
        await pilot.pause()
        svg = app.export_screenshot(title="dptui clinic.toml")
    return re.sub(r"@font-face \{.*?\}", "", svg, flags=re.S)  # removes remote font URLs


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        OUTPUT_PATH.write_text(asyncio.run(capture_screenshot(folder)), "utf-8")
