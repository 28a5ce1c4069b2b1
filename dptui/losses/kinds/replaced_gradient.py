"""One Poisson-sampled step of DP-SGD, when a record is replaced."""

import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from typing import Self

lazy import numpy as np

from dptui.losses.base.factor import (
    ROUND_OFF_MARGIN,
    Factor,
    FactorCount,
    FactorProduct,
    ParameterRounding,
    make_singleton_product,
)
from dptui.losses.base.leaf import MIN_FACTOR_PARAMETER, LeafLoss
from dptui.losses.base.loss import LossFlattener
from dptui.losses.bounds import Cumulant, to_exact_fraction
from dptui.losses.factors.groups import POOLING_RELAXATION
from dptui.losses.kinds.gaussian import GaussianLoss
from dptui.losses.kinds.sampled import PoissonSampleFactor
from dptui.numerics.cumulants import compute_sampled_gaussian_cgf
from dptui.numerics.sampling import compute_amplified_epsilon, compute_inclusion_probability
from dptui.values.rounding import Real, to_float_up
lazy from dptui.losses.pld.gaussian import compute_gaussian_deltas, compute_signed_gaussian_deltas
lazy from dptui.losses.pld.profiles import (
    FloatArray,
    PrivacyProfile,
    build_symmetric_profile,
    trim_profile,
)


@dataclass(frozen=True)
class ReplacedGradientLoss(LeafLoss):
    """(1 − q)N(0) + qN(μ) against (1 − q)N(0) + qN(−μ), where μ is 1 / noise multiplier."""

    mu_squared: Real
    rate: Real

    sort_key = 140
    is_symmetric = has_exact_profile = True

    def get_rho(self, group_size: int = 1) -> Fraction:
        return self.get_mu_squared(group_size) / 2

    def get_mu_squared(self, group_size: int = 1) -> Fraction:
        return to_exact_fraction(self.mu_squared) * (4 * group_size * group_size)

    def to_factors(self, flattener: LossFlattener) -> Iterable[FactorCount]:
        if not self.mu_squared or not self.rate:
            return ()
        if self.rate == 1:
            return flattener.collect_factors(GaussianLoss(4 * self.mu_squared))
        flattener.record_relaxation(POOLING_RELAXATION if flattener.group_size > 1 else None)
        mu_squared = max(to_float_up(self.mu_squared), MIN_FACTOR_PARAMETER**2)
        return make_singleton_product(
            ReplacedGradientLoss(mu_squared, max(to_float_up(self.rate), MIN_FACTOR_PARAMETER))
        )

    def get_max_loss(self) -> float:
        return math.inf

    def estimate_variance(self) -> float:
        return float(4 * self.mu_squared * self.rate * self.rate)

    def build_cumulant(self) -> Cumulant:
        mu_squared, rate = float(self.mu_squared), float(self.rate)
        return lambda tilt: min(
            compute_amplified_epsilon(2 * mu_squared * tilt * (1 + tilt), rate),
            compute_sampled_gaussian_cgf(math.sqrt(mu_squared), rate, tilt, is_replaced=True),
        )

    def build_profile(self, tail_mass: float) -> PrivacyProfile:
        mu, tail_quantile = math.sqrt(self.mu_squared), math.sqrt(-2 * math.log(tail_mass))
        deltas = partial(_compute_deltas, mu, float(self.rate))
        return build_symmetric_profile(
            *trim_profile(deltas, 2 * mu * (mu + tail_quantile), tail_mass, is_smooth=True)
        )

    def apply_group_privacy(self, group_size: int) -> FactorProduct:
        """Assume that all records enter a batch whenever any one does."""
        mu_squared = self.mu_squared * (group_size * group_size * ROUND_OFF_MARGIN)
        return make_singleton_product(
            ReplacedGradientLoss(
                mu_squared, compute_inclusion_probability(float(self.rate), group_size)
            )
        )

    def apply_partition_move(self, is_entering: bool) -> Factor:
        """Treat the record as removed from its old partition and added to its new one."""
        return PoissonSampleFactor(
            make_singleton_product(GaussianLoss(self.mu_squared)),
            float(self.rate),
            is_reversed=is_entering,
        )

    def get_family(self) -> Hashable:
        return ReplacedGradientLoss

    def join(self, other: Self) -> Self:
        return type(self)(max(self.mu_squared, other.mu_squared), max(self.rate, other.rate))

    def round_parameters(self, rounding: ParameterRounding) -> Factor:
        rate = min(rounding.round_up(float(self.rate)), 1.0)
        return ReplacedGradientLoss(rounding.round_up(float(self.mu_squared)), rate)


def _compute_deltas(mu: float, rate: float, epsilons: FloatArray) -> FloatArray:
    """Return δ at `epsilons`, inverting the loss by solving a quadratic."""
    half = mu * mu / 2
    log_sinh = epsilons / 2 + np.log(-np.expm1(-epsilons) / 2)
    log_offset = log_sinh + half + np.log1p(-rate) - math.log(rate)
    offset = np.where(log_offset < 30, np.arcsinh(np.exp(log_offset)), log_offset + math.log(2))
    threshold = epsilons / 2 + offset
    opposed = np.exp(epsilons - threshold - half) * compute_gaussian_deltas(mu, threshold + half)
    return np.asarray(rate * (compute_signed_gaussian_deltas(mu, threshold - half) + opposed))
