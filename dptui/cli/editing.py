"""`dptui add`, `edit`, `remove` and `allocate`: change the plan."""

import argparse
from collections.abc import Iterable
from typing import Any

from dptui.api import add, allocate, edit, remove
from dptui.cli.arguments import add_field_flags, add_file_argument, add_json_flag, get_flag_values
from dptui.cli.commands import EXIT_OK
from dptui.cli.output import print_blocks, print_json
from dptui.values.fields import (
    Field,
    index_fields,
    make_integer_parser,
    parse_boolean,
    parse_fields_or_raise,
    parse_text,
)
lazy from dptui.model.import_batch import NEW_PART_FIELD
lazy from dptui.planning.allocation import ALLOCATION_FIELDS
lazy from dptui.planning.groups import get_release_margin
lazy from dptui.presentation.balance import build_balance_summary
lazy from dptui.presentation.blocks import Block, Note
lazy from dptui.presentation.figures import get_balance_figures
lazy from dptui.presentation.worksheets.allocation import build_allocation_preview
lazy from dptui.services.changes import ChangeResult
lazy from dptui.services.plan import PLANNED_FIELDS

_ROW_FIELD = Field(
    "row", "Row", make_integer_parser(), "Its row number in `dptui list`, if its name is ambiguous."
)


def add_change_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dry-run", action="store_true", help="Show the result; save nothing.")
    add_json_flag(parser)


def print_change_result(
    options: argparse.Namespace,
    result: ChangeResult,
    success_message: str,
    details: Iterable[Block] = (),
    **figures: object,
) -> int:
    """Print `result` and return EXIT_OK, even if the plan now exceeds the budget."""
    balance, notices = result.balance, result.notices
    if options.json:
        print_json(
            {"saved": result.saved, **figures, "notices": notices} | get_balance_figures(balance)
        )
    else:
        messages = [success_message if result.saved else "Dry run: nothing was saved.", *notices]
        print_blocks(
            [
                *details,
                *map(Note, messages),
                *build_balance_summary(balance, balance.session.latest_release),
            ]
        )
    return EXIT_OK


_ADD_FLAGS = {**PLANNED_FIELDS, "new_part": NEW_PART_FIELD}


def configure_add(parser: argparse.ArgumentParser) -> None:
    parser.description = "Add a release to the plan, which may exceed the budget."
    parser.epilog = """examples:
  dptui add clinic.toml --name Readmissions --mechanism laplace --epsilon 0.1
  dptui add clinic.toml --name Waits --epsilon 0.01 --count 12 --date 2027-01-31 --repeat monthly"""
    add_file_argument(parser)
    add_field_flags(parser, _ADD_FLAGS.values())
    add_change_flags(parser)


def run_add(options: argparse.Namespace) -> int:
    keys = parse_fields_or_raise(get_flag_values(options, _ADD_FLAGS.values()), _ADD_FLAGS)
    result = add(options.file, keys.pop("name", ""), dry_run=options.dry_run, **keys)
    return print_change_result(options, result, f'Added "{options.name}" to the plan.')


_EDIT_FLAGS = index_fields(
    *PLANNED_FIELDS.values(),
    PLANNED_FIELDS["name"]._replace(help="The planned release to change."),
    Field("rename", "New name", parse_text, "Its new name."),
    Field("unset", "Unset", parse_text, "Keys to remove, separated by commas."),
    _ROW_FIELD,
    NEW_PART_FIELD,
)


def configure_edit(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Change a planned release, chosen by --name, --id or --row. Omitted keys are unchanged,\n"
        "unless a given key supersedes them, as --epsilon supersedes --scale."
    )
    parser.epilog = """examples:
  dptui edit clinic.toml --name "Quarterly counts" --epsilon 0.25
  dptui edit clinic.toml --name "Quarterly counts" --rename Counts --unset repeat,date"""
    add_file_argument(parser)
    add_field_flags(parser, _EDIT_FLAGS.values())
    add_change_flags(parser)


def run_edit(options: argparse.Namespace) -> int:
    keys = parse_fields_or_raise(get_flag_values(options, _EDIT_FLAGS.values()), _EDIT_FLAGS)
    result = edit(options.file, dry_run=options.dry_run, **keys)
    return print_change_result(options, result, "Changed the plan.")


_REMOVE_FLAGS = index_fields(
    PLANNED_FIELDS["name"]._replace(help="The planned release to remove."),
    PLANNED_FIELDS["id"]._replace(help="Its id, instead of its name.", is_advanced=False),
    _ROW_FIELD,
    Field("all", "All", parse_boolean, "Remove every planned row of that name."),
)


def configure_remove(parser: argparse.ArgumentParser) -> None:
    parser.description = "Remove a release from the plan. Its recorded spends are kept."
    parser.epilog = """examples:
  dptui remove clinic.toml --name "Quarterly counts" --dry-run
  dptui remove clinic.toml --name "Quarterly counts" --all"""
    add_file_argument(parser)
    add_field_flags(parser, _REMOVE_FLAGS.values())
    add_change_flags(parser)


def run_remove(options: argparse.Namespace) -> int:
    keys = parse_fields_or_raise(get_flag_values(options, _REMOVE_FLAGS.values()), _REMOVE_FLAGS)
    result = remove(options.file, dry_run=options.dry_run, **keys)
    return print_change_result(options, result, "Removed from the plan.")


def configure_allocate(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Rewrite the noise of the planned releases, so that they fill the budget in every period\n"
        "and keep within every limit. By default they keep their proportions."
    )
    parser.epilog = """examples:
  dptui allocate clinic.toml --dry-run
  dptui allocate clinic.toml --how even --reserve 10%
  dptui allocate clinic.toml --how weights --tag team/finance"""
    add_file_argument(parser)
    add_field_flags(parser, ALLOCATION_FIELDS.values())
    add_change_flags(parser)


def run_allocate(options: argparse.Namespace) -> int:
    keys: dict[str, Any] = get_flag_values(options, ALLOCATION_FIELDS.values())
    result, allocation, before = allocate(options.file, dry_run=options.dry_run, **keys)
    if not options.json:
        success_message = "Allocated." if allocation.edits else "The file is unchanged."
        return print_change_result(
            options,
            result,
            success_message,
            build_allocation_preview(before, allocation, result.balance),
        )
    changes = [
        {"name": new.name, "before": old.terms.values(), "after": new.terms.values()}
        | {"margin_before": get_release_margin(old), "margin_after": get_release_margin(new)}
        for old, new, _ in allocation.edits
        if old and new
    ]
    return print_change_result(
        options, result, "", changes=changes, stretch=allocation.margin_factor
    )
