import random
from datetime import date, timedelta

import pytest

from dptui.values.date_ranges import (
    CALENDAR_UNITS,
    Calendar,
    DataWindow,
    DateRange,
    parse_data_window,
)


def format_bounds(date_range):
    return tuple(date.fromordinal(day).isoformat() for day in date_range)


@pytest.mark.parametrize(
    ("text", "first", "last"),
    [
        ("2027", "2027-01-01", "2027-12-31"),
        ("2027-Q1", "2027-01-01", "2027-03-31"),
        ("2028-02", "2028-02-01", "2028-02-29"),
        ("2026-W01", "2025-12-29", "2026-01-04"),
        ("2027-01-31", "2027-01-31", "2027-01-31"),
        ("2025..2026", "2025-01-01", "2026-12-31"),
        ("2025-02..2025-06", "2025-02-01", "2025-06-30"),
        ("2026-01-11..2026-01-12", "2026-01-11", "2026-01-12"),
        ("2027-03..", "2027-03-01", "2027-05-12"),
        ("..2026", "0001-01-01", "2026-12-31"),
        ("last day", "2027-05-11", "2027-05-11"),
        ("last 7 days", "2027-05-05", "2027-05-11"),
        ("last 2 weeks", "2027-04-26", "2027-05-09"),
        ("last 3 months", "2027-02-01", "2027-04-30"),
        ("last quarter", "2027-01-01", "2027-03-31"),
        ("last year", "2026-01-01", "2026-12-31"),
    ],
)
def test_data_window_resolves_and_round_trips(text, first, last):
    window = parse_data_window(text)
    assert format_bounds(window.get_range(date(2027, 5, 12))) == (first, last)
    assert str(window) == text
    assert parse_data_window(f"  {text.swapcase()} ") == window


def test_toml_years_and_dates_need_no_quotes():
    assert parse_data_window(2027) == parse_data_window("2027")
    assert parse_data_window(date(2027, 1, 31)) == parse_data_window("31 Jan 2027")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("2027-03..2027-01", "ends before it starts"),
        ("1027..2027", "longer than 200 years"),
        ("last 999999 days", "longer than 200 years"),
        ("last 0 days", "is empty"),
        ("..9999", "outside the years"),
        ("yesterday", "not a window"),
        ("2027-13", "not a date range"),
        ("2027-Q5", "not a date range"),
        ("2027-W54", "not a date range"),
        ("..", "not a date range"),
        ("01/02/2027", "could be"),
    ],
)
def test_invalid_data_window_error_names_cause(text, message):
    with pytest.raises(ValueError, match=message):
        parse_data_window(text)


def test_window_starting_after_release_date_is_invalid():
    assert "starts after" in parse_data_window("2027-03..").find_error(date(2027, 2, 1))
    assert parse_data_window("2027-03..").find_error(date(2027, 3, 1)) is None


@pytest.mark.parametrize("unit", CALENDAR_UNITS)
@pytest.mark.parametrize("starts", [date.min, date(2027, 4, 6), date(2024, 1, 31)])
def test_periods_are_contiguous(unit, starts):
    calendar = Calendar(unit, starts)
    assert calendar.find_period(starts.toordinal()).first == starts.toordinal()
    for offset in range(800):
        day = (date(2026, 12, 1) + timedelta(offset)).toordinal()
        (index,) = calendar.get_period_indices([day])
        period = calendar.get_period(index)
        assert period.first <= day <= period.last == calendar.get_period(index + 1).first - 1


def test_date_range_round_trips():
    rng = random.Random(1)
    for _ in range(500):
        first = date(2020, 1, 1).toordinal() + rng.randrange(3000)
        ends = (first, first + rng.randrange(800))
        start, end = (Calendar(rng.choice(CALENDAR_UNITS)).find_period(day) for day in ends)
        date_range = DateRange(start.first, end.last)
        assert parse_data_window(str(date_range)) == DataWindow(*date_range)
