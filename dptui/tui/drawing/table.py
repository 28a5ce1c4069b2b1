"""Rendering of the ledger table. Empty columns and those that do not fit are omitted."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from rich.cells import cell_len

from dptui.accounting.balance import Balance, get_remaining_amount, get_used_amount
from dptui.model.release import PLANNED, SPENT, VOID, Release
from dptui.presentation.release import format_margin_of_error, format_noise_to_apply
from dptui.tui.drawing.bars import render_bar
from dptui.tui.drawing.lines import Line, get_line_width, pad_to_width
from dptui.tui.listing import GroupHeader, Listing
from dptui.tui.snapshot import RowTotal
from dptui.values.formatting import (
    NOT_APPLICABLE,
    PENDING,
    escape_control_characters,
    format_count,
    format_rounded_down,
    format_rounded_up,
)

type Cells = dict[str, str]


class Column(NamedTuple):
    heading: str
    alignment: str = ">"
    max_width: int = 28


COLUMNS = {
    "name": Column("Release", "<", 30),
    "due": Column("Date", "<"),
    "reads": Column("Data window", "<"),
    "tags": Column("Tags", "<", 44),
    "part": Column("Partition", "<"),
    "mechanism": Column("Mechanism", "<"),
    "noise": Column("Noise"),
    "each": Column("Each"),
    "delta": Column("δ"),
    "count": Column("×"),
    "cost": Column("Cost {unit}"),
    "margin": Column("±95%"),
    "period": Column("Period", "<"),
    "running": Column("Running {unit}"),
    "running delta": Column("Running δ"),
    "left": Column("Left"),
    "status": Column("Status", "<"),
}
_COLUMN_DROP_ORDER = (
    *("noise", "running delta", "tags", "mechanism", "reads", "left", "part", "delta"),
    *("margin", "period", "due"),
)
_RUNNING_COLUMNS = ("period", "running", "running delta", "left")
_STATUS_TONES = {SPENT: "accent", PLANNED: "good", VOID: "muted", "over": "bad"}
_MUTED_COLUMNS = ("due", "reads", "tags", "period", "part", "mechanism", "noise", "count", "left")
_GUTTER, _GAP, _MAX_GAP = 3, 2, 5
_MIN_NAME_WIDTH, _MAX_BAR_WIDTH = 8, 40


def format_row_cells(row: Release, total: RowTotal | None, balance: Balance) -> Cells:
    """Format `row`. `total` is its running total or standalone cost, or None while pending."""
    return {
        "name": escape_control_characters(row.name),
        "due": row.date.isoformat() if row.date else "",
        "reads": str(row.reads or ""),
        "tags": escape_control_characters(str(row.tags)),
        "part": escape_control_characters(row.terms.part or ""),
        "mechanism": row.mechanism.label,
        "noise": format_noise_to_apply(row.terms)
        if row.mechanism.innermost.noise_distribution
        else "",
        "each": row.terms.mechanism.describe_parameter(),
        "delta": format_rounded_up(row.terms.delta, 3) if row.terms.delta else "",
        "count": format_count(row.count) if row.count != 1 else "",
        "margin": format_margin_of_error(row.terms, balance.session),
        "status": _format_status(row, total),
        **_format_running_cells(row, total, balance),
    }


def _format_status(row: Release, total: RowTotal | None) -> str:
    if row.status != PLANNED:
        return row.status
    if total and total.is_over_cap:
        return "over"
    return "reserved" if row.reserved else "locked" if row.locked else PLANNED


def _format_running_cells(row: Release, total: RowTotal | None, balance: Balance) -> Cells:
    if total is None or row.status == VOID:
        return dict.fromkeys(("cost", "running", "left"), NOT_APPLICABLE if total else PENDING)
    usage = total.usage
    return {
        "period": str(usage.period or ""),
        **dict.fromkeys(("cost", "running"), format_rounded_up(get_used_amount(balance, usage))),
        "left": format_rounded_down(get_remaining_amount(balance, usage)),
        "running delta": format_rounded_up(usage.delta, 3)
        if usage.delta and balance.unit == "ε"
        else "",
    }


def update_content_widths(content_widths: dict[str, int], rows: Iterable[Cells]) -> None:
    """Grow `content_widths` to fit `rows`. Widths never shrink, so scrolling is stable."""
    for cells in rows:
        for key, text in cells.items():
            if (width := cell_len(text)) > content_widths.get(key, 0):
                content_widths[key] = width


class TableLayout:
    """The columns that fit in `width`. Increasing `width` never removes a column."""

    def __init__(self, content_widths: Mapping[str, int], listing: Listing, width: int) -> None:
        options, unit = listing.options, listing.snapshot.balance.unit
        self._group_widths = _get_group_widths(listing.groups, width)
        self._width, self._indent = width, "  " * bool(options.grouping)
        self._sort_column = options.sort_column
        arrow = " ↓" if options.is_descending else " ↑"
        self._headings = {
            key: column.heading.format(unit=unit) + arrow * (key == self._sort_column)
            for key, column in COLUMNS.items()
        }
        unused = [] if options.is_chronological else [*_RUNNING_COLUMNS]
        if options.is_chronological or "count" not in content_widths:
            unused.append("cost")
        self._widths = {
            key: max(min(content_widths.get(key, 0), column.max_width), len(self._headings[key]))
            for key, column in COLUMNS.items()
            if key in ("name", self._sort_column) or (key in content_widths and key not in unused)
        }
        self._gap = _GAP
        for key in _COLUMN_DROP_ORDER:
            if self._get_free_width() < 0 and key != self._sort_column:
                self._widths.pop(key, None)
        name_width = min(
            self._widths["name"] + self._get_free_width(), content_widths.get("name", 0)
        )
        self._widths["name"] = max(name_width, _MIN_NAME_WIDTH, len(self._headings["name"]))
        for key in self._widths:
            self._widths[key] += max(
                min(content_widths.get(key, 0) - self._widths[key], self._get_free_width()), 0
            )
        self._gap += min(max(self._get_free_width(), 0) // len(self._widths), _MAX_GAP - _GAP)
        if self._get_free_width() < width // 3:
            self._widths["name"] += max(self._get_free_width(), 0)

    def _get_free_width(self) -> int:
        columns = sum(self._widths.values()) + self._gap * (len(self._widths) - 1)
        return self._width - _GUTTER - len(self._indent) - columns - 1

    def get_column_at(self, x: int) -> str | None:
        x -= _GUTTER + len(self._indent)
        for key, width in self._widths.items():
            if (x := x - width - self._gap) < 0:
                return key
        return None

    def _render_cells(self, cells: Cells, tones: Mapping[str, str], tone: str) -> Line:
        gaps = [self._indent, *[" " * self._gap] * len(self._widths)]
        return [
            (
                gap + pad_to_width(cells.get(key, ""), width, COLUMNS[key].alignment),
                tones.get(key, tone),
            )
            for gap, (key, width) in zip(gaps, self._widths.items(), strict=False)
        ]

    def render_header(self) -> Line:
        spans = self._render_cells(self._headings, {self._sort_column: "heading"}, "muted")
        return self._pad_line([(" " * _GUTTER, "plain"), *spans], None)

    def render_group_heading(self) -> Line:
        """Render the header for a page that contains only group headers."""
        heading = pad_to_width("  Group", self._group_widths[0] + _GAP)
        return [(f"{' ' * _GUTTER}{heading}Share of the budget", "muted")]

    def render_row(self, cells: Cells, is_selected: bool, cursor_tone: str | None) -> Line:
        status = cells["status"]
        tones = dict.fromkeys(_MUTED_COLUMNS, "muted") | {
            "status": _STATUS_TONES.get(status, "warning")
        }
        if status == "over":
            tones |= dict.fromkeys(("running", "left"), "bad")
        if is_selected:
            tones["name"] = "selected"
        spans = self._render_cells(cells, tones, "muted" if status == VOID else "plain")
        return self._pad_line([*_render_gutter(is_selected, cursor_tone), *spans], cursor_tone)

    def render_group(self, group: GroupHeader, is_selected: bool, cursor_tone: str | None) -> Line:
        title_width, bar_width, text_width = self._group_widths
        bar, gap = group.bar, " " * _GAP
        spans = [
            (pad_to_width(_format_group_title(group), title_width) + gap, "heading"),
            *render_bar(bar, bar_width),
            (
                gap + pad_to_width(escape_control_characters(bar.text), text_width),
                "strong" if bar.tone == "plain" else bar.tone,
            ),
        ]
        return self._pad_line([*_render_gutter(is_selected, cursor_tone), *spans], cursor_tone)

    def _pad_line(self, line: Line, cursor_tone: str | None) -> Line:
        line = [*line, (" " * (self._width - get_line_width(line)), "plain")]
        return [(text, f"{tone} on {cursor_tone}") for text, tone in line] if cursor_tone else line


def _format_group_title(group: GroupHeader) -> str:
    marker = "▹" if group.is_collapsed else "▿"
    return f"{marker} {escape_control_characters(group.name)} ({len(group.rows):,})"


def _get_group_widths(groups: Sequence[GroupHeader], width: int) -> tuple[int, int, int]:
    """Return the widths of the title, the bar and the amount text of a group header."""
    available_width = width - _GUTTER - 2 * _GAP - 1
    title_width = min(
        max((cell_len(_format_group_title(group)) for group in groups), default=0),
        available_width * 2 // 5,
    )
    text_width = max((cell_len(group.bar.text) for group in groups), default=0)
    bar_width = min(
        max(available_width - title_width - text_width, _MIN_NAME_WIDTH), _MAX_BAR_WIDTH
    )
    return title_width, bar_width, max(available_width - title_width - bar_width, 0)


def _render_gutter(is_selected: bool, cursor_tone: str | None) -> Line:
    pointer, mark = "▸" if cursor_tone else " ", "●" if is_selected else " "
    return [(pointer, "accent"), (f"{mark} ", "selected")]
