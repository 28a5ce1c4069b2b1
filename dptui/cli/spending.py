"""`dptui spend` and `void`: record a release, or void one that was never published."""

import argparse
from typing import Any

from dptui.accounting.balance import Balance, compute_committed_usage
from dptui.api import record, void
from dptui.cli.arguments import add_field_flags, add_file_argument, add_json_flag, get_flag_values
from dptui.cli.commands import EXIT_OK
from dptui.cli.output import print_blocks, print_json
from dptui.presentation.blocks import Note
from dptui.services.spending import SPEND_FIELDS, VOID_FIELDS
from dptui.values.errors import InputError
from dptui.values.fields import Field, index_fields, parse_boolean, parse_fields_or_raise
lazy from dptui.model.import_batch import NEW_PART_FIELD
lazy from dptui.model.release import AUDIT_FIELDS
lazy from dptui.presentation.balance import build_balance_summary
lazy from dptui.presentation.figures import get_balance_figures
lazy from dptui.presentation.spending import format_receipt_lines, get_receipt_figures

_SPEND_SWITCHES = index_fields(
    Field(
        "dry_run", "Dry run", parse_boolean, "Check it and show the noise to apply; record nothing."
    ),
    Field(
        "retry",
        "Retry",
        parse_boolean,
        "Exit 0, not 3, if its id is recorded already. Only for a job that has published nothing, "
        "or will publish identical output.",
    ),
    NEW_PART_FIELD,
)


def configure_spend(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Check and record a release in one locked step; publish it only if this exits 0.\n"
        "A planned name, with the same or no privacy parameters, spends from that row."
    )
    parser.epilog = """examples:
  dptui spend clinic.toml --name "Quarterly counts" --dry-run
  dptui spend clinic.toml --name "Nightly total" --mechanism laplace --epsilon 0.1 --id 2027-03-01
  dptui spend daily.toml --name Views --mechanism gaussian --sigma 20 --sensitivity 1"""
    add_file_argument(parser)
    add_field_flags(parser, (*SPEND_FIELDS.values(), *_SPEND_SWITCHES.values()))
    add_json_flag(parser)


def run_spend(options: argparse.Namespace) -> int:
    switches = parse_fields_or_raise(
        get_flag_values(options, _SPEND_SWITCHES.values()), _SPEND_SWITCHES
    )
    keys: dict[str, Any] = {
        "name": "",
        **get_flag_values(options, SPEND_FIELDS.values()),
        **switches,
    }
    receipt = record(options.file, **keys)
    usage = compute_committed_usage(receipt.session, receipt.releases[0])
    try:
        if options.json:
            print_json(get_receipt_figures(receipt, usage))
        else:
            print_blocks(map(Note, filter(None, format_receipt_lines(receipt, usage))))
        print(end="", flush=True)
    except OSError as error:
        if receipt.recorded or receipt.is_retry:
            release = receipt.releases[0]
            error.add_note(
                f'The spend "{release.name}" was recorded, with id {release.id or release.uid}; '
                "only its output failed. If you do not publish it, void it."
            )
        raise
    return EXIT_OK


_VOID_HELP = {
    "id": "The spend's id, or the uid that its line in the history starts with.",
    "name": "Its name, instead of an id, if only one spend has it.",
    "date": "Its date, if several spends have that name.",
    "by": "Who voids it. By default, you.",
}
_VOID_FLAGS = [
    *(
        field._replace(help=_VOID_HELP[key], is_advanced=False)
        for key, field in VOID_FIELDS.items()
    ),
    AUDIT_FIELDS["void_reason"]._replace(key="reason", is_advanced=False),
]


def configure_void(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Void a spend, only if nothing of it was ever published or used.\n"
        "It stays in the history with your name and the reason."
    )
    parser.epilog = """examples:
  dptui void clinic.toml --id 2027-03-01 --reason "The job failed before it wrote anything"
  dptui void clinic.toml --name "Ad hoc count" --reason "Recorded twice\""""
    add_file_argument(parser)
    add_field_flags(parser, _VOID_FLAGS)
    add_json_flag(parser)


def run_void(options: argparse.Namespace) -> int:
    try:
        session = void(options.file, **{"reason": ""} | get_flag_values(options, _VOID_FLAGS))
    except InputError as error:
        problems = (
            problem._replace(key="reason")
            if problem.key == "void_reason" and not problem.place
            else problem
            for problem in error.problems
        )
        raise InputError(*problems) from None
    spend_id, balance = options.id and options.id.strip(), Balance(session)
    matches = (row.name for row in session.releases if spend_id and spend_id in (row.id, row.uid))
    name = next(matches, options.name)
    if options.json:
        print_json({"saved": True, "name": name} | get_balance_figures(balance))
    else:
        print_blocks(
            [Note(f'Voided "{name}".'), *build_balance_summary(balance, session.latest_release)]
        )
    return EXIT_OK
