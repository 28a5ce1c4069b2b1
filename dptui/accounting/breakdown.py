"""A balance broken down by release, tag, partition, period or allowance window."""

import datetime as dt
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable
from copy import replace
from fractions import Fraction
from itertools import pairwise
from typing import NamedTuple

from dptui.accounting.accountants.additive import AdditiveAccountant
from dptui.accounting.accountants.base import Accountant
from dptui.accounting.balance import Balance, create_sub_balance
from dptui.accounting.charge import Charge, create_charge, create_trial_charge, list_entries
from dptui.accounting.measures import ZcdpMeasure
from dptui.accounting.parallel_composition import PartitionPath
from dptui.accounting.periods import find_overlapping_queries
from dptui.accounting.unit_loss import QueryEntry, build_unit_loss, merge_entries
from dptui.accounting.usage import BudgetUsage
from dptui.losses.tree import PrivacyLoss
from dptui.model.release import PLANNED, SPENT, Release
from dptui.model.session import Session
from dptui.values.date_ranges import DateRange
from dptui.values.memoization import memoize_on_instance
from dptui.values.rounding import Real
lazy from dptui.losses.composition import tight

type _SegmentUsages = list[tuple[DateRange, Callable[[], BudgetUsage]]]
type Subtotal = tuple[PartitionPath, Real, bool]
"""A partition's path, its worst-case total, and whether the worst-case privacy unit is in it."""

_MAX_PLD_SUBTOTAL_WORK = 2_000
"""Partitions × distinct entries. Above it, partitions are compared by ρ, which is additive."""


class PeriodBalance(NamedTuple):
    """The usage of consecutive periods that are read by the same queries."""

    span: DateRange
    count: int | None  # type: ignore[assignment]
    """The number of periods, or None if `span` is unbounded."""
    spent: BudgetUsage
    projected: BudgetUsage


def restrict_to_releases(balance: Balance, rows: Iterable[Release]) -> Balance:
    """Return the balance of `rows` alone, under the same rule and against the same cap."""
    return create_sub_balance(balance, replace(balance.scope, plan=()), rows)


def restrict_to_periods(balance: Balance, span: DateRange) -> Balance:
    """Return the balance of the periods that overlap `span`."""
    return Balance(balance.session, replace(balance.scope, span=span), balance.as_of)


def restrict_to_allowance(balance: Balance, day: dt.date) -> Balance:
    """For a limit that resets, return the balance of the allowance that contains `day`."""
    window = DateRange(day.toordinal(), day.toordinal())
    return Balance(balance.session, replace(balance.scope, window=window), balance.as_of)


def get_spent_in_period(balance: Balance, usage: BudgetUsage) -> BudgetUsage:
    """Return the spent usage in the period and the allowance window of `usage`."""
    if (usage.period, usage.window) == (balance.spent.period, balance.spent.window):
        return balance.spent
    scope = replace(balance.scope, span=usage.period, window=usage.window)
    return scope.compute_usage(
        balance.charges[: balance.first_planned_index], includes_unused_plan=False
    )


def find_peak_period(balance: Balance, row: Release) -> DateRange | None:
    """Return the period with the highest projected usage among those that `row` reads."""
    scope = balance.scope
    if not scope.budget.per:
        return None
    return scope.compute_usage(balance.charges, [create_trial_charge(row, scope.dataset)]).period


@memoize_on_instance
def get_peak_accountant(balance: Balance) -> Accountant:
    """Return the accountant of the period with the highest projected usage."""
    if len(balance.filters) == 1:
        return balance.filters[0].accountant
    period = balance.projected.period
    return next(
        privacy_filter.accountant
        for privacy_filter in balance.filters
        if privacy_filter.period == period
    )


@memoize_on_instance
def get_peak_entries(balance: Balance) -> list[QueryEntry]:
    """Return the queries that read the period with the highest projected usage."""
    return [(c.terms, count) for c in balance.charges if (count := _count_in_peak(balance, c))]


def compute_release_share(balance: Balance, row: Release) -> Fraction | None:
    """Return the fraction of the cap that `row` uses in the peak period, if costs are linear."""
    accountant = get_peak_accountant(balance)
    is_linear = balance.unit == balance.scope.rule.unit and balance.cap
    if not (is_linear and isinstance(accountant, AdditiveAccountant)):
        return None
    count = _count_in_peak(balance, create_charge(row, balance.scope.dataset))
    return accountant.get_cost(row.terms)[0] * count / balance.cap if count else Fraction(0)


def _count_in_peak(balance: Balance, charge: Charge) -> int:
    calendar = balance.scope.budget.calendar
    if charge.count and calendar and (period := balance.projected.period):
        return len(find_overlapping_queries(charge, calendar, period))
    return charge.count


