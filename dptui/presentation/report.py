"""The audit report, for a reader who has never seen the app.

Its order follows NIST SP 800-226: the guarantee and its unit, the mechanisms and their accuracy,
then the deployment.
"""

import hashlib
from collections.abc import Iterator

from dptui.accounting.balance import Balance, get_session_frozen_plan
from dptui.accounting.breakdown import get_peak_entries
from dptui.accounting.capacity import find_max_epsilon
from dptui.accounting.comparison import evaluate_all_methods
from dptui.accounting.unit_loss import merge_entries
from dptui.accounting.usage import BudgetUsage
from dptui.mechanisms.adjacency import ADD_REMOVE, REPLACE, ZERO_OUT
from dptui.model.session import Session
from dptui.planning.groups import list_groupings
from dptui.planning.review import list_audit_findings
from dptui.presentation import glossary, review, risk
from dptui.presentation.approval import build_approval_blocks
from dptui.presentation.balance import (
    build_limit_blocks,
    build_max_epsilon_row,
    build_method_comparison_table,
    build_partition_blocks,
    build_period_blocks,
    build_user_level_row,
    format_privacy_unit,
    format_remaining_budget,
    get_display_digits,
)
from dptui.presentation.blocks import Block, Heading, KeyValueList, Note, Section, Table
from dptui.presentation.disclosure_gaps import build_disclosure_gap_blocks
from dptui.presentation.documents import format_document
from dptui.presentation.groups import build_group_blocks
from dptui.presentation.history import build_full_history
from dptui.presentation.release_table import build_release_tables
from dptui.presentation.report_summary import build_report_summary, format_budget_guarantee
from dptui.presentation.studies import build_ledger_study_blocks
from dptui.presentation.timeline import Timeline, build_forecast_notes
from dptui.services.status import find_presence_revealing_release, get_guaranteed_adjacency
from dptui.values.formatting import (
    format_nearest,
    format_percent,
    format_rounded_up,
    pluralize,
)
from dptui.values.version import __version__

_MAX_COMPARED_ENTRIES = 5_000
_MAX_TAG_FAMILIES = 5
_ADJACENCY_DESCRIPTIONS = {
    ADD_REMOVE: "whether a record is in the data at all is hidden",
    REPLACE: "what a record says is hidden, but the number of records is not",
    ZERO_OUT: "a record cannot be told from a blank one, but the number of records is not hidden",
}


def format_report(session: Session, file_name: str, file_text: str, format: str) -> str:
    """Return the audit report of `session`.

    Args:
        session: The session to report on.
        file_name: The name of the session file, as the report displays it.
        file_text: The exact text that `session` was parsed from; the report states its SHA-256.
        format: One of `REPORT_FORMATS`.

    Raises:
        InputError: `format` is not supported.
    """
    balance = Balance(session)
    review_findings, stages = list_audit_findings(balance), risk.compute_risk_stages(balance)
    chapters = {
        "The guarantee": _build_guarantee_section(balance),
        "Who is protected": _build_privacy_unit_section(session),
        "What the guarantee means": risk.build_risk_figures(balance, stages),
        "How the budget is shared": _build_shares_section(balance),
        "Composition: how releases add up": _build_composition_section(balance),
        "Findings": review.build_finding_blocks(review_findings),
        "Releases, noise and accuracy": [
            *build_release_tables(balance),
            *build_ledger_study_blocks(session),
        ],
        "Approval": build_approval_blocks(session) if session.approvals else [],
        "History": build_full_history(session),
        "What is left unstated": build_disclosure_gap_blocks(session),
        "Glossary": [KeyValueList(list(glossary.select_glossary_terms(session).items()))],
        "About this report": _build_provenance_section(file_name, file_text),
    }
    sections = [Section("Summary", list(build_report_summary(balance, stages, review_findings)))]
    for heading, chapter in chapters.items():
        if blocks := list(chapter):
            sections.append(Section(f"{len(sections)}. {heading}", blocks))
    return format_document(f"Privacy report: {session.name or file_name}", sections, format)


def _build_guarantee_section(balance: Balance) -> Iterator[Block]:
    session, budget = balance.session, balance.session.budget
    native_parameter = balance.scope.rule.native_symbol
    if native_parameter:
        yield Note(
            f"The guarantee is kept in {native_parameter}, its native parameter. The (ε, δ) "
            f"beside it is a conversion: the same {native_parameter} gives a smaller ε at a "
            "larger δ, so compare two ε only at the same δ."
        )
    else:
        yield Note(
            "The guarantee is (ε, δ)-differential privacy: one person's data can make any result "
            "at most e^ε times as likely, plus an additive term δ."
        )

    if period_unit := budget.per:
        unit = format_privacy_unit(session)
        yield Note(
            f"The budget renews: it holds for each {period_unit}'s data, so the totals are per "
            f"{unit}, in the {period_unit} with the highest loss. A release is charged to every "
            f"{period_unit} in its data window, and a person who is in several has a higher loss."
        )

    def format_total_row(label: str, usage: BudgetUsage) -> list[str]:
        native_totals = [usage.mu if usage.rho is None else usage.rho] if native_parameter else []
        totals = (
            format_rounded_up(total, get_display_digits(balance))
            for total in (*native_totals, usage.epsilon)
        )
        return [label, *totals, format_rounded_up(usage.delta), format_percent(usage.share)]

    yield Table(
        [
            "Total",
            *([native_parameter] if native_parameter else []),
            "ε",
            "at δ",
            "Share of budget",
        ],
        [
            format_total_row("Spent", balance.spent),
            format_total_row("Spent and planned", balance.projected),
        ],
    )
    detail_rows = [
        ("Budget", format_budget_guarantee(balance)),
        ("Remaining after the plan", format_remaining_budget(balance)),
    ]
    if budget.per:
        detail_rows.append(build_user_level_row(balance))
    if budget.delta_reserve:
        detail_rows.append(
            ("δ reserve", f"{format_nearest(budget.delta_reserve)}, for releases that add a δ")
        )
    if not balance.scope.rule.sums_epsilons and balance.fits and find_max_epsilon(balance):
        detail_rows.append(build_max_epsilon_row(balance))
    yield KeyValueList(detail_rows)
    if session.latest_release:
        yield from build_forecast_notes(balance)
        yield Timeline(balance).build_chart()


