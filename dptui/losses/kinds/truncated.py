"""One step of DP-SGD on a Poisson batch that is cut at a size (Ganesh 2025;
docs/theory/bounds.md).
"""

import math
from collections.abc import Hashable, Iterable
from copy import replace
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from typing import Self

lazy from scipy.special import betainc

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
from dptui.losses.kinds.fixed_size import SymmetrizedSampleFactor
from dptui.losses.kinds.gaussian import GaussianLoss
from dptui.losses.kinds.replaced_gradient import ReplacedGradientLoss
from dptui.losses.kinds.sampled import PoissonSampledLoss, PoissonSampleFactor
from dptui.numerics.sampling import compute_amplified_epsilon, compute_inclusion_probability
from dptui.values.rounding import Real, to_float_up
lazy from dptui.losses.pld.profiles import DirectedProfile, FloatArray, PrivacyProfile, trim_profile

_BINOMIAL_MARGIN = 1 + 1e-8  # far above the error of SciPy's incomplete beta function
_MIN_PROBABILITY = 1e-290


@dataclass(frozen=True)
class TruncatedBatchLoss(LeafLoss):
    """A larger batch is subsampled to `max_batch_size`. μ is one over the noise multiplier."""

    mu_squared: Real
    rate: Real
    dataset_size: int
    max_batch_size: int
    is_replaced: bool

    sort_key = 180
    has_exact_profile = True

    @property
    def is_symmetric(self) -> bool:
        return self.is_replaced

    def get_rho(self, group_size: int = 1) -> Fraction:
        return self.get_mu_squared(group_size) / 2

    def get_mu_squared(self, group_size: int = 1) -> Fraction:
        """A record can displace another, and so move the sum by two clipping norms."""
        return to_exact_fraction(self.mu_squared) * (4 * group_size * group_size)

    def to_factors(self, flattener: LossFlattener) -> Iterable[FactorCount]:
        if self.max_batch_size >= self.dataset_size or not (self.mu_squared and self.rate):
            if self.is_replaced:
                return flattener.collect_factors(ReplacedGradientLoss(self.mu_squared, self.rate))
            return flattener.collect_factors(
                PoissonSampledLoss(GaussianLoss(self.mu_squared), to_exact_fraction(self.rate))
            )
        mu_squared = max(to_float_up(self.mu_squared), MIN_FACTOR_PARAMETER**2)
        rate = max(to_float_up(self.rate), MIN_FACTOR_PARAMETER)
        return make_singleton_product(replace(self, mu_squared=mu_squared, rate=rate))

    def _split_cases(self) -> tuple[Factor, Factor, float]:
        """Return the untruncated loss, the truncated loss, and the probability of truncation."""
        mu_squared, rate = float(self.mu_squared), float(self.rate)
        probability, truncated_rate = _compute_truncation_probabilities(
            self.dataset_size, rate, self.max_batch_size
        )
        untruncated: Factor = PoissonSampleFactor(
            make_singleton_product(GaussianLoss(mu_squared)), rate
        )
        if self.is_replaced:
            untruncated = (
                ReplacedGradientLoss(mu_squared, rate) if rate < 1 else GaussianLoss(4 * mu_squared)
            )
        return untruncated, ReplacedGradientLoss(4 * mu_squared, truncated_rate), probability

    def get_max_loss(self) -> float:
        return math.inf

    def get_total_variation(self) -> float:
        return float(self.rate)

    def estimate_variance(self) -> float:
        untruncated, truncated, probability = self._split_cases()
        return (
            1 - probability
        ) * untruncated.estimate_variance() + probability * truncated.estimate_variance()

    def build_cumulant(self) -> Cumulant:
        untruncated, truncated, probability = self._split_cases()
        untruncated_cumulant, truncated_cumulant = (
            untruncated.build_cumulant(),
            truncated.build_cumulant(),
        )

        def cumulant(tilt: float) -> float:
            """ln((1 − p)·e^K₁ + p·e^K₂)."""
            first, second = untruncated_cumulant(tilt), truncated_cumulant(tilt)
            return (
                first + compute_amplified_epsilon(second - first, probability)
                if second > first
                else first
            )

        return cumulant

    def build_profile(self, tail_mass: float) -> PrivacyProfile:
        untruncated, truncated, probability = self._split_cases()
        truncated_profile = truncated.build_profile(min(tail_mass / probability, 1e-6)).remove
        untruncated_probability = 1 - probability / _BINOMIAL_MARGIN**2

        def mix_profiles(untruncated_profile: DirectedProfile) -> DirectedProfile:
            def delta(epsilons: FloatArray) -> FloatArray:
                return untruncated_probability * untruncated_profile.delta(
                    epsilons
                ) + probability * truncated_profile.delta(epsilons)

            return trim_profile(
                delta,
                max(untruncated_profile.max_epsilon, truncated_profile.max_epsilon),
                tail_mass,
            )

        return PrivacyProfile(*map(mix_profiles, untruncated.build_profile(tail_mass)))

    def apply_group_privacy(self, group_size: int) -> FactorProduct:
        """Whenever any of the records is drawn, each is taken to displace another."""
        noise = GaussianLoss(
            4 * float(self.mu_squared) * (group_size * group_size * ROUND_OFF_MARGIN)
        )
        sample = PoissonSampleFactor(
            make_singleton_product(noise),
            compute_inclusion_probability(float(self.rate), group_size),
        )
        return make_singleton_product(SymmetrizedSampleFactor(sample, is_pooled=True))

    def get_family(self) -> Hashable:
        return (
            TruncatedBatchLoss,
            self.rate,
            self.dataset_size,
            self.max_batch_size,
            self.is_replaced,
        )

    def join(self, other: Self) -> Self:
        return other if other.mu_squared > self.mu_squared else self

    def round_parameters(self, rounding: ParameterRounding) -> Factor:
        return replace(self, mu_squared=rounding.round_up(float(self.mu_squared)))


@lru_cache(maxsize=1024)
def _compute_truncation_probabilities(
    dataset_size: int, rate: float, max_batch_size: int
) -> tuple[float, float]:
    """Bound the probability that other records fill the batch, and the rate given that event."""
    full_probability = float(betainc(max_batch_size, dataset_size - max_batch_size, rate))
    overflow_probability = float(betainc(max_batch_size + 1, dataset_size - max_batch_size, rate))
    max_rate = rate * max_batch_size / (max_batch_size + 1) * ROUND_OFF_MARGIN
    if overflow_probability < _MIN_PROBABILITY:
        return max(full_probability, _MIN_PROBABILITY) * _BINOMIAL_MARGIN, max_rate
    retained_rate = (
        overflow_probability * max_batch_size / (dataset_size * full_probability) * _BINOMIAL_MARGIN
    )
    return min(full_probability * _BINOMIAL_MARGIN, 1.0), min(retained_rate, max_rate)
