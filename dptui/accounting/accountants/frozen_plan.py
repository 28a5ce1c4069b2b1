"""The accountant of the fixed-plan rule after the first spend, which charges the whole plan."""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from fractions import Fraction
from functools import cache, partial

from dptui.accounting.accountants.additive import AdditiveAccountant
from dptui.accounting.accountants.base import Accountant, CountSearch, Weights
from dptui.accounting.accountants.non_adaptive import PldAccountant
from dptui.accounting.measures import ApproximateDpMeasure
from dptui.accounting.trade_off import ApproximateDpTradeOff, GdpTradeOff, TradeOffFunction
from dptui.accounting.unit_loss import QueryEntry, build_unit_loss, get_record_loss, sum_counts
from dptui.accounting.usage import BudgetUsage, compute_budget_share
from dptui.losses.bounds import ZERO, UnsupportedBoundError
from dptui.losses.cache import SizeBoundedCache
from dptui.losses.composition import tight
from dptui.mechanisms.privacy_parameters import PrivacyParameters
from dptui.model.budget import Budget
from dptui.model.dataset import Dataset
from dptui.values.errors import InputError
from dptui.values.input_limits import MAX_COUNT, MAX_RELEASES
from dptui.values.memoization import memoize_on_instance
from dptui.values.rounding import sqrt_float_up, to_float_up

_CURVE_DELTAS = [10 ** (-step / 6) for step in range(1, 25)]
_MAX_ENTRIES_FOR_FULL_CURVE = 200
"""A longer plan is evaluated at fewer δ, as each can cost an FFT. That only overstates risk."""


@memoize_on_instance
def get_plan_key(parameters: PrivacyParameters, dataset: Dataset) -> Hashable:
    """Return a key that is equal for `parameters` that a frozen plan treats as the same query.

    The key is a string, so that its hash is computed only once.
    """
    return repr(
        (
            get_record_loss(parameters, dataset),
            get_data_selection_key(parameters),
            parameters.get_group_size(dataset),
        )
    )


def get_data_selection_key(parameters: PrivacyParameters) -> Hashable:
    """Return a key for the records that a query reads: its partition and its shared sample."""
    sample = parameters.shared_sample
    return parameters.path, sample, sample and parameters.sampling_rate


def find_unplanned_entries(
    plan: Iterable[QueryEntry], entries: Iterable[QueryEntry], dataset: Dataset
) -> list[QueryEntry]:
    """Return the queries of `entries` in excess of the counts in `plan`."""
    unused_counts = sum_counts(
        (get_plan_key(parameters, dataset), count) for parameters, count in plan
    )
    unplanned = []
    for parameters, count in entries:
        plan_key = get_plan_key(parameters, dataset)
        if count > unused_counts[plan_key]:
            unplanned.append((parameters, count - unused_counts[plan_key]))
        unused_counts[plan_key] = max(unused_counts[plan_key] - count, 0)
    return unplanned


class _FrozenPlanSummary:
    """The values that depend only on a frozen plan. They are cached across edits of the session."""

    def __init__(self, budget: Budget, dataset: Dataset, entries: Sequence[QueryEntry]) -> None:
        self.entries = entries
        self.counts = sum_counts(
            (get_plan_key(parameters, dataset), count) for parameters, count in entries
        )
        self.samples = {
            parameters.shared_sample for parameters, _ in entries if parameters.shared_sample
        }
        self.get_usage = cache(PldAccountant(budget, dataset).compose_all(entries).get_usage)


_plan_cache: SizeBoundedCache[_FrozenPlanSummary] = SizeBoundedCache(
    2 * MAX_RELEASES, lambda plan: 100 + len(plan.entries)
)


