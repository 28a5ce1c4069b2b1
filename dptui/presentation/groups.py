"""Bar charts of the budget usage of groups of releases."""

from collections.abc import Sequence

from dptui.accounting.balance import Balance
from dptui.accounting.usage import compute_budget_share
from dptui.model.release import Release
from dptui.planning.groups import Grouping, ReleaseGroup, compute_group_subtotals
from dptui.presentation.balance import format_period_run
from dptui.presentation.blocks import Bar, BarChart, Block, build_truncation_notes
from dptui.values.formatting import format_percent, format_rounded_up
from dptui.values.rounding import Real, to_float_up

_MAX_BARS = 60


def format_group_label(group: ReleaseGroup, grouping: Grouping) -> str:
    """Return the label of `group`. A tag omits its family, which is in the chart title."""
    if group.period_balance:
        return format_period_run(group.period_balance, "period")
    if not group.name:
        return f"no {grouping.label}"
    return group.name.split("/", 1)[-1] if grouping.kind == "tag" else group.name


def build_group_bar(group: ReleaseGroup, grouping: Grouping, balance: Balance) -> Bar:
    """Return a bar whose full width is the budget and whose track ends at the group's limit."""

    def get_bar_length(amount: Real) -> float:
        return min(to_float_up(compute_budget_share(amount, balance.cap)), 1.0)

    spent = get_bar_length(group.spent)
    cap = "" if group.cap is None else f" of {format_rounded_up(group.cap)}"
    return Bar(
        format_group_label(group, grouping),
        spent,
        max(get_bar_length(group.projected) - spent, 0.0),
        f"{format_percent(group.share)}, {balance.unit} {format_rounded_up(group.projected)}{cap}"
        + ": over" * (not group.fits),
        1.0 if group.cap is None else get_bar_length(group.cap),
        "plain" if group.fits else "bad",
    )


def build_group_blocks(
    balance: Balance, grouping: Grouping, rows: Sequence[Release] | None = None
) -> list[Block]:
    groups = compute_group_subtotals(balance, grouping, rows)
    return [
        build_group_chart(balance, grouping, groups[:_MAX_BARS]),
        *build_truncation_notes(len(groups) - _MAX_BARS, "group"),
    ]


def build_group_chart(
    balance: Balance, grouping: Grouping, groups: Sequence[ReleaseGroup] | None = None
) -> BarChart:
    """Return a bar chart of `groups`, by default all groups of `grouping`."""
    groups = compute_group_subtotals(balance, grouping) if groups is None else groups
    bars = [build_group_bar(group, grouping, balance) for group in groups]
    return BarChart(f"Share of the budget by {grouping.label}", bars, ("spent", "planned"))
