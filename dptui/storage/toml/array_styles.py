"""The two TOML styles for an array of rows."""

from typing import Protocol

from dptui.storage.toml.edits import (
    TablePatch,
    TableValues,
    format_inline_table,
    format_key_lines,
    patch_inline_table,
    patch_key_lines,
)
from dptui.storage.toml.syntax import TomlSection


class ArrayStyle(Protocol):
    name: str

    def patch_row(self, text: str, patch: TablePatch) -> str: ...

    def format_row(self, values: TableValues) -> str: ...

    def insert_section(
        self, sections: list[TomlSection], section: TomlSection, is_last: bool
    ) -> None: ...

    def remove_section(self, sections: list[TomlSection], section: TomlSection) -> None: ...


class TableArrayStyle:
    """Each row under its own [[heading]], separated by blank lines."""

    def __init__(self, name: str, newline: str) -> None:
        self.name, self._newline = f"[[{name}]]", newline

    def patch_row(self, text: str, patch: TablePatch) -> str:
        return patch_key_lines(text, patch, self._newline)

    def format_row(self, values: TableValues) -> str:
        return self.name + self._newline + format_key_lines(values, self._newline)

    def insert_section(
        self, sections: list[TomlSection], section: TomlSection, is_last: bool
    ) -> None:
        """Append `section`. Comments at the end of the file stay above it; others move below."""
        previous = sections.pop()
        above, below = (previous.gap, "") if is_last else ("", previous.gap)
        sections += [previous._replace(gap=above + self._newline), section._replace(gap=below)]

    def remove_section(self, sections: list[TomlSection], section: TomlSection) -> None:
        gap = sections[-1].gap
        if not gap.removesuffix(self._newline).rpartition("\n")[2]:  # it ends with a blank line
            gap = gap.removesuffix(self._newline)
        sections[-1] = sections[-1]._replace(gap=gap + section.gap)


class InlineArrayStyle:
    """Each row as an inline table in `release = [{…}, {…}]`."""

    def __init__(self, name: str, newline: str, indent: str) -> None:
        self.name, self._newline, self._indent = name, newline, indent

    def patch_row(self, text: str, patch: TablePatch) -> str:
        return patch_inline_table(text, patch)

    def format_row(self, values: TableValues) -> str:
        return f"{self._indent}{format_inline_table(values)},{self._newline}"

    def insert_section(
        self, sections: list[TomlSection], section: TomlSection, is_last: bool
    ) -> None:
        previous = sections.pop()
        ending = "" if previous.text.endswith("\n") else self._newline
        sections += [
            TomlSection(previous.table, previous.text + ending),
            section._replace(gap=previous.gap),
        ]

    def remove_section(self, sections: list[TomlSection], section: TomlSection) -> None:
        sections[-1] = sections[-1]._replace(gap=sections[-1].gap + section.gap)
