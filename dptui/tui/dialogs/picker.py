"""A dialog that filters a long list by incremental search."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from dptui.tui.dialogs.dialog import Dialog
from dptui.tui.widgets.menu import Menu, MenuItem
from dptui.tui.widgets.text_editor import TextEditor
from dptui.values import fields
from dptui.values.fields import Field, normalize_name

_SEARCH_FIELD = Field(
    "search", "Search", fields.parse_text, "Any words of the name.", "type to search"
)


class Picker(Dialog[None]):
    """Filters synchronously on each key, so that type-ahead selects from the filtered list."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("down", "run_menu_action('move(1)')", "move", key_display="↑↓"),
        Binding("up", "run_menu_action('move(-1)')", "up", show=False),
        Binding("pagedown", "run_menu_action('turn(1)')", "next page", show=False, priority=True),
        Binding(
            "pageup", "run_menu_action('turn(-1)')", "previous page", show=False, priority=True
        ),
        Binding("enter", "run_menu_action('choose')", "choose", priority=True),
    ]

    def __init__(self, heading: str, items: Sequence[MenuItem], cursor: int = 0) -> None:
        super().__init__(heading)
        self._items = [
            item._replace(on_select=partial(self._close_and_call, item.on_select)) for item in items
        ]
        self._menu = Menu(self._items, can_focus=False)
        self._menu.cursor = cursor

    def compose_body(self) -> ComposeResult:
        yield TextEditor(_SEARCH_FIELD, "", self._filter_items)
        yield self._menu

    def _filter_items(self, _: str, text: str) -> None:
        tokens = normalize_name(text).split()
        matches = [
            item
            for item in self._items
            if all(token in normalize_name(item.text) for token in tokens)
        ]
        self._menu.show(
            sorted(
                matches,
                key=lambda item: not normalize_name(item.text).startswith(normalize_name(text)),
            )
        )
        self.frame.show_footer("" if matches else "No matches")

    async def action_run_menu_action(self, action: str) -> None:
        await self._menu.run_action(action)

    def _close_and_call(self, callback: Callable[[], object]) -> None:
        self.close(None)
        self.app.call_later(callback)
