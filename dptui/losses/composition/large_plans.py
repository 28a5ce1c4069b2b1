"""The ε of a plan with many partitions or distinct releases, in time linear in its size.

Each term of the plan is transformed onto a `CyclicGrid` once. Cases of partition membership are
expanded one choice at a time; when there are too many, all but the worst are merged into their
envelope. Grid parameters are quantized, so that successive search steps reuse cached terms.
"""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from dptui.losses.base.factor import (
    FactorProduct,
    has_exact_profiles,
    is_product_symmetric,
    sum_failure_probabilities,
)
from dptui.losses.base.leaf import BoundedLoss, split_failure_probability
from dptui.losses.cache import SizeBoundedCache
from dptui.losses.factors.dominance import ChoiceFactor
from dptui.losses.factors.partition_cases import join_envelope_choices
from dptui.losses.factors.profiles import build_profile_blocks, count_factor_copies
from dptui.losses.pld.cyclic import (
    CyclicEpsilon,
    CyclicGrid,
    CyclicSpectrum,
    build_cyclic_spectrum,
    build_identity_spectrum,
    build_spectrum_envelope,
    find_cyclic_epsilon,
)
from dptui.losses.pld.discretization import ComposedPld, PldGrid, ProfileBlock, compose_blocks
from dptui.losses.pld.profiles import FloatArray
from dptui.losses.pld.tuning import CoarseEstimate, GridTarget, choose_grid_step
from dptui.numerics.cancellation import raise_if_cancelled

_TRUNCATION_FRACTION = 1e-4
_MIN_DELTA = 1e-250
_MAX_RELEASES = 10**10
_MAX_POINTS = 1 << 15
_MAX_ITERATIONS = 5
_LIGHT_TAIL_DEVIATIONS = 5  # max loss of one release, in total standard deviations
_MAX_TOLERANCE = 6.4e-3
_MAX_SEPARATE_BOUNDED = 8
_MAX_USEFUL_EPSILON = 100.0  # a larger ε does not need four digits

_spectrum_cache: SizeBoundedCache[CyclicSpectrum] = SizeBoundedCache(
    1 << 21, lambda term: len(term.spectrum)
)


class PrecisionSettings(NamedTuple):
    tolerance: float
    """The relative amount by which the grid may raise ε."""
    max_multiplications: int
    """The number of spectrum multiplications to spend on keeping cases separate."""


LOW_PRECISION, DEFAULT_PRECISION, HIGH_PRECISION = (
    PrecisionSettings(1.6e-3, 256),
    PrecisionSettings(4e-4, 256),
    PrecisionSettings(1e-4, 1 << 11),
)


class LargePlanEstimate(NamedTuple):
    epsilon: float
    is_exact: bool
    """Whether the worst case was not merged into an envelope, and has exact profiles."""
    is_fine: bool
    """Whether the grid step and the numerical error met the tolerance."""
    chernoff: float


_INFINITE_ESTIMATE = LargePlanEstimate(math.inf, False, False, math.inf)


class _Node(NamedTuple):
    """The indices of terms that all apply, and choices among child nodes."""

    term_indices: list[int]
    failure_probability: float
    choices: list[list[_Node]]

    def compute_max_total(self, amounts: FloatArray) -> FloatArray:
        """Return the maximum over all cases of the sum of the per-term `amounts`."""
        total = amounts[self.term_indices].sum(axis=0)
        for options in self.choices:
            total = total + np.max(
                [option.compute_max_total(amounts) for option in options], axis=0
            )
        return np.asarray(total)

    @property
    def node_count(self) -> int:
        return 1 + sum(option.node_count for options in self.choices for option in options)


@lru_cache(maxsize=64)  # shared by the ledger and the comparison of accountants
def estimate_large_plan_epsilon(
    product: FactorProduct, delta: float, precision: PrecisionSettings
) -> LargePlanEstimate | None:
    """Return ε at `delta`, or None if the cases must be evaluated separately."""
    try:
        with np.errstate(all="ignore"):
            return _LargePlanSolver(product, delta, precision).solve()
    except ArithmeticError:
        return None


def _round_up_point_count(min_points: float) -> int:
    """Round `min_points` up to 2^k or 1.5·2^k."""
    power = 1 << max(math.ceil(math.log2(min_points)), 4)
    return power * 3 // 4 if power * 3 // 4 >= min_points else power


def _split_into_terms(product: FactorProduct) -> Iterator[FactorProduct]:
    """Yield one term per factor, for reuse across options; many bounded factors are batched."""
    bounded = [item for item in product if isinstance(item[0], BoundedLoss)]
    if len(bounded) <= _MAX_SEPARATE_BOUNDED:
        yield from ((item,) for item in product)
        return
    yield from ((item,) for item in product if not isinstance(item[0], BoundedLoss))
    for count in {count for _, count in bounded}:
        yield tuple(item for item in bounded if item[1] == count)


