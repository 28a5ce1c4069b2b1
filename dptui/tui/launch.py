"""Run the app, and handle termination signals and terminal disconnection."""

import asyncio
import os
import signal
import sys
from pathlib import Path

from dptui.storage import files
from dptui.tui import tuning
from dptui.tui.workspace import Workspace
lazy from dptui.tui.app import DptuiApp

_MAX_PRELOAD_BYTES = 3_000_000
"""A larger file is loaded after the UI starts, so that the user can see and cancel the load."""
_CRASH_EXIT_STATUS = 1


def launch_app(path: Path | None) -> int:
    initial_session = _get_initial_session(path)
    tuning.configure_textual()
    app = DptuiApp(initial_session, on_loaded=tuning.configure_runtime)

    async def run() -> None:
        loop = asyncio.get_running_loop()
        for signal_number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
            loop.add_signal_handler(signal_number, app.exit, None, 128 + signal_number)
        try:
            await app.run_async()
        finally:  # with the handlers installed, a second signal cannot abort the last save
            if app.workspace:
                app.workspace.close()

    asyncio.run(run())
    if not sys.stderr.isatty():  # the terminal is closed, so the flush at exit would fail
        for stream in (sys.stdout, sys.stderr):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    return _CRASH_EXIT_STATUS if app.has_crashed or app.return_code is None else app.return_code


def _get_initial_session(path: Path | None) -> Workspace | Path | None:
    if path is None:
        return None
    signature = files.get_file_signature(path)
    if signature is None and path.suffix.lower() == ".toml":
        return path
    return path if signature and signature[1] > _MAX_PRELOAD_BYTES else Workspace(path)
