"""Reads the stored values of an .xlsx workbook, and writes a workbook with typed cells."""

import datetime as dt
import io
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any
from zipfile import ZipFile

lazy import xlsxwriter
lazy from openpyxl import load_workbook
lazy from openpyxl.worksheet.cell_range import CellRange

from dptui.numerics.cancellation import ComputationCancelledError
from dptui.tables.progress import track_progress
from dptui.tables.sheet import (
    HEADER_SEARCH_ROWS,
    NO_HEADER_MESSAGE,
    HeadingResolver,
    NumericCell,
    Sheet,
    SheetRow,
    build_sheet,
    find_header,
    iter_nonempty_rows,
)
from dptui.values.errors import InputError
from dptui.values.fields import normalize_name
from dptui.values.input_limits import MAX_FILE_BYTES

MAX_UNPACKED_BYTES = 4 * MAX_FILE_BYTES
UNCALCULATED_FORMULA = "#UNCALCULATED!"
"""The cell text for a formula that has no cached value, which differs from an empty cell."""
_MAX_CELL_LENGTH = 32_767
_MAX_COLUMN_WIDTH = 40
_FORMULA = re.compile(rb"<(?:\w+:)?f[ >]")
_MERGED_RANGE = re.compile(rb'mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')
_ESCAPED_CHARACTER = re.compile("_x(00[01][0-9A-F])_")


class WorkbookReader:
    def __init__(self, data: bytes, resolve_key: HeadingResolver) -> None:
        self._data = data
        with _translate_parse_errors():
            if sum(part.file_size for part in ZipFile(io.BytesIO(data)).infolist()) > (
                MAX_UNPACKED_BYTES
            ):
                limit = f"{MAX_UNPACKED_BYTES // 2**20} MiB"
                raise InputError.for_key("", f"unpacks to more than the limit of {limit}")
            self._sheets: dict[str, Any] = {
                sheet.title: sheet for sheet in self._load_workbook(data_only=True).worksheets
            }
            self._row_counts = {name: sheet.max_row or 0 for name, sheet in self._sheets.items()}
            leading_rows = {
                name: iter_nonempty_rows(islice(_iter_cell_text(sheet), HEADER_SEARCH_ROWS))
                for name, sheet in self._sheets.items()
            }
            candidates = {
                name: find_header(rows, resolve_key) for name, rows in leading_rows.items()
            }
        self._headers = {name: header for name, header in candidates.items() if header}

    def _load_workbook(self, data_only: bool) -> Any:
        return load_workbook(io.BytesIO(self._data), read_only=True, data_only=data_only)

    @property
    def table_sheet_names(self) -> list[str]:
        """The names of the sheets that have a header."""
        return list(self._headers)

    def select_sheet(self, requested_name: str | None) -> str:
        """Return the sheet that matches `requested_name`, or else the one with the best header.

        Raises:
            InputError: No sheet or several sheets match, or the sheet has no header.
        """
        if requested_name:
            matching_names = [
                name
                for name in self._sheets
                if normalize_name(name) == normalize_name(requested_name)
            ]
            if not matching_names:
                sheet_names = ", ".join(self._sheets)
                raise InputError.for_key(
                    "sheet", f'there is no "{requested_name}"; the sheets are {sheet_names}'
                )
        else:
            max_known_count = max(
                (header.known_heading_count for header in self._headers.values()), default=0
            )
            matching_names = [
                name
                for name, header in self._headers.items()
                if header.known_heading_count == max_known_count
            ]
        if len(matching_names) > 1:
            raise InputError.for_key("sheet", f"missing; choose one of {', '.join(matching_names)}")
        if not matching_names or matching_names[0] not in self._headers:
            raise InputError.for_key("", NO_HEADER_MESSAGE)
        return matching_names[0]

    def read(self, name: str) -> Sheet:
        sheet = self._sheets[name]
        with _translate_parse_errors():
            # openpyxl's read-only mode reports neither formulas nor merged cells.
            xml = sheet._get_source().read()
            formulas = self._load_workbook(data_only=False)[name] if _FORMULA.search(xml) else None
            grid = track_progress(
                "Opening", _iter_cell_text(sheet, formulas), self._row_counts[name]
            )
            rows = list(iter_nonempty_rows(grid))
            _fill_merged_cells(rows, (match.decode() for match in _MERGED_RANGE.findall(xml)))
        return build_sheet(rows, self._headers[name].number)


