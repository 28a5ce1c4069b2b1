"""Text layout helpers. A `Line` is a list of (text, tone) spans; a tone is a style name."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from operator import itemgetter

from rich import get_console
from rich.cells import cell_len, set_cell_size
from rich.text import Text

from dptui.values.formatting import escape_control_characters

type Span = tuple[str, str]
type Line = list[Span]


def get_line_width(line: Sequence[Span]) -> int:
    return sum(cell_len(text) for text, _ in line)


def truncate_to_width(text: str, width: int) -> str:
    """Truncate `text` to `width` cells with an ellipsis. Uses Rich's cell widths, like Textual."""
    return text if cell_len(text) <= width else set_cell_size(text, max(width - 1, 0)) + "…"


def pad_to_width(text: str, width: int, alignment: str = "<") -> str:
    text = truncate_to_width(text, width)
    gap = " " * (width - cell_len(text))
    return text + gap if alignment == "<" else gap + text


def wrap_to_width(text: str, width: int) -> list[str]:
    if cell_len(text) <= width:
        return [text]
    return [line.plain.rstrip() for line in Text(text).wrap(get_console(), max(width, 1))]


def justify_spans(left: Line, right: Line, width: int) -> Line:
    """Return a line of `width` cells with `left` left-aligned and `right` right-aligned."""
    return [
        *left,
        (" " * max(width - get_line_width(left) - get_line_width(right), 1), "plain"),
        *right,
    ]


def merge_spans(cells: Iterable[Span]) -> Line:
    """Merge adjacent spans that have the same tone."""
    return [("".join(text for text, _ in run), tone) for tone, run in groupby(cells, itemgetter(1))]


def render_title(title: str, legend: Sequence[tuple[Span, str]], width: int) -> list[Line]:
    """Render `title` with `legend` on the same line if both fit in `width`, else below it."""
    heading = (truncate_to_width(escape_control_characters(title), width), "heading")
    legend_entries: list[Line] = [
        [sample, (f" {escape_control_characters(label)}  ", "muted")] for sample, label in legend
    ]
    legend_spans = [span for entry in legend_entries for span in entry]
    if not legend_entries or get_line_width([heading, *legend_spans]) + 2 <= width:
        return (
            [justify_spans([heading], legend_spans, width) if legend_entries else [heading]]
            if title or legend_entries
            else []
        )
    lines: list[Line] = [[heading], []]
    for entry in legend_entries:
        if lines[-1] and get_line_width(lines[-1] + entry) - 2 > width:
            lines.append([])
        lines[-1] += entry
    return lines
