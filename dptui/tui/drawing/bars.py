"""Horizontal bar charts for groups, periods and limits."""

from itertools import compress

from rich.cells import cell_len

from dptui.presentation.blocks import Bar, BarChart
from dptui.tui.drawing.lines import Line, pad_to_width, render_title
from dptui.values.formatting import escape_control_characters

_MIN_BAR_WIDTH, _MAX_BAR_WIDTH = 8, 80


def render_bar(bar: Bar, width: int) -> Line:
    solid, light, empty = bar.get_cell_counts(width)
    return [
        ("█" * solid, "solid bar"),
        ("▚" * light, "over bar") if bar.tone == "bad" else ("▒" * light, "light bar"),
        ("░" * empty + " " * (width - solid - light - empty), "empty bar"),
    ]


def render_bars(block: BarChart, width: int) -> list[Line]:
    bars = [
        bar._replace(
            label=escape_control_characters(bar.label), text=escape_control_characters(bar.text)
        )
        for bar in block.bars
    ]
    text_width = max((cell_len(bar.text) for bar in bars), default=0)
    label_width = min(max((cell_len(bar.label) for bar in bars), default=0), width * 2 // 5)
    bar_width = min(max(width - label_width - text_width - 4, _MIN_BAR_WIDTH), _MAX_BAR_WIDTH)
    text_width = min(text_width, width - label_width - bar_width - 4)
    samples = [("█", "solid bar"), ("▒", "light bar")]
    is_used = [any(bar.solid for bar in bars), any(bar.light for bar in bars)]
    legend = list(compress(zip(samples, block.legend, strict=False), is_used))
    return render_title(block.title, legend, label_width + bar_width + text_width + 4) + [
        [
            (pad_to_width(bar.label, label_width) + "  ", "plain"),
            *render_bar(bar, bar_width),
            ("  " + pad_to_width(bar.text, text_width), bar.tone),
        ]
        for bar in bars
    ]
