"""`dptui status` and `list`: show the balance and the rows."""

import argparse
from collections.abc import Iterator, Sequence

from dptui.accounting.breakdown import get_peak_entries
from dptui.api import list_releases, load
from dptui.cli.arguments import add_field_flags, add_file_argument, add_json_flag, get_flag_values
from dptui.cli.commands import EXIT_OK, EXIT_OVER_BUDGET
from dptui.cli.output import print_blocks, print_json
from dptui.presentation.blocks import Block, Heading, Note, Table
from dptui.services.status import (
    LIST_FIELDS,
    VIEW_FIELDS,
    NumberedRelease,
    StatusView,
    compare_fast_methods,
    compare_methods,
    get_status,
    is_comparison_fast,
)
from dptui.values.errors import locate_errors
from dptui.values.fields import format_value
from dptui.values.formatting import format_count
lazy from dptui.accounting.balance import Balance
lazy from dptui.accounting.comparison import ACCOUNTING_METHODS
lazy from dptui.accounting.unit_loss import merge_entries
lazy from dptui.model.release import Release
lazy from dptui.planning.groups import Grouping
lazy from dptui.presentation.balance import (
    build_balance_summary,
    build_limit_blocks,
    build_method_comparison_table,
    build_partition_blocks,
    build_period_blocks,
)
lazy from dptui.presentation.figures import get_status_figures
lazy from dptui.presentation.groups import build_group_blocks
lazy from dptui.presentation.import_preview import format_query_cost
lazy from dptui.presentation.release import format_unknown_size_note, format_zero_out_note
lazy from dptui.presentation.timeline import build_forecast_notes

_MAX_PRINTED_PERIODS, _MAX_HINTED_RELEASES = 12, 20
_COMPARISON_SKIPPED_NOTE = Note("Add --compare to see what other methods would give.", "muted")


def configure_status(parser: argparse.ArgumentParser) -> None:
    parser.description = "Show the balance. Exits 1 when spent plus planned does not fit."
    parser.epilog = """examples:
  dptui status clinic.toml
  dptui status clinic.toml --compare
  dptui status clinic.toml --json"""
    add_file_argument(parser)
    parser.add_argument(
        "--compare", action="store_true", help="Compare every method, however long that takes."
    )
    add_field_flags(parser, VIEW_FIELDS.values())
    add_json_flag(parser)


def run_status(options: argparse.Namespace) -> int:
    session, view = load(options.file), get_flag_values(options, VIEW_FIELDS.values())
    with locate_errors(options.file):
        status = get_status(session, view)
        balance = status.balance
        if options.json:
            print_json(get_status_figures(status, options.compare))
            return EXIT_OK if balance.fits else EXIT_OVER_BUDGET
    shows_comparison = options.compare or is_comparison_fast(balance)
    distinct_entries = merge_entries(get_peak_entries(balance))
    hints = dict.fromkeys(
        format_zero_out_note(parameters, session)
        for parameters, _ in distinct_entries[:_MAX_HINTED_RELEASES]
    )
    hints |= dict.fromkeys(
        format_unknown_size_note(parameters)
        for parameters, _ in distinct_entries[:_MAX_HINTED_RELEASES]
    )
    print_blocks(
        [
            Heading(session.name or options.file.name),
            *build_balance_summary(balance, session.latest_release),
            *(Note(hint, "muted") for hint in hints if hint),
            *build_forecast_notes(balance),
            *([] if balance.scope.span else build_period_blocks(balance, _MAX_PRINTED_PERIODS)),
            *build_limit_blocks(balance),
            *_build_group_section(status),
            *build_partition_blocks(balance),
            *(
                _build_method_section(balance, options.compare)
                if shows_comparison
                else [_COMPARISON_SKIPPED_NOTE]
            ),
        ]
    )
    return EXIT_OK if balance.fits else EXIT_OVER_BUDGET


def _build_group_section(status: StatusView) -> list[Block]:
    if not status.tag_family:
        return []
    return build_group_blocks(
        status.balance, Grouping("tag", status.tag_family), status.grouped_rows
    )


def _build_method_section(balance: Balance, is_exhaustive: bool) -> Iterator[Block]:
    """Yield the comparison of methods. Unless `is_exhaustive`, omit those that load NumPy."""
    session = balance.session
    if session.latest_release is None:
        return
    results = (
        compare_methods(balance, is_exhaustive) if is_exhaustive else compare_fast_methods(balance)
    )
    if all(result.epsilon is None for result in results):
        yield Note("No method gives these releases an ε at the budget's δ.", "muted")
        return
    yield build_method_comparison_table(results, session)
    if len(results) < len(ACCOUNTING_METHODS):
        yield Note("Add --compare for the PLD method too.", "muted")


_HEADER = (
    "Row",
    "Release",
    "Status",
    "Each",
    "×",
    "Date",
    "Partition",
    "Data window",
    "Tags",
    "Id",
)
_ALIGNMENTS = "><<<><<<<<"


def configure_list_releases(parser: argparse.ArgumentParser) -> None:
    parser.epilog = """examples:
  dptui list clinic.toml
  dptui list clinic.toml --due today --json
  dptui list clinic.toml --status spent --tag team/finance"""
    add_file_argument(parser)
    add_field_flags(parser, LIST_FIELDS.values())
    add_json_flag(parser)


def run_list_releases(options: argparse.Namespace) -> int:
    rows = list_releases(options.file, **get_flag_values(options, LIST_FIELDS.values()))
    if options.json:
        count = sum(release.count for _, release in rows) if options.due else len(rows)
        releases = [
            {"row": row, **release.values(), "count": release.count} for row, release in rows
        ]
        print_json({"count": count, "releases": releases})
    else:
        empty_message = "Nothing is due." if options.due else "There are no such releases."
        print_blocks([_build_release_table(rows) if rows else Note(empty_message)])
    return EXIT_OK


def _build_release_table(rows: Sequence[NumberedRelease]) -> Table:
    """Return the table of `rows`, omitting columns that are empty in every row."""
    columns = zip(_HEADER, _ALIGNMENTS, *(_format_release_cells(*row) for row in rows), strict=True)
    header, alignments, *cells = zip(
        *(column for column in columns if any(column[2:])), strict=True
    )
    return Table(header, cells, "".join(alignments))


def _format_release_cells(row_number: int, row: Release) -> tuple[str, ...]:
    date = f"{row.date} {row.repeat}" if row.repeat else row.date
    details = map(format_value, (date, row.terms.part, row.reads, row.tags, row.id))
    return (
        str(row_number),
        row.name,
        row.status,
        format_query_cost(row.terms),
        format_count(row.count),
        *details,
    )