@lru_cache(maxsize=4096)
def _build_block(term: FactorProduct, tail_mass: float, is_added: bool) -> ProfileBlock:
    return build_profile_blocks(term, tail_mass, is_added)[0]


class _LargePlanSolver:
    def __init__(self, product: FactorProduct, delta: float, precision: PrecisionSettings) -> None:
        self._delta, self._tolerance = delta, precision.tolerance
        self._term_indices: dict[FactorProduct, int] = {}
        self._root = self._build_node(
            join_envelope_choices(product, precision.max_multiplications // 16)
        )
        self._terms = list(self._term_indices)
        self._max_cases = min(max(precision.max_multiplications // self._root.node_count, 2), 64)
        self._remaining_delta = delta - sum_failure_probabilities(product)
        releases, max_term_count = self._root.compute_max_total(
            np.array([(float(count_factor_copies(term)), 1.0) for term in self._terms]).reshape(
                -1, 2
            )
        )
        self._release_count = releases
        if self._remaining_delta < _MIN_DELTA or not releases:
            raise FloatingPointError
        self._tolerance_divisor = 2 ** round(math.log2(max_term_count))
        """The number of terms among which the tolerance is divided."""

    def _build_node(self, product: FactorProduct) -> _Node:
        raise_if_cancelled()
        product, failure_probability = split_failure_probability(product)
        choices = [f for f, count in product if isinstance(f, ChoiceFactor) and count == 1]
        rest = tuple(
            item for item in product if not isinstance(item[0], ChoiceFactor) or item[1] > 1
        )
        term_indices = [
            self._term_indices.setdefault(x, len(self._term_indices))
            for x in _split_into_terms(rest)
        ]
        return _Node(
            term_indices,
            failure_probability,
            [list(map(self._build_node, c.options)) for c in choices],
        )

    def _build_blocks(self, is_added: bool) -> list[ProfileBlock]:
        return [
            _build_block(
                term, self._compute_tail_mass(term), is_added and not is_product_symmetric(term)
            )
            for term in self._terms
        ]

    def _compute_tail_mass(self, term: FactorProduct) -> float:
        tail_mass = (
            self._remaining_delta
            * _TRUNCATION_FRACTION
            / (self._tolerance_divisor * count_factor_copies(term))
        )
        return float(256.0 ** math.floor(math.log(tail_mass, 256)))

    def solve(self) -> LargePlanEstimate | None:
        if self._release_count > _MAX_RELEASES:
            return _INFINITE_ESTIMATE if len(self._terms) > _MAX_SEPARATE_BOUNDED else None
        blocks = self._build_blocks(False)
        coarse_estimate = CoarseEstimate(blocks, aggregate=self._root.compute_max_total)
        if (
            truncation := coarse_estimate.choose_truncation_for_delta(self._remaining_delta)
        ) < math.inf:
            truncation = 2.0 ** (math.ceil(2 * math.log2(truncation)) / 2)
            coarse_estimate = CoarseEstimate(blocks, truncation, self._root.compute_max_total)
        (chernoff, slope), _ = coarse_estimate.choose_target(self._remaining_delta)
        if chernoff > _MAX_USEFUL_EPSILON and self._tolerance == DEFAULT_PRECISION.tolerance:
            self._tolerance = LOW_PRECISION.tolerance
        tilt = 2.0 ** math.floor(math.log2(slope))
        target = GridTarget(0.9 * chernoff, 2 * tilt)
        length = max(9 * coarse_estimate.standard_deviation, 10 / tilt)
        has_long_tail = (
            coarse_estimate.max_loss > _LIGHT_TAIL_DEVIATIONS * coarse_estimate.standard_deviation
            and chernoff < _MAX_USEFUL_EPSILON
        )
        length = max(length, coarse_estimate.max_loss + length / 2) if has_long_tail else length
        best = _INFINITE_ESTIMATE
        for _ in range(_MAX_ITERATIONS):
            step = 2.0 ** round(
                math.log2(choose_grid_step(target, 2 * self._tolerance_divisor, self._tolerance))
            )
            if not 1e-120 < step < 1e120:
                break
            is_fine = length <= _MAX_POINTS * step
            step = max(step, 2.0 ** math.ceil(math.log2(length / _MAX_POINTS)))
            grid = PldGrid(step, step, min(tilt, 2 / step), truncation)
            cyclic_grid = CyclicGrid(step, _round_up_point_count(length / step), grid.tilt)
            result = self._solve_both_directions(cyclic_grid, grid, target)
            previous_epsilon, epsilon = best.epsilon, result.epsilon * (1 + 1e-9)
            best = min(best, LargePlanEstimate(epsilon, result.is_exact, False, chernoff))
            # A heavy tail can alias onto ε undetected, so a longer grid must confirm the result.
            is_confirmed = not has_long_tail or previous_epsilon <= epsilon * (1 + self._tolerance)
            if not epsilon:
                return best._replace(is_fine=True)
            if result.relative_error > self._tolerance:
                break
            if epsilon < 0.6 * target.epsilon:
                target = target._replace(epsilon=epsilon)
                length *= 1 + has_long_tail
            elif result.aliasing_error > self._tolerance / 4 or not is_confirmed:
                length *= 2
            else:
                return best._replace(is_fine=is_fine)
        return best

    def _solve_both_directions(
        self, cyclic_grid: CyclicGrid, grid: PldGrid, target: GridTarget
    ) -> CyclicEpsilon:
        """Return the worse direction. That is rarely add, so it first gets a coarse grid."""
        removed = self._solve_direction(cyclic_grid, grid, target, False, 1)
        if all(map(is_product_symmetric, self._terms)):
            return removed
        added = self._solve_direction(
            cyclic_grid, grid, target, True, max(_MAX_TOLERANCE / self._tolerance, 1)
        )
        if added.epsilon > removed.epsilon * (1 + self._tolerance / 2):
            added = self._solve_direction(cyclic_grid, grid, target, True, 1)
        return max(removed, added)

    def _solve_direction(
        self,
        cyclic_grid: CyclicGrid,
        grid: PldGrid,
        target: GridTarget,
        is_added: bool,
        tolerance_factor: float,
    ) -> CyclicEpsilon:
        # Quantizing ε keeps the steps, and so the cached terms, the same throughout a search.
        target = target._replace(epsilon=2.0 ** math.floor(math.log2(target.epsilon) + 0.5))
        spectra = []
        for term, block in zip(self._terms, self._build_blocks(is_added), strict=True):
            release_count = block.row_count * block.repeat_count * self._tolerance_divisor
            tolerance = self._tolerance * (1 if is_product_symmetric(term) else tolerance_factor)
            step = min(
                2.0 ** round(math.log2(choose_grid_step(target, release_count, tolerance))),
                grid.step,
            )
            spectra.append(_get_term_spectrum(block, grid._replace(step=step), cyclic_grid, term))
        cases = self._expand_cases(
            [build_identity_spectrum(cyclic_grid)], self._root, spectra, cyclic_grid
        )
        return find_cyclic_epsilon(cases, cyclic_grid, self._delta)

    def _expand_cases(
        self,
        cases: list[CyclicSpectrum],
        node: _Node,
        spectra: list[CyclicSpectrum],
        cyclic_grid: CyclicGrid,
    ) -> list[CyclicSpectrum]:
        """Compose each of `cases` with each case of `node`."""
        raise_if_cancelled()
        if node.term_indices:
            node_spectrum = spectra[node.term_indices[0]]
            for term_index in node.term_indices[1:]:
                node_spectrum = node_spectrum.compose(spectra[term_index])
            cases = [case.compose(node_spectrum) for case in cases]
        if node.failure_probability:
            cases = [case.add_failure_probability(node.failure_probability) for case in cases]
        for options in node.choices:
            cases = [
                case
                for option in options
                for case in self._expand_cases(cases, option, spectra, cyclic_grid)
            ]
            if len(cases) > self._max_cases:
                cases.sort(key=self._score_case, reverse=True)
                cases[self._max_cases - 1 :] = [
                    build_spectrum_envelope(cases[self._max_cases - 1 :], cyclic_grid)
                ]
        return cases

    def _score_case(self, case: CyclicSpectrum) -> float:
        return case.log_scale - math.log(max(self._delta - case.infinite_mass, _MIN_DELTA))


def _get_term_spectrum(
    block: ProfileBlock, grid: PldGrid, cyclic_grid: CyclicGrid, term: FactorProduct
) -> CyclicSpectrum:
    def compose_block() -> ComposedPld:
        composition = compose_blocks([block], grid)
        lattice = composition.finite
        while lattice.step < cyclic_grid.step:
            lattice = lattice.coarsen()
        return composition._replace(finite=lattice)

    key = block.key, block.repeat_count, grid
    return _spectrum_cache.get_or_compute(
        (key, cyclic_grid),
        lambda: build_cyclic_spectrum(compose_block(), cyclic_grid, has_exact_profiles(term)),
    )
