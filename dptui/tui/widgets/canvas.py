"""A base widget that renders its own lines and repaints only the changed regions."""

from collections.abc import Callable
from functools import lru_cache
from itertools import takewhile, zip_longest

from rich.segment import Segment
from rich.style import Style
from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

from dptui.tui.drawing.lines import Line, Span, get_line_width
from dptui.tui.drawing.tones import CellStyle, build_cell_styles

type Painter = Callable[[Line, int, int], Strip]
"""Takes a line, and the start column and width of the region to render."""
type _Theme = tuple[str, str, str]
_STYLES_BY_THEME: dict[_Theme, dict[str, CellStyle]] = {}


class Canvas(Widget):
    ALLOW_SELECT = False
    _lines: list[Line]
    _paint: Painter
    _drawn_viewport: object = None

    def draw(self, width: int, height: int) -> list[Line]:
        """Return the visible lines. Their text is never parsed as markup."""
        raise NotImplementedError

    def redraw(self) -> None:
        if self._drawn_viewport != self._get_viewport_state():
            self._drawn_viewport = None
            self.refresh()
            return
        old, self._lines = self._lines, self.draw(*self.scrollable_content_region.size)
        blank: Line = []
        for y, (before, after) in enumerate(zip_longest(old, self._lines, fillvalue=blank)):
            if before != after:
                pairs = zip(before, after, strict=False)
                start = get_line_width(
                    [span for span, _ in takewhile(lambda p: p[0] == p[1], pairs)]
                )
                self.refresh(
                    Region(start, y, max(get_line_width(before), get_line_width(after)) - start, 1)
                )

    def _get_viewport_state(self) -> object:
        return self.scrollable_content_region.size, self.scroll_offset, self.has_focus

    def render_lines(self, crop: Region) -> list[Strip]:
        if self._drawn_viewport != (viewport := self._get_viewport_state()):
            self._drawn_viewport = viewport
            self._lines = self.draw(*self.scrollable_content_region.size)
        self._paint = create_painter(self)
        return super().render_lines(crop)

    def render_line(self, y: int) -> Strip:
        line = self._lines[y] if y < len(self._lines) else []
        return self._paint(line, self.scroll_offset.x, self.size.width)


def create_painter(widget: Widget) -> Painter:
    """Return a `Painter` for the current theme and the background of `widget`."""
    colours = widget.app.theme_variables  # updated shortly after `app.theme`
    theme = colours["background"], colours["foreground"], colours["primary"]
    if theme not in _STYLES_BY_THEME:
        _STYLES_BY_THEME[theme] = build_cell_styles(colours)
    base_style = widget.rich_style
    return lambda line, left, width: _build_strip(tuple(line), left, width, theme, base_style)


def render_strip(line: Line, widget: Widget) -> Strip:
    return create_painter(widget)(line, 0, get_line_width(line))


@lru_cache(maxsize=512)
def _build_strip(
    line: tuple[Span, ...], left: int, width: int, theme: _Theme, base_style: Style
) -> Strip:
    """Cached, because a keystroke leaves most lines unchanged."""

    def build_segment(text: str, tone: str) -> Segment:
        style, glyph_map = _STYLES_BY_THEME[theme][tone]
        return Segment(text.translate(glyph_map) if glyph_map else text, base_style + style)

    strip = Strip([build_segment(text, tone) for text, tone in line if text])
    return strip.crop_extend(left, left + width, base_style)
