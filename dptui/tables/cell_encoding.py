"""Encodes exported cells so that a spreadsheet does not alter them, and decodes them on import."""

import re
from collections.abc import Mapping
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache

from dptui.values.numbers import format_exact, parse_number

NULL_MARKERS = frozenset(("na", "n/a", "n.a.", "<na>", "nan", "nat", "null", "none", "-", "–", "—"))
"""Lower-case cell values that mean an empty cell."""
_DISPLAYED_DIGITS = 3
"""The significant digits that a spreadsheet displays, and saves to CSV, in scientific notation."""
_EXACT_INTEGER_LIMIT = 10**11
# Text that a spreadsheet would evaluate as a formula, or convert to a number or a date.
_NON_TEXT_CELL = re.compile(r"[=+\-@#＝＋－＠]|\.?\d[\d.,:/%eE +-]*\Z")


def _needs_escape(text: str) -> bool:
    unescaped = text.lstrip("'")
    return bool(_NON_TEXT_CELL.match(unescaped)) or unescaped.lower() in NULL_MARKERS


@lru_cache(maxsize=4096)
def escape_csv_cell(text: str) -> str:
    """Prefix `text` with an apostrophe if a spreadsheet or an import would misread it."""
    return f"'{text}" if _needs_escape(text) else text


def escape_workbook_cell(text: str) -> str:
    """Escape `text` only if an import would misread it, since workbook cells are typed."""
    is_ambiguous = text.startswith(("'", "#")) or text.lower() in NULL_MARKERS
    return escape_csv_cell(text) if is_ambiguous else text


def unescape_cell(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _needs_escape(cell) else cell


@lru_cache(maxsize=4096)
def format_locale_independent(number: Fraction | int) -> str:
    """Format `number` with no decimal mark: in German, 0.125 is 125 and 4.3 can be 4 March."""
    text, numerator, denominator = format_exact(number), number.numerator, number.denominator
    if "/" in text:  # a spreadsheet parses 1/3 as a date, but not 100/300
        return text if min(numerator, denominator) > 31 else f"{numerator}00/{denominator}00"
    if denominator == 1 and 0 < numerator < _EXACT_INTEGER_LIMIT:
        return text
    _, digits, exponent = Decimal(text).as_tuple()
    return f"{''.join(map(str, digits))}e{exponent}"


def may_be_rounded_in_csv(number: Fraction | int) -> bool:
    digits, has_exponent, _ = format_locale_independent(number).partition("e")
    return bool(has_exponent) and len(digits) > _DISPLAYED_DIGITS


@lru_cache(maxsize=4096)
def is_rounded_in_workbook(number: Fraction | int) -> bool:
    return Fraction(f"{float(number):.15g}") != number


def format_exact_cell(numbers: Mapping[str, Fraction | int]) -> str:
    """Return a cell like "epsilon=1/3 sigma=1.2345", which every spreadsheet treats as text."""
    return " ".join(f"{key}={format_exact(number)}" for key, number in numbers.items())


@lru_cache(maxsize=4096)
def restore_exact_value(cell: str, value: object, exact_text: str) -> Fraction:
    """Return the value of `exact_text` if `value` is its rounded form, else `value`.

    A larger difference means that the user edited `cell`, and the edit takes precedence.
    """
    number, exact_value = parse_number(value), parse_number(exact_text)
    tolerance = Fraction(5, 10**_DISPLAYED_DIGITS) if "E" in cell else Fraction(1, 10**5)
    return exact_value if abs(number - exact_value) <= exact_value * tolerance else number
