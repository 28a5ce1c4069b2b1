"""Axis ticks at round values, shared by the terminal charts and the SVG renderer."""

import datetime as dt
import math
from collections.abc import Callable, Iterator
from itertools import count
from typing import Literal, NamedTuple

from dptui.values.formatting import format_nearest

Scale = Literal["linear", "whole", "log", "dates"]
"""The type of the axis values: reals, integers, base-10 logarithms or date ordinals."""

_TOLERANCE = 1e-9
_DAY_STEPS, _MONTH_STEPS = (1, 2, 7, 14), (1, 2, 3, 6)
_LOG_MANTISSAS = ((1, 2, 5), (1, 3))
_DAYS_PER_MONTH = 30.4


class Tick(NamedTuple):
    value: float
    label: str


def format_tick_label(value: float) -> str:
    return format_nearest(value, 6)


def compute_ticks(
    low: float,
    high: float,
    max_ticks: int,
    scale: Scale = "linear",
    format_label: Callable[[float], str] = format_tick_label,
) -> list[Tick]:
    """Return at most `max_ticks` ticks at round values in [`low`, `high`].

    The "log" and "dates" scales ignore `format_label`.
    """
    max_ticks = max(max_ticks, 2)
    if scale == "log":
        return [
            Tick(value, format_nearest(10**value, 6))
            for value in _compute_log_values(low, high, max_ticks)
        ]
    if scale == "dates":
        return _compute_date_ticks(low, high, max_ticks)
    values = _compute_linear_values(low, high, max_ticks, is_integer=scale == "whole")
    return [Tick(value, format_label(value)) for value in values]


def expand_range_to_ticks(low: float, high: float, max_ticks: int) -> tuple[float, float]:
    """Expand [`low`, `high`] so that a linear axis has a tick at each end."""
    if high - low < 1e-300:
        high = low + max(1, abs(low) * 1e-6)
    max_ticks = max(max_ticks, 3)
    for step in _iter_step_sizes((high - low) / max_ticks):
        first, last = math.floor(low / step + _TOLERANCE), math.ceil(high / step - _TOLERANCE)
        bottom, top = _multiply_step(first, step), _multiply_step(last, step)
        if last - first < max_ticks and top in _compute_linear_values(bottom, top, max_ticks):
            return bottom, top
    raise AssertionError("unreachable: the sequence of step sizes is infinite")


def _iter_step_sizes(min_step: float) -> Iterator[float]:
    """Yield 1, 2 and 5 times each power of ten, from the decade of `min_step`."""
    for exponent in count(math.floor(math.log10(min_step))):
        yield from (float(f"{mantissa}e{exponent}") for mantissa in (1, 2, 5))


def _multiply_step(multiple: int, step: float) -> float:
    """Return `multiple * step` without round-off such as 3 × 0.1 = 0.30000000000000004."""
    return float(f"{multiple * step:.14g}")


def _compute_linear_values(
    low: float, high: float, max_ticks: int, is_integer: bool = False
) -> list[float]:
    if high - low < 1e-300:
        return [low]
    for step in _iter_step_sizes(max((high - low) / (max_ticks + 1), float(is_integer))):
        first, last = math.ceil(low / step - _TOLERANCE), math.floor(high / step + _TOLERANCE)
        if last - first < max_ticks:
            return [_multiply_step(multiple, step) for multiple in range(first, last + 1)]
    raise AssertionError("unreachable: the sequence of step sizes is infinite")


def _compute_log_values(low: float, high: float, max_ticks: int) -> list[float]:
    if high - low < 0.7:  # the range may not contain two of the mantissas 1, 2 and 5
        return [math.log10(value) for value in _compute_linear_values(10**low, 10**high, max_ticks)]
    decades = range(math.floor(low), math.ceil(high) + 1)
    for mantissas in _LOG_MANTISSAS:
        values = (decade + math.log10(mantissa) for decade in decades for mantissa in mantissas)
        if (
            len(in_range := [x for x in values if low - _TOLERANCE <= x <= high + _TOLERANCE])
            <= max_ticks
        ):
            return in_range
    return _compute_linear_values(low, high, max_ticks, is_integer=True)


def _compute_date_ticks(low: float, high: float, max_ticks: int) -> list[Tick]:
    """Return ticks at days, months or years. The first label of each year includes the year."""
    first, last = (
        dt.date.fromordinal(min(max(day, 1), dt.date.max.toordinal()))
        for day in (math.ceil(low), math.floor(high))
    )
    days = (last - first).days
    if step := next((step for step in _DAY_STEPS if days // step < max_ticks), None):
        dates = [first + dt.timedelta(offset) for offset in range(0, days + 1, step)]
        return _label_dates(dates, lambda date: f"{date.day} {date:%b}")
    if step := next((n for n in _MONTH_STEPS if days / _DAYS_PER_MONTH / n < max_ticks), None):
        months = range(first.year * 12, last.year * 12 + last.month, step)
        dates = [dt.date(month // 12, month % 12 + 1, 1) for month in months]
        in_range = [date for date in dates if date >= first][:max_ticks]
        return _label_dates(in_range, lambda date: f"{date:%b}")
    first_year = first.year + (first > dt.date(first.year, 1, 1))
    years = map(int, _compute_linear_values(first_year, last.year, max_ticks, is_integer=True))
    return [Tick(dt.date(year, 1, 1).toordinal(), str(year)) for year in years]


def _label_dates(dates: list[dt.date], format_date: Callable[[dt.date], str]) -> list[Tick]:
    previous_years = [None, *(date.year for date in dates)]
    return [
        Tick(date.toordinal(), format_date(date) + f" {date.year}" * (date.year != previous_year))
        for date, previous_year in zip(dates, previous_years, strict=False)
    ]
