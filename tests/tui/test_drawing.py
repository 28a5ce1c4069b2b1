import pytest
from hypothesis import given
from hypothesis import strategies as st

import dptui
from dptui.presentation.blocks import Bar, BarChart, Chart, KeyValueList, Note, Series, Table
from dptui.storage.discovery import get_example_paths
from dptui.tui.drawing.balance import HeaderTotals, render_usage_bar
from dptui.tui.drawing.blocks import render_block_lines
from dptui.tui.drawing.chart import render_chart
from dptui.tui.drawing.lines import get_line_width
from dptui.tui.drawing.table import TableLayout, format_row_cells, update_content_widths
from dptui.tui.listing import Listing, ListingOptions
from dptui.tui.snapshot import Snapshot


def to_plain_text(lines):
    return ["".join(text for text, _ in line) for line in lines]


def test_limit_line_is_aligned_with_its_tick():
    series = [Series("cap", [(0, 5), (9, 5)], "limit"), Series("cost", [(0, 0), (9, 5.6)])]
    [row] = [
        line for line in to_plain_text(render_chart(Chart("", series), 40, 10))[1:] if "╌" in line
    ]
    assert row.split()[0] == "5"


POINTS = st.lists(st.tuples(st.floats(), st.floats()), max_size=5)
FILLS = st.sampled_from([None, "solid", "light"])
STYLES = st.sampled_from(["line", "steps", "limit", "marker"])


@given(
    st.lists(st.builds(Series, st.just("a"), POINTS, STYLES, FILLS), max_size=3), st.integers(6, 30)
)
def test_chart_fits_its_bounds_for_any_points(series, height):
    lines = render_chart(Chart("Title", series), 44, height)
    assert len(lines) <= height
    assert max(map(get_line_width, lines)) <= 44


@given(st.text(max_size=200), st.integers(30, 90))
def test_text_wraps_and_numbers_do_not(text, width):
    blocks = [
        Note(text),
        KeyValueList([("Label", text)]),
        Table(("Name", "ε"), [(text, "1.234e-5")]),
    ]
    lines = render_block_lines(blocks, width, 20)
    assert max(map(get_line_width, lines)) <= width
    assert any("1.234e-5" in line for line in to_plain_text(lines))


@given(st.floats(0, None), st.floats(0, None))
def test_usage_bar_fills_width_and_shows_overrun(spent, planned):
    totals = HeaderTotals(share="50%", spent_share=spent, projected_share=spent + planned)
    line = render_usage_bar(totals, 78)
    assert get_line_width(line) == 78
    assert ("▚" in to_plain_text([line])[0]) == (spent + planned > 1)


def test_area_height_matches_value_and_ticks_are_round():
    series = [Series("", [(0, 0), (1, 0.2), (9, 0.511)], "steps", "solid")]
    lines = to_plain_text(render_chart(Chart("", series), 40, 12))
    assert [line.split()[0] for line in lines if "┤" in line] == ["0.5", "0.4", "0.3", "0.2", "0.1"]
    [tick_row] = [y for y, line in enumerate(lines) if line.startswith("0.2")]
    assert [line[25] for line in lines[tick_row - 1 : -1]] == [" ", "▄", "█", "█", "█"]


@given(st.text(max_size=60), st.text(max_size=60), st.floats(0, 2), st.integers(40, 200))
def test_bars_fit_width(label, text, share, width):
    bars = BarChart("Title", [Bar(label, share, share, text)], ("spent", "planned"))
    assert max(map(get_line_width, render_block_lines([bars], width, 10))) <= width


@pytest.mark.parametrize("example", get_example_paths().values(), ids=get_example_paths())
def test_wider_table_never_drops_a_column(example):
    snapshot, content_widths = Snapshot(dptui.load(example)), {}
    update_content_widths(
        content_widths,
        (format_row_cells(row, None, snapshot.balance) for row in snapshot.balance.rows),
    )
    previous_headings = set()
    for width in range(70, 220):
        header = TableLayout(
            content_widths, Listing(snapshot, ListingOptions()), width
        ).render_header()
        headings = {text.strip() for text, _ in header} - {""}
        assert get_line_width(header) == width
        assert headings >= previous_headings
        previous_headings = headings