def _build_shares_section(balance: Balance) -> Iterator[Block]:
    """Yield the usage by period, limit and tag. Yields nothing if the session has none."""
    yield from build_period_blocks(balance)
    yield from build_limit_blocks(balance)
    families = [grouping for grouping in list_groupings(balance.session) if grouping.kind == "tag"]
    for family in families[:_MAX_TAG_FAMILIES]:
        yield from build_group_blocks(balance, family)
    if families:
        yield Note("Each group's share is what its releases would cost alone.", "muted")


def _build_privacy_unit_section(session: Session) -> Iterator[Block]:
    dataset = session.dataset
    unit = dataset.unit or "person"
    adjacency_text = (
        f"{dataset.adjacency}: {_ADJACENCY_DESCRIPTIONS[get_guaranteed_adjacency(session)]}"
    )
    if revealing_release := find_presence_revealing_release(session):
        adjacency_text += f', because "{revealing_release.name}" is randomized response'
    bound = f"each {unit} is taken to have at most {pluralize(dataset.appearances, 'record')}"
    if dataset.appearances > 1:
        bound += ", and every total covers all of them (group privacy)"
    records = f"{dataset.records or 0:,}"
    if dataset.is_size_private:
        records = "withheld, as the exact count would reveal whether a record is present"
    yield KeyValueList(
        [
            ("Privacy unit", format_privacy_unit(session) if dataset.unit else "not stated"),
            ("Adjacency", adjacency_text),
            ("Contribution bound", bound),
            ("Records", records if dataset.records else "not stated"),
            ("Audience", dataset.audience or "not stated"),
        ]
    )


def _build_composition_section(balance: Balance) -> Iterator[Block]:
    session = balance.session
    rule = balance.scope.rule
    yield Note(f"Accountant: {rule.label}. {rule.explanation}")
    if balance.projected.order and session.latest_release:
        yield Note(f"The Rényi order is {format_nearest(balance.projected.order)}.")
    if plan := get_session_frozen_plan(session):
        size = pluralize(sum(row.count for row in plan), "release")
        yield Note(f"The plan is frozen at {size}, all of which the total includes.")
    if balance.projected.method and session.latest_release:
        yield Note(f"The method that bounds the total: {balance.projected.method}.")
    if partition_blocks := list(build_partition_blocks(balance)):
        yield Heading("Parallel composition")
        yield Note(
            "Some releases read only one partition of the data. Partitions of the same attribute "
            "are assumed to hold different people, so the total is the worst case over the "
            "partitions that one person can be in."
        )
        yield from partition_blocks
    if session.latest_release:
        yield from _build_method_comparison(balance)


def _build_method_comparison(balance: Balance) -> Iterator[Block]:
    yield Heading("The same releases by other methods")
    if len(merge_entries(get_peak_entries(balance))) > _MAX_COMPARED_ENTRIES:
        yield Note("Left out for so long a ledger; dptui status --compare gives them.", "muted")
        return
    yield Note("For comparison only: the accountant above is the one that enforces the budget.")
    outcomes = [
        outcome for outcome in evaluate_all_methods(balance, None) if outcome.epsilon is not None
    ]
    table = build_method_comparison_table(outcomes, balance.session)
    rows = [(*row[:3], row[-1]) for row in table.rows]
    yield Table((*table.header[:3], table.header[-1]), rows, "<>><", table.marked_index)


def _build_provenance_section(file_name: str, file_text: str) -> Iterator[Block]:
    digest = hashlib.sha256(file_text.encode()).hexdigest()
    yield KeyValueList(
        [
            ("Session file", file_name),
            ("SHA-256", digest),
            ("Written by", f"dptui {__version__}"),
        ]
    )
    yield Note(
        "Every figure is derived from that file. dptui does not see the data or draw the noise, so "
        "it cannot confirm that a release was made as recorded. Costs, noise and risks are rounded "
        "up, and what remains is rounded down."
    )
    yield Note(
        "The topics follow NIST SP 800-226, Guidelines for Evaluating Differential Privacy "
        "Guarantees. This report claims no compliance with it.",
        "muted",
    )
