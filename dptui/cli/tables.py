"""`dptui import` and `export`: read and write tables, with progress on a terminal."""

import argparse
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dptui.api import import_table, load
from dptui.cli.arguments import add_field_flags, add_file_argument, get_flag_values
from dptui.cli.commands import EXIT_OK
from dptui.cli.editing import add_change_flags, print_change_result
from dptui.cli.output import add_output_flags, emit_document, get_output_format
from dptui.values.errors import InputError
from dptui.values.formatting import pluralize
lazy from dptui.presentation.import_preview import build_import_preview
lazy from dptui.tables.exporting import EXPORT_FORMATS, export_session
lazy from dptui.tables.importing import IMPORT_FIELDS
lazy from dptui.tables.progress import Progress, listen_to_progress

_CLEAR_LINE = "\r\x1b[K"


@contextmanager
def _show_progress() -> Iterator[None]:
    """Draw progress on standard error within the context, only if it is a terminal."""
    is_drawn = False

    def draw_progress(progress: Progress) -> None:
        nonlocal is_drawn
        if sys.stderr.isatty():
            is_drawn = True
            print(f"{_CLEAR_LINE}{progress}", end="", file=sys.stderr, flush=True)

    try:
        with listen_to_progress(draw_progress):
            yield
    finally:
        if is_drawn:
            print(_CLEAR_LINE, end="", file=sys.stderr, flush=True)


def configure_import_table(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Append all the new rows of a file, or none. A table's columns are the keys of a release.\n"
        "Spent rows must fit the budget. A row whose id, name and parameters exist is skipped."
    )
    parser.epilog = """examples:
  dptui import clinic.toml plan.xlsx --dry-run
  dptui import clinic.toml log.csv --status spent --columns query=name,cost=epsilon
  dptui import model.toml history.json --name "Run 7" --batches poisson --delta 1e-6"""
    add_file_argument(parser)
    parser.add_argument(
        "table",
        type=Path,
        metavar="TABLE",
        help="CSV, TSV, .xlsx, exported JSON, or an Opacus accountant's history as JSON.",
    )
    add_field_flags(parser, IMPORT_FIELDS.values())
    add_change_flags(parser)


def run_import_table(options: argparse.Namespace) -> int:
    import_options = get_flag_values(options, IMPORT_FIELDS.values())
    with _show_progress():
        receipt = import_table(
            options.file, options.table, dry_run=options.dry_run, **import_options
        )
    imported = receipt.imported
    return print_change_result(
        options,
        receipt.outcome,
        f"Added to {options.file}." if imported.releases else "Nothing was added.",
        build_import_preview(imported),
        imported=receipt.counts,
        skipped=imported.skipped_count,
        remarks=[str(note.problem) for note in imported.import_notes],
    )


def configure_export(parser: argparse.ArgumentParser) -> None:
    parser.epilog = """examples:
  dptui export clinic.toml --output clinic.xlsx
  dptui export clinic.toml --output clinic.csv
  dptui export clinic.toml --format json"""
    add_file_argument(parser)
    add_output_flags(parser, EXPORT_FORMATS)


def run_export(options: argparse.Namespace) -> int:
    format = get_output_format(options, EXPORT_FORMATS)
    if format == "xlsx" and not options.output:
        raise InputError.for_key("output", "missing; xlsx format requires an output file")
    session = load(options.file)
    with _show_progress():
        content = export_session(session, format)
    emit_document(content, options.output, pluralize(len(session.releases), "row"), options.file)
    return EXIT_OK
