"""Infers the decimal mark and the date order of a table. Ambiguous cells raise an error."""

import datetime as dt
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from fractions import Fraction

from dptui.tables.column_mapping import get_column_type
from dptui.values.dates import parse_date, parse_timestamp
from dptui.values.numbers import format_exact, parse_number

_DECIMAL_MARKS = {"point": ".", "comma": ","}
_DEFAULT_MARK_BY_SEPARATOR = {",": ".", ";": ","}
_MULTIPLIER_KEYS = ("sensitivity", "epochs", "trials")
"""Fractional keys that can be in the thousands, and for which a smaller value costs less."""
_MARK_BEFORE_THREE_DIGITS = re.compile(r"([.,])\d{3}(?!\d)")
_LAST_MARK = re.compile(r"([.,])\d[^.,]*\Z")
_ZERO = re.compile(r"[+-]?(?=[.,]?0)0*(?:[.,](0*))? ?%?")
_ONE_DECIMAL_PLACE = re.compile(r"[.,]\d|\de-", re.IGNORECASE)
_TWO_DECIMAL_PLACES = re.compile(r"[.,]\d{2}|\de-", re.IGNORECASE)
_SERIAL_DATE = re.compile(r"([3-7]\d{4})(?:[.,](\d+))?")
"""A spreadsheet's serial date, in days since 1899, for the years 1982 to 2119.

A smaller number may count days since 1960 or 1970, as in SAS, Stata and R, and would put a spend in
a period that ended decades earlier.
"""
_SHORT_YEAR_FIRST = re.compile(r"[23]\d-(?:0\d|1[0-2])-(?:[0-2]\d|3[01])")
_SERIAL_DATE_EPOCH = dt.datetime(1899, 12, 30)
_DATE_AND_TIME = re.compile(r"(.+?)[ T](\d{1,2}):(\d\d)(?::(\d\d))?(?: ?([ap])m)?", re.IGNORECASE)


class AmbiguousCellError(ValueError):
    """A cell has two valid interpretations. The import option `option_key` selects one."""

    def __init__(self, option_key: str, message: str) -> None:
        super().__init__(message)
        self.option_key = option_key


class TableNumberParser:
    """Parses 1,250 and 1.250 by `decimal_mark`, else by the other `cells`, else by `separator`."""

    def __init__(self, cells: Iterable[str], separator: str, decimal_mark: str | None) -> None:
        self._explicit_mark = _DECIMAL_MARKS.get(decimal_mark or "")
        self._ambiguous_marks: dict[str, str] = {}
        observed_marks = set()
        for cell in set(cells):
            if mark := _find_ambiguous_mark(cell):
                self._ambiguous_marks[cell] = mark
            elif (last_mark := _LAST_MARK.search(cell)) and cell.count(last_mark[1]) == 1:
                observed_marks.add(last_mark[1])
        self._has_mixed_marks, self._is_mark_observed = (
            len(observed_marks) > 1,
            len(observed_marks) == 1,
        )
        self._inferred_mark = (
            observed_marks.pop()
            if len(observed_marks) == 1
            else _DEFAULT_MARK_BY_SEPARATOR.get(separator)
        )

    def resolve_ambiguous(self, cell: str, key: str) -> Fraction | None:
        """Return the value of `cell` in the column `key`, or None if its mark is unambiguous.

        Raises:
            AmbiguousCellError: The decimal mark is neither given nor safe to infer.
        """
        if (mark := self._ambiguous_marks.get(cell)) is None:
            return None
        if decimal_mark := self._explicit_mark or self._infer_decimal_mark(cell, mark, key):
            return parse_number(cell, decimal_mark)
        low, high = sorted(parse_number(cell, mark) for mark in ".,")
        raise AmbiguousCellError(
            "decimal_mark",
            f'"{cell}" could be {format_exact(high)} or {format_exact(low)}; write one of those, '
            "or give the decimal mark",
        )

    def _infer_decimal_mark(self, cell: str, mark: str, key: str) -> str | None:
        """Return the decimal mark if the column's type and the table agree on it, else None.

        Inference never makes a count 1,000 times smaller, nor a σ 1,000 times larger.
        """
        if self._has_mixed_marks:
            return None
        if get_column_type(key) is int:
            return self._inferred_mark if mark != self._inferred_mark else None
        if ",000" in cell:  # much more likely a multiple of 1,000 than three zero decimals
            return None
        if key in _MULTIPLIER_KEYS and (".000" in cell or not self._is_mark_observed):
            return None
        return mark if mark == (self._inferred_mark or ".") else None


