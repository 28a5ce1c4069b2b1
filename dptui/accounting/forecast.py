"""Forecasts the date of budget exhaustion by extrapolating the repeating releases."""

import datetime as dt
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from copy import replace
from functools import cache

from dptui.accounting.balance import Balance
from dptui.accounting.breakdown import get_peak_accountant
from dptui.accounting.charge import Charge, create_charge, list_entries
from dptui.accounting.schedule import get_schedule
from dptui.accounting.unit_loss import merge_entries
from dptui.accounting.usage import BudgetUsage
from dptui.model.release import PLANNED, SPENT, VOID, Release
from dptui.model.session import Session
from dptui.numerics.search import find_max_integer
from dptui.values.errors import InputError

_HORIZON_DAYS = 36_525
_RENEWING_HORIZON_DAYS = 732
"""The horizon of a renewing budget: two years, which include at least one whole period."""
_MAX_NUMERICAL_PERIODS = 12
_DAY = dt.timedelta(days=1)


def forecast_exhaustion(balance: Balance) -> tuple[dt.date, BudgetUsage | None] | None:
    """Return the date of the first release that would not fit, and the usage it would reach.

    The result is None if there is no forecast within the horizon. The usage is None if the
    accountant has no bound for further repeats.
    """
    if not balance.fits:
        schedule = get_schedule(balance)
        violation_index = schedule.find_first_violating_step() if schedule.is_dated else None
        due = None if violation_index is None else schedule.get_due_date(violation_index)
        return (
            (due, schedule.find_violation_after(violation_index + 1))
            if due and violation_index is not None
            else None
        )
    scope = balance.scope
    if (
        len(balance.filters) > _MAX_NUMERICAL_PERIODS
        and not get_peak_accountant(balance).has_fixed_costs
    ):
        return None
    repeating = list(_iter_series_tails(balance.session))
    try:
        start = min(row.get_due_date(row.count) or dt.date.max for row in repeating)
    except OverflowError, ValueError:  # nothing repeats, or only past the year 9999
        return None
    horizon = _HORIZON_DAYS if scope.has_single_accountant else _RENEWING_HORIZON_DAYS
    horizon = min(horizon, (dt.date.max - start).days - 366)
    plan = balance.charges
    if scope.has_single_accountant:
        plan = [Charge(*entry) for entry in merge_entries(list_entries(plan))]

    @cache
    def compute_usage_with(extra_counts: tuple[int, ...]) -> BudgetUsage:
        extra_charges = [
            create_charge(row, scope.dataset).slice_queries(row.count, extra_count)
            for row, extra_count in zip(repeating, extra_counts, strict=True)
        ]
        extra_charges = [charge for charge in extra_charges if charge.count]
        return scope.compute_usage([*plan, *extra_charges], extra_charges)

    def compute_usage_after(days: int) -> BudgetUsage:
        end = start + dt.timedelta(days=days)
        return compute_usage_with(tuple(_count_extra_repeats(row, end) for row in repeating))

    try:
        if horizon <= 0 or compute_usage_after(horizon).fits:
            return None
        days = bisect_left(range(1, horizon), True, key=lambda n: not compute_usage_after(n).fits)
        return start + days * _DAY, compute_usage_after(days + 1)
    except InputError:  # the frozen plan's accountant has no bound for further repeats
        return start, None


def _iter_series_tails(session: Session) -> Iterator[Release]:
    """Yield the last repeating row of each series, with `count` extended to the series' end.

    A series is the rows of one name and partition, which result from adjusting, skipping or
    spending one step of a repeating row.
    """
    series: dict[object, list[Release]] = defaultdict(list)
    names = {row.name for row in session.releases if row.repeat and row.status == PLANNED}
    for row in session.releases:
        if row.name in names and row.date and row.status != VOID:
            series[row.name, row.terms.path].append(row)
    for rows in series.values():
        repeating = [row for row in rows if row.repeat and row.status == PLANNED]
        starts = sorted((row.date or dt.date.min, row.repeat) for row in repeating)
        last_start = {repeat: start for start, repeat in starts}
        others = (row for row in rows if not row.repeat or row.status == SPENT)
        end = max(map(_get_last_date, others), default=dt.date.min)
        for row in repeating:
            if _get_last_date(row) >= last_start[row.repeat]:
                day_after = min(end, dt.date.max - _DAY) + _DAY
                yield replace(row, count=row.count + _count_extra_repeats(row, day_after))


def _get_last_date(row: Release) -> dt.date:
    return row.get_due_date(row.count - 1) or dt.date.min


def _count_extra_repeats(row: Release, before: dt.date) -> int:
    def is_due(n: int) -> bool:
        try:
            return (row.get_due_date(row.count + n - 1) or before) < before
        except OverflowError, ValueError:
            return False

    return find_max_integer(is_due, _HORIZON_DAYS)
