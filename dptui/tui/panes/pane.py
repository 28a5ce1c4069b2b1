"""The base class of panes, and helpers that run an operation and report its result."""

from collections.abc import Awaitable, Callable, Sequence
from typing import ClassVar

from textual.message import Message
from textual.widget import Widget

from dptui.accounting.balance import get_session_frozen_plan
from dptui.model.release import Release
from dptui.presentation.blocks import Tone
from dptui.tui.snapshot import Snapshot
from dptui.tui.type_ahead import SAVE_WORKER_GROUP
from dptui.tui.widgets.key_bar import KeyItem
from dptui.tui.workspace import Workspace
from dptui.values.errors import DptuiError
from dptui.values.formatting import pluralize

PANE_KEYS = {"ledger": "1", "calibrator": "2", "planner": "3"}
_TALL_SCREEN_MIN_HEIGHT = 32


def build_pane_tabs(current: str) -> list[KeyItem]:
    """Return the tabs for the top border of a pane's first panel, with `current` active."""
    return [KeyItem(key, key, name.title(), name == current) for name, key in PANE_KEYS.items()]


class Notice(Message):
    """A status message that is displayed until the next key press."""

    def __init__(self, text: str, tone: Tone = "good") -> None:
        super().__init__()
        self.text, self.tone = text, tone


def run_and_notify(
    node: Widget, operation: Callable[[], Awaitable[str]], group: str = SAVE_WORKER_GROUP
) -> None:
    """Run `operation` in a worker of `group`, and post its result or error as a `Notice`."""

    async def run_operation() -> None:
        try:
            notice = Notice(await operation())
        except DptuiError as error:
            notice = Notice(str(error), "bad")
        if notice.text:
            node.post_message(notice)

    node.run_worker(run_operation(), group=group)


class Pane(Widget):
    _WIDE_LAYOUT_MIN_WIDTH: ClassVar[int]
    """The minimum width, in columns, at which the panels are laid out side by side."""

    class ReleaseHighlighted(Message):
        """Posted with the release for which the header computes how many more fit."""

        def __init__(self, release: Release | None) -> None:
            super().__init__()
            self.release = release

    class ReleaseAdded(Message):
        """Posted with a new release, which the ledger table should select."""

        def __init__(self, release: Release) -> None:
            super().__init__()
            self.release = release

    def __init__(self, workspace: Workspace, id: str) -> None:
        super().__init__(id=id)
        self.workspace = workspace
        self._displayed_snapshot: Snapshot | None = None

    def refresh_if_stale(self) -> None:
        """Call `show_session` if the snapshot has changed. A hidden pane defers this."""
        if self.display and self._displayed_snapshot is not self.workspace.snapshot:
            self._displayed_snapshot = self.workspace.snapshot
            self.show_session()

    def show_session(self) -> None:
        """Render the current snapshot of the workspace."""
        raise NotImplementedError

    def is_action_relevant(self, action: str) -> bool:
        """Return whether help and the palette should list `action` for this session."""
        return True

    def focus_content(self) -> None:
        """Move the focus to the pane's primary widget."""
        raise NotImplementedError

    def update_layout(self, width: int) -> None:
        self.set_class(width >= self._WIDE_LAYOUT_MIN_WIDTH, "-beside")

    @property
    def is_tall(self) -> bool:
        return self.app.size.height >= _TALL_SCREEN_MIN_HEIGHT

    def format_removal_notice(self, message: str) -> str:
        """Append the undo hint to `message`, and the no-refund warning if the plan is frozen."""
        is_frozen = bool(get_session_frozen_plan(self.workspace.session))
        warning = "The plan is frozen, so nothing is refunded. " * is_frozen
        return f"{message} {warning}Press u to undo."

    def show_notice(self, text: str | None, tone: Tone = "good") -> None:
        if text:
            self.post_message(Notice(text, tone))


def describe_row_subject(rows: Sequence[Release]) -> str:
    return f'"{rows[0].name}"' if len(rows) == 1 else pluralize(len(rows), "release")
