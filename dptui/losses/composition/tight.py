"""The PLD accountant's ε for a fixed plan. NumPy is imported only if no closed form applies."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import compress, islice
from typing import NamedTuple

from dptui.losses.base.factor import (
    ROUND_OFF_MARGIN,
    EpsilonBound,
    FactorProduct,
    estimate_product_variance,
    has_exact_profiles,
    is_product_bounded,
    sum_complexities,
    sum_max_losses,
)
from dptui.losses.base.leaf import AdditiveLoss, BoundedLoss, split_failure_probability
from dptui.losses.base.loss import PrivacyLoss
from dptui.losses.bounds import ZERO, DpGuarantee
from dptui.losses.composition.closed_forms import (
    CLOSED_FORM,
    PLAIN_SUM,
    UNBOUNDED,
    bound_by_basic_composition,
    bound_by_split_composition,
    bound_by_zcdp,
    find_exact_bound,
    select_min_bound,
)
from dptui.losses.composition.renyi import compute_renyi_epsilon
from dptui.losses.factors.flatten import ROUNDING_RELAXATION, flatten_loss, merge_expensive_factors
from dptui.losses.factors.partition_cases import count_partition_cases, expand_partition_cases
from dptui.losses.kinds.concentrated import ZCDP_METHOD
from dptui.losses.kinds.gaussian import GAUSSIAN_METHOD
from dptui.losses.kinds.grouped import GroupLoss
from dptui.numerics.search import find_min_feasible
from dptui.values.rounding import Real, to_float_down, to_float_up
lazy from dptui.losses.composition.large_plans import (
    DEFAULT_PRECISION,
    HIGH_PRECISION,
    LOW_PRECISION,
    estimate_large_plan_epsilon,
)
lazy from dptui.losses.composition.refinement import estimate_epsilons

__all__ = [
    "EpsilonBound",
    "compute_delta_bound",
    "compute_epsilon_bound",
    "compute_epsilon_curve",
    "compute_refined_bound",
    "find_closed_form_bound",
]

PLD_METHOD = "privacy loss distribution"
ENVELOPE_METHOD = "envelope of loss distributions"
COARSE_GRID_METHOD = "loss distribution on a coarse grid"

_MAX_CLOSED_FORM_LEAVES = 2000
_MAX_CASES = 64
_SMALL_PLAN_CASES = 4
_SMALL_PLAN_TRANSFORMS = 16
_LONG_PLAN_RELEASES = 10**7
_LOW_PRECISION_COMPLEXITY = 256  # above this, a relaxed bound uses a coarser grid
_MAX_USEFUL_EPSILON = 100
_REFINEMENT_RATIO = 1.02


def compute_epsilon_bound(
    loss: PrivacyLoss, delta: Real, to_fit: Real | None = None
) -> EpsilonBound:
    """Return the smallest ε that can be proved quickly for `loss`.

    Args:
        loss: The privacy loss of the whole plan.
        delta: The total δ.
        to_fit: A target ε. A bound that narrowly exceeds it is refined, which takes longer.

    Returns:
        An upper bound on ε, possibly infinite, and the name of the method that gave it.

    Raises:
        UnsupportedBoundError: A leaf of `loss` has no usable summary.
    """
    solver = _EpsilonSolver(loss)
    bound = solver.compute_bounds([delta])[0]
    if to_fit and bound.epsilon > to_fit:
        is_near = solver.is_large and bound.epsilon < _REFINEMENT_RATIO * to_fit
        if is_near or (solver.is_long and not solver.is_large):
            return compute_refined_bound(loss, delta)
    return bound


def compute_refined_bound(loss: PrivacyLoss, delta: Real) -> EpsilonBound:
    """Return at most `compute_epsilon_bound`: lower on a large or long plan, but slower."""
    default_solver = _EpsilonSolver(loss)
    solvers = (
        [default_solver, _EpsilonSolver(loss, is_refined=True)]
        if default_solver.is_large or default_solver.is_long
        else [default_solver]
    )
    return select_min_bound(*(solver.compute_bounds([delta])[0] for solver in solvers))


def find_closed_form_bound(loss: PrivacyLoss, delta: Real) -> EpsilonBound | None:
    """Return the result of `compute_epsilon_bound` if it needs no grid, else None."""
    if delta and any(islice(_iterate_nonadditive_leaves(loss), _MAX_CLOSED_FORM_LEAVES, None)):
        return None
    return _EpsilonSolver(loss).find_closed_form(delta)


def compute_epsilon_curve(loss: PrivacyLoss, deltas: Sequence[float]) -> list[float]:
    """Return an upper bound on ε for each of `deltas`. Nearby values share an FFT."""
    return [to_float_up(bound.epsilon) for bound in _EpsilonSolver(loss).compute_bounds(deltas)]


def compute_delta_bound(loss: PrivacyLoss, epsilon: Real) -> Real:
    """Return the smallest δ verified for `epsilon`: to 9 digits with a closed form, else 4."""
    solver, guarantee = _EpsilonSolver(loss), loss.get_bounded_guarantee()
    if solver.compute_bounds([ZERO])[0].epsilon <= epsilon:
        return ZERO
    guess = 1e-6

    def excess(delta: float) -> float:
        return to_float_up(solver.compute_bounds([delta])[0].epsilon) - to_float_down(epsilon)

    min_delta: Real = min(
        find_min_feasible(excess, guess, 1e-9 if solver.find_closed_form(guess) else 1e-4), 1.0
    )
    if (
        guarantee
        and guarantee.delta < min_delta
        and bound_by_basic_composition(loss, guarantee.delta).epsilon <= epsilon
    ):
        return guarantee.delta
    return min_delta


class _CandidateBound(NamedTuple):
    bound: EpsilonBound
    is_tight: bool
    """If false, the Rényi and group privacy bounds may be smaller, and are computed too."""


class _EpsilonSolver:
    """Computes ε as the maximum over a loss's cases of partition membership."""

    def __init__(self, loss: PrivacyLoss, is_refined: bool = False) -> None:
        self._loss, self._is_refined = loss, is_refined
        flattened, self._relaxation, self._is_grouped = flatten_loss(loss)
        self._product = flattened if is_refined else merge_expensive_factors(flattened)
        self._relaxation = self._relaxation if self._product == flattened else ROUNDING_RELAXATION

    @cached_property
    def is_large(self) -> bool:
        """Whether there are too many cases, or FFTs per case, to evaluate them separately."""
        case_count = count_partition_cases(self._product)
        transform_count = len({n if isinstance(f, BoundedLoss) else f for f, n in self._product})
        if self._relaxation or (case_count == 1 and not has_exact_profiles(self._product)):
            transform_count *= 2  # a relaxed bound does not justify the slower, more precise method
        if case_count == 1:
            return transform_count > _SMALL_PLAN_TRANSFORMS
        return (
            case_count > _SMALL_PLAN_CASES
            or case_count * (transform_count + sum_complexities(self._product) // 64)
            > _SMALL_PLAN_TRANSFORMS
        )

    @property
    def is_long(self) -> bool:
        """Whether there are so many releases that they are composed in stages."""
        return sum(count for _, count in self._product) > _LONG_PLAN_RELEASES

    @cached_property
    def _cases(self) -> list[tuple[FactorProduct, float]]:
        """Each case without its failure factor, paired with its failure probability."""
        max_cases = (
            _MAX_CASES if self._may_have_closed_form or self._is_refined else _SMALL_PLAN_CASES
        )
        return [
            split_failure_probability(case)
            for case in expand_partition_cases(self._product, max_cases)
        ]

    @cached_property
    def _may_have_closed_form(self) -> bool:
        return (
            count_partition_cases(self._product) <= _MAX_CASES
            and len(self._product) <= _SMALL_PLAN_TRANSFORMS
        )

    def compute_bounds(self, deltas: Sequence[Real]) -> list[EpsilonBound]:
        results = {delta: bound for delta in deltas if (bound := self.find_closed_form(delta))}
        if sorted_deltas := sorted(set(deltas) - results.keys()):
            results.update(
                zip(sorted_deltas, self._compute_numerical_bounds(sorted_deltas), strict=True)
            )
        return [results[delta] for delta in deltas]

    def find_closed_form(self, delta: Real) -> EpsilonBound | None:
        if not self._product or delta >= 1:
            return EpsilonBound(ZERO, PLAIN_SUM)
        if not delta:
            return bound_by_basic_composition(self._loss, delta)
        is_negligible = estimate_product_variance(self._product) < float(delta) ** 2
        if is_negligible and not self._bound_by_renyi(delta).epsilon:
            return EpsilonBound(0.0, CLOSED_FORM)
        worst = EpsilonBound(0.0, CLOSED_FORM)
        for case, failure_probability in self._cases:
            if (
                bound := find_exact_bound(
                    case, _subtract_failure_probability(delta, failure_probability)
                )
            ) is None:
                return None
            bound = self._cap_by_basic_composition(bound, case, delta)
            worst = bound if bound.epsilon >= worst.epsilon else worst
        if worst.method in (CLOSED_FORM, PLAIN_SUM):
            return select_min_bound(self._label_relaxation(worst), self._bound_by_renyi(delta))
        is_exact = worst.method != ZCDP_METHOD and not self._is_grouped and not self._relaxation
        if worst.epsilon == math.inf or not is_exact:
            return select_min_bound(bound_by_zcdp(self._loss, delta), self._label_relaxation(worst))
        return worst

    def _compute_numerical_bounds(self, deltas: list[Real]) -> Iterator[EpsilonBound]:
        results = {
            x: candidate
            for x in deltas
            if self.is_large and (candidate := self._bound_cases_jointly(x))
        }
        pending_deltas = [
            x for x in deltas if x not in results or _should_retry_by_case(results[x].bound)
        ]
        for delta, candidate in zip(
            pending_deltas, self._bound_cases_separately(pending_deltas), strict=True
        ):
            results[delta] = min(
                candidate, results.get(delta, candidate), key=lambda x: x.bound.epsilon
            )
        for delta in deltas:
            bound, is_tight = results[delta]
            if not is_tight:
                bound = select_min_bound(bound, self._bound_by_renyi(delta))
                bound = select_min_bound(bound, self._bound_by_group_privacy(delta, bound.epsilon))
            yield self._label_relaxation(bound) if bound.epsilon < math.inf else UNBOUNDED

    def _bound_cases_jointly(self, delta: Real) -> _CandidateBound | None:
        expensive_complexity = sum(
            factor.complexity for factor, _ in self._product if factor.complexity > 1
        )
        precision = (
            LOW_PRECISION
            if self._relaxation and expensive_complexity > _LOW_PRECISION_COMPLEXITY
            else DEFAULT_PRECISION
        )
        precision = HIGH_PRECISION if self._is_refined else precision
        if (
            estimate := estimate_large_plan_epsilon(self._product, to_float_down(delta), precision)
        ) is None:
            return None
        method = (
            (PLD_METHOD if estimate.is_exact else ENVELOPE_METHOD)
            if estimate.is_fine
            else COARSE_GRID_METHOD
        )
        bound = EpsilonBound(estimate.epsilon, method)
        is_tight = method == PLD_METHOD and estimate.epsilon < 0.97 * estimate.chernoff
        bound = self._cap_by_basic_composition(bound, self._product, delta)
        return _CandidateBound(bound, is_tight and not self._relaxation)

    def _bound_cases_separately(self, deltas: list[Real]) -> list[_CandidateBound]:
        worst = [_CandidateBound(EpsilonBound(0.0, PLD_METHOD), True)] * len(deltas)
        for case, failure_probability in self._cases if deltas else ():
            threshold = [candidate.bound.epsilon for candidate in worst]
            worst = [
                new if new.bound.epsilon > old.bound.epsilon else old
                for old, new in zip(
                    worst,
                    self._bound_case(case, failure_probability, deltas, threshold),
                    strict=True,
                )
            ]
        return worst

    def _bound_case(
        self,
        case: FactorProduct,
        failure_probability: float,
        deltas: list[Real],
        threshold: list[Real],
    ) -> Iterator[_CandidateBound]:
        """Yield a bound for each of `deltas`. An ε below its `threshold` is not refined."""
        remaining_deltas = [
            _subtract_failure_probability(delta, failure_probability) for delta in deltas
        ]
        closed_forms = [
            find_exact_bound(case, remaining_delta) for remaining_delta in remaining_deltas
        ]
        queries = zip(remaining_deltas, map(to_float_down, threshold), strict=True)
        pending_queries = tuple(compress(queries, (not bound for bound in closed_forms)))
        case_estimates = iter(
            estimate_epsilons(case, pending_queries, self.is_long and not self._is_refined)
        )
        method = PLD_METHOD if has_exact_profiles(case) else ENVELOPE_METHOD
        for delta, remaining_delta, bound in zip(
            deltas, remaining_deltas, closed_forms, strict=True
        ):
            is_tight = False
            if bound is None:
                epsilon, is_converged, is_tight = next(case_estimates)
                bound = EpsilonBound(epsilon, method if is_converged else COARSE_GRID_METHOD)
                bound = select_min_bound(bound, bound_by_split_composition(case, remaining_delta))
            is_tight &= method == PLD_METHOD and not self._relaxation
            yield _CandidateBound(self._cap_by_basic_composition(bound, case, delta), is_tight)

    def _label_relaxation(self, bound: EpsilonBound) -> EpsilonBound:
        """Name the relaxation in `bound.method`, so that a relaxed bound is not labelled exact."""
        if self._relaxation and bound.method in (
            PLD_METHOD,
            ENVELOPE_METHOD,
            GAUSSIAN_METHOD,
            CLOSED_FORM,
        ):
            return bound._replace(method=f"loss distribution of {self._relaxation}")
        return bound

    @cached_property
    def _bounded_guarantee(self) -> DpGuarantee | None:
        return self._loss.get_bounded_guarantee()

    def _cap_by_basic_composition(
        self, bound: EpsilonBound, case: FactorProduct, delta: Real
    ) -> EpsilonBound:
        """Cap `bound` by the exact sum. That is slow, so floats first check if it can be less."""
        max_loss = sum_max_losses(case)
        is_far_below = bound.epsilon < 0.5 * max_loss and not self._is_grouped
        if (
            is_far_below
            or not is_product_bounded(case)
            or (guarantee := self._bounded_guarantee) is None
        ):
            return bound
        if guarantee.delta > delta:
            return bound
        return select_min_bound(
            EpsilonBound(guarantee.epsilon, PLAIN_SUM), EpsilonBound(max_loss, PLAIN_SUM), bound
        )

    def _bound_by_renyi(self, delta: Real) -> EpsilonBound:
        return EpsilonBound(compute_renyi_epsilon(self._loss, delta), "Rényi")

    def _bound_by_group_privacy(self, delta: Real, best_epsilon: Real) -> EpsilonBound:
        """From one record's (ε, δ) to (kε, δ(e^kε − 1)/(e^ε − 1)), for a δ small enough."""
        if not isinstance(self._loss, GroupLoss) or not best_epsilon:
            return UNBOUNDED
        record_solver, group_size = _EpsilonSolver(self._loss.loss), self._loss.group_size

        def get_record_delta(epsilon: float) -> float:
            return (
                to_float_down(delta) / group_size * math.exp(-(group_size - 1) * epsilon) / 1.000001
            )

        # Skip the grids on a large plan, unless the Rényi bound predicts a clear gain.
        assumed_epsilon = (
            0.7 * to_float_up(best_epsilon) / group_size if record_solver.is_large else 0.0
        )
        if (
            assumed_epsilon
            and not 0.7 * compute_renyi_epsilon(self._loss.loss, get_record_delta(assumed_epsilon))
            < assumed_epsilon
        ):
            return UNBOUNDED
        for _ in range(6):
            if (record_delta := get_record_delta(assumed_epsilon)) < 1e-200:
                break
            epsilon = to_float_up(record_solver.compute_bounds([record_delta])[0].epsilon)
            if epsilon <= assumed_epsilon:
                return EpsilonBound(epsilon * group_size * ROUND_OFF_MARGIN, "group privacy")
            if epsilon * group_size >= best_epsilon:
                break
            assumed_epsilon = 1.1 * epsilon
        return UNBOUNDED


def _should_retry_by_case(bound: EpsilonBound) -> bool:
    """Whether to retry per case, where long doubles and longer grids handle a tiny δ."""
    return bound.method == COARSE_GRID_METHOD and bound.epsilon < _MAX_USEFUL_EPSILON


def _subtract_failure_probability(delta: Real, failure_probability: float) -> float:
    """Return the remaining δ, where `delta` = 1 − (1 − failure probability)(1 − remaining δ)."""
    if not failure_probability:
        return to_float_down(delta)
    return (
        (to_float_down(delta) - failure_probability) / (1 - failure_probability) / ROUND_OFF_MARGIN
        if failure_probability < 1
        else 0.0
    )


def _iterate_nonadditive_leaves(loss: PrivacyLoss) -> Iterator[PrivacyLoss]:
    """Yield the leaves of `loss` that do not merge into one factor."""
    if children := loss.children:
        for child in children:
            yield from _iterate_nonadditive_leaves(child)
    elif not isinstance(loss, AdditiveLoss):
        yield loss
