import math
from decimal import Decimal
from fractions import Fraction

import numpy
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dptui.values.fields import make_integer_parser, parse_absolute_margin
from dptui.values.numbers import StoredText, format_exact, parse_number
from dptui.values.rounding import (
    round_down,
    round_up,
    sqrt_decimal_up,
    to_float_down,
    to_float_up,
    to_json_down,
    to_json_up,
)

amounts = st.builds(
    lambda numerator, denominator, exponent: (
        Fraction(numerator, denominator) * Fraction(10) ** exponent
    ),
    st.integers(1, 10**18),
    st.integers(1, 10**18),
    st.integers(-80, 80),
)


@pytest.mark.parametrize(
    ("raw", "expected"),
    [
        ("0.35", "7/20"),
        ("0,35", "7/20"),
        (" .35 ", "7/20"),
        ("0,350", "7/20"),
        ("1E-6", "1/1000000"),
        ("1,5e−3", "3/2000"),
        ("104/4099", "104/4099"),
        ("1 / 0,5", "2"),
        ("2.5%", "1/40"),
        ("2,5\u00a0%", "1/40"),
        ("2^-10", "1/1024"),
        ("1.000", "1"),
        ("1_000", "1000"),
        ("1\u202f000", "1000"),
        ("1,000,000", "1000000"),
        ("1.000,5", "2001/2"),
        ("1,000.5", "2001/2"),
        (0.1, "1/10"),
        (Decimal("0.1"), "1/10"),
        (numpy.float32(0.1), "1/10"),
        (numpy.int64(7), "7"),
    ],
)
def test_numbers_are_parsed_exactly(raw, expected):
    assert parse_number(raw) == Fraction(expected)


@pytest.mark.parametrize(
    ("raw", "message"),
    [
        ("1,000", "could be 1000 or 1;"),
        ("1/2,500", "could be 2500 or 2.5;"),
        ("1/0", "divides by zero"),
        ("1e-999999999", "outside the supported range"),
        ("1.1e100", "outside the supported range"),
        ("1e-60/1e60", "outside the supported range"),
        (10**101, "outside the supported range"),
        ("1" * 251, "at most 250 characters"),
        (True, "true is not a number"),
        ([1], "a list is not a number"),
        *((text, "not a number") for text in ("", "nan", "inf", "1 1/2", "1/2/3", "1,2,3", "²")),
        (math.nan, "not a number"),
    ],
)
def test_invalid_number_error_names_cause(raw, message):
    with pytest.raises(ValueError, match=message):
        parse_number(raw)


def test_decimal_mark_disambiguates_thousands_separator():
    assert [parse_number("1,000", decimal_mark) for decimal_mark in ",."] == [1, 1000]
    assert [parse_number("1.000", decimal_mark) for decimal_mark in ",."] == [1000, 1]


@settings(max_examples=300)
@given(st.text("0123456789.,eE+-−/%^_ '", max_size=12) | st.text(), st.sampled_from([None, *".,"]))
def test_any_text_is_rejected_or_round_trips(text, decimal_mark):
    try:
        number = parse_number(text, decimal_mark)
    except ValueError as error:
        assert text.strip() in str(error)
    else:
        assert not number or Fraction(1, 10**100) <= abs(number) <= 10**100
        assert Fraction(format_exact(number)) == number


@given(st.from_regex(r"-?[0-9]{1,9}\.[0-9]{0,9}(e-?[0-9])?", fullmatch=True))
def test_plain_decimals_agree_with_the_standard_library(text):
    assert parse_number(text) == Fraction(Decimal(text))


@given(amounts)
def test_format_exact_round_trips(number):
    assert parse_number(format_exact(number)) == number


def test_ratio_with_long_decimal_expansion_round_trips():
    number = parse_number(f"{3**200}/{2**330}")
    assert parse_number(format_exact(number)) == number


@given(amounts)
def test_conversions_round_in_stated_direction(number):
    assert to_float_down(number) <= number <= to_float_up(number)
    assert to_float_up(number) <= math.nextafter(to_float_down(number), math.inf)
    assert round_down(number) <= number <= round_up(number) <= number * Fraction("1.00000001")
    assert number <= sqrt_decimal_up(number) ** 2 <= number * Fraction("1.00000003")
    assert Fraction(repr(to_json_down(number))) <= number <= Fraction(repr(to_json_up(number)))


def test_json_keeps_short_decimals_and_rounds_tiny_differences_outward():
    assert (to_json_up(Fraction("3.8")), to_json_down(Fraction("1.2"))) == (3.8, 1.2)
    assert to_json_up(Fraction("0.1") + Fraction("1e-30")) > 0.1
    assert to_json_down(Fraction("0.3") - Fraction("1e-30")) < 0.3
    assert to_json_up(math.inf) is None


@pytest.mark.parametrize("text", ["15.000", " +15.000 ", "１５．０００", "30.000/2", "1500%"])
def test_ambiguous_integer_is_rejected_unless_stored(text):
    with pytest.raises(ValueError, match=r"could be 15000 or 15|is a percentage"):
        make_integer_parser()(text)
    assert make_integer_parser()(StoredText(text)) == 15


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("15.0", 15),
        (15.0, 15),
        (Decimal("15.000"), 15),
        ("1.500e4", 15_000),
        ("15 000", 15_000),
        ("15_000", 15_000),
        ("1.500.000", 1_500_000),
    ],
)
def test_unambiguous_integer_is_accepted(value, expected):
    assert make_integer_parser()(value) == expected


def test_percentage_margin_is_rejected_unless_stored():
    with pytest.raises(ValueError, match="no reference value"):
        parse_absolute_margin("10%")
    assert (
        parse_absolute_margin(StoredText("10%")) == parse_absolute_margin("0.1") == Fraction(1, 10)
    )
