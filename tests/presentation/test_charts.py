import datetime as dt
import math
import random

import pytest

from dptui.presentation.blocks import Bar, BarChart, Section
from dptui.presentation.html import format_html
from dptui.presentation.markdown import format_markdown
from dptui.presentation.text import format_plain_text
from dptui.presentation.ticks import compute_ticks, expand_range_to_ticks


def get_tick_labels(*arguments):
    return [tick.label for tick in compute_ticks(*arguments)]


def parse_date_ordinals(first, last):
    return dt.date.fromisoformat(first).toordinal(), dt.date.fromisoformat(last).toordinal()


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ((0, 1.022, 3), ["0", "0.5", "1"]),
        ((0, 0.31, 4), ["0", "0.1", "0.2", "0.3"]),
        ((0, 2, 9, "whole"), ["0", "1", "2"]),
        ((-9, -4, 3, "log"), ["1e-8", "1e-6", "1e-4"]),
        ((math.log10(0.09), 0, 5, "log"), ["0.1", "0.2", "0.5", "1"]),
        (
            (*parse_date_ordinals("2027-01-01", "2027-12-01"), 4, "dates"),
            ["Jan 2027", "Apr", "Jul", "Oct"],
        ),
        (
            (*parse_date_ordinals("2027-12-30", "2028-01-01"), 4, "dates"),
            ["30 Dec 2027", "31 Dec", "1 Jan 2028"],
        ),
        ((*parse_date_ordinals("2026-03-01", "2036-03-01"), 3, "dates"), ["2030", "2035"]),
    ],
)
def test_ticks_are_round(arguments, expected):
    assert get_tick_labels(*arguments) == expected


def test_ticks_are_in_range_and_expanded_range_ends_on_ticks():
    rng = random.Random(1)
    for _ in range(500):
        size, max_ticks = 10 ** rng.uniform(-12, 12), rng.randint(3, 12)
        low = rng.choice([0, size * rng.uniform(-1, 3)])
        ticks = compute_ticks(low, low + size, max_ticks)
        assert len(ticks) <= max_ticks
        assert all(low - size * 1e-6 <= tick.value <= low + size * 1.000001 for tick in ticks)
        bottom, top = expand_range_to_ticks(0, size, max_ticks)
        assert bottom == 0
        assert size * 0.999999 <= top == compute_ticks(bottom, top, max_ticks)[-1].value


def test_bar_shows_small_amounts_and_clamps_to_width():
    assert Bar("", 0.001, 0.001).format_cells(10) == "█▒░░░░░░░░"
    assert Bar("", 0.3, 0.2, track=0.7).format_cells(10) == "███▒▒░░   "
    assert Bar("", 2, math.inf).format_cells(4) == "████"


def test_bar_label_is_escaped_in_every_format():
    bars = BarChart("By team", [Bar("<b>|x", 0.5, 0.25, "ε 3")], ("spent", "planned"))
    assert "<b>|x  ████████████▒▒▒▒▒▒░░░░░░  ε 3" in format_plain_text([bars])
    assert "&lt;b&gt;|x" in format_html("", [Section("", [bars])])
    assert r"| \<b\>\|x |" in format_markdown("", [Section("", [bars])])
