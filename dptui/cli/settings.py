"""`dptui new` and `configure`: create a session, and change its settings."""

import argparse
import textwrap
from typing import Any

from dptui.accounting.settings import ALLOWANCE_FIELDS, SETTINGS_FIELDS
from dptui.api import new
from dptui.cli.arguments import (
    add_field_flags,
    add_file_argument,
    add_json_flag,
    get_flag_values,
    normalize_choice_argument,
)
from dptui.cli.commands import EXIT_OK
from dptui.cli.output import print_blocks, print_json
from dptui.presentation.balance import build_balance_summary, build_limit_blocks
from dptui.presentation.blocks import Note
from dptui.presentation.figures import get_balance_figures
from dptui.values.fields import (
    Field,
    index_fields,
    parse_boolean,
    parse_fields_or_raise,
    parse_text,
)
lazy from dptui import api
lazy from dptui.accounting.balance import Balance
lazy from dptui.accounting.rules import RULES
lazy from dptui.model.session import CHANGE_FIELDS
lazy from dptui.presentation.large_delta import build_large_delta_warning
lazy from dptui.services.settings import LIMIT_ARGUMENTS
lazy from dptui.storage import discovery

_NEW_FIELDS = [*SETTINGS_FIELDS.values(), *ALLOWANCE_FIELDS.values()]
_RENEWAL_HELP = """does the budget renew?
  no                  Give neither --per nor --resets.
  yes, on new data    --per year: each year's records get the whole budget.
  yes, on the same    --allowance 0.5 --resets month: rate-limits one budget."""
_NEW_EXAMPLES = """examples:
  dptui new clinic.toml --epsilon 3 --unit patient --records 20000
  dptui new daily.toml --epsilon 2 --delta 1e-7 --accounting zcdp
  dptui new visits.toml --epsilon 1 --unit patient --per year
  dptui new trial.toml --example clinic"""


def configure_new(parser: argparse.ArgumentParser) -> None:
    accountant_lines = (
        textwrap.fill(rule.advice, 79, initial_indent=f"  {name:12}", subsequent_indent=" " * 14)
        for name, rule in RULES.items()
    )
    parser.epilog = (
        "accountants:\n" + "\n".join(accountant_lines) + f"\n\n{_RENEWAL_HELP}\n\n{_NEW_EXAMPLES}"
    )
    add_file_argument(parser)
    add_field_flags(parser, _NEW_FIELDS)
    parser.add_argument(
        "--example",
        type=normalize_choice_argument,
        choices=discovery.EXAMPLE_NAMES,
        help="Copy an example instead.",
    )
    add_json_flag(parser)


def run_new(options: argparse.Namespace) -> int:
    session = new(options.file, example=options.example, **get_flag_values(options, _NEW_FIELDS))
    balance = Balance(session)
    if options.json:
        print_json(get_balance_figures(balance))
    else:
        warning = build_large_delta_warning(session.budget.delta, session.dataset.records)
        print_blocks(
            [
                Note(f"Created {options.file}."),
                *build_balance_summary(balance, session.latest_release),
                *build_limit_blocks(balance),
                *warning,
            ]
        )
    return EXIT_OK


_CONFIGURE_OPTIONS = index_fields(
    CHANGE_FIELDS["reason"],
    Field("by", "By", parse_text, "Who decided it. By default, you."),
    Field("unset", "Unset", parse_text, "Keys to remove, separated by commas."),
    Field("dry_run", "Dry run", parse_boolean, "Show the resulting balance; save nothing."),
    Field(
        "limit",
        "Limit",
        parse_text,
        "The limit to add or change. --epsilon or --rho is then its cap.",
    ),
    Field("remove", "Remove", parse_boolean, "With --limit: remove that limit."),
)
_CONFIGURE_KEYS = SETTINGS_FIELDS | {
    key: field._replace(help=f"With --limit: {field.help}")
    for key, field in LIMIT_ARGUMENTS.items()
    if key not in SETTINGS_FIELDS
}


def configure_configure(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Change the cap, a limit or a setting. After the first spend, --reason is required.\n"
        "With only --reason, accept the manual edits that await one."
    )
    parser.epilog = """examples:
  dptui configure clinic.toml --epsilon 6 --reason "Approved by the board"
  dptui configure clinic.toml --limit Finance --tag finance --epsilon 0.5 --reason "New team"
  dptui configure clinic.toml --limit Finance --remove --reason "Team dissolved\""""
    add_file_argument(parser)
    add_field_flags(parser, (*_CONFIGURE_KEYS.values(), *_CONFIGURE_OPTIONS.values()))
    add_json_flag(parser)


def run_configure(options: argparse.Namespace) -> int:
    arguments: dict[str, Any] = parse_fields_or_raise(
        get_flag_values(options, _CONFIGURE_OPTIONS.values()), _CONFIGURE_OPTIONS
    )
    arguments |= get_flag_values(options, _CONFIGURE_KEYS.values())
    outcome = api.configure(options.file, **arguments)
    balance = outcome.balance
    if options.json:
        print_json(
            {"saved": outcome.saved, "notices": outcome.notices} | get_balance_figures(balance)
        )
    else:
        result = f"Saved {options.file}." if outcome.saved else "Dry run: nothing was saved."
        notes = map(Note, (result, *outcome.notices))
        print_blocks(
            [
                *notes,
                *build_balance_summary(balance, outcome.session.latest_release),
                *build_limit_blocks(balance),
            ]
        )
    return EXIT_OK
