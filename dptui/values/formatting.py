"""Formatting of numbers and user text. Loss and noise round up; remaining budget rounds down."""

import datetime as dt
import math
import re
import unicodedata
from decimal import ROUND_CEILING, ROUND_FLOOR, ROUND_HALF_EVEN
from fractions import Fraction
from itertools import accumulate

from dptui.values.rounding import Real, to_decimal

PENDING = "…"
NOT_APPLICABLE = "–"
_VACUOUS_DELTA = Fraction(1, 2)
_SOFT_HYPHEN = "\xad"
"""A format character that terminals draw in one cell."""
_CONTROL_PATTERN = re.compile(
    "[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
)


def format_rounded_up(number: Real | None, digits: int = 4) -> str:
    """Format `number` to `digits` significant digits, rounded toward +∞."""
    return _format_number(number, digits, ROUND_CEILING)


def format_rounded_down(number: Real | None, digits: int = 4) -> str:
    """Format `number` to `digits` significant digits, rounded toward −∞."""
    return _format_number(number, digits, ROUND_FLOOR)


def format_nearest(number: Real | None, digits: int = 4) -> str:
    """Format `number` rounded to nearest. Only for values on which no guarantee depends."""
    return _format_number(number, digits, ROUND_HALF_EVEN)


def _format_number(number: Real | None, digits: int, rounding: str) -> str:
    if number is None:
        return NOT_APPLICABLE
    if isinstance(number, float) and math.isinf(number):
        return "∞" if number > 0 else "-∞"
    if not number:
        return "0"
    integer_digits = len(str(abs(int(number))))
    if 4 <= integer_digits <= 9:
        digits = max(digits, integer_digits)
    decimal = to_decimal(number, digits, rounding).normalize()
    return f"{decimal:f}" if -4 < decimal.adjusted() < 9 else f"{decimal:e}".replace("+", "")


def format_percent(fraction: Real | None, digits: int = 3) -> str:
    """Format `fraction` as a percentage, rounded up."""
    return NOT_APPLICABLE if fraction is None else f"{format_rounded_up(fraction * 100, digits)}%"


def format_guarantee(
    epsilon: Real | None = None,
    delta: Real | None = None,
    rho: Real | None = None,
    mu: Real | None = None,
    digits: int = 4,
) -> str:
    """Format the parameters that are not None, rounded up, like "ρ 0.02, ε 0.9 at δ 1e-6"."""
    if epsilon is not None and delta is not None and delta >= _VACUOUS_DELTA:
        return f"no guarantee, as δ reaches {format_rounded_up(min(delta, Fraction(1)), 2)}"
    parameters = zip("ρμε", (rho, mu, epsilon), strict=True)
    text = ", ".join(
        f"{symbol} {format_rounded_up(x, digits)}" for symbol, x in parameters if x is not None
    )
    return text if epsilon is None or delta is None else f"{text} at δ {format_rounded_up(delta)}"


def format_timestamp(timestamp: dt.datetime) -> str:
    return f"{timestamp.date()} {timestamp.hour:02}:{timestamp.minute:02} UTC"


def format_user(by: str | None, account: str | None) -> str | None:
    """Return the stated user `by`, with the OS `account` if one is recorded."""
    return f"{by or ''} (account {account})".lstrip() if account else by


def format_attribution(by: str | None, at: dt.datetime | None) -> str:
    return ((f"by {by}" if by else "") + (f" on {format_timestamp(at)}" if at else "")).lstrip()


def format_count(number: int) -> str:
    return f"{number:,}" if number < 10**9 else format_rounded_down(Fraction(number), 2)


def pluralize(number: int, noun: str, plural: str = "") -> str:
    """Return `number` followed by `noun` or its plural, like "3 steps"."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def escape_control_characters(text: str) -> str:
    """Replace control characters in `text`, including newlines, with visible symbols."""
    return _CONTROL_PATTERN.sub(lambda match: _get_control_picture(match[0]), text)


def _get_control_picture(character: str) -> str:
    return chr(0x2400 + ord(character)) if character < " " else "\ufffd"


def get_display_width(text: str) -> int:
    """Return the width of `text` in terminal cells."""
    return len(text) if text.isascii() else sum(map(_get_character_width, text))


def _get_character_width(character: str) -> int:
    # The category decides: `unicodedata.combining` is 0 for many marks, such as Thai vowels.
    is_mark_or_format = unicodedata.category(character) in ("Mn", "Me", "Cf")
    is_conjoining_jamo = "\u1160" <= character <= "\u11ff" or "\ud7b0" <= character <= "\ud7ff"
    if (is_mark_or_format and character != _SOFT_HYPHEN) or is_conjoining_jamo:
        return 0
    return 2 if unicodedata.east_asian_width(character) in ("W", "F") else 1


def ellipsize_text(text: str, max_width: int) -> str:
    """Truncate `text` to `max_width` terminal cells, ending in an ellipsis if it is truncated."""
    if get_display_width(text) <= max_width:
        return text
    kept_count = sum(width < max_width for width in accumulate(map(get_display_width, text)))
    return text[:kept_count] + "…"
