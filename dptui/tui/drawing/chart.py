"""Chart rendering without NumPy: areas in eighth-block glyphs, and lines in Braille dots."""

import math
from collections.abc import Iterator, Sequence
from itertools import cycle, pairwise
from typing import NamedTuple

from dptui.presentation.blocks import Chart, Point, Series
from dptui.presentation.ticks import Tick, expand_range_to_ticks
from dptui.tui.drawing.lines import Line, Span, get_line_width, merge_spans, render_title
from dptui.values.formatting import escape_control_characters

_DOT_BITS = ((0x01, 0x08), (0x02, 0x10), (0x04, 0x20), (0x40, 0x80))
_BRAILLE = 0x2800
_EIGHTHS = " ▁▂▃▄▅▆▇"
_BLANK = (" ", "plain")
_MAX_Y_TICKS, _COLUMNS_PER_TICK = 7, 11
_MAX_TICK_OFFSET_ROWS = 0.25


class _SeriesStyle(NamedTuple):
    """A series style. Styles differ in pattern as well as colour, for monochrome terminals."""

    sample: str
    tone: str
    dashes: str = "#"
    thickness: int = 1


_LINE_STYLES = (
    _SeriesStyle("⠶⠶", "accent", thickness=2),
    _SeriesStyle("⠒⠒", "good"),
    _SeriesStyle("⠂⠂", "plain", "# "),
    _SeriesStyle("⠒⠀", "bad", "##  "),
)
_FILL_STYLES = {"solid": _SeriesStyle("█", "solid bar"), "light": _SeriesStyle("▒", "light bar")}
_OVERRUN_STYLE = _SeriesStyle("▚", "over bar")
_MARKER_STYLES = (_SeriesStyle("●", "strong"), _SeriesStyle("◆", "warning"))
_LIMIT_STYLE = _SeriesStyle("╌╌", "warning")


def render_chart(chart: Chart, width: int, height: int) -> list[Line]:
    series = [line for line in map(Series.drop_unplottable_points, chart.series) if line.points]
    styled_series = list(_assign_styles(series))
    legend = [
        ((style.sample, style.tone), line.label) for line, style in styled_series if line.label
    ]
    title = render_title(chart.title, legend, width)
    if not styled_series:
        return title
    xs, ys = zip(*(point for line in series for point in line.points), strict=True)
    # An area starts at the x axis. A line starts one row above, so that it cannot overlap it.
    on_axis = any(line.fill for line in series)
    rows = max(height - len(title) - (not on_axis), 2)
    limit = _find_horizontal_limit(series)
    axis = _choose_y_axis(chart, _get_range(ys), limit, rows)
    labels = axis.get_labels()
    margin = max(map(len, labels.values()), default=0)
    plot = _Plot(_get_range(xs), (axis.low, axis.high), max(width - margin - 2, 2), rows, limit)
    for line, style in sorted(
        styled_series, key=lambda pair: (not pair[0].fill, pair[0].style == "marker")
    ):
        plot.draw(line, style)
    body = [
        *list(plot.render_lines())[: rows - on_axis],
        _render_x_axis(chart, _get_range(xs), plot.columns),
    ]
    axis_glyphs = ["┤" if row in labels else "│" for row in range(len(body) - 1)] + ["└"]
    return title + [
        [(f"{labels.get(row, ''):>{margin}} ", "muted"), (axis_glyphs[row], "frame"), *cells]
        for row, cells in enumerate(body)
    ]


def _get_range(values: Sequence[float]) -> Point:
    low, high = min(values), max(values)
    return low, high if high - low > max(abs(low) * 1e-9, 1e-290) else low + max(1, abs(low) * 1e-6)


def _find_horizontal_limit(series: Sequence[Series]) -> float | None:
    limits = (line.points for line in series if line.style == "limit")
    return next((points[0][1] for points in limits if points[0][1] == points[-1][1]), None)


