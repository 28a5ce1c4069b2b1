"""The base class of dialogs, and a read-only dialog."""

from collections.abc import Iterable
from typing import ClassVar

from textual import on
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Container
from textual.events import ScreenResume
from textual.screen import ModalScreen

from dptui.presentation.blocks import Block
from dptui.tui.textual_hooks import StableFocusScreen
from dptui.tui.widgets.block_view import BlockView
from dptui.tui.widgets.key_bar import HELP_BINDING, KeyHints
from dptui.tui.widgets.overflow import attach_overflow_indicator
from dptui.tui.widgets.panel import Panel


class Dialog[Result](ModalScreen[Result | None], StableFocusScreen[Result | None]):
    """A modal screen that is dismissed with a `Result`, or with None if cancelled."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape", "cancel", "close"),
        HELP_BINDING,
    ]

    def __init__(self, heading: str) -> None:
        super().__init__()
        self.frame = Panel(title=heading, id="frame")
        self._results: list[Result | None] = []

    def compose(self) -> ComposeResult:
        with Container(id="dialog"):
            with self.frame:
                yield from self.compose_body()
            yield from self.compose_extra_panels()
        yield KeyHints()

    def compose_body(self) -> ComposeResult:
        raise NotImplementedError

    def compose_extra_panels(self) -> ComposeResult:
        return ()

    def close(self, result: Result | None) -> None:
        """Dismiss with `result`, deferred while another screen is on top. Ignore later calls."""
        if not self._results:
            self._results.append(result)
            self._dismiss_if_closed()

    @on(ScreenResume)
    def _dismiss_if_closed(self) -> None:
        if self._results and self.is_active:
            self.dismiss(self._results[0])

    def action_cancel(self) -> None:
        self.close(None)


class ReadOnlyDialog(Dialog[None]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("question_mark,f1,enter,q", "cancel", "close", show=False, priority=True),
    ]

    def __init__(self, heading: str, blocks: Iterable[Block]) -> None:
        super().__init__(heading)
        self.view = BlockView(blocks)

    def compose_body(self) -> ComposeResult:
        yield self.view

    def on_mount(self) -> None:
        attach_overflow_indicator(self.frame, self.view)
