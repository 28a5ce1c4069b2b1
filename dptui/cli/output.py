"""Writing results to standard output or to a file, as text or as JSON."""

import argparse
import io
import json
import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from fractions import Fraction
from pathlib import Path

from dptui.mechanisms.batches import TrainingSchedule
from dptui.presentation.blocks import Block
from dptui.presentation.text import format_plain_text
from dptui.values.date_ranges import DateRange
from dptui.values.formatting import escape_control_characters
lazy from dptui.storage.files import write_output
lazy from dptui.tables.output_format import normalize_format_name, select_output_format


def print_blocks(blocks: Iterable[Block]) -> None:
    print(format_plain_text(blocks))


def print_json(fields: Mapping[str, object]) -> None:
    print(json.dumps(_to_json_value(fields), indent=2, default=str))


def _to_json_value(value: object) -> object:
    """Convert `value` for JSON: a named tuple to an object, a date to text, infinity to null."""
    if value is None or type(value) in (str, int, bool):
        return value
    if isinstance(value, DateRange | TrainingSchedule):
        return str(value)
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, Mapping):
        return {key: _to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_to_json_value(item) for item in value]
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, Fraction):
        return float(value) if abs(value) < 1e308 else None
    return None if isinstance(value, float) and math.isinf(value) else value


def add_output_flags(parser: argparse.ArgumentParser, formats: Sequence[str]) -> None:
    format_group = parser.add_mutually_exclusive_group()
    format_group.add_argument(
        "--format",
        type=normalize_format_name,
        choices=formats,
        help=f"By default, the extension of --output, else {formats[0]}.",
    )
    if "json" in formats:
        format_group.add_argument(
            "--json", dest="format", action="store_const", const="json", help="As --format json."
        )
    parser.add_argument(
        "-o",
        "--output",
        type=lambda text: None if text == "-" else Path(text),
        metavar="PATH",
        help="By default, standard output.",
    )


def get_output_format(options: argparse.Namespace, formats: Sequence[str]) -> str:
    return select_output_format(options.output, options.format, formats)


def emit_document(
    content: str | bytes, output: Path | None, description: str, source: Path | None = None
) -> None:
    """Print `content`, or write it to `output`.

    The file's permissions are no wider than those of `source`, or owner-only without a `source`.
    """
    if output:
        write_output(output, content, source)
        print(escape_control_characters(f"Wrote {description} to {output}."))
        return
    text = content if isinstance(content, str) else content.decode("utf-8-sig")
    if sys.stdout.isatty():
        text = "\n".join(
            escape_control_characters(line.removesuffix("\r")) for line in text.split("\n")
        )
    elif isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # as in a file, whatever the locale
    print(text, end="")
