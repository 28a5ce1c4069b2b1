"""Amplification by a sample of fixed size, drawn without replacement (docs/theory/bounds.md)."""

import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Self

lazy import numpy as np

from dptui.losses.base.factor import (
    ROUND_OFF_MARGIN,
    Factor,
    FactorCount,
    FactorProduct,
    ParameterRounding,
    apply_group_privacy_to_product,
    build_product_cumulant,
    get_single_factor,
    is_product_symmetric,
    make_singleton_product,
)
from dptui.losses.base.leaf import MIN_FACTOR_PARAMETER
from dptui.losses.base.loss import LossFlattener
from dptui.losses.bounds import Cumulant
from dptui.losses.factors.groups import POOLING_RELAXATION
from dptui.losses.kinds.gaussian import GaussianLoss
from dptui.losses.kinds.sampled import PoissonSampledLoss, PoissonSampleFactor
from dptui.numerics.cumulants import compute_randomized_response_cgf
from dptui.numerics.sampling import compute_amplified_epsilon
from dptui.values.rounding import sqrt_float_up, to_float_up
lazy from dptui.losses.factors.profiles import build_product_profile
lazy from dptui.losses.pld.profiles import (
    PrivacyProfile,
    build_profile_envelope,
    build_symmetric_profile,
)
lazy from dptui.losses.pld.sampling import build_sampled_profile

_INTEGRATION_STEP = 0.01  # of a standard deviation, which keeps the integral within about 0.1%
_MAX_PEAK = 300.0


class FixedSizeSampleLoss(PoissonSampledLoss):
    """A record is replaced, and `loss` is what replacing one inside the sample costs.

    Its ε, ρ and μ are those of a Poisson sample (Balle, Barthe and Gaboardi 2018, Theorem 9).
    """

    def to_factors(self, flattener: LossFlattener) -> Iterable[FactorCount]:
        if self.rate == 1:
            return flattener.collect_factors(self.loss)
        if self.rate and (inner := flattener.collect_product(self.loss)):
            return make_singleton_product(
                SymmetrizedSampleFactor(
                    PoissonSampleFactor(inner, max(to_float_up(self.rate), MIN_FACTOR_PARAMETER))
                )
            )
        return ()


class FixedSizeBatchLoss(PoissonSampledLoss):
    """A record is added or removed. In the batch it displaces another, which `loss` must cover.

    That is a Poisson sample (Lebeda, Regehr, Kamath and Steinke 2024), but for a group.
    """

    def to_factors(self, flattener: LossFlattener) -> Iterable[FactorCount]:
        # With k − 1 records of n known to be left out, the next enters with probability m/(n − k +
        # 1).
        remaining_fraction = 1 - (flattener.group_size - 1) * self.rate
        return flattener.collect_factors(
            PoissonSampledLoss(self.loss, self.rate / max(remaining_fraction, self.rate))
        )


@dataclass(frozen=True)
class SymmetrizedSampleFactor(Factor):
    """A Poisson sample's profile for removal, in both directions (Zhu, Dong and Wang 2022)."""

    sample: PoissonSampleFactor
    is_pooled: bool = False

    sort_key = 120
    is_symmetric = True

    @property
    def complexity(self) -> int:
        return self.sample.complexity

    @property
    def is_bounded(self) -> bool:
        return self.sample.is_bounded

    @property
    def has_exact_profile(self) -> bool:
        return self.sample.has_exact_profile

    @property
    def relaxation(self) -> str | None:
        return POOLING_RELAXATION if self.is_pooled else None

    def build_cumulant(self) -> Cumulant:
        inner, rate, max_loss = (
            build_product_cumulant(self.sample.inner),
            self.sample.rate,
            self.get_max_loss(),
        )
        noise = get_single_factor(self.sample.inner)

        def cumulant(tilt: float) -> float:
            bound = min(
                compute_amplified_epsilon(inner(tilt), rate),
                compute_randomized_response_cgf(max_loss, 2, tilt),
            )
            if isinstance(noise, GaussianLoss):
                return min(
                    bound,
                    _compute_gaussian_cumulant(sqrt_float_up(noise.float_parameter), rate, tilt),
                )
            return bound

        return cumulant

    def build_profile(self, tail_mass: float) -> PrivacyProfile:
        inner = build_product_profile(self.sample.inner, min(tail_mass / self.sample.rate, 1e-6))
        if not is_product_symmetric(self.sample.inner):
            inner = build_profile_envelope((inner, inner.swap_directions()))
        return build_symmetric_profile(*build_sampled_profile(inner, self.sample.rate).remove)

    def get_max_loss(self) -> float:
        return self.sample.get_max_loss()

    def get_failure_probability(self) -> float:
        return self.sample.get_failure_probability()

    def get_total_variation(self) -> float:
        return self.sample.rate

    def estimate_variance(self) -> float:
        return self.sample.estimate_variance()

    def apply_group_privacy(self, group_size: int) -> FactorProduct:
        """Assume that all records are sampled whenever any one is."""
        rate = min(self.sample.rate * group_size * ROUND_OFF_MARGIN, 1.0)
        return make_singleton_product(
            SymmetrizedSampleFactor(
                PoissonSampleFactor(
                    apply_group_privacy_to_product(self.sample.inner, group_size), rate
                ),
                is_pooled=True,
            )
        )

    def get_family(self) -> Hashable:
        return SymmetrizedSampleFactor, self.sample.get_family()

    def join(self, other: Self) -> Self:
        return type(self)(self.sample.join(other.sample), self.is_pooled or other.is_pooled)

    def round_parameters(self, rounding: ParameterRounding) -> Factor:
        sample = self.sample.round_parameters(rounding)
        return (
            SymmetrizedSampleFactor(sample, self.is_pooled)
            if isinstance(sample, PoissonSampleFactor)
            else self
        )


def _compute_gaussian_cumulant(mu: float, rate: float, tilt: float) -> float:
    """e^K − 1 is the mean of g(r) = (r^λ − 1)(r − r^−λ) over the normal outputs x at which r > 1.

    Here r is the likelihood ratio of the Poisson sample. In each cell g is convex in x and the
    density falls, so the mean of g at its two ends is an upper bound.
    """
    peak = (1 + tilt) * mu
    if peak > _MAX_PEAK:
        return math.inf
    offsets = np.arange(0.0, peak + 10, _INTEGRATION_STEP)
    outputs, inner_losses = mu / 2 + offsets, mu * offsets
    with np.errstate(divide="ignore", over="ignore"):
        losses = np.minimum(np.log1p(rate * np.expm1(inner_losses)), inner_losses)
        losses = np.where(
            inner_losses < 700, losses, np.logaddexp(0, inner_losses + math.log(rate))
        )
        shortfall = np.expm1(-tilt * losses) * np.expm1(-(1 + tilt) * losses)
        log_heights = (1 + tilt) * losses + np.log(shortfall)
    log_densities = -(outputs**2) / 2 - math.log(2 * math.pi) / 2
    log_probabilities = log_densities + np.log(
        -np.expm1(-outputs * _INTEGRATION_STEP) / outputs / 2
    )
    # Past the last cell, r grows by no more than e^μ for each unit of x.
    log_remainder = (1 + tilt) * losses[-1] + log_densities[-1] - math.log(outputs[-1] - peak)
    terms = np.append(
        log_probabilities[:-1] + np.stack((log_heights[:-1], log_heights[1:])), log_remainder
    )
    largest = terms.max()
    return float(np.logaddexp(0.0, largest + np.log(np.exp(terms - largest).sum()) + 1e-9))
