"""How many more queries, or how large a query, the remaining budget admits."""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import cache

from dptui.accounting.accountants.base import Accountant
from dptui.accounting.balance import Balance
from dptui.accounting.charge import Charge, create_trial_charge
from dptui.accounting.scope import PrivacyFilter
from dptui.accounting.usage import BudgetUsage, select_highest_usage
from dptui.losses.bounds import ZERO, UnsupportedBoundError
from dptui.mechanisms.privacy_parameters import PrivacyParameters, make_declared_parameters
from dptui.model.release import Release
from dptui.numerics.search import find_max_feasible, find_max_integer
from dptui.values.date_ranges import DataWindow, DateRange
from dptui.values.errors import InputError
from dptui.values.memoization import memoize_on_instance
from dptui.values.rounding import Real, round_down, to_float_up
lazy from dptui.losses.inversion import find_max_count_within_epsilon

_MIN_AMOUNT, _MAX_AMOUNT = 1e-99, 1e99


def find_max_count(accountant: Accountant, parameters: PrivacyParameters) -> int | None:
    """Return how many more queries with `parameters` fit `accountant`; None if their cost is 0.

    Raises:
        InputError: The accountant has no bound for `parameters`.
    """
    usage = accountant.get_usage()
    if not usage.fits:
        return 0
    search = accountant.prepare_count_search(parameters)
    if search is None:
        return None
    if search.predicate:
        try:
            return find_max_integer(search.predicate, search.upper_bound, search.guess)
        except UnsupportedBoundError:
            if not search.allows_interpolation:
                raise

    # ε² is nearly additive, so the square root of its increase is a power law of the count.
    def compute_increase(epsilon: Real | None) -> float:
        after, before = to_float_up(epsilon or ZERO), to_float_up(usage.epsilon or ZERO)
        return math.sqrt(max(after - before, 0) * (after + before))

    max_increase = compute_increase(accountant.budget.epsilon)

    def compute_increase_by_count(count: int) -> float:
        trial = accountant.get_usage_with(parameters, count)
        if trial.fits:
            return min(compute_increase(trial.epsilon), max_increase)
        return max(compute_increase(trial.epsilon), math.nextafter(max_increase, math.inf))

    return find_max_count_within_epsilon(
        compute_increase_by_count, max_increase, search.upper_bound
    )


def find_max_amount(
    get_usage: Callable[[Fraction], BudgetUsage], precision: float, guess: float = 1.0
) -> Fraction:
    """Return the largest amount for which `get_usage(amount)` fits, or zero.

    The result is exact if it is a simple fraction, and is otherwise rounded down to six digits.
    """

    @cache
    def compute_excess(amount: float) -> float:
        usage = get_usage(Fraction(min(max(amount, _MIN_AMOUNT), _MAX_AMOUNT)))
        log_share = math.log(max(to_float_up(usage.share), 1e-300))
        return min(log_share, 0.0) if usage.fits else log_share if log_share > 0 else math.inf

    # `_MIN_AMOUNT` is tested last, as it is the slowest for a numerical bound.
    if all(compute_excess(amount) > 0 for amount in (guess, guess / 1000, _MIN_AMOUNT)):
        return Fraction(0)
    boundary = min(find_max_feasible(compute_excess, guess, precision), _MAX_AMOUNT)
    simple = Fraction(boundary).limit_denominator(10**5)
    if abs(simple - boundary) < 1e-10 * boundary and get_usage(simple).share == 1:
        return simple if get_usage(simple).fits else Fraction(0)
    for shortfall in (-2 * precision, 0, 1e-4, 1e-3, 1e-2):  # numerical bounds are not smooth
        amount = round_down(boundary * (1 - shortfall), 6)
        if get_usage(amount).fits:
            return amount
    return Fraction(0)


