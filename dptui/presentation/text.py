"""Renders blocks as plain text for the commands. Line charts are omitted."""

import textwrap
from collections.abc import Iterable, Iterator, Sequence
from typing import assert_never

from dptui.presentation.blocks import (
    BarChart,
    Block,
    Chart,
    Heading,
    KeyValueList,
    Note,
    Section,
    Table,
)
from dptui.values.formatting import escape_control_characters, get_display_width

_WIDTH, _BAR_WIDTH = 80, 24


def format_plain_text(blocks: Iterable[Block]) -> str:
    return "\n\n".join(filter(None, ("\n".join(_format_block_lines(block)) for block in blocks)))


def flatten_sections(sections: Iterable[Section]) -> list[Block]:
    """Return the blocks of all `sections` as one list, each section after its heading."""
    return [block for heading, blocks in sections for block in (Heading(heading), *blocks)]


def _format_block_lines(block: Block) -> Iterator[str]:
    match block:
        case Heading(text):
            yield from (escape_control_characters(text), "─" * min(get_display_width(text), _WIDTH))
        case Note(text):
            yield from textwrap.wrap(
                escape_control_characters(text), _WIDTH, break_on_hyphens=False
            )
        case KeyValueList(rows):
            yield from _format_columns(rows, "<<")
        case Table(header, rows):
            lines = _format_columns([header, *rows], block.get_alignments())
            for index, line in enumerate(lines, start=-1):
                row_marker = (
                    ""
                    if block.marked_index is None
                    else "▸ "
                    if index == block.marked_index
                    else "  "
                )
                yield row_marker + line
        case BarChart(title, bars):
            yield from filter(
                None, [f"{escape_control_characters(title)}  {block.format_legend()}".strip()]
            )
            yield from _format_columns(
                [(bar.label, bar.format_cells(_BAR_WIDTH), bar.text) for bar in bars], "<<<"
            )
        case Chart():
            pass
        case _:
            assert_never(block)


def _format_columns(rows: Sequence[Sequence[str]], alignments: str) -> Iterator[str]:
    rows = [[escape_control_characters(cell) for cell in row] for row in rows]
    widths = [max(map(get_display_width, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        padded = (
            cell + " " * (width - get_display_width(cell))
            if alignment == "<"
            else cell.rjust(width)
            for cell, width, alignment in zip(row, widths, alignments, strict=True)
        )
        yield "  ".join(padded).rstrip()
