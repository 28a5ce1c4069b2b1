"""The report's first page: a summary for a review committee."""

from collections.abc import Iterator, Sequence
from heapq import nlargest

from dptui.accounting.balance import Balance, get_epsilon_budget
from dptui.ledger.refusals import format_usage_guarantee
from dptui.model.release import PLANNED, SPENT, VOID
from dptui.model.session import Session
from dptui.planning.differences import group_by_row_key
from dptui.planning.groups import (
    Grouping,
    compute_group_subtotals,
    get_release_margin,
    list_groupings,
)
from dptui.planning.review import AuditFinding
from dptui.presentation import risk
from dptui.presentation.approval import build_approval_blocks
from dptui.presentation.balance import (
    build_user_level_row,
    build_violation_note,
    format_per_unit_suffix,
    get_display_digits,
)
from dptui.presentation.blocks import (
    Block,
    Heading,
    KeyValueList,
    Note,
    Table,
    build_truncation_notes,
)
from dptui.presentation.groups import build_group_chart
from dptui.presentation.release import format_margin_of_error
from dptui.presentation.review import format_finding
from dptui.services.status import find_presence_revealing_release
from dptui.values.formatting import (
    NOT_APPLICABLE,
    format_nearest,
    format_percent,
    format_rounded_up,
    pluralize,
)

_MAX_GROUPS = 6
_MAX_ROWS = 4


def build_report_summary(
    balance: Balance, stages: Sequence[risk.RiskStage], findings: Sequence[AuditFinding]
) -> Iterator[Block]:
    yield Note(
        "These results are released with differential privacy: random noise limits what they "
        "reveal about any one person. Each uses part of a fixed budget of privacy loss, ε, and "
        "the smaller the loss, the stronger the protection. The terms are explained near the end."
    )
    yield KeyValueList(list(_iter_guarantee_rows(balance)))
    if balance.fits:
        share, period = format_percent(balance.projected.share), balance.projected.period
        period_clause = f" in {period}, the peak period" if period else ""
        yield Note(
            f"Spent and planned releases take {share} of the budget{period_clause}, and fit.",
            "good",
        )
    else:
        yield build_violation_note(balance)
    final_stages = [stage for stage in stages if stage.label != "Now"] or list(stages)
    yield from risk.build_risk_notes(balance, final_stages)
    if findings:
        titles = " ".join(f"{format_finding(finding).title}." for finding in findings)
        yield Note(f"The review has {pluralize(len(findings), 'finding')}: {titles}", "warning")
    yield from _build_share_blocks(balance)
    yield from _build_largest_margins_table(balance.session)
    if balance.session.approvals:
        yield Heading("Approval, and what has changed since")
    yield from build_approval_blocks(balance.session, _MAX_ROWS)


def format_budget_guarantee(balance: Balance) -> str:
    budget, digits = balance.session.budget, get_display_digits(balance)
    delta_clause = f"at δ {format_rounded_up(budget.delta, 10)}"
    unit_suffix = format_per_unit_suffix(balance.session)
    if budget.rho is None:
        return f"ε {format_rounded_up(budget.epsilon, 10)} {delta_clause}{unit_suffix}"
    epsilon = format_rounded_up(get_epsilon_budget(budget), digits)
    converted = f", which converts to ε {epsilon} {delta_clause}"
    return f"ρ {format_rounded_up(budget.rho, digits)}{unit_suffix}{converted * bool(budget.delta)}"


def _iter_guarantee_rows(balance: Balance) -> Iterator[tuple[str, str]]:
    session, digits = balance.session, get_display_digits(balance)
    unit, period_unit = session.dataset.unit, session.budget.per
    protected = f"each {unit}" if unit else "not stated"
    if period_unit:
        protected = f"each {unit or 'person'}'s data of one {period_unit}"
    if find_presence_revealing_release(session):
        protected += ": the answers, but not who is in the data"
    yield "Protected", protected
    yield "Budget", format_budget_guarantee(balance)
    yield "Releases", _format_status_counts(session)
    spent = format_usage_guarantee(balance.spent, digits) + format_per_unit_suffix(session)
    yield "Spent so far", spent if session.has_spend_history else "nothing"
    yield (
        "With the plan",
        format_usage_guarantee(balance.projected, digits) + format_per_unit_suffix(session),
    )
    if period_unit:
        yield build_user_level_row(balance)


def _format_status_counts(session: Session) -> str:
    totals = {
        label: sum(row.count for row in session.get_releases_by_status(status))
        for status, label in ((SPENT, "spent"), (PLANNED, "planned"), (VOID, "voided"))
    }
    return ", ".join(f"{total:,} {label}" for label, total in totals.items() if total) or "none"


def _build_share_blocks(balance: Balance) -> Iterator[Block]:
    """Yield the largest shares by the first tag family, else by partition, else by release."""
    candidates = (
        candidate
        for candidate in list_groupings(balance.session)
        if candidate.kind in ("tag", "part")
    )
    grouping = next(candidates, Grouping("release", "release"))
    if (
        grouping.kind == "release"
        and not 1 < len(group_by_row_key(balance.rows)) <= 2 * _MAX_GROUPS
    ):
        return
    groups = compute_group_subtotals(balance, grouping)
    largest_indices = nlargest(
        _MAX_GROUPS, range(len(groups)), key=lambda index: groups[index].share
    )
    yield build_group_chart(balance, grouping, [groups[index] for index in sorted(largest_indices)])
    yield from build_truncation_notes(len(groups) - len(largest_indices), "group")


def _build_largest_margins_table(session: Session) -> Iterator[Block]:
    largest_margin_rows = (
        max(same_name_rows, key=lambda row: get_release_margin(row) or 0)
        for same_name_rows in group_by_row_key(session.releases).values()
    )
    rows = nlargest(
        _MAX_ROWS,
        filter(get_release_margin, largest_margin_rows),
        key=lambda row: get_release_margin(row) or 0,
    )
    if not rows:
        return
    column_count = 3 if any(row.target_margin for row in rows) else 2
    cells = (
        (
            row.name,
            format_margin_of_error(row.terms, session),
            f"±{format_nearest(row.target_margin)}" if row.target_margin else NOT_APPLICABLE,
        )
        for row in rows
    )
    yield Heading("The least accurate releases")
    header = ("Release", "95% margin, in its own units", "Target")
    yield Table(header[:column_count], [row[:column_count] for row in cells])
