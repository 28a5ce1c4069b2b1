"""The accountant for additive privacy measures, which is a valid privacy filter."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from fractions import Fraction
from functools import cache, partial
from heapq import nlargest
from typing import Self

from dptui.accounting.accountants.base import Accountant, CountSearch, Weights
from dptui.accounting.measures import Amounts, ApproximateDpMeasure, PrivacyMeasure, RdpMeasure
from dptui.accounting.parallel_composition import (
    PartitionPath,
    RecordCostAccumulator,
    RecordCounts,
    UnitCostAccumulator,
    find_common_path,
)
from dptui.accounting.unit_loss import (
    QueryEntry,
    get_amplifying_sample,
    get_record_loss,
    merge_entries,
)
from dptui.accounting.usage import BudgetUsage
from dptui.losses.bounds import ZERO, DpGuarantee, UnsupportedBoundError, sum_weighted_fractions
from dptui.mechanisms.adjacency import REPLACE
from dptui.mechanisms.privacy_parameters import PrivacyParameters
from dptui.mechanisms.sampling import compute_bounded_rate
from dptui.model.budget import MAX_ORDER, MIN_ORDER, Budget
from dptui.model.dataset import Dataset
from dptui.numerics import concentrated
from dptui.numerics.cancellation import raise_if_cancelled
from dptui.numerics.search import find_local_minimum
from dptui.values.errors import InputError
from dptui.values.rounding import round_down, to_float_down, to_float_up

_MAX_COUNT = 10**250
_MAX_ENTRIES_FOR_ORDER = 50
"""Any order is valid, so a longer plan selects it from this many of its costliest entries."""
_MAX_ENTRIES_FOR_RESELECTION = 20


class SharedSample:
    """A Poisson sample that releases share. They are composed first, then amplified once.

    ε is amplified at the sampling rate q. δ is scaled only by the posterior probability that a
    record is in the sample, given the sample's other outputs: an adaptive analyst who infers
    inclusion could spend δ/q on the sample, and otherwise δ elsewhere, for a failure probability of
    nearly 2δ.
    """

    def __init__(self) -> None:
        self._epsilons, self._deltas = RecordCostAccumulator(), RecordCostAccumulator()
        self._min_epsilon: Fraction | None = None
        """The minimum ε of any query with δ > 0."""
        self._rate = ZERO
        """The maximum rate of its releases. It is 1 once a release reveals the sample."""
        self._person_records = 1
        """The maximum number of one privacy unit's records that the sample is drawn from."""
        self.guarantee = DpGuarantee(ZERO, ZERO)
        self.group_size = 1
        """The maximum number of one privacy unit's records that any of its releases reads."""

    def get_guarantee_with(
        self,
        path: PartitionPath,
        per_query: DpGuarantee,
        count: int,
        rate: Fraction,
        records: RecordCounts,
        commit: bool,
    ) -> DpGuarantee:
        """Return the per-record guarantee with `count` more queries; `commit` stores them.

        It holds for a group of `records.read_count` records, which must be at least
        `self.group_size`.
        """
        epsilon = self._epsilons.get_total_with(path, per_query.epsilon * count, commit)
        delta = self._deltas.get_total_with(path, per_query.delta * count, commit)
        max_rate, person_records = (
            max(rate, self._rate),
            max(records.total_count, self._person_records),
        )
        rate = compute_bounded_rate(max_rate, person_records - records.read_count)
        min_epsilon = self._min_epsilon
        if per_query.delta and (min_epsilon is None or per_query.epsilon < min_epsilon):
            min_epsilon = per_query.epsilon
        guarantee = DpGuarantee(
            DpGuarantee(epsilon, ZERO).amplify_by_sampling(rate).epsilon,
            ZERO
            if min_epsilon is None
            else delta * _compute_inclusion_posterior(rate, epsilon - min_epsilon),
        )
        if commit:
            self._min_epsilon, self._rate, self.guarantee = min_epsilon, max_rate, guarantee
            self.group_size, self._person_records = records.read_count, person_records
        return guarantee


def _compute_inclusion_posterior(rate: Fraction, epsilon: Fraction) -> Fraction:
    """Return the posterior of the prior `rate`, for a likelihood ratio of at most e^`epsilon`."""
    if not epsilon:
        return rate
    odds_against = float((1 - rate) / rate) * math.exp(-to_float_up(epsilon))
    return min(Fraction((1 + 1e-14) / (1 + odds_against)), Fraction(1))


