"""Parses the cells of a table. Each distinct cell of a column is parsed once."""

import datetime as dt
import re
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

from dptui.tables.cell_encoding import NULL_MARKERS, unescape_cell
from dptui.tables.column_mapping import get_column_type
from dptui.tables.locale_inference import (
    TableDateParser,
    TableNumberParser,
    find_rounded_zeros,
    parse_serial_date,
)
from dptui.tables.sheet import NumericCell, SheetRow
from dptui.tables.source import ImportOptions
from dptui.tables.workbook import UNCALCULATED_FORMULA
from dptui.values.fields import format_value, is_placeholder_reason
from dptui.values.numbers import parse_number

_SPREADSHEET_ERROR = re.compile(r"#(N/A|NV|[A-Z/0]+[!?]|#+)|Err:\d+")
_NUMBER_WITH_FOOTNOTE = re.compile(r"(.*\d%?) ?(?:[*†‡]+|\[\w{1,2}\])")
_BOOLEAN_ALIASES = {
    **dict.fromkeys(("1", "x", "y", "wahr", "vrai", "verdadero"), True),
    **dict.fromkeys(("0", "n", "falsch", "faux", "falso"), False),
}


class ParsedCell(NamedTuple):
    value: object = None
    """The input for the `Field` of the column's key, or None for an empty cell."""
    notice: str = ""
    """Tells the user how the cell was interpreted, if that required an inference."""
    error: ValueError | None = None
    may_be_rounded: bool = False
    """True for a zero that may be a small cost rounded for display."""


def parse_columns(
    rows: Sequence[SheetRow], columns: Mapping[str, int], separator: str, options: ImportOptions
) -> dict[str, list[ParsedCell]]:
    """Return one `ParsedCell` per row for each key of `columns`, which maps keys to indexes."""
    cells = {key: _extract_column(rows, column, key) for key, column in columns.items()}
    distinct_cells = {key: set(column) for key, column in cells.items()}

    def select_cells(*types: type) -> set[str]:
        return set().union(
            *(
                column_cells
                for key, column_cells in distinct_cells.items()
                if get_column_type(key) in types
            )
        )

    numeric_cells = select_cells(int, Fraction)
    number_parser = TableNumberParser(numeric_cells, separator, options.get("decimal_mark"))
    date_parser = TableDateParser(select_cells(dt.date, dt.datetime), options.get("date_order"))
    parsed_columns = {}
    for key, column_cells in distinct_cells.items():
        parsed_cells = {
            cell: _parse_cell(key, cell, number_parser, date_parser) for cell in column_cells
        }
        if get_column_type(key) is Fraction and not options.get("exact_zeros"):
            # δ is tiny, so assume that it has at least as many decimals as the other columns.
            zeros = (
                find_rounded_zeros(column_cells - {"0"}, numeric_cells)
                if key == "delta"
                else find_rounded_zeros(column_cells, column_cells)
            )
            parsed_cells |= {cell: ParsedCell(cell, may_be_rounded=True) for cell in zeros}
        parsed_columns[key] = list(map(parsed_cells.__getitem__, cells[key]))
    return parsed_columns


def _extract_column(rows: Sequence[SheetRow], column: int, key: str) -> list[str]:
    cells = [row.cells[column] if column < len(row.cells) else "" for row in rows]
    if get_column_type(key) not in (int, Fraction):
        return cells
    return list(map(_normalize_number, cells))


def _normalize_number(cell: str) -> str:
    """Remove footnote markers and escapes, and give a `NumericCell` an exponent."""
    if type(cell) is NumericCell:  # an exponent makes decimal marks and zeros unambiguous
        return cell if "e" in cell else f"{cell}e0"
    if cell.endswith(("*", "†", "‡", "]")) and (match := _NUMBER_WITH_FOOTNOTE.fullmatch(cell)):
        return match[1]
    return unescape_cell(cell)


def _parse_cell(
    key: str, cell: str, number_parser: TableNumberParser, date_parser: TableDateParser
) -> ParsedCell:
    if key == "name":
        return ParsedCell(unescape_cell(cell) or None)
    if not cell or cell.lower() in NULL_MARKERS:
        return ParsedCell()
    if key == "over_budget_reason" and is_placeholder_reason(cell):
        return ParsedCell(notice=f'"{cell}" is a placeholder, not a reason')
    if get_column_type(key) is bool:
        return ParsedCell(_BOOLEAN_ALIASES.get(cell.lower(), cell))
    try:
        if cell == UNCALCULATED_FORMULA:
            raise ValueError("is a formula with no value yet; open the workbook and save it")
        if key != "note" and cell[0] in "#E" and _SPREADSHEET_ERROR.fullmatch(cell):
            raise ValueError(f'"{cell}" is a spreadsheet error value; fix or clear the cell')
        return _parse_typed_value(unescape_cell(cell), key, number_parser, date_parser)
    except ValueError as error:
        return ParsedCell(cell, error=error)


def _parse_typed_value(
    cell: str, key: str, number_parser: TableNumberParser, date_parser: TableDateParser
) -> ParsedCell:
    value: object
    value_type = get_column_type(key)
    if value_type is str:
        return ParsedCell(cell)
    if value_type in (dt.date, dt.datetime):
        value = (
            date_parser.parse_date(cell)
            if value_type is dt.date
            else date_parser.parse_timestamp(cell)
        )
        needs_notice = bool(parse_serial_date(cell)) or ("/" in cell and not cell[:4].isdigit())
    else:
        value = number_parser.resolve_ambiguous(cell, key)
        needs_notice = value is not None and value != parse_number(cell.replace(",", ""))
        needs_notice |= value_type is int
    if value is None:
        return ParsedCell(cell)
    return ParsedCell(value, f'"{cell}" is read as {format_value(value)}' if needs_notice else "")
