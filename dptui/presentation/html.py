"""Renders blocks as one self-contained, printable HTML page without scripts."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from html import escape
from itertools import repeat
from typing import assert_never

from dptui.numerics.cancellation import raise_if_cancelled
from dptui.presentation.blocks import (
    Bar,
    BarChart,
    Block,
    Chart,
    Heading,
    KeyValueList,
    Note,
    Section,
    Table,
)
from dptui.presentation.svg import format_svg
from dptui.values.formatting import escape_control_characters

_WIDE_TABLE_MIN_COLUMNS = 7
_HEAD = """<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
html { font: 16px/1.5 system-ui, sans-serif; color: #1a1a1a; background: #fff; }
body { max-width: 54rem; margin: 2.5rem auto; padding: 0 1rem; overflow-wrap: break-word; }
h1 { font-size: 1.8rem; line-height: 1.2; }
h2 { font-size: 1.3rem; margin: 2em 0 .5em; border-bottom: 2px solid #1d4f91; }
h3, figcaption { font-size: 1rem; font-weight: bold; margin: 1.3em 0 .3em; }
h2, h3, figcaption, p:has(+ .table, + dl) { break-after: avoid; }
p { margin: .6em 0; }
.muted { color: #555; font-size: .9rem; }
.good, .warning, .bad { border-left: 4px solid; padding-left: .7em; }
.good { border-color: #166534; }
.warning { border-color: #b45309; }
.bad { border-color: #b91c1c; font-weight: 600; }
dl { display: grid; grid-template-columns: 11rem minmax(0, 1fr); gap: .3em 1em; }
dt { font-weight: 600; }
dd { margin: 0; }
.table { overflow-x: auto; margin: .8em 0; }
table { border-collapse: collapse; min-width: 60%; font-size: .9rem; }
table.wide { width: 100%; font-size: .78rem; }
th, td { padding: .25em .55em; text-align: left; vertical-align: top; }
th { border-bottom: 1px solid #666; vertical-align: bottom; }
td { border-bottom: 1px solid #e2e2e2; white-space: pre-wrap; }
.long { overflow-wrap: anywhere; min-width: 11em; }
.number { text-align: right; font-variant-numeric: tabular-nums; }
td.number { white-space: nowrap; }
.marked { font-weight: bold; }
figure { margin: 0; max-width: 44rem; }
figcaption small { font-weight: normal; color: #555; }
figcaption i { display: inline-block; width: .8em; height: .8em; margin: 0 .35em 0 1.2em; }
.bars { display: grid; grid-template-columns: fit-content(35%) minmax(6rem, 1fr) fit-content(40%); }
.bars { gap: .15em .9em; align-items: center; font-size: .9rem; }
.bar { display: flex; height: .85em; }
.solid { background: #1d4f91; }
.light { background: #8fb3e0; }
.track { background: #e8e8e8; }
.over { color: #b91c1c; font-weight: 600; }
i { print-color-adjust: exact; }
tr, figure, dd, .table:not(:has(tr:nth-child(12))) { break-inside: avoid; }
@page {
  margin: 16mm;
  @bottom-center { content: counter(page) " of " counter(pages); font: 8pt sans-serif; }
}
@media print {
  html { font-size: 10pt; }
  body { max-width: none; margin: 0; padding: 0; }
  section:first-of-type:has(~ section ~ section ~ section) { zoom: .8; break-after: page; }
  .table { overflow: visible; }
  figure { max-width: 135mm; }
}
</style>"""


def format_html(title: str, sections: Iterable[Section]) -> str:
    lines = [
        _HEAD,
        _format_element("title", title),
        "</head>",
        "<body>",
        _format_element("h1", title),
    ]
    for heading, blocks in sections:
        lines += ["<section>", _format_element("h2", heading)]
        for block in blocks:
            lines += _format_block_lines(block)
        lines.append("</section>")
    return "\n".join([*lines, "</body>", "</html>", ""])


def _format_element(tag: str, text: str, css_class: str = "") -> str:
    start_tag = f'{tag} class="{css_class}"' if css_class else tag
    return f"<{start_tag}>{escape(escape_control_characters(text), quote=False)}</{tag}>"


def _format_block_lines(block: Block) -> Iterator[str]:
    match block:
        case Heading(text):
            yield _format_element("h3", text)
        case Note(text, tone):
            yield _format_element("p", text, "" if tone == "plain" else tone)
        case KeyValueList(rows):
            yield "<dl>"
            yield from (
                _format_element("dt", label) + _format_element("dd", value) for label, value in rows
            )
            yield "</dl>"
        case Table():
            yield from _format_table_lines(block)
        case Chart(title):
            if svg := format_svg(block):
                yield f"<figure>{_format_element('figcaption', title)}{svg}</figure>"
        case BarChart(title, bars, legend):
            legend_entries = zip(("solid", "light"), legend, strict=False)
            legend_html = "".join(
                f'<i class="{css_class}"></i>{_format_element("span", label)}'
                for css_class, label in legend_entries
            )
            title_html = _format_element("span", title)
            yield f"<figure><figcaption>{title_html}<small>{legend_html}</small></figcaption>"
            yield f'<div class="bars">{"".join(map(_format_bar, bars))}</div></figure>'
        case _:
            assert_never(block)


def _format_bar(bar: Bar) -> str:
    lengths = zip(("solid", "light", "track"), bar.get_cell_counts(1000), strict=True)
    segments = "".join(
        f'<i class="{css_class}" style="width:{length / 10}%"></i>'
        for css_class, length in lengths
        if length
    )
    value_html = _format_element("span", bar.text, "over" if bar.tone == "bad" else "")
    return f'{_format_element("span", bar.label)}<span class="bar">{segments}</span>{value_html}'


def _format_table_lines(table: Table) -> Iterator[str]:
    alignments = table.get_alignments()
    class_attribute = ' class="wide"' if len(alignments) >= _WIDE_TABLE_MIN_COLUMNS else ""
    yield f'<div class="table"><table{class_attribute}>'
    yield f"<thead><tr>{_format_cells('th', table.header, alignments)}</tr></thead><tbody>"
    for index, row in enumerate(table.rows):
        raise_if_cancelled()
        class_attribute = ' class="marked"' if index == table.marked_index else ""
        yield f"<tr{class_attribute}>{_format_cells('td', row, alignments)}</tr>"
    yield "</tbody></table></div>"


def _format_cells(tag: str, row: Sequence[str], alignments: str) -> str:
    return "".join(map(_format_cell, repeat(tag), row, alignments))


@lru_cache(maxsize=4096)
def _format_cell(tag: str, text: str, alignment: str) -> str:
    """Return a table cell. Only long `text` may break inside a word, or narrow columns would."""
    return _format_element(
        tag, text, "number" if alignment == ">" else "long" if len(text) > 24 else ""
    )