class _Axis(NamedTuple):
    low: float
    high: float
    rows: int
    ticks: Sequence[Tick]

    def get_row(self, value: float) -> float:
        return (self.high - value) / (self.high - self.low) * (self.rows - 1)

    @property
    def is_aligned(self) -> bool:
        """Whether each tick is within `_MAX_TICK_OFFSET_ROWS` of the row of its label."""
        rows = [self.get_row(tick.value) for tick in self.ticks]
        return all(abs(row - round(row)) < _MAX_TICK_OFFSET_ROWS for row in rows)

    def get_labels(self) -> dict[int, str]:
        return {round(self.get_row(value)): label for value, label in self.ticks}


def _choose_y_axis(chart: Chart, y_range: Point, limit: float | None, rows: int) -> _Axis:
    """Extend `y_range` so that `limit`, or else the highest tick, lies exactly on a row."""
    low, high = y_range
    max_ticks = min(rows if rows < _MAX_Y_TICKS else rows // 2 + 1, _MAX_Y_TICKS)
    if chart.y_scale == "log":
        return _Axis(low, high, rows, chart.get_y_ticks(low, high, max_ticks))
    low = expand_range_to_ticks(low, high, max_ticks)[0]
    cap = [] if limit is None else [Tick(limit, chart.format_y_tick(float(f"{limit:.4g}")))]
    choices = [chart.get_y_ticks(low, high, n) for n in range(max_ticks, 1, -1)]
    axes = []
    for ticks in ([*candidate, *cap] for candidate in (*choices, choices[0][:1])):
        anchor = (ticks[-1].value if ticks else high) - low
        gaps = int(anchor / (high - low) * (rows - 1) + 1e-9)
        tops = (low + anchor * (rows - 1) / n for n in range(gaps, gaps // 2, -1))
        axes += [_Axis(low, top, rows, ticks) for top in tops]

    def get_penalty(axis: _Axis) -> float:
        """Penalize empty rows at the top and a low label count."""
        return (axis.high - high) / (high - low) + 1.5 / max(len(axis.get_labels()), 1)

    fallback_axis = _Axis(low, high, rows, [*choices[-1], *cap])
    return min((axis for axis in axes if axis.is_aligned), key=get_penalty, default=fallback_axis)


def _assign_styles(series: Sequence[Series]) -> Iterator[tuple[Series, _SeriesStyle]]:
    lines, markers = cycle(_LINE_STYLES), cycle(_MARKER_STYLES)
    for line in series:
        if line.fill:
            yield line, _FILL_STYLES[line.fill]
        elif line.style == "limit":
            yield line, _LIMIT_STYLE
        else:
            yield line, next(markers if line.style == "marker" else lines)


def _render_x_axis(chart: Chart, x_range: Point, columns: int) -> Line:
    """Render the axis with inline labels, centred on their values and clamped to its ends."""
    low, high = x_range
    for max_ticks in range(columns // _COLUMNS_PER_TICK + 1, 1, -1):
        line: Line = []
        for value, label in chart.get_x_ticks(low, high, max_ticks):
            text = f" {escape_control_characters(label)} "
            centre = (value - low) / (high - low) * (columns - 1)
            start = min(max(round(centre - len(text) / 2 + 0.5), 0), columns - len(text))
            if start < get_line_width(line):
                break
            line += [("─" * (start - get_line_width(line)), "frame"), (text, "muted")]
        else:
            return [*line, ("─" * (columns - get_line_width(line)), "frame")]
    return [("─" * columns, "frame")]


class _Plot:
    def __init__(
        self, x_range: Point, y_range: Point, columns: int, rows: int, limit: float | None
    ) -> None:
        self._x_range, self._y_range, self.columns, self._rows = x_range, y_range, columns, rows
        self._limit = math.inf if limit is None else limit + abs(limit) * 1e-12
        self._dots: dict[tuple[int, int], int] = {}
        self._filled: dict[tuple[int, int], tuple[int, _SeriesStyle]] = {}
        self._cells: dict[tuple[int, int], Span] = {}

    def _get_row_height(self, y: float) -> float:
        bottom, top = self._y_range
        return (y - bottom) / (top - bottom) * (self._rows - 1)

    def _get_dot_position(self, point: Point) -> Point:
        """Map `point` to dot coordinates: 2 by 4 per cell, with a row's value at mid-cell."""
        left, right = self._x_range
        dot_x = (point[0] - left) / (right - left) * (2 * self.columns - 1)
        return dot_x, 1.5 + 4 * (self._rows - 1 - self._get_row_height(point[1]))

    def draw(self, series: Series, style: _SeriesStyle) -> None:
        corners = [self._get_dot_position(point) for point in series.iter_vertices()]
        if series.fill:
            for column, y in self._get_column_heights(series).items():
                self._fill_column(column, y, _OVERRUN_STYLE if y > self._limit else style)
        elif series.style == "marker":
            for x, y in corners:
                self._cells[int(x + 0.5) // 2, int(y + 0.5) // 4] = style.sample, style.tone
        elif series.style == "limit":
            dash = "┆" if corners[0][0] == corners[-1][0] else "╌"
            for x, y in _rasterize_path(corners):
                self._cells.setdefault((x // 2, y // 4), (dash, style.tone))
        else:
            for (x, y), dash_character in zip(
                _rasterize_path(corners), cycle(style.dashes), strict=False
            ):
                for depth in range(style.thickness if dash_character != " " else 0):
                    self._set_dot(x, y + depth, style.tone)

    def _get_column_heights(self, series: Series) -> dict[int, float]:
        """Return the maximum y of `series` in each column that it spans."""
        corners = [
            (int(self._get_dot_position(point)[0] + 0.5) // 2, point[1])
            for point in series.iter_vertices()
        ]
        heights = dict(corners[:1])
        for (x, y), (x_end, y_end) in pairwise(corners):
            for column in range(x + 1, x_end):
                heights[column] = y + (y_end - y) * (column - x) / (x_end - x)
            heights[x_end] = max(heights.get(x_end, y_end), y_end)
        return heights

    def _fill_column(self, column: int, y: float, style: _SeriesStyle) -> None:
        """Fill `column` up to `y`. A cell keeps the style of an earlier area covering half."""
        row_height = self._get_row_height(y)
        full, eighths = divmod(max(round(8 * row_height - 4), row_height > 0), 8)
        for level in range(full + bool(eighths)):
            cell, height = (column, self._rows - 2 - level), 8 if level < full else eighths
            previous_height, cell_style = self._filled.get(cell, (0, style))
            height, cell_style = (
                max(height, previous_height),
                cell_style if previous_height >= min(height, 4) else style,
            )
            self._filled[cell] = height, cell_style
            shade = cell_style.tone.split()[0]
            full_cell = cell_style.sample, f"{shade} cell"
            self._cells[cell] = full_cell if height == 8 else (_EIGHTHS[height], f"{shade} edge")

    def _set_dot(self, x: int, y: int, tone: str) -> None:
        cell = x // 2, y // 4
        self._dots[cell] = self._dots.get(cell, 0) | _DOT_BITS[y % 4][x % 2]
        self._cells[cell] = chr(_BRAILLE + self._dots[cell]), tone

    def render_lines(self) -> Iterator[Line]:
        for row in range(self._rows):
            yield merge_spans(
                self._cells.get((column, row), _BLANK) for column in range(self.columns)
            )


def _rasterize_path(corners: Sequence[Point]) -> list[tuple[int, int]]:
    """Return the distinct dots on the polyline through `corners`."""
    dots = [corners[0]]
    for (x, y), (x_end, y_end) in pairwise(corners):
        length = max(math.ceil(max(abs(x_end - x), abs(y_end - y))), 1)
        fractions = (n / length for n in range(1, length + 1))
        dots += [(x + (x_end - x) * fraction, y + (y_end - y) * fraction) for fraction in fractions]
    return list(dict.fromkeys((int(x + 0.5), int(y + 0.5)) for x, y in dots))