class RemainingCapacity:
    """The remaining budget in every scope and period that a candidate release is charged to.

    Args:
        filters: The filters that the candidate reaches. Those of the budget come first.
        count: The candidate's number of queries. Any other count is divided among `filters` in
            the same proportions.
    """

    def __init__(self, filters: Sequence[PrivacyFilter], count: int) -> None:
        first, *others = filters
        is_undivided = not (others or first.period or first.limit)
        self._filters = [first._replace(trial_count=count)] if is_undivided else filters
        self._count = count

    def get_usage(self) -> BudgetUsage:
        """Return the highest usage of any filter."""
        return select_highest_usage(
            privacy_filter.annotate_usage(privacy_filter.accountant.get_usage())
            for privacy_filter in self._filters
        )

    def get_usage_with(self, parameters: PrivacyParameters, count: int) -> BudgetUsage:
        """Return the highest usage of any filter with `count` more queries with `parameters`."""
        return select_highest_usage(
            privacy_filter.annotate_usage(
                privacy_filter.accountant.get_usage_with(
                    parameters, self._scale_count(privacy_filter, count)
                )
            )
            for privacy_filter in self._filters
        )

    def find_max_count(self, parameters: PrivacyParameters) -> int | None:
        """Return how many queries fit, even if all read one period; None if they cost nothing."""
        max_count = None
        for privacy_filter in self._sort_by_usage():
            if max_count is None or (
                max_count
                and not privacy_filter.accountant.get_usage_with(parameters, max_count).fits
            ):
                max_count = find_max_count(privacy_filter.accountant, parameters)
        return max_count

    def find_max_amount(
        self, get_parameters: Callable[[Fraction], PrivacyParameters], count: int = 1
    ) -> Fraction:
        """Return the largest amount for which `count` queries with `get_parameters(amount)` fit."""

        def lower_amount(privacy_filter: PrivacyFilter, amount: Fraction | None) -> Fraction:
            accountant, scaled_count = (
                privacy_filter.accountant,
                self._scale_count(privacy_filter, count),
            )

            def get_usage(candidate: Fraction) -> BudgetUsage:
                return accountant.get_usage_with(get_parameters(candidate), scaled_count)

            if amount is not None and (not amount or get_usage(amount).fits):
                return amount
            try:
                guess = min(accountant.estimate_max_amount(), _MAX_AMOUNT)
                return find_max_amount(get_usage, accountant.precision, guess)
            except InputError:
                return ZERO

        max_amount = None
        for privacy_filter in self._sort_by_usage():
            max_amount = lower_amount(privacy_filter, max_amount)
        return max_amount or ZERO

    def _scale_count(self, privacy_filter: PrivacyFilter, count: int) -> int:
        return -(-count * privacy_filter.trial_count // self._count)

    def _sort_by_usage(self) -> Sequence[PrivacyFilter]:
        """Sort descending: the first filter usually sets the result, so the rest need no search."""
        if len(self._filters) == 1:
            return self._filters
        return sorted(self._filters, key=lambda x: x.accountant.get_usage().share, reverse=True)


def get_capacity(balance: Balance, release: Release | None = None) -> RemainingCapacity:
    """Return the capacity after the plan for the dates, `reads` and tags of `release`.

    By default it is for a release that has no tags and reads every period.
    """
    if release is None:
        return _get_default_capacity(balance)
    return _create_capacity(balance, create_trial_charge(release, balance.scope.dataset))


def get_usage_with_release(balance: Balance, release: Release) -> BudgetUsage:
    """Return the highest usage of any scope or period of `release`, once it is added."""
    rows = [*balance.rows, release] if balance.scope.plan else [release]
    charge = balance.scope.create_charges(rows)[-1]
    capacity = _create_capacity(balance, charge._replace(count=charge.count or 1))
    return capacity.get_usage_with(charge.terms, charge.count)


def count_extra_releases(balance: Balance, release: Release | None) -> int | None:
    """Return how many more queries like `release` fit after the plan, in every period they read.

    The result is None if `release` is None or costs nothing.
    """
    if release is None:
        return None
    trial = create_trial_charge(release, balance.scope.dataset)._replace(is_planned=True)
    if balance.scope.span:
        trial = trial._replace(reads=DataWindow(*balance.scope.span), repeat=None)
    if trial.repeat is None:
        trial = trial._replace(count=1)
    return _count_extra_queries(balance, trial)


@memoize_on_instance
def find_max_epsilon(balance: Balance) -> Fraction:
    """Return the ε of the largest pure-DP release on all the data that fits after the plan."""
    return get_capacity(balance).find_max_amount(make_declared_parameters)


@memoize_on_instance
def _count_extra_queries(balance: Balance, trial: Charge) -> int | None:
    try:
        return _create_capacity(balance, trial).find_max_count(trial.terms)
    except InputError:  # only a void row can have no bound under the accountant
        return 0


@memoize_on_instance
def _get_default_capacity(balance: Balance) -> RemainingCapacity:
    return _create_capacity(balance, Charge(make_declared_parameters(Fraction(1))))


def _create_capacity(balance: Balance, trial: Charge) -> RemainingCapacity:
    limits = [limit for limit in balance.limits if limit.scope.covers(trial)]
    filters = [
        privacy_filter
        for scope_balance in (balance, *limits)
        for privacy_filter in _select_filters(scope_balance, trial)
    ]
    return RemainingCapacity(filters, trial.count)


def _select_filters(balance: Balance, trial: Charge) -> list[PrivacyFilter]:
    if balance.scope.has_single_accountant:
        return [balance.filters[0]._replace(trial_count=trial.count)]
    reads_every_period = trial.date is None and trial.reads.get_range(None) == DateRange()
    if reads_every_period and not _is_in_frozen_plan(balance, trial):
        today = balance.as_of.toordinal()  # it may be spent in any allowance from today on
        if future := [
            privacy_filter
            for privacy_filter in balance.filters
            if (privacy_filter.window or DateRange()).last >= today
        ]:
            return [privacy_filter._replace(trial_count=trial.count) for privacy_filter in future]
    return balance.scope.create_filters(balance.charges, [trial])


def _is_in_frozen_plan(balance: Balance, trial: Charge) -> bool:
    """Whether a frozen plan has such queries, and so more capacity for them in some periods."""
    scope = balance.scope
    keys = map(scope.get_query_key, scope.frozen_charges)
    return bool(scope.plan) and scope.get_query_key(trial) in keys