def _find_ambiguous_mark(cell: str) -> str | None:
    with suppress(ValueError):
        match = _MARK_BEFORE_THREE_DIGITS.search(cell)
        if match and parse_number(cell, ".") != parse_number(cell, ","):
            return match[1]
    return None


def find_rounded_zeros(column: Iterable[str], reference_cells: Collection[str]) -> set[str]:
    """Return the zeros in `column` that may be small values rounded for display.

    A spreadsheet saves the displayed text to CSV, whereas programs write an exact zero as 0 or 0.0.
    A zero is exact if it has fewer decimal places than a nonzero one of `reference_cells`.
    """
    decimal_places_by_zero = {
        cell: len(match[1] or "") for cell in column if (match := _ZERO.fullmatch(cell))
    }
    nonzero_cells = (
        [cell for cell in reference_cells if not _ZERO.fullmatch(cell)]
        if decimal_places_by_zero
        else []
    )
    max_decimal_places = max(
        (
            2 if _TWO_DECIMAL_PLACES.search(cell_text) else 1
            for cell_text in nonzero_cells
            if _ONE_DECIMAL_PLACE.search(cell_text)
        ),
        default=0,
    )
    return {
        cell
        for cell, decimal_places in decimal_places_by_zero.items()
        if decimal_places >= max_decimal_places or "%" in cell
    }


class TableDateParser:
    """Parses 01/02/2027 by `date_order`, else by unambiguous `cells` like 31/03/2027."""

    def __init__(self, cells: Iterable[str], date_order: str | None) -> None:
        self._day_first = date_order == "day-first" if date_order else _infer_day_first(cells)
        self._has_explicit_order = bool(date_order)

    def parse_date(self, cell: str) -> dt.date:
        """Raise AmbiguousCellError if the date depends on an order that is unknown."""
        if timestamp := parse_serial_date(cell):
            return timestamp.date()
        if not self._has_explicit_order and _SHORT_YEAR_FIRST.fullmatch(cell):
            fix = "write the year with four digits, or give the date order"
            raise AmbiguousCellError(
                "date_order", f'"{cell}" could start with its year or its day; {fix}'
            )
        if (
            self._day_first is None
            and len(set((dates_by_order := _parse_in_both_orders(cell)).values())) > 1
        ):
            raise AmbiguousCellError(
                "date_order",
                f'"{cell}" could be {dates_by_order[True]} or {dates_by_order[False]}; '
                "write one of those, or give the date order",
            )
        return parse_date(cell, self._day_first)

    def parse_timestamp(self, cell: str) -> dt.datetime:
        """Parse an ISO timestamp, a serial date, or a date and time in a spreadsheet's locale."""
        if cell.isdigit() and len(cell) > len("YYYYMMDD"):  # Unix time can parse as the year 17xx
            raise ValueError(f'"{cell}" is not a time; write it like 2027-03-31T09:30:00Z')
        if cell[:4].isdigit() and not parse_serial_date(cell):
            return parse_timestamp(cell)
        if match := _DATE_AND_TIME.fullmatch(cell):
            hour = int(match[2]) % 12 + 12 * (match[5] in "pP") if match[5] else int(match[2])
            time = dt.time(hour, int(match[3]), int(match[4] or 0))
            return parse_timestamp(dt.datetime.combine(self.parse_date(match[1]), time))
        return parse_timestamp(
            parse_serial_date(cell) or dt.datetime.combine(self.parse_date(cell), dt.time())
        )


def parse_serial_date(cell: str) -> dt.datetime | None:
    if not (match := _SERIAL_DATE.fullmatch(cell)):
        return None
    day_count = float(f"{match[1]}.{match[2] or 0}")
    return _SERIAL_DATE_EPOCH + dt.timedelta(seconds=round(day_count * 86_400))


def _infer_day_first(cells: Iterable[str]) -> bool | None:
    """Return whether the unambiguous `cells` are day-first, or None if inconclusive."""
    candidates = map(_parse_in_both_orders, cells)
    observed_orders = {
        next(iter(dates_by_order)) for dates_by_order in candidates if len(dates_by_order) == 1
    }
    return observed_orders.pop() if len(observed_orders) == 1 else None


def _parse_in_both_orders(cell: str) -> dict[bool, dt.date]:
    """Return each valid date of `cell`, keyed by whether the day comes first."""
    dates_by_order: dict[bool, dt.date] = {}
    if not cell[:4].isdigit():  # a date that starts with a four-digit year is unambiguous
        for day_first in (True, False):
            with suppress(ValueError):
                dates_by_order[day_first] = parse_date(cell, day_first)
    return dates_by_order
