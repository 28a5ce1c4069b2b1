"""Weighted max-min fair allocation by progressive filling.

A demand's amount is its weight times its level. All levels increase together. A demand is fixed
when one of its constraints saturates, and the other levels continue to increase.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from fractions import Fraction
from functools import cache
from heapq import nlargest
from typing import NamedTuple

from dptui.accounting.accountants.additive import AdditiveAccountant
from dptui.accounting.accountants.base import Accountant
from dptui.accounting.capacity import find_max_amount
from dptui.accounting.measures import ZcdpMeasure
from dptui.accounting.parallel_composition import CostAlgebra, PartitionNode, PartitionPath
from dptui.accounting.usage import BudgetUsage
from dptui.losses.bounds import ZERO, add_fractions
from dptui.mechanisms.adjacency import REPLACE
from dptui.mechanisms.base import CALIBRATION_DIGITS
from dptui.mechanisms.privacy_parameters import PrivacyParameters
from dptui.numerics.cancellation import raise_if_cancelled
from dptui.numerics.search import find_max_integer
from dptui.planning.constraints import BudgetConstraint, BudgetDemand
from dptui.planning.rescaling import (
    build_cost_equivalent,
    calibrate_to_amount,
    get_cost_per_amount,
    rescale_to_amount,
)
from dptui.values.rounding import round_down, to_float_up

_MAX_DENOMINATOR = 10**40
_MAX_REFINEMENT_SIZE = 2_000
"""The maximum of partitions × entries for which each partition is refined by search."""
_SEARCH_STEP_COUNT = 100
_MAX_ROUNDS = 20
"""After this many rounds, each unsaturated demand keeps its level from the last round."""
_SATURATION_THRESHOLD = 0.999

type PartitionLevels = dict[PartitionPath, Fraction]


class LinearCost(NamedTuple):
    """A cost at one level, and its derivative with respect to the level."""

    value: Fraction = ZERO
    slope: Fraction = ZERO


def _sum_costs(costs: Iterable[LinearCost]) -> LinearCost:
    value = slope = ZERO
    for cost in costs:
        value, slope = add_fractions(value, cost.value), add_fractions(slope, cost.slope)
    return LinearCost(value, slope)


def _build_cost_algebra(level: Fraction) -> CostAlgebra[LinearCost, LinearCost]:
    """Return the algebra that evaluates costs at `level`, given their values at level zero."""
    return CostAlgebra(
        lambda items, children: _sum_costs(
            [*(LinearCost(a + b * level, b) for a, b in items), *children]
        ),
        max,
        lambda costs: _sum_costs(nlargest(2, costs)),
    )


class WaterFillingSolver:
    """Computes one level for all rows, then a higher level for each partition with capacity.

    A row's cost is its slope times its partition's level, and the total is the worst case over
    partition membership. The total is therefore convex and piecewise linear in the level, so
    Newton's method is exact. If `can_move` is true, a record may change partition.
    """

    def __init__(self, costs: Iterable[tuple[PartitionPath, LinearCost]], can_move: bool) -> None:
        by_part: dict[PartitionPath, list[LinearCost]] = {}
        for path, cost in costs:
            by_part.setdefault(path, []).append(cost)
        sums = {path: _sum_costs(items) for path, items in by_part.items()}
        self._root, self._can_move = PartitionNode(sums.items()), can_move
        self._min_slope = min(cost.slope for cost in sums.values() if cost.slope)

    def find_max_level(self, cap: Fraction) -> Fraction:
        """Return the common level at which the total equals `cap`, or zero if there is none."""
        return self._solve_level(
            self._root.compute_replace_cost
            if self._can_move
            else self._root.compute_add_remove_cost,
            cap,
        )

    def compute_partition_levels(self, level: Fraction) -> PartitionLevels:
        """Return each partition's maximum level that preserves the total at `level`."""
        levels: PartitionLevels = {}
        self._fill_subtree(
            self._root,
            levels,
            (),
            level,
            self._root.compute_replace_cost(_build_cost_algebra(level)).value,
        )
        return levels

    def _fill_subtree(
        self,
        node: PartitionNode[LinearCost],
        levels: PartitionLevels,
        path: PartitionPath,
        level: Fraction,
        move_cap: Fraction,
    ) -> Fraction:
        """Raise the levels under `node`. Return the cost of a partition change, ≤ `move_cap`."""
        raise_if_cancelled()
        if any(cost.slope for cost in node.items):
            levels[path] = level
        algebra = _build_cost_algebra(level)
        slack = move_cap - node.compute_replace_cost(algebra).value
        for partition, parts in node.partitions.items():
            first, *second = nlargest(
                2, (part.compute_add_remove_cost(algebra).value for part in parts.values())
            )
            capacity, move_capacity = (
                first,
                node.compute_partitioning_replace_cost(partition, algebra).value + slack,
            )
            if self._can_move and second:  # a record may move from the worst partition to any other
                capacity = min(first, move_capacity - first)
            used = first + capacity if second else first
            for name, part in parts.items():
                max_level = self._solve_level(part.compute_add_remove_cost, capacity)
                if self._can_move:
                    max_level = min(
                        max_level, self._solve_level(part.compute_replace_cost, move_capacity)
                    )
                child_path = (*path, partition, name)
                used = max(
                    used,
                    self._fill_subtree(
                        part, levels, child_path, max(level, max_level), move_capacity
                    ),
                )
            slack = move_capacity - used
        return move_cap - slack

    def _solve_level(
        self,
        compute_total: Callable[[CostAlgebra[LinearCost, LinearCost]], LinearCost],
        cap: Fraction,
    ) -> Fraction:
        level = cap / self._min_slope
        while level > 0 and (total := compute_total(_build_cost_algebra(level))).value > cap:
            raise_if_cancelled()
            level = level - (total.value - cap) / total.slope if total.slope else ZERO
        return max(level, ZERO)


