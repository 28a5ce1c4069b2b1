"""A local report, shuffled among others (Feldman, McMillan and Talwar 2021;
docs/theory/bounds.md).
"""

import math
from collections.abc import Hashable, Iterable
from copy import replace
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Self

from dptui.losses.base.factor import Factor, FactorCount, ParameterRounding, make_singleton_product
from dptui.losses.base.leaf import LeafLoss
from dptui.losses.base.loss import LossFlattener
from dptui.losses.bounds import (
    ZERO,
    Cumulant,
    DpGuarantee,
    convert_pure_dp_to_rho,
    to_exact_fraction,
)
from dptui.losses.kinds.discrete import ApproximateDpLoss
from dptui.numerics.cumulants import compute_randomized_response_cgf
from dptui.values.rounding import Real, round_up, to_float_up
lazy from dptui.losses.pld.profiles import PrivacyProfile
lazy from dptui.losses.pld.shuffled import CloneDistribution, get_clone_distribution

_MIN_EPSILON = 1e-100
_MIN_EXPECTED_CLONES = 1e-6  # with fewer, amplification is negligible


@dataclass(frozen=True)
class ShuffledLoss(LeafLoss):
    """One of `reports` shuffled, locally ε-DP reports is replaced."""

    epsilon: Real
    reports: int
    unshuffled_epsilon: Real | None = None
    """The ε of one report between neighbouring inputs, if less than the local `epsilon`."""

    sort_key = 170
    complexity = 64
    is_symmetric = has_exact_profile = True

    @property
    def _is_amplified(self) -> bool:
        epsilon = to_float_up(self.epsilon)
        return (
            epsilon > _MIN_EPSILON
            and (self.reports - 1) * math.exp(-epsilon) > _MIN_EXPECTED_CLONES
        )

    @property
    def _pure_epsilon(self) -> Fraction:
        """Shuffling is post-processing, so the guarantee of the unshuffled reports still holds."""
        return to_exact_fraction(
            self.epsilon if self.unshuffled_epsilon is None else self.unshuffled_epsilon
        )

    def _get_clones(self) -> CloneDistribution:
        return get_clone_distribution(to_float_up(self.epsilon), self.reports)

    def get_guarantee(self, group_size: int = 1) -> DpGuarantee:
        return DpGuarantee(self._pure_epsilon, ZERO).apply_group_privacy(group_size)

    def get_rho(self, group_size: int = 1) -> Fraction:
        return self._rho * (group_size * group_size)

    @cached_property
    def _rho(self) -> Fraction:
        rho = convert_pure_dp_to_rho(self._pure_epsilon)
        return min(rho, round_up(self._get_clones().rho, 4)) if self._is_amplified else rho

    def to_factors(self, flattener: LossFlattener) -> Iterable[FactorCount]:
        is_unshuffled_tighter = self.unshuffled_epsilon and self._rho == convert_pure_dp_to_rho(
            self._pure_epsilon
        )
        if is_unshuffled_tighter or not self._is_amplified:
            return flattener.collect_factors(ApproximateDpLoss(self._pure_epsilon, ZERO))
        return make_singleton_product(ShuffledLoss(to_float_up(self.epsilon), self.reports))

    def estimate_variance(self) -> float:
        epsilon = float(self.epsilon)
        return min(epsilon, 4 * math.exp(epsilon) / self.reports) * min(epsilon, 1.0)

    def build_cumulant(self) -> Cumulant:
        clones, epsilon = self._get_clones(), float(self.epsilon)
        return lambda tilt: min(
            clones.compute_cumulant(tilt), compute_randomized_response_cgf(epsilon, 2, tilt)
        )

    def build_profile(self, tail_mass: float) -> PrivacyProfile:
        return self._get_clones().build_profile(tail_mass)

    def get_family(self) -> Hashable:
        return ShuffledLoss

    def join(self, other: Self) -> Self:
        return type(self)(max(self.epsilon, other.epsilon), min(self.reports, other.reports))

    def round_parameters(self, rounding: ParameterRounding) -> Factor:
        return replace(self, epsilon=rounding.round_up(float(self.epsilon)))
