"""Directed rounding from exact fractions to floats and decimals."""

import math
import sys
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from fractions import Fraction

type Real = Fraction | float
"""An exact fraction, or a float that is already rounded in the conservative direction."""

NOISE_DIGITS = 9
"""Significant digits of a computed and recorded noise level."""


def to_float_up(number: Real) -> float:
    """Return the smallest float ≥ `number`."""
    if isinstance(number, float):
        return number
    try:
        nearest = number.numerator / number.denominator
    except OverflowError:
        return math.inf if number > 0 else -sys.float_info.max
    numerator, denominator = nearest.as_integer_ratio()
    is_below = numerator * number.denominator < number.numerator * denominator
    return math.nextafter(nearest, math.inf) if is_below else nearest


def to_float_down(number: Real) -> float:
    """Return the largest float ≤ `number`."""
    return 0.0 - to_float_up(-number)


def sqrt_float_up(number: Real) -> float:
    """Return a float upper bound on the square root of `number`."""
    return math.nextafter(math.sqrt(to_float_up(number)), math.inf) if number else 0.0


def round_up(number: Real, digits: int = NOISE_DIGITS) -> Fraction:
    """Return the smallest decimal ≥ `number` with `digits` significant digits."""
    return Fraction(to_decimal(number, digits, ROUND_CEILING))


def round_down(number: Real, digits: int = NOISE_DIGITS) -> Fraction:
    """Return the largest decimal ≤ `number` with `digits` significant digits."""
    return Fraction(to_decimal(number, digits, ROUND_FLOOR))


def sqrt_decimal_up(square: Fraction) -> Fraction:
    """Return √`square`, rounded up to `NOISE_DIGITS` significant digits."""
    root = Fraction(to_decimal(square, 40, ROUND_CEILING).sqrt(Context(prec=NOISE_DIGITS)))
    return root if root * root >= square else round_up(root * (1 + Fraction(1, 10**30)))


def sqrt_decimal_down(square: Fraction, digits: int = NOISE_DIGITS) -> Fraction:
    """Return √`square` if it is a short decimal, otherwise a lower bound of `digits` digits."""
    root = sqrt_decimal_up(square)
    return root if root * root == square else round_down(root * (1 - Fraction(1, 10**8)), digits)


def to_decimal(number: Real, digits: int, rounding: str) -> Decimal:
    numerator, denominator = number.as_integer_ratio()
    return Context(prec=digits, rounding=rounding).divide(numerator, denominator)


def to_json_up(amount: Real | None) -> float | None:
    """Return a float whose JSON text is ≥ `amount`, or None if `amount` is None or infinite."""
    return None if amount is None else _to_json_float(amount, to_float_up(amount), +1)


def to_json_down(amount: Real | None) -> float | None:
    """Return a float whose JSON text is ≤ `amount`, or None if `amount` is None or infinite."""
    return None if amount is None else _to_json_float(amount, to_float_down(amount), -1)


def _to_json_float(amount: Real, rounded: float, direction: int) -> float | None:
    """Prefer the nearest float if its `repr` errs in `direction`, so that 3.8 prints as 3.8."""
    if abs(rounded) >= sys.float_info.max:
        return None
    if isinstance(amount, float):
        return amount
    for candidate in (float(amount), rounded):
        if (Fraction(repr(candidate)) - amount) * direction >= 0:
            return candidate
    return math.nextafter(rounded, direction * math.inf)