class MaxMinAllocator:
    """Allocates the capacity of a set of constraints to their demands.

    If `keeps_proportions` is true, each demand holds its rows' current parameters, and all
    partitions have the same level.
    """

    def __init__(self, accountant: Accountant, keeps_proportions: bool) -> None:
        self.accountant, self.keeps_proportions = accountant, keeps_proportions
        self._rescale = cache(rescale_to_amount if keeps_proportions else calibrate_to_amount)

    def iter_proposals(
        self, constraints: Sequence[BudgetConstraint]
    ) -> Iterator[dict[BudgetDemand, PrivacyParameters]]:
        """Yield parameters per demand in decreasing order of cost. The caller checks each."""
        if levels := self._compute_levels(constraints):
            for safety_factor in (1, Fraction(9999, 10000), Fraction(999, 1000), Fraction(99, 100)):
                amounts = self._compute_amounts(
                    {demand: x * safety_factor for demand, x in levels.items()}
                )
                yield {
                    c: self._rescale(c.parameters, x, self.accountant) for c, x in amounts.items()
                }

    def _compute_levels(
        self, constraints: Sequence[BudgetConstraint]
    ) -> dict[BudgetDemand, Fraction]:
        """Return the level of each demand, or an empty dict if a constraint has no capacity."""
        levels: dict[BudgetDemand, Fraction] = {}
        for _ in range(_MAX_ROUNDS):
            levels_by_constraint = [
                _ConstraintSolver(self, constraint).compute_levels() for constraint in constraints
            ]
            if not all(
                levels_by_constraint
            ):  # no capacity remains, so the previous round's levels are final
                break
            min_levels: dict[BudgetDemand, Fraction] = {}
            for demand, level in (
                pair
                for constraint_levels in levels_by_constraint
                for pair in constraint_levels.items()
            ):
                min_levels[demand] = min(level, min_levels.get(demand, level))
            levels |= min_levels
            bottleneck_level = min(min_levels.values())
            saturated = {
                demand for demand, level in min_levels.items() if level == bottleneck_level
            }
            saturated.update(
                *(
                    constraint_levels
                    for constraint_levels in levels_by_constraint
                    if constraint_levels.items() <= min_levels.items()
                )
            )
            if len(saturated) == len(min_levels):
                break
            fixed_parameters = self.build_cost_equivalents(
                {demand: min_levels[demand] for demand in saturated}
            )
            constraints = [
                reduced
                for constraint in constraints
                if (reduced := constraint.fix_demands(fixed_parameters)).demands
            ]
        return levels

    def _compute_amounts(
        self, levels: Mapping[BudgetDemand, Fraction]
    ) -> dict[BudgetDemand, Fraction]:
        """Return exact amounts if the cap is exact and denominators are small, else round down."""
        amounts = {demand: level * demand.weight for demand, level in levels.items()}
        common_denominator = 1
        for amount in amounts.values():
            common_denominator = min(
                math.lcm(common_denominator, amount.denominator), _MAX_DENOMINATOR
            )
        is_exact = self.accountant.adds_epsilons or self.accountant.budget.rho is not None
        if is_exact and common_denominator < _MAX_DENOMINATOR:
            return amounts
        return {
            demand: round_down(amount, CALIBRATION_DIGITS) for demand, amount in amounts.items()
        }

    def build_cost_equivalents(
        self, levels: Mapping[BudgetDemand, Fraction]
    ) -> dict[BudgetDemand, PrivacyParameters]:
        """Return parameters with the cost given by `levels`, without a slow noise search."""
        rescale = build_cost_equivalent if self.accountant.adds_epsilons else self._rescale
        return {
            c: rescale(c.parameters, x, self.accountant)
            for c, x in self._compute_amounts(levels).items()
        }


