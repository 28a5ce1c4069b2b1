"""Setting keys in TOML text of any style, preserving comments and number formats."""

from collections.abc import Mapping
from datetime import date, datetime
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

import tomli_w

from dptui.model.tags import Tags
from dptui.storage.toml.syntax import (
    find_brace_offsets,
    iter_inline_statements,
    iter_statements,
    mask_strings_and_comments,
    strip_comma,
)
from dptui.values.fields import format_value
from dptui.values.numbers import format_exact

type TableValues = Mapping[str, object]


class TablePatch(NamedTuple):
    changes: TableValues
    """The keys to set. A value of None removes the key."""
    implied: TableValues
    """Keys that were implicit until now. They are added only if they are missing."""

    def get_additions(self, existing_keys: set[str]) -> TableValues:
        values = {**self.implied, **self.changes}
        return {k: v for k, v in values.items() if k not in existing_keys and v is not None}


def diff_table_values(old: TableValues, new: TableValues) -> dict[str, object]:
    return {key: new.get(key) for key in {**new, **old} if old.get(key) != new.get(key)}


class MultilineArray(tuple[TableValues, ...]):
    """Tables that are written as an array of several lines."""

    __slots__ = ()


def format_toml_value(value: object) -> str:
    if isinstance(value, MultilineArray):
        return "".join(["[\n", *(f"  {format_inline_table(table)},\n" for table in value), "]"])
    if type(value) in (tuple, Tags) and isinstance(value, tuple):
        return f"[{', '.join(map(format_toml_value, value))}]"
    return format_inline_table(value) if isinstance(value, dict) else _format_scalar(value)


@lru_cache(maxsize=4096, typed=True)
def _format_scalar(value: object) -> str:
    if isinstance(value, Fraction):
        spelling = format_exact(value)
        is_toml_number = "/" not in spelling and (len(spelling) < 16 or not spelling.isdigit())
        if is_toml_number:
            return spelling
        value = spelling
    if isinstance(value, datetime):
        return value.isoformat().replace("+00:00", "Z")
    value = value if isinstance(value, str | int | date) else format_value(value)
    return tomli_w.dumps({"x": value}).removeprefix("x = ").removesuffix("\n")


def format_key_lines(values: TableValues, newline: str, prefix: str = "") -> str:
    return "".join([f"{prefix}{pair}\n" for pair in _format_pairs(values)]).replace("\n", newline)


def format_inline_table(values: TableValues) -> str:
    return f"{{ {', '.join(_format_pairs(values))} }}"


def _format_pairs(values: TableValues) -> list[str]:
    return [f"{_format_key(key)} = {format_toml_value(value)}" for key, value in values.items()]


def _format_key(key: str) -> str:
    return key if key.isascii() and key.isidentifier() else _format_scalar(key)


def patch_key_lines(text: str, patch: TablePatch, newline: str, table: str = "") -> str:
    """Patch a section's `key = value` lines or, if `table` is given, its `table.key` lines."""
    table_statements = [
        statement for statement in iter_statements(text) if statement.table == table
    ]
    pieces, offset = [], 0
    for statement in table_statements:
        if statement.key not in patch.changes:
            continue
        if (value := patch.changes[statement.key]) is None:
            comment = text[statement.value_end : statement.end].lstrip()
            pieces += [text[offset : statement.start], comment]
            offset = statement.end
        else:
            pieces += [text[offset : statement.value_start], format_toml_value(value)]
            offset = statement.value_end
    end, prefix = (
        (table_statements[-1].end, table_statements[-1].prefix)
        if table_statements
        else (len(text), "")
    )
    added = format_key_lines(
        patch.get_additions({statement.key for statement in table_statements}), newline, prefix
    )
    return "".join([*pieces, text[offset:end], added, text[end:]])


def patch_inline_table(text: str, patch: TablePatch) -> str:
    """Patch the single inline table in `text`."""
    opening, closing = find_brace_offsets(text)
    table_statements = list(iter_inline_statements(text, opening))
    if not table_statements:
        return text[:opening] + format_inline_table(patch.get_additions(set())) + text[closing:]
    pieces, offset, is_first = [text[: table_statements[0].start]], table_statements[0].start, True
    for statement in table_statements:
        # A pair is preceded by its comma and, in TOML 1.1, by comments on either side of that.
        separator, offset = text[offset : statement.start], statement.value_end
        value = patch.changes.get(statement.key, ...)
        if is_first or value is None:
            separator = strip_comma(separator) if "#" in separator else ""
        pieces.append(separator)
        if value is not None:
            value_text = (
                text[statement.value_start : offset] if value is ... else format_toml_value(value)
            )
            pieces.append(text[statement.start : statement.value_start] + value_text)
            is_first = False
    added = ", ".join(
        _format_pairs(patch.get_additions({statement.key for statement in table_statements}))
    )
    pieces.append(added if is_first or not added else f", {added}")
    rest = text[offset:]
    if is_first and not added:
        rest = strip_comma(text[offset:closing]) + text[closing:]
    return "".join(pieces) + rest


def ensure_trailing_comma(item: str) -> str:
    """Return the inline array row `item` with a trailing comma."""
    _, closing = find_brace_offsets(item)
    return (
        item
        if "," in mask_strings_and_comments(item[closing:])
        else f"{item[:closing]},{item[closing:]}"
    )
