"""Renders a chart as inline SVG. Lines differ in dash pattern too, for monochrome printing."""

from collections.abc import Iterator, Sequence
from html import escape
from itertools import cycle
from typing import NamedTuple

from dptui.presentation.blocks import Chart, Fill
from dptui.presentation.ticks import expand_range_to_ticks
from dptui.values.formatting import escape_control_characters

_WIDTH, _HEIGHT = 680, 270
_LEFT, _RIGHT, _TOP, _BOTTOM = 64, 640, 12, 216
_LINE_STROKES = ('stroke="#1d4f91"', 'stroke="#b45309" stroke-dasharray="9 3"', 'stroke="#166534"')
_FILL_OPACITIES = {"solid": 0.45, "light": 0.15}
_MAX_TICKS = 8
_LIMIT_STROKE = 'stroke="#666" stroke-dasharray="2 4"'


class _Axis(NamedTuple):
    low: float
    high: float
    start: int
    end: int

    def format_coordinate(self, value: float) -> str:
        fraction = (value - self.low) / (self.high - self.low)
        return f"{self.start + fraction * (self.end - self.start):.1f}"


def _build_axis(values: Sequence[float], start: int, end: int) -> _Axis:
    low, high = min(values), max(values)
    return _Axis(low, high if high - low > 1e-300 else low + max(1, abs(low) * 1e-6), start, end)


def format_svg(chart: Chart) -> str:
    """Return `chart` as an `<svg>` element, or "" if it has no points."""
    plottable_series = [line.drop_unplottable_points() for line in chart.series]
    points = [point for line in plottable_series for point in line.points]
    if not points:
        return ""
    x_axis = _build_axis([x for x, _ in points], _LEFT, _RIGHT)
    y_values = [y for _, y in points]
    if chart.y_scale != "log":
        y_values = list(expand_range_to_ticks(min(0, *y_values), max(y_values), _MAX_TICKS))
    y_axis = _build_axis(y_values, _BOTTOM, _TOP)
    shapes = list(_format_grid(chart, x_axis, y_axis))
    strokes, left, height = cycle(_LINE_STROKES), _LEFT, _HEIGHT
    for line in plottable_series:
        stroke = (
            _LIMIT_STROKE
            if line.style == "limit"
            else ""
            if line.style == "marker"
            else next(strokes)
        )
        coordinates = [
            (x_axis.format_coordinate(x), y_axis.format_coordinate(y))
            for x, y in line.iter_vertices()
        ]
        width = 50 + 7 * len(line.label)
        if left + width > _WIDTH:  # wrap the legend
            left, height = _LEFT, height + 18
        legend_sample = [
            (str(left + dx), str(height - 12)) for dx in ((0, 28) if stroke else (22,))
        ]
        if line.fill and coordinates:
            shapes.append(_format_area(coordinates, line.fill))
        shapes += [_format_shape(coordinates, stroke), _format_shape(legend_sample, stroke)]
        shapes.append(f'<text x="{left + 34}" y="{height - 8}">{_escape_text(line.label)}</text>')
        left += width
    return (
        f'<svg viewBox="0 0 {_WIDTH} {height}" role="img" aria-label="{_escape_text(chart.title)}" '
        f'font-size="12" fill="#333">{"".join(shapes)}</svg>'
    )


def _escape_text(text: str) -> str:
    return escape(escape_control_characters(text))


def _format_grid(chart: Chart, x_axis: _Axis, y_axis: _Axis) -> Iterator[str]:
    for value, tick_label in chart.get_y_ticks(y_axis.low, y_axis.high, _MAX_TICKS):
        y, label = y_axis.format_coordinate(value), _escape_text(tick_label)
        yield f'<path d="M{_LEFT} {y}H{_RIGHT}" stroke="#e2e2e2"/>'
        yield f'<text x="{_LEFT - 8}" y="{y}" dy="4" text-anchor="end">{label}</text>'
    for value, tick_label in chart.get_x_ticks(x_axis.low, x_axis.high, _MAX_TICKS):
        x, label = x_axis.format_coordinate(value), _escape_text(tick_label)
        yield f'<path d="M{x} {_BOTTOM}v5" stroke="#666"/>'
        yield f'<text x="{x}" y="{_BOTTOM + 19}" text-anchor="middle">{label}</text>'
    yield f'<path d="M{_LEFT} {_TOP}V{_BOTTOM}H{_RIGHT}" stroke="#666" fill="none"/>'


def _format_shape(coordinates: Sequence[tuple[str, str]], stroke: str) -> str:
    """Return a polyline, or circles if `stroke` is empty."""
    if not stroke:
        return "".join(f'<circle cx="{x}" cy="{y}" r="4" fill="#111"/>' for x, y in coordinates)
    points = " ".join(f"{x},{y}" for x, y in coordinates)
    return f'<polyline points="{points}" fill="none" stroke-width="2" {stroke}/>'


def _format_area(coordinates: Sequence[tuple[str, str]], fill: Fill) -> str:
    vertices = [(coordinates[0][0], _BOTTOM), *coordinates, (coordinates[-1][0], _BOTTOM)]
    points = " ".join(f"{x},{y}" for x, y in vertices)
    return f'<polygon points="{points}" fill="#1d4f91" fill-opacity="{_FILL_OPACITIES[fill]}"/>'
