"""The application class: the open session, the theme, help and the command palette."""

import asyncio
import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import ClassVar

from textual.binding import Binding, BindingType

from dptui.presentation.blocks import Note
from dptui.storage import discovery
from dptui.tui.panes.pane import run_and_notify
from dptui.tui.session_screen import SessionScreen
from dptui.tui.terminal_input import TerminalInput
from dptui.tui.textual_hooks import TerminalDriver
from dptui.tui.themes import DARK_THEME, LIGHT_THEME
from dptui.tui.type_ahead import TypeAheadApp
from dptui.tui.workers import run_in_thread
from dptui.tui.workspace import Workspace
from dptui.values.errors import DptuiError
lazy from dptui.tui.dialogs.dialog import ReadOnlyDialog
lazy from dptui.tui.dialogs.files import CopyDialog
lazy from dptui.tui.dialogs.help import build_screen_help
lazy from dptui.tui.palette import create_command_palette
lazy from dptui.tui.start_screen import StartScreen

_FIRST_FRAME_SECONDS = 0.15
_PRELOADED_MODULES = (
    "dptui.tui.dialogs.release",
    "dptui.tui.panes.stepper",
    "dptui.tui.panes.worksheet",
    "dptui.presentation.worksheets.calibrator",
    "dptui.presentation.worksheets.planner",
)


class _Driver(TerminalDriver):
    reader = TerminalInput()


class DptuiApp(TypeAheadApp):
    TITLE = "dptui"
    CSS_PATH: ClassVar = ["app.tcss", "forms.tcss"]
    ENABLE_COMMAND_PALETTE = False
    ALLOW_SELECT = False
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("ctrl+c", "quit", "quit", show=False),
        Binding("ctrl+p", "command_palette", "palette", show=False, priority=True),
    ]

    def __init__(
        self,
        initial_session: Workspace | Path | None = None,
        on_loaded: Callable[[], object] = lambda: None,
    ) -> None:
        """Initialize the app.

        Args:
            initial_session: An open workspace, or a path to open after the first frame. A path
                that does not exist opens the new-session dialog. None shows the start screen.
            on_loaded: Called when the initial screen has loaded.
        """
        # Without `ansi_color`, Textual's NO_COLOR filter renders all ANSI colours as black.
        super().__init__(ansi_color=True if "NO_COLOR" in os.environ else None)
        self.driver_class = _Driver
        self._initial_session, self._on_loaded = initial_session, on_loaded
        self.workspace: Workspace | None = None
        """The open workspace. The caller that runs the app must close it."""
        self.animation_level = "none"
        self.register_theme(DARK_THEME)
        self.register_theme(LIGHT_THEME)
        if self.no_color or self.console.color_system == "standard":
            self.theme = "ansi-dark"  # ANSI colours suit both dark and light terminals
        else:
            saved_theme = discovery.read_user_state("theme")
            self.theme = saved_theme if saved_theme in self.available_themes else DARK_THEME.name
        self._saved_theme = self.theme

    def _save_theme(self, theme: str) -> None:
        if theme != self._saved_theme:
            self._saved_theme = theme
            discovery.write_user_state("theme", theme)

    def on_mount(self) -> None:
        self.watch(self, "theme", self._save_theme, init=False)
        if isinstance(self._initial_session, Workspace):
            self._show_session(self._initial_session)
        else:
            self._on_loaded()
            self.action_choose_session(self._initial_session)

    def action_choose_session(self, requested_path: Path | None = None) -> None:
        self.push_screen(
            StartScreen(requested_path, can_go_back=bool(self.workspace)), self._show_session
        )

    def _show_session(self, workspace: Workspace | None) -> None:
        if workspace is None:
            return
        if self.workspace:
            self.pop_screen()
            with suppress(DptuiError):  # the session screen has already reported it
                self.workspace.close()
        self.workspace = workspace
        self.push_screen(SessionScreen(workspace))
        self.run_worker(self._finish_startup(workspace.file.path))

    async def _finish_startup(self, path: Path) -> None:
        await run_in_thread(partial(discovery.add_recent_session, path))
        await asyncio.sleep(_FIRST_FRAME_SECONDS)
        self._on_loaded()
        for module in _PRELOADED_MODULES:
            await run_in_thread(partial(import_module, module))

    def action_save_as(self) -> None:
        workspace = self.workspace
        assert workspace is not None
        note = Note(
            "The app switches to the copy. Each file accounts only for its own spends, so keep one "
            "ledger per dataset.",
            "warning",
        )

        def open_copy(path: Path | None) -> None:
            if path:
                self.action_choose_session(path)

        async def show_copy_dialog() -> str:
            with suppress(DptuiError):  # an unwritable file must still be copyable
                await workspace.save_inputs()
            file = workspace.file  # keeps the last loaded text, even if the file is deleted
            dialog = CopyDialog(
                "Save as", file.path.stem, lambda: file.reconciled_text, note, file.path
            )
            await self.push_screen(dialog, open_copy)
            return ""

        run_and_notify(self.screen, show_copy_dialog)

    def action_help(self) -> None:
        self.push_screen(ReadOnlyDialog("Help", build_screen_help(self.screen)))

    def get_key_display(self, binding: Binding) -> str:
        is_enter = binding.key == "enter" and not binding.key_display
        return "enter" if is_enter else super().get_key_display(binding)  # few fonts have ⏎

    def before_key(self) -> None:
        if isinstance(self.screen, SessionScreen):
            self.screen.clear_notice()

    def action_command_palette(self) -> None:
        if not self.screen.is_modal:
            self.push_screen(create_command_palette(self.screen))
