"""A scrolling menu widget."""

from collections.abc import Callable, Sequence
from typing import ClassVar, NamedTuple

from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import Size

from dptui.tui.drawing.lines import Line, get_line_width, justify_spans, pad_to_width, wrap_to_width
from dptui.tui.widgets.canvas import Canvas
from dptui.values.formatting import escape_control_characters

_POINTER, _INDENT = " ▸ ", "   "
type _Row = tuple[int | None, Line]
"""The index of an item, or None for a heading or separator, and a rendered line."""


class MenuItem(NamedTuple):
    text: str
    on_select: Callable[[], object]
    annotation: Line = []  # noqa: RUF012 (never changed)
    """Displayed right-aligned on the item's first line."""
    heading: str = ""
    """Displayed once above consecutive items with the same heading."""
    help: str = ""
    """Displayed below the item while it is highlighted."""


class Menu(Canvas, can_focus=True):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("down,j", "move(1)", "move", key_display="↑↓"),
        Binding("up,k", "move(-1)", "up", show=False),
        Binding("pagedown", "move_page(1)", "next page", show=False),
        Binding("pageup", "move_page(-1)", "previous page", show=False),
        Binding("home", "move_to(0)", "first item", show=False),
        Binding("end", "move_to(-1)", "last item", show=False),
        Binding("enter", "choose", "choose"),
    ]

    def __init__(self, items: Sequence[MenuItem] = (), can_focus: bool = True) -> None:
        super().__init__()
        self.can_focus = can_focus
        self.items, self.cursor = items, 0
        self._top_index = 0

    def show(self, items: Sequence[MenuItem], cursor: int = 0) -> None:
        self.items = items
        self.action_move_to(cursor)

    def action_move_to(self, index: int) -> None:
        self.cursor = index % max(len(self.items), 1)
        self.redraw()

    def action_move(self, offset: int) -> None:
        self.action_move_to(self.cursor + offset)

    def action_move_page(self, pages: int) -> None:
        self._move_clamped(pages * max(self.size.height - 1, 1))

    def _move_clamped(self, offset: int) -> None:
        self.action_move_to(max(min(self.cursor + offset, len(self.items) - 1), 0))

    def action_choose(self) -> None:
        if self.items:
            self.items[self.cursor].on_select()

    def on_mouse_scroll_down(self) -> None:
        self._move_clamped(1)

    def on_mouse_scroll_up(self) -> None:
        self._move_clamped(-1)

    def on_click(self, event: events.Click) -> None:
        for index, _ in self._get_visible_rows(*self.size)[event.y : event.y + 1]:
            if index is not None:
                self.action_move_to(index)
                self.action_choose()

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        return len(self._build_rows(width))

    def _build_rows(self, width: int) -> list[_Row]:
        rows: list[_Row] = []
        heading = ""
        for index, item in enumerate(self.items):
            if item.heading != heading:
                heading = item.heading
                rows += [*[(None, [])] * bool(rows), (None, [(f" {heading}", "heading")])]
            rows += ((index, line) for line in _render_item(item, width, index == self.cursor))
        return rows

    def _get_visible_rows(self, width: int, height: int) -> list[_Row]:
        """Return the visible rows. One row on each side of the cursor is kept for scroll hints."""
        rows = self._build_rows(width)
        cursor_rows = [y for y, (index, _) in enumerate(rows) if index == self.cursor] or [0]
        self._top_index = max(min(self._top_index, cursor_rows[0] - 1, len(rows) - height), 0)
        self._top_index = max(self._top_index, min(cursor_rows[-1] + 2, len(rows)) - height)
        visible_rows = rows[self._top_index : self._top_index + height]
        if self._top_index > 0 and height > 2:
            visible_rows[0] = None, [(f"{_INDENT}↑ more above", "accent")]
        if self._top_index + height < len(rows) and height > 2:
            visible_rows[-1] = None, [(f"{_INDENT}↓ more below", "accent")]
        return visible_rows

    def draw(self, width: int, height: int) -> list[Line]:
        return [line for _, line in self._get_visible_rows(width, height)]


def _render_item(item: MenuItem, width: int, is_highlighted: bool) -> list[Line]:
    """Render `item`. The pointer on its first line marks the highlight without colour."""
    text_width = width - len(_INDENT) - 1
    first, *rest = wrap_to_width(
        escape_control_characters(item.text),
        text_width - get_line_width(item.annotation) - bool(item.annotation),
    )
    help_lines = wrap_to_width(item.help, text_width) if is_highlighted else []
    lines: list[Line] = [
        justify_spans(
            [(_POINTER if is_highlighted else _INDENT, "key"), (first, "plain")],
            item.annotation,
            width - 1,
        ),
        *([(_INDENT + pad_to_width(text, text_width), "plain")] for text in rest),
        *([(_INDENT + pad_to_width(text, text_width), "muted")] for text in help_lines if text),
    ]
    if not is_highlighted:
        return lines
    return [
        [(text, f"{tone} on cursor") for text, tone in (*line, (" ", "plain"))] for line in lines
    ]
