"""A multiple-choice dialog."""

from collections.abc import Sequence
from functools import partial

from textual.app import ComposeResult

from dptui.presentation.blocks import Block
from dptui.tui.dialogs.dialog import Dialog
from dptui.tui.widgets.block_view import BlockView
from dptui.tui.widgets.menu import Menu, MenuItem


class ChoiceDialog(Dialog[int]):
    """Dismissed with the index of the selected option."""

    def __init__(self, heading: str, blocks: Sequence[Block], options: Sequence[str]) -> None:
        super().__init__(heading)
        self._blocks, self._options = blocks, options

    def compose_body(self) -> ComposeResult:
        if self._blocks:
            yield BlockView(self._blocks, can_focus=False, id="question")
        yield Menu(
            [MenuItem(text, partial(self.close, index)) for index, text in enumerate(self._options)]
        )