class AdditiveAccountant(Accountant):
    """Keeps one running total for each component of `measure`, for the worst-case privacy unit.

    Args:
        measure: What is summed, with the budget and the dataset.
        entries: All the queries that will be composed. They determine the partition in which
            each shared sample lies, and are not composed here.
        select_measure: Returns the best measure for some queries, if a parameter of `measure` is
            not yet locked. A candidate query is then evaluated in the measure that would follow.
    """

    def __init__(
        self,
        measure: PrivacyMeasure,
        entries: Iterable[QueryEntry] = (),
        select_measure: Callable[[Sequence[QueryEntry]], PrivacyMeasure] | None = None,
    ) -> None:
        super().__init__(measure.budget, measure.dataset)
        self.measure, self._select_measure = measure, select_measure
        self.adds_epsilons = isinstance(measure, ApproximateDpMeasure)
        self.has_fixed_costs = select_measure is None
        self.totals: Amounts = (ZERO,) * measure.component_count
        self._accumulators = self.create_accumulators()
        self._entries: list[QueryEntry] = []
        """Recorded only for `select_measure`."""
        paths = defaultdict(list)
        for parameters, _ in entries if self.adds_epsilons else ():
            if sample := self.get_pooled_sample(parameters):
                paths[sample].append(parameters.path)
        self._sample_paths = {
            sample: find_common_path(members) for sample, members in paths.items()
        }
        self._samples: dict[str, SharedSample] = {}

    def compose(self, parameters: PrivacyParameters, count: int) -> None:
        if self._select_measure:
            self._entries.append((parameters, count))
        self.totals = self._get_totals_with(parameters, count, commit=True)

    def compose_all(self, entries: Iterable[QueryEntry]) -> Self:
        """Sum the costs of each partition first, which is many times faster than `compose`."""
        entries = merge_entries(entries)
        if self._select_measure:
            self._entries += entries
        costs_by_partition: dict[tuple[PartitionPath, RecordCounts], list[tuple[Amounts, int]]] = (
            defaultdict(list)
        )
        for parameters, count in entries:
            raise_if_cancelled()
            if self.get_pooled_sample(parameters):
                self.totals = self._get_totals_with(parameters, count, commit=True)
            else:
                records = self.get_record_counts(parameters)
                cost = self.measure.get_cost(parameters, records.read_count)
                costs_by_partition[parameters.path, records].append((cost, count))
        for (path, records), costs in costs_by_partition.items():
            sums = [
                sum_weighted_fractions([(x[i], count) for x, count in costs])
                for i in range(len(self.totals))
            ]
            self.totals = self._charge_partition(path, sums, records, commit=True)
        return self

    def defer_usage(self) -> Callable[[], BudgetUsage]:
        return partial(self.measure.get_usage, self.totals)

    def get_usage_with(self, parameters: PrivacyParameters, count: int) -> BudgetUsage:
        if self._select_measure and len(self._entries) <= _MAX_ENTRIES_FOR_RESELECTION:
            measure = self._select_measure([*self._entries, (parameters, count)])
            return (
                AdditiveAccountant(measure)
                .compose_all(self._entries)
                .get_usage_with(parameters, count)
            )
        return self.measure.get_usage(self._get_totals_with(parameters, count, commit=False))

    def prepare_count_search(self, parameters: PrivacyParameters) -> CountSearch | None:
        if self._select_measure and not self._entries:
            measure = self._select_measure([(parameters, 1)])
            return AdditiveAccountant(measure).prepare_count_search(parameters)
        cost = self.get_cost(parameters)
        if not any(cost):
            return None

        def is_within_budget(count: int) -> bool:
            return self.measure.is_within_budget(
                self._get_totals_with(parameters, count, commit=False)
            )

        components = zip(self.measure.max_totals, self.totals, cost, strict=False)
        guess = min(
            ((cap - used) // per_query for cap, used, per_query in components if per_query),
            default=1,
        )
        return CountSearch(is_within_budget, _MAX_COUNT, guess)

    def get_weights(self, parameters: PrivacyParameters) -> Weights:
        if not self.has_fixed_costs:
            return super().get_weights(parameters)
        cost, records = self.get_cost(parameters), self.get_record_counts(parameters)
        if self.get_pooled_sample(parameters):
            return super().get_weights(parameters)
        return [((parameters.path, records, index), x) for index, x in enumerate(cost) if x]

    def get_cost(self, parameters: PrivacyParameters) -> Amounts:
        """Return the cost of one query to one privacy unit."""
        return self.measure.get_cost(parameters, parameters.get_group_size(self.dataset))

    def get_record_counts(self, parameters: PrivacyParameters) -> RecordCounts:
        return RecordCounts(
            parameters.get_group_size(self.dataset), parameters.get_records_per_unit(self.dataset)
        )

    def get_pooled_sample(self, parameters: PrivacyParameters) -> str | None:
        """Return the shared sample of `parameters`, if its queries cost less than their sum."""
        return get_amplifying_sample(parameters, self.dataset) if self.adds_epsilons else None

    def get_subtotals(self) -> Iterator[tuple[PartitionPath, Fraction, bool]]:
        return self._accumulators[0].iter_subtotals()

    def create_accumulators(self) -> list[UnitCostAccumulator]:
        can_move = self.dataset.adjacency == REPLACE
        return [UnitCostAccumulator(can_move) for _ in range(self.measure.component_count)]

    def _get_totals_with(self, parameters: PrivacyParameters, count: int, commit: bool) -> Amounts:
        if name := self.get_pooled_sample(parameters):
            return self._charge_sample(name, parameters, count, commit)
        records = self.get_record_counts(parameters)
        cost = self.measure.get_cost(parameters, records.read_count)
        amounts = cost if count == 1 else [x * count for x in cost]
        return self._charge_partition(parameters.path, amounts, records, commit)

    def _charge_partition(
        self, path: PartitionPath, cost: Iterable[Fraction], records: RecordCounts, commit: bool
    ) -> Amounts:
        pairs = zip(self._accumulators, cost, strict=True)
        return tuple(
            [
                accumulator.get_total_with(path, amount, records, commit)
                for accumulator, amount in pairs
            ]
        )

    def _charge_sample(
        self, name: str, parameters: PrivacyParameters, count: int, commit: bool
    ) -> Amounts:
        """A shared sample is one release that grows, so charge the increase in its guarantee."""
        assert isinstance(self.measure, ApproximateDpMeasure)
        sample = self._samples.get(name) or SharedSample()
        before = sample.guarantee.apply_group_privacy(sample.group_size)
        read_count, total_count = self.get_record_counts(
            parameters
        )  # the unit's other records may be in other partitions
        records = max(sample.group_size, total_count if parameters.path else read_count)
        per_query, rate = (
            parameters.get_guarantee(self.dataset.adjacency),
            parameters.amplification_rate,
        )
        after = sample.get_guarantee_with(
            parameters.path, per_query, count, rate, RecordCounts(records, total_count), commit
        )
        path = self._sample_paths.get(name, parameters.path)
        if parameters.path[: len(path)] != path:
            path, before = find_common_path([path, parameters.path]), DpGuarantee(ZERO, ZERO)
        if commit:
            self._samples[name], self._sample_paths[name] = sample, path
        convert = self.measure.convert_guarantee
        pairs = zip(convert(before), convert(after.apply_group_privacy(records)), strict=True)
        increase = (max(new - old, ZERO) for old, new in pairs)
        return self._charge_partition(
            path, increase, RecordCounts(records, max(records, total_count)), commit
        )


def select_order(budget: Budget, dataset: Dataset, entries: Sequence[QueryEntry]) -> Fraction:
    """Return the Rényi order at which `entries` use the smallest fraction of `budget`."""
    epsilon, delta = to_float_down(budget.cap), to_float_down(budget.unreserved_delta)
    rho = max(concentrated.find_max_rho(epsilon, delta), 1e-200)
    gaussian_log_excess = math.log(max(-math.log(delta), 1e-9) / rho) / 2
    merged_entries = merge_entries(entries)
    if len(merged_entries) > _MAX_ENTRIES_FOR_ORDER:
        merged_entries = nlargest(
            _MAX_ENTRIES_FOR_ORDER, merged_entries, key=lambda entry: _estimate_cost(entry, dataset)
        )

    def get_order(log_excess: float) -> Fraction:
        excess = math.exp(min(max(log_excess, -50), 50))
        return min(max(1 + round_down(excess, 3), MIN_ORDER), MAX_ORDER)

    @cache
    def compute_share(order: Fraction) -> float:
        measure = RdpMeasure(budget, dataset, order, low_precision=True)
        try:
            cost = (
                AdditiveAccountant(measure).compose_all(merged_entries).totals[0]
                if merged_entries
                else order
            )
        except InputError:
            return math.inf
        return to_float_up(cost / measure.cap) if measure.cap else math.inf

    start = gaussian_log_excess
    while compute_share(get_order(start)) == math.inf and start > gaussian_log_excess - 3:
        start -= 0.25
    log_excess = find_local_minimum(
        lambda x: compute_share(get_order(x)), start, 1.0, 0.003, opportunistic=True
    )
    local_optimum = get_order(log_excess)
    # For a few pure-DP releases the maximum order is optimal: it is basic composition.
    order = min(local_optimum, MAX_ORDER, key=compute_share)
    return order if compute_share(order) < math.inf else get_order(gaussian_log_excess)


def _estimate_cost(entry: QueryEntry, dataset: Dataset) -> float:
    with suppress(UnsupportedBoundError):
        return to_float_up(get_record_loss(entry[0], dataset).get_rho()) * entry[1]
    return math.inf
