"""A titled frame that is highlighted while it contains the focus."""

from collections.abc import Sequence
from itertools import product

from textual import events
from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

from dptui.tui.drawing.lines import Line, Span, get_line_width, truncate_to_width
from dptui.tui.widgets.canvas import create_painter
from dptui.tui.widgets.key_bar import KeyItem, simulate_key_press
from dptui.values.formatting import escape_control_characters

_CORNER_CELLS = 4
"""The cells of a horizontal border taken by its two corners and one line glyph beside each."""


class Panel(Widget):
    """Renders its own border, because changing a CSS border repaints all children."""

    ALLOW_SELECT = False

    def __init__(self, *children: Widget, title: str = "", id: str | None = None) -> None:
        super().__init__(*children, id=id)
        self._title, self._subtitle = title, ""
        self._tabs: Sequence[KeyItem] = ()
        self._footer: tuple[Span, Span] = ("", "muted"), ("", "muted")
        self._is_highlighted = False

    def show_title(self, title: str) -> None:
        self._set_border_attribute(0, "_title", title)

    def show_tabs(self, tabs: Sequence[KeyItem]) -> None:
        """Display `tabs` instead of the title. Clicking a tab simulates its key."""
        self._set_border_attribute(0, "_tabs", tabs)

    def show_subtitle(self, subtitle: str) -> None:
        self._set_border_attribute(0, "_subtitle", subtitle)

    def show_footer(self, left: str = "", right: str = "", tone: str = "muted") -> None:
        self._set_border_attribute(
            self.outer_size.height - 1, "_footer", ((left, tone), (right, "muted"))
        )

    def _set_border_attribute(self, y: int, attribute: str, value: object) -> None:
        if getattr(self, attribute) != value:
            setattr(self, attribute, value)
            self._repaint_border(Region(0, y, self.outer_size.width, 1))

    def _repaint_border(self, *regions: Region) -> None:
        self.refresh(*(region.translate(-self.content_offset) for region in regions))

    def on_descendant_focus(self) -> None:
        self._update_highlight()

    def on_descendant_blur(self) -> None:
        self._update_highlight()

    def _update_highlight(self) -> None:
        if self._is_highlighted != self.has_focus_within:
            self._is_highlighted = not self._is_highlighted
            width, height = self.outer_size
            self._repaint_border(
                *(Region(0, y, width, 1) for y in (0, height - 1)),
                *(Region(x, 0, 1, height) for x in (0, width - 1)),
            )

    @property
    def _border_tone(self) -> str:
        return "focus" if self._is_highlighted else "frame"

    def _render_tabs(self) -> list[Line]:
        """Render the widest layout that fits. Inactive tabs lose their labels if necessary."""

        def render_tab(tab: KeyItem, has_label: bool, separator: str) -> Line:
            line = (
                tab.to_spans() if has_label or tab.is_current else [(f" {tab.display_key} ", "key")]
            )
            return [*line, (separator, self._border_tone)]

        tabs: list[Line] = []
        for label_count, separator in product(range(len(self._tabs), -1, -1), ("─", "")):
            tabs = [
                render_tab(tab, index < label_count, separator)
                for index, tab in enumerate(self._tabs)
            ]
            if sum(map(get_line_width, tabs)) <= self.outer_size.width - _CORNER_CELLS:
                break
        return tabs

    def _render_top_border(self) -> Line:
        available_width = self.outer_size.width - _CORNER_CELLS
        left = [span for tab in self._render_tabs() for span in tab]
        left = left or _render_label(
            (self._title, "heading" if self._is_highlighted else "strong"), available_width
        )
        return self._render_border(
            "╭╮",
            left,
            _render_label((self._subtitle, "muted"), available_width - get_line_width(left)),
        )

    def _render_bottom_border(self) -> Line:
        available_width = self.outer_size.width - _CORNER_CELLS
        right = _render_label(self._footer[1], available_width)
        return self._render_border(
            "╰╯", _render_label(self._footer[0], available_width - get_line_width(right) - 1), right
        )

    def _render_border(self, corners: str, left: Line, right: Line) -> Line:
        separator = "─" * (self.outer_size.width - _CORNER_CELLS - get_line_width(left + right))
        tone = self._border_tone
        return [
            (f"{corners[0]}─", tone),
            *left,
            (separator, tone),
            *right,
            (f"─{corners[1]}", tone),
        ]

    def render_lines(self, crop: Region) -> list[Strip]:
        (width, height), paint = self.outer_size, create_painter(self)

        def render_strip(line: Line) -> Strip:
            strip = paint(line, crop.x, crop.width)
            for line_filter in self.get_line_filters():
                strip = strip.apply_filter(line_filter, self.background_colors[1])
            return strip

        side = render_strip([(f"│{' ' * (width - 2)}│", self._border_tone)])
        border_renderers = {0: self._render_top_border, height - 1: self._render_bottom_border}
        return [
            render_strip(border_renderers[y]()) if y in border_renderers else side
            for y in crop.line_range
        ]

    def on_click(self, event: events.Click) -> None:
        x, y = event.screen_offset - self.region.offset
        edge = _CORNER_CELLS // 2
        for tab, spans in zip(self._tabs, self._render_tabs(), strict=True):
            if y == 0 and edge <= x < edge + get_line_width(spans):
                simulate_key_press(self.screen, tab.key)
            edge += get_line_width(spans)


def _render_label(span: Span, available_width: int) -> Line:
    text, tone = span
    return (
        [(f" {truncate_to_width(escape_control_characters(text), available_width - 2)} ", tone)]
        if text and available_width > 8
        else []
    )