@contextmanager
def _translate_parse_errors() -> Iterator[None]:
    with warnings.catch_warnings(action="ignore"):  # about unsupported styles and extensions
        try:
            yield
        except InputError, ComputationCancelledError:
            raise
        except Exception as error:  # a corrupt workbook can raise any parser error
            raise InputError.for_key(
                "", f"is not an .xlsx workbook that can be read: {error}"
            ) from None


def _iter_cell_text(sheet: Any, formulas: Any = None) -> Iterator[list[str]]:
    for view in filter(None, (sheet, formulas)):
        view.reset_dimensions()  # some programs state too few rows, which would drop the rest
    formula_rows = formulas.iter_rows() if formulas else None
    for row in sheet.iter_rows():
        cells = list(map(_format_cell, row))
        for column, cell in enumerate(next(formula_rows) if formula_rows else ()):
            if cell.data_type == "f" and not cells[column] and row[column].data_type == "n":
                cells[column] = UNCALCULATED_FORMULA
        while cells and not cells[-1]:
            cells.pop()
        yield cells


def _format_cell(cell: Any) -> str:
    value = cell.value
    if isinstance(value, str):
        return _ESCAPED_CHARACTER.sub(lambda match: chr(int(match[1], 16)), value).strip()
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        # A spreadsheet has 15 significant digits. The rest are floating-point error.
        return NumericCell(value if isinstance(value, int) else f"{value:.15g}")
    if isinstance(value, dt.datetime) and value.time() == dt.time():
        is_month = value.day == 1 and "d" not in cell.number_format.lower()
        return value.date().isoformat()[: 7 if is_month else None]
    return "" if value is None else str(value)


def _fill_merged_cells(rows: list[SheetRow], ranges: Iterable[str]) -> None:
    """Copy the value of each vertically merged cell into every row of its range."""
    index_by_number = {row.number: index for index, row in enumerate(rows)}
    for merged_range in map(CellRange, ranges):
        if (first_index := index_by_number.get(merged_range.min_row)) is not None:
            column = merged_range.min_col - 1
            for row in rows[
                first_index + 1 : first_index + 1 + merged_range.max_row - merged_range.min_row
            ]:
                if row.number <= merged_range.max_row:
                    row.cells.extend([""] * (column + 1 - len(row.cells)))
                    row.cells[column] = rows[first_index].get_cell(column)


def write_workbook(header: Sequence[str], rows: Sequence[Sequence[object]]) -> bytes:
    """Return an .xlsx file. Strings are written as text, never as formulas or hyperlinks."""
    output = io.BytesIO()
    workbook = xlsxwriter.Workbook(output, {"in_memory": True, "default_date_format": "yyyy-mm-dd"})
    sheet, text_format = workbook.add_worksheet("Ledger"), workbook.add_format({"num_format": "@"})
    sheet.write_row(0, 0, header, workbook.add_format({"bold": True}))
    sheet.freeze_panes(1, 1)
    sheet.autofilter(0, 0, len(rows), len(header) - 1)
    for column, sample in enumerate(zip(header, *rows[:100], strict=True)):
        sheet.set_column(
            column, column, min(max(len(str(x)) for x in sample) + 3, _MAX_COLUMN_WIDTH)
        )
    for row_index, row in enumerate(track_progress("Writing", rows, len(rows)), 1):
        for column, value in enumerate(row):
            if isinstance(value, str):
                if len(value) > _MAX_CELL_LENGTH:
                    cause = "is too long for a workbook's cell; export CSV or JSON"
                    raise InputError.for_key(header[column], cause).add_location(
                        f'release "{row[0]}"'
                    )
                sheet.write_string(row_index, column, value, text_format)
            elif value is not None:
                sheet.write(row_index, column, value)
    workbook.close()
    return output.getvalue()
