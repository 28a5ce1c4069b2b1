"""The format-independent document model that the text, app, Markdown and HTML renderers share.

Every string is plain text, never markup; the renderers escape it.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Literal, NamedTuple

from dptui.presentation.ticks import Scale, Tick, compute_ticks, format_tick_label
from dptui.values.formatting import pluralize

Tone = Literal["plain", "muted", "good", "warning", "bad"]
type Point = tuple[float, float]
Fill = Literal["solid", "light"]
""""solid" marks final amounts, such as spends; "light" provisional ones, such as the plan."""


class Heading(NamedTuple):
    text: str


class Note(NamedTuple):
    """A short paragraph. `text` must convey its status without the colour of `tone`."""

    text: str
    tone: Tone = "plain"


class KeyValueList(NamedTuple):
    """Rows of (label, value)."""

    rows: Sequence[tuple[str, str]]


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    align: str = ""
    """A `<` or `>` for each column. By default the first is text and the rest are numbers."""
    marked_index: int | None = None
    """The index of the highlighted row."""

    def get_alignments(self) -> str:
        return self.align or "<" + ">" * (len(self.header) - 1)


class Series(NamedTuple):
    label: str
    points: Sequence[Point]
    style: Literal["line", "steps", "limit", "marker"] = "line"
    """"limit" is a dashed line, such as the budget; "marker" is a highlighted point."""
    fill: Fill | None = None
    """Shades the area under the line."""

    def drop_unplottable_points(self) -> Series:
        """Return a copy without the points that have a NaN or a magnitude of 1e300 or more."""
        return self._replace(
            points=[point for point in self.points if all(abs(x) < 1e300 for x in point)]
        )

    def iter_vertices(self) -> Iterator[Point]:
        """Yield the vertices of the polyline. A step is horizontal first, then vertical."""
        yield from self.points[:1]
        for previous, current in pairwise(self.points):
            if self.style == "steps":
                yield current[0], previous[1]
            yield current


class Chart(NamedTuple):
    title: str
    series: Sequence[Series]
    format_x_tick: Callable[[float], str] = format_tick_label
    format_y_tick: Callable[[float], str] = format_tick_label
    x_scale: Scale = "linear"
    y_scale: Scale = "linear"

    def get_x_ticks(self, low: float, high: float, max_ticks: int) -> list[Tick]:
        return compute_ticks(low, high, max_ticks, self.x_scale, self.format_x_tick)

    def get_y_ticks(self, low: float, high: float, max_ticks: int) -> list[Tick]:
        return compute_ticks(low, high, max_ticks, self.y_scale, self.format_y_tick)


class Bar(NamedTuple):
    """One row of a `BarChart`. Lengths are fractions of the full width, so rows are comparable."""

    label: str
    solid: float
    light: float = 0.0
    """The length of the segment after `solid`, such as the planned amount."""
    text: str = ""
    """The values displayed beside the bar."""
    track: float = 1.0
    """The end of the background track: this row's limit, if it has one."""
    tone: Tone = "plain"

    def get_cell_counts(self, width: int) -> tuple[int, int, int]:
        """Return the solid, light and empty cell counts. A positive length gets a cell."""

        def count_cells(share: float) -> int:
            return max(round(min(share, 1.0) * width), 1) if share > 0 else 0

        solid = count_cells(self.solid)
        filled = max(count_cells(self.solid + self.light), min(solid + (self.light > 0), width))
        return solid, filled - solid, max(count_cells(self.track) - filled, 0)

    def format_cells(self, width: int) -> str:
        solid, light, empty = self.get_cell_counts(width)
        return ("█" * solid + "▒" * light + "░" * empty).ljust(width)


class BarChart(NamedTuple):
    """Horizontal bars for categories, such as groups, periods or alternatives."""

    title: str
    bars: Sequence[Bar]
    legend: Sequence[str] = ()
    """The labels of the solid and light segments, like ("spent", "planned")."""

    def format_legend(self) -> str:
        return "  ".join(
            f"{glyph} {label}" for glyph, label in zip("█▒", self.legend, strict=False)
        )


type Block = Heading | Note | KeyValueList | Table | Chart | BarChart


class Section(NamedTuple):
    """A document section or a named view. Headings in `blocks` are one level lower."""

    heading: str
    blocks: Sequence[Block]


def build_truncation_notes(omitted_count: int, noun: str) -> list[Note]:
    """Return a note that counts the omitted items, or no note if `omitted_count` <= 0."""
    return (
        [Note(f"And {pluralize(omitted_count, f'more {noun}')}.", "muted")]
        if omitted_count > 0
        else []
    )
