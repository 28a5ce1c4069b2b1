"""Date ranges, the data windows of releases, and the periods of a renewing budget."""

import re
from calendar import monthrange
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from functools import lru_cache
from typing import NamedTuple

from dptui.values import fields
from dptui.values.dates import parse_date

CALENDAR_UNITS = ("day", "week", "month", "quarter", "year")
MIN_DAY, MAX_DAY = date.min.toordinal(), date.max.toordinal()
"""Days are date ordinals. These two values represent the open ends of a range."""
MAX_RANGE_YEARS = 200

_DAYS_PER_UNIT = {"day": 1, "week": 7}
_MONTHS_PER_UNIT = {"month": 1, "quarter": 3, "year": 12}
_MAX_RANGE_DAYS = MAX_RANGE_YEARS * 366
_TOO_LONG_MESSAGE = f"is longer than {MAX_RANGE_YEARS} years; omit it to read all data to date"
_SUPPORTED_YEARS = range(1000, 9000)
_UNSUPPORTED_YEAR_MESSAGE = "lies outside the years 1000 to 8999"
_PERIOD_PATTERN = re.compile(r"(\d{4})(?:[- ]?q(\d)|[- ]?w(\d\d?)|[-/](\d\d?))?", re.ASCII)
_LOOKBACK_PATTERN = re.compile(rf"last (?:(\d{{1,12}}) ?)?({'|'.join(CALENDAR_UNITS)})s?", re.ASCII)
_EXAMPLES = "2027, 2027-Q1, 2027-01, 2027-W05, 2027-01-31, A..B or A.."


class DateRange(NamedTuple):
    """The days from `first` through `last`, inclusive, as date ordinals."""

    first: int = MIN_DAY
    last: int = MAX_DAY

    @property
    def is_bounded(self) -> bool:
        return self.first > MIN_DAY and self.last < MAX_DAY

    def __str__(self) -> str:
        """Return the shortest text that `parse_date_range` parses to this range."""
        if self.first > MIN_DAY and (period_name := self._format_period()):
            return period_name
        ends = [day for day in self if MIN_DAY < day < MAX_DAY]
        for unit in ("year", "month", "day"):
            periods = [Calendar(unit).find_period(day) for day in ends]
            first = periods[0] if self.first > MIN_DAY and periods else self
            last = periods[-1] if self.last < MAX_DAY and periods else self
            if (first.first, last.last) == self:
                break
        return "..".join("" if end is self else end._format_period() for end in (first, last))

    def _format_period(self) -> str:
        """Return the name of the calendar period that equals this range, or "" if none does."""
        day = date.fromordinal(self.first)
        week = day.isocalendar()
        names = {
            "day": day.isoformat(),
            "week": f"{week.year:04}-W{week.week:02}",
            "month": f"{day.year:04}-{day.month:02}",
            "quarter": f"{day.year:04}-Q{(day.month + 2) // 3}",
            "year": f"{day.year:04}",
        }
        return next(
            (names[u] for u in CALENDAR_UNITS if Calendar(u).find_period(self.first) == self), ""
        )


