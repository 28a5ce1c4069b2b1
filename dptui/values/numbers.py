"""Exact parsing and formatting of numbers."""

import re
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from numbers import Real

from dptui.values.input_limits import MAX_EXPONENT, MAX_NUMBER_LENGTH

_MAX_MAGNITUDE = 10**MAX_EXPONENT
_MAX_DECIMAL_DIGITS = 60
_OUT_OF_RANGE_MESSAGE = f"is outside the supported range, 1e-{MAX_EXPONENT} to 1e{MAX_EXPONENT}"
_TO_ASCII = str.maketrans("−０１２３４５６７８９．，％", "-0123456789.,%")
_DECIMAL_PATTERN = re.compile(r"([+-]?)(?=\.?\d)(\d*)(?:\.(\d*))?(?:[eE]([+-]?\d+))?", re.ASCII)
_POWER_PATTERN = re.compile(r"(2|10)\^([+-]?\d{1,3})", re.ASCII)
_AMBIGUOUS_PATTERN = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")
_GROUPED_PATTERN = re.compile(r"([+-]?[1-9]\d{0,2}([,.'’ ])\d{3}(?:\2\d{3})*)(?:(?!\2)[.,](\d+))?")


class StoredText(str):
    """Text from a session file, which keeps the meaning that it had when it was saved."""


def is_percentage(value: object) -> bool:
    return isinstance(value, str) and "%" in value.translate(_TO_ASCII)


def reject_ambiguous_integer(value: object) -> None:
    """Raise ValueError for new text that `parse_number` could misread as a smaller integer."""
    if not isinstance(value, str) or isinstance(value, StoredText):
        return
    quoted = f'"{value.strip()}"'
    low, high = sorted(parse_number(value, decimal_mark) for decimal_mark in ".,")
    if low != high:
        raise ValueError(
            f"{quoted} could be {format_exact(high)} or {format_exact(low)}; write one of those"
        )
    if is_percentage(value):
        raise ValueError(f"{quoted} is a percentage; write a whole number")


def parse_number(value: object, decimal_mark: str | None = None) -> Fraction:
    """Parse a number exactly.

    Args:
        value: A number, or text such as "0.35", "1e-6", "1/3", "2^-10" or "2.5%".
        decimal_mark: "." or ",", if known. It disambiguates "1,000" and "1.000".

    Raises:
        ValueError: `value` is not a number, is ambiguous, or is out of range.
    """
    if isinstance(value, str):
        return _parse_string(value, decimal_mark)
    if isinstance(value, bool):
        raise ValueError(f"{str(value).lower()} is not a number")
    if isinstance(value, int | Fraction):
        return _check_range(Fraction(value), "the number")
    if isinstance(value, Real | Decimal):  # via `str`, so that the float 0.1 is exactly 1/10
        return _parse_string(str(value), None)
    raise ValueError(f"a {type(value).__name__} is not a number")


@lru_cache(maxsize=4096)
def _parse_string(original: str, decimal_mark: str | None) -> Fraction:
    if len(original) > MAX_NUMBER_LENGTH:
        raise ValueError(f"a number may have at most {MAX_NUMBER_LENGTH} characters")
    quoted = f'"{original.strip()}"'
    if decimal_mark != "," and (match := _DECIMAL_PATTERN.fullmatch(original)):
        return _check_range(_parse_decimal_match(match, quoted), quoted)
    text = " ".join(original.translate(_TO_ASCII).split())
    numerator, slash, denominator = text.removesuffix("%").partition("/")
    number = _parse_term(numerator.strip(), decimal_mark, quoted)
    if slash:
        divisor = _parse_term(denominator.strip(), decimal_mark, quoted)
        if not divisor:
            raise ValueError(f"{quoted} divides by zero")
        number /= divisor
    return _check_range(number / 100 if text.endswith("%") else number, quoted)


def _parse_term(text: str, decimal_mark: str | None, quoted: str) -> Fraction:
    if power := _POWER_PATTERN.fullmatch(text):
        return Fraction(int(power[1])) ** int(power[2])
    text = re.sub(r"(?<=\d)_(?=\d)", "", text)
    if ambiguous := _AMBIGUOUS_PATTERN.fullmatch(text):
        as_integer, decimal = text.replace(ambiguous[1], ""), text.replace(",", ".")
        if decimal_mark is None and ambiguous[1] == ",":
            trimmed = decimal.rstrip("0").rstrip(".")
            raise ValueError(f"{quoted} could be {as_integer} or {trimmed}; write one of those")
        text = decimal if ambiguous[1] == (decimal_mark or ".") else as_integer
    elif grouped := _GROUPED_PATTERN.fullmatch(text):
        text = f"{grouped[1].replace(grouped[2], '')}.{grouped[3] or ''}"
    if match := _DECIMAL_PATTERN.fullmatch(text.replace(",", ".")):
        return _parse_decimal_match(match, quoted)
    raise ValueError(f"{quoted} is not a number; write it like 0.35, 1e-6, 1/3 or 2.5%")


def _parse_decimal_match(match: re.Match[str], quoted: str) -> Fraction:
    sign, integer_digits, fraction_digits, exponent = match.groups("")
    shift = int(exponent or 0) - len(fraction_digits)
    if abs(shift) > MAX_EXPONENT + MAX_NUMBER_LENGTH:
        raise ValueError(f"{quoted} {_OUT_OF_RANGE_MESSAGE}")
    digits = int(sign + integer_digits + fraction_digits)
    return Fraction(digits * 10**shift) if shift >= 0 else Fraction(digits, 10**-shift)


def _check_range(number: Fraction, quoted: str) -> Fraction:
    numerator, denominator = abs(number.numerator), number.denominator
    if numerator and (
        numerator > denominator * _MAX_MAGNITUDE or denominator > numerator * _MAX_MAGNITUDE
    ):
        raise ValueError(f"{quoted} {_OUT_OF_RANGE_MESSAGE}")
    return number


def format_exact(number: Fraction | int) -> str:
    """Return text that parses to exactly `number`: a decimal if possible, otherwise a ratio."""
    numerator, denominator = number.numerator, number.denominator
    scale = denominator.bit_length()
    digits = "" if 10**scale % denominator else str(numerator * 10**scale // denominator)
    significant = digits.rstrip("0") or "0"
    ratio = f"{numerator}/{denominator}"
    if not digits or len(significant) > max(len(ratio), _MAX_DECIMAL_DIGITS):
        return ratio
    exponent = len(digits) - len(significant) - scale if numerator else 0
    decimal = Decimal(f"{significant}e{exponent}")
    return f"{decimal:f}" if -5 < decimal.adjusted() < 15 else f"{decimal:e}".replace("+", "")
