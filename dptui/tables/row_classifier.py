"""Separates the release rows of a table from its totals, footnotes and empty rows.

A total or a footnote is skipped only if it has no status while other rows have one.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from fractions import Fraction

from dptui.mechanisms.privacy_parameters import PARAMETER_FIELDS
from dptui.model.release import PLANNED, SPENT, VOID
from dptui.tables.cell_encoding import NULL_MARKERS
from dptui.tables.column_mapping import get_column_type
from dptui.tables.sheet import Sheet, SheetRow
from dptui.values.errors import Problem
from dptui.values.numbers import parse_number

FROZEN_PLAN_STATUS = "frozen-plan"
"""The value of the `status` column in the rows of a frozen plan."""
_STATUSES = (SPENT, PLANNED, VOID, FROZEN_PLAN_STATUS)
_NUMBER = re.compile(r"[+-]?[\d.,]*\d[\d.,]*([eE][+-]?\d+|/\d+| ?%)?")
_NUMBER_LIKE = re.compile(r".{0,8}\d")
_TOTAL_LABEL = re.compile(
    r"(?:(?:grand|sub|overall)[ -]?)?(?:totals?|sum|summe|gesamt|totaal|totale|σ)\b:?(.*)",
    re.IGNORECASE,
)
_AMBIGUOUS_TOTAL_LABELS = ("sum", "summe", "σ")
"""Labels of a total that are also the name of a statistic."""
_FOOTNOTE = re.compile(r"[#*†‡¹²³⁴]|[(\[]\w{1,2}[)\]]|\d\) |(notes?|sources?|nb) ?\d*[:.]", re.I)
_ANY_STATUS = re.compile("|".join(_STATUSES), re.IGNORECASE)
_SUM_TOLERANCE = Fraction(1, 100)
"""The relative tolerance between a total and the sum of its column."""


class RowClassifier:
    """Classifies the rows of `sheet`. `columns` maps each release key to its column index."""

    def __init__(self, sheet: Sheet, columns: Mapping[str, int], has_default_status: bool) -> None:
        self._sheet, self._columns = sheet, columns
        self._numeric_columns = [
            index for key, index in columns.items() if get_column_type(key) in (int, Fraction)
        ]
        self._cost_columns = [column for key, column in columns.items() if key in PARAMETER_FIELDS]
        self._can_skip = not has_default_status and any(map(self._has_status, sheet.rows))
        self._prefix_sums: dict[tuple[int, str], list[tuple[Fraction, Fraction]]] = {}
        self._subtotal_start_index = 0
        self._last_numeric_row = next(filter(self._has_numbers, reversed(sheet.rows)), None)
        self.problems: list[Problem] = []
        """One for each probable total in a table whose statuses do not identify totals."""

    def _get_cell(self, row: SheetRow, key: str) -> str:
        return row.get_cell(self._columns[key]) if key in self._columns else ""

    def _has_numbers(self, row: SheetRow) -> bool:
        return any(_NUMBER.fullmatch(row.get_cell(column)) for column in self._numeric_columns)

    def _has_status(self, row: SheetRow) -> bool:
        return self._get_cell(row, "status").lower() in _STATUSES

    def check_rows_above_header(self) -> Iterator[Problem]:
        """Yield a problem for each release above the header, which sorting a sheet can cause."""
        for row in self._sheet.rows_above_header:
            is_named = "status" not in self._columns and self._get_cell(row, "name")
            if (is_named or self._has_status(row)) and self._has_numbers(row):
                yield Problem(
                    "", "is above the header; move it down, or delete it", row.get_location()
                )

    def select_release_rows(self) -> tuple[list[SheetRow], list[Problem]]:
        """Return the release rows, and a notice for each row that is skipped or may be a total."""
        releases: list[SheetRow] = []
        notices = []
        for row in self._sheet.rows:
            if not self._has_status(row) and (kind := self._classify_row(row, releases)):
                notices.append(Problem("", f"is skipped as {kind}", row.get_location()))
                continue
            if row is self._last_numeric_row and _TOTAL_LABEL.fullmatch(
                self._get_cell(row, "name")
            ):
                notices.append(
                    Problem("", "is imported as a release, not a total", row.get_location())
                )
            releases.append(row)
        return releases, notices

    def _classify_row(self, row: SheetRow, preceding_rows: list[SheetRow]) -> str:
        """Return the description of a row to skip, like "a total", or "" for a release."""
        filled_cells = [cell for cell in row.cells if cell and cell.lower() not in NULL_MARKERS]
        if not filled_cells:
            return "an empty row"
        text_cells = (cell for cell in filled_cells if not _NUMBER.fullmatch(cell))
        label_match = _TOTAL_LABEL.fullmatch(self._get_cell(row, "name") or next(text_cells, ""))
        if not self._can_skip:
            if label_match and len(preceding_rows) > 1:
                self._check_total(row, label_match, preceding_rows)
            return ""
        if _ANY_STATUS.search(self._get_cell(row, "status")):  # like "spent0.5"
            return ""
        if label_match and self._is_total(row, label_match, preceding_rows):
            return "a total"
        return "a footnote" if self._is_footnote(row, filled_cells, preceding_rows) else ""

    def _check_total(
        self, row: SheetRow, label_match: re.Match[str], preceding_rows: list[SheetRow]
    ) -> None:
        """Record a problem if `row` is a probable total.

        Skipping such a row could drop a release, and charging it could double the total.
        """
        is_total_label = (
            not label_match[1].strip() and label_match[0].lower() not in _AMBIGUOUS_TOTAL_LABELS
        )
        if is_total_label and self._is_sum(row, preceding_rows):
            fix = "delete it if it is a total; if it is a release, rename it or give it a status"
            message = f'is named "{label_match[0]}" and equals the sum of the rows above; {fix}'
            self.problems.append(Problem("", message, row.get_location()))

    def _is_total(
        self, row: SheetRow, label_match: re.Match[str], preceding_rows: list[SheetRow]
    ) -> bool:
        """A release may be named "Total", so a row with a cost must also equal the column sum."""
        suffix = label_match[1].strip().lower()
        if any(
            row.get_cell(column).lower() not in ("", *NULL_MARKERS) for column in self._cost_columns
        ):
            return self._is_sum(row, preceding_rows, suffix if suffix in _STATUSES else "")
        return suffix in ("", *_STATUSES)

    def _is_footnote(
        self, row: SheetRow, filled_cells: list[str], preceding_rows: list[SheetRow]
    ) -> bool:
        """A footnote starts with a marker, or is a single cell or a sentence below the table."""
        cost_cells = {row.get_cell(column) for column in self._cost_columns} - {filled_cells[0]}
        if self._has_numbers(row) or any(map(_NUMBER_LIKE.match, cost_cells)):
            return False
        text = " ".join(filled_cells)
        if _ANY_STATUS.search(text) and any(map(str.isdigit, text)):  # like "B;spent;0.5"
            return False
        if _FOOTNOTE.match(filled_cells[0]):
            return True
        if not preceding_rows or not self._last_numeric_row or row < self._last_numeric_row:
            return False
        return len(filled_cells) == 1 or filled_cells[-1].endswith(".")

    def _is_sum(self, row: SheetRow, preceding_rows: list[SheetRow], status: str = "") -> bool:
        """Return whether the first cost in `row` equals the sum of its column.

        The sum may be weighted by count. It is over `preceding_rows` or over those since the last
        total. If `status` is given, it includes only the rows with that status.
        """
        column = next(
            (index for index in self._cost_columns if _parse_cost(row.get_cell(index)) > 0), None
        )
        if column is None:
            return False
        prefix_sums = self._prefix_sums.setdefault((column, status), [(Fraction(0), Fraction(0))])
        for release in preceding_rows[len(prefix_sums) - 1 :]:
            is_included = status in ("", self._get_cell(release, "status").lower())
            cost = _parse_cost(release.get_cell(column)) * is_included
            count = re.sub(r"\D(?=\d{3})", "", self._get_cell(release, "count"))
            unweighted_sum, weighted_sum = prefix_sums[-1]
            prefix_sums.append(
                (unweighted_sum + cost, weighted_sum + cost * (_parse_cost(count) or 1))
            )
        cost = _parse_cost(row.get_cell(column))
        is_sum = any(
            abs(end_sum - start_sum - cost) <= cost * _SUM_TOLERANCE
            for start_index in (0, self._subtotal_start_index)
            for start_sum, end_sum in zip(prefix_sums[start_index], prefix_sums[-1], strict=True)
        )
        if is_sum:
            self._subtotal_start_index = len(preceding_rows)
        return is_sum


def _parse_cost(cell: str) -> Fraction:
    """Return 0 for a cell that is not a number. A single comma is a decimal mark."""
    with suppress(ValueError):
        return parse_number(cell, "," if "," in cell else None)
    return Fraction(0)
