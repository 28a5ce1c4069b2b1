"""`dptui verify` and `restore`: find missing or altered spends, and restore them."""

import argparse
import shlex
from collections.abc import Sequence

from dptui.api import IntegrityFinding, restore, verify
from dptui.cli.arguments import add_field_flags, add_file_argument, add_json_flag, get_flag_values
from dptui.cli.commands import EXIT_CHECK_FAILED, EXIT_OK
from dptui.cli.output import print_blocks, print_json
from dptui.presentation.blocks import Note
from dptui.values.fields import (
    Field,
    index_fields,
    parse_boolean,
    parse_fields_or_raise,
    parse_text,
)

_SINCE_FIELD = Field(
    "since", "Since", parse_text, "An older file, or a git revision, to compare with."
)
_MAX_PRINTED_FINDINGS = 50


def configure_verify(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Compare a session with its journal, or with an older version. Exits 1 if a spend is\n"
        "missing or altered, if a cap was raised with no recorded reason, or if the journal\n"
        "is missing or unreadable."
    )
    parser.epilog = """examples:
  dptui verify clinic.toml
  dptui verify clinic.toml --since origin/main"""
    add_file_argument(parser)
    add_field_flags(parser, [_SINCE_FIELD])
    add_json_flag(parser)


def run_verify(options: argparse.Namespace) -> int:
    findings, compared, journal_error, unverified = result = verify(options.file, options.since)
    if options.json:
        print_json({"ok": result.ok, **result._asdict()})
        return EXIT_OK if result.ok else EXIT_CHECK_FAILED
    if journal_error and not unverified:
        print_blocks([Note(f"The journal cannot be read: {journal_error}.", "warning")])
    if unverified:
        print_blocks([Note(f"Not verified: nothing was compared. {unverified}.", "bad")])
    elif findings:
        since = ["--since", options.since] if options.since else []
        command = shlex.join(["dptui", "restore", str(options.file), *since])
        is_restorable = any(finding.kind != "increased" for finding in findings)
        advice = f"`{command}` restores the lost records. " if is_restorable else ""
        advice += f"If the file is correct, record why: `{command} --forget --reason …`."
        print_blocks([*_build_finding_notes(findings), Note(advice)])
    elif compared:
        scope = f"since {options.since}" if options.since else "against the journal"
        print_blocks([Note(f"Verified: no spend is missing or altered {scope}.")])
    elif options.since:
        print_blocks([Note(f"Nothing to compare with: the file is newer than {options.since}.")])
    else:
        print_blocks(
            [Note("Nothing to compare with: nothing has been spent, so there is no journal yet.")]
        )
    return EXIT_OK if result.ok else EXIT_CHECK_FAILED


def _build_finding_notes(findings: Sequence[IntegrityFinding]) -> list[Note]:
    notes = [Note(f"{finding.message}.", "bad") for finding in findings[:_MAX_PRINTED_FINDINGS]]
    omitted_count = len(findings) - len(notes)
    return (
        [*notes, Note(f"And {omitted_count:,} more; --json lists them all.")]
        if omitted_count
        else notes
    )


_RESTORE_FLAGS = index_fields(
    _SINCE_FIELD,
    Field("forget", "Forget", parse_boolean, "Restore nothing: accept the current file."),
    Field("reason", "Reason", parse_text, "With --forget: the reason, for the history."),
    Field("by", "By", parse_text, "With --forget: who decided it. By default, you."),
)


def configure_restore(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Restore the spends, voids and caps that `dptui verify` finds missing or altered.\n"
        "A file that was deleted or emptied is recreated from its journal."
    )
    parser.epilog = """examples:
  dptui restore clinic.toml
  dptui restore clinic.toml --since HEAD~3
  dptui restore clinic.toml --forget --reason "Test runs on made-up data\""""
    add_file_argument(parser)
    add_field_flags(parser, _RESTORE_FLAGS.values())
    add_json_flag(parser)


def run_restore(options: argparse.Namespace) -> int:
    keys = parse_fields_or_raise(get_flag_values(options, _RESTORE_FLAGS.values()), _RESTORE_FLAGS)
    findings = restore(options.file, **keys)
    if options.json:
        print_json(
            {"saved": bool(findings), "forgotten" if keys.get("forget") else "restored": findings}
        )
    elif not findings:
        print_blocks([Note("Found nothing to restore.")])
    else:
        message = (
            "Accepted the file, and recorded the reason in its history."
            if keys.get("forget")
            else "Restored."
        )
        print_blocks([*_build_finding_notes(findings), Note(message)])
    return EXIT_OK
