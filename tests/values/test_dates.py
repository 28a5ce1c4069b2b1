from datetime import UTC, date, datetime

import pytest

from dptui.values.dates import get_nth_date, parse_date, parse_timestamp


@pytest.mark.parametrize(
    "text",
    [
        *("2027-03-31", "2027/3/31", " 2027-03-31T09:30:00Z ", "31/03/2027", "3/31/27"),
        *("31.03.2027", "31. 3. 2027", "31 Mar 2027", "31-MAR-27", "March 31st, 2027"),
        *("20270331", 20270331, "20270331.0", "20270331T093000Z"),
    ],
)
def test_parse_date_accepts_common_formats(text):
    assert parse_date(text) == date(2027, 3, 31)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("01/02/2027", "2027-01-02 or 2027-02-01"),
        ("2027-02-30", "not a date"),
        (46477, "not a"),
        ("20270230", "not a date"),
        ("01021127", "not a date"),
    ],
)
def test_parse_date_rejects_ambiguous_or_invalid_input(text, message):
    with pytest.raises(ValueError, match=message):
        parse_date(text)


def test_parse_timestamp_converts_to_utc():
    for text in ("2027-03-31 09:30", "2027-03-31T15:00:00+05:30"):
        assert parse_timestamp(text).timetuple()[3:5] == (9, 30)
        assert parse_timestamp(text) == datetime(2027, 3, 31, 9, 30, tzinfo=UTC)
    with pytest.raises(ValueError, match="not a time"):
        parse_timestamp("0001-01-01T00:00:00+01:00")


@pytest.mark.parametrize(
    ("start", "repeat", "n", "expected"),
    [
        ("2027-12-25", "weekly", 2, "2028-01-08"),
        ("2027-01-30", "monthly", 1, "2027-02-28"),
        ("2027-01-30", "monthly", 2, "2027-03-30"),
        ("2027-06-30", "quarterly", 2, "2027-12-31"),
        ("2028-02-29", "yearly", 1, "2029-02-28"),
    ],
)
def test_repeated_dates_keep_day_of_month(start, repeat, n, expected):
    assert get_nth_date(date.fromisoformat(start), repeat, n).isoformat() == expected
