"""The format-independent grid of a table, and header detection."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from dptui.tables.headings import format_column_letter, resolve_heading_key
from dptui.values.errors import InputError, Problem
from dptui.values.input_limits import MAX_RELEASES, TOO_MANY_RELEASES_MESSAGE

MAX_COLUMNS = 1_024
MAX_ROWS = 1_048_576
"""The row limit of a spreadsheet. Empty rows count towards it."""
HEADER_SEARCH_ROWS = 100
NO_HEADER_MESSAGE = (
    f"no header in its first {HEADER_SEARCH_ROWS} rows; name the columns by their keys, "
    "like name,status,epsilon"
)

type HeadingResolver = Callable[[str], str | None]
"""Return the release key of a heading, or None if it is unknown."""


class NumericCell(str):
    """The text of a workbook's numeric cell, in which a point is always the decimal mark."""


class SheetRow(NamedTuple):
    number: int
    """One-based, as in a spreadsheet."""
    cells: list[str]

    def get_cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""

    def get_location(self, column: int | None = None) -> str:
        """Return the location for an error message, like "row 3, column B"."""
        column_text = "" if column is None else f", column {format_column_letter(column)}"
        return f"row {self.number}{column_text}"


class Sheet(NamedTuple):
    rows_above_header: list[SheetRow]
    header: SheetRow
    rows: list[SheetRow]
    separator: str = ""


class HeaderCandidate(NamedTuple):
    """A row that may be the header. A better candidate compares greater."""

    known_heading_count: int
    """Capped at 2."""
    rank: tuple[int, int]
    number: int


def find_header(
    rows: Iterable[SheetRow], resolve_key: HeadingResolver = resolve_heading_key
) -> HeaderCandidate | None:
    """Return the best header candidate in the first `HEADER_SEARCH_ROWS` rows, or None.

    That is the first row with two known headings, else the widest row with one, else the widest row
    in which no cell starts with a digit.
    """
    candidates = []
    for number, cells in rows:
        if number > HEADER_SEARCH_ROWS:
            break
        filled_cells = [cell for cell in cells if cell.strip()]
        known_heading_count = len(set(map(resolve_key, filled_cells)) - {None})
        if known_heading_count >= 2:
            return HeaderCandidate(2, (-number, known_heading_count), number)
        if known_heading_count or (
            len(filled_cells) > 1 and not any(cell[0].isdigit() for cell in filled_cells)
        ):
            candidates.append(
                HeaderCandidate(known_heading_count, (len(filled_cells), -number), number)
            )
    return max(candidates, default=None)


def iter_nonempty_rows(grid: Iterable[list[str]]) -> Iterator[SheetRow]:
    """Number the rows of `grid` and skip empty ones. Raise InputError if it exceeds a limit."""
    row_count = 0
    for number, cells in enumerate(grid, 1):
        if number > MAX_ROWS or row_count > 2 * MAX_RELEASES:
            raise InputError.for_key("", f"is too long; {TOO_MANY_RELEASES_MESSAGE}")
        if len(cells) > MAX_COLUMNS:
            raise InputError(Problem("", f"has over {MAX_COLUMNS:,} columns", f"row {number}"))
        if any(cells):
            row_count += 1
            yield SheetRow(number, cells)


def build_sheet(rows: list[SheetRow], header_number: int, separator: str = "") -> Sheet:
    rows_above_header = [row for row in rows[:header_number] if row.number < header_number]
    header, *data_rows = rows[len(rows_above_header) :]
    # Concatenated tables repeat their header.
    data_rows = [row for row in data_rows if row.cells != header.cells]
    if data_rows and all(_has_row_number(row, header) for row in data_rows):
        header = SheetRow(header.number, ["", *header.cells])
    return Sheet(rows_above_header, header, data_rows, separator)


def _has_row_number(row: SheetRow, header: SheetRow) -> bool:
    """R's write.table writes no heading for its row numbers, so the header is one cell short."""
    is_one_longer = len(row.cells) == len(header.cells) + 1 and row.cells[-1] != ""
    return (
        is_one_longer
        and row.cells[0].isdigit()
        and resolve_heading_key(header.cells[0]) in ("name", "status")
    )
