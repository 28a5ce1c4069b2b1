"""The start screen: open a recent or nearby session, create one, or copy an example."""

from collections.abc import Iterator
from functools import partial
from os.path import relpath
from pathlib import Path
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from dptui.accounting.balance import Balance, get_remaining_amount
from dptui.api import load
from dptui.presentation.blocks import Bar, Block, Note
from dptui.storage import discovery, files
from dptui.tui.dialogs.files import CopyDialog, OpenDialog
from dptui.tui.dialogs.new_session import NewSessionDialog
from dptui.tui.drawing.lines import Line, pad_to_width, truncate_to_width
from dptui.tui.textual_hooks import StableFocusScreen
from dptui.tui.type_ahead import SAVE_WORKER_GROUP
from dptui.tui.widgets.block_view import BlockView, build_error_notes
from dptui.tui.widgets.key_bar import HELP_BINDING, KeyHints
from dptui.tui.widgets.menu import Menu, MenuItem
from dptui.tui.widgets.panel import Panel
from dptui.tui.workers import run_in_thread
from dptui.tui.workspace import Workspace
from dptui.values.errors import DptuiError
from dptui.values.formatting import PENDING, escape_control_characters, format_rounded_down
from dptui.values.version import __version__

_WELCOME = Note(
    "Keep a differential-privacy budget: plan releases, and record each spend.", "muted"
)
_MAX_WIDTH = 100
_MAX_PATH_LENGTH, _BAR_WIDTH, _SUMMARY_WIDTH = 32, 10, 20


class StartScreen(StableFocusScreen[Workspace | None]):
    """Dismissed with the opened `Workspace`, or with None to return to the previous screen."""

    AUTO_FOCUS = "Menu"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("n", "new", "new", tooltip="Create a session"),
        Binding("o", "open", "open a path", tooltip="Open a session by its path"),
        Binding("escape", "back", "back"),
        HELP_BINDING,
        Binding("q", "app.quit", "quit", tooltip="Quit"),
    ]

    def __init__(self, requested_path: Path | None = None, can_go_back: bool = False) -> None:
        super().__init__()
        self._requested_path, self._can_go_back = requested_path, can_go_back
        self._is_opening = False
        self._message = BlockView([_WELCOME], id="welcome", can_focus=False)
        self._menu = Menu()
        self._session_paths = list(
            dict.fromkeys(
                path.absolute()
                for path in (
                    *discovery.list_recent_sessions(),
                    *discovery.find_nearby_sessions(Path()),
                )
            )
        )
        self._examples = discovery.get_example_paths()
        self._summaries: dict[Path, tuple[str, Line]] = {}

    def compose(self) -> ComposeResult:
        yield Panel(self._message, self._menu, title=f"dptui {__version__}")
        yield KeyHints()

    def on_mount(self) -> None:
        self._update_menu()
        if self._requested_path is None:
            self.run_worker(self._load_summaries())
        elif self._requested_path.exists():
            self.open_session(self._requested_path)
        else:
            self.app.push_screen(NewSessionDialog(self._requested_path), self.open_session)

    def on_resize(self) -> None:
        self._update_menu()

    def _update_menu(self) -> None:
        self._menu.show(list(self._list_items()), self._menu.cursor)

    def _list_items(self) -> Iterator[MenuItem]:
        label_width = max(
            map(len, (*map(_abbreviate_path, self._session_paths), *self._examples)), default=0
        )
        name_width = (
            min(self.app.size.width, _MAX_WIDTH) - label_width - _BAR_WIDTH - _SUMMARY_WIDTH - 13
        )

        def format_entry(label: str, path: Path) -> tuple[str, Line]:
            name, summary = self._summaries.get(path, ("", [(PENDING, "muted")]))
            label_text = pad_to_width(escape_control_characters(label), label_width)
            name_text = truncate_to_width(escape_control_characters(name), name_width)
            return f"{label_text}  {name_text}", summary

        for path in self._session_paths:
            text, summary = format_entry(_abbreviate_path(path), path)
            yield MenuItem(text, partial(self.open_session, path), summary, "Recent and nearby")
        yield MenuItem("A new session", self.action_new, [("n", "key")], "Start")
        yield MenuItem("Open a file by its path", self.action_open, [("o", "key")], "Start")
        for label, path in self._examples.items():
            text, summary = format_entry(label, path)
            yield MenuItem(
                text, partial(self._copy_example, path), summary, "Try a copy of an example"
            )

    async def _load_summaries(self) -> None:
        for path in (*self._session_paths, *self._examples.values()):
            self._summaries[path] = await run_in_thread(partial(_load_summary, path))
            self._update_menu()

    def action_new(self) -> None:
        self.app.push_screen(NewSessionDialog(), self.open_session)

    def action_open(self) -> None:
        self.app.push_screen(OpenDialog(), self.open_session)

    def _copy_example(self, example: Path) -> None:
        note = Note("Changes are saved to the copy. The example is not modified.")
        text = partial(files.read_text, example)
        self.app.push_screen(
            CopyDialog("Copy the example", example.stem, text, note), self.open_session
        )

    def open_session(self, path: Path | None) -> None:
        if path:
            self.workers.cancel_node(self)
            self.run_worker(self._load_workspace(path), group=SAVE_WORKER_GROUP)

    async def _load_workspace(self, path: Path) -> None:
        self._show_message(
            [Note(f"Opening {path}{PENDING} Escape cancels.", "muted")], is_opening=True
        )
        try:
            self.dismiss(await run_in_thread(partial(Workspace, path)))
        except DptuiError as error:
            self._show_message(
                [
                    Note("The file does not load. It was not modified.", "bad"),
                    *build_error_notes(error),
                ]
            )
            await self._load_summaries()

    def _show_message(self, notes: list[Block], is_opening: bool = False) -> None:
        self._is_opening = is_opening
        self._message.show(notes or [_WELCOME])
        self.refresh_bindings()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "back" or self._can_go_back or self._is_opening

    def action_back(self) -> None:
        if self._is_opening:
            self.workers.cancel_node(self)
            self._show_message([])
            self.run_worker(self._load_summaries())
        else:
            self.dismiss(None)


def _abbreviate_path(path: Path) -> str:
    text = min(str(path), relpath(path), key=len)
    return text if len(text) <= _MAX_PATH_LENGTH else f"…{text[1 - _MAX_PATH_LENGTH :]}"


def _load_summary(path: Path) -> tuple[str, Line]:
    """Return the name of the session at `path` and a line that summarizes its budget usage."""
    try:
        balance = Balance(load(path))
        spent, projected = (float(min(x.share, 1)) for x in (balance.spent, balance.projected))
    except DptuiError:
        return "", [("does not load", "bad")]
    remaining, cap = (
        format_rounded_down(get_remaining_amount(balance, balance.projected), 3),
        format_rounded_down(balance.cap),
    )
    remaining_span = (f"{balance.unit} {remaining} of {cap} left", "muted")
    text, tone = remaining_span if balance.fits else ("over budget", "bad")
    solid, light, empty = Bar("", spent, projected - spent).get_cell_counts(_BAR_WIDTH)
    bar = [("█" * solid, "solid bar"), ("▒" * light, "light bar"), ("░" * empty, "empty bar")]
    return balance.session.name, [(f"{text:>{_SUMMARY_WIDTH}}  ", tone), *bar]
