"""Tables that compare the cost, risk and accuracy of plans."""

from collections.abc import Callable, Iterator, Sequence

from dptui.ledger.refusals import format_overrun, format_usage_guarantee
from dptui.model.release import Release
from dptui.model.session import Session
from dptui.planning.comparison import PlanComparison, PlanSummary
from dptui.presentation.balance import (
    format_accountant_name,
    format_budget_cap,
    format_privacy_unit,
    format_remaining_budget,
    format_user_level_loss,
    get_display_digits,
)
from dptui.presentation.blocks import Block, Note, Section, Table, build_truncation_notes
from dptui.presentation.groups import format_group_label
from dptui.presentation.plan_changes import format_rows_cost
from dptui.presentation.release import format_margin_of_error
from dptui.values.formatting import (
    NOT_APPLICABLE,
    ellipsize_text,
    format_nearest,
    format_percent,
    pluralize,
)

_MAX_ROWS = 200
_MAX_HEADING_WIDTH = 24


def build_plan_comparison_sections(comparison: PlanComparison) -> list[Section]:
    views = {
        "Cost and risk": _build_cost_and_risk_blocks(comparison.plans),
        "Shares of the budget": _build_share_blocks(comparison),
        "Accuracy": _build_accuracy_blocks(comparison),
    }
    return [Section(name, blocks) for name, view in views.items() if (blocks := list(view))]


def _build_plan_table(
    first_header: str, sides: Sequence[PlanSummary], rows: Sequence[Sequence[str]]
) -> Table:
    header = (first_header, *(ellipsize_text(side.name, _MAX_HEADING_WIDTH) for side in sides))
    return Table(header, rows, "<" * len(header))


def _build_cost_and_risk_blocks(sides: Sequence[PlanSummary]) -> Iterator[Block]:
    settings: dict[str, Callable[[PlanSummary], str]] = {
        "Protects": lambda side: (
            f"{format_privacy_unit(side.balance.session)}, {side.balance.session.dataset.adjacency}"
        ),
        "Accountant": lambda side: format_accountant_name(side.balance.session),
        "Budget": lambda side: format_budget_cap(side.balance),
        "Spent": lambda side: format_usage_guarantee(
            side.balance.spent, get_display_digits(side.balance)
        ),
    }
    figures: dict[str, Callable[[PlanSummary], str]] = {
        "With the plan": lambda side: format_usage_guarantee(
            side.balance.projected, get_display_digits(side.balance)
        ),
        "User-level loss": lambda side: format_user_level_loss(side.balance).partition(": ")[2],
        "Share used": lambda side: (
            format_percent(side.balance.projected.share) + ": over" * (not side.balance.fits)
        ),
        "Remaining": lambda side: format_remaining_budget(side.balance),
        "Posterior belief bound": lambda side: format_percent(side.posterior_bound),
        "TPR at 1% FPR": lambda side: format_percent(side.true_positive_rate),
    }
    differing = {
        label: format_cell
        for label, format_cell in settings.items()
        if len(set(map(format_cell, sides))) > 1
    }
    rows = [
        (label, *map(format_cell, sides)) for label, format_cell in (differing | figures).items()
    ]
    yield _build_plan_table("", sides, [row for row in rows if any(row[1:])])
    for name, balance, *_ in sides:
        if violation := balance.first_violation:
            yield Note(
                f"{name} does not fit: {format_overrun(balance.session.budget, violation)}.", "bad"
            )
    if "Protects" in differing:
        yield Note("They protect different things, so their ε do not mean the same.", "warning")
    yield Note(
        "Risks are upper bounds after each plan: an attacker's belief from a 50% prior, and the "
        "true-positive rate (TPR) of membership inference at a 1% false-positive rate (FPR). "
        "With δ > 0, the belief bound can fail with a small probability.",
        "muted",
    )


def _build_share_blocks(comparison: PlanComparison) -> Iterator[Block]:
    """Yield a table for each grouping whose shares differ, or the first grouping if none do."""
    tables = []
    for grouping, groups in comparison.groups.items():
        rows = [
            (
                format_group_label(next(filter(None, plan_groups)), grouping),
                *(
                    format_percent(group.share) if group else NOT_APPLICABLE
                    for group in plan_groups
                ),
            )
            for plan_groups in groups[:_MAX_ROWS]
        ]
        table = _build_plan_table(f"By {grouping.label}", comparison.plans, rows)._replace(align="")
        tables.append((table, len(groups) - _MAX_ROWS))
    differing = [pair for pair in tables if any(len(set(row[1:])) > 1 for row in pair[0].rows)]
    for table, omitted_count in differing or tables[:1]:
        yield table
        yield from build_truncation_notes(omitted_count, "group")


def _build_accuracy_blocks(comparison: PlanComparison) -> Iterator[Block]:
    sides, rows = comparison.plans, comparison.rows
    for index, side in enumerate(sides[1:], 1):
        ratios = [row.noise_ratios[index] or 1 for row in rows]
        change_counts = {
            "more accurate": sum(ratio < 1 for ratio in ratios),
            "less accurate": sum(ratio > 1 for ratio in ratios),
            "added": sum(
                bool(row.releases_by_plan[index]) and not row.releases_by_plan[0] for row in rows
            ),
            "dropped": sum(
                bool(row.releases_by_plan[0]) and not row.releases_by_plan[index] for row in rows
            ),
        }
        summary = ", ".join(
            f"{pluralize(count, 'release')} {label}"
            for label, count in change_counts.items()
            if count
        )
        yield Note(f"{side.name}: {summary or 'no release gains or loses accuracy'}.")
    if rows:
        sessions = [side.balance.session for side in sides]
        cells = [
            (
                row.name,
                *map(
                    _format_accuracy_cell,
                    row.releases_by_plan,
                    row.noise_ratios,
                    sessions,
                    strict=True,
                ),
            )
            for row in rows[:_MAX_ROWS]
        ]
        yield _build_plan_table("Release", sides, cells)
        yield from build_truncation_notes(len(rows) - _MAX_ROWS, "release")
        yield Note("± is the 95% margin of error; ▲ is more accurate, and ▼ less.", "muted")


def _format_accuracy_cell(
    rows: Sequence[Release], noise_ratio: float | None, session: Session
) -> str:
    if not rows:
        return NOT_APPLICABLE
    margin, count = format_margin_of_error(rows[-1].terms, session), sum(row.count for row in rows)
    text = f"{count:,} × " * (count > 1) + margin if margin else format_rows_cost(rows)
    if noise_ratio is None or noise_ratio == 1:
        return text
    return (
        f"{text} {'▲' if noise_ratio < 1 else '▼'} {format_nearest(abs(noise_ratio - 1) * 100, 2)}%"
    )
