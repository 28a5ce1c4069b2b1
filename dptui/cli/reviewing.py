"""`dptui review`, `compare`, `approve` and `report`: audit a session."""

import argparse
from pathlib import Path

from dptui.api import approve, compare, load, report
from dptui.cli.arguments import add_field_flags, add_file_argument, add_json_flag, get_flag_values
from dptui.cli.commands import EXIT_CHECK_FAILED, EXIT_OK
from dptui.cli.output import (
    add_output_flags,
    emit_document,
    get_output_format,
    print_blocks,
    print_json,
)
from dptui.values.errors import InputError, locate_errors
from dptui.values.formatting import format_attribution, format_user, pluralize
from dptui.values.rounding import to_json_up
lazy from dptui.planning.approval import APPROVAL_FIELDS
lazy from dptui.planning.comparison import PlanComparison
lazy from dptui.planning.groups import get_release_margin
lazy from dptui.planning.review import SERIOUS_FINDING_KINDS
lazy from dptui.presentation.approval import build_approval_blocks
lazy from dptui.presentation.blocks import Heading, Note
lazy from dptui.presentation.comparison import build_plan_comparison_sections
lazy from dptui.presentation.documents import REPORT_FORMATS, format_document
lazy from dptui.presentation.figures import get_balance_figures
lazy from dptui.presentation.review import build_finding_blocks, build_review_findings
lazy from dptui.presentation.text import flatten_sections, format_plain_text
lazy from dptui.services.review import review_session


def configure_review(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "List the review findings, and what has changed since the plan was approved.\n"
        "Exits 1 on a serious finding, which means that the guarantee is not what the file says."
    )
    parser.epilog = """examples:
  dptui review clinic.toml
  dptui review clinic.toml --strict --json"""
    add_file_argument(parser)
    parser.add_argument("--strict", action="store_true", help="Exit 1 on any finding.")
    add_json_flag(parser)


def run_review(options: argparse.Namespace) -> int:
    session = load(options.file)
    with locate_errors(options.file):
        findings, approval_state = review_session(session)
    if options.json:
        approval = approval_state and {
            **{key: getattr(approval_state.approval, key) for key in ("by", "at", "note")},
            "changed_since": approval_state.has_changed,
            "changed_settings": approval_state.settings,
            "changed_releases": [difference.name for difference in approval_state.releases],
        }
        print_json(
            {
                "count": len(findings),
                "findings": build_review_findings(findings),
                "approval": approval,
            }
        )
    else:
        approval_section = (
            [Heading("Approval"), *build_approval_blocks(session)] if approval_state else []
        )
        print_blocks([*build_finding_blocks(findings), *approval_section])
    return (
        EXIT_CHECK_FAILED
        if any(options.strict or finding.kind in SERIOUS_FINDING_KINDS for finding in findings)
        else EXIT_OK
    )


_COMPARE_FORMATS = ("text", *REPORT_FORMATS, "json")


def configure_compare(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Compare sessions with the first: cost, risk, shares by group, and what gains or loses\n"
        "accuracy. A single file is compared with its stored alternatives."
    )
    parser.epilog = """examples:
  dptui compare approved.toml proposed.toml
  dptui compare census.toml --output alternatives.html"""
    add_file_argument(parser)
    parser.add_argument("others", type=Path, nargs="*", metavar="FILE", help="Other sessions.")
    add_output_flags(parser, _COMPARE_FORMATS)


def run_compare(options: argparse.Namespace) -> int:
    format = get_output_format(options, _COMPARE_FORMATS)
    if format == "json" and options.output:
        raise InputError.for_key("output", "JSON goes to standard output; redirect it")
    comparison = compare(options.file, *options.others)
    if format == "json":
        print_json(_build_comparison_json(comparison))
        return EXIT_OK
    if format == "text":
        text = (
            format_plain_text(flatten_sections(build_plan_comparison_sections(comparison))) + "\n"
        )
    else:
        title = "Comparison: " + ", ".join(side.name for side in comparison.plans)
        text = format_document(title, build_plan_comparison_sections(comparison), format)
    emit_document(text, options.output, "the comparison")
    return EXIT_OK


def _build_comparison_json(comparison: PlanComparison) -> dict[str, object]:
    """Return the JSON fields. Each list under `groups` and `releases` has one entry per session."""
    return {
        "sessions": [
            {"name": name, **get_balance_figures(balance)}
            | {
                "attacker_certainty": to_json_up(posterior_bound),
                "true_positive_rate": to_json_up(rate),
            }
            for name, balance, posterior_bound, rate in comparison.plans
        ],
        "groups": {
            grouping.label: {
                next(filter(None, group_by_session)).name: [
                    group and to_json_up(group.share) for group in group_by_session
                ]
                for group_by_session in groups
            }
            for grouping, groups in comparison.groups.items()
        },
        "releases": [
            {
                "name": row.name,
                "counts": [
                    sum(release.count for release in releases) for releases in row.releases_by_plan
                ],
                "margins": [
                    get_release_margin(releases[-1]) if releases else None
                    for releases in row.releases_by_plan
                ],
                "noise_ratios": row.noise_ratios,
            }
            for row in comparison.rows
        ],
    }


def configure_approve(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Record who approved the current budget, limits and plan. The app, the\n"
        "review and the report then say when any of them has changed. The plan must fit."
    )
    parser.epilog = """examples:
  dptui approve clinic.toml
  dptui approve clinic.toml --by "Privacy committee" --note "Minute 12\""""
    add_file_argument(parser)
    add_field_flags(parser, APPROVAL_FIELDS.values())
    add_json_flag(parser)


def run_approve(options: argparse.Namespace) -> int:
    by, at, note, _, plan, account = approve(
        options.file, **get_flag_values(options, APPROVAL_FIELDS.values())
    )
    if options.json:
        print_json(
            {
                "saved": True,
                "by": by,
                "account": account or by,
                "at": at,
                "note": note,
                "planned_rows": len(plan),
            }
        )
    else:
        rows = pluralize(len(plan), "planned row")
        attribution = format_attribution(format_user(by, account), at)
        print_blocks([Note(f"Approved {attribution}: the budget and {rows}.")])
    return EXIT_OK


def configure_report(parser: argparse.ArgumentParser) -> None:
    parser.description = "Write the audit report: the guarantee, risk, findings, releases, history."
    parser.epilog = """examples:
  dptui report clinic.toml
  dptui report clinic.toml --output clinic.html"""
    add_file_argument(parser)
    add_output_flags(parser, REPORT_FORMATS)


def run_report(options: argparse.Namespace) -> int:
    text = report(options.file, get_output_format(options, REPORT_FORMATS))
    emit_document(text, options.output, "the report", options.file)
    return EXIT_OK
