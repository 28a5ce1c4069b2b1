"""Layout of presentation blocks for a given width."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import zip_longest

from rich.cells import cell_len

from dptui.presentation.blocks import BarChart, Block, Chart, Heading, KeyValueList, Note, Table
from dptui.tui.drawing.bars import render_bars
from dptui.tui.drawing.chart import render_chart
from dptui.tui.drawing.lines import Line, pad_to_width, wrap_to_width
from dptui.values.formatting import escape_control_characters

_MAX_TEXT_WIDTH = 100
_MIN_CHART_HEIGHT, _MAX_CHART_HEIGHT = 5, 48
_MIN_TEXT_WIDTH = 8


def render_block_lines(blocks: Sequence[Block], width: int, height: int) -> list[Line]:
    """Render `blocks`. A chart in the last position fills the remainder of `height`."""
    lines: list[Line] = []
    for previous, block in zip((None, *blocks), blocks, strict=False):
        if _needs_gap(previous, block, width, is_compact=height < 14):
            lines.append([])
        if isinstance(block, Chart):
            remaining_height = height - len(lines)
            is_filling = block is blocks[-1] and remaining_height >= _MIN_CHART_HEIGHT
            rows = remaining_height if is_filling else min(max(height // 2, 10), 16)
            lines += _render_block(_IdentityKey(block), width, min(rows, _MAX_CHART_HEIGHT))
        else:
            lines += _render_block(_IdentityKey(block), width, 0)
    return lines


class _IdentityKey:
    """A cache key that compares blocks by identity, because they contain unhashable lists."""

    def __init__(self, block: Block) -> None:
        self.block = block

    def __hash__(self) -> int:
        return id(self.block)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _IdentityKey) and other.block is self.block


@lru_cache(maxsize=128)
def _render_block(key: _IdentityKey, width: int, rows: int) -> list[Line]:
    """Cached, because a keystroke replaces only the first few blocks of a long result."""
    if isinstance(key.block, Chart):
        return render_chart(key.block, width, rows)
    return list(_render_text_block(key.block, width))


def _needs_gap(previous: Block | None, block: Block, width: int, is_compact: bool) -> bool:
    if previous is None or isinstance(previous, Heading):
        return False
    if isinstance(previous, Note) and isinstance(block, Note) and len(previous.text) <= width:
        return len(block.text) > width and not is_compact
    omits_gap = is_compact and isinstance(previous, Note) and len(previous.text) <= 2 * width
    return isinstance(block, Heading) or not omits_gap


def _render_text_block(block: Block, width: int) -> Iterator[Line]:
    match block:
        case Heading(text):
            yield from (
                [(line, "heading")]
                for line in wrap_to_width(escape_control_characters(text), width)
            )
        case Note(text):
            for line in wrap_to_width(escape_control_characters(text), _clamp_text_width(width)):
                yield [(line, block.tone)]
        case KeyValueList(rows):
            for _, (label, value) in _lay_out_columns(rows, "<<", _clamp_text_width(width)):
                yield [(label, "muted"), (value, "strong")]
        case BarChart():
            yield from render_bars(block, width)
        case Table(header, rows):
            gutter = "" if block.marked_index is None else "  "
            last = None
            for row, cells in _lay_out_columns(
                [header, *rows], block.get_alignments(), width - len(gutter)
            ):
                is_marked = row - 1 == block.marked_index
                pointer = "▸ " if is_marked and row != last else gutter
                tone = "muted" if row == 0 else "heading" if is_marked else "plain"
                yield [((pointer + "".join(cells)).rstrip(), tone)]
                last = row


def _clamp_text_width(width: int) -> int:
    return min(width, _MAX_TEXT_WIDTH)


def _lay_out_columns(
    rows: Sequence[Sequence[str]], alignments: str, width: int
) -> Iterator[tuple[int, list[str]]]:
    """Yield the row index and padded cells of each line. Text wraps; numbers never do."""
    rows = [[escape_control_characters(cell) for cell in row] for row in rows]
    columns = list(zip(*rows, strict=True))
    widths = [max(map(cell_len, column)) for column in columns]
    gap = 2
    if sum(widths) + gap * (len(widths) - 1) > width:
        gap = 2 if len(widths) < 4 else 1
        min_widths = [
            _get_min_width(column, alignment)
            for column, alignment in zip(columns, alignments, strict=True)
        ]
        _shrink_columns(widths, min_widths, width - gap * (len(widths) - 1))
    separators = [" " * gap] * (len(widths) - 1) + [""]
    for row_index, row in enumerate(rows):
        wrapped_cells = (
            wrap_to_width(cell, column_width)
            for cell, column_width in zip(row, widths, strict=True)
        )
        for line in zip_longest(*wrapped_cells, fillvalue=""):
            cells = zip(line, widths, alignments, separators, strict=True)
            yield (
                row_index,
                [
                    pad_to_width(text, column_width, alignment) + separator
                    for text, column_width, alignment, separator in cells
                ],
            )


def _get_min_width(column: Sequence[str], alignment: str) -> int:
    if alignment == "<":
        words = (word for cell in column for word in cell.split())
        return max(min(max(map(cell_len, words), default=0), 14), _MIN_TEXT_WIDTH)
    return max(map(cell_len, (*column[0].split(), *column[1:])), default=1)


def _shrink_columns(widths: list[int], min_widths: Sequence[int], available_width: int) -> None:
    widths[:] = [
        max(min(width, available_width), min(width, min_width))
        for width, min_width in zip(widths, min_widths, strict=True)
    ]
    while sum(widths) > available_width:
        max_slack_index = max(
            range(len(widths)), key=lambda index: widths[index] - min_widths[index]
        )
        if widths[max_slack_index] <= min_widths[max_slack_index]:
            return
        widths[max_slack_index] -= 1
