"""The text of the history: one line for each record, so that git can merge it.

Keeping both sides of any conflict gives valid TOML, because array items and [[headings]] may
repeat. The opening is over three lines long, so that git never joins a conflict above it with one
below.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from dptui.model.records import HistoryRecord
from dptui.storage.record_codec import encode_record
from dptui.storage.toml.array_styles import TableArrayStyle
from dptui.storage.toml.edits import (
    TablePatch,
    diff_table_values,
    format_inline_table,
    patch_inline_table,
)
from dptui.storage.toml.syntax import TomlSection
from dptui.values.errors import SaveError

HISTORY_KEY = "history"
_OPENING = """\
# dptui adds a line here for each spend, void and change. Leave the lines as they are,
# and in a merge conflict keep those of both sides.
[[history]]
records = [
"""
_COMMENT_OR_BLANK = r"[ \t]*+(?:#.*+)?\r?\n"
_RECORD = r"[ \t]*+\{.*\},[ \t]*+(?:#.*+)?\r?\n"
_BLOCK = re.compile(
    rf"((?:{_COMMENT_OR_BLANK})*+\[\[history\]\]{_COMMENT_OR_BLANK}"
    rf"(?:{_COMMENT_OR_BLANK})*+records = \[{_COMMENT_OR_BLANK})"
    rf"((?:{_RECORD}|{_COMMENT_OR_BLANK})*+)([ \t]*+\][\s\S]*+)"
)


class HistoryBlock(NamedTuple):
    opening: str
    lines: str
    closing: str

    def split_lines(self) -> list[str]:
        """Return the record and comment lines, without line feeds. The last is empty."""
        return self.lines.split("\n")


type HistoryBlocks = dict[int, HistoryBlock | None]
"""Blocks by section index. None stands for a block that another tool has reformatted."""


def find_history_blocks(sections: list[TomlSection]) -> HistoryBlocks:
    matches = {
        n: _BLOCK.fullmatch(x.text) for n, x in enumerate(sections) if x.table == HISTORY_KEY
    }
    return {index: match and HistoryBlock(*match.groups()) for index, match in matches.items()}


def is_record_line(line: str) -> bool:
    return line.lstrip().startswith("{")


def format_history_block(records: Iterable[HistoryRecord], newline: str) -> str:
    return _OPENING.replace("\n", newline) + _format_record_lines(records, newline) + f"]{newline}"


def update_history_sections(
    sections: list[TomlSection],
    blocks: HistoryBlocks,
    old: Sequence[HistoryRecord],
    new: Sequence[HistoryRecord],
    newline: str,
) -> list[TomlSection]:
    """Append the records that `new` adds to `old`. Edit a line only to revert a manual edit."""
    if len(new) < len(old):
        raise SaveError("not saved: it would drop records from the history")
    if old != new[: len(old)] and all(blocks.values()):
        pairs = zip(old, new, strict=False)
        blocks = {index: block and _patch_block(block, pairs) for index, block in blocks.items()}
    elif old != new[: len(old)]:
        sections, blocks, old = [x for x in sections if x.table != HISTORY_KEY], {}, ()
    sections, added = list(sections), new[len(old) :]
    for index, block in blocks.items():
        if block:
            lines = _format_record_lines(added, newline) if index == max(blocks) else ""
            ending = "" if block.closing.endswith("\n") else newline
            text = block.opening + block.lines + lines + block.closing + ending
            sections[index] = sections[index]._replace(text=text)
    if added and not (blocks and blocks[max(blocks)]):
        section = TomlSection(HISTORY_KEY, format_history_block(added, newline))
        TableArrayStyle(HISTORY_KEY, newline).insert_section(sections, section, is_last=True)
    return sections


def _format_record_lines(records: Iterable[HistoryRecord], newline: str) -> str:
    return "".join(
        [f"  {format_inline_table(encode_record(record))},{newline}" for record in records]
    )


def _patch_block(
    block: HistoryBlock, pairs: Iterator[tuple[HistoryRecord, HistoryRecord]]
) -> HistoryBlock:
    """Patch the changed lines of `block`, consuming one (old, new) pair for each record line."""
    lines = block.split_lines()
    for number, line in enumerate(lines):
        if is_record_line(line) and (pair := next(pairs))[0] != pair[1]:
            changes = diff_table_values(*map(encode_record, pair))
            lines[number] = patch_inline_table(line, TablePatch(changes, {}))
    return block._replace(lines="\n".join(lines))
