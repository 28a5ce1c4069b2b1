import math
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dptui.presentation.blocks import KeyValueList, Table
from dptui.presentation.text import format_plain_text
from dptui.values.formatting import (
    ellipsize_text,
    escape_control_characters,
    format_percent,
    format_rounded_down,
    format_rounded_up,
    get_display_width,
)


@pytest.mark.parametrize(
    ("number", "rounded_up", "rounded_down"),
    [
        (Fraction(2, 3), "0.6667", "0.6666"),
        (Fraction(-1, 3), "-0.3333", "-0.3334"),
        (Fraction("3.8"), "3.8", "3.8"),
        (Fraction("1e-6"), "1e-6", "1e-6"),
        (Fraction("123456.5"), "123457", "123456"),
        (Fraction(10**400), "1e400", "1e400"),
        (math.inf, "∞", "∞"),
        (None, "–", "–"),
    ],
)
def test_numbers_are_formatted_with_directed_rounding(number, rounded_up, rounded_down):
    assert (format_rounded_up(number), format_rounded_down(number)) == (rounded_up, rounded_down)


@given(st.fractions() | st.floats(allow_nan=False, allow_infinity=False))
def test_formatted_bounds_enclose_exact_value(number):
    assert Fraction(format_rounded_down(number)) <= number <= Fraction(format_rounded_up(number))


def test_tiny_excess_is_formatted_above_100_percent():
    assert (format_percent(Fraction(1)), format_percent(1 + Fraction("1e-30"))) == ("100%", "101%")


def test_control_characters_are_escaped():
    assert escape_control_characters("a\x1b[2J\nb\u202e [c]") == "a␛[2J␊b\ufffd [c]"
    assert format_plain_text([KeyValueList([("\x1b", "\x07")])]) == "␛  ␇"


def test_columns_align_with_wide_characters():
    table = Table(("Part", "ε"), [("統計", "10"), ("a", "2")], marked_index=1)
    assert format_plain_text([table]).splitlines() == ["  Part   ε", "  統計  10", "▸ a      2"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", 0),
        ("ε ≤ 1", 5),
        ("統計", 4),
        ("cafe\u0301", 4),  # nonspacing mark
        ("\u304b\u3099", 2),  # nonspacing mark whose East Asian width is wide
        ("\u0e01\u0e34", 1),  # nonspacing mark of combining class 0
        ("a\u20dd", 1),  # enclosing mark
        ("a\u200db", 2),  # zero-width joiner
        ("a\xadb", 3),  # soft hyphen
        ("\u1112\u1161\u11ab", 2),  # decomposed Hangul syllable
    ],
)
def test_display_width_counts_terminal_cells(text, expected):
    assert get_display_width(text) == expected


@pytest.mark.parametrize(
    ("text", "max_width", "expected"),
    [
        ("abcd", 4, "abcd"),
        ("abcde", 4, "abc…"),
        ("e\u0301" * 3, 3, "e\u0301" * 3),
        ("e\u0301" * 4, 3, "e\u0301" * 2 + "…"),
        ("統計局", 4, "統…"),
        ("統計局", 5, "統計…"),
    ],
)
def test_truncation_fits_max_width_and_keeps_combining_marks(text, max_width, expected):
    assert ellipsize_text(text, max_width) == expected