class Calendar(NamedTuple):
    """Consecutive, indexed periods of one `unit`, one of which starts on `anchor_date`."""

    unit: str
    anchor_date: date = date.min
    """The default is both a Monday and 1 January, which gives the standard calendar periods."""

    @property
    def is_month_based(self) -> bool:
        return self.unit in _MONTHS_PER_UNIT

    def get_period_indices(self, days: Sequence[int]) -> list[int]:
        """Return the index of the period that contains each of `days`."""
        if self.unit in _DAYS_PER_UNIT:
            origin, length = self.anchor_date.toordinal(), _DAYS_PER_UNIT[self.unit]
            return [(day - origin) // length for day in days]
        origin, length = (
            _get_month_index(self.anchor_date.toordinal(), 1),
            _MONTHS_PER_UNIT[self.unit],
        )
        start_day = self.anchor_date.day
        return [(_get_month_index(day, start_day) - origin) // length for day in days]

    def get_period_starts(self, indices: Sequence[int]) -> list[int]:
        if self.unit in _DAYS_PER_UNIT:
            origin, length = self.anchor_date.toordinal(), _DAYS_PER_UNIT[self.unit]
            return [origin + index * length for index in indices]
        origin, length = (
            _get_month_index(self.anchor_date.toordinal(), 1),
            _MONTHS_PER_UNIT[self.unit],
        )
        return [
            _get_month_start(origin + index * length, self.anchor_date.day) for index in indices
        ]

    def get_period(self, index: int) -> DateRange:
        first, next_start = self.get_period_starts([index, index + 1])
        return DateRange(max(first, MIN_DAY), min(next_start - 1, MAX_DAY))

    def find_period(self, day: int) -> DateRange:
        return self.get_period(*self.get_period_indices([day]))


@lru_cache(maxsize=16_384)
def _get_month_index(ordinal: int, start_day: int) -> int:
    """Return the month index since year 0 of `ordinal`, for months that begin on `start_day`."""
    day = date.fromordinal(ordinal)
    has_started = day.day >= start_day or day.day == monthrange(day.year, day.month)[1]
    return day.year * 12 + day.month - 1 - (not has_started)


@lru_cache(maxsize=4096)
def _get_month_start(month: int, start_day: int) -> int:
    year, month_offset = divmod(month, 12)
    if not date.min.year <= year <= date.max.year:
        return MIN_DAY if year < date.min.year else MAX_DAY + 1
    return date(
        year, month_offset + 1, min(start_day, monthrange(year, month_offset + 1)[1])
    ).toordinal()


@dataclass(frozen=True)
class DataWindow:
    """The dates of the data that a query reads. By default, all data through the query's date."""

    first: int = MIN_DAY
    last: int | None = None
    """None means through the query's date."""
    lookback: tuple[int, str] | None = None
    """(length, unit): that many complete calendar units before the query's date.

    If set, it replaces `first` and `last`.
    """

    @property
    def is_open_ended(self) -> bool:
        """Whether the window extends to the query's date."""
        return self.last is None and self.lookback is None

    def get_bounds(self, days: Sequence[int]) -> tuple[Sequence[int], Sequence[int]]:
        """Return the first days and the last days that queries on each of `days` read."""
        if self.lookback:
            length, unit = self.lookback
            calendar = Calendar(unit)
            indices = calendar.get_period_indices(days)
            first_days = calendar.get_period_starts([index - length for index in indices])
            last_days = [day - 1 for day in calendar.get_period_starts(indices)]
            if first_days[0] <= MIN_DAY:
                return [max(d, MIN_DAY) for d in first_days], [max(d, MIN_DAY) for d in last_days]
            return first_days, last_days
        if self.last is None:
            return [self.first] * len(days), [max(day, self.first) for day in days]
        return [self.first] * len(days), [self.last] * len(days)

    def get_range(self, day: date | None) -> DateRange:
        """Return the range that a query on `day` reads, or all it could read if `day` is None."""
        if day is None:
            return DateRange(self.first, self.last or MAX_DAY)
        first_days, last_days = self.get_bounds([day.toordinal()])
        return DateRange(first_days[0], last_days[0])

    def pin_to_date(self, day: date) -> DataWindow:
        """Return the absolute window of a query on `day`, which later date edits cannot move."""
        return DataWindow(*self.get_range(day))

    def find_error(self, day: date | None) -> str | None:
        """Return an error message if the window is invalid for a query on `day`, else None."""
        if (
            day
            and self.lookback
            and date.fromordinal(self.get_range(day).first).year not in _SUPPORTED_YEARS
        ):
            return f'"{self}" from {day} {_UNSUPPORTED_YEAR_MESSAGE}'
        if day is None or self.first == MIN_DAY or self.last is not None:
            return None
        if day.toordinal() < self.first:
            return f'"{self}" starts after the release\'s date, {day}'
        return (
            f'"{self}" {_TOO_LONG_MESSAGE}'
            if day.toordinal() - self.first > _MAX_RANGE_DAYS
            else None
        )

    def __str__(self) -> str:
        if self.lookback:
            length, unit = self.lookback
            return f"last {unit}" if length == 1 else f"last {length} {unit}s"
        return _format_range(self.first, self.last or MAX_DAY)


DEFAULT_DATA_WINDOW = DataWindow()


@lru_cache(maxsize=4096)
def _format_range(first: int, last: int) -> str:
    return str(DateRange(first, last))


def parse_data_window(value: object) -> DataWindow:
    """Parse a date range or a lookback window such as "last 3 months", or raise ValueError."""
    if isinstance(value, DataWindow):
        return value
    text = " ".join(fields.parse_text(value).lower().replace("…", "..").split())
    if lookback := _LOOKBACK_PATTERN.fullmatch(text):
        length, unit = int(lookback[1] or 1), lookback[2]
        if not length:
            raise ValueError(f'"{value}" is empty; a window is at least one {unit} long')
        if length * (_DAYS_PER_UNIT.get(unit) or _MONTHS_PER_UNIT[unit] * 30.5) > _MAX_RANGE_DAYS:
            raise ValueError(f'"{value}" {_TOO_LONG_MESSAGE}')
        return DataWindow(lookback=(length, unit))
    if text.startswith(("last", "past", "prev", "yester")):
        raise ValueError(f'"{value}" is not a window; write it like "last day" or "last 3 months"')
    date_range = parse_date_range(text)
    return DataWindow(date_range.first, None if text.endswith("..") else date_range.last)


def parse_date_range(value: object) -> DateRange:
    """Parse a year, quarter, month, week, day or `A..B`, where either end may be omitted."""
    text = fields.parse_text(value)
    start, separator, end = (side.strip() for side in text.partition(".."))
    if not separator or not (start or end):
        return _parse_period(text)
    date_range = DateRange(
        _parse_period(start).first if start else MIN_DAY,
        _parse_period(end).last if end else MAX_DAY,
    )
    if date_range.last < date_range.first:
        raise ValueError(f'"{text}" ends before it starts')
    if start and end and date_range.last - date_range.first > _MAX_RANGE_DAYS:
        raise ValueError(f'"{text}" {_TOO_LONG_MESSAGE}')
    return date_range


def _parse_period(text: str) -> DateRange:
    match = _PERIOD_PATTERN.fullmatch(text.lower())
    try:
        year, quarter, week, month = match.groups() if match else ("",) * 4
        if not match:
            unit, day = "day", _parse_day(text)
        elif week:
            unit, day = "week", date.fromisocalendar(int(year), int(week), 1)
        elif quarter:
            unit, day = "quarter", date(int(year), 3 * int(quarter), 1)
        else:
            unit, day = "month" if month else "year", date(int(year), int(month or 1), 1)
    except ValueError as error:
        if "could be" in str(error):
            raise
        raise ValueError(f'"{text}" is not a date range; write it like {_EXAMPLES}') from None
    if day.year not in _SUPPORTED_YEARS:
        raise ValueError(f'"{text}" {_UNSUPPORTED_YEAR_MESSAGE}')
    return Calendar(unit).find_period(day.toordinal())


def _parse_day(text: str) -> date:
    try:
        return date.fromisoformat(text)  # fast path for a ledger with a window on each spend
    except ValueError:
        return parse_date(text)


DATA_WINDOW_FIELD = fields.Field(
    "reads",
    "Data window",
    parse_data_window,
    f"The dates of the data that one query reads: {_EXAMPLES}, or 'last 7 days'. A renewing "
    "budget charges the query in every period that the window overlaps.",
    "all data to date",
)