class FrozenPlanAccountant(Accountant):
    """PLD accounting of a frozen plan, with basic composition of any unplanned query.

    PLD accounting is not a valid filter (arXiv 2602.06756). So the whole plan is charged, used or
    not, and an unplanned query is charged in addition, with its δ taken from `delta_reserve`.

    Args:
        plan: The frozen plan.
        entries: All the queries that will be composed.
        includes_unused_plan: Whether the usage counts the whole plan. If false, it counts only the
            composed queries, unless the whole plan plus the unplanned ones exceeds the budget.
    """

    adds_epsilons = True

    def __init__(
        self,
        budget: Budget,
        dataset: Dataset,
        plan: Sequence[QueryEntry],
        entries: Sequence[QueryEntry],
        includes_unused_plan: bool,
    ) -> None:
        super().__init__(budget, dataset)
        self._plan = _plan_cache.get_or_compute(
            (budget, dataset, *plan), lambda: _FrozenPlanSummary(budget, dataset, plan)
        )
        self._unused_counts = self._plan.counts.copy()
        self._includes_unused_plan = includes_unused_plan
        self._planned = PldAccountant(budget, dataset)
        self.unplanned = AdditiveAccountant(ApproximateDpMeasure(budget, dataset), entries)

    @property
    def entries(self) -> Sequence[QueryEntry]:
        """The queries of the plan that the usage counts, which are bounded together."""
        return self._plan.entries if self._includes_unused_plan else self._planned.entries

    def compose(self, parameters: PrivacyParameters, count: int) -> None:
        plan_key = get_plan_key(parameters, self.dataset)
        planned_count = min(count, self._unused_counts[plan_key])
        if count > planned_count:
            with _annotate_unplanned_errors(self.budget):
                self.unplanned.compose(self._get_unplanned_terms(parameters), count - planned_count)
        if planned_count:
            self._unused_counts[plan_key] -= planned_count
            self._planned.compose(parameters, planned_count)

    def defer_usage(self) -> Callable[[], BudgetUsage]:
        get_planned, get_unplanned = self._planned.defer_usage(), self.unplanned.defer_usage()
        return lambda: self._combine_usage(get_planned, get_unplanned())

    def get_usage_with(self, parameters: PrivacyParameters, count: int) -> BudgetUsage:
        return self._create_usage_function(parameters)(count)

    def prepare_count_search(self, parameters: PrivacyParameters) -> CountSearch | None:
        upper_bound = MAX_COUNT
        try:
            if not any(self.unplanned.get_cost(self._get_unplanned_terms(parameters))):
                return None
        except InputError:
            upper_bound = self._get_unused_count(parameters)
        get_usage = self._create_usage_function(parameters)
        return CountSearch(
            lambda n: get_usage(n).fits, upper_bound, self._get_unused_count(parameters)
        )

    def get_weights(self, parameters: PrivacyParameters) -> Weights:
        return self._planned.get_weights(parameters)

    def _get_unused_count(self, parameters: PrivacyParameters) -> int:
        return self._unused_counts[get_plan_key(parameters, self.dataset)]

    def _get_unplanned_terms(self, parameters: PrivacyParameters) -> PrivacyParameters:
        """A shared sample is amplified only once, and the plan's bound includes its own samples."""
        return (
            parameters.remove_sampling()
            if parameters.shared_sample in self._plan.samples
            else parameters
        )

    def _create_usage_function(self, parameters: PrivacyParameters) -> Callable[[int], BudgetUsage]:
        """Return the usage by count. Counts above the plan's unused count share one PLD bound."""

        @cache
        def get_planned(count: int) -> BudgetUsage:
            return (
                self._planned.get_usage_with(parameters, count)
                if count
                else self._planned.get_usage()
            )

        def get_usage(count: int) -> BudgetUsage:
            planned_count = min(count, self._get_unused_count(parameters))
            unplanned = self.unplanned.get_usage()
            if count > planned_count:
                with _annotate_unplanned_errors(self.budget):
                    unplanned = self.unplanned.get_usage_with(
                        self._get_unplanned_terms(parameters), count - planned_count
                    )
            return self._combine_usage(partial(get_planned, planned_count), unplanned)

        return get_usage

    def _combine_usage(
        self, get_planned: Callable[[], BudgetUsage], unplanned: BudgetUsage
    ) -> BudgetUsage:
        if self._includes_unused_plan or unplanned.epsilon or unplanned.delta:
            whole_plan_usage = add_unplanned_usage(self.budget, self._plan.get_usage(), unplanned)
            if self._includes_unused_plan or not whole_plan_usage.fits:
                return whole_plan_usage
        return add_unplanned_usage(self.budget, get_planned(), unplanned)


def add_unplanned_usage(budget: Budget, plan: BudgetUsage, unplanned: BudgetUsage) -> BudgetUsage:
    """Return the usage of `plan` and `unplanned` together, by basic composition."""
    epsilon, cap = plan.epsilon or ZERO, budget.epsilon or ZERO
    if unplanned.epsilon and epsilon != math.inf:
        exact = Fraction(epsilon) + Fraction(unplanned.epsilon)
        epsilon = exact if isinstance(epsilon, Fraction) else to_float_up(exact)
    exceeds = plan.exceeds or ("epsilon" if epsilon > cap else None)
    if unplanned.delta > budget.delta_reserve:
        exceeds = exceeds or "delta_reserve"
    delta = plan.delta + unplanned.delta
    return BudgetUsage(
        epsilon, delta, compute_budget_share(epsilon, cap), exceeds, method=plan.method
    )


def split_fixed_plan(accountant: Accountant) -> tuple[Sequence[QueryEntry], Fraction, Fraction]:
    """Return the queries that a fixed-plan `accountant` bounds together, and the unplanned ε, δ."""
    if isinstance(accountant, PldAccountant):
        return accountant.entries, ZERO, ZERO
    assert isinstance(accountant, FrozenPlanAccountant)
    unplanned = accountant.unplanned.get_usage()
    return accountant.entries, Fraction(unplanned.epsilon or 0), unplanned.delta


def iter_trade_off_functions(accountant: Accountant) -> Iterator[TradeOffFunction]:
    """Yield trade-off functions from the whole privacy profile of a fixed-plan `accountant`."""
    entries, unplanned, unplanned_delta = split_fixed_plan(accountant)
    loss = build_unit_loss(entries, accountant.dataset)
    if not (unplanned or unplanned_delta or loss.get_failure_delta()):
        with suppress(UnsupportedBoundError):
            yield GdpTradeOff(sqrt_float_up(loss.get_mu_squared()))
    deltas = _CURVE_DELTAS if len(entries) <= _MAX_ENTRIES_FOR_FULL_CURVE else _CURVE_DELTAS[3::4]
    for epsilon, delta in zip(tight.compute_epsilon_curve(loss, deltas), deltas, strict=True):
        if epsilon < math.inf:
            total = Fraction(epsilon) + unplanned, Fraction(delta) + unplanned_delta
            yield ApproximateDpTradeOff(*map(to_float_up, total))


@contextmanager
def _annotate_unplanned_errors(budget: Budget) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        suffix = (
            ", since these privacy parameters are not in the frozen plan and are charged on top"
        )
        if budget.per:
            suffix += (
                ", in a period that it reads. A late query reads through today; if it read only "
                "the data that was planned, give that window as `reads`, like ..2027-03-31"
            )
        else:
            suffix += (
                ". To be in the plan, it needs the frozen privacy parameters, `records` included"
            )
        raise InputError(
            *(p._replace(message=p.message + suffix) for p in error.problems)
        ) from None
