"""The ε of a product at a given δ, on a grid that is refined until the bound is tight."""

import math
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from dptui.losses.base.factor import (
    FactorProduct,
    is_product_symmetric,
    sum_complexities,
    sum_failure_probabilities,
)
from dptui.losses.base.leaf import BoundedLoss
from dptui.losses.cache import SizeBoundedCache
from dptui.losses.factors.profiles import build_profile_blocks, count_factor_copies
from dptui.losses.pld.discretization import PldGrid, ProfileBlock, compose_blocks
from dptui.losses.pld.lattice import Lattice
from dptui.losses.pld.profiles import ProfileTable
from dptui.losses.pld.tuning import (
    CHERNOFF_SLACK,
    GRID_TOLERANCE,
    MIN_EFFECTIVE_RELEASES,
    CoarseEstimate,
    GridTarget,
    choose_grid,
    choose_grid_step,
)

_TRUNCATION_FRACTION = 1e-4
_MIN_DELTA = 1e-250
_MAX_RELEASES = 10**13  # beyond this, round-off alone exceeds any δ
_MAX_FLOAT64_RELEASES = 10**10
_MAX_ITERATIONS = 6
_MAX_TILT_PER_STEP = 2.0
_COARSE_TOLERANCE = 1e-2
_NEAR_ZERO = 0.25  # in e-folds of δ


class PldEpsilonEstimate(NamedTuple):
    epsilon: float
    is_converged: bool
    """Whether the grid step and the numerical error met the tolerance."""
    beats_renyi: bool = False
    """Whether ε is so far below the Chernoff bound that the Rényi bound cannot be smaller."""


type DeltaQuery = tuple[float, float]
"""A δ, and a threshold: an ε below the threshold is not refined."""

_estimate_cache: SizeBoundedCache[tuple[int, list[PldEpsilonEstimate]]] = SizeBoundedCache(
    1 << 16, lambda entry: entry[0]
)


def estimate_epsilons(
    product: FactorProduct, queries: tuple[DeltaQuery, ...], low_precision: bool
) -> list[PldEpsilonEstimate]:
    """Return an estimate for each of `queries`, which are sorted by increasing δ.

    Queries share an FFT while it stays tight. If `low_precision` is true, one eighth of
    `grid.max_points` is used; the result is still an upper bound on ε.
    """
    cache_key, size = (
        (product, queries, low_precision),
        sum_complexities(product) + len(queries) + 100,
    )
    return _estimate_cache.get_or_compute(
        cache_key, lambda: (size, _compute_estimates(*cache_key))
    )[1]


def _compute_estimates(
    product: FactorProduct, queries: tuple[DeltaQuery, ...], low_precision: bool
) -> list[PldEpsilonEstimate]:
    removed = _DirectionSolver(product, False, low_precision)
    added = (
        None if is_product_symmetric(product) else _DirectionSolver(product, True, low_precision)
    )
    results = []
    for delta, threshold in queries:
        with np.errstate(all="ignore"):
            estimate = removed.estimate_epsilon(delta, threshold)
            if added:
                other = added.estimate_epsilon(
                    delta, max(threshold, estimate.epsilon), removed.last_transform
                )
                estimate = other if other.epsilon > estimate.epsilon else estimate
        results.append(estimate)
    return results


class _GridResult(NamedTuple):
    epsilon: float
    target: GridTarget
    """The target for the next, finer grid."""
    chernoff: float
    relative_error: float
    """The fraction of ε caused by round-off and wrap-around."""
    is_fine: bool
    """Whether the discretization error is within the tolerance."""

    @property
    def is_tight(self) -> bool:
        return self.is_fine and self.relative_error <= GRID_TOLERANCE


class _Transform(NamedTuple):
    grid: PldGrid
    lattice: Lattice
    table: ProfileTable
    infinite_mass: float
    release_count: int

    def evaluate(self, delta: float) -> _GridResult:
        epsilon, slope = self.table.find_epsilon(delta)
        epsilon *= 1 + 1e-9  # for atoms that rounding has moved
        if not 0 < epsilon < math.inf:
            epsilon = 0.0 if epsilon <= 0 else math.inf
            return _GridResult(epsilon, GridTarget(epsilon, 0.0), math.inf, math.inf, True)
        # The best tilt would lower this by up to `NEARLY` in ln δ.
        log_bound = self.lattice.compute_log_moment_bound() - CHERNOFF_SLACK
        chernoff = (log_bound - math.log(delta)) / self.lattice.tilt
        # The chord on which ε lies starts up to one step earlier.
        error = (
            float(self.lattice.compute_delta_error(np.asarray(epsilon - self.lattice.step))) / delta
        )
        is_in_window = epsilon >= self.table.start and slope > 0
        # Near ε = 0 no grid bounds the relative error of ε, so bound that of δ instead.
        target = GridTarget(max(epsilon, _NEAR_ZERO / (slope + self.lattice.tilt)), slope)
        cost = error / slope / target.epsilon if is_in_window and error < 0.5 else math.inf
        return _GridResult(epsilon, target, chernoff, cost, self._is_fine(target))

    @property
    def effective_release_count(self) -> float:
        """The number of releases that would add this much discretization variance."""
        return min(
            self.release_count,
            max(self.lattice.grid_variance / self.grid.step**2, MIN_EFFECTIVE_RELEASES),
        )

    def _is_fine(self, target: GridTarget) -> bool:
        step, max_step = self.grid.step, self.grid.max_step
        # A larger variance means that the grid was coarsened to bound the running time.
        has_requested_step = (
            self.lattice.grid_variance <= 3 * self.release_count * step**2 + 16 * max_step**2
        )
        return (
            has_requested_step
            and max_step <= 3 * GRID_TOLERANCE * target.epsilon
            and step <= 1.2 * choose_grid_step(target, self.effective_release_count, GRID_TOLERANCE)
        )


