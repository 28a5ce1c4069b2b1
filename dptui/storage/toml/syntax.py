"""Locating sections and statements in TOML text, without parsing values.

tomlkit can do this, but is nine times slower than tomllib. This module never interprets the text:
the parser does, before and after each edit.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from dptui.values.fields import normalize_key

# A string that is never closed still matches, so that nothing is scanned twice.
_LONG_STRING = r'"""(?:[^"\\]++|\\[\s\S]|"(?!""))*+"{0,5}' + r"|'''[\s\S]*?(?:'{3,5}|\Z)"
_SHORT_STRING = r""""(?:[^"\\\n]++|\\.)*+"?+|'[^'\n]*+'?+"""
_STRING = f"{_LONG_STRING}|{_SHORT_STRING}"
_COMMENT = r"#[^\r\n]*+"
_STRING_OR_COMMENT = re.compile(f"{_STRING}|{_COMMENT}")
_NAME = rf"[\w-]++|{_SHORT_STRING}"
_HEADING = r"""\n[ \t]*+\[\[?[ \t]*+["']?(?P<table>[\w -]++)["']?[ \t]*+\]"""
_HEADINGS = re.compile(_HEADING)
_HEADINGS_SKIPPING_STRINGS = re.compile(f"{_HEADING}|{_STRING}|{_COMMENT}")
_KEY = rf"(?P<prefix>(?P<table>{_NAME})[ \t]*\.[ \t]*)?(?P<key>{_NAME})[ \t]*=[ \t]*"
_KEY_ON_A_LINE = re.compile(rf"^(?P<lead>[ \t]*+){_KEY}", re.MULTILINE)
_KEY_IN_BRACES = re.compile(rf"(?P<lead>(?:[{{,\s]|{_COMMENT})*+){_KEY}")
_TOKEN = re.compile(rf"""{_STRING}|{_COMMENT}|[\[\]{{}},\n]|[^\s"'#\[\]{{}},]++""")
_REST_OF_ITEM = re.compile(rf"(?:(?:\s|{_COMMENT})*+,)?(?:[ \t]*+(?:{_COMMENT})?\r?\n)?")
_DEPTH = {"[": 1, "{": 1, "]": -1, "}": -1}
DOTTED_KEY_PATTERN = rf"\.[ \t]*+(?:{_NAME})[ \t]*+"


class TomlSection(NamedTuple):
    """One table or row, with its adjacent comments."""

    table: str
    text: str
    gap: str = ""
    """Trailing blank lines and detached comments. They do not move with the section."""


class TomlStatement(NamedTuple):
    """A `key = value` or `table.key = value`, and its offsets in the text."""

    table: str
    key: str
    prefix: str
    """The indentation and any `table.`, as written."""
    start: int
    value_start: int
    value_end: int
    end: int


def join_sections(sections: list[TomlSection]) -> str:
    return "".join([section.text + section.gap for section in sections])


def mask_strings_and_comments(text: str) -> str:
    """Return `text` with every string and comment replaced by an empty string literal."""
    return _STRING_OR_COMMENT.sub('""', text)


def strip_comma(separator: str) -> str:
    """Return `separator` without its comma, preserving commas in comments."""
    return re.sub(f"({_COMMENT})|,", lambda match: match[1] or "", separator)


def split_sections(text: str) -> list[TomlSection]:
    """Split `text` at its headings. The first section is the text before the first heading."""
    pattern = _HEADINGS_SKIPPING_STRINGS if '"""' in text or "'''" in text else _HEADINGS
    sections, table, start = [], "", 0
    for heading in pattern.finditer(f"\n{text}"):  # so a match starts where its line does in text
        if name := heading["table"]:
            section, start = _cut_section(text, table, start, heading.start())
            sections.append(section)
            table = normalize_key(name)
    return [*sections, _cut_section(text, table, start, len(text), has_next=False)[0]]


def split_inline_array(text: str, array: TomlStatement) -> list[TomlSection]:
    """Split `text` into the prefix, the rows and the suffix of one `key = [{…}, {…}]`."""
    sections, table, start, depth = [], "", 0, 0
    end = _find_item_end(text, array.value_start + 1)
    for token in _TOKEN.finditer(text, end, array.value_end):
        if token[0] == "{" and not depth:
            line = text.rfind("\n", end, token.start()) + 1 or end
            section, start = _cut_section(text, table, start, line, min_offset=end)
            sections.append(section)
            table = array.key
        depth += _DEPTH.get(token[0], 0)
        if token[0] == "}" and not depth:
            end = _find_item_end(text, token.end())
    return [*sections, TomlSection(table, text[start:end]), TomlSection("", text[end:])]


def _find_item_end(text: str, offset: int) -> int:
    """Return the offset after the item's comma, or after its line if only a comment follows."""
    rest = _REST_OF_ITEM.match(text, offset)
    return rest.end() if rest else offset


def _cut_section(
    text: str, table: str, start: int, stop: int, min_offset: int = 0, has_next: bool = True
) -> tuple[TomlSection, int]:
    """Return the section at `start`, and the next one's offset, at the comments above `stop`."""
    previous_line_start = text.rfind("\n", start, stop - 2) + 1
    if (
        previous_line_start > min_offset
        and text[stop - 2 : stop] == "\n\n"
        and text[previous_line_start].isalpha()
    ):
        return TomlSection(table, text[start : stop - 1], "\n"), stop  # a key, then one blank line
    min_offset, offset, end, begin = max(min_offset, start), stop, stop, stop
    is_adjacent_to_next = has_next
    while offset > min_offset:
        line_start = text.rfind("\n", min_offset, offset - 1) + 1 or min_offset
        line = text[line_start:offset].strip()
        if not line:
            end, is_adjacent_to_next = line_start, False
        elif line[0] != "#" or '"""' in line or "'''" in line:  # the last may close a string
            break
        elif is_adjacent_to_next:
            end = begin = line_start
        offset = line_start
    return TomlSection(table, text[start:end], text[end:begin]), begin


def iter_statements(text: str) -> Iterator[TomlStatement]:
    """Yield the statements of a section, each spanning whole lines."""
    offset = 0
    while match := _KEY_ON_A_LINE.search(text, offset):
        statement = _scan_statement(text, match, match.start(), ("\n",))
        offset = statement.end
        yield statement


def iter_inline_statements(text: str, opening: int) -> Iterator[TomlStatement]:
    offset = opening
    while match := _KEY_IN_BRACES.match(text, offset):
        statement = _scan_statement(text, match, match.end("lead"), (",", "}"))
        offset = statement.value_end
        yield statement


def _scan_statement(
    text: str, match: re.Match[str], start: int, stops: tuple[str, ...]
) -> TomlStatement:
    depth, value_end, end = 0, match.end(), len(text)
    for token in _TOKEN.finditer(text, match.end()):
        if not depth and token[0] in stops:
            end = token.end()
            break
        depth += _DEPTH.get(token[0], 0)
        if token[0][0] not in "#\n":
            value_end = token.end()
    table, key = (normalize_key((match[name] or "").strip("\"'")) for name in ("table", "key"))
    prefix = match["lead"] + (match["prefix"] or "")
    return TomlStatement(table, key, prefix, start, match.end(), value_end, end)


def find_brace_offsets(text: str) -> tuple[int, int]:
    """Return the start and end offsets of the single inline table in `text`."""
    tokens = [token for token in _TOKEN.finditer(text) if token[0] in ("{", "}")]
    return tokens[0].start(), tokens[-1].end()
