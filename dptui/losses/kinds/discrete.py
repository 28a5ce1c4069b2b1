"""The worst-case (ε, δ) loss, and the discrete losses that reduce to it."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import partial

lazy import numpy as np

from dptui.losses.base.factor import (
    ROUND_OFF_MARGIN,
    Factor,
    FactorCount,
    FactorProduct,
    ParameterRounding,
    make_singleton_product,
)
from dptui.losses.base.leaf import MIN_FACTOR_PARAMETER, BoundedLoss, FailureFactor
from dptui.losses.base.loss import LossFlattener, PrivacyLoss
from dptui.losses.bounds import ZERO, Cumulant, DpGuarantee, to_exact_fraction
from dptui.numerics.cumulants import compute_randomized_response_cgf
lazy from dptui.losses.pld.profiles import FloatArray

PURE_DP_RELAXATION = "releases known only by their ε"
_MAX_SHIFT = 10**9
_MAX_CATEGORIES = 10**9


@dataclass(frozen=True)
class ApproximateDpLoss(BoundedLoss):
    """The worst mechanism that is (ε, δ)-DP (Kairouz, Oh and Viswanath 2015)."""

    delta: Fraction | int = 0

    sort_key = 10
    has_transfer_property = True

    def get_guarantee(self, group_size: int = 1) -> DpGuarantee:
        return DpGuarantee(
            to_exact_fraction(self.epsilon), to_exact_fraction(self.delta)
        ).apply_group_privacy(group_size)

    def get_failure_delta(self, group_size: int = 1) -> Fraction:
        return self.get_guarantee(group_size).delta if self.delta else ZERO

    def is_worst_case_for(self, other: PrivacyLoss) -> bool:
        epsilon, delta = other.get_guarantee()
        return epsilon <= self.epsilon and delta <= self.delta

    def to_factors(self, flattener: LossFlattener) -> Iterator[FactorCount]:
        if self.epsilon:
            yield ApproximateDpLoss(max(self.float_epsilon, MIN_FACTOR_PARAMETER)), 1
        if self.delta:
            yield FailureFactor.from_delta(self.get_failure_delta(flattener.group_size)), 1

    def compute_deltas(self, gaps: FloatArray, epsilons: FloatArray) -> FloatArray:
        return np.asarray(-np.expm1(gaps) / (1 + np.exp(-epsilons)))

    def get_top_atom(self) -> tuple[float, float, bool]:
        return math.exp(-self.float_epsilon), 2 * self.float_epsilon, False

    def apply_group_privacy(self, group_size: int) -> FactorProduct:
        """Return geometric noise, the worst ε-DP loss for a group (Dong, Roth and Su 2022)."""
        return DiscreteLaplaceLoss(self.float_epsilon, 1).apply_group_privacy(group_size)


class _IntegerParameterLoss(BoundedLoss):
    """A pure-DP loss with an integer parameter, which coarse rounding discards."""

    def round_parameters(self, rounding: ParameterRounding) -> Factor:
        if rounding.is_coarse:
            return ApproximateDpLoss(self._round_epsilon(rounding), 0)
        return super().round_parameters(rounding)


@dataclass(frozen=True)
class DiscreteLaplaceLoss(_IntegerParameterLoss):
    """Two-sided geometric noise with integer sensitivity `shift`; ε is `shift` over the scale."""

    shift: int

    sort_key = 80
    is_laplace_like = has_transfer_property = True

    def to_factors(self, flattener: LossFlattener) -> Iterable[FactorCount]:
        if 1 < self.shift <= _MAX_SHIFT:
            return super().to_factors(flattener)
        flattener.record_relaxation(PURE_DP_RELAXATION if self.shift > 1 else None)
        return flattener.collect_factors(ApproximateDpLoss(self.epsilon))

    def build_cumulant(self) -> Cumulant:
        return partial(_compute_discrete_laplace_cumulant, self.float_epsilon, self.shift)

    def compute_deltas(self, gaps: FloatArray, epsilons: FloatArray) -> FloatArray:
        unit = epsilons / self.shift
        atom_offset = unit * np.floor(-gaps / (2 * unit))
        ratio = np.exp(-unit)
        return np.asarray(
            -(ratio * np.expm1(-atom_offset) + np.expm1(gaps + atom_offset)) / (1 + ratio)
        )

    def get_top_atom(self) -> tuple[float, float, bool]:
        return (
            math.exp(-self.float_epsilon / self.shift),
            2 * self.float_epsilon / self.shift,
            False,
        )

    def apply_group_privacy(self, group_size: int) -> FactorProduct:
        return make_singleton_product(
            DiscreteLaplaceLoss(
                self.float_epsilon * (group_size * ROUND_OFF_MARGIN), self.shift * group_size
            )
        )


def _compute_discrete_laplace_cumulant(epsilon: float, shift: int, tilt: float) -> float:
    """Sum the geometric series of atoms; use the ε-DP bound where the series cancels."""
    by_epsilon = compute_randomized_response_cgf(epsilon, 2, tilt)
    unit, decay = epsilon / shift, 1 + 2 * tilt
    if not 1e-100 < unit < 1e100:
        return by_epsilon
    between = math.exp(-decay * unit) * math.expm1(-decay * unit * (shift - 1))
    between *= -math.expm1(-unit) / math.expm1(-decay * unit)
    fraction = (1 + between + math.exp(-decay * epsilon)) / (1 + math.exp(-unit))
    return min(by_epsilon, tilt * epsilon * (1 + 1e-15) + math.log(fraction) + 4e-15)


@dataclass(frozen=True)
class RandomizedResponseLoss(_IntegerParameterLoss):
    """Local randomized response: the true category is e^ε times as likely as each other one."""

    categories: int

    sort_key = 130
    is_local = has_transfer_property = True

    def get_rho(self, group_size: int = 1) -> Fraction:
        return super().get_rho() * group_size

    def get_mu_squared(self, group_size: int = 1) -> Fraction:
        return super().get_mu_squared() * group_size

    def to_factors(self, flattener: LossFlattener) -> Iterable[FactorCount]:
        if self.categories <= 2 and flattener.group_size == 1:
            return flattener.collect_factors(ApproximateDpLoss(self.epsilon))
        categories = min(max(self.categories, 2), _MAX_CATEGORIES)
        return BoundedLoss.to_factors(RandomizedResponseLoss(self.epsilon, categories), flattener)

    def build_cumulant(self) -> Cumulant:
        return partial(compute_randomized_response_cgf, self.float_epsilon, self.categories)

    def compute_deltas(self, gaps: FloatArray, epsilons: FloatArray) -> FloatArray:
        return np.asarray(-np.expm1(gaps) / (1 + (self.categories - 1) * np.exp(-epsilons)))

    def get_top_atom(self) -> tuple[float, float, bool]:
        gap = self.float_epsilon if self.categories > 2 else 2 * self.float_epsilon
        return (self.categories - 1) * math.exp(-self.float_epsilon), gap, False
