"""Comparison of plans by cost, risk, budget share per group and accuracy."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

from dptui.accounting.balance import Balance
from dptui.accounting.risk import compute_projected_risk
from dptui.model.release import Release
from dptui.model.session import Session
from dptui.model.tags import split_tag_path
from dptui.numerics.cancellation import raise_if_cancelled
from dptui.planning import alternatives
from dptui.planning.differences import diff_releases, get_row_key, group_by_row_key
from dptui.planning.groups import (
    Grouping,
    ReleaseGroup,
    compute_group_subtotals,
    get_release_margin,
    list_groupings,
)
from dptui.values.errors import locate_errors
from dptui.values.rounding import Real, to_float_up

FALSE_POSITIVE_RATE = Fraction(1, 100)
CURRENT_PLAN_NAME = "The plan"
_NOISE_RATIO_TOLERANCE = 1e-4


class PlanSummary(NamedTuple):
    name: str
    balance: Balance
    posterior_bound: Real
    """The bound on an attacker's posterior belief after the plan, from a prior of 50%."""
    true_positive_rate: Real
    """The maximum membership inference TPR at `FALSE_POSITIVE_RATE`."""


class ComparisonRow(NamedTuple):
    """A release that differs between the compared plans."""

    name: str
    releases_by_plan: list[Sequence[Release]]
    noise_ratios: list[float | None]
    """Each plan's noise divided by the first plan's; None if they are not comparable."""


class PlanComparison(NamedTuple):
    plans: list[PlanSummary]
    groups: dict[Grouping, list[list[ReleaseGroup | None]]]
    """For each grouping and group, the subtotal in each plan."""
    rows: list[ComparisonRow]
    """Sorted by decreasing change in noise."""


def summarize_plan(name: str, session: Session) -> PlanSummary:
    balance = Balance(session)
    risk = compute_projected_risk(balance)
    return PlanSummary(
        name, balance, risk.compute_posterior_bound(), risk.compute_tpr(FALSE_POSITIVE_RATE)
    )


def summarize_alternatives(session: Session, names: Sequence[str] = ()) -> list[PlanSummary]:
    """Summarize the current plan, then the alternatives in `names` (default: all)."""
    selected = [
        alternatives.get_alternative(session, name) for name in names
    ] or session.alternatives
    plans = [summarize_plan(CURRENT_PLAN_NAME, session)]
    for name, *_ in selected:
        with locate_errors(f'alternative "{name}"'):
            plans.append(summarize_plan(name, alternatives.adopt_alternative(session, name)))
    return plans


def compare_plans(plans: Sequence[PlanSummary]) -> PlanComparison:
    """Compare each of `plans` with the first."""
    all_groupings = dict.fromkeys(
        grouping for plan in plans for grouping in list_groupings(plan.balance.session)
    )
    return PlanComparison(
        list(plans),
        {grouping: _align_groups(plans, grouping) for grouping in all_groupings},
        _list_changed_rows(plans),
    )


def _align_groups(
    plans: Sequence[PlanSummary], grouping: Grouping
) -> list[list[ReleaseGroup | None]]:
    groups_by_plan = [
        {
            split_tag_path(group.name): group
            for group in compute_group_subtotals(plan.balance, grouping)
        }
        for plan in plans
    ]
    return [
        [mapping.get(key) for mapping in groups_by_plan]
        for key in dict.fromkeys(k for x in groups_by_plan for k in x)
    ]


def _list_changed_rows(plans: Sequence[PlanSummary]) -> list[ComparisonRow]:
    first, *others = (plan.balance.session for plan in plans)
    changed = {
        get_row_key((new or old)[0]): name
        for other in others
        for name, old, new in diff_releases(first.releases, other.releases, first.dataset.adjacency)
    }
    rows_by_plan = [group_by_row_key(plan.balance.rows) for plan in plans]
    rows = []
    for key, name in changed.items():
        raise_if_cancelled()
        releases: list[Sequence[Release]] = [mapping.get(key, []) for mapping in rows_by_plan]
        rows.append(
            ComparisonRow(
                name, releases, [_compute_noise_ratio(releases[0], plan) for plan in releases]
            )
        )
    return sorted(rows, key=lambda row: -max(abs(math.log(x or 1)) for x in row.noise_ratios))


def _compute_noise_ratio(old: Sequence[Release], new: Sequence[Release]) -> float | None:
    """Compare the last row of each sequence; earlier rows are spends common to both plans."""
    if not (old and new):
        return None
    before, after = get_release_margin(old[-1]), get_release_margin(new[-1])
    if before is None or after is None or not (before and after):
        first, second = old[-1].mechanism, new[-1].mechanism
        if first.values().keys() != second.values().keys() or first.name != second.name:
            return None
        before, after = to_float_up(first.noise_level), to_float_up(second.noise_level)
    return 1.0 if abs(after / before - 1) < _NOISE_RATIO_TOLERANCE else after / before
