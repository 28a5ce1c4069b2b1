"""Renders blocks as GitHub-flavoured Markdown. Line charts are omitted; tables hold their data."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import assert_never

from dptui.numerics.cancellation import raise_if_cancelled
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
from dptui.values.formatting import escape_control_characters

_BAR_WIDTH = 20
_MARKUP_PATTERN = re.compile(r"[\\`*_\[\]<>|&~#$@{]|:(?=[/a-z])|(?<=www)\.", re.IGNORECASE)
"""Matches Markdown syntax, and the characters that would start an autolink or an emoji code."""
_LIST_MARKER_PATTERN = re.compile(r"^(\d+(?=[.)](?: |$))|(?=[-+=]))")


def format_markdown(title: str, sections: Iterable[Section]) -> str:
    paragraphs = [f"# {_escape_markup(title)}"]
    for heading, blocks in sections:
        paragraphs += [f"## {_escape_markup(heading)}"] if heading else []
        heading_level = 3 if heading else 2
        paragraphs += filter(
            None, ("\n".join(_format_block_lines(block, heading_level)) for block in blocks)
        )
    return "\n\n".join(paragraphs) + "\n"


@lru_cache(maxsize=4096)
def _escape_markup(text: str) -> str:
    return _MARKUP_PATTERN.sub(r"\\\g<0>", escape_control_characters(text).strip())


def _format_block_lines(block: Block, heading_level: int) -> Iterator[str]:
    match block:
        case Heading(text):
            yield f"{'#' * heading_level} {_escape_markup(text)}"
        case Note(text):
            yield _LIST_MARKER_PATTERN.sub(r"\1\\", _escape_markup(text))
        case KeyValueList(rows):
            yield from (
                f"- **{_escape_markup(label)}:** {_escape_markup(value)}" for label, value in rows
            )
        case Table(header, rows):
            yield _format_table_row(header)
            yield "|" + "".join(
                "---:|" if alignment == ">" else "---|" for alignment in block.get_alignments()
            )
            for index, row in enumerate(rows):
                raise_if_cancelled()
                yield _format_table_row(
                    [f"▸ {row[0]}", *row[1:]] if index == block.marked_index else row
                )
        case BarChart(title, bars):
            cells = [(bar.label, bar.format_cells(_BAR_WIDTH), bar.text) for bar in bars]
            yield from _format_block_lines(
                Table((title, block.format_legend(), ""), cells, "<<<"), heading_level
            )
        case Chart():
            pass
        case _:
            assert_never(block)


def _format_table_row(cells: Sequence[str]) -> str:
    indent = "&nbsp;" * (len(cells[0]) - len(cells[0].lstrip(" ")))
    return f"| {indent}{' | '.join(map(_escape_markup, cells))} |"