class _DirectionSolver:
    def __init__(self, product: FactorProduct, is_added: bool, low_precision: bool) -> None:
        self._product = product
        self._is_added, self._low_precision = is_added, low_precision
        self._release_count = count_factor_copies(self._product)
        self.last_transform: _Transform | None = None

    def estimate_epsilon(
        self, delta: float, threshold: float, reference: _Transform | None = None
    ) -> PldEpsilonEstimate:
        if threshold == math.inf:
            return PldEpsilonEstimate(math.inf, False)
        if self.last_transform:
            result = self.last_transform.evaluate(delta)
            if result.epsilon <= threshold or result.is_tight:
                epsilon = result.epsilon
                return PldEpsilonEstimate(
                    epsilon, True, epsilon <= max(threshold, 0.9 * result.chernoff)
                )
        best = math.inf
        with suppress(ArithmeticError):  # outside the range of a float grid
            for result in self._iterate_grid_results(delta, threshold, reference):
                best = min(best, result.epsilon)
                if best <= threshold or result.is_tight:
                    return PldEpsilonEstimate(
                        best, True, best <= max(threshold, 0.99 * result.chernoff)
                    )
        return PldEpsilonEstimate(best, False)

    def _iterate_grid_results(
        self, delta: float, threshold: float, reference: _Transform | None
    ) -> Iterator[_GridResult]:
        """Yield upper bounds on successive grids, each chosen from the previous result."""
        remaining_delta = delta - sum_failure_probabilities(self._product)
        if remaining_delta < _MIN_DELTA or self._release_count > _MAX_RELEASES:
            return
        # Rounding to a power of four lets later calls reuse cached results.
        tail_mass = 4.0 ** math.floor(
            math.log(remaining_delta * _TRUNCATION_FRACTION / self._release_count, 4)
        )
        blocks = build_profile_blocks(self._product, tail_mass, self._is_added)
        if reference and not reference.grid.is_extended and threshold:
            # This direction is rarely the worse; a coarse copy of the other's grid shows that.
            target = GridTarget(threshold, reference.grid.tilt)
            coarse_grid = choose_grid(
                target, reference.grid.tilt, reference.effective_release_count, _COARSE_TOLERANCE
            )
            result, _ = self._evaluate_on_grid(
                blocks, coarse_grid._replace(truncation=reference.grid.truncation), delta
            )
            if result.epsilon <= threshold:  # if not, the tilt may not suit this direction at all
                yield result
        untruncated = CoarseEstimate(blocks)
        truncation = untruncated.choose_truncation_for_delta(remaining_delta)
        coarse_estimate = (
            CoarseEstimate(blocks, truncation) if truncation < math.inf else untruncated
        )
        (chernoff, slope), tilt = coarse_estimate.choose_target(remaining_delta)
        # Most directions and cases are not the worst, and a coarse grid is enough to show it.
        tolerance = (
            _COARSE_TOLERANCE
            if chernoff < (1.0 if reference else 1.15) * threshold
            else GRID_TOLERANCE
        )
        target, atom = GridTarget(max(0.9 * chernoff, threshold), slope), self._find_dominant_atom()
        is_extended, min_effective_count, tried = (
            self._release_count > _MAX_FLOAT64_RELEASES,
            0.0,
            set(),
        )
        for _ in range(_MAX_ITERATIONS):
            effective_count = max(
                coarse_estimate.count_effective_releases(target, tilt, tolerance),
                min_effective_count,
            )
            grid = choose_grid(target, tilt, effective_count, tolerance, atom)
            grid = grid._replace(truncation=truncation, is_extended=is_extended)
            if grid in tried:
                return
            tried.add(grid)
            result, transform = self._evaluate_on_grid(blocks, grid, delta)
            yield result
            if transform.infinite_mass > delta:
                return
            is_noisy = result.relative_error > GRID_TOLERANCE
            if is_noisy and grid.tilt * grid.step > _MAX_TILT_PER_STEP:
                tilt = grid.tilt / 8  # the tilt only amplified mass that splitting moved up
            elif not result.is_fine:
                target, tolerance, min_effective_count = (
                    result.target,
                    GRID_TOLERANCE,
                    transform.effective_release_count,
                )
                if (
                    new_truncation := untruncated.choose_truncation_for_epsilon(target.epsilon)
                ) < truncation / 2:
                    truncation, coarse_estimate = (
                        new_truncation,
                        CoarseEstimate(blocks, new_truncation),
                    )
                    _, tilt = coarse_estimate.choose_target(remaining_delta)
            else:
                is_extended = True

    def _evaluate_on_grid(
        self, blocks: list[ProfileBlock], grid: PldGrid, delta: float
    ) -> tuple[_GridResult, _Transform]:
        if self._low_precision:
            grid = grid._replace(max_points=grid.max_points // 8)
        composition = compose_blocks(blocks, grid)
        lattice, infinite_mass = composition.finite, composition.infinite_mass
        self.last_transform = _Transform(
            grid, lattice, lattice.to_table(infinite_mass), infinite_mass, self._release_count
        )
        return self.last_transform.evaluate(delta), self.last_transform

    def _find_dominant_atom(self) -> float | None:
        """Return the ε of the bounded release with over half the variance, if there is one."""
        variances = [factor.estimate_variance() * count for factor, count in self._product]
        factor, _ = self._product[variances.index(max(variances))]
        if isinstance(factor, BoundedLoss) and 2 * max(variances) > sum(variances):
            return factor.float_epsilon
        return None
