"""User-level privacy loss over all periods, for a privacy unit that is in every period.

A query that reads j periods reads j times as many of the unit's records. The unit may be in a
different partition in each period, so the additive cost of a partitioned query is amortized evenly
over its j periods, and each period is charged its worst-case partition. That is sound because k of
the j periods never cost more than k/j of the total.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from fractions import Fraction
from operator import sub

from dptui.accounting import periods
from dptui.accounting.accountants.additive import AdditiveAccountant
from dptui.accounting.charge import Charge
from dptui.accounting.measures import Amounts, ApproximateDpMeasure, PrivacyMeasure, ZcdpMeasure
from dptui.accounting.parallel_composition import PartitionPath, RecordCounts
from dptui.accounting.unit_loss import (
    QueryEntry,
    build_group_loss,
    build_unit_loss,
    get_amplifying_sample,
    get_record_loss,
    sum_counts,
)
from dptui.accounting.usage import BudgetUsage
from dptui.losses.bounds import ZERO, sum_weighted_fractions
from dptui.losses.tree import PrivacyLoss, SequentialComposition
from dptui.mechanisms.privacy_parameters import PrivacyParameters
from dptui.model.budget import Budget
from dptui.model.dataset import Dataset
from dptui.values.date_ranges import Calendar, DataWindow
from dptui.values.errors import InputError
from dptui.values.rounding import to_float_up
lazy from dptui.accounting.accountants.frozen_plan import (
    add_unplanned_usage,
    find_unplanned_entries,
)
lazy from dptui.losses.composition import tight

_MAX_DISTINCT_LOSSES = 100
"""Above it, as with a different data window on each day of a year, zCDP bounds the plan."""

type _AmortizedCost = tuple[periods.CountChanges, tuple[PartitionPath, RecordCounts, int], Fraction]


def has_bounded_windows(charges: Sequence[Charge], calendar: Calendar) -> bool:
    return all(periods.get_coverage(charge, calendar)[0].is_bounded for charge in charges)


def count_queries_by_length(charge: Charge, calendar: Calendar) -> Iterator[tuple[int, int]]:
    """Yield (data window length in periods, query count) for `charge`."""
    coverage, multiplicity = periods.get_coverage(charge, calendar)
    for gap, query_count in Counter(
        map(sub, coverage.last_indices, coverage.first_indices, strict=True)
    ).items():
        yield gap + 1, query_count * multiplicity


def group_changes_by_length(
    charge: Charge, calendar: Calendar
) -> Iterator[tuple[int, periods.CountChanges, int]]:
    """Yield (data window length in periods, count changes, queries per change) for `charge`."""
    coverage, multiplicity = periods.get_coverage(charge, calendar)
    firsts: dict[int, list[int]] = defaultdict(list)
    for first, last in zip(coverage.first_indices, coverage.last_indices, strict=True):
        firsts[last - first].append(first)
    for gap, first_indices in firsts.items():
        yield (
            gap + 1,
            periods.compute_count_changes(first_indices, [first + gap for first in first_indices]),
            multiplicity,
        )


def compute_additive_lifetime_usage(
    measure: PrivacyMeasure, charges: Sequence[Charge]
) -> BudgetUsage | None:
    accountant, calendar = AdditiveAccountant(measure), measure.budget.calendar
    assert calendar
    charges = [
        charge for charge in charges if charge.count and any(accountant.get_cost(charge.terms))
    ]
    if not has_bounded_windows(charges, calendar):
        return None
    costs: list[tuple[Amounts, int]] = []
    amortized_costs: list[_AmortizedCost] = []
    samples: dict[str, list[Charge]] = defaultdict(list)
    for charge in charges:
        parameters, records = charge.terms, accountant.get_record_counts(charge.terms)
        if sample := accountant.get_pooled_sample(parameters):
            samples[sample].append(charge)
        elif parameters.path:
            for length, changes, multiplicity in group_changes_by_length(charge, calendar):
                cost = enumerate(measure.get_cost(parameters, records.read_count * length))
                amortized_costs += [
                    (changes, (parameters.path, records, i), x * multiplicity / length)
                    for i, x in cost
                    if x
                ]
        else:
            lengths = count_queries_by_length(charge, calendar)
            costs += [
                (measure.get_cost(parameters, records.read_count * length), n)
                for length, n in lengths
            ]
    costs += _iter_worst_partition_costs(accountant, amortized_costs)
    costs += [(_compute_sample_cost(measure, members, calendar), 1) for members in samples.values()]
    totals = tuple(
        sum_weighted_fractions((x[i], n) for x, n in costs) for i in range(measure.component_count)
    )
    return measure.get_usage(totals)._replace(exceeds=None)


def compute_min_lifetime_usage(
    measures: Sequence[PrivacyMeasure], charges: Sequence[Charge]
) -> BudgetUsage | None:
    """Return the usage with the minimum ε among the `measures` that support all `charges`."""
    usages = []
    for measure in measures:
        with suppress(InputError):
            usages.append(compute_additive_lifetime_usage(measure, charges))
    return select_min_usage(usages, measures[0].budget.unreserved_delta)


def select_min_usage(usages: Iterable[BudgetUsage | None], delta: Fraction) -> BudgetUsage | None:
    """Return the usage with the minimum finite ε, preferring those with δ ≤ `delta`."""
    finite = [usage for usage in usages if usage and usage.epsilon not in (None, math.inf)]
    best = min(finite, key=lambda usage: (max(usage.delta, delta), usage.epsilon), default=None)
    return best and best._replace(rho=None)


def _iter_worst_partition_costs(
    accountant: AdditiveAccountant, amortized_costs: Sequence[_AmortizedCost]
) -> Iterator[tuple[Amounts, int]]:
    amounts: dict[tuple[PartitionPath, RecordCounts, int], Fraction] = {}
    for first, last, changes in periods.sweep_periods(amortized_costs):
        periods.apply_changes(amounts, changes.items())
        accumulators, totals = accountant.create_accumulators(), [ZERO] * len(accountant.totals)
        for (path, records, i), amount in amounts.items():
            totals[i] = accumulators[i].get_total_with(path, amount, records, commit=True)
        yield tuple(totals), last - first + 1


def _compute_sample_cost(
    measure: PrivacyMeasure, members: Sequence[Charge], calendar: Calendar
) -> Amounts:
    """Return the sum over periods of the (ε, δ) of one shared sample.

    If a query reads several periods, group privacy applies, and δ grows by a factor of up to e^ε.
    """
    coverages = [(periods.get_coverage(charge, calendar), charge.terms) for charge in members]
    counts: dict[PrivacyParameters, int] = {}
    epsilon = delta = ZERO
    for first, last, changes in periods.sweep_periods(
        (r.changes, key, n) for (r, n), key in coverages
    ):
        periods.apply_changes(counts, changes.items())
        usage = AdditiveAccountant(measure).compose_all(counts.items()).get_usage()
        epsilon += Fraction(usage.epsilon or 0) * (last - first + 1)
        delta += usage.delta * (last - first + 1)
    if delta and any(
        coverage.first_indices != coverage.last_indices for (coverage, _), _ in coverages
    ):
        delta = min(
            delta * Fraction(math.exp(min(to_float_up(epsilon), 690)) * 1.000001), Fraction(1)
        )
    return epsilon, delta


def compute_pld_lifetime_usage(
    budget: Budget, dataset: Dataset, charges: Sequence[Charge], frozen_charges: Sequence[Charge]
) -> BudgetUsage | None:
    calendar = budget.calendar
    assert calendar
    charges = [charge for charge in charges if charge.count]
    if not has_bounded_windows([*charges, *frozen_charges], calendar):
        return None
    if not frozen_charges:
        return _compute_plan_usage(budget, dataset, charges, calendar)
    plan = _compute_plan_usage(budget, dataset, frozen_charges, calendar)
    unplanned_charges = _find_unplanned_charges(charges, frozen_charges, dataset, calendar)
    try:
        unamplified = _remove_repeated_amplification(unplanned_charges, frozen_charges, calendar)
        unplanned_usage = compute_additive_lifetime_usage(
            ApproximateDpMeasure(budget, dataset), unamplified
        )
    except InputError:  # rows moved to other periods have no δ for basic composition
        return _compute_plan_usage(budget, dataset, [*frozen_charges, *unplanned_charges], calendar)
    return (
        plan
        and unplanned_usage
        and add_unplanned_usage(budget, plan, unplanned_usage)._replace(exceeds=None)
    )


def _remove_repeated_amplification(
    unplanned_charges: Sequence[Charge], frozen_charges: Sequence[Charge], calendar: Calendar
) -> list[Charge]:
    """Return `unplanned_charges`, unsampled where the plan reads the same sample and period.

    A shared sample is amplified once in each period, and the plan's bound includes that.
    """
    planned_by_sample: dict[str | None, list[Charge]] = defaultdict(list)
    for charge in frozen_charges:
        if charge.terms.shared_sample:
            planned_by_sample[charge.terms.shared_sample].append(charge)

    def overlaps_plan(unplanned: Charge) -> bool:
        span = unplanned.reads.get_range(unplanned.date)
        planned = planned_by_sample.get(unplanned.terms.shared_sample, ())
        return any(periods.find_overlapping_queries(charge, calendar, span) for charge in planned)

    return [
        unplanned._replace(terms=unplanned.terms.remove_sampling())
        if overlaps_plan(unplanned)
        else unplanned
        for unplanned in unplanned_charges
    ]


def _compute_plan_usage(
    budget: Budget, dataset: Dataset, charges: Sequence[Charge], calendar: Calendar
) -> BudgetUsage | None:
    """Return the minimum of the PLD bound and the additive bounds.

    The additive bounds can be lower, as they make more use of partitions and shared samples.
    """
    delta = budget.unreserved_delta
    zcdp_measure = ZcdpMeasure(budget._replace(delta=delta, delta_reserve=ZERO), dataset)
    additive_usage = compute_min_lifetime_usage(
        [zcdp_measure, ApproximateDpMeasure(budget, dataset)], charges
    )
    losses = sum_counts(_iter_losses(charges, dataset, calendar))
    if additive_usage and len(losses) > _MAX_DISTINCT_LOSSES:
        return additive_usage
    epsilon, method = tight.compute_epsilon_bound(
        SequentialComposition(tuple(losses.items())), delta
    )
    pld_usage = BudgetUsage(epsilon, delta if losses else ZERO, ZERO, None, method=method)
    return select_min_usage([pld_usage, additive_usage], delta)


def _iter_losses(
    charges: Sequence[Charge], dataset: Dataset, calendar: Calendar
) -> Iterator[tuple[PrivacyLoss, int]]:
    """Yield (loss, count). Only single-period queries use parallel composition."""
    contributions = []
    for charge in charges:
        parameters, (coverage, multiplicity) = charge.terms, periods.get_coverage(charge, calendar)
        if (
            parameters.path
            and coverage.first_indices == coverage.last_indices
            and not get_amplifying_sample(parameters, dataset)
        ):
            contributions.append((coverage.changes, parameters, multiplicity))
            continue
        for length, count in count_queries_by_length(charge, calendar):
            yield (
                build_group_loss(
                    get_record_loss(parameters, dataset),
                    parameters.get_group_size(dataset) * length,
                ),
                count,
            )
    counts: dict[PrivacyParameters, int] = {}
    lengths = Counter[frozenset[QueryEntry]]()
    entries: dict[
        frozenset[QueryEntry], list[QueryEntry]
    ] = {}  # the order of a set varies between runs
    for first, last, changes in periods.sweep_periods(contributions):
        periods.apply_changes(counts, changes.items())
        lengths[entry_set := frozenset(counts.items())] += last - first + 1
        entries.setdefault(entry_set, list(counts.items()))
    for entry_set, length in lengths.items():
        yield build_unit_loss(entries[entry_set], dataset), length


def _find_unplanned_charges(
    charges: Sequence[Charge],
    frozen_charges: Sequence[Charge],
    dataset: Dataset,
    calendar: Calendar,
) -> list[Charge]:
    """Return the queries that have no slot in the frozen plan with exactly the same periods."""

    def group_by_periods(charge_group: Sequence[Charge]) -> dict[tuple[int, int], list[QueryEntry]]:
        entries = defaultdict(list)
        for charge in charge_group:
            coverage, multiplicity = periods.get_coverage(charge, calendar)
            for ends in zip(coverage.first_indices, coverage.last_indices, strict=True):
                entries[ends].append((charge.terms, multiplicity))
        return entries

    plan = group_by_periods(frozen_charges)
    return [
        Charge(parameters, count, DataWindow(*periods.get_period_span(calendar, *ends)))
        for ends, entries in group_by_periods(charges).items()
        for parameters, count in find_unplanned_entries(plan[ends], entries, dataset)
    ]