class _ConstraintSolver:
    """Computes the levels that saturate a single constraint."""

    def __init__(self, allocator: MaxMinAllocator, constraint: BudgetConstraint) -> None:
        self._allocator, self._constraint = allocator, constraint
        scope, demands = constraint.scope, constraint.demands
        self._accountant = accountant = scope.create_accountant(
            [*constraint.fixed_entries, *((c.parameters, 1) for c in demands)]
        )
        # A fixed plan's costs are not additive, so ρ is used as a heuristic.
        additive_proxy = (
            accountant
            if isinstance(accountant, AdditiveAccountant)
            else AdditiveAccountant(ZcdpMeasure(accountant.budget, accountant.dataset))
        )
        self._cap = additive_proxy.measure.cap
        costs = [
            (parameters.path, LinearCost(additive_proxy.get_cost(parameters)[0] * n))
            for parameters, n in constraint.fixed_entries
        ]
        costs += [
            (
                c.parameters.path,
                LinearCost(ZERO, c.weight * n * get_cost_per_amount(c.parameters, additive_proxy)),
            )
            for c, n in demands.items()
        ]
        self._water_filling = WaterFillingSolver(costs, scope.dataset.adjacency == REPLACE)
        self._paths = {demand.parameters.path for demand in demands}

    def compute_levels(self) -> dict[BudgetDemand, Fraction]:
        """Return the level of each demand, or an empty dict if there is no capacity."""
        if isinstance(self._accountant, AdditiveAccountant) and (
            level := self._water_filling.find_max_level(self._cap)
        ):
            usage = self._compute_usage(levels := self._raise_partition_levels(level))
            if usage.fits and usage.share > _SATURATION_THRESHOLD:
                return self._map_to_demands(levels)
        return self._map_to_demands(levels) if (levels := self._search_levels()) else {}

    def _raise_partition_levels(self, level: Fraction) -> PartitionLevels:
        if self._allocator.keeps_proportions:
            return dict.fromkeys(self._paths, level)
        return self._water_filling.compute_partition_levels(level)

    def _map_to_demands(self, levels: PartitionLevels) -> dict[BudgetDemand, Fraction]:
        return {demand: levels[demand.parameters.path] for demand in self._constraint.demands}

    def _compute_usage(self, levels: PartitionLevels) -> BudgetUsage:
        return self._constraint.compute_usage(
            self._allocator.build_cost_equivalents(self._map_to_demands(levels)).__getitem__
        )

    def _search_levels(self) -> PartitionLevels:
        """Search for the levels of a non-additive accountant, starting from the additive ones."""
        if not (common_level := self._find_common_level()):
            return {}
        levels, constraint = (
            self._interpolate_levels(common_level, self._raise_partition_levels(common_level)),
            self._constraint,
        )
        problem_size = len(levels) * (len(constraint.demands) + len(constraint.fixed_entries))
        if (
            len(levels) > 1
            and problem_size <= _MAX_REFINEMENT_SIZE
            and not self._allocator.keeps_proportions
        ):
            for path in sorted(levels):
                levels = self._maximize_partition_level(levels, path)
        return levels

    def _find_common_level(self) -> Fraction:
        weights = sum((demand.weight * n for demand, n in self._constraint.demands.items()), ZERO)
        unit = round_down(1 / weights, 1)
        guess = to_float_up(self._water_filling.find_max_level(self._cap) / unit) or 1.0

        def compute_usage(total: Fraction) -> BudgetUsage:
            return self._compute_usage(dict.fromkeys(self._paths, total * unit))

        precision = max(self._accountant.precision, 1e-7)
        return unit * find_max_amount(compute_usage, precision, min(max(guess, 1e-90), 1e90))

    # The total is constant until a raised partition dominates, so these two use a grid search.

    def _interpolate_levels(
        self, common_level: Fraction, max_levels: PartitionLevels
    ) -> PartitionLevels:
        def compute_levels(steps: int) -> PartitionLevels:
            return {
                path: common_level + (x - common_level) * steps / _SEARCH_STEP_COUNT
                for path, x in max_levels.items()
            }

        if max(max_levels.values()) == common_level:
            return max_levels
        return compute_levels(
            find_max_integer(
                lambda n: self._compute_usage(compute_levels(n)).fits,
                _SEARCH_STEP_COUNT,
                _SEARCH_STEP_COUNT,
            )
        )

    def _maximize_partition_level(
        self, levels: PartitionLevels, path: PartitionPath
    ) -> PartitionLevels:
        def compute_levels(steps: int) -> PartitionLevels:
            return levels | {path: levels[path] * (1 + Fraction(steps, _SEARCH_STEP_COUNT))}

        return compute_levels(
            find_max_integer(
                lambda n: self._compute_usage(compute_levels(n)).fits, _SEARCH_STEP_COUNT * 10**6
            )
        )
