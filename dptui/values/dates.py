"""Date and timestamp parsing, and recurring dates."""

import re
from calendar import monthrange
from collections.abc import Sequence
from datetime import UTC, date, datetime, timedelta

REPEAT_INTERVALS = ("daily", "weekly", "monthly", "quarterly", "yearly")
_DAYS_PER_INTERVAL = {"daily": 1, "weekly": 7}
_MONTHS_PER_INTERVAL = {"monthly": 1, "quarterly": 3, "yearly": 12}
_NUMERIC_PATTERN = re.compile(r"(\d{1,4})([./-]) ?(\d{1,2})\2 ?(\d{1,4})(?:[ T]\d{1,2}:\d\d.*)?")
_COMPACT_PATTERN = re.compile(r"((?:19|2\d)\d\d)(\d\d)(\d\d)(?:\.0|[ T]\d\d:?\d\d.*)?", re.ASCII)
"""YYYYMMDD. It is unambiguous: read as DDMMYYYY or MMDDYYYY, its year would be before 1232."""
_SEPARATOR_PATTERN = re.compile(r"(?:(?<=\d)(?:st|nd|rd|th))?[\s,./-]+")
_MONTH_NAME_FORMATS = ("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y")


def parse_date(value: object, day_first: bool | None = None) -> date:
    """Parse a date in any common format.

    Args:
        value: A date, a datetime or text.
        day_first: Whether 01/02/2027 means 1 February. If None, an ambiguous date is an error.

    Raises:
        ValueError: `value` is not a date, or is ambiguous.
    """
    if isinstance(value, date):
        return value.date() if isinstance(value, datetime) else value
    text = str(value).strip()[:100]
    candidates = _parse_candidates(text, day_first)
    if not candidates:
        raise ValueError(f'"{text}" is not a date; write it like 2027-03-31')
    if len(candidates) > 1:
        raise ValueError(
            f'"{text}" could be {min(candidates)} or {max(candidates)}; write one of those'
        )
    return candidates.pop()


def _parse_candidates(text: str, day_first: bool | None) -> set[date]:
    """Return every valid date that `text` can denote."""
    numeric = _NUMERIC_PATTERN.fullmatch(text)
    if compact := _COMPACT_PATTERN.fullmatch(text):
        normalized, patterns = " ".join(compact.groups()), ["%Y %m %d"]
    elif not numeric:
        normalized, patterns = " ".join(_SEPARATOR_PATTERN.split(text)), list(_MONTH_NAME_FORMATS)
    else:
        first, separator, second, third = numeric.groups()
        normalized, year = f"{first} {second} {third}", "%Y" if len(third) == 4 else "%y"
        if len(first) == 4:
            patterns = ["%Y %m %d"]
        elif separator == "." or day_first:
            patterns = [f"%d %m {year}"]
        elif day_first is None:
            patterns = [f"%d %m {year}", f"%m %d {year}"]
        else:
            patterns = [f"%m %d {year}"]
    candidates = set()
    for pattern in patterns:
        try:
            candidates.add(datetime.strptime(normalized, pattern).date())
        except ValueError:
            continue
    return candidates


def parse_timestamp(value: object) -> datetime:
    """Parse an ISO 8601 timestamp and convert it to UTC. A naive timestamp is taken as UTC."""
    try:
        timestamp = (
            value if isinstance(value, datetime) else datetime.fromisoformat(str(value).strip())
        )
        return timestamp.astimezone(UTC) if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)
    except ValueError, OverflowError:
        raise ValueError(f'"{value}" is not a time; write it like 2027-03-31T09:30:00Z') from None


def get_nth_date(start: date, repeat: str, n: int) -> date:
    """Return the date `n` intervals of `repeat` after `start`.

    For month-based intervals, if `start` is the last day of its month then so is the result.
    """
    if repeat in _DAYS_PER_INTERVAL:
        return start + timedelta(days=_DAYS_PER_INTERVAL[repeat] * n)
    years, month = divmod(start.month - 1 + _MONTHS_PER_INTERVAL[repeat] * n, 12)
    first = date(start.year + years, month + 1, 1)
    day = 31 if start.day == _get_month_length(start) else start.day
    return first.replace(day=min(day, _get_month_length(first)))


def _get_month_length(day: date) -> int:
    return monthrange(day.year, day.month)[1]


def get_repeat_ordinals(start: date, repeat: str, offset: int, count: int) -> Sequence[int]:
    """Return the date ordinals of `count` occurrences from `start`, skipping the first `offset`."""
    if stride := _DAYS_PER_INTERVAL.get(repeat):
        first = start.toordinal() + offset * stride
        return range(first, first + count * stride, stride)
    return [get_nth_date(start, repeat, n).toordinal() for n in range(offset, offset + count)]