def build_plan_loss(session: Session, *statuses: str) -> PrivacyLoss:
    """Return one privacy unit's loss in the peak period, from the releases with `statuses`.

    `statuses` defaults to spent and planned.
    """
    rows = [row for row in session.releases if row.status in (statuses or (SPENT, PLANNED))]
    if session.budget.per:
        return build_unit_loss(
            get_peak_entries(restrict_to_releases(Balance(session), rows)), session.dataset
        )
    charges = (create_charge(row, session.dataset) for row in rows)
    return build_unit_loss(list_entries(charges), session.dataset)


def list_period_balances(balance: Balance, max_count: int | None = None) -> list[PeriodBalance]:
    """Return the balance of every period segment that a release reads, in date order.

    Of more than `max_count` segments, return the peak and those nearest to `balance.as_of`.
    """
    scope, charges = balance.scope, balance.charges
    calendar = scope.budget.calendar
    if calendar is None:
        return []
    spent = scope.list_period_usages(
        (c for c in charges if not c.is_planned), includes_unused_plan=False
    )
    planned = scope.list_period_usages(charges)
    boundaries = sorted(
        {day for segment, _ in (*spent, *planned) for day in (segment.first, segment.last + 1)}
    )
    spans = [
        DateRange(first, after - 1)
        for first, after in pairwise(boundaries)
        if _find_usage_function(planned, first)
    ]
    today, peak_day = balance.as_of.toordinal(), (balance.projected.period or DateRange()).first

    def get_distance(span: DateRange) -> tuple[bool, int]:
        return not span.first <= peak_day <= span.last, max(span.first - today, today - span.last)

    def evaluate_span(span: DateRange) -> PeriodBalance:
        first, last = calendar.get_period_indices(span)
        get_empty_usage = scope.create_accountant((), ()).get_usage
        usages = (
            (_find_usage_function(segments, span.first) or get_empty_usage)()
            for segments in (spent, planned)
        )
        return PeriodBalance(span, last - first + 1 if span.is_bounded else None, *usages)

    return [evaluate_span(span) for span in sorted(sorted(spans, key=get_distance)[:max_count])]


def _find_usage_function(segments: _SegmentUsages, day: int) -> Callable[[], BudgetUsage] | None:
    index = bisect_right(segments, day, key=lambda segment: segment[0].first)
    return next(
        (get_usage for segment, get_usage in segments[index - 1 : index] if day <= segment.last),
        None,
    )


def compute_partition_subtotals(balance: Balance) -> tuple[str, list[Subtotal]]:
    """Return the unit (such as ε) and a subtotal for each partition, in the peak period."""
    session, accountant = balance.session, get_peak_accountant(balance)
    if isinstance(accountant, AdditiveAccountant):
        return balance.scope.rule.unit, list(accountant.get_subtotals())
    entries = merge_entries(get_peak_entries(balance))
    entries_by_path: dict[PartitionPath, list[QueryEntry]] = defaultdict(list)
    for parameters, count in entries:
        for depth in range(2, len(parameters.path) + 1, 2):
            entries_by_path[parameters.path[:depth]].append((parameters, count))
    if len(entries_by_path) * len(entries) > _MAX_PLD_SUBTOTAL_WORK:
        zcdp_accountant = AdditiveAccountant(ZcdpMeasure(session.budget, session.dataset))
        return "ρ", list(zcdp_accountant.compose_all(entries).get_subtotals())
    return "ε", _compute_pld_subtotals(session, entries, entries_by_path)


def _compute_pld_subtotals(
    session: Session,
    entries: list[QueryEntry],
    entries_by_path: dict[PartitionPath, list[QueryEntry]],
) -> list[Subtotal]:
    """PLD ε is not additive, so partitions are ranked together with all overlapping queries."""
    dataset = session.dataset
    delta = session.budget.unreserved_delta

    def compute_epsilon(selected: list[QueryEntry]) -> Real:
        loss = build_unit_loss(selected, dataset, can_move=False)
        return tight.compute_epsilon_bound(loss, delta).epsilon

    def compute_overlapping_epsilon(part: PartitionPath) -> Real:
        return compute_epsilon(
            [entry for entry in entries if not _are_disjoint(entry[0].path, part)]
        )

    siblings: dict[PartitionPath, list[PartitionPath]] = defaultdict(list)
    for part in sorted(entries_by_path):
        siblings[part[:-1]].append(part)
    worst_paths: set[PartitionPath] = {()}
    for partition, parts in sorted(siblings.items()):
        if partition[:-1] in worst_paths:
            worst_paths.add(max(parts, key=compute_overlapping_epsilon))
    return [
        (part, compute_epsilon(entries_by_path[part]), part in worst_paths)
        for part in sorted(entries_by_path)
    ]


def _are_disjoint(first: PartitionPath, second: PartitionPath) -> bool:
    """Whether the paths first differ in a partition name, rather than in a partitioning name."""
    pairs = enumerate(zip(first, second, strict=False))
    return next((level % 2 == 1 for level, (a, b) in pairs if a != b), False)
